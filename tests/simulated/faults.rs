//! A fault of the driver gives an error or a `timing_error`, never wrong pixels or a leak.

use std::collections::BTreeSet;
use std::path::Path;

use htscope::ErrorKind;

use crate::calls::{Batch, IMAGES, KINDS, Kind, Outcome};
use crate::in_own_process;
use crate::sim::Sim;
use crate::support::sweeps;

const OUT_OF_MEMORY: u32 = 2;
const INVALID_VALUE: u32 = 1;
/// Called once in a process, in this order.
const AT_START: [&str; 11] = [
    "cuInit",
    "cuDeviceGetCount",
    "cuDeviceGet",
    "cuDeviceGetName",
    "cuDeviceGetUuid_v2",
    "cuDeviceTotalMem_v2",
    "cuDeviceGetAttribute",
    "cuDriverGetVersion",
    "cuDevicePrimaryCtxRetain",
    "cuModuleLoadData",
    "cuModuleGetFunction",
];
/// Only `probe_device` makes the first three. The simulator plays a driver that lacks the fourth.
/// `resources.rs` makes the others fail.
const OUTSIDE_CALLS: [&str; 12] = [
    "cuMemsetD8Async",
    "cuMemcpyHtoDAsync_v2",
    "cuLaunchKernel",
    "cuEventElapsedTime_v2",
    "cuEventQuery",
    "cuProfilerStart",
    "cuStreamIsCapturing",
    "cuStreamWaitEvent",
    "cuMemcpyDtoDAsync_v2",
    "cuPointerGetAttributes",
    "cuGraphExecMemcpyNodeSetParams",
    "cuThreadExchangeStreamCaptureMode",
];
/// If one of these fails, there is nothing left to do.
const FINAL: [&str; 6] = ["Destroy", "Free", "Release", "Pop", "Stop", "GetErrorName"];
/// After this fails, a call finds another way. After an allocation fails, it may try again.
const REPAIRED: &str = "cuGraphExecKernelNodeSetParams_v2";

/// The names of the driver's functions in the sources, so that a new one cannot escape the sweep.
fn functions_in(path: &Path) -> BTreeSet<String> {
    if let Ok(entries) = path.read_dir() {
        return entries.flat_map(|entry| functions_in(&entry.unwrap().path())).collect();
    }
    let text = std::fs::read_to_string(path).unwrap();
    let called = text.split('(').filter_map(|before| {
        before.rsplit(|letter: char| !letter.is_alphanumeric() && letter != '_').next()
    });
    let is_driver = |name: &&str| {
        name.strip_prefix("cu").is_some_and(|rest| rest.starts_with(char::is_uppercase))
    };
    called.filter(is_driver).map(String::from).collect()
}

/// Lets each call of `function` fail in turn, in a codec's first call. Returns whether there is one.
fn sweep(sim: &Sim, batch: &Batch, kind: Kind, profile: bool, function: &str) -> bool {
    let allocates = function.contains("Alloc");
    let (code, error_kind) = if allocates {
        (OUT_OF_MEMORY, ErrorKind::Limit)
    } else {
        (INVALID_VALUE, ErrorKind::Cuda)
    };
    let (before, mut nth) = (sim.live_objects(), 1);
    loop {
        let (fired, mut caller) = (sim.counter("faults_fired"), batch.caller(kind, profile));
        sim.inject(&format!("{function}:{nth}:{code}"));
        let outcome = caller.call();
        sim.clear_faults();
        if sim.counter("faults_fired") == fired {
            outcome.assert_clean();
            return nth > 1;
        }
        let Outcome { errors, timing_error, has_totals, .. } = &outcome;
        let context = format!("call {nth} of {function} in {kind:?}: {errors:?} {timing_error:?}");
        let names_it = |message: &str| message.contains(function) || function == "cuStreamQuery";
        assert!(errors.iter().all(|it| it.kind() == error_kind), "{context}");
        assert!(errors.iter().all(|error| names_it(&error.to_string())), "{context}");
        assert!(timing_error.as_ref().is_none_or(|it| names_it(it) && !has_totals), "{context}");
        let is_told = !errors.is_empty() || timing_error.is_some();
        assert!(is_told || allocates || function == REPAIRED, "{context}");
        if function.starts_with("cuEvent") {
            assert!(errors.is_empty(), "only the timing may suffer: {context}");
        }

        let next = caller.call();
        next.assert_clean();
        assert_eq!(next.has_totals, profile, "after {context}");
        drop(caller);
        assert_eq!(sim.live_objects(), before, "after {context}");
        nth += if sweeps::are_whole() { 1 } else { nth };
    }
}

#[test]
fn any_call_of_the_driver_may_fail() {
    let Some(sim) = Sim::acquire() else { return };
    let batch = Batch::new();
    for kind in KINDS {
        let outcome = batch.caller(kind, true).call();
        outcome.assert_clean();
        let overlaps = outcome.launches.iter().any(|launch| launch.stream == 3);
        assert!(overlaps || kind == Kind::CpuDecodeToDevice, "{kind:?} uses too few streams");
    }
    let mut functions =
        functions_in(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src/backend/gpu/cuda"));
    functions.retain(|name| !FINAL.iter().any(|word| name.contains(word)));
    functions.retain(|name| !AT_START.contains(&&**name) && !OUTSIDE_CALLS.contains(&&**name));
    assert!(functions.contains("cuGraphLaunch"));
    for function in functions {
        // Decoding to the host makes the same events as decoding to the device, and more.
        let timed = KINDS.into_iter().filter(|&kind| kind != Kind::DecodeToDevice);
        let setups = timed.map(|kind| (kind, true)).chain(KINDS.map(|kind| (kind, false)));
        let reaching =
            setups.filter(|&(kind, profile)| sweep(&sim, &batch, kind, profile, &function));
        assert!(reaching.count() > 0, "no test reaches {function}");
    }
}

#[test]
fn a_failed_start_can_be_tried_again() {
    in_own_process(|sim| {
        let batch = Batch::new();
        let fails = |function: &str, kind| {
            sim.inject(&format!("{function}:1:{INVALID_VALUE}"));
            let errors = batch.caller(kind, false).call().errors;
            let is_it = |error: &htscope::Error| error.to_string().contains("INVALID_VALUE");
            assert!(errors.first().is_some_and(is_it), "{function} in {kind:?}: {errors:?}");
        };
        let (device, modules) = AT_START.split_at(9);
        for function in device {
            fails(function, Kind::DecodeToHost);
            fails(function, Kind::Encode);
        }
        assert!(sim.live_objects().iter().all(|&(_, count)| count == 0));
        // One function for each direction, since the rest of a batch loads all that it needs.
        for (function, kind) in modules.iter().zip([Kind::DecodeToHost, Kind::Encode]) {
            fails(function, kind);
            batch.caller(kind, true).call().assert_clean();
        }
    });
}

#[test]
fn a_timestamp_out_of_order_spoils_only_the_timing() {
    let Some(sim) = Sim::acquire() else { return };
    let batch = Batch::new();
    for kind in [Kind::DecodeToDevice, Kind::Encode] {
        let mut caller = batch.caller(kind, true);
        caller.call().assert_clean();
        let (launches, before) = (caller.call().launches.len(), sim.live_objects());
        for nth in [1, 2, launches / 2, launches] {
            sim.inject(&format!("backwards:{nth}"));
            let outcome = caller.call();
            assert!(outcome.errors.is_empty() && !outcome.has_totals, "{outcome:?}");
            assert!(outcome.timing_error.unwrap().contains("before its start"));
            assert!((1..launches).contains(&outcome.launches.len()));
            caller.call().assert_clean();
        }
        assert_eq!(sim.live_objects(), before);
    }
}

/// As on a GPU, the context is lost for good, so later calls can only fail in the same way.
fn kernel_fails(sim: &Sim, kind: Kind) {
    let batch = Batch::new();
    batch.caller(kind, true).call().assert_clean();
    let (before, mut caller) = (sim.live_objects(), batch.caller(kind, true));
    sim.inject("kernel:2");
    for _ in 0..2 {
        let errors = caller.call().errors;
        assert_eq!(errors.len(), IMAGES);
        for error in errors {
            assert_eq!(error.kind(), ErrorKind::Cuda);
            assert!(error.to_string().contains("LAUNCH_FAILED"), "{error}");
        }
    }
    drop(caller);
    assert_eq!(sim.live_objects(), before);
}

#[test]
fn a_kernel_that_fails_while_decoding_is_an_error() {
    in_own_process(|sim| kernel_fails(sim, Kind::DecodeToDevice));
}

#[test]
fn a_kernel_that_fails_while_encoding_is_an_error() {
    in_own_process(|sim| kernel_fails(sim, Kind::Encode));
}

/// Takes 30 s, so both directions share it, and it sorts first.
#[test]
fn a_hung_gpu_is_given_up_on() {
    in_own_process(|sim| {
        let (batch, kinds) = (Batch::new(), [Kind::DecodeToDevice, Kind::Encode]);
        kinds.into_iter().for_each(|kind| batch.caller(kind, true).call().assert_clean());
        let (before, mut callers) =
            (sim.live_objects(), kinds.map(|kind| batch.caller(kind, true)));
        callers.iter_mut().for_each(|caller| caller.call().assert_clean());
        sim.inject("hang");
        std::thread::scope(|scope| {
            for caller in &mut callers {
                scope.spawn(|| {
                    let errors = caller.call().errors;
                    assert_eq!(errors.len(), IMAGES);
                    let says_so = |it: &htscope::Error| it.to_string().contains("has not answered");
                    assert!(errors.iter().all(says_so), "{errors:?}");
                });
            }
        });
        sim.clear_faults();
        callers.iter_mut().for_each(|caller| caller.call().assert_clean());
        drop(callers);
        assert_eq!(sim.live_objects(), before);
    });
}
