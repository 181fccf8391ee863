//! Tries one kind of setting after another, each from the best so far.

use htscope::Result;
use serde::Serialize;

use super::command::decode_command;
use super::format::{Backend, Input, Layout, Machine, Operation, Settings, Timing};
use super::measure::{Patience, measure};
use super::statistics::is_clearly_faster;
use super::structure::describe_all;
use super::workload::Workload;
use crate::flags;
use crate::threads::cores;

/// A smaller gain is not worth a change.
const LEAST_GAIN: f64 = 0.05;
const BATCHES: [usize; 4] = [1, 4, 16, 64];

#[derive(Serialize)]
pub struct Tuning {
    format: &'static str,
    version: u32,
    pub machine: Machine,
    /// The first has the settings as given.
    pub attempts: Vec<Attempt>,
    /// A place in `attempts`.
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

struct Search<'a> {
    workload: &'a Workload,
    patience: Patience,
    attempts: Vec<Attempt>,
    best: usize,
    best_timing: Timing,
}

pub fn tune(workload: &Workload, given: &Settings, patience: Patience) -> Result<Tuning> {
    let measured = measure(workload, given, patience)?;
    // Pinned, because `auto` chooses differently once another attempt has started CUDA.
    let backend = match given.backend {
        Backend::Auto if !measured.work.on_gpu => Backend::Cpu,
        backend => backend,
    };
    let timing = measured.timing();
    let inputs = describe_all(workload, &workload.coded(given)?)?;
    let first = Attempt {
        change: "as given".into(),
        settings: Settings { backend, ..given.clone() },
        timing: Some(timing.clone()),
        error: None,
    };
    let mut search =
        Search { workload, patience, attempts: vec![first], best: 0, best_timing: timing };

    if let Some(Input { layout, .. }) = inputs.iter().find(|input| input.classic_blocks) {
        search.attempt_layouts(layout, [("HT blocks".into(), |_: &mut Layout| {})]);
    }
    search.attempt_each([Backend::Cpu, Backend::Cuda].map(|backend| {
        let change = format!("--backend {}", htscope::Backend::from(backend));
        (change, move |it: &mut Settings| it.backend = backend)
    }));
    search.recodings(&inputs);
    let counts = std::iter::successors(Some(1), |count| Some(count * 2));
    let counts = counts.take_while(|&count| count < cores()).chain([cores()]);
    search.attempt_each(
        counts.map(|count| {
            (format!("--threads {count}"), move |it: &mut Settings| it.threads = count)
        }),
    );
    search.attempt_each(BATCHES.map(|batch| {
        (format!("--batch {batch}"), move |it: &mut Settings| it.batch = Some(batch))
    }));

    let Search { attempts, best, .. } = search;
    Ok(Tuning {
        format: "htscope-tuning",
        version: 1,
        machine: Machine::of_this_process(Some(given.device)),
        command: decode_command(&attempts[best].settings, &workload.arguments),
        attempts,
        best,
    })
}

impl Search<'_> {
    fn attempt_each(
        &mut self,
        changes: impl IntoIterator<Item = (String, impl Fn(&mut Settings))>,
    ) {
        let base = self.attempts[self.best].settings.clone();
        for (mut change, apply) in changes {
            let mut settings = base.clone();
            apply(&mut settings);
            if settings == base {
                continue;
            }
            let outcome = measure(self.workload, &settings, self.patience).map(|it| it.timing());
            if let Ok(timing) = &outcome {
                let [new, old] = [timing, &self.best_timing].map(Timing::quartiles_per_image);
                if timing.images > self.best_timing.images {
                    change += ", if there were that many";
                } else if is_clearly_faster(new, old, LEAST_GAIN) {
                    (self.best, self.best_timing) = (self.attempts.len(), timing.clone());
                }
            }
            let error = outcome.as_ref().err().map(|error| error.worded(flags::running()));
            self.attempts.push(Attempt { change, settings, timing: outcome.ok(), error });
        }
    }

    fn recodings(&mut self, inputs: &[Input]) {
        let own = &inputs[0].layout;
        let sides = [32, 64].into_iter().filter(|&side| own.block != [side; 2]);
        self.attempt_layouts(
            own,
            sides.map(|side| {
                (format!("--block {side}x{side}"), move |it: &mut Layout| it.block = [side; 2])
            }),
        );
        // Other tiles need a new wavelet transform, which only the 5/3 survives without loss.
        // The pixels pass through an array, which has no subsampling.
        let can_retile =
            inputs.iter().all(|input| input.reversible && input.frames == 1 && !input.subsampled);
        let sides = [256, 1024].into_iter().filter(|&it| can_retile && own.tile != Some([it; 2]));
        self.attempt_layouts(
            own,
            sides.map(|side| {
                (format!("--tile {side}x{side}"), move |it: &mut Layout| it.tile = Some([side; 2]))
            }),
        );
        let index = |it: &mut Layout| (it.precincts, it.tlm, it.plt) = (vec![[256; 2]], true, true);
        self.attempt_layouts(own, [("--precincts 256x256 --tlm --plt".into(), index)]);
    }

    fn attempt_layouts(
        &mut self,
        own: &Layout,
        changes: impl IntoIterator<Item = (String, impl Fn(&mut Layout))>,
    ) {
        self.attempt_each(changes.into_iter().map(|(change, apply)| {
            let recode = move |it: &mut Settings| it.recode(Operation::Decode, own, &apply);
            (format!("re-coded: {change}"), recode)
        }));
    }
}
