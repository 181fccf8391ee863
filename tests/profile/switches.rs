//! The switches for services, and summaries that survive a signal.

use std::path::Path;
use std::time::Duration;

use htscope::{DecodeReport, profile_summaries};
use serde_json::Value;

use crate::profiled::{decode_report, lines_of, stderr_of};

const SUMMARY: &str = "j2k_profile_summary";

fn emit_lasting(wall_us: u64) {
    let mut report = decode_report([wall_us, 0, 0, 0, 0, 0, 0, 0, 0, 0]);
    report.wall_total_us = wall_us;
    report.emit("decode");
}

/// The durations of the `parse` slices.
fn traced(path: &Path) -> Vec<u64> {
    let trace: Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    let slices = trace["traceEvents"].as_array().unwrap().iter().filter(|it| it["name"] == "parse");
    slices.map(|slice| slice["dur"].as_u64().unwrap()).collect()
}

fn wait_until(condition: impl Fn() -> bool) {
    for _ in 0..60_000 {
        if condition() {
            return;
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    panic!("it has not happened within a minute");
}

#[test]
fn rows_and_the_trace_keep_only_slower_operations_and_summaries_keep_all() {
    let scenario = || [400, 1500, 1501, 9000].into_iter().for_each(emit_lasting);
    crate::profiled::run_if_child(scenario);
    let folder = tempfile::tempdir().unwrap();
    let trace = folder.path().join("trace.json");
    let lines = |mode: &str, slow: &str| {
        stderr_of(
            &[
                ("J2K_PROFILE_STAGES", &mode),
                ("HTSCOPE_PROFILE_SLOW", &slow),
                ("J2K_CUDA_TRACE", &trace),
            ],
            scenario,
        )
    };
    let rows = lines_of("j2k_profile", &lines("1", " 1.5 "));
    assert!(rows.iter().map(|row| &row["wall_total_us"]).eq(["1501", "9000"]));
    assert_eq!(traced(&trace), [1501, 9000]);
    assert_eq!(lines_of(SUMMARY, &lines("summary", "10"))[0]["count"], "4");
    assert_eq!(traced(&trace), [0; 0], "the older trace is gone");
}

#[test]
fn a_full_trace_moves_aside_and_both_files_stay_whole_and_within_the_limit() {
    let scenario = || (1..=100).for_each(emit_lasting);
    crate::profiled::run_if_child(scenario);
    let folder = tempfile::tempdir().unwrap();
    let [trace, full] = ["trace.json", "trace.json.1"].map(|name| folder.path().join(name));
    let lines =
        stderr_of(&[("J2K_CUDA_TRACE", &trace), ("HTSCOPE_TRACE_LIMIT", &"8KiB")], scenario);
    assert_eq!((lines.len(), folder.path().read_dir().unwrap().count()), (0, 2));
    let kept = [traced(&full), traced(&trace)].concat();
    assert!(kept.len() < 30 && kept.iter().copied().eq(101 - kept.len() as u64..=100), "{kept:?}");
    let [full, newest] = [full, trace].map(|path| path.metadata().unwrap().len());
    assert!((7000..=8192).contains(&full) && newest <= 8192, "{full} and {newest} bytes");
}

#[test]
fn summaries_are_printed_and_emptied_at_intervals() {
    let switches = [("J2K_PROFILE_STAGES", "summary"), ("HTSCOPE_PROFILE_INTERVAL", "0.02")];
    let lines = stderr_of(&switches.each_ref().map(|(name, value)| (*name, value as _)), || {
        let emit_and_wait = |wall_us| {
            emit_lasting(wall_us);
            wait_until(|| profile_summaries().is_empty());
        };
        [1, 2].into_iter().for_each(emit_and_wait);
        #[cfg(unix)]
        {
            // The flush waits for the lines that are being printed, whose lock a child would inherit.
            htscope::flush_profile();
            crate::profiled::in_fork(|| emit_and_wait(3));
        }
    });
    let sums =
        Vec::from_iter(lines_of(SUMMARY, &lines).iter().map(|it| it["parse_us_sum"].clone()));
    assert_eq!(sums, ["1", "2", "3"][..if cfg!(unix) { 3 } else { 2 }]);
}

#[test]
fn a_value_that_is_not_understood_gives_one_warning_and_changes_nothing() {
    let scenario = || (0..2).for_each(|_| DecodeReport::default().emit("decode"));
    for (switch, values) in [
        ("HTSCOPE_PROFILE_SLOW", ["-1", "5ms", "nan"]),
        ("HTSCOPE_PROFILE_INTERVAL", ["0", "1e19", "soon"]),
        ("HTSCOPE_TRACE_LIMIT", ["0", "-1", "large"]),
        ("HTSCOPE_METRICS", [".", "absent/folder/x.prom", "/dev/null"]),
    ] {
        for value in values {
            let lines = stderr_of(&[("J2K_PROFILE_STAGES", &"1"), (switch, &value)], scenario);
            let warnings = lines.iter().filter(|it| it.contains("warning") && it.contains(switch));
            assert_eq!((warnings.count(), lines.len()), (1, 3), "{switch}={value}: {lines:?}");
        }
    }
    let lines = stderr_of(&[("HTSCOPE_PROFILE_INTERVAL", &"5")], scenario);
    assert!(lines.len() == 1 && lines[0].contains("J2K_PROFILE_STAGES=summary"), "{lines:?}");
}

#[test]
fn the_metrics_are_kept_up_to_date_while_the_program_runs() {
    let scenario = || {
        let path = std::env::var("HTSCOPE_METRICS").unwrap();
        for count in 1..=2 {
            emit_lasting(2000);
            let line =
                format!("htscope_call_seconds_count{{op=\"cpu_htj2k\",path=\"decode\"}} {count}\n");
            wait_until(|| std::fs::read_to_string(&path).is_ok_and(|text| text.contains(&line)));
        }
    };
    crate::profiled::run_if_child(scenario);
    let folder = tempfile::tempdir().unwrap();
    assert_eq!(stderr_of(&[("HTSCOPE_METRICS", &folder.path().join("m.prom"))], scenario), [""; 0]);
    assert_eq!(folder.path().read_dir().unwrap().count(), 1);
}

#[cfg(unix)]
mod signals {
    use std::os::unix::process::ExitStatusExt;
    use std::sync::Arc;
    use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

    use libc::{SIG_DFL, SIG_IGN, SIGINT, SIGTERM};

    use super::*;

    fn set_action(signal: i32, action: libc::sighandler_t) {
        // SAFETY: the action is one of the system's own.
        unsafe { libc::signal(signal, action) };
    }

    fn send(signal: i32) {
        // SAFETY: the calls take only numbers.
        unsafe { libc::kill(libc::getpid(), signal) };
    }

    /// The signal that ended the scenario, and the counts of its summaries.
    fn ending(case: &str, scenario: impl FnOnce(&str)) -> (Option<i32>, Vec<String>) {
        let scenario = || scenario(&std::env::var("CASE").unwrap());
        let output = crate::profiled::output_of(
            &[("J2K_PROFILE_STAGES", &"summary"), ("CASE", &case)],
            scenario,
        );
        let stderr = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.code().is_none_or(|code| code == 0), "{stderr}");
        let summaries = lines_of(SUMMARY, &Vec::from_iter(stderr.lines()));
        (output.status.signal(), summaries.iter().map(|it| it["count"].clone()).collect())
    }

    #[test]
    fn a_signal_without_a_handler_prints_the_summaries_and_still_ends_the_process() {
        let scenario = |case: &str| {
            let signal = if case == "interrupt" { SIGINT } else { SIGTERM };
            set_action(signal, SIG_DFL);
            [1, 2].into_iter().for_each(emit_lasting);
            // As a thread does that is stuck in writing.
            let _held = (case == "stuck").then(|| std::io::stderr().lock());
            send(signal);
            wait_until(|| false);
        };
        assert_eq!(ending("interrupt", scenario), (Some(SIGINT), vec!["2".into()]));
        assert_eq!(ending("terminate", scenario), (Some(SIGTERM), vec!["2".into()]));
        assert_eq!(ending("stuck", scenario), (Some(SIGTERM), vec![]));
    }

    #[test]
    fn a_program_keeps_the_signals_that_it_handles_or_ignores() {
        let scenario = |case: &str| {
            let has_come = Arc::new(AtomicBool::new(case == "ignored"));
            let handle = || _ = signal_hook::flag::register(SIGTERM, has_come.clone()).unwrap();
            match case {
                "ignored" => set_action(SIGTERM, SIG_IGN),
                "handled before" => handle(),
                _ => {}
            }
            emit_lasting(1);
            if case == "handled later" {
                handle();
            }
            send(SIGTERM);
            wait_until(|| has_come.load(SeqCst));
            emit_lasting(2);
        };
        for case in ["ignored", "handled before", "handled later"] {
            assert_eq!(ending(case, scenario), (None, vec!["2".into()]), "{case}");
        }
    }
}
