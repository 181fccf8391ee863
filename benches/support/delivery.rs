//! The part of the `workloads` bench that brings a GPU's pixels to the host.

use std::sync::Mutex;

use htscope::{Backend, Decoder, PinnedBuffer};

use crate::{Outcome, Workload, microseconds_per_image};

/// Several threads call, so that while one copies its pixels to the host, the others decode.
const CALLERS: usize = 4;

impl Workload {
    pub fn deliver(&self, is_pinned: bool) -> Outcome<()> {
        for (mode, images, batch) in self.modes() {
            let wall = match is_pinned {
                true => self.decode_to_pinned(images, batch.min(CALLERS))?,
                false => self.decode_to_images(Backend::Cuda, images, batch)?,
            };
            println!("workload={} backend=cuda mode={mode} decode_us={wall:.1}", self.name);
        }
        Ok(())
    }

    /// As in the nvJPEG2000 bench, each calling thread has its own decoder and a pinned buffer for one
    /// image.
    fn decode_to_pinned(&self, images: usize, callers: usize) -> Outcome<f64> {
        let (files, bytes) = (self.pinned_files()?, self.expected[0].as_bytes().len());
        let caller = |_| Ok((self.decoder(Backend::Cuda, false)?, PinnedBuffer::new(0, bytes)?, 0));
        let mut callers: Vec<_> = (0..callers).map(caller).collect::<Outcome<_>>()?;
        let run = |callers: &mut Vec<(Decoder, PinnedBuffer, usize)>| {
            let numbers = Mutex::new(0..images);
            let next = || numbers.lock().ok()?.next();
            let work = |(decoder, pixels, last): &mut (Decoder, PinnedBuffer, usize)| {
                while let Some(number) = next() {
                    decoder.decode_to_device(&files[number % files.len()][..])?.copy_to(pixels)?;
                    *last = number;
                }
                htscope::Result::Ok(())
            };
            std::thread::scope(|scope| {
                let threads = Vec::from_iter(callers.iter_mut().map(|it| scope.spawn(|| work(it))));
                threads.into_iter().try_for_each(|it| Ok(it.join().map_err(|_| "a panic")??))
            })
        };
        microseconds_per_image(&mut callers, images, run, |callers, (), _| {
            let is_right = |(_, pixels, last): &(_, PinnedBuffer, usize)| {
                pixels[..] == *self.expected[last % self.files.len()].as_bytes()
            };
            if callers.iter().all(is_right) { Ok(()) } else { Err("wrong pixels".into()) }
        })
    }
}
