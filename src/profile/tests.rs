//! The recorder's bookkeeping. The outputs are tested from outside, in `tests/profile/`.

use std::hint::black_box;
use std::time::{Duration, Instant};

use super::Activity::*;
use super::*;

pub(super) fn facts(backend: RanOn) -> DecodeFacts {
    DecodeFacts {
        backend,
        residency: Residency::Host,
        route_reason: "requested",
        image_count: 1,
        block_count: 2,
        classic_block_count: 0,
        reads: None,
        payload_bytes: 3,
    }
}

pub(super) fn work() {
    (0..2000).for_each(|step| _ = black_box(step));
}

pub(super) fn span(activity: Activity, stream: u32, zero: Instant, ns: [u64; 2]) -> DeviceSpan {
    let work = match activity {
        TableUpload | PayloadUpload | JobUpload | OutputD2h => DeviceWork::Copy { bytes: 64 },
        _ => DeviceWork::Kernel { grid: [4, 1, 1], block: [32, 1, 1] },
    };
    let [start, duration] = [ns[0], ns[1] - ns[0]].map(Duration::from_nanos);
    let (submitted, start) = (zero, zero + start);
    DeviceSpan { name: "work", activity, stream, submitted, start, duration, work, split: vec![] }
}

fn outside_stages_us(r: &DecodeReport) -> u64 {
    r.alloc_us + r.staging_us + r.submit_us + r.wait_us + r.classic_us + r.other_us
}

#[test]
fn a_disabled_recorder_runs_the_work_and_reports_nothing() {
    let mut recorder = Recorder::start(false);
    assert_eq!(recorder.host(Parse, || 7), 7);
    assert_eq!(recorder.region(|region| (region.laps().lap(Idwt), 8).1), 8);
    assert_eq!(recorder.finish_decode(facts(RanOn::Cpu)), None);
}

#[test]
fn cpu_stages_add_up_to_the_wall_time_at_any_thread_count() {
    for threads in [1, 2, 40] {
        let mut recorder = Recorder::start(true);
        for activity in [Parse, Plan, Flatten, Alloc] {
            recorder.host(activity, work);
        }
        recorder.region(|region| {
            let task = || {
                let mut laps = region.laps();
                laps.dispatched(HtCleanup);
                for activity in [HtCleanup, Idwt, Store] {
                    work();
                    laps.lap(activity);
                }
            };
            std::thread::scope(|scope| {
                (0..threads).for_each(|_| _ = scope.spawn(|| (0..50).for_each(|_| task())));
            });
        });
        recorder.fused(Mct);
        recorder.fused(Dequant);
        let report = recorder.finish_decode(facts(RanOn::Cpu)).unwrap();
        assert_eq!(report.total_us + outside_stages_us(&report), report.wall_total_us);
        assert!(report.ht_cleanup_us > 0 && report.idwt_us > 0 && report.store_us > 0);
        assert_eq!((report.ht_refine_us, report.mct_us), (0, 0));
        assert_eq!((report.dispatch_count, report.ht_dispatch_count), (50 * threads, 50 * threads));
        assert_eq!(report.fused, ["dequant", "mct"]);
        assert_eq!((report.gpu_busy_us, report.verdict), (None, None));
    }
}

#[test]
fn a_task_run_inside_another_is_counted_once() {
    let mut recorder = Recorder::start(true);
    recorder.region(|region| {
        let mut outer = region.laps();
        let mut inner = region.laps();
        std::thread::sleep(Duration::from_millis(2));
        inner.lap(Idwt);
        drop(inner);
        outer.lap(Store);
    });
    let report = recorder.finish_decode(facts(RanOn::Cpu)).unwrap();
    let thread_ns: u64 = report.activities.iter().map(|time| time.thread_ns).sum();
    assert!(thread_ns / 1000 <= report.wall_total_us, "one thread outran the clock");
}

#[test]
fn device_time_is_split_rounded_and_united() {
    let mut recorder = Recorder::start(true);
    let zero = Instant::now();
    recorder.device(span(TableUpload, 0, zero, [0, 1_400]));
    recorder.device(span(PayloadUpload, 0, zero, [1_400, 20_000]));
    let fused = span(HtCleanup, 1, zero, [10_000, 110_000]);
    recorder.device(DeviceSpan { split: vec![(HtRefine, 0.001), (Dequant, 0.25)], ..fused });
    recorder.device(span(OutputD2h, 1, zero, [150_000, 160_000]));
    recorder.host(Idwt, work);
    let report = recorder.finish_decode(facts(RanOn::Cuda)).unwrap();

    assert_eq!((report.table_upload_us, report.payload_upload_us, report.h2d_us), (1, 19, 20));
    assert_eq!((report.ht_cleanup_us, report.ht_refine_us, report.dequant_us), (75, 1, 25));
    assert_eq!(report.idwt_us, 0, "host time stood in for device time");
    assert_eq!((report.total_us, report.dispatch_count, report.output_d2h_us), (121, 1, 10));
    assert_eq!(outside_stages_us(&report), report.wall_total_us);
    assert_eq!((report.gpu_busy_us, report.gpu_span_us), (Some(120), Some(160)));
    let apart = [report.gpu_upload_us, report.gpu_kernel_us, report.gpu_download_us];
    assert_eq!(apart, [20, 100, 10].map(Some));
    assert_eq!((report.launches[0].bytes, report.launches[2].grid), (Some(64), Some([4, 1, 1])));
    let json = serde_json::to_string(&report).unwrap();
    assert_eq!(serde_json::from_str::<DecodeReport>(&json).unwrap(), report);
}

#[test]
fn the_verdict_names_the_largest_part_of_the_wall_time() {
    let zero = Instant::now();
    let bound = |upload_end, wall_us| {
        let spans =
            [span(PayloadUpload, 0, zero, [0, upload_end]), span(Idwt, 1, zero, [0, 50_000])];
        device_time::Occupancy::of(&spans).unwrap().verdict(wall_us).bound
    };
    assert_eq!(bound(90_000, 100), Bound::Kernels);
    assert_eq!(bound(110_000, 120), Bound::Transfers);
    assert_eq!(bound(110_000, 200), Bound::Host);
}

#[test]
fn a_timing_fault_withdraws_the_device_figures_and_keeps_the_counts() {
    let mut recorder = Recorder::start(true);
    recorder.device(span(HtCleanup, 0, Instant::now(), [0, 5_000]));
    recorder.untimed_launch(Idwt);
    recorder.timing_error("first".into());
    recorder.timing_error("second".into());
    let report = recorder.finish_decode(facts(RanOn::Cuda)).unwrap();
    assert_eq!(report.timing_error.as_deref(), Some("first"));
    assert_eq!((report.gpu_busy_us, report.gpu_kernel_us, report.verdict), (None, None, None));
    assert_eq!((report.dispatch_count, report.idwt_us), (2, 0));
}

#[test]
fn packetize_holds_host_and_device_time() {
    let mut recorder = Recorder::start(true);
    recorder.host(Packetize, work);
    recorder.device(span(Packetize, 0, Instant::now(), [0, 9_000]));
    let facts = EncodeFacts {
        backend: RanOn::Cuda,
        route_reason: "requested",
        image_count: 1,
        block_count: 1,
        input_bytes: 1,
        codestream_bytes: 1,
    };
    let report = recorder.finish_encode(facts).unwrap();
    assert!(report.packetize_us > 9);
    assert_eq!(report.packetize_us - 9 + report.other_us, report.total_us);
    assert_eq!((report.stage_sum_us, report.dispatch_count), (report.packetize_us, 1));
}
