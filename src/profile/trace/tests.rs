//! The timeline under concurrency, which only the crate's own recorder can produce at will.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::Instant;

use rayon::prelude::*;
use serde_json::Value;

use super::State;
use crate::profile::Activity::{HtCleanup, Idwt, Parse, PayloadUpload, Submit};
use crate::profile::emit::{Direction, Operation, Stage};
use crate::profile::tests::{facts, span, work};
use crate::profile::{DecodeReport, RanOn, Recorder};

fn record(pool: &rayon::ThreadPool) -> DecodeReport {
    let mut recorder = Recorder::start(true);
    recorder.host(Parse, work);
    recorder.region(|region| {
        let task = |index: usize| {
            let mut laps = region.laps();
            work();
            laps.lap([HtCleanup, Idwt][index % 2]);
        };
        task(0);
        pool.install(|| (0..200).into_par_iter().for_each(task));
    });
    let submitted = recorder.host(Submit, Instant::now);
    recorder.device(span(PayloadUpload, 0, submitted, [100, 3_300]));
    recorder.device(span(HtCleanup, 0, submitted, [3_000, 9_000]));
    recorder.host(Submit, work);
    recorder.finish_decode(facts(RanOn::Cuda)).unwrap()
}

#[test]
fn concurrent_operations_on_shared_workers_and_streams_nest() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("trace.json");
    let pool = rayon::ThreadPoolBuilder::new().num_threads(3).build().unwrap();
    let state = Mutex::new(State::default());
    let trace_one = || {
        let report = record(&pool);
        let operation = Operation {
            direction: Direction::Decode,
            backend: report.backend,
            path: "decode",
            keys: Vec::new(),
            wall_us: report.wall_total_us,
            stages: &[Stage::new("parse", report.parse_us)],
            timeline: report.timeline.0.as_deref(),
        };
        state.lock().unwrap().append(&path, &operation, true).unwrap();
    };
    std::thread::scope(|scope| {
        (0..8).for_each(|_| _ = scope.spawn(|| (0..25).for_each(|_| trace_one())));
    });

    let trace: Value = serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap();
    let events = trace["traceEvents"].as_array().unwrap();
    let having = |key, value| events.iter().filter(move |event| event[key] == value);
    let track = |event: &Value| (event["pid"].as_u64().unwrap(), event["tid"].as_u64().unwrap());
    let ts = |event: &Value| event["ts"].as_f64().unwrap();

    let mut tracks = BTreeMap::<_, Vec<_>>::new();
    for slice in having("ph", "X") {
        let end = ts(slice) + slice["dur"].as_f64().unwrap();
        tracks.entry(track(slice)).or_default().push((ts(slice), end));
    }
    for (id, slices) in &mut tracks {
        slices.sort_by(|a, b| a.0.total_cmp(&b.0).then(b.1.total_cmp(&a.1)));
        let mut open_ends = Vec::new();
        for &(start, end) in &*slices {
            open_ends.retain(|&open| open > start);
            assert!(open_ends.iter().all(|&open| end <= open), "misnested on {id:?} at {start}");
            open_ends.push(end);
        }
        assert!(id.0 == 1 || having("name", "thread_name").any(|label| track(label) == *id));
    }

    assert_eq!(having("cat", "operation").count(), 200);
    assert!(having("cat", "kernel").all(|kernel| kernel["args"]["grid"][0] == 4));
    assert_eq!((having("ph", "s").count(), having("ph", "f").count()), (400, 400));
    for (from, to) in having("ph", "s").zip(having("ph", "f")) {
        assert!(from["id"] == to["id"] && ts(from) <= ts(to));
        assert!(tracks[&track(to)].iter().any(|slice| slice.0 == ts(to)));
    }
}
