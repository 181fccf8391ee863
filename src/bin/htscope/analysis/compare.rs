//! What changed between two profiles, and whether that is a regression.
//!
//! Neither the median nor the fastest run suits every shared machine. If other work comes in bursts, it
//! can move the median of identical runs by half. If the other work is steady, fast runs are rare and
//! the median is the steadier measure.

use serde::Serialize;

use super::format::{Input, Place, Profile, Settings, Stage};
use super::statistics::{fastest, median, uncertainty};

/// A stage counts as a regression only if its added time is at least this share of the added time that
/// the whole run is allowed. Short stages vary far more between processes than within one.
const STAGE_WEIGHT: f64 = 0.3;
/// How many percentage points the change of the medians may lie outside the interval for the fastest
/// runs, and still agree with it.
const AGREEING_POINTS: f64 = 5.0;
/// The new runs count as crowded if their share of time spent waiting for a processor exceeds that of
/// the old runs by this much.
const MORE_CROWDED: f64 = 0.05;
const NOISY_WIDTH: f64 = 0.05;
const ON_GPU: &str = " (GPU)";

#[derive(Clone, Serialize)]
pub struct Change {
    pub name: String,
    /// Which runs are compared: "fastest" or "median".
    pub basis: &'static str,
    pub old_ns: f64,
    pub new_ns: f64,
    /// The 95% confidence interval of the change, in percent. `None` if either profile has under three
    /// runs, or lacks the stage.
    pub interval: Option<[f64; 2]>,
}

#[derive(Serialize)]
pub struct Comparison {
    format: &'static str,
    version: u32,
    /// The outcome of `--fail-above`, if that was given.
    pub verdict: Option<Verdict>,
    pub whole: Change,
    /// The change in the whole command's time, if both profiles timed the command.
    pub job: Option<Change>,
    pub stages: Vec<Change>,
    pub warnings: Vec<String>,
}

#[derive(Serialize)]
#[serde(tag = "result", rename_all = "snake_case")]
pub enum Verdict {
    Pass,
    Inconclusive {
        reason: String,
    },
    /// `stage` is the one whose time has grown the most.
    Regression {
        stage: Change,
    },
}

impl Change {
    /// Compares the medians if they give the narrower interval and the fastest runs do not contradict
    /// them. Otherwise compares the fastest runs.
    fn between(name: &str, old: Option<&[u64]>, new: Option<&[u64]>) -> Self {
        let by_fastest = Self::of(name, "fastest", [old, new], fastest);
        let by_median = Self::of(name, "median", [old, new], |it| (median(it), uncertainty(it)));
        let (Some([low, high]), Some([least, most]), Some(percent)) =
            (by_fastest.interval, by_median.interval, by_median.percent())
        else {
            return by_fastest;
        };
        let agrees = (low - AGREEING_POINTS..=high + AGREEING_POINTS).contains(&percent);
        if agrees && most - least < high - low { by_median } else { by_fastest }
    }

    /// `estimate` returns a typical time, and the half-width of the confidence interval of its
    /// logarithm.
    fn of(
        name: &str,
        basis: &'static str,
        samples: [Option<&[u64]>; 2],
        estimate: fn(&[u64]) -> (f64, Option<f64>),
    ) -> Self {
        let [(old_ns, old_width), (new_ns, new_width)] =
            samples.map(|samples| samples.map_or((0.0, None), estimate));
        let widths = old_width.zip(new_width);
        let interval = widths.filter(|_| old_ns > 0.0).map(|(old, new)| {
            [-1.0, 1.0].map(|side| 100.0 * (new_ns / old_ns * (side * old.hypot(new)).exp() - 1.0))
        });
        Self { name: name.into(), basis, old_ns, new_ns, interval }
    }

    pub fn percent(&self) -> Option<f64> {
        (self.old_ns > 0.0).then(|| 100.0 * (self.new_ns / self.old_ns - 1.0))
    }

    fn gain_ns(&self) -> f64 {
        self.new_ns - self.old_ns
    }

    /// Whether the change exceeds `limit` percent, with its whole interval above half of `limit`.
    /// Requiring the whole interval to exceed `limit` would let much larger changes pass on a noisy
    /// machine.
    fn is_above(&self, limit: f64) -> bool {
        self.percent().is_some_and(|percent| percent > limit)
            && self.interval.is_some_and(|[least, _]| least > limit / 2.0)
    }

    /// The `wait` stage does no work: its time only reflects that of the GPU's stages.
    fn is_work(&self) -> bool {
        self.name != "wait"
    }
}

impl Comparison {
    /// `fail_above` is in percent.
    pub fn new(old: &Profile, new: &Profile, fail_above: Option<f64>) -> Self {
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
                stages.push(Change::between(&name, old, new));
            }
        }
        let whole = Change::between("whole run", Some(&old.wall_ns), Some(&new.wall_ns));
        let jobs = old.job.as_ref().zip(new.job.as_ref());
        let job = jobs
            .map(|(old, new)| Change::between("whole job", Some(&old.wall_ns), Some(&new.wall_ns)));
        let (format, warnings) = ("htscope-comparison", warnings(old, new));
        let comparison = Self { format, version: 1, verdict: None, whole, job, stages, warnings };
        Self {
            verdict: fail_above.map(|percent| comparison.judge(old, new, percent)),
            ..comparison
        }
    }

    fn judge(&self, old: &Profile, new: &Profile, percent: f64) -> Verdict {
        let slower_job = self.job.as_ref().filter(|job| job.is_above(percent));
        if let Some(stage) = self.regression(percent).or(slower_job) {
            return match crowded_out(old, new, percent).filter(|_| slower_job.is_none()) {
                Some(reason) => Verdict::Inconclusive { reason },
                None => Verdict::Regression { stage: stage.clone() },
            };
        }
        let doubt = [&self.whole].into_iter().chain(&self.job).find_map(|change| {
            let [least, most] = change.interval.filter(|[_, most]| *most > percent)?;
            Some(format!(
                "the {} changed by anything from {least:+.1}% to {most:+.1}%",
                change.name
            ))
        });
        doubt.map_or(Verdict::Pass, |reason| Verdict::Inconclusive { reason })
    }

    /// The stage to blame, if the whole run or a major stage is over `percent` slower.
    fn regression(&self, percent: f64) -> Option<&Change> {
        let most_gain = |a: &&Change, b: &&Change| a.gain_ns().total_cmp(&b.gain_ns());
        let working = self.stages.iter().filter(|stage| stage.is_work());
        if self.whole.is_above(percent) {
            return working.max_by(most_gain).or(Some(&self.whole));
        }
        let least_gain = self.whole.old_ns * percent / 100.0 * STAGE_WEIGHT;
        // The host's stages share out the wall time, so time can move between them at no cost. A host
        // stage therefore counts only if the whole run is slower too.
        let shows_in_whole = self.whole.gain_ns() >= least_gain;
        let slower = working.filter(|it| it.is_above(percent) && it.gain_ns() >= least_gain);
        slower.filter(|it| shows_in_whole || it.name.ends_with(ON_GPU)).max_by(most_gain)
    }
}

/// Returns an explanation if the new runs were slower only because they had to wait for a processor. The
/// confidence intervals cannot reveal a wait that affected every run alike.
fn crowded_out(old: &Profile, new: &Profile, percent: f64) -> Option<String> {
    let of = |profile: &Profile| {
        // A thread that waits for a GPU may spin, so its processor time says nothing.
        let crowding = profile.crowding.as_ref().filter(|_| !profile.work.on_gpu)?;
        Some((crowding.waiting_share(), crowding.running_ns as f64 / profile.wall_ns.len() as f64))
    };
    let ((old_share, old_work), (new_share, new_work)) = of(old).zip(of(new))?;
    let has_same_work = 100.0 * (new_work / old_work - 1.0) <= percent;
    (new_share - old_share >= MORE_CROWDED && has_same_work).then(|| {
        format!(
            "the new runs took no more processor time, but waited for a processor {:.0}% of the \
             time, against {:.0}%",
            100.0 * new_share,
            100.0 * old_share
        )
    })
}

fn warnings(old: &Profile, new: &Profile) -> Vec<String> {
    let mut warnings = Vec::new();
    if old.machine != new.machine {
        let [old, new] = [old, new].map(|profile| super::view::machine(&profile.machine));
        warnings.push(format!("the machines differ: {old}, then {new}"));
    }
    let content = |profile: &Profile| -> Vec<_> {
        profile
            .inputs
            .iter()
            .map(|it| Input { name: String::new(), bare: false, ..it.clone() })
            .collect()
    };
    if content(old) != content(new) {
        warnings.push("the inputs differ in number, size or structure".into());
    }
    let timed = |profile: &Profile| Settings { cold: false, ..profile.settings.clone() };
    if old.operation != new.operation || timed(old) != timed(new) {
        warnings.push("the operations or their settings differ".into());
    }
    for (side, profile) in [("old", old), ("new", new)] {
        let widths = [fastest(&profile.wall_ns).1, uncertainty(&profile.wall_ns)];
        if widths.into_iter().all(|width| width.is_some_and(|it| it > NOISY_WIDTH)) {
            warnings.push(format!("the {side} profile is noisy, and may hide a regression"));
        }
    }
    warnings
}
