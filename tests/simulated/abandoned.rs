//! What is kept alive when a call gives up on work that is still queued on the GPU.

use std::ptr::null_mut;
use std::sync::Arc;
use std::time::Duration;

use htscope::{
    Backend, Cancellation, DeviceBuffer, DeviceImage, Encoder, EncoderOptions, ErrorKind, Layout,
    PinnedBuffer, PixelFormat, Pixels,
};

use crate::sim::Sim;
use crate::support::cases::named;
use crate::support::{decoder, read};

const IN_USE: &str = "still in use";

/// It cancels only once work has been queued, however slow the machine is.
fn after_a_launch(sim: &Sim) -> Option<Cancellation> {
    let launches = sim.counter("cuGraphLaunch");
    Some(Cancellation::when(move || Sim::read_counter("cuGraphLaunch") > launches))
}

fn buffer_in(image: &DeviceImage) -> DeviceBuffer {
    // SAFETY: the tests keep the image until the GPU is idle, and null is the default stream.
    unsafe {
        DeviceBuffer::from_raw(image.device_ptr(), image.format().byte_len() as usize, null_mut())
    }
}

#[test]
fn an_owner_is_kept_until_the_work_ends_and_raw_memory_is_said_to_be_in_use() {
    let Some(sim) = Sim::acquire() else { return };
    let (file, mut decoder) = (read(&named("size-17x15")), decoder(Backend::Cuda));
    let images =
        Result::<Vec<_>, _>::from_iter(decoder.decode_batch_to_device([&file; 2])).unwrap();
    let owner = Arc::new(());
    let mut buffers = [buffer_in(&images[0]).kept_by(owner.clone()), buffer_in(&images[1])];
    sim.inject("hang");
    decoder.set_cancellation(after_a_launch(&sim));
    let results = decoder.decode_batch_into_device([&file; 2].into_iter().zip(&mut buffers));
    let errors = Vec::from_iter(results.into_iter().map(Result::unwrap_err));
    assert!(errors.iter().all(|error| error.kind() == ErrorKind::Cancelled), "{errors:?}");
    assert_eq!(
        Vec::from_iter(errors.iter().map(|it| it.to_string().contains(IN_USE))),
        [false, true]
    );
    drop(buffers);
    assert_eq!(Arc::strong_count(&owner), 2);

    sim.clear_faults();
    decoder.set_cancellation(None);
    decoder.decode(&file).unwrap();
    assert_eq!(Arc::strong_count(&owner), 1);
}

#[test]
fn pinned_input_is_kept_until_its_upload_has_ended() {
    let Some(sim) = Sim::acquire() else { return };
    let format = PixelFormat::new(1024, 512, 1, 8, false, Layout::Planar);
    let pixels = PinnedBuffer::new(0, format.byte_len() as usize).unwrap();
    let mut encoder = Encoder::new(EncoderOptions::default().backend(Backend::Cuda)).unwrap();
    sim.inject("hang");
    encoder.set_cancellation(after_a_launch(&sim));
    let error = encoder.encode(Pixels::owning(format, pixels).unwrap()).unwrap_err();
    assert_eq!((error.kind(), sim.counter("freed_while_in_use")), (ErrorKind::Cancelled, 0));
    sim.clear_faults();
}

#[test]
fn pixels_to_encode_are_kept_likewise() {
    let Some(sim) = Sim::acquire() else { return };
    let image = decoder(Backend::Cuda).decode_to_device(&read(&named("size-17x15"))).unwrap();
    let mut encoder = Encoder::new(EncoderOptions::default().backend(Backend::Cuda)).unwrap();
    let (right, owner) = (encoder.encode(&image).unwrap().to_vec(), Arc::new(()));
    let buffers = [buffer_in(&image).kept_by(owner.clone()), buffer_in(&image)];
    sim.inject("hang");
    encoder.set_cancellation(after_a_launch(&sim));
    let pixels = buffers.iter().map(|it| Pixels::on_device(image.format().clone(), it).unwrap());
    let in_use = encoder
        .encode_batch(pixels)
        .into_iter()
        .map(|it| it.unwrap_err().to_string().contains(IN_USE));
    assert_eq!(Vec::from_iter(in_use), [false, true]);
    drop(buffers);
    assert_eq!(Arc::strong_count(&owner), 2);

    sim.clear_faults();
    encoder.set_cancellation(None);
    assert!(encoder.encode(&image).unwrap()[..] == right[..]);
    assert_eq!(Arc::strong_count(&owner), 1);
}

#[test]
fn a_codec_that_is_dropped_frees_nothing_before_its_work_ends() {
    let Some(sim) = Sim::acquire() else { return };
    let file = read(&named("size-17x15"));
    decoder(Backend::Cuda).decode_to_device(&file).unwrap();
    let (before, freed) = (sim.live_objects(), sim.counter("freed_while_in_use"));
    let mut decoder = decoder(Backend::Cuda);
    sim.inject("hang");
    decoder.set_cancellation(after_a_launch(&sim));
    assert_eq!(decoder.decode_to_device(&file).unwrap_err().kind(), ErrorKind::Cancelled);
    let during = sim.live_objects();
    drop(decoder);
    assert_eq!(sim.live_objects(), during);

    sim.clear_faults();
    let is_all_freed = (0..3000).any(|_| {
        std::thread::sleep(Duration::from_millis(10));
        sim.live_objects() == before
    });
    assert!(is_all_freed, "{:?}", sim.live_objects());
    assert_eq!(sim.counter("freed_while_in_use"), freed);
}
