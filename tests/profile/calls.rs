//! What the profile says of a call beside its stages, and the profile of a transcode.

use std::time::{Duration, SystemTime};

use htscope::{
    Backend, DecodeReport, Decoder, DecoderOptions, Encoder, EncoderOptions, Label, OwnedRequest,
    Pixels, Request, TranscodeInput, TranscodeOptions, Transcoder,
};
use serde_json::Value;

use crate::profiled::{lines_of, stderr_of};
use crate::support::cases::named;
use crate::support::{backends, read};

const HOSTILE: &str = "<b a=\"1\">'x' 100%\n\u{1b}[2J\\é";
const ENCODED: &str = "%3Cb%20a%3D%221%22%3E%27x%27%20100%25%0A%1B%5B2J%5C%C3%A9";

fn profiling(backend: Backend, threads: usize) -> Decoder {
    Decoder::new(DecoderOptions::default().backend(backend).threads(threads).profile(true)).unwrap()
}

fn report_of(backend: Backend, case: &str) -> DecodeReport {
    let mut decoder = profiling(backend, 2);
    decoder.decode(&read(&named(case))).unwrap();
    decoder.report().unwrap().clone()
}

/// The names and durations on the stage track.
fn stage_track(trace: &str) -> Vec<(String, u64)> {
    let trace: Value = serde_json::from_str(trace).unwrap();
    let events = trace["traceEvents"].as_array().unwrap().iter().filter(|it| it["pid"] == 1);
    events.map(|it| (it["name"].as_str().unwrap().into(), it["dur"].as_u64().unwrap())).collect()
}

#[test]
fn any_label_can_be_read_back_from_rows_and_failure_lines() {
    let lines = stderr_of(&[("J2K_PROFILE_STAGES", &"1")], || {
        let (file, mut decoder) = (read(&named("size-3x5")), profiling(Backend::Cpu, 1));
        let image = decoder.decode(Request::new(&file).label(HOSTILE)).unwrap();
        let report = decoder.report().unwrap();
        assert_eq!(serde_json::to_value(report).unwrap()["label"], HOSTILE);
        assert!(report.chrome_trace().contains(&format!("\"label\":\"{ENCODED}\"")));
        let mut stream = decoder.stream(1);
        assert!(stream.submit([OwnedRequest::new(file.clone()).label(HOSTILE)]).is_none());
        assert!(stream.receive().is_some());
        let mut encoder = Encoder::new(EncoderOptions::default().backend(Backend::Cpu)).unwrap();
        encoder.encode(Pixels::from(&image).label(HOSTILE)).unwrap();
        let mut transcoder = Transcoder::new(TranscodeOptions::default()).unwrap();
        transcoder.transcode(TranscodeInput::new(&file).label(HOSTILE)).unwrap();

        transcoder.transcode(TranscodeInput::new(b"no such format").label(HOSTILE)).unwrap_err();
        decoder.decode(Request::new(&file[..file.len() / 2]).label(HOSTILE)).unwrap_err();
    });
    let (rows, failures) =
        (lines_of("j2k_profile", &lines), lines_of("j2k_profile_failure", &lines));
    assert_eq!((rows.len(), lines.len()), (4, 6), "{lines:?}");
    assert!(rows.iter().chain(&failures).all(|line| line["label"] == ENCODED), "{lines:?}");
    assert!(rows.iter().all(|row| row["pixel_count"] == "15" && row["failed_count"] == "0"));
    let told =
        Vec::from_iter(failures.iter().map(|it| ["op", "path", "kind"].map(|key| &*it[key])));
    let expected = [
        ["cpu_htj2k_transcode", "transcode", "UnknownFormat"],
        ["cpu_htj2k", "decode", "Truncated"],
    ];
    assert_eq!(told, expected);
    assert!(failures.iter().all(|it| it["wall_total_us"].parse::<u64>().unwrap() > 0));
}

#[cfg(unix)]
#[test]
fn a_path_that_is_not_unicode_keeps_its_bytes_in_the_row() {
    use std::os::unix::ffi::OsStrExt;
    let lines = stderr_of(&[("J2K_PROFILE_STAGES", &"1")], || {
        let mut report = DecodeReport::default();
        report.label = Some(Label::of_file(std::ffi::OsStr::from_bytes(b"in/\xE9.dcm"), Some(7)));
        report.emit("decode");
    });
    assert!(lines[0].ends_with(" label=in/%E9.dcm#7"), "{lines:?}");
}

#[test]
fn a_batch_has_the_label_of_its_costliest_image_and_counts_its_failures() {
    let names = ["size-3x5", "rgb8-lossless", "size-17x15"];
    let files = names.map(|name| read(&named(name)));
    for backend in backends() {
        let mut decoder = profiling(backend, 2);
        let requests = files.iter().zip(names).map(|(file, name)| Request::new(file).label(name));
        decoder.decode_batch(requests.chain([Request::new(b"neither").label("bad")]));
        let report = decoder.report().unwrap();
        assert_eq!(report.label, Some(Label::new("rgb8-lossless")));
        assert_eq!((report.image_count, report.failed_count), (3, Some(1)));
        assert_eq!(report.pixel_count, Some(3 * 5 + 256 * 256 + 17 * 15));
    }
}

#[test]
fn a_row_says_when_and_where_its_call_was_made_and_how_long_it_queued() {
    let (file, mut decoder) = (read(&named("size-3x5")), profiling(Backend::Cpu, 1));
    let before = SystemTime::now() - Duration::from_micros(1);
    decoder.note_queue_time(Duration::from_millis(3));
    decoder.decode(&file).unwrap();
    let report = decoder.report().unwrap();
    let started = report.started.as_deref().unwrap();
    assert_eq!(started.len(), "2026-01-01T00:00:00.000000Z".len());
    assert!((before..SystemTime::now()).contains(&humantime::parse_rfc3339(started).unwrap()));
    if let Ok(task) = std::fs::read_link("/proc/thread-self") {
        assert_eq!(report.thread, task.to_str().map(|task| task.replace("/task", "")));
    }
    assert_eq!((report.queue_us, &report.label), (Some(3000), &None));
    decoder.decode(&file).unwrap();
    assert_eq!(decoder.report().unwrap().queue_us, None);
}

/// In a process of its own, where nothing else takes time or pages.
#[cfg(target_os = "linux")]
#[test]
fn processor_time_and_page_faults_are_those_that_the_system_counts() {
    fn counted() -> [u64; 2] {
        // SAFETY: the structures hold only numbers, and outlive the calls that fill them.
        let (time, usage) = unsafe {
            let (mut time, mut usage) = std::mem::zeroed();
            libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &mut time);
            libc::getrusage(libc::RUSAGE_SELF, &mut usage);
            (time, usage)
        };
        [time.tv_sec * 1_000_000 + time.tv_nsec / 1000, usage.ru_minflt].map(|it| it as u64)
    }
    stderr_of(&[], || {
        let (file, mut kept) = (read(&named("rgb8-lossless")), Vec::new());
        for threads in [1, 3] {
            let (mut decoder, before) = (profiling(Backend::Cpu, threads), counted());
            kept.push(decoder.decode_batch([&file; 100]));
            let (after, report) = (counted(), decoder.report().unwrap());
            for (index, told) in [report.cpu_us, report.page_faults].into_iter().enumerate() {
                let share = told.unwrap() as f64 / (after[index] - before[index]) as f64;
                assert!((0.85..=1.0).contains(&share), "{threads} threads, key {index}: {share}");
            }
        }
        // Most calls this short read no processor clock. Now and then one sleeps, which must not count.
        let (mut decoder, before, mut told) = (profiling(Backend::Cpu, 1), counted(), 0);
        decoder.set_cancellation(Some(htscope::Cancellation::when(|| {
            std::thread::sleep(Duration::from_millis(5));
            false
        })));
        for _ in 0..200 {
            let image = decoder.decode(&file).unwrap();
            decoder.recycle(image);
            told += decoder.report().unwrap().cpu_us.unwrap();
        }
        let share = told as f64 / (counted()[0] - before[0]) as f64;
        assert!((0.85..=1.05).contains(&share), "short calls: {share}");
    });
}

#[test]
fn blocks_and_dispatches_are_counted_by_coder() {
    for backend in backends() {
        let (plain, refined) =
            (report_of(backend, "rgb8-lossless"), report_of(backend, "refined-rgb8"));
        assert_eq!(
            (plain.ht_block_count, plain.classic_block_count),
            (Some(plain.block_count), Some(0))
        );
        assert_eq!(
            (plain.ht_refinement_dispatch_count, plain.classic_tier1_us),
            (Some(0), Some(0))
        );
        for shared in [plain.fused_dequant_dispatch_count, refined.ht_refinement_dispatch_count] {
            let most = plain.ht_dispatch_count.max(refined.ht_dispatch_count);
            assert!((1..=most).contains(&shared.unwrap()), "{backend:?}: {shared:?} of {most}");
        }
        assert_eq!(stage_track(&plain.chrome_trace()).len(), 10);
    }
    let classic = report_of(Backend::Cpu, "part1-rgb8");
    assert_eq!(
        (classic.ht_block_count, classic.classic_block_count),
        (Some(0), Some(classic.block_count))
    );
    assert_eq!(classic.classic_tier1_us, Some(classic.classic_us));
    let track = stage_track(&classic.chrome_trace());
    assert_eq!(track[3..5], [("h2d".into(), 0), ("classic_tier1".into(), classic.classic_us)]);
    let all: u64 = track.iter().map(|(_, us)| us).sum();
    assert_eq!(all, classic.total_us + classic.classic_us);
}

#[test]
fn a_transcode_has_stages_that_add_up_and_a_trace() {
    let mut transcoder = Transcoder::new(TranscodeOptions::default().profile(true)).unwrap();
    for (case, is_classic) in [("part1-rgb8", true), ("refined-rgb8", false)] {
        let file = read(&named(case));
        let output = transcoder.transcode(&file).unwrap().bytes;
        let report = transcoder.report().unwrap();
        assert_eq!(
            [report.input_bytes, report.codestream_bytes],
            [file.len() as u64, output.len() as u64]
        );
        assert_eq!(report.total_us + report.alloc_us + report.other_us, report.wall_total_us);
        assert!(report.parse_us > 0 && report.ht_encode_us > 0 && report.packetize_us > 0);
        let ran =
            [report.classic_tier1_us, report.ht_cleanup_us, report.ht_refine_us].map(|us| us > 0);
        assert_eq!(ran, [is_classic, !is_classic, !is_classic]);
        let decoded = report_of(Backend::Cpu, case);
        assert_eq!(Some(report.classic_block_count), decoded.classic_block_count);
        assert_eq!(
            (report.block_count, report.pixel_count),
            (decoded.block_count, decoded.pixel_count)
        );
        let names = Vec::from_iter(stage_track(&report.chrome_trace()).into_iter().map(|it| it.0));
        assert_eq!(names.join(" "), "parse classic_tier1 ht_cleanup ht_refine ht_encode packetize");
    }
    transcoder.transcode(b"").unwrap_err();
    assert_eq!(transcoder.report(), None);
}
