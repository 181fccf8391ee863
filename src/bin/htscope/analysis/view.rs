//! A profile's figures in words, the same for the terminal and the page.

use std::ops::RangeInclusive;

use super::format::{Backend, Cause, Finding, Input, Machine, Operation, Place, Profile, Stage};
use super::statistics::{is_noisy, median, spread};
use crate::document::figures::{and_more, counted, per_pixel, percent, rate, size, time};
use crate::document::{Advice, Body, Cell, Document, Table};
use crate::recording::view::{GPU_STAGES_NOTE, JOB_NOTE, JOB_PARTS};

/// The table lists this many files with the most time, and as many more with the most time per pixel.
const LISTED_FILES: usize = 5;
/// A stage is shown as near its ceiling if its speed, as a share of the ceiling, is in this range. A
/// slower stage is limited by something else. A much faster one works in the caches, or overlaps other
/// stages that are charged with part of its time.
const TELLING_CEILING: RangeInclusive<f64> = 0.5..=1.25;
/// A ceiling is shown only for a stage that takes at least this share of the run.
const TELLING_STAGE: f64 = 0.05;

pub fn machine(machine: &Machine) -> String {
    let gpu = machine.gpu.as_ref().map(|gpu| &gpu.name).or(machine.adapter.as_ref());
    let gpu = gpu.map(|name| format!(", {name}")).unwrap_or_default();
    let cores = counted(machine.cores as u64, "core");
    format!("{}, {cores}, {}{gpu}", machine.processor, machine.system)
}

pub fn route_in_words(reason: &str) -> &str {
    match reason {
        "requested" => "as requested",
        "device_output" | "device_input" => "the pixels are on the GPU",
        "small" => "too small to repay copying to a GPU",
        "cuda_startup" => "one such call would not repay starting CUDA",
        "large" => "large enough to repay the copies",
        "no_gpu" => "no GPU can be used; `htscope devices` says why",
        "too_large" => "the images need more memory on a GPU than they may have",
        "largest_on_cpu" => "but images that need too much memory there ran on the CPU",
        // The next three reasons occur only in older profiles.
        "classic_blocks" => "only the CPU decoded Part 1 blocks",
        "classic_on_cpu" => "but images with Part 1 blocks ran on the CPU",
        "refine" => "only the CPU wrote refinement passes",
        other => other,
    }
}

impl Finding {
    fn advice(&self, has_job: bool) -> Advice {
        let [saved, before, after] = [self.saving_ns(), self.before_ns, self.after_ns].map(time);
        let whose = match (has_job, self.of_job) {
            (false, _) => "",
            (true, true) => " of the job",
            (true, false) => " of the codec's time",
        };
        let share = percent(self.saving_ns() / self.before_ns);
        let saving = Some(format!("saves {saved} ({share}{whose}): {before} → {after}, measured"));
        let Self { title, evidence, remedy, command, .. } = self.clone();
        Advice { title, evidence, remedy, saving, command: Some(command) }
    }
}

impl Input {
    pub fn structure(&self) -> String {
        let layout = &self.layout;
        let tiles = layout.tile.map_or("one tile".into(), |[x, y]| format!("{x}x{y} tiles"));
        format!(
            "{}x{}, {}, {}, {} {}x{} blocks, {tiles}, {}",
            self.width,
            self.height,
            counted(self.bit_depths.len() as u64, "component"),
            if self.reversible { "5/3" } else { "9/7" },
            if self.classic_blocks { "Part 1" } else { "HT" },
            layout.block[0],
            layout.block[1],
            size(self.coded_bytes as f64),
        )
    }
}

impl Profile {
    pub fn document(&self) -> Document {
        let verb = match self.operation {
            Operation::Decode => "Decoding",
            Operation::Encode => "Encoding",
            Operation::Transcode => "Transcoding",
        };
        let mut document = Document {
            title: format!("{verb} {}", and_more(&self.inputs[0].name, self.inputs.len())),
            verdicts: self.job_verdict().into_iter().chain([self.verdict()]).collect(),
            warnings: self.warnings(),
            sections: Vec::new(),
        };
        let (heading, note, parts) = self.job_time();
        document.add(heading, note, Body::Split(parts));
        let note = if self.findings.is_empty() { self.without_findings() } else { "" };
        document.add("Findings", note, Body::Advice(self.advice()));
        let note = match self.work.on_gpu && self.work.images > self.work.calls {
            true => {
                "Estimated: the files share the GPU's launches, so each was timed in a call of its own."
            }
            false if self.work.on_gpu => "Each was timed in a call of its own.",
            false => "Processor time, with each file in a call of its own.",
        };
        document.add("Costliest files", note, Body::Table(self.file_table()));
        let failed =
            self.failed_files.iter().map(|it| [it.name.clone().into(), it.error.clone().into()]);
        document.add("Left out", "", Body::Table(Table::new("file|error", failed)));
        if let Some(job) = &self.job {
            document.add("Timeline of a typical job", "", Body::Timeline(job.timeline.clone()));
        }
        match &self.run_timeline[..] {
            [] => document.add(
                "Timeline of a typical call",
                "",
                Body::Timeline(self.timeline.clone()),
            ),
            slices => {
                document.add("Timeline of a typical warm run", "", Body::Timeline(slices.into()))
            }
        }
        let note = format!("The host's stages add up to the run. {GPU_STAGES_NOTE}");
        let note = if self.work.on_gpu { &note } else { "" };
        document.add("Stages of a warm run", note, Body::Table(self.stage_table()));
        document.add("Kernels", "", Body::Table(self.kernel_table()));
        if let Some(map) = &self.block_times {
            let [total, most] = [
                map.cells_ns.iter().map(|&it| it as f64).sum(),
                map.cells_ns.iter().copied().max().unwrap_or(0) as f64,
            ]
            .map(time);
            let note = format!(
                "Decoding the code-blocks of {} takes one CPU thread {total}. The strongest colour is {most}.",
                map.name
            );
            let (columns, cells) = (map.columns, map.cells_ns.clone());
            document.add("Time over the picture", note, Body::HeatMap { columns, cells });
        }
        document.add("The warm runs, in order", "", Body::Runs(self.wall_ns.clone()));
        document.add("The run", "", Body::Facts(self.facts()));
        document
    }

    /// A heading, a note, and a breakdown of the job's time. Without a job, the breakdown is of the cold
    /// first run.
    fn job_time(&self) -> (&'static str, &'static str, Vec<(String, f64)>) {
        let Some(job) = &self.job else {
            let cold = &self.cold;
            let parts = [
                ("reading", cold.read_ns),
                ("start-up", cold.start_ns.saturating_add(cold.alloc_ns)),
                ("codec", cold.first_run_ns.saturating_sub(cold.alloc_ns)),
            ];
            let parts = parts.map(|(name, nanos)| (name.into(), nanos as f64));
            return (
                "The first run's time",
                "Nothing was written; -o includes the output.",
                parts.into(),
            );
        };
        let parts = JOB_PARTS.map(|(key, name)| (name.into(), 1e3 * job.key(key) as f64));
        ("The job's time", JOB_NOTE, parts.into())
    }

    fn job_verdict(&self) -> Option<String> {
        let job = self.job.as_ref()?;
        let (key, name) = JOB_PARTS.into_iter().max_by_key(|(key, _)| job.key(key))?;
        let whole_us = job.key("wall_total_us").max(1) as f64;
        Some(format!(
            "The job takes {} ±{:.0}% over {}, {} of it for {name}, and writes {}.",
            time(1e3 * whole_us),
            100.0 * spread(&job.wall_ns),
            counted(job.wall_ns.len() as u64, "run"),
            percent(job.key(key) as f64 / whole_us),
            size(job.key("bytes_written") as f64),
        ))
    }

    /// Findings and suspects together, ordered by the share of the whole time that each accounts for.
    fn advice(&self) -> Vec<Advice> {
        let slow_input = self.suspects.iter().find(|it| it.cause == Cause::SlowInput);
        let codec_share = self.codec_share().min(1.0 - slow_input.map_or(0.0, |it| it.share));
        let mut findings = self.findings.iter().peekable();
        let mut advice = Vec::new();
        for suspect in &self.suspects {
            let outweighs = |finding: &&Finding| {
                let scale = if finding.of_job { 1.0 } else { codec_share };
                scale * finding.saving_ns() / finding.before_ns >= suspect.share
            };
            while let Some(finding) = findings.next_if(outweighs) {
                advice.push(finding.advice(self.job.is_some()));
            }
            advice.push(suspect.advice());
        }
        advice.extend(findings.map(|finding| finding.advice(self.job.is_some())));
        advice
    }

    fn file_table(&self) -> Table {
        let (costs, times) = (&self.file_costs, self.times_median());
        let mut listed = Vec::from_iter(0..costs.len());
        listed.sort_by_key(|&place| std::cmp::Reverse(costs[place].time_ns));
        let mut others = listed.split_off(LISTED_FILES.min(listed.len()));
        others.retain(|&place| times[place] >= 2.0);
        others.sort_by(|&a, &b| times[b].total_cmp(&times[a]));
        let rows = listed.into_iter().chain(others.into_iter().take(LISTED_FILES)).map(|place| {
            let Input { name, width, height, classic_blocks, layout, .. } = &self.inputs[place];
            let coder = if *classic_blocks { "Part 1" } else { "HT" };
            [
                name.clone().into(),
                time(costs[place].time_ns as f64).into(),
                Cell::Share(100.0 * self.share_of_files([place]), "codec".into()),
                per_pixel(costs[place].nanos_per_pixel()).into(),
                format!("{:.1}x", times[place]).into(),
                format!("{width}x{height}").into(),
                format!("{coder} {}x{}", layout.block[0], layout.block[1]).into(),
            ]
        });
        Table::new("file|>time|share|>per pixel|>to median?|size?|blocks?", rows)
    }

    fn verdict(&self) -> String {
        let wall = median(&self.wall_ns);
        let working = self.stages.iter().filter(|stage| stage.name != "wait");
        let longest =
            working.map(|it| (median(&it.samples_ns), it)).max_by(|a, b| a.0.total_cmp(&b.0));
        let on_gpu = self.stages.iter().filter(|stage| stage.place == Place::Device);
        let gpu_work: f64 = on_gpu.map(|stage| median(&stage.samples_ns)).sum();
        let longest = longest.map(|(nanos, Stage { name, place, .. })| {
            // When streams overlap, the GPU's stages add up to more than the run's wall time.
            let share = if *place == Place::Device && gpu_work > wall {
                format!("with {:.0}% of the GPU's work", 100.0 * nanos / gpu_work)
            } else {
                format!("at {:.0}%", 100.0 * nanos / wall)
            };
            format!(" The longest stage is {name}, {share}.")
        });
        format!(
            "{}{} for {} on the {}, {} of pixels.{}",
            if self.job.is_some() { "The codec alone, once warm: " } else { "" },
            time(wall),
            counted(self.work.images, "image"),
            if self.work.on_gpu { "GPU" } else { "CPU" },
            rate(self.work.pixel_bytes as f64 * 1e9 / wall),
            longest.unwrap_or_default()
        )
    }

    /// What to say in place of findings.
    fn without_findings(&self) -> &'static str {
        match self.trials.as_deref() {
            None => "No remedies were tried.",
            _ if !self.suspects.is_empty() => "No remedy was measured to help.",
            Some([]) => "No finding: none of the known causes of slowness applies.",
            Some(_) => "No finding: no remedy that was tried clearly saved a fifth of the time.",
        }
    }

    fn warnings(&self) -> Vec<String> {
        let noise = is_noisy(&self.wall_ns).then(|| {
            "the machine was too noisy to tell small differences; stop other work, or raise \
             --time-limit"
                .to_owned()
        });
        let timing =
            self.work.timing_error.iter().map(|why| format!("GPU times are missing: {why}"));
        let failed = self.trials.iter().flatten().filter_map(|trial| {
            Some(format!(
                "{} Its remedy could not be tried: {}",
                trial.evidence,
                trial.error.as_ref()?
            ))
        });
        let job =
            self.job.iter().filter(|job| job.key("failed_count") > self.failed_files.len() as u64);
        let job =
            job.filter_map(|job| Some(format!("the job had an error: {}", job.error.as_ref()?)));
        noise.into_iter().chain(timing).chain(failed).chain(job).collect()
    }

    fn facts(&self) -> Vec<(&'static str, String)> {
        let Self { work, cold, ceilings, wall_ns, .. } = self;
        let input = &self.inputs[0];
        let [read, start, first, alloc] =
            [cold.read_ns, cold.start_ns, cold.first_run_ns, cold.alloc_ns]
                .map(|it| time(it as f64));
        let warm = format!(
            "{} ±{:.1}% over {}, each {} with {}",
            time(median(wall_ns)),
            100.0 * spread(wall_ns),
            counted(wall_ns.len() as u64, "run"),
            counted(work.calls, "call"),
            counted(work.blocks, "block"),
        );
        let gpu = ceilings.gpu.as_ref().map(|gpu| {
            let [memory, up, down] = [gpu.memory, gpu.upload, gpu.download].map(rate);
            format!(
                ", GPU memory {memory}, link {up} up, {down} down, launch {}",
                time(gpu.launch_ns)
            )
        });
        let mut facts = vec![("first image", input.structure())];
        facts.extend(input.comments.iter().map(|comment| ("comment", comment.clone())));
        let backend = match self.settings.backend_used(work.on_gpu) {
            Backend::Cuda => "CUDA",
            Backend::Wgpu => "wgpu",
            Backend::Cpu | Backend::Auto => "CPU",
        };
        let pixels =
            if self.settings.pixels == Place::Device { "on the GPU" } else { "on the host" };
        facts.extend([
            ("machine", machine(&self.machine)),
            (
                "backend",
                format!("{backend} ({}), pixels {pixels}", route_in_words(&work.route_reason)),
            ),
            ("cold", format!("read {read}, start {start}, first run {first} (allocation {alloc})")),
            ("warm", warm),
            (
                "ceilings",
                format!("host memory {}{}", rate(ceilings.host_memory), gpu.unwrap_or_default()),
            ),
        ]);
        facts.extend((!work.fused.is_empty()).then(|| ("fused", work.fused.join(", "))));
        facts
    }

    /// The table of stages, the costliest first.
    fn stage_table(&self) -> Table {
        let wall = median(&self.wall_ns);
        let mut stages = Vec::from_iter(self.stages.iter().map(|it| (it, median(&it.samples_ns))));
        stages.retain(|(_, nanos)| *nanos > 0.0);
        stages.sort_by(|a, b| b.1.total_cmp(&a.1));
        let rows = stages.into_iter().map(|(stage, nanos)| {
            let shown_if = |count: u64, text: String| if count > 0 { text } else { String::new() };
            let ceiling = self.least_time(stage).filter(|(least, _)| {
                TELLING_CEILING.contains(&(least / nanos)) && nanos >= TELLING_STAGE * wall
            });
            let ceiling = ceiling
                .map(|(least, name)| format!("{} of {name}", percent((least / nanos).min(1.0))));
            [
                stage.name.clone().into(),
                if stage.place == Place::Device { "GPU" } else { "host" }.into(),
                time(nanos).into(),
                format!("±{:.0}%", 100.0 * spread(&stage.samples_ns)).into(),
                Cell::Share(100.0 * nanos / wall, stage.name.clone()),
                shown_if(stage.bytes, rate(stage.bytes as f64 * 1e9 / nanos)).into(),
                shown_if(stage.dispatches, stage.dispatches.to_string()).into(),
                ceiling.unwrap_or_default().into(),
            ]
        });
        Table::new(
            "stage|on|>median|>spread?|share|>throughput?|>dispatches?|near its ceiling?",
            rows,
        )
    }

    /// The shortest time in nanoseconds that the ceilings allow for a stage, and the name of the ceiling
    /// that sets it.
    fn least_time(&self, stage: &Stage) -> Option<(f64, &'static str)> {
        let at = |rate: f64| stage.bytes as f64 * 1e9 / rate;
        let least = match (stage.place, &self.ceilings.gpu) {
            (Place::Host, _) => (at(self.ceilings.host_memory), "host memory"),
            (_, None) => return None,
            (_, Some(gpu)) if stage.name.ends_with("_upload") => (at(gpu.upload), "link"),
            (_, Some(gpu)) if stage.name.ends_with("_d2h") => (at(gpu.download), "link"),
            (_, Some(gpu)) => match stage.dispatches as f64 * gpu.launch_ns {
                launching if launching > at(gpu.memory) => (launching, "launch cost"),
                _ => (at(gpu.memory), "GPU memory"),
            },
        };
        (least.0 > 0.0).then_some(least)
    }

    fn kernel_table(&self) -> Table {
        let rows = self.kernels.iter().map(|kernel| {
            [
                kernel.name.clone(),
                time(median(&kernel.samples_ns)),
                format!("±{:.0}%", 100.0 * spread(&kernel.samples_ns)),
                kernel.launches.to_string(),
                kernel.thread_blocks.to_string(),
            ]
            .map(Cell::from)
        });
        Table::new("kernel|>median|>spread?|>launches|>thread blocks?", rows)
    }
}
