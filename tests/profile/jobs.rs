//! The job line of the commands, its slices in the trace, and their failure lines.

use std::collections::HashMap;

use serde_json::Value;

use crate::profiled::lines_of;
use crate::support::backends;
use crate::support::command::{Outcome, Sandbox};

const KEYS: &str = "codec path wall_total_us start_us read_us codec_us convert_us write_us \
    other_us cpu_us page_faults peak_rss_bytes file_count failed_count bytes_read bytes_written bound";
const STAGES: [&str; 6] = ["start", "read", "codec", "convert", "write", "other"];

fn profiled(sandbox: &Sandbox, switch: &str, arguments: &str) -> Vec<String> {
    let mut command = sandbox.command(arguments);
    command.env("J2K_PROFILE_STAGES", switch).env("J2K_CUDA_TRACE", "trace.json");
    Outcome::of(&mut command).stderr.lines().map(String::from).collect()
}

/// The keys of the one job line, which has to be the last line, and to add up.
fn job_of(lines: &[String]) -> HashMap<String, String> {
    let [job] = &lines_of("j2k_profile_job", lines)[..] else { panic!("{lines:?}") };
    let last = lines.last().unwrap().split(' ').skip(1).map(|it| it.split('=').next().unwrap());
    assert!(last.eq(KEYS.split(' ').filter(|&key| job.contains_key(key))), "{lines:?}");
    assert!(job.len() == KEYS.split(' ').count() || !cfg!(target_os = "linux"), "{lines:?}");
    let time = |stage: &str| job[&format!("{stage}_us")].parse::<u64>().unwrap();
    assert_eq!(STAGES.map(time).iter().sum::<u64>(), time("wall_total"));
    assert_eq!(Some(time(&job["bound"])), STAGES.map(time).into_iter().max());
    job.clone()
}

#[test]
fn each_command_ends_with_a_line_and_has_its_stages_in_the_trace() {
    let sandbox = Sandbox::with(&["rgb8-lossless"]);
    for backend in backends().iter().map(|backend| format!("{backend:?}").to_lowercase()) {
        for (command, input, output, stages) in [
            ("decode", "rgb8-lossless.j2c", "a.png", "start read codec convert write"),
            ("encode", "a.png", "b.jph", "start read convert codec write"),
            ("transcode", "b.jph", "c.j2c", "start read codec write"),
        ] {
            let arguments = format!("{command} {input} -o {output} --backend {backend}");
            let job = job_of(&profiled(&sandbox, "summary", &arguments));
            let [read, written] = [input, output].map(|file| sandbox.read(file).len().to_string());
            let told = ["path", "file_count", "failed_count", "bytes_read", "bytes_written"];
            assert_eq!(told.map(|key| &*job[key]), [command, "1", "0", &read, &written]);

            let trace: Value = serde_json::from_slice(&sandbox.read("trace.json")).unwrap();
            let events = trace["traceEvents"].as_array().unwrap();
            let of_kind = |kind| events.iter().filter(move |event| event["cat"] == kind);
            let extent = |it: &Value| {
                let [start, duration] = ["ts", "dur"].map(|key| it[key].as_f64().unwrap());
                start..=start + duration
            };
            let holds = |outer, inner| {
                extent(outer).contains(extent(inner).start())
                    && extent(outer).contains(extent(inner).end())
            };
            let (whole, call) =
                (of_kind("job").next().unwrap(), of_kind("operation").next().unwrap());
            assert_eq!(whole["args"]["wall_total_us"].to_string(), job["wall_total_us"]);
            assert!(of_kind("job_stage").all(|slice| holds(whole, slice)));
            for stage in stages.split(' ') {
                assert_ne!(job[&format!("{stage}_us")], "0", "{arguments}: {stage}");
                let mut slices = of_kind("job_stage").filter(|slice| slice["name"] == stage);
                let is_right = |slice| match stage {
                    "start" => true,
                    "codec" => holds(slice, call),
                    _ => slice["args"]["label"] == input,
                };
                assert!(slices.any(is_right), "{arguments}: {stage}");
            }
        }
    }
}

#[test]
fn a_command_without_a_codec_has_a_line_and_leaves_an_older_trace_alone() {
    let sandbox = Sandbox::with(&["grey8"]);
    sandbox.write("trace.json", b"older");
    let job = job_of(&profiled(&sandbox, "1", "info grey8.j2c"));
    assert_eq!((&*job["path"], &*job["codec_us"], &*job["file_count"]), ("info", "0", "1"));
    assert_eq!(sandbox.read("trace.json"), b"older");
    assert_eq!(profiled(&sandbox, "1", "completions bash"), [""; 0]);
    assert_eq!(sandbox.run("decode grey8.j2c").succeeds().stderr, "");
}

#[test]
fn each_image_that_fails_has_one_line_wherever_it_fails() {
    let sandbox = Sandbox::with(&["rgb8-lossless", "grey8"]);
    let file = sandbox.read("rgb8-lossless.j2c");
    sandbox.write("in/cut short.j2c", &file[..file.len() / 2]);
    sandbox.write("in/text.j2c", b"no image");
    sandbox.write("in/colour.j2c", &file);
    sandbox.write("in/grey.j2c", &sandbox.read("grey8.j2c"));
    let failures = |arguments| {
        let lines = profiled(&sandbox, "1", arguments);
        let failures = lines_of("j2k_profile_failure", &lines);
        assert_eq!(job_of(&lines)["failed_count"], failures.len().to_string());
        let mut told =
            Vec::from_iter(failures.iter().map(|it| format!("{} {}", it["label"], it["kind"])));
        told.sort();
        told
    };
    let unreadable = ["absent.j2c Io", "in/cut%20short.j2c Truncated", "in/text.j2c UnknownFormat"];
    assert_eq!(failures("transcode in absent.j2c -o out"), unreadable);
    let mut undecodable = failures("decode in absent.j2c -o out --format pgm --backend cpu");
    assert!(undecodable.remove(1).starts_with("in/colour.j2c "), "a PGM file is grey");
    assert_eq!(undecodable, unreadable);
    assert_eq!(failures("encode in/text.j2c -o out.jph"), ["in/text.j2c UnknownFormat"]);
}

#[test]
fn a_frame_has_its_number_in_its_label() {
    let sandbox = Sandbox::with(&[]);
    sandbox.write(
        "series.dcm",
        &std::fs::read(crate::support::testdata_folder().join("series.dcm")).unwrap(),
    );
    let rows = lines_of("j2k_profile", &profiled(&sandbox, "1", "decode series.dcm --frame 1"));
    assert_eq!(rows[0]["label"], "series.dcm#1");
}

#[test]
fn the_metrics_and_a_full_trace_never_replace_an_input() {
    let sandbox = Sandbox::with(&["grey8"]);
    sandbox.write("old.1", &sandbox.read("grey8.j2c"));
    let with = |switches: &[(&str, &str)]| {
        Outcome::of(sandbox.command("decode old.1 -o new.png").envs(switches.iter().copied()))
    };
    with(&[("HTSCOPE_METRICS", "old.1")]).fails_with("would replace the input");
    with(&[("HTSCOPE_METRICS", "new.png")]).fails_with("would replace the output");
    with(&[("J2K_CUDA_TRACE", "old"), ("HTSCOPE_TRACE_LIMIT", "1")])
        .fails_with("would replace the input");
    assert_eq!(sandbox.read("old.1"), sandbox.read("grey8.j2c"));
}

#[cfg(unix)]
#[test]
fn a_command_that_waits_for_its_source_says_so_when_a_signal_ends_it() {
    use std::os::unix::process::{CommandExt, ExitStatusExt};
    use std::process::{Command, Stdio};

    let sandbox = Sandbox::with(&["grey8"]);
    // A batch is passed on once the file after it has been read.
    sandbox.write("held.j2c", &sandbox.read("grey8.j2c"));
    assert!(Command::new("mkfifo").arg(sandbox.path("slow")).status().unwrap().success());
    for signal in [libc::SIGINT, libc::SIGTERM] {
        let mut command =
            sandbox.command("decode grey8.j2c held.j2c slow -o out --format png --batch 1");
        command.env("J2K_PROFILE_STAGES", "summary").stderr(Stdio::piped());
        // SAFETY: the call allocates nothing and takes no lock.
        unsafe { command.pre_exec(move || Ok(_ = libc::signal(signal, libc::SIG_DFL))) };
        let child = command.spawn().unwrap();
        let _never_written = std::fs::File::create(sandbox.path("slow")).unwrap();
        while !sandbox.path("out/grey8.png").exists() {
            std::thread::yield_now();
        }
        // SAFETY: the child has not been reaped, so the id is still its own.
        unsafe { libc::kill(child.id() as i32, signal) };
        let output = child.wait_with_output().unwrap();
        let lines =
            Vec::from_iter(String::from_utf8(output.stderr).unwrap().lines().map(String::from));
        assert_eq!(output.status.signal(), Some(signal));
        assert_eq!(lines_of("j2k_profile_summary", &lines)[0]["count"], "1");
        assert_ne!(job_of(&lines)["read_us"], "0");
        std::fs::remove_dir_all(sandbox.path("out")).unwrap();
    }
}
