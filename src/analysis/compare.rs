//! What changed between two profiles, and whether that is a regression.
//!
//! It compares the fastest runs. Other work only ever adds time, and on a shared machine it moves
//! the median of equal runs by half.

use super::format::{Input, Place, Profile, Settings, Stage};
use super::statistics::fastest;

/// A stage counts only if the time that it gained is this much of what the whole may gain.
/// Short stages vary far more from one process to the next than within one.
const STAGE_WEIGHT: f64 = 0.5;
const NOISY_WIDTH: f64 = 0.05;
const ON_GPU: &str = " (GPU)";

pub struct Change {
    pub name: String,
    pub old_ns: f64,
    pub new_ns: f64,
    /// In percent, at 95%. `None` if either side has under three runs, or lacks the stage.
    pub interval: Option<[f64; 2]>,
}

pub struct Comparison {
    pub whole: Change,
    pub stages: Vec<Change>,
    pub warnings: Vec<String>,
}

impl Change {
    fn between(name: String, old: Option<&[u64]>, new: Option<&[u64]>) -> Self {
        let [(old_ns, old_width), (new_ns, new_width)] =
            [old, new].map(|samples| samples.map_or((0.0, None), fastest));
        let widths = old_width.zip(new_width);
        let interval = widths.filter(|_| old_ns > 0.0).map(|(old, new)| {
            [-1.0, 1.0].map(|side| 100.0 * (new_ns / old_ns * (side * old.hypot(new)).exp() - 1.0))
        });
        Self { name, old_ns, new_ns, interval }
    }

    pub fn percent(&self) -> Option<f64> {
        (self.old_ns > 0.0).then(|| 100.0 * (self.new_ns / self.old_ns - 1.0))
    }

    fn gain_ns(&self) -> f64 {
        self.new_ns - self.old_ns
    }

    fn is_surely_above(&self, percent: f64) -> bool {
        self.interval.is_some_and(|[least, _]| least > percent)
    }

    /// Waiting only mirrors the GPU's stages.
    fn is_work(&self) -> bool {
        self.name != "wait"
    }
}

impl Comparison {
    pub fn new(old: &Profile, new: &Profile) -> Self {
        let label = |stage: &Stage| match stage.place {
            Place::Host => stage.name.clone(),
            Place::Device => format!("{}{ON_GPU}", stage.name),
        };
        let mut stages: Vec<Change> = Vec::new();
        for name in old.stages.iter().chain(&new.stages).map(label) {
            let [old, new] = [old, new].map(|profile| {
                profile.stages.iter().find(|it| label(it) == name).map(|it| &it.samples_ns[..])
            });
            if stages.iter().all(|listed| listed.name != name) {
                stages.push(Change::between(name, old, new));
            }
        }
        let whole = Change::between("whole run".into(), Some(&old.wall_ns), Some(&new.wall_ns));
        Self { whole, stages, warnings: warnings(old, new) }
    }

    /// The stage to blame, if the whole run or a weighty stage is surely over `percent` slower.
    pub fn regression(&self, percent: f64) -> Option<&Change> {
        let most_gain = |a: &&Change, b: &&Change| a.gain_ns().total_cmp(&b.gain_ns());
        let working = self.stages.iter().filter(|stage| stage.is_work());
        if self.whole.is_surely_above(percent) {
            return working.max_by(most_gain).or(Some(&self.whole));
        }
        let least_gain = self.whole.old_ns * percent / 100.0 * STAGE_WEIGHT;
        // The host's stages share the wall time, so there it can just move between them.
        let shows_in_whole = self.whole.gain_ns() >= least_gain;
        let slower = working.filter(|it| it.is_surely_above(percent) && it.gain_ns() >= least_gain);
        slower.filter(|it| shows_in_whole || it.name.ends_with(ON_GPU)).max_by(most_gain)
    }
}

fn warnings(old: &Profile, new: &Profile) -> Vec<String> {
    let mut warnings = Vec::new();
    if old.machine != new.machine {
        let [old, new] = [old, new].map(|profile| super::view::machine(&profile.machine));
        warnings.push(format!("the machines differ: {old}, then {new}"));
    }
    let content = |profile: &Profile| -> Vec<_> {
        profile.inputs.iter().map(|it| Input { name: String::new(), ..it.clone() }).collect()
    };
    if content(old) != content(new) {
        warnings.push("the inputs differ in number, size or structure".into());
    }
    let timed = |profile: &Profile| Settings { cold: false, ..profile.settings.clone() };
    if old.operation != new.operation || timed(old) != timed(new) {
        warnings.push("the operations or their settings differ".into());
    }
    for (side, profile) in [("old", old), ("new", new)] {
        if fastest(&profile.wall_ns).1.is_some_and(|width| width > NOISY_WIDTH) {
            warnings.push(format!("the {side} profile is noisy, and may hide a regression"));
        }
    }
    warnings
}
