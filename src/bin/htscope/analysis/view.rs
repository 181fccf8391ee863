//! A profile's figures in words, the same for the terminal and the page.

use super::format::{Finding, Machine, Operation, Place, Profile, Stage};
use super::statistics::{is_noisy, median, spread};

/// Three significant digits, in the largest of the units that fits.
fn scaled(mut value: f64, units: [&str; 4]) -> String {
    let mut unit = 0;
    while value >= 999.5 && unit + 1 < units.len() {
        (value, unit) = (value / 1000.0, unit + 1);
    }
    let decimals =
        if unit == 0 { 0 } else { usize::from(value < 99.95) + usize::from(value < 9.995) };
    format!("{value:.decimals$} {}", units[unit])
}

pub fn time(nanos: f64) -> String {
    scaled(nanos, ["ns", "µs", "ms", "s"])
}

pub fn size(bytes: f64) -> String {
    scaled(bytes, ["B", "kB", "MB", "GB"])
}

fn rate(bytes_per_second: f64) -> String {
    format!("{}/s", size(bytes_per_second))
}

pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub fn machine(machine: &Machine) -> String {
    let gpu = machine.gpu.as_ref().map(|gpu| format!(", {}", gpu.name)).unwrap_or_default();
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
        // Older profiles have these two.
        "classic_blocks" => "only the CPU decoded Part 1 blocks",
        "classic_on_cpu" => "but images with Part 1 blocks ran on the CPU",
        "refine" => "only the CPU writes refinement passes",
        other => other,
    }
}

pub fn saving(finding: &Finding) -> String {
    let percent = 100.0 * finding.saving_ns() / finding.before_ns;
    let [saved, before, after] =
        [finding.saving_ns(), finding.before_ns, finding.after_ns].map(time);
    format!("saves {saved} ({percent:.0}%): {before} → {after}, measured")
}

pub struct StageRow {
    pub name: String,
    pub place: &'static str,
    pub median: String,
    pub spread: String,
    /// Of the wall time, in percent.
    pub share: f64,
    pub throughput: String,
    pub dispatches: String,
    /// How near it comes to its ceiling, in percent, and which that is.
    pub ceiling: Option<(f64, &'static str)>,
}

impl Profile {
    pub fn title(&self) -> String {
        let verb = if self.operation == Operation::Decode { "Decoding" } else { "Encoding" };
        let more = match self.inputs.len() - 1 {
            0 => String::new(),
            others => format!(" and {others} more"),
        };
        format!("{verb} {}{more}", self.inputs[0].name)
    }

    pub fn verdict(&self) -> String {
        let wall = median(&self.wall_ns);
        let working = self.stages.iter().filter(|stage| stage.name != "wait");
        let longest =
            working.map(|it| (median(&it.samples_ns), &it.name)).max_by(|a, b| a.0.total_cmp(&b.0));
        let longest = longest.map(|(nanos, name)| {
            format!(" The longest stage is {name}, at {:.0}%.", 100.0 * nanos / wall)
        });
        format!(
            "{} for {} on the {}, {} of pixels.{}",
            time(wall),
            counted(self.work.images, "image"),
            if self.work.on_gpu { "GPU" } else { "CPU" },
            rate(self.work.pixel_bytes as f64 * 1e9 / wall),
            longest.unwrap_or_default()
        )
    }

    /// What to say in place of findings.
    pub fn without_findings(&self) -> &'static str {
        match self.trials.as_deref() {
            None => "No remedies were tried.",
            Some([]) => "No finding: none of the known causes of slowness applies.",
            Some(_) => "No finding: no remedy that was tried clearly saved a fifth of the time.",
        }
    }

    pub fn warnings(&self) -> Vec<String> {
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
        noise.into_iter().chain(timing).chain(failed).collect()
    }

    pub fn facts(&self) -> Vec<(&'static str, String)> {
        let Self { work, cold, ceilings, wall_ns, .. } = self;
        let (input, layout) = (&self.inputs[0], &self.inputs[0].layout);
        let tiles = layout.tile.map_or("one tile".into(), |[x, y]| format!("{x}x{y} tiles"));
        let structure = format!(
            "{}x{}, {}, {}, {} {}x{} blocks, {tiles}, {}",
            input.width,
            input.height,
            counted(input.bit_depths.len() as u64, "component"),
            if input.reversible { "5/3" } else { "9/7" },
            if input.classic_blocks { "Part 1" } else { "HT" },
            layout.block[0],
            layout.block[1],
            size(input.coded_bytes as f64),
        );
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
        let mut facts = vec![("first image", structure)];
        facts.extend(input.comments.iter().map(|comment| ("comment", comment.clone())));
        let backend = if work.on_gpu { "CUDA" } else { "CPU" };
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

    pub fn stage_rows(&self) -> Vec<StageRow> {
        let wall = median(&self.wall_ns);
        let rows = self.stages.iter().filter_map(|stage| {
            let nanos = Some(median(&stage.samples_ns)).filter(|&nanos| nanos > 0.0)?;
            let shown_if = |count: u64, text: String| if count > 0 { text } else { String::new() };
            Some(StageRow {
                name: stage.name.clone(),
                place: if stage.place == Place::Device { "GPU" } else { "host" },
                median: time(nanos),
                spread: format!("±{:.0}%", 100.0 * spread(&stage.samples_ns)),
                share: 100.0 * nanos / wall,
                throughput: shown_if(stage.bytes, rate(stage.bytes as f64 * 1e9 / nanos)),
                dispatches: shown_if(stage.dispatches, stage.dispatches.to_string()),
                ceiling: self
                    .least_time(stage)
                    .map(|(least, name)| (100.0 * (least / nanos).min(1.0), name)),
            })
        });
        rows.collect()
    }

    /// In nanoseconds, and the ceiling that sets it.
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

    /// Each kernel's name, median, spread, launches and thread blocks.
    pub fn kernel_rows(&self) -> Vec<[String; 5]> {
        let rows = self.kernels.iter().map(|kernel| {
            [
                kernel.name.clone(),
                time(median(&kernel.samples_ns)),
                format!("±{:.0}%", 100.0 * spread(&kernel.samples_ns)),
                kernel.launches.to_string(),
                kernel.thread_blocks.to_string(),
            ]
        });
        rows.collect()
    }
}
