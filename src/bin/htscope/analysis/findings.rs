//! Tries a remedy for each suspect. Only one that clearly helped becomes a finding.

use std::path::PathBuf;

use htscope::ErrorKind;

use super::command::profile_command;
use super::format::{Cause, Finding, Operation, Profile, Trial};
use super::measure::{Patience, measure};
use super::statistics::{is_clearly_faster, quartiles};
use super::suspects::{Suspect, suspects};
use super::workload::Workload;
use crate::flags;

/// Of the run's time.
const LEAST_SAVING: f64 = 0.2;

pub fn try_remedies(profile: &Profile, workload: &Workload, patience: Patience) -> Vec<Trial> {
    let has_gpu = || htscope::devices().is_ok();
    let suspects = suspects(profile).into_iter();
    let possible = suspects.filter(|suspect| suspect.cause != Cause::CpuFallback || has_gpu());
    let trials = possible.map(|Suspect { cause, evidence, mut settings }| {
        let time = |settings: &_| measure(workload, settings, patience).map(|it| it.timing());
        let mut outcome = time(&settings);
        // The transcoder cannot merge blocks that rate control has cut at different bit-planes.
        if matches!(cause, Cause::TinyBlocks | Cause::TinyPrecincts)
            && settings.transcode.is_some()
            && outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::InvalidRequest)
        {
            settings.reencode(&profile.inputs[0]);
            outcome = time(&settings);
        }
        let error = outcome.as_ref().err().map(|error| error.worded(flags::running()));
        Trial { cause, evidence, settings, timing: outcome.ok(), error }
    });
    trials.collect()
}

/// The largest saving first. `inputs` are what the suggested commands name.
pub fn rank(profile: &Profile, inputs: &[PathBuf]) -> Vec<Finding> {
    let trials = profile.trials.iter().flatten();
    let mut findings: Vec<_> = trials.filter_map(|it| confirm(profile, it, inputs)).collect();
    // Slow parsing is only the symptom of these.
    let explains_parsing = |finding: &Finding| {
        use Cause::{Layers, NoIndex, TinyBlocks, TinyPrecincts, TinyTiles};
        matches!(finding.cause, TinyBlocks | TinyTiles | TinyPrecincts | Layers | NoIndex)
    };
    if findings.iter().any(explains_parsing) {
        findings.retain(|finding| finding.cause != Cause::Parsing);
    }
    findings.sort_by(|a, b| b.saving_ns().total_cmp(&a.saving_ns()));
    findings
}

fn confirm(profile: &Profile, trial: &Trial, inputs: &[PathBuf]) -> Option<Finding> {
    let timing = trial.timing.as_ref()?;
    let (before, after) = if trial.cause == Cause::StartUp {
        let cold_ns = profile.cold.start_ns + profile.cold.first_run_ns;
        ([cold_ns as f64; 3], [timing.cold_ns as f64; 3])
    } else {
        let images = profile.work.images as f64;
        (quartiles(&profile.wall_ns), timing.quartiles_per_image().map(|time| time * images))
    };
    let (title, remedy) = wording(profile, trial);
    let caveat = match trial.settings.bpp == profile.settings.bpp {
        true => "",
        false => " Start from the originals if you can: coding a lossy file again loses more.",
    };
    is_clearly_faster(after, before, LEAST_SAVING).then(|| Finding {
        cause: trial.cause,
        title: title.into(),
        evidence: trial.evidence.clone(),
        remedy: format!("{remedy}{caveat}"),
        command: profile_command(profile, &trial.settings, inputs),
        before_ns: before[1],
        after_ns: after[1],
    })
}

fn wording(profile: &Profile, trial: &Trial) -> (&'static str, &'static str) {
    let either = |decode, encode| match profile.operation {
        Operation::Decode => decode,
        Operation::Encode => encode,
    };
    match trial.cause {
        Cause::SmallBatch => (
            "Too few blocks to fill the GPU",
            either(
                "Give each call many images: --batch, or Decoder::decode_batch_to_device.",
                "Give each call many images: --batch, or Encoder::encode_batch.",
            ),
        ),
        Cause::Link => (
            "Bound by the link to the GPU",
            either(
                "Send fewer bytes, if half the width and height will do: --reduce, or Request::reduce.",
                "Encode pixels that are already on the GPU: Pixels::on_device.",
            ),
        ),
        Cause::Readback => (
            "Bound by reading the pixels back",
            "Use the pixels on the GPU: Decoder::decode_to_device.",
        ),
        Cause::Parsing => (
            "Bound by parsing",
            "If a file is read more than once, keep it open as a Source, which parses it once.",
        ),
        Cause::StartUp => (
            "Bound by start-up",
            "Use --backend cpu for so short a job, or keep one process for many jobs.",
        ),
        Cause::TinyBlocks => ("Tiny code-blocks", "Code the images with 64x64 blocks."),
        Cause::TinyTiles => ("Tiny tiles", "Code the images with larger tiles."),
        Cause::TinyPrecincts => ("Tiny precincts", "Code the images with larger precincts."),
        Cause::ClassicBlocks => {
            ("Part 1 code-blocks", "Transcode the files to HT once. The pixels stay the same.")
        }
        Cause::Refinement => (
            "Costly refinement passes",
            either("Transcode the files to one pass for each block.", "Leave out --refine."),
        ),
        Cause::Layers => ("Costly quality layers", "Transcode the files to a single layer."),
        Cause::NoIndex => {
            ("No index for reading a region", "Transcode the files with --tlm and --plt.")
        }
        Cause::CpuFallback => (
            "Fell back to the CPU",
            "In a process that makes many calls, ask for the GPU: --backend cuda, or Backend::Cuda.",
        ),
        Cause::FewThreads => ("Idle cores", "Use every core: --threads 0."),
    }
}
