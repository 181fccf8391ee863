//! The trace's stage track, and the rules for its file.

use std::path::{Path, PathBuf};

use crate::profiled::{decode_report, stderr_of};
use htscope::EncodeReport;
use serde_json::Value;

const ONE_TO_TEN: [u64; 10] = [1, 2, 3, 4, 5, 6, 7, 8, 9, 10];

fn emit_decode() {
    decode_report(ONE_TO_TEN).emit("decode");
}

fn stage_track(path: impl AsRef<Path>) -> Vec<Value> {
    let trace: Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    let events = trace["traceEvents"].as_array().unwrap().iter();
    let stages: Vec<_> = events.filter(|event| event["pid"] == 1).cloned().collect();
    assert!(stages.iter().all(|event| event["tid"] == 1 && event["ph"] == "X"));
    stages
}

/// Runs `scenario` with the trace switch alone, over an older and longer file.
fn traced(scenario: impl Fn()) -> Vec<Value> {
    crate::profiled::run_if_child(&scenario);
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("trace.json");
    std::fs::write(&path, "older ".repeat(10_000)).unwrap();
    assert_eq!(stderr_of(&[("J2K_CUDA_TRACE", &path)], scenario), [""; 0]);
    stage_track(path)
}

fn column(events: &[Value], key: &str) -> Vec<u64> {
    events.iter().map(|event| event[key].as_u64().unwrap()).collect()
}

fn names(events: &[Value]) -> String {
    events.iter().map(|event| event["name"].as_str().unwrap()).collect::<Vec<_>>().join(" ")
}

fn files_in(folder: &Path) -> Vec<PathBuf> {
    let mut files: Vec<_> = folder.read_dir().unwrap().map(|file| file.unwrap().path()).collect();
    files.sort();
    files
}

#[test]
fn refinement_lies_inside_cleanup() {
    let events = traced(emit_decode);
    assert_eq!(
        names(&events),
        "parse plan flatten h2d ht_cleanup ht_refine dequant idwt mct store"
    );
    assert_eq!(column(&events, "ts"), [0, 1, 3, 6, 10, 10, 21, 28, 36, 45]);
    assert_eq!(column(&events, "dur"), [1, 2, 3, 4, 11, 6, 7, 8, 9, 10]);
    assert!(events.iter().all(|event| event["cat"] == "decode"));
}

#[test]
fn a_kernel_that_only_refines_is_laid_out_as_in_j2k_cuda() {
    let events = traced(|| decode_report([1, 2, 3, 4, 0, 5, 6, 7, 8, 9]).emit("decode"));
    assert_eq!(column(&events, "ts"), [0, 1, 3, 6, 10, 10, 15, 21, 28, 36]);
    assert_eq!(column(&events, "dur"), [1, 2, 3, 4, 5, 5, 6, 7, 8, 9]);
}

#[test]
fn operations_follow_each_other_and_the_file_is_whole_between_them() {
    const DAY_US: u64 = 86_400_000_000;
    const LABEL: &str = "a \"quoted\"\n\\label";
    let events = traced(|| {
        decode_report([DAY_US, 0, 0, 0, 0, 0, 0, 0, 0, 0]).emit("decode");
        assert_eq!(stage_track(std::env::var_os("J2K_CUDA_TRACE").unwrap()).len(), 10);
        let mut encode = EncodeReport::default();
        (encode.deinterleave_us, encode.dwt_us) = (2, 3);
        encode.emit(LABEL);
    });
    let encode = &events[10..];
    assert_eq!(names(encode), "deinterleave mct dwt quantize ht_encode packetize");
    assert_eq!(column(encode, "ts"), [0, 2, 2, 5, 5, 5].map(|us| DAY_US + us));
    assert!(encode.iter().all(|event| event["cat"] == LABEL));
}

#[test]
fn a_later_operation_starts_at_its_real_time() {
    let events = traced(|| {
        emit_decode();
        std::thread::sleep(std::time::Duration::from_millis(1));
        emit_decode();
    });
    assert!(column(&events, "ts")[10] > 55, "the pause between the two was lost");
}

#[test]
fn a_locked_file_is_left_alone() {
    crate::profiled::run_if_child(emit_decode);
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("trace.json");
    std::fs::write(&path, "another's").unwrap();
    let holder = std::fs::File::open(&path).unwrap();
    holder.lock().unwrap();
    assert!(stderr_of(&[("J2K_CUDA_TRACE", &path)], emit_decode).is_empty());
    holder.unlock().unwrap();

    assert_eq!(std::fs::read_to_string(&path).unwrap(), "another's");
    let [_, beside] = &files_in(folder.path())[..] else { panic!("expected two files") };
    assert_eq!(beside.with_extension(""), path);
    assert!(beside.extension().unwrap().to_str().unwrap().parse::<u32>().is_ok());
    assert_eq!(stage_track(beside).len(), 10);
}

#[cfg(unix)]
#[test]
fn a_forked_child_writes_a_file_of_its_own() {
    let scenario = || {
        emit_decode();
        crate::profiled::in_fork(|| {
            emit_decode();
            let (pattern, pid) = (std::env::var("J2K_CUDA_TRACE").unwrap(), std::process::id());
            let own = match pattern.contains("%p") {
                true => pattern.replace("%p", &pid.to_string()),
                false => format!("{pattern}.{pid}"),
            };
            assert_eq!(stage_track(own)[0]["ts"], 0);
        });
        emit_decode();
    };
    crate::profiled::run_if_child(scenario);
    for name in ["trace-%p.json", "trace.json"] {
        let folder = tempfile::tempdir().unwrap();
        assert!(stderr_of(&[("J2K_CUDA_TRACE", &folder.path().join(name))], scenario).is_empty());
        let files = files_in(folder.path());
        let mut lengths: Vec<_> = files.iter().map(|file| stage_track(file).len()).collect();
        lengths.sort();
        assert_eq!(lengths, [10, 20], "{name}");
    }
}

#[test]
fn an_unwritable_trace_is_reported_once() {
    let scenario = || (0..3).for_each(|_| emit_decode());
    crate::profiled::run_if_child(scenario);
    let folder = tempfile::tempdir().unwrap();
    for path in [folder.path().join("no such folder/trace.json"), folder.path().into()] {
        let lines = stderr_of(&[("J2K_CUDA_TRACE", &path)], scenario);
        assert_eq!(lines.len(), 1);
        let error = lines[0].strip_prefix("j2k_profile codec=j2k op=cuda_htj2k_trace path=cuda ");
        assert!(error.is_some_and(|error| error.starts_with("error=") && !error.contains(' ')));
    }
}

#[test]
fn an_unwritable_encode_trace_has_its_own_op() {
    let folder_as_file = std::env::temp_dir();
    let scenario = || EncodeReport::default().emit("encode");
    let lines = stderr_of(&[("J2K_CUDA_TRACE", &folder_as_file)], scenario);
    assert!(lines[0].starts_with("j2k_profile codec=j2k op=cuda_htj2k_encode_trace path=cuda "));
}
