//! What calls allocate, when device memory is reused, and what other tools are told.

use std::ptr::null_mut;

use htscope::{
    ActivityTime, Backend, DeviceBuffer, Encoder, EncoderOptions, ErrorKind, Image, Layout,
    PinnedBuffer, PixelFormat, Pixels, ProfilerCapture,
};

use crate::calls::{Batch, KINDS, Kind};
use crate::sim::Sim;
use crate::support::cases::named;
use crate::support::{decoder, read};

const CREATED: [&str; 5] = [
    "total_device_allocations",
    "total_pinned_allocations",
    "total_events",
    "total_streams",
    "total_graph_execs",
];

#[test]
fn a_warm_call_allocates_nothing_from_the_driver() {
    let Some(sim) = Sim::acquire() else { return };
    let (batch, created) = (Batch::new(), || CREATED.map(|name| sim.counter(name)));
    for (kind, profile) in KINDS.into_iter().flat_map(|kind| [(kind, false), (kind, true)]) {
        let (cold, mut caller) = (created(), batch.caller(kind, profile));
        caller.call().assert_clean();
        let warm = created();
        assert!(warm[0] > cold[0] && warm[1] > cold[1]);
        (0..3).for_each(|_| caller.call().assert_clean());
        assert_eq!(created(), warm, "{kind:?}: {CREATED:?}");
    }
}

#[test]
fn the_report_counts_the_kernels_that_ran() {
    let Some(sim) = Sim::acquire() else { return };
    let (file, batch) = (read(&named("rgb8-tile64")), Batch::new());
    for kind in KINDS {
        let before = sim.counter("kernel_launches");
        let launches = batch.caller(kind, true).call().launches;
        let kernels = launches.iter().filter(|launch| launch.grid.is_some()).count();
        assert_eq!(kernels as u64, sim.counter("kernel_launches") - before, "{kind:?}");
    }
    let launches_for = |tiles| {
        let before = sim.counter("kernel_launches");
        let images = decoder(Backend::Cuda).decode_batch(vec![&file; tiles]);
        assert!(images.iter().all(Result::is_ok));
        sim.counter("kernel_launches") - before
    };
    assert!((1..=4 * launches_for(1)).contains(&launches_for(64)));
}

#[test]
fn kernels_make_the_small_copies_and_are_reported_as_copies() {
    let Some(sim) = Sim::acquire() else { return };
    let (batch, before) = (Batch::new(), sim.counter("copying_launches"));
    let launches = batch.caller(Kind::DecodeToHost, true).call().launches;
    let copies = launches.iter().filter(|launch| launch.bytes.is_some()).count();
    assert!(copies > 0);
    assert_eq!(copies as u64, sim.counter("copying_launches") - before);
}

#[test]
fn an_image_that_finds_too_little_memory_gets_one_more_try() {
    let Some(sim) = Sim::acquire() else { return };
    let file = read(&named("size-17x15"));
    let decoded_after = |faults| {
        sim.inject(faults);
        let outcome = decoder(Backend::Cuda).decode(&file);
        sim.clear_faults();
        outcome.map_err(|error| error.kind())
    };
    assert_eq!(decoded_after("cuMemAlloc_v2:1:2").ok(), decoder(Backend::Cpu).decode(&file).ok());
    let twice = decoded_after("cuMemAlloc_v2:1:2,cuMemAlloc_v2:2:2");
    assert_eq!(twice, Err(htscope::ErrorKind::Limit));
}

#[test]
fn memory_is_not_reused_while_its_consumer_may_be_reading_it() {
    let Some(sim) = Sim::acquire() else { return };
    let file = read(&named("size-17x15"));
    let address_after = |fault: Option<&str>| {
        let mut decoder = decoder(Backend::Cuda);
        let mut image = decoder.decode_to_device(&file).unwrap();
        let (address, freed) = (image.device_ptr(), sim.counter("cuMemFree_v2"));
        // SAFETY: null is the default stream, which always exists.
        unsafe { image.used_on_stream(null_mut()) };
        fault.into_iter().for_each(|fault| sim.inject(fault));
        drop(image);
        let was_freed = sim.counter("cuMemFree_v2") > freed;
        (was_freed, decoder.decode_to_device(&file).unwrap().device_ptr() == address)
    };
    assert_eq!(address_after(None), (false, true));
    let before = sim.live_objects();
    const NOT_READY: &str = "cuEventQuery:1:600";
    for fault in [NOT_READY, "cuEventQuery:1:1"] {
        assert_eq!(address_after(Some(fault)), (false, false), "{fault}");
    }
    // Without an event it has to be freed, for which the driver itself waits.
    for fault in ["cuEventCreate:1:2", "cuEventRecord:1:1"] {
        assert!(address_after(Some(fault)).0, "{fault}");
    }
    assert_eq!(sim.live_objects(), before);
}

#[test]
fn a_capture_lasts_as_long_as_any_of_its_guards() {
    let Some(sim) = Sim::acquire() else { return };
    let counts = || ["cuProfilerStart", "cuProfilerStop"].map(|name| sim.counter(name));
    sim.inject("cuProfilerStart:1:1");
    assert!(ProfilerCapture::start(0).unwrap_err().to_string().contains("cuProfilerStart"));
    assert!(ProfilerCapture::start(7).is_err());
    assert_eq!(counts(), [1, 0]);
    let (first, second) = (ProfilerCapture::start(0).unwrap(), ProfilerCapture::start(0).unwrap());
    drop(first);
    assert_eq!(counts(), [2, 0]);
    drop(second);
    assert_eq!(counts(), [2, 1]);
}

#[test]
fn the_calls_for_the_callers_own_streams_and_for_copies_may_fail() {
    let Some(sim) = Sim::acquire() else { return };
    let (file, mut decoder) = (read(&named("size-17x15")), decoder(Backend::Cuda));
    let image = decoder.decode_to_device(&file).unwrap();
    let len = image.format().byte_len() as usize;
    // SAFETY: the image outlives the buffer, and null is the default stream.
    let mut buffer = unsafe { DeviceBuffer::from_raw(image.device_ptr(), len, null_mut()) };
    let fails = |function: &str, call: &mut dyn FnMut() -> htscope::Result<()>| {
        call().unwrap();
        let before = sim.live_objects();
        sim.inject(&format!("{function}:1:1"));
        let error = call().unwrap_err();
        assert!(error.kind() == ErrorKind::Cuda && error.to_string().contains(function), "{error}");
        call().unwrap();
        assert_eq!(sim.live_objects(), before, "{function}");
    };
    for function in
        ["cuStreamIsCapturing", "cuStreamWaitEvent", "cuThreadExchangeStreamCaptureMode"]
    {
        fails(function, &mut || decoder.decode_into_device(&file, &mut buffer).map(drop));
    }
    fails("cuMemcpyDtoDAsync_v2", &mut || image.try_clone().map(drop));
}

#[test]
fn pinned_input_is_not_copied_on_the_host() {
    let Some(sim) = Sim::acquire() else { return };
    let format = PixelFormat::new(640, 480, 1, 16, false, Layout::Planar);
    let mut pinned = PinnedBuffer::new(0, format.byte_len() as usize).unwrap();
    pinned.iter_mut().zip(0u32..).for_each(|(byte, at)| *byte = (at.wrapping_mul(at) >> 7) as u8);
    let pixels = Pixels::new(format, &pinned).unwrap();
    let staging_ns = |activities: &[ActivityTime]| {
        activities.iter().filter(|it| it.name == "staging").map(|it| it.host_ns).sum::<u64>()
    };
    let options = EncoderOptions::default().backend(Backend::Cuda).profile(true);
    let mut encoder = Encoder::new(options).unwrap();
    // What the GPU encodes is in pinned memory too.
    let file = encoder.encode(&pixels).unwrap();
    assert_eq!(staging_ns(&encoder.report().unwrap().activities), 0);

    let mut decoder = decoder(Backend::Cuda);
    decoder.set_profile(true);
    let mut is_staged = |file: &[u8]| {
        let image = decoder.decode_to_device(file).unwrap().to_host().unwrap();
        assert!(image.as_bytes() == &pinned[..]);
        staging_ns(&decoder.report().unwrap().activities) > 0
    };
    assert!(!is_staged(&file));
    assert!(is_staged(&Vec::from(&file[..])));
    sim.inject("cuPointerGetAttributes:1:1");
    assert!(is_staged(&file));
}

#[test]
fn a_graph_is_built_anew_if_memory_that_it_copied_was_freed_or_its_update_fails() {
    let Some(sim) = Sim::acquire() else { return };
    let mut encoder = Encoder::new(EncoderOptions::default().backend(Backend::Cpu)).unwrap();
    // Both are too large for a kernel to download.
    let [small, large] = [768, 1024].map(|side| {
        let format = PixelFormat::new(side, side, 1, 8, false, Layout::Planar);
        let mut image = Image::new(format).unwrap();
        image.as_bytes_mut().fill(side.ilog2() as u8);
        (encoder.encode(&image).unwrap().to_vec(), image)
    });
    let graphs_built_for = |cases: [&(Vec<u8>, Image); 2]| {
        let (mut decoder, before) = (decoder(Backend::Cuda), sim.counter("total_graph_execs"));
        for (file, image) in cases {
            assert!(decoder.decode(file).unwrap() == *image, "wrong pixels");
        }
        sim.counter("total_graph_execs") - before
    };
    let needed = graphs_built_for([&large, &large]);
    assert_eq!(graphs_built_for([&large, &small]), needed, "the lane's buffers stay");
    sim.inject("cuGraphExecMemcpyNodeSetParams:1:1");
    assert_eq!(graphs_built_for([&large, &small]), needed + 1, "a copy cannot be updated");
    sim.clear_faults();
    assert!(graphs_built_for([&small, &large]) > needed, "the lane's buffers grow");
}
