//! One codec on two GPUs.

use std::collections::BTreeSet;
use std::ptr::null_mut;

use htscope::{
    Backend, Decoder, DecoderOptions, DeviceBuffer, DeviceImage, Encoder, EncoderOptions,
    ErrorKind, Image,
};

use crate::profiled::stderr_of;
use crate::sim::Sim;
use crate::support::cases::named;
use crate::support::{decoder, read};

const BATCHES: usize = 12;

fn with_two_gpus(scenario: impl FnOnce(&Sim)) {
    if Sim::acquire().is_some() {
        stderr_of(&[("HTSCOPE_SIM_DEVICES", &"2")], || scenario(&Sim::acquire().unwrap()));
    }
}

fn on_both() -> Decoder {
    Decoder::new(DecoderOptions::default().backend(Backend::Cuda).devices(&[0, 1])).unwrap()
}

/// Two that differ, so that an image in the wrong place shows.
fn files_and_images() -> Vec<(Vec<u8>, Image)> {
    let files = ["size-17x15", "size-17x15-lossy"].map(|name| read(&named(name)));
    files.map(|file| (file.clone(), decoder(Backend::Cpu).decode(&file).unwrap())).into()
}

/// Streams the images, checks each as it is received, and gives the GPUs that they came from.
fn stream_through(decoder: &Decoder) -> Vec<usize> {
    let (cases, mut stream, mut devices) =
        (files_and_images(), decoder.stream_to_device(4), Vec::new());
    let mut check = |image: htscope::Result<DeviceImage>| {
        let image = image.unwrap();
        assert!(image.to_host().unwrap() == cases[devices.len() % 2].1);
        devices.push(image.device());
    };
    for (file, _) in cases.iter().cycle().take(BATCHES) {
        stream.submit([file.clone()]).into_iter().flat_map(|it| it.results).for_each(&mut check);
    }
    std::iter::from_fn(|| stream.receive()).flat_map(|it| it.results).for_each(&mut check);
    assert_eq!(devices.len(), BATCHES);
    devices
}

#[test]
fn two_gpus_share_a_stream() {
    with_two_gpus(|sim| {
        // So that a batch is still running when the next is placed.
        sim.inject("delay:20");
        let decoder = on_both();
        assert_eq!(BTreeSet::from_iter(stream_through(&decoder)), BTreeSet::from([0, 1]));
        assert!(decoder.failed_devices().is_empty());
        let uuids = BTreeSet::from_iter(htscope::devices().unwrap().into_iter().map(|it| it.uuid));
        assert!(
            uuids.len() == 2 && uuids.iter().all(|it| it.len() == 40 && it.starts_with("GPU-"))
        );
    });
}

#[test]
fn a_gpu_that_fails_in_a_stream_loses_no_image() {
    with_two_gpus(|sim| {
        sim.inject("delay:20,kernel:2@1");
        let decoder = on_both();
        assert_eq!(stream_through(&decoder), [0; BATCHES]);
        let [(device, error)] = &decoder.failed_devices()[..] else { panic!("one has failed") };
        assert!(*device == 1 && error.to_string().contains("LAUNCH_FAILED"), "{error}");
    });
}

#[test]
fn images_that_were_finished_on_a_gpu_before_it_failed_are_decoded_again() {
    with_two_gpus(|sim| {
        // So little memory that each image is a group of its own.
        let options = DecoderOptions::default().backend(Backend::Cuda).max_memory(64 << 10);
        let mut decoder = Decoder::new(options.threads(1).devices(&[0, 1])).unwrap();
        let cases = Vec::from_iter(files_and_images().into_iter().cycle().take(40));
        decoder.decode_batch_to_device(cases.iter().map(|(file, _)| file));
        let kernels = sim.counter("kernel_launches@1");
        assert!(kernels > 0);
        sim.inject(&format!("kernel:{}@1", kernels / 2));
        let images = decoder.decode_batch_to_device(cases.iter().map(|(file, _)| file));
        assert_eq!(decoder.failed_devices().len(), 1);
        for (image, (_, right)) in images.into_iter().zip(&cases) {
            assert!(image.unwrap().to_host().unwrap() == *right);
        }
    });
}

#[test]
fn a_gpu_that_fails_while_encoding_loses_no_image() {
    with_two_gpus(|sim| {
        let images = Vec::from_iter(files_and_images().into_iter().map(|it| it.1).cycle().take(20));
        let encode = |options: EncoderOptions| {
            let mut encoder = Encoder::new(options.max_memory(11 << 10)).unwrap();
            let files =
                encoder.encode_batch(&images).into_iter().map(|file| file.unwrap().to_vec());
            (Vec::from_iter(files), encoder.failed_devices().len())
        };
        let (right, _) = encode(EncoderOptions::default().backend(Backend::Cpu));
        sim.inject("kernel:9@0");
        assert!(
            encode(EncoderOptions::default().backend(Backend::Cuda).devices(&[0, 1])) == (right, 1)
        );
    });
}

#[test]
fn device_memory_is_worked_on_by_its_own_gpu() {
    with_two_gpus(|sim| {
        let cases = files_and_images();
        let mut on_second = Decoder::new(DecoderOptions::default().device(1)).unwrap();
        let image = on_second.decode_to_device(&cases[0].0).unwrap();
        let len = image.format().byte_len() as usize;
        // SAFETY: the image outlives the buffer, and null is the default stream.
        let mut buffer =
            unsafe { DeviceBuffer::from_raw(image.device_ptr(), len, null_mut()) }.on_device(1);
        on_both().decode_into_device(&cases[1].0, &mut buffer).unwrap();
        let encoder = |devices| Encoder::new(EncoderOptions::default().devices(devices)).unwrap();
        let file = encoder(&[0, 1]).encode(&image).unwrap();
        assert!(decoder(Backend::Cpu).decode(&file).unwrap() == cases[1].1);
        assert_eq!(sim.counter("kernel_launches@0"), 0);

        let refused = decoder(Backend::Cuda).decode_into_device(&cases[1].0, &mut buffer).map(drop);
        for error in [refused, encoder(&[0]).encode(&image).map(drop)].map(Result::unwrap_err) {
            assert!(
                error.kind() == ErrorKind::InvalidRequest && error.to_string().contains("device 1")
            );
        }
        for devices in [&[][..], &[1, 1]] {
            let error = Decoder::new(DecoderOptions::default().devices(devices)).unwrap_err();
            assert_eq!(error.kind(), ErrorKind::InvalidRequest);
        }
    });
}
