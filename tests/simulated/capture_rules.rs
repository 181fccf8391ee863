//! The simulator enforces CUDA's rules of stream capture. A test that plays a capturing neighbour
//! can only fail if these hold.

use std::ptr::null_mut;

use cudarc::driver::sys::CUresult::{
    CUDA_ERROR_STREAM_CAPTURE_IMPLICIT as IMPLICIT,
    CUDA_ERROR_STREAM_CAPTURE_INVALIDATED as INVALIDATED,
    CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED as UNSUPPORTED, CUDA_SUCCESS as SUCCESS,
};
use cudarc::driver::sys::CUstreamCaptureMode::{
    CU_STREAM_CAPTURE_MODE_GLOBAL as GLOBAL, CU_STREAM_CAPTURE_MODE_RELAXED as RELAXED,
    CU_STREAM_CAPTURE_MODE_THREAD_LOCAL as THREAD_LOCAL,
};
use cudarc::driver::sys::{self, CUresult, CUstream, CUstreamCaptureMode, CUstreamCaptureStatus};

use crate::raw::{BLOCKING, Context, NON_BLOCKING, call, make, ok};
use crate::sim::Sim;

const MODES: [CUstreamCaptureMode; 3] = [GLOBAL, THREAD_LOCAL, RELAXED];
const UNHARMED: (CUresult, CUresult) = (SUCCESS, SUCCESS);

/// Calls `during` in the middle of a capture. Returns its result and that of the capture.
fn capture(
    flags: u32,
    mode: CUstreamCaptureMode,
    during: impl FnOnce(CUstream) -> CUresult,
) -> (CUresult, CUresult) {
    let _context = Context::enter(0);
    let (stream, mut graph) = (make!(cuStreamCreate(flags)), null_mut());
    ok!(cuStreamBeginCapture_v2(stream, mode));
    let results = (during(stream), call!(cuStreamEndCapture(stream, &mut graph)));
    if !graph.is_null() {
        ok!(cuGraphDestroy(graph));
    }
    ok!(cuStreamDestroy_v2(stream));
    results
}

fn on_another_thread(mut mode: CUstreamCaptureMode, work: fn() -> CUresult) -> CUresult {
    let thread = std::thread::spawn(move || {
        let _context = Context::enter(0);
        ok!(cuThreadExchangeStreamCaptureMode(&mut mode));
        assert_eq!(mode, GLOBAL, "the mode that a thread starts in");
        work()
    });
    thread.join().unwrap()
}

fn allocate() -> CUresult {
    let mut address = 0;
    let result = call!(cuMemAlloc_v2(&mut address, 16));
    if result == SUCCESS { call!(cuMemFree_v2(address)) } else { result }
}

fn query_a_stream() -> CUresult {
    let stream = make!(cuStreamCreate(NON_BLOCKING));
    let result = call!(cuStreamQuery(stream));
    ok!(cuStreamDestroy_v2(stream));
    result
}

fn query_an_event() -> CUresult {
    let event = make!(cuEventCreate(sys::CUevent_flags::CU_EVENT_DISABLE_TIMING as u32));
    let result = call!(cuEventQuery(event));
    ok!(cuEventDestroy_v2(event));
    result
}

fn copy_synchronously() -> CUresult {
    call!(cuMemcpyDtoH_v2(null_mut(), 0, 0))
}

#[test]
fn synchronising_the_context_spoils_a_capture_in_any_mode() {
    let Some(_sim) = Sim::acquire() else { return };
    for mode in MODES {
        let synchronise = |_| on_another_thread(RELAXED, || call!(cuCtxSynchronize()));
        assert_eq!(capture(NON_BLOCKING, mode, synchronise), (UNSUPPORTED, INVALIDATED));
    }
}

#[test]
fn another_threads_unsafe_call_fails_only_if_both_modes_are_global() {
    let Some(_sim) = Sim::acquire() else { return };
    for work in [allocate, query_a_stream, query_an_event, copy_synchronously] {
        for (captor, caller) in MODES.into_iter().flat_map(|one| MODES.map(|other| (one, other))) {
            let conflicts = captor == GLOBAL && caller == GLOBAL;
            let expected = if conflicts { (UNSUPPORTED, INVALIDATED) } else { UNHARMED };
            let results = capture(NON_BLOCKING, captor, |_| on_another_thread(caller, work));
            assert_eq!(results, expected, "{captor:?} beside {caller:?}");
        }
    }
}

#[test]
fn the_capturing_thread_may_allocate_only_if_its_capture_is_relaxed() {
    let Some(_sim) = Sim::acquire() else { return };
    let results = MODES.map(|mode| capture(NON_BLOCKING, mode, |_| allocate()));
    assert_eq!(results, [(UNSUPPORTED, INVALIDATED), (UNSUPPORTED, INVALIDATED), UNHARMED]);
}

#[test]
fn querying_a_capturing_stream_spoils_it() {
    let Some(_sim) = Sim::acquire() else { return };
    let query = |stream| {
        let status = || {
            let mut status = CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;
            ok!(cuStreamIsCapturing(stream, &mut status));
            status
        };
        assert_eq!(status(), CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_ACTIVE);
        let result = call!(cuStreamQuery(stream));
        assert_eq!(status(), CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_INVALIDATED);
        result
    };
    assert_eq!(capture(NON_BLOCKING, RELAXED, query), (UNSUPPORTED, INVALIDATED));
}

#[test]
fn the_null_stream_conflicts_with_a_blocking_streams_capture() {
    let Some(_sim) = Sim::acquire() else { return };
    let beside = |flags, work| capture(flags, RELAXED, |_| on_another_thread(RELAXED, work));
    let uses: [fn() -> CUresult; 3] = [
        copy_synchronously,
        || call!(cuStreamQuery(null_mut())),
        || call!(cuMemsetD8Async(0, 0, 0, null_mut())),
    ];
    for work in uses {
        assert_eq!(beside(BLOCKING, work), (IMPLICIT, INVALIDATED));
        assert_eq!(beside(NON_BLOCKING, work), UNHARMED);
    }
    let ask = || {
        let mut status = CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;
        call!(cuStreamIsCapturing(null_mut(), &mut status))
    };
    assert_eq!(beside(BLOCKING, ask), (IMPLICIT, SUCCESS));
    assert_eq!(beside(NON_BLOCKING, ask), UNHARMED);
}
