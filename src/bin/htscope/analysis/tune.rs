//! Tries one kind of setting after another, each time starting from the best settings so far.

use std::path::Path;
use std::time::{Duration, Instant};

use htscope::{Error, Result};
use serde::Serialize;

use super::ceilings::has_hardware_adapter;
use super::format::{Backend, Input, Layout, Machine, Operation, Settings, Timing};
use super::measure::{Patience, measure};
use super::measure_sound_files;
use super::recoding::recode;
use super::statistics::is_clearly_faster;
use super::workload::Workload;
use crate::flags;
use crate::threads::cores;

/// A smaller gain is not worth a change.
const LEAST_GAIN: f64 = 0.05;
/// An encode is rejected, however fast, if its files grow by more than this factor.
const MOST_GROWTH: f64 = 1.05;
/// An attempt ends early if its runs take this many times as long as those of the best attempt.
const HOPELESS: f64 = 1.5;
const BATCHES: [usize; 4] = [64, 16, 4, 1];

#[derive(Serialize)]
pub struct Tuning {
    format: &'static str,
    version: u32,
    pub machine: Machine,
    /// The first has the settings as given.
    pub attempts: Vec<Attempt>,
    pub skipped: Vec<Skipped>,
    /// The index of the best attempt in `attempts`.
    pub best: usize,
    pub command: String,
}

#[derive(Serialize)]
pub struct Attempt {
    pub change: String,
    pub settings: Settings,
    pub timing: Option<Timing>,
    pub error: Option<String>,
}

#[derive(Serialize)]
pub struct Skipped {
    pub change: String,
    pub reason: &'static str,
}

struct Search<'a> {
    workload: &'a Workload,
    patience: Patience,
    deadline: Instant,
    /// How long the next attempt is expected to take.
    attempt_time: Duration,
    attempts: Vec<Attempt>,
    skipped: Vec<Skipped>,
    best: usize,
    best_timing: Timing,
}

/// Searches for the fastest settings. A file that fails is left out and passed to `on_fault`. `None` if
/// all files have failed.
pub fn tune(
    mut workload: Workload,
    given: &Settings,
    patience: Patience,
    deadline: Instant,
    on_fault: impl FnMut(&Path, &Error),
) -> Result<Option<Tuning>> {
    let start = Instant::now();
    let Some(measured) = measure_sound_files(&mut workload, given, patience, on_fault)? else {
        return Ok(None);
    };
    // The backend is fixed here, because `auto` chooses differently once another attempt has started
    // CUDA.
    let backend = match given.backend {
        Backend::Auto if !measured.work.on_gpu => Backend::Cpu,
        backend => backend,
    };
    let timing = measured.timing();
    let attempt_time = time_of_a_repeat(start, &timing);
    let inputs = workload.describe(given)?;
    let first = Attempt {
        change: "as given".into(),
        settings: Settings { backend, ..given.clone() },
        timing: Some(timing.clone()),
        error: None,
    };
    let mut search = Search {
        workload: &workload,
        patience,
        deadline,
        attempt_time,
        attempts: vec![first],
        skipped: Vec::new(),
        best: 0,
        best_timing: timing,
    };

    if let Some(Input { layout, .. }) = inputs.iter().find(|input| input.classic_blocks) {
        search.attempt_layout("HT blocks".into(), layout, search.hindrance(&inputs), |_| {});
    }
    search.backends(&inputs);
    search.layouts(&inputs);
    search.threads();
    search.batches(measured.work.images.div_ceil(measured.work.calls));

    let Search { attempts, skipped, best, .. } = search;
    Ok(Some(Tuning {
        format: "htscope-tuning",
        version: 1,
        machine: Machine::of_this_process(Some(&attempts[best].settings)),
        command: workload.commands(&inputs).work(&attempts[best].settings),
        attempts,
        skipped,
        best,
    }))
}

/// The time since `start`, without the extra time that the cold first run took. That extra can be
/// seconds of starting CUDA and compiling its kernels, which no later attempt pays again.
fn time_of_a_repeat(start: Instant, timing: &Timing) -> Duration {
    let lost_ns = timing.cold_ns.saturating_sub(timing.quartiles_ns[1] as u64);
    start.elapsed().saturating_sub(Duration::from_nanos(lost_ns))
}

impl Search<'_> {
    fn best(&self) -> Settings {
        self.attempts[self.best].settings.clone()
    }

    fn encodes(&self) -> bool {
        self.workload.operation == Operation::Encode
    }

    /// Measures `settings`, unless `futile` gives a reason why they cannot win. Returns whether they
    /// were clearly slower than the best.
    fn attempt(
        &mut self,
        change: String,
        settings: Settings,
        futile: Option<&'static str>,
    ) -> bool {
        if settings == self.best() {
            return false;
        }
        let start = Instant::now();
        let is_late = (start + self.attempt_time > self.deadline).then_some("out of time");
        if let Some(reason) = futile.or(is_late) {
            self.skipped.push(Skipped { change, reason });
            return false;
        }
        let (outcome, old) = (self.time(&settings), self.best_timing.quartiles_per_image());
        let mut is_slower = false;
        if let Ok(timing) = &outcome {
            self.attempt_time = time_of_a_repeat(start, timing);
            let new = timing.quartiles_per_image();
            let given_bytes = self.attempts[0].timing.as_ref().map_or(0, |it| it.file_bytes);
            let has_grown =
                self.encodes() && timing.file_bytes as f64 > MOST_GROWTH * given_bytes as f64;
            if is_clearly_faster(new, old, LEAST_GAIN) && !has_grown {
                (self.best, self.best_timing) = (self.attempts.len(), timing.clone());
            }
            is_slower = is_clearly_faster(old, new, LEAST_GAIN);
        }
        let error = outcome.as_ref().err().map(|error| error.worded(flags::running()));
        self.attempts.push(Attempt { change, settings, timing: outcome.ok(), error });
        is_slower
    }

    fn time(&self, settings: &Settings) -> Result<Timing> {
        let recoded = recode(self.workload, settings)?;
        if let Some((place, why)) = recoded.spared.into_iter().next() {
            return Err(self.workload.files[place].blame(why));
        }
        let hopeless_above = Some(HOPELESS * self.best_timing.quartiles_per_image()[1]);
        Ok(measure(&recoded.workload, settings, Patience { hopeless_above, ..self.patience })?
            .timing())
    }

    fn backends(&mut self, inputs: &[Input]) {
        let lacks_cuda = htscope::devices().is_err().then_some("there is no GPU");
        self.attempt_backend(Backend::Cpu, None);
        self.attempt_backend(Backend::Cuda, lacks_cuda);
        if self.workload.operation == Operation::Decode {
            let keeps_part_1 = !self.best().recodes() && inputs.iter().any(|it| it.classic_blocks);
            let futile = match has_hardware_adapter() {
                true => keeps_part_1.then_some("it does not decode Part 1 blocks"),
                false => Some("there is no hardware adapter"),
            };
            self.attempt_backend(Backend::Wgpu, futile);
        }
    }

    /// CUDA and wgpu number their devices separately, so a change from one to the other uses device 0.
    fn attempt_backend(&mut self, backend: Backend, futile: Option<&'static str>) {
        let (best, given) = (self.best(), &self.attempts[0].settings);
        let keeps_numbering = (backend == Backend::Wgpu) == (given.backend == Backend::Wgpu);
        let device = if keeps_numbering { given.device } else { 0 };
        let change = format!("--backend {}", htscope::Backend::from(backend));
        self.attempt(change, Settings { backend, device, ..best }, futile);
    }

    /// The reason why the files cannot be re-coded at all, if there is one.
    fn hindrance(&self, inputs: &[Input]) -> Option<&'static str> {
        let reads_layers = self.best().layers.is_some() && inputs.iter().any(|it| it.layers > 1);
        reads_layers.then_some("re-coding would merge the layers")
    }

    fn layouts(&mut self, inputs: &[Input]) {
        let (own, hindrance) = (&inputs[0].layout, self.hindrance(inputs));
        for side in [64, 32].into_iter().filter(|&side| own.block != [side; 2]) {
            self.attempt_layout(format!("--block {side}x{side}"), own, hindrance, |it| {
                it.block = [side; 2]
            });
        }
        let longest = inputs.iter().map(|input| input.width.max(input.height)).max().unwrap_or(0);
        for side in [1024, 256].into_iter().filter(|&side| own.tile != Some([side; 2])) {
            let futile = if inputs.iter().any(|input| !input.reversible) {
                Some("other tiles would change lossy samples")
            } else {
                (own.tile.is_none() && longest <= side).then_some("no image is larger than a tile")
            };
            let change = format!("--tile {side}x{side}");
            self.attempt_layout(change, own, hindrance.or(futile), |it| it.tile = Some([side; 2]));
        }
        if !self.encodes() {
            let has_small_precincts = own.precincts.last().is_some_and(|it| it[0].max(it[1]) < 256);
            let futile = (self.best().region.is_none() && !has_small_precincts)
                .then_some("an index helps only regions");
            let index =
                |it: &mut Layout| (it.precincts, it.tlm, it.plt) = (vec![[256; 2]], true, true);
            self.attempt_layout(
                "--precincts 256x256 --tlm --plt".into(),
                own,
                hindrance.or(futile),
                index,
            );
        }
    }

    fn attempt_layout(
        &mut self,
        change: String,
        own: &Layout,
        futile: Option<&'static str>,
        apply: impl FnOnce(&mut Layout),
    ) {
        let mut settings = self.best();
        settings.recode(self.workload.operation, own, apply);
        let change = if self.encodes() { change } else { format!("re-coded: {change}") };
        self.attempt(change, settings, futile);
    }

    /// Tries thread counts from the largest down, until one is clearly slower than the best.
    fn threads(&mut self) {
        let powers = (0..usize::BITS).rev().map(|bits| 1 << bits).filter(|&count| count < cores());
        let mut futile = None;
        for threads in [cores()].into_iter().chain(powers) {
            let is_in_use = crate::threads::count(self.best().threads) == threads;
            let settings = Settings { threads, ..self.best() };
            if !is_in_use && self.attempt(format!("--threads {threads}"), settings, futile) {
                futile = Some("more threads were already too few");
            }
        }
    }

    /// Tries batch sizes from the largest down. `given` is the number of images per call with the user's
    /// settings.
    fn batches(&mut self, given: u64) {
        let mut smaller_are_futile = None;
        for batch in BATCHES.into_iter().filter(|&batch| batch as u64 != given) {
            let futile = match batch as u64 > self.best_timing.images {
                true => Some("there are fewer images"),
                false => smaller_are_futile,
            };
            let settings = Settings { batch: Some(batch), ..self.best() };
            if self.attempt(format!("--batch {batch}"), settings, futile) && (batch as u64) < given
            {
                smaller_are_futile = Some("a larger batch was already too small");
            }
        }
    }
}
