#![cfg(unix)]

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use crate::support::command::{Outcome, Sandbox};
use crate::{lines, saved};

/// Records a shell script, in which `$0` is the htscope command.
fn record(sandbox: &Sandbox, script: &str) -> Command {
    let mut command = sandbox.command("record --json r.json -- sh -c");
    command.arg(script).arg(sandbox.command("").get_program());
    command
}

#[test]
fn every_process_is_recorded_and_the_programs_streams_and_status_are_its_own() {
    let sandbox = Sandbox::with(&["grey12", "rgb8-tile64"]);
    let script = r#"echo out; printf err >&2; "$0" decode grey12.j2c 2>/dev/null &
        (cd / && "$0" decode "$OLDPWD/rgb8-tile64.j2c"); wait; exit 7"#;
    let outcome = Outcome::of(&mut record(&sandbox, script));
    assert_eq!((outcome.status, outcome.stdout.as_str()), (Some(7), "out\n"), "{outcome:?}");
    let report = outcome.stderr.strip_prefix("err\nRecording of sh -c").unwrap();
    assert!(report.lines().nth(1).unwrap().contains("was outside htscope."), "{report}");
    assert!(!report.contains("j2k_profile"));
    let report = saved(&sandbox, "r.json");
    let counts =
        [&report["clock"]["processes"], &report["groups"][0]["count"], &report["jobs"][0]["count"]];
    assert_eq!(counts, [2; 3]);
    assert!(report["clock"]["span_us"].as_u64() < report["program"]["wall_us"].as_u64());
    assert!(sandbox.run("report r.json").succeeds().stdout.trim() == outcome.stderr[4..].trim());
}

#[test]
fn the_figures_are_those_of_the_programs_own_summaries() {
    let sandbox = Sandbox::with(&["grey12", "rgb8-tile64", "part1-rgb8"]);
    let script = r#"J2K_PROFILE_STAGES=summary "$0" decode --batch 1 $(yes . | head -n 70)"#;
    let outcome = Outcome::of(&mut record(&sandbox, script)).succeeds();
    let summary = lines(&outcome.stderr, "j2k_profile_summary").remove(0);
    let recorded = saved(&sandbox, "r.json")["groups"][0].take();
    assert_eq!((summary["count"], &recorded["count"]), ("210", &210.into()));
    let mut compared = 0;
    for (key, figure) in summary.iter().filter_map(|(key, it)| Some((key.rsplit_once('_')?, it))) {
        assert_eq!(recorded["keys"][key.0][key.1].to_string(), *figure, "{key:?}");
        compared += 1;
    }
    assert!(compared > 100);

    sandbox.write("summary.log", outcome.stderr.as_bytes());
    sandbox.run("report summary.log --json s.json").succeeds();
    assert_eq!(saved(&sandbox, "s.json")["groups"][0]["keys"], recorded["keys"]);
}

#[test]
fn a_signal_reaches_the_program_and_the_report_still_comes() {
    let sandbox = Sandbox::with(&["grey12"]);
    let mut command = record(&sandbox, r#""$0" decode grey12.j2c; echo ready; exec sleep 60"#);
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    BufReader::new(child.stdout.take().unwrap()).read_line(&mut String::new()).unwrap();
    // SAFETY: the call takes two numbers, and the child has not been waited for.
    unsafe { libc::kill(child.id() as i32, libc::SIGTERM) };
    assert_eq!(child.wait().unwrap().code(), Some(128 + libc::SIGTERM));
    assert_eq!(saved(&sandbox, "r.json")["groups"][0]["count"], 1);
}

#[test]
fn a_program_that_cannot_run_or_makes_no_call_is_said_to() {
    let sandbox = Sandbox::with(&["grey12"]);
    sandbox.run("record --json r.json -- ./absent").fails_with("cannot run ./absent");
    sandbox.run("record --html absent/r.html -- touch ran").fails_with("no such folder");
    sandbox.run("record --json grey12.j2c -- touch ran grey12.j2c").fails_with("is an input");
    assert_eq!(sandbox.list("."), ["grey12.j2c"]);
    assert!(sandbox.run("record true").succeeds().stderr.contains("made no call to htscope"));
}
