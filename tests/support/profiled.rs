//! The profile's switches are read once, so each test runs its scenario in a process of its own.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::process::{Command, Output};

const IS_CHILD: &str = "HTSCOPE_TEST_CHILD";

/// Runs the calling test again in a child process with the environment variables `switches` set, and
/// returns the lines of its stderr. In the child, the first such call runs `scenario` and exits, so a
/// test must pass the same scenario to every call.
pub fn stderr_of(switches: &[(&str, &dyn AsRef<OsStr>)], scenario: impl FnOnce()) -> Vec<String> {
    let output = output_of(switches, scenario);
    let stderr = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success(), "the scenario failed:\n{stderr}");
    stderr.lines().map(String::from).collect()
}

/// Like [`stderr_of`], but returns the whole output and allows the scenario to fail.
pub fn output_of(switches: &[(&str, &dyn AsRef<OsStr>)], scenario: impl FnOnce()) -> Output {
    run_if_child(scenario);
    let test = std::thread::current().name().expect("a test's thread has its name").to_owned();
    let output = Command::new(std::env::current_exe().unwrap())
        .args([&test, "--exact", "--nocapture"])
        .env(IS_CHILD, "1")
        .env_remove("J2K_PROFILE_STAGES")
        .env_remove("J2K_CUDA_TRACE")
        .envs(switches.iter().map(|(name, value)| (name, value.as_ref())))
        .output()
        .unwrap();
    assert!(String::from_utf8_lossy(&output.stdout).contains("running 1 test"));
    output
}

/// In the child process, runs `scenario` and exits. Call it before any set-up that the child must not
/// repeat.
pub fn run_if_child(scenario: impl FnOnce()) {
    if std::env::var_os(IS_CHILD).is_some() {
        scenario();
        std::process::exit(0);
    }
}

/// The keys of each line that has this first word.
pub fn lines_of(kind: &str, lines: &[impl AsRef<str>]) -> Vec<HashMap<String, String>> {
    let keys = |line: &str| {
        let pairs = line.split(' ').map(|pair| pair.split_once('=').unwrap());
        pairs.map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
    };
    let own = lines.iter().filter_map(|line| line.as_ref().strip_prefix(kind)?.strip_prefix(' '));
    own.map(keys).collect()
}

/// A decode report with these ten stage values.
pub fn decode_report(stages: [u64; 10]) -> htscope::DecodeReport {
    let mut report = htscope::DecodeReport::default();
    [
        report.parse_us,
        report.plan_us,
        report.flatten_us,
        report.h2d_us,
        report.ht_cleanup_us,
        report.ht_refine_us,
        report.dequant_us,
        report.idwt_us,
        report.mct_us,
        report.store_us,
    ] = stages;
    report
}

/// Runs `work` in a forked copy of this process, which then exits normally.
#[cfg(unix)]
pub fn in_fork(work: impl FnOnce()) {
    // SAFETY: the only other thread is the test harness, which waits and holds no lock.
    let pid = unsafe { libc::fork() };
    if pid == 0 {
        let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
        std::process::exit(i32::from(outcome.is_err()));
    }
    let mut status = -1;
    // SAFETY: `status` outlives the call.
    let waited = unsafe { libc::waitpid(pid, &mut status, 0) };
    assert_eq!((waited, status), (pid, 0));
}
