//! Finds suspects: causes of slowness that a profile shows, but for which no remedy was measured.

use super::command::Commands;
use super::format::{Cause, Operation, Profile, Suspect, Trial};
use super::statistics::median;
use super::wording::wording;
use crate::document::figures::{and_more, counted, percent, rate, time};

const LEAST_SHARE: f64 = 0.2;
/// Shorter waits are not worth anybody's attention, whatever their share.
const LEAST_NS: f64 = 30e6;
const MOST_SLOW_FILES: usize = 3;

/// The profile's suspects, the likeliest first.
pub fn suspects(profile: &Profile, commands: &Commands) -> Vec<Suspect> {
    let is_found = |cause| profile.findings.iter().any(|finding| finding.cause == cause);
    let general = [slow_input(profile), slow_output(profile), crowded_cpu(profile)];
    let mut suspects =
        Vec::from_iter(general.into_iter().flatten().filter(|it| !is_found(it.cause)));
    let trials = profile.trials.as_deref().unwrap_or_default();
    suspects.extend(trials.iter().filter_map(|trial| spared_files(profile, trial)));

    let recodes =
        |trial: &Trial, place| trial.settings.only.as_ref().is_some_and(|it| it.contains(&place));
    let is_explained = |&place: &usize| {
        trials.iter().any(|trial| {
            recodes(trial, place) && is_found(trial.cause)
                || trial.spared.iter().any(|it| it.name == profile.inputs[place].name)
        })
    };
    let outliers = profile.outliers().into_iter().filter(|(place, ..)| !is_explained(place));
    suspects.extend(outliers.take(MOST_SLOW_FILES).map(|(place, times, share)| {
        let input = &profile.inputs[place];
        let evidence = format!(
            "{} takes {times:.0} times the median file's time for each pixel, and {} of the work. \
             It is {}.",
            input.name,
            percent(profile.share_of_files([place])),
            input.structure()
        );
        let command = commands.profile_alone(place, &profile.settings);
        let share = share * profile.codec_share();
        let mut suspect = Suspect::new(Cause::SlowFile, share, evidence, Some(command));
        // A remedy's saving on one file can be lost in the noise of many files, so the trial may have
        // missed a real cause.
        if let Some(trial) = trials.iter().find(|trial| recodes(trial, place)) {
            let (cause, remedy) = wording(trial.cause);
            suspect.remedy = format!("{cause} may be why. {remedy}");
        }
        suspect
    }));
    suspects.sort_by(|a, b| b.share.total_cmp(&a.share));
    suspects
}

fn slow_input(profile: &Profile) -> Option<Suspect> {
    let suspect = |share, evidence| Suspect::new(Cause::SlowInput, share, evidence, None);
    if let Some(job) = &profile.job {
        let share = profile.input_share();
        if share >= LEAST_SHARE && share * median(&job.wall_ns) >= LEAST_NS {
            return Some(suspect(
                share,
                format!("The job waits {} of its time for its inputs.", percent(share)),
            ));
        }
    }
    // The job's runs may have read from a cache, so the time of the very first read is judged too.
    let nanos = profile.cold.read_ns.saturating_sub(profile.cold.unpack_ns) as f64;
    let rest =
        profile.job.as_ref().map_or(profile.cold.first_run_ns as f64, |it| median(&it.wall_ns));
    (nanos >= LEAST_NS.max(rest)).then(|| {
        let bytes: u64 = profile.inputs.iter().map(|input| input.coded_bytes).sum();
        let speed = match profile.operation {
            Operation::Encode => String::new(),
            _ => format!(", at {}", rate(bytes as f64 * 1e9 / nanos)),
        };
        let evidence =
            format!("Reading the files took {}{speed}, for {} of work.", time(nanos), time(rest));
        suspect(nanos / (nanos + rest), evidence)
    })
}

fn slow_output(profile: &Profile) -> Option<Suspect> {
    let (job, share) = (profile.job.as_ref()?, profile.output_share());
    let nanos = share * median(&job.wall_ns);
    (share >= LEAST_SHARE && nanos >= LEAST_NS).then(|| {
        let speed = rate(job.key("bytes_written") as f64 * 1e9 / nanos);
        let evidence =
            format!("The job waits {} of its time for its outputs, at {speed}.", percent(share));
        Suspect::new(Cause::SlowOutput, share, evidence, None)
    })
}

fn crowded_cpu(profile: &Profile) -> Option<Suspect> {
    let is_crowded = profile.crowding.as_ref().is_some_and(|it| it.is_crowded());
    // The share is 0 so that every other cause ranks first: either a trial with fewer threads gained
    // little, or other programs are to blame.
    (is_crowded || profile.settings.threads > profile.machine.cores)
        .then(|| Suspect::new(Cause::CrowdedCpu, 0.0, profile.crowding_evidence(), None))
}

fn spared_files(profile: &Profile, trial: &Trial) -> Option<Suspect> {
    let first = trial.spared.first()?;
    let names = std::collections::HashSet::<_>::from_iter(trial.spared.iter().map(|it| &it.name));
    let places = (0..profile.inputs.len()).filter(|&it| names.contains(&profile.inputs[it].name));
    let (work, files) = (profile.share_of_files(places), and_more(&first.name, names.len()));
    let evidence = format!("That is true of {files}, with {} of the work.", percent(work));
    let remedy = format!("No remedy was tried: {}.", first.error);
    // A remedy would save only part of these files' time. How much is not known, so half is assumed.
    let share = work * profile.codec_share() / 2.0;
    Some(Suspect { remedy, ..Suspect::new(trial.cause, share, evidence, None) })
}

impl Profile {
    fn job_share(&self, keys: &[&str]) -> f64 {
        let Some(job) = &self.job else { return 0.0 };
        keys.iter().map(|key| job.key(key) as f64).sum::<f64>()
            / job.key("wall_total_us").max(1) as f64
    }

    /// The share of the job's time that goes to its input. That includes conversion for an encode, which
    /// converts what it has read. A decode converts what it will write.
    fn input_share(&self) -> f64 {
        self.job_share(if self.operation == Operation::Encode {
            &["read_us", "convert_us"]
        } else {
            &["read_us"]
        })
    }

    pub(super) fn output_share(&self) -> f64 {
        self.job_share(&["read_us", "convert_us", "write_us"]) - self.input_share()
    }

    /// The codec's share of the job's time, which bounds what a faster codec can save. 1 if there is no
    /// job.
    pub(super) fn codec_share(&self) -> f64 {
        self.job.as_ref().map_or(1.0, |job| (median(&self.wall_ns) / median(&job.wall_ns)).min(1.0))
    }

    pub(super) fn crowding_evidence(&self) -> String {
        match self.crowding.as_ref().filter(|crowding| crowding.is_crowded()) {
            Some(crowding) => crowding.evidence(),
            None => {
                let cores = counted(self.machine.cores as u64, "allowed core");
                format!("It has {} threads for {cores}.", self.settings.threads)
            }
        }
    }
}
