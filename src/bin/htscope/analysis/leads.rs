//! Rules that find leads in a profile: possible causes of slowness, each with settings that would test
//! it.

use super::format::{Backend, Cause, Input, Layout, Operation, Place, Profile, Settings};
use super::statistics::median;
use super::view::route_in_words;
use crate::document::figures::{and_more, percent, size, time};
use crate::recording::suspects::PAGE_FAULT_US;

/// Fewer code-blocks than this for each multiprocessor leave most of its warps idle.
const BLOCKS_PER_MULTIPROCESSOR: u64 = 32;
/// wgpu does not report how many multiprocessors a GPU has.
const ASSUMED_MULTIPROCESSORS: u32 = 32;
const TRIAL_BATCH: u64 = 64;
const TRIAL_BATCH_BYTES: u64 = 256 << 20;
/// On the CPU, a call with fewer bytes of pixels gives a second thread little to do.
const SMALL_CALL_BYTES: u64 = 1 << 20;
/// The batch that needs the least fresh memory and still has work for several threads.
const FRUGAL_BATCH: usize = 4;
const LARGE_BLOCK: [u32; 2] = [64, 64];
const LARGE_TILE: [u32; 2] = [1024, 1024];
pub const SKIPPABLE_PRECINCT: [u32; 2] = [256, 256];

pub struct Lead {
    pub cause: Cause,
    pub evidence: String,
    pub settings: Settings,
    /// Whether only the whole job would show the change.
    pub of_job: bool,
}

struct Inquiry<'a> {
    profile: &'a Profile,
    leads: Vec<Lead>,
}

pub fn leads(profile: &Profile) -> Vec<Lead> {
    let mut inquiry = Inquiry { profile, leads: Vec::new() };
    if profile.operation != Operation::Transcode {
        inquiry.layout();
        inquiry.coding();
        inquiry.memory();
    }
    inquiry.output();
    inquiry.gpu();
    // Last, because starting CUDA changes what `auto` chooses from then on.
    inquiry.host();
    inquiry.leads
}

fn area([width, height]: [u32; 2]) -> u64 {
    u64::from(width) * u64::from(height)
}

impl Inquiry<'_> {
    /// The share of the wall time that these stages take, in percent.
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

    fn follow(&mut self, cause: Cause, evidence: String, change: impl FnOnce(&mut Settings)) {
        let mut settings = self.profile.settings.clone();
        change(&mut settings);
        let of_job =
            self.profile.job.is_some() && matches!(cause, Cause::SlowOutput | Cause::PageFaults);
        self.leads.push(Lead { cause, evidence, settings, of_job });
    }

    /// Adds a lead that re-codes only the files for which `evidence` returns a text.
    fn follow_files(
        &mut self,
        cause: Cause,
        evidence: impl Fn(usize, &Input) -> Option<String>,
        change: impl FnOnce(&mut Layout),
    ) {
        let Profile { inputs, operation, settings, file_costs, .. } = self.profile;
        // Re-coding also turns Part 1 blocks into HT ones, and that gain would be credited to the wrong
        // cause. It also merges layers, which a decode with `--layers` needs to keep apart.
        let is_eligible = |input: &Input| {
            input.classic_blocks == (cause == Cause::ClassicBlocks)
                && (input.layers == 1 || settings.layers.is_none())
        };
        let eligible = inputs.iter().enumerate().filter(|(_, input)| is_eligible(input));
        let found =
            Vec::from_iter(eligible.filter_map(|(it, input)| Some((it, evidence(it, input)?))));
        let cost = |place: usize| file_costs.get(place).map(|cost| cost.time_ns);
        let Some((costliest, evidence)) = found.iter().rev().max_by_key(|(it, _)| cost(*it)) else {
            return;
        };
        let places = Vec::from_iter(found.iter().map(|(place, _)| *place));
        let only = (places.len() < inputs.len() && self.decodes()).then_some(places);
        let which = only.as_ref().map(|places| {
            format!(
                " Of the {} files, that is {}, with {} of the work.",
                inputs.len(),
                and_more(&inputs[*costliest].name, places.len()),
                percent(self.profile.share_of_files(places.iter().copied()))
            )
        });
        self.follow(cause, evidence.clone() + &which.unwrap_or_default(), |settings| {
            settings.recode(*operation, &inputs[*costliest].layout, change);
            settings.only = only;
        });
    }

    fn layout(&mut self) {
        let (settings, headers) = (&self.profile.settings, self.headers());
        let tiny = |what: &str, size: Option<[u32; 2]>, most: u32| {
            let [width, height] = size.filter(|&size| area(size) <= area([most; 2]))?;
            Some(format!(
                "{what} are {width}x{height}, and headers take {headers:.0}% of the time."
            ))
        };
        self.follow_files(
            Cause::TinyBlocks,
            |_, input| tiny("Code-blocks", Some(input.layout.block), 32),
            |layout| {
                layout.block = LARGE_BLOCK;
                // A block cannot be larger than its precinct.
                if layout.precincts.last().is_some_and(|&size| area(size) <= area(LARGE_BLOCK)) {
                    layout.precincts = vec![SKIPPABLE_PRECINCT];
                }
            },
        );
        self.follow_files(
            Cause::TinyTiles,
            |_, input| tiny("Tiles", input.layout.tile, 128),
            |layout| layout.tile = Some(LARGE_TILE),
        );
        self.follow_files(
            Cause::TinyPrecincts,
            |_, input| tiny("Precincts", input.layout.precincts.last().copied(), 64),
            |layout| layout.precincts = vec![SKIPPABLE_PRECINCT],
        );
        if settings.region.is_some() && headers >= 20.0 {
            self.follow_files(
                Cause::NoIndex,
                |_, input| {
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
            self.follow_files(Cause::ClassicBlocks, |_, _| Some(evidence.clone()), |_| {});
        }
        if self.profile.settings.refine {
            let evidence = "--refine adds two passes to each block.".into();
            self.follow(Cause::Refinement, evidence, |settings| settings.refine = false);
        } else if refine >= 10.0 {
            let evidence = format!("SigProp and MagRef passes take {refine:.0}% of the time.");
            let costs = &self.profile.file_costs;
            let has_them = |place: usize| costs.get(place).is_none_or(|cost| cost.has_refinement);
            self.follow_files(
                Cause::Refinement,
                |it, _| has_them(it).then(|| evidence.clone()),
                |_| {},
            );
        }
        if headers >= 20.0 && self.profile.settings.layers.is_none() {
            let of_layers = |_, input: &Input| {
                let layers = input.layers;
                (layers > 1).then(|| {
                    format!("The headers of {layers} layers take {headers:.0}% of the time.")
                })
            };
            self.follow_files(Cause::Layers, of_layers, |_| {});
        }
    }

    fn gpu(&mut self) {
        let Profile { work, machine, settings, cold, job, .. } = self.profile;
        if !work.on_gpu {
            return;
        }
        let (blocks, known) = (work.blocks / work.calls, machine.gpu.as_ref());
        let processors = known.map_or(ASSUMED_MULTIPROCESSORS, |gpu| gpu.multiprocessors);
        let room = TRIAL_BATCH_BYTES.min(settings.max_memory / 4);
        let batch = (room / (work.pixel_bytes / work.images).max(1)).min(TRIAL_BATCH);
        if blocks < BLOCKS_PER_MULTIPROCESSOR * u64::from(processors)
            && batch >= 2 * work.images / work.calls
        {
            let room =
                known.map(|_| format!("'s {processors} multiprocessors")).unwrap_or_default();
            let evidence = format!("A call has {blocks} code-blocks for the GPU{room}.");
            self.follow(Cause::SmallBatch, evidence, |it| it.batch = Some(batch as usize));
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
            // A job reads and writes files, so its pixels have to be in host memory. A transcode has no
            // pixels.
            _ if job.is_some() || self.profile.operation == Operation::Transcode => {}
            (true, Place::Host) if download + staging >= 20.0 => {
                self.follow(Cause::Readback, copying("Downloading", download), keep_on_device);
            }
            (false, Place::Host) if upload + staging >= 20.0 => {
                self.follow(Cause::Link, copying("Uploading", upload), keep_on_device);
            }
            _ => {}
        }

        if settings.cold {
            let start = time((cold.start_ns + cold.alloc_ns) as f64);
            let warm = time(median(&self.profile.wall_ns));
            let api = if settings.backend == Backend::Wgpu { "wgpu" } else { "CUDA" };
            let evidence =
                format!("Starting {api} and allocating take {start}, for {warm} of work.");
            self.follow(Cause::StartUp, evidence, |settings| {
                (settings.backend, settings.pixels) = (Backend::Cpu, Place::Host);
            });
        }
    }

    fn output(&mut self) {
        let Some(job) = self.profile.job.as_ref().filter(|_| self.decodes()) else { return };
        let share = self.profile.output_share();
        // TIFF would scale components of different depths to one depth.
        let has_one_depth =
            |input: &Input| input.bit_depths.iter().all(|it| *it == input.bit_depths[0]);
        if share >= 0.2 && job.format == "png" && self.profile.inputs.iter().all(has_one_depth) {
            let evidence = format!(
                "The job waits {} of its time for PNG files to be written.",
                percent(share)
            );
            self.follow(Cause::SlowOutput, evidence, |it| it.format = Some("tif".into()));
        }
    }

    fn memory(&mut self) {
        let Profile { work, settings, cold, job, .. } = self.profile;
        let evidence = |faults: u64, whole_us: u64, whose: &str| {
            let share = faults as f64 * PAGE_FAULT_US / whole_us.max(1) as f64;
            (share >= 0.1).then(|| format!("{whose} has {faults} page faults."))
        };
        match job {
            Some(job) if work.images / work.calls >= 2 * FRUGAL_BATCH as u64 => {
                if let Some(evidence) =
                    evidence(job.key("page_faults"), job.key("cpu_us"), "The job")
                {
                    self.follow(Cause::PageFaults, evidence, |it| it.batch = Some(FRUGAL_BATCH));
                }
            }
            None if settings.cold && !work.on_gpu => {
                if let Some(evidence) =
                    evidence(cold.page_faults, cold.first_run_ns / 1000, "The first run")
                {
                    self.follow(Cause::PageFaults, evidence, |it| it.cold = false);
                }
            }
            _ => {}
        }
    }

    fn host(&mut self) {
        let Profile { work, machine, settings, job, .. } = self.profile;
        let transcodes = self.profile.operation == Operation::Transcode;
        let parse = self.share(&["parse"]);
        if parse >= 30.0 && !settings.keep_open && job.is_none() && !transcodes {
            let evidence = format!("Reading headers takes {parse:.0}% of the time, in every call.");
            self.follow(Cause::Parsing, evidence, |settings| settings.keep_open = true);
        }
        if !work.on_gpu && (1..machine.cores).contains(&settings.threads) {
            let evidence = format!("It uses {} of {} cores.", settings.threads, machine.cores);
            self.follow(Cause::FewThreads, evidence, |settings| settings.threads = 0);
        }
        if settings.threads > machine.cores {
            self.follow(Cause::CrowdedCpu, self.profile.crowding_evidence(), |it| it.threads = 0);
        }
        let (images, bytes) = (work.images / work.calls, work.pixel_bytes / work.calls);
        if !work.on_gpu
            && !transcodes
            && work.calls >= 8
            && images <= 4
            && bytes <= SMALL_CALL_BYTES
        {
            let evidence =
                format!("Each of {} calls has about {} of pixels.", work.calls, size(bytes as f64));
            let batch = work.images.min(TRIAL_BATCH) as usize;
            self.follow(Cause::SmallCalls, evidence, |it| it.batch = Some(batch));
        }
        if work.route_reason == "cuda_startup" && !settings.cold {
            let evidence = format!("It ran on the CPU: {}.", route_in_words(&work.route_reason));
            self.follow(Cause::CpuFallback, evidence, |it| it.backend = Backend::Cuda);
        }
        let suits_wgpu = self.decodes() && !self.profile.inputs.iter().any(|it| it.classic_blocks);
        if suits_wgpu && !work.on_gpu && settings.backend == Backend::Auto && !settings.cold {
            let evidence = "It ran on the CPU, since `auto` never chooses wgpu.".into();
            self.follow(Cause::IdleGpu, evidence, |it| {
                (it.backend, it.device) = (Backend::Wgpu, 0)
            });
        }
    }
}
