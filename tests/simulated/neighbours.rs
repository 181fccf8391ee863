//! htscope beside another library's threads, which synchronise the GPU or capture graphs on it.

use std::process::Command;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread;
use std::time::Duration;

use cudarc::driver::sys::CUstream;
use cudarc::driver::sys::CUstreamCaptureMode::{
    CU_STREAM_CAPTURE_MODE_GLOBAL as GLOBAL, CU_STREAM_CAPTURE_MODE_RELAXED as RELAXED,
};
use htscope::{Backend, DeviceBuffer};

use crate::calls::{Batch, KINDS};
use crate::raw::{BLOCKING, Context, NON_BLOCKING, make, ok};
use crate::sim::Sim;
use crate::support::cases::named;
use crate::support::command::{Outcome, Sandbox};
use crate::support::{decoder, read};

/// Captures on this thread in PyTorch's default mode, and fails if `during` spoils that.
fn capturing(flags: u32, during: impl FnOnce(CUstream)) {
    let _context = Context::enter(0);
    let (stream, mut graph) = (make!(cuStreamCreate(flags)), null_mut());
    ok!(cuStreamBeginCapture_v2(stream, GLOBAL));
    during(stream);
    ok!(cuStreamEndCapture(stream, &mut graph));
    ok!(cuGraphDestroy(graph));
    ok!(cuStreamDestroy_v2(stream));
}

/// Makes each kind of codec, calls it twice, and drops it.
fn whole_lives(batch: &Batch) {
    for (kind, profile) in KINDS.into_iter().flat_map(|kind| [(kind, false), (kind, true)]) {
        let mut caller = batch.caller(kind, profile);
        (0..2).for_each(|_| caller.call().assert_clean());
    }
}

#[test]
fn a_copy_follows_what_the_default_stream_writes_to_an_image() {
    let Some(_sim) = Sim::acquire() else { return };
    let image = decoder(Backend::Cuda).decode_to_device(&read(&named("size-17x15"))).unwrap();
    let (_context, length) = (Context::enter(0), image.format().byte_len() as usize);
    ok!(cuMemsetD8Async(image.device_ptr(), 7, length, std::ptr::null_mut()));
    assert_eq!(image.to_host().unwrap().as_bytes(), vec![7; length]);
}

#[test]
fn no_call_spoils_a_capture_or_fails_for_it() {
    let Some(_sim) = Sim::acquire() else { return };
    let batch = Batch::new();
    for flags in [NON_BLOCKING, BLOCKING] {
        capturing(flags, |_| thread::scope(|scope| _ = scope.spawn(|| whole_lives(&batch))));
    }
    capturing(NON_BLOCKING, |_| whole_lives(&batch));
}

#[test]
fn a_thread_may_synchronise_the_gpu_at_any_time() {
    let Some(sim) = Sim::acquire() else { return };
    let (batch, captures) = (Batch::new(), sim.counter("cuStreamBeginCapture_v2"));
    thread::scope(|scope| {
        let (caller, _context) = (scope.spawn(|| whole_lives(&batch)), Context::enter(0));
        while !caller.is_finished() {
            ok!(cuCtxSynchronize());
            thread::yield_now();
        }
    });
    assert_eq!(sim.counter("cuStreamBeginCapture_v2"), captures);
}

#[test]
fn the_callers_capture_mode_is_put_back() {
    let Some(_sim) = Sim::acquire() else { return };
    whole_lives(&Batch::new());
    let mut mode = RELAXED;
    ok!(cuThreadExchangeStreamCaptureMode(&mut mode));
    assert_eq!(mode, GLOBAL);
}

#[test]
fn a_call_waits_for_the_end_of_a_capture_that_involves_its_stream() {
    let Some(_sim) = Sim::acquire() else { return };
    let file = read(&named("size-17x15"));
    let right = decoder(Backend::Cpu).decode(&file).unwrap();
    for (flags, is_default_stream) in [(NON_BLOCKING, false), (BLOCKING, true)] {
        let target =
            decoder(Backend::Cuda).decode_to_device(&read(&named("size-17x15-lossy"))).unwrap();
        let (_context, has_ended) = (Context::enter(0), AtomicBool::new(false));
        let (captured, mut graph) = (make!(cuStreamCreate(flags)), null_mut());
        let stream = if is_default_stream { null_mut() } else { captured.cast() };
        // SAFETY: the memory and the stream outlive the buffer.
        let mut buffer =
            unsafe { DeviceBuffer::from_raw(target.device_ptr(), right.as_bytes().len(), stream) };
        ok!(cuStreamBeginCapture_v2(captured, GLOBAL));
        thread::scope(|scope| {
            scope.spawn(|| {
                decoder(Backend::Cuda).decode_into_device(&file, &mut buffer).unwrap();
                assert!(has_ended.load(SeqCst));
            });
            thread::sleep(Duration::from_millis(100));
            has_ended.store(true, SeqCst);
            ok!(cuStreamEndCapture(captured, &mut graph));
        });
        assert!(target.to_host().unwrap() == right);
        ok!(cuGraphDestroy(graph));
        ok!(cuStreamDestroy_v2(captured));
    }
}

#[test]
fn an_image_may_be_dropped_while_its_consumer_is_captured() {
    let Some(_sim) = Sim::acquire() else { return };
    let (file, mut decoder) = (read(&named("size-17x15")), decoder(Backend::Cuda));
    let mut image = decoder.decode_to_device(&file).unwrap();
    capturing(NON_BLOCKING, |stream| {
        // SAFETY: the stream outlives the image.
        unsafe { image.used_on_stream(stream.cast()) };
        drop(image);
        decoder.decode_to_device(&file).unwrap();
    });
}

#[test]
fn the_driver_is_found_behind_a_toolkits_stub() {
    let Some(_sim) = Sim::acquire() else { return };
    let (sandbox, stubs) = (Sandbox::with(&["size-17x15"]), tempfile::tempdir().unwrap());
    let source = stubs.path().join("stub.cpp");
    std::fs::write(&source, r#"extern "C" int cuInit(unsigned) { return 34; }"#).unwrap();
    let search_path =
        format!("{}:{}", stubs.path().display(), std::env::var("LD_LIBRARY_PATH").unwrap());
    for name in ["libcuda.so", "libcuda.so.1"] {
        let mut compile = Command::new(std::env::var_os("CXX").unwrap_or("c++".into()));
        compile.args(["-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", "-o"]);
        assert!(compile.arg(stubs.path().join(name)).arg(&source).status().unwrap().success());
        let mut decode = sandbox.command("decode size-17x15.j2c --backend cuda");
        Outcome::of(decode.env("LD_LIBRARY_PATH", &search_path)).succeeds();
    }
}
