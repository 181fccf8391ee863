//! Tests of the analysis rules, on profiles that were recorded on a GPU machine.

use std::path::PathBuf;

use super::command::{Commands, Invocation};
use super::findings::rank;
use super::format::{Cause, FileCost, Finding, Profile};
use super::leads::leads;
use super::statistics::{is_noisy, quartiles, uncertainty};

/// Reads a recorded profile. Each is named after the cause that it shows, or starts with `healthy`.
fn recorded(name: &str) -> Profile {
    let in_source_tree = concat!(env!("CARGO_MANIFEST_DIR"), "/testdata");
    let folder =
        PathBuf::from(std::env::var_os("HTSCOPE_TESTDATA").unwrap_or(in_source_tree.into()));
    super::stored::read(&std::fs::read(folder.join(format!("profiles/{name}.json"))).unwrap())
        .unwrap()
}

/// The findings, as if the profile had been made with these command-line arguments.
fn findings(profile: &Profile, arguments: &[PathBuf]) -> Vec<Finding> {
    let paths = Vec::from_iter(profile.inputs.iter().map(|input| PathBuf::from(&input.name)));
    let (arguments, listed) = (arguments.to_vec(), paths.clone());
    let invocation = &Invocation { arguments, listed, ..Invocation::default() };
    rank(
        profile,
        &Commands { operation: profile.operation, invocation, inputs: &profile.inputs, paths },
    )
}

fn found(profile: &Profile) -> Vec<Cause> {
    findings(profile, &[]).iter().map(|finding| finding.cause).collect()
}

#[test]
fn each_slow_input_gets_its_cause_first() {
    let names = "small_batch link readback start_up cpu_fallback tiny_blocks tiny_tiles \
        tiny_precincts no_index parsing classic_blocks refinement few_threads";
    for name in names.split_whitespace() {
        let (profile, cause) = (recorded(name), serde_json::from_value(name.into()).unwrap());
        assert!(leads(&profile).iter().any(|lead| lead.cause == cause), "{name}");
        assert_eq!(found(&profile).first(), Some(&cause), "{name}");
    }
}

#[test]
fn a_healthy_run_has_no_finding() {
    for name in ["healthy-cuda", "healthy-batch", "healthy-cpu"] {
        assert_eq!(found(&recorded(name)), [], "{name}");
    }
    assert!(leads(&recorded("healthy-cpu")).is_empty());
}

#[test]
fn stages_that_overlap_get_no_impossible_figure_in_the_verdict_or_as_a_ceiling() {
    let mut profile = recorded("healthy-batch");
    let text = |profile: &Profile| crate::document::text::render(&profile.document());
    let wall = quartiles(&profile.wall_ns)[1];
    for stage in &mut profile.stages {
        let times_wall = match &*stage.name {
            "ht_cleanup" => 1.5,
            "idwt" | "staging" => 0.5,
            _ => 0.0,
        };
        stage.samples_ns.fill((times_wall * wall) as u64);
    }
    assert!(text(&profile).contains("ht_cleanup, with 75% of the GPU's work."));

    let staged = profile.stages.iter().find(|it| it.name == "staging").unwrap().bytes;
    let its_rate = staged as f64 * 1e9 / (0.5 * wall);
    profile.ceilings.host_memory = its_rate / 0.8;
    assert!(text(&profile).contains("80% of host memory"));
    profile.ceilings.host_memory = its_rate / 2.0;
    assert!(!text(&profile).contains("of host memory"));
}

#[test]
fn a_remedy_that_failed_or_did_not_clearly_help_is_no_finding() {
    let mut profile = recorded("few_threads");
    let [low, middle, _] = quartiles(&profile.wall_ns);
    let too_little = [0.85 * middle; 3];
    let too_unsure = [0.4 * middle, 0.5 * middle, 1.01 * low];
    for quartiles_ns in [too_little, too_unsure] {
        profile.trials.as_mut().unwrap()[0].timing.as_mut().unwrap().quartiles_ns = quartiles_ns;
        assert_eq!(found(&profile), []);
    }
    profile.trials.as_mut().unwrap()[0].timing = None;
    assert_eq!(found(&profile), []);
}

#[test]
fn layers_are_suspected_only_where_headers_are_costly() {
    for (name, expected) in [("parsing", true), ("healthy-cpu", false)] {
        let mut profile = recorded(name);
        profile.inputs[0].layers = 20;
        let is_suspected = leads(&profile).iter().any(|it| it.cause == Cause::Layers);
        assert_eq!(is_suspected, expected, "{name}");
    }
}

#[test]
fn a_name_is_one_word_of_a_suggested_command() {
    let names = ["-o", "it's $(here)", "a\n'b", "ünï/plain.jph"].map(PathBuf::from);
    let command = &findings(&recorded("few_threads"), &names)[0].command;
    let expected = r"htscope profile ./-o 'it'\''s $(here)' $'a\n\'b' ünï/plain.jph --backend cpu";
    assert_eq!(command, expected);
}

/// The `tiny_blocks` profile, extended to 500 files. Only those at the indices `slow` have tiny blocks.
fn among_many(slow: &[usize]) -> Profile {
    let mut profile = recorded("tiny_blocks");
    let inputs = (0..500).map(|place| {
        let mut input = profile.inputs[0].clone();
        let is_slow = slow.contains(&place);
        input.name = format!("in/{place}.{}", if is_slow { "jph" } else { "j2c" });
        input.layout.block = if is_slow { input.layout.block } else { [64, 64] };
        let time_ns = if is_slow { 40_000 } else { 1000 };
        (input, FileCost { time_ns, pixels: 100, has_refinement: false })
    });
    (profile.inputs, profile.file_costs) = inputs.unzip();
    let lead = leads(&profile).remove(0);
    profile.trials.as_mut().unwrap().truncate(1);
    profile.trials.as_mut().unwrap()[0].settings = lead.settings;
    profile
}

#[test]
fn a_remedy_names_only_the_files_that_have_the_cause() {
    let command = |slow: &[usize]| findings(&among_many(slow), &["in".into()]).remove(0).command;
    let rest =
        "-o recoded/ --block 64x64 && htscope profile in --backend cuda --replaced-by recoded/";
    assert_eq!(command(&[7, 9]), format!("htscope transcode in/7.jph in/9.jph {rest}"));
    assert_eq!(command(&Vec::from_iter(0..20)), format!("htscope transcode in/*.jph {rest}"));
    assert_eq!(Vec::from_iter(among_many(&[7]).outliers().iter().map(|it| it.0)), [7]);
}

#[test]
fn drift_is_noise_and_a_rare_outlier_is_not() {
    let outliers: Vec<u64> = (0..100).map(|run| if run % 10 == 0 { 9000 } else { 1000 }).collect();
    let drifting: Vec<u64> = (0..100).map(|run| 1000 + 4 * run).collect();
    assert!(!is_noisy(&outliers) && is_noisy(&drifting));
    assert_eq!((uncertainty(&[5]), quartiles(&[4, 1, 2, 3, 5])), (None, [2.0, 3.0, 4.0]));
}

#[test]
fn a_profile_can_name_every_backend() {
    for &backend in htscope::Backend::ALL {
        assert_eq!(htscope::Backend::from(super::format::Backend::from(backend)), backend);
    }
}
