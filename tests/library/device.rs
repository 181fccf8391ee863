//! Decoding into the caller's memory, and unfused stages. These run on a real GPU too.

use std::ptr::null_mut;

use cudarc::driver::sys;
use htscope::{
    ActivityTime, Backend, Decoder, DecoderOptions, DeviceBuffer, Encoder, EncoderOptions,
    ErrorKind, HostBuffer, Image, Layout, PinnedBuffer, PixelFormat, Pixels, RanOn, Rate,
    Residency,
};

use crate::support::cases::{ht_cases, named, refined_cases};
use crate::support::{backends, decoder, has_cuda, read};

const VARIED: [&str; 5] =
    ["rgb8-tile64", "tiles-offset-lossy", "grey16-signed", "yuv420", "rgba16"];
/// Fills the caller's memory beforehand. Only the images' own bytes may change.
const UNTOUCHED: u8 = 0x5A;

/// Device memory and a stream of the caller's own, in the primary context.
struct Own {
    address: u64,
    len: usize,
    stream: sys::CUstream,
}

impl Own {
    /// The filling is left on the stream, for the decoder to wait for.
    fn filled(len: usize) -> Self {
        let (mut context, mut own) = (null_mut(), Self { address: 0, len, stream: null_mut() });
        let non_blocking = sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
        // SAFETY: `has_cuda` has started the driver, and each call gets what the last ones made.
        unsafe {
            sys::cuDevicePrimaryCtxRetain(&mut context, 0).result().unwrap();
            sys::cuCtxPushCurrent_v2(context).result().unwrap();
            sys::cuStreamCreate(&mut own.stream, non_blocking).result().unwrap();
            sys::cuMemAlloc_v2(&mut own.address, len).result().unwrap();
            sys::cuMemsetD8Async(own.address, UNTOUCHED, len, own.stream).result().unwrap();
        }
        own
    }

    fn buffer(&self, place: usize, len: usize) -> DeviceBuffer {
        assert!(place + len <= self.len);
        // SAFETY: the memory and the stream are never freed, and the tests' buffers lie apart.
        unsafe { DeviceBuffer::from_raw(self.address + place as u64, len, self.stream.cast()) }
    }

    fn bytes(&self) -> Vec<u8> {
        let mut bytes = vec![0u8; self.len];
        // SAFETY: both sides hold `len` bytes.
        unsafe {
            sys::cuStreamSynchronize(self.stream).result().unwrap();
            sys::cuMemcpyDtoH_v2(bytes.as_mut_ptr().cast(), self.address, self.len)
                .result()
                .unwrap();
        }
        bytes
    }
}

fn files_and_images() -> (Vec<Vec<u8>>, Vec<Image>) {
    let files: Vec<_> = VARIED.iter().map(|name| read(&named(name))).collect();
    let images =
        decoder(Backend::Cpu).decode_batch(&files).into_iter().map(Result::unwrap).collect();
    (files, images)
}

fn profiled(backend: Backend, unfused: bool) -> Decoder {
    Decoder::new(DecoderOptions::default().backend(backend).profile(true).unfused(unfused)).unwrap()
}

#[test]
fn images_land_in_the_callers_memory_and_nowhere_else() {
    if !has_cuda() {
        return;
    }
    let (files, images) = files_and_images();
    // At places that are aligned for a sample, but for no vector.
    let (mut expected, mut places) = (Vec::new(), Vec::new());
    for image in &images {
        expected.resize(expected.len().next_multiple_of(16) + 2, UNTOUCHED);
        places.push((expected.len(), image.as_bytes().len()));
        expected.extend(image.as_bytes());
    }
    expected.extend([UNTOUCHED; 64]);
    for (backend, in_batch) in backends().into_iter().flat_map(|it| [(it, false), (it, true)]) {
        let own = Own::filled(expected.len());
        let mut buffers: Vec<_> =
            places.iter().map(|&(place, len)| own.buffer(place, len)).collect();
        let (mut decoder, pairs) = (decoder(backend), files.iter().zip(&mut buffers));
        let formats: Vec<_> = match in_batch {
            true => decoder.decode_batch_into_device(pairs),
            false => pairs.map(|(file, buffer)| decoder.decode_into_device(file, buffer)).collect(),
        };
        for (format, image) in formats.into_iter().zip(&images) {
            assert_eq!(&format.unwrap(), image.format());
        }
        assert!(own.bytes() == expected, "{backend:?}, batch: {in_batch}");
    }
}

#[test]
fn an_unfit_buffer_fails_alone() {
    if !has_cuda() {
        return;
    }
    let file = read(&named("grey16-signed"));
    let image = decoder(Backend::Cpu).decode(&file).unwrap();
    let len = image.as_bytes().len();
    let own = Own::filled(3 * len + 1);
    let mut buffers = [own.buffer(len, len - 1), own.buffer(0, len), own.buffer(2 * len + 1, len)];
    let results =
        decoder(Backend::Cuda).decode_batch_into_device([&file; 3].into_iter().zip(&mut buffers));
    let kinds: Vec<_> =
        results.iter().map(|it| it.as_ref().err().map(|error| error.kind())).collect();
    let refused = Some(ErrorKind::InvalidRequest);
    assert_eq!(kinds, [refused, None, refused]);
    let bytes = own.bytes();
    assert!(bytes[..len] == *image.as_bytes() && bytes[len..].iter().all(|&it| it == UNTOUCHED));
}

#[test]
fn a_consumer_reads_its_pixels_after_the_image_is_dropped() {
    if !has_cuda() {
        return;
    }
    let [file, other] = ["rgb8-lossless", "rgb8-lossy"].map(|name| read(&named(name)));
    let expected = decoder(Backend::Cpu).decode(&file).unwrap();
    let len = expected.as_bytes().len();
    let (stream, mut decoder) = (Own::filled(1).stream, decoder(Backend::Cuda));
    let (mut image, mut pinned) = (decoder.decode_to_device(&file).unwrap(), null_mut());
    assert_eq!(decoder.format_of(&other).unwrap().byte_len(), len as u64);
    // SAFETY: both buffers hold `len` bytes, and the stream is waited for before they are read.
    unsafe {
        sys::cuMemHostAlloc(&mut pinned, len, 0).result().unwrap();
        sys::cuMemcpyDtoHAsync_v2(pinned, image.device_ptr(), len, stream).result().unwrap();
        image.used_on_stream(stream.cast());
        drop(image);
        decoder.decode_to_device(&other).unwrap();
        sys::cuStreamSynchronize(stream).result().unwrap();
        assert!(std::slice::from_raw_parts(pinned.cast::<u8>(), len) == expected.as_bytes());
        sys::cuMemFreeHost(pinned).result().unwrap();
    }
}

#[test]
fn a_device_image_is_copied_into_ordinary_or_pinned_memory_of_its_length() {
    if !has_cuda() {
        return;
    }
    let (files, images) = files_and_images();
    for (file, image) in files.iter().zip(&images) {
        let surface = decoder(Backend::Cuda).decode_to_device(file).unwrap();
        let length = image.as_bytes().len();
        let (mut ordinary, mut pinned) = (vec![0; length], PinnedBuffer::new(0, length).unwrap());
        for bytes in [&mut ordinary[..], &mut pinned[..]] {
            surface.copy_to(bytes).unwrap();
            assert!(bytes == image.as_bytes());
        }
        for wrong in [length - 1, length + 1] {
            let error = surface.copy_to(&mut vec![0; wrong]).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::InvalidRequest);
        }
    }
}

#[test]
fn a_cpu_decode_can_be_left_on_the_device() {
    if !has_cuda() {
        return;
    }
    let ((files, images), mut decoder) = (files_and_images(), profiled(Backend::Cpu, false));
    for (surface, image) in decoder.decode_batch_to_device(&files).into_iter().zip(&images) {
        assert!(surface.unwrap().to_host().unwrap() == *image);
    }
    let report = decoder.report().unwrap();
    assert_eq!((report.backend, report.residency), (RanOn::Cpu, Residency::CpuStagedCudaUpload));
    let uploaded: u64 = report.launches.iter().map(|launch| launch.bytes.unwrap()).sum();
    assert_eq!(uploaded, images.iter().map(|image| image.format().byte_len()).sum::<u64>());
    assert!(report.payload_upload_us > 0 && report.ht_cleanup_us > 0);
}

#[track_caller]
fn assert_each_is_timed(activities: &[ActivityTime], stages: &str, backend: Backend) {
    for stage in stages.split(' ') {
        let found = activities.iter().find(|activity| activity.name == stage);
        let is_timed = found.is_some_and(|it| match backend {
            Backend::Cuda => it.device_ns > 0 && it.dispatch_count > 0,
            _ => it.host_ns > 0,
        });
        assert!(is_timed, "{stage} on {backend:?}: {found:?}");
    }
}

#[test]
fn unfused_decoding_times_every_stage_and_gives_the_same_pixels() {
    let cases = ht_cases().into_iter().step_by(5).chain(refined_cases());
    let files: Vec<_> = cases.map(|case| read(&case)).collect();
    for backend in backends() {
        let mut unfused = profiled(backend, true);
        let pairs =
            unfused.decode_batch(&files).into_iter().zip(decoder(backend).decode_batch(&files));
        for (index, (apart, fused)) in pairs.enumerate() {
            assert!(apart.unwrap() == fused.unwrap(), "image {index} on {backend:?}");
        }
        assert!(unfused.report().unwrap().ht_refine_us > 0);
        for name in ["rgb8-tile64", "rgb12-lossy"] {
            unfused.decode(&read(&named(name))).unwrap();
            let report = unfused.report().unwrap();
            assert_each_is_timed(&report.activities, "ht_cleanup dequant idwt mct store", backend);
            assert!(backend == Backend::Cpu || report.fused.is_empty(), "{:?}", report.fused);
        }
    }
}

#[test]
fn unfused_encoding_times_every_stage_and_gives_the_same_bytes() {
    let images = files_and_images().1;
    for (backend, rate) in
        backends().into_iter().flat_map(|it| [(it, Rate::Lossless), (it, Rate::Step(0.01))])
    {
        let options = EncoderOptions::default().backend(backend).rate(rate).profile(true);
        let mut unfused = Encoder::new(options.clone().unfused(true)).unwrap();
        let fused = Encoder::new(options).unwrap().encode_batch(&images);
        for (apart, fused) in unfused.encode_batch(&images).into_iter().zip(fused) {
            assert!(apart.unwrap()[..] == fused.unwrap()[..], "{rate:?} on {backend:?}");
        }
        let activities = &unfused.report().unwrap().activities;
        assert_each_is_timed(activities, "deinterleave mct dwt ht_encode packetize", backend);
        if rate != Rate::Lossless {
            assert_each_is_timed(activities, "quantize", backend);
        }
    }
}

/// What memory of `len` bytes holds once `image` is in it, with these pitches.
fn pitched(image: &Image, row_pitch: usize, plane_pitch: usize, len: usize) -> Vec<u8> {
    let (format, mut memory, mut rest) = (image.format(), vec![UNTOUCHED; len], image.as_bytes());
    let interleaved =
        if format.layout == Layout::Interleaved { format.components.len() } else { 1 };
    for (plane, component) in format.components.iter().step_by(interleaved).enumerate() {
        let row_bytes = component.width as usize * interleaved * format.bytes_per_sample();
        for y in 0..component.height as usize {
            let row = rest.split_off(..row_bytes).unwrap();
            memory[plane * plane_pitch + y * row_pitch..][..row_bytes].copy_from_slice(row);
        }
    }
    memory
}

#[test]
fn images_land_at_any_pitch_in_host_and_device_memory() {
    let layouts = [Layout::Planar, Layout::Interleaved];
    for (name, layout) in VARIED.into_iter().flat_map(|name| layouts.map(|layout| (name, layout))) {
        let file = read(&named(name));
        let new = |backend| {
            Decoder::new(DecoderOptions::default().backend(backend).layout(layout)).unwrap()
        };
        let Ok(image) = new(Backend::Cpu).decode(&file) else {
            assert_eq!((name, layout), ("yuv420", Layout::Interleaved));
            continue;
        };
        let format = image.format();
        let (height, planes) = (format.height as usize, format.components.len());
        let all_in_a_row = (format.width as usize + 3) * planes * format.bytes_per_sample();
        // The planes one after another with gaps, and then with their rows in turns.
        let plane_pitches = [all_in_a_row * height + 2, all_in_a_row / planes];
        for (backend, plane_pitch) in
            backends().into_iter().flat_map(|it| plane_pitches.map(|pitch| (it, pitch)))
        {
            let len = plane_pitch * planes + all_in_a_row * height;
            let (right, mut host) =
                (pitched(&image, all_in_a_row, plane_pitch, len), vec![UNTOUCHED; len]);
            let buffer =
                HostBuffer::new(&mut host).row_pitch(all_in_a_row).plane_pitch(plane_pitch);
            assert_eq!(&new(backend).decode_into(&file, buffer).unwrap(), format);
            assert!(host == right, "{name} {layout:?} {backend:?} to the host");
            if !has_cuda() {
                continue;
            }
            let own = Own::filled(len);
            let mut buffer = own.buffer(0, len).row_pitch(all_in_a_row).plane_pitch(plane_pitch);
            new(backend).decode_into_device(&file, &mut buffer).unwrap();
            assert!(own.bytes() == right, "{name} {layout:?} {backend:?} to the device");
            let mut encoder = Encoder::new(EncoderOptions::default()).unwrap();
            let encoded = encoder.encode(Pixels::on_device(format.clone(), &buffer).unwrap());
            assert!(encoded.unwrap()[..] == encoder.encode(&image).unwrap()[..]);
        }
    }
}

#[test]
fn an_impossible_pitch_fails_alone() {
    let file = read(&named("rgba16"));
    let image = decoder(Backend::Cpu).decode(&file).unwrap();
    let (row, len) = (2 * image.format().width as usize, image.as_bytes().len());
    let plane = len / 4;
    for backend in backends() {
        let pitches = [
            (row, plane),
            (row - 2, plane),
            (row + 1, 2 * plane),
            (row, plane - 2),
            (usize::MAX - 1, plane),
            (row, 4 * plane),
        ];
        let mut memories = vec![vec![UNTOUCHED; 2 * len]; pitches.len()];
        let buffers = memories.iter_mut().zip(pitches).map(|(memory, (row, plane))| {
            (&file, HostBuffer::new(memory).row_pitch(row).plane_pitch(plane))
        });
        let results = decoder(backend).decode_batch_into(buffers);
        assert!(results[0].is_ok() && memories[0][..len] == *image.as_bytes());
        for (result, memory) in results.into_iter().zip(memories).skip(1) {
            assert_eq!(result.unwrap_err().kind(), ErrorKind::InvalidRequest);
            assert!(memory.iter().all(|&byte| byte == UNTOUCHED));
        }
    }
}

#[test]
fn large_files_are_uploaded_before_their_headers_are_read() {
    if !has_cuda() {
        return;
    }
    let format = PixelFormat::new(1100, 1000, 1, 16, false, Layout::Planar);
    let noise = Vec::from_iter((0..format.byte_len()).map(|at| (at.wrapping_mul(at) >> 9) as u8));
    let options = EncoderOptions::default().backend(Backend::Cpu).tile_size(600, 600);
    let file = Encoder::new(options).unwrap().encode(Pixels::new(format, &noise).unwrap()).unwrap();
    let mut pinned = PinnedBuffer::new(0, file.len()).unwrap();
    pinned.copy_from_slice(&file);
    let mut damaged = file.to_vec();
    damaged[file.len() - 3000..][..2000].fill(0xFF);
    let (files, mut on_gpu) =
        ([&file[..], &pinned[..], &damaged[..]], profiled(Backend::Cuda, false));
    let results = on_gpu.decode_batch(files);
    assert!(results == decoder(Backend::Cpu).decode_batch(files));
    assert!(results[1].as_ref().unwrap().as_bytes() == noise && results[2].is_err());
    let launches = &on_gpu.report().unwrap().launches;
    let submitted = |stage: &'static str| {
        launches.iter().filter(move |it| it.stage == stage).map(|it| it.submitted_ns)
    };
    assert!(submitted("payload_upload").max().unwrap() < submitted("job_upload").min().unwrap());
}
