//! The rules that tell from a profile what may be slowing it, and which settings would show it.

use super::format::{Backend, Cause, Input, Layout, Operation, Place, Profile, Settings};
use super::statistics::median;
use super::view::{route_in_words, time};

/// Fewer code-blocks than this for each multiprocessor leave most of its warps idle.
const BLOCKS_PER_MULTIPROCESSOR: u64 = 32;
const TRIAL_BATCH: u64 = 64;
const TRIAL_BATCH_BYTES: u64 = 256 << 20;
const LARGE_BLOCK: [u32; 2] = [64, 64];
const LARGE_TILE: [u32; 2] = [1024, 1024];
const SKIPPABLE_PRECINCT: [u32; 2] = [256, 256];

pub struct Suspect {
    pub cause: Cause,
    pub evidence: String,
    pub settings: Settings,
}

struct Inquiry<'a> {
    profile: &'a Profile,
    suspects: Vec<Suspect>,
}

pub fn suspects(profile: &Profile) -> Vec<Suspect> {
    let mut inquiry = Inquiry { profile, suspects: Vec::new() };
    inquiry.layout();
    inquiry.coding();
    inquiry.gpu();
    // Last, because starting CUDA changes what `auto` chooses from then on.
    inquiry.host();
    inquiry.suspects
}

fn area([width, height]: [u32; 2]) -> u64 {
    u64::from(width) * u64::from(height)
}

impl Inquiry<'_> {
    /// Of the wall time, in percent.
    fn share(&self, stages: &[&str]) -> f64 {
        let named = self.profile.stages.iter().filter(|it| stages.contains(&it.name.as_str()));
        let nanos = named.fold(0.0, |sum, stage| sum + median(&stage.samples_ns));
        100.0 * nanos / median(&self.profile.wall_ns)
    }

    fn headers(&self) -> f64 {
        self.share(&["parse", "plan", "flatten", "packetize"])
    }

    fn decodes(&self) -> bool {
        self.profile.operation == Operation::Decode
    }

    fn suspect(&mut self, cause: Cause, evidence: String, change: impl FnOnce(&mut Settings)) {
        let mut settings = self.profile.settings.clone();
        change(&mut settings);
        self.suspects.push(Suspect { cause, evidence, settings });
    }

    /// Suspects the first file of which `evidence` has something to say.
    fn suspect_files(
        &mut self,
        cause: Cause,
        evidence: impl Fn(&Input) -> Option<String>,
        change: impl FnOnce(&mut Layout),
    ) {
        let found = self.profile.inputs.iter().find_map(|it| Some((it, evidence(it)?)));
        if let Some((input, evidence)) = found {
            let operation = self.profile.operation;
            self.suspect(cause, evidence, |settings| {
                settings.recode(operation, &input.layout, change);
                if operation == Operation::Decode && settings.layout.is_some() {
                    settings.reencode(input);
                }
            });
        }
    }

    fn layout(&mut self) {
        let Profile { work, inputs, settings, .. } = self.profile;
        // Transcoding would be credited to the wrong cause.
        if inputs.iter().any(|input| input.classic_blocks) {
            return;
        }
        let (blocks, headers) = (work.blocks / work.images, self.headers());
        let tiny = |what: &str, size: Option<[u32; 2]>, most: u32| {
            let [width, height] = size.filter(|&size| area(size) <= area([most; 2]))?;
            Some(format!(
                "{what} are {width}x{height}, so an image has {blocks} blocks, and headers take \
                 {headers:.0}% of the time."
            ))
        };
        self.suspect_files(
            Cause::TinyBlocks,
            |input| tiny("Code-blocks", Some(input.layout.block), 32),
            |layout| layout.block = LARGE_BLOCK,
        );
        self.suspect_files(
            Cause::TinyTiles,
            |input| tiny("Tiles", input.layout.tile, 128),
            |layout| layout.tile = Some(LARGE_TILE),
        );
        self.suspect_files(
            Cause::TinyPrecincts,
            |input| tiny("Precincts", input.layout.precincts.last().copied(), 64),
            |layout| layout.precincts = vec![SKIPPABLE_PRECINCT],
        );
        if settings.region.is_some() && headers >= 20.0 {
            self.suspect_files(
                Cause::NoIndex,
                |input| {
                    let Layout { tlm, plt, tile, .. } = input.layout;
                    let missing = match (!tlm && tile.is_some(), !plt) {
                        (true, true) => "TLM or PLT",
                        (true, false) => "TLM",
                        (false, true) => "PLT",
                        (false, false) => return None,
                    };
                    Some(format!(
                        "The file has no {missing} markers to skip by, and finding the region \
                         takes {headers:.0}% of the time."
                    ))
                },
                |layout| {
                    (layout.tlm, layout.plt) = (true, true);
                    if layout.precincts.is_empty() {
                        layout.precincts = vec![SKIPPABLE_PRECINCT];
                    }
                },
            );
        }
    }

    fn coding(&mut self) {
        let (classic, refine) = (self.share(&["classic"]), self.share(&["ht_refine"]));
        let headers = self.headers();
        if classic > 0.0 {
            let evidence = format!(
                "Part 1 blocks take {classic:.0}% of the time, and HT blocks decode several times as fast."
            );
            let of_classic = |input: &Input| input.classic_blocks.then(|| evidence.clone());
            return self.suspect_files(Cause::ClassicBlocks, of_classic, |_| {});
        }
        if self.profile.settings.refine {
            let evidence = "--refine adds two passes to each block, and needs the CPU.".into();
            self.suspect(Cause::Refinement, evidence, |settings| settings.refine = false);
        } else if refine >= 10.0 {
            let evidence = format!("SigProp and MagRef passes take {refine:.0}% of the time.");
            self.suspect_files(Cause::Refinement, |_| Some(evidence.clone()), |_| {});
        }
        if headers >= 20.0 && self.profile.settings.layers.is_none() {
            let of_layers = |input: &Input| {
                let layers = input.layers;
                (layers > 1).then(|| {
                    format!("The headers of {layers} layers take {headers:.0}% of the time.")
                })
            };
            self.suspect_files(Cause::Layers, of_layers, |_| {});
        }
    }

    fn gpu(&mut self) {
        let Profile { work, machine, settings, cold, inputs, .. } = self.profile;
        let Some(gpu) = machine.gpu.as_ref().filter(|_| work.on_gpu) else { return };
        let (blocks, processors) = (work.blocks / work.calls, gpu.multiprocessors);
        let room = TRIAL_BATCH_BYTES.min(settings.max_memory / 4);
        let batch = (room / (work.pixel_bytes / work.images).max(1)).min(TRIAL_BATCH);
        if blocks < BLOCKS_PER_MULTIPROCESSOR * u64::from(processors)
            && batch >= 2 * work.images / work.calls
        {
            let evidence = format!(
                "A call has {blocks} code-blocks for the GPU's {processors} multiprocessors."
            );
            self.suspect(Cause::SmallBatch, evidence, |it| it.batch = Some(batch as usize));
        }

        let upload = self.share(&["payload_upload"]);
        let (download, staging) = (self.share(&["output_d2h"]), self.share(&["staging"]));
        let copying = |direction: &str, share: f64| {
            format!(
                "{direction} the pixels takes {share:.0}% of the time, and copying through pinned \
                 memory {staging:.0}%."
            )
        };
        let keep_on_device = |settings: &mut Settings| settings.pixels = Place::Device;
        match (self.decodes(), settings.pixels) {
            (true, Place::Host) if download + staging >= 20.0 => {
                self.suspect(Cause::Readback, copying("Downloading", download), keep_on_device);
            }
            (false, Place::Host) if upload + staging >= 20.0 => {
                self.suspect(Cause::Link, copying("Uploading", upload), keep_on_device);
            }
            (true, _) if upload >= 60.0 && settings.reduce < inputs[0].layout.levels => {
                let evidence = format!("Uploading the coded bytes takes {upload:.0}% of the time.");
                self.suspect(Cause::Link, evidence, |settings| settings.reduce += 1);
            }
            _ => {}
        }

        if settings.cold {
            let start = time((cold.start_ns + cold.alloc_ns) as f64);
            let warm = time(median(&self.profile.wall_ns));
            let evidence =
                format!("Starting CUDA and allocating take {start}, for {warm} of work.");
            self.suspect(Cause::StartUp, evidence, |settings| {
                (settings.backend, settings.pixels) = (Backend::Cpu, Place::Host);
            });
        }
    }

    fn host(&mut self) {
        let Profile { work, machine, settings, .. } = self.profile;
        let parse = self.share(&["parse"]);
        if parse >= 30.0 && !settings.keep_open {
            let evidence = format!("Reading headers takes {parse:.0}% of the time, in every call.");
            self.suspect(Cause::Parsing, evidence, |settings| settings.keep_open = true);
        }
        if !work.on_gpu && (1..machine.cores).contains(&settings.threads) {
            let evidence = format!("It uses {} of {} cores.", settings.threads, machine.cores);
            self.suspect(Cause::FewThreads, evidence, |settings| settings.threads = 0);
        }
        if work.route_reason == "cuda_startup" && !settings.cold {
            let evidence = format!("It ran on the CPU: {}.", route_in_words(&work.route_reason));
            self.suspect(Cause::CpuFallback, evidence, |it| it.backend = Backend::Cuda);
        }
    }
}
