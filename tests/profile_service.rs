//! The profile in a long-running program: `tracing`, and memory that stays flat.

#[path = "support/profiled.rs"]
pub mod profiled;
pub mod support;

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicUsize, Ordering};

use htscope::{Backend, Encoder, EncoderOptions};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tracing::Level;
use tracing_subscriber::fmt::format::FmtSpan;

use profiled::stderr_of;
use support::cases::named;
use support::{backends, decoder, read};

struct Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;
static LIVE_BYTES: AtomicUsize = AtomicUsize::new(0);

// SAFETY: it only passes each call on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        LIVE_BYTES.fetch_add(layout.size(), Ordering::Relaxed);
        // SAFETY: the contract is the caller's.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, start: *mut u8, layout: Layout) {
        LIVE_BYTES.fetch_sub(layout.size(), Ordering::Relaxed);
        // SAFETY: the contract is the caller's.
        unsafe { System.dealloc(start, layout) }
    }
}

fn lasting_an_hour<T: Serialize + DeserializeOwned>(report: &T) -> T {
    let mut json = serde_json::to_value(report).unwrap();
    for (key, value) in json.as_object_mut().unwrap() {
        if key.ends_with("_us") && value.is_u64() {
            *value = 3_600_000_000u64.into();
        }
    }
    serde_json::from_value(json).unwrap()
}

#[test]
fn memory_stays_flat_over_many_profiled_operations() {
    const WARM_UP: usize = 100;
    const CALLS: usize = 900;
    let scenario = || {
        let file = read(&named("size-3x5"));
        for backend in backends() {
            let mut encoder = Encoder::new(EncoderOptions::default().backend(backend)).unwrap();
            let mut decoder = decoder(backend);
            let mut warm = 0;
            for call in 0..WARM_UP + CALLS {
                encoder.encode(decoder.decode(&file).unwrap()).unwrap();
                if call == 0 {
                    // A histogram grows when it meets a longer time, so each meets its longest now.
                    lasting_an_hour(decoder.report().unwrap()).emit("decode");
                    lasting_an_hour(encoder.report().unwrap()).emit("encode");
                } else if call == WARM_UP {
                    warm = LIVE_BYTES.load(Ordering::Relaxed);
                }
            }
            let growth = LIVE_BYTES.load(Ordering::Relaxed).saturating_sub(warm);
            assert!(growth < CALLS, "{backend:?}: {growth} bytes more");
        }
    };
    profiled::run_if_child(scenario);
    let folder = tempfile::tempdir().unwrap();
    let trace = folder.path().join("trace.json");
    let lines =
        stderr_of(&[("J2K_PROFILE_STAGES", &"summary"), ("J2K_CUDA_TRACE", &trace)], scenario);
    let count = format!(" count={} ", WARM_UP + CALLS + 1);
    assert_eq!(lines.iter().filter(|line| line.contains(&count)).count(), 2 * backends().len());
}

/// What a subscriber at `level` prints of a decode and an encode.
fn logged(level: Level) -> Vec<String> {
    stderr_of(
        &[("LEVEL", &level.as_str()), ("J2K_PROFILE_STAGES", &(level == Level::TRACE).to_string())],
        || {
            let level: Level = std::env::var("LEVEL").unwrap().parse().unwrap();
            let subscriber = tracing_subscriber::fmt().with_max_level(level).without_time();
            subscriber.with_span_events(FmtSpan::NEW).with_writer(std::io::stderr).init();
            let mut decoder = decoder(Backend::Cpu);
            let image = decoder.decode(&read(&named("rgb8-tile64"))).unwrap();
            assert_eq!(decoder.report().is_some(), level > Level::INFO);
            Encoder::new(EncoderOptions::default().backend(Backend::Cpu))
                .unwrap()
                .encode(&image)
                .unwrap();
        },
    )
}

#[test]
fn a_subscriber_gets_the_rows_fields_and_a_span_for_each_stage() {
    assert_eq!(logged(Level::INFO), [""; 0]);
    let debug = logged(Level::DEBUG);
    assert_eq!(debug.len(), 4, "a span and an event for each call: {debug:?}");

    let lines = logged(Level::TRACE);
    let fields = |line: &String| {
        let from_op = line[line.find(" op=")?..].replace('"', "");
        Some(from_op.replace("fused= ", "fused=none "))
    };
    let (rows, log): (Vec<_>, Vec<_>) = lines.iter().partition(|line| line.starts_with("j2k_"));
    let events: Vec<_> = log.iter().copied().filter_map(fields).collect();
    assert_eq!(events, rows.into_iter().filter_map(fields).collect::<Vec<_>>());
    assert_eq!(events.len(), 2);
    for stage in ["parse", "plan", "ht_cleanup", "idwt"] {
        let span = format!("operation{{path=\"decode\"}}:{stage}:");
        assert!(log.iter().any(|line| line.contains(&span)), "{span}: {log:?}");
    }
}
