//! Runs one call's images through a backend, as a series of sub-batches.

use std::collections::VecDeque;

use super::open::{Opened, plan_all};
use crate::cpu::CpuDecoder;
use crate::cuda::{CudaDecoder, Current, DeviceImage, Pending, SLOTS};
use crate::error::Result;
use crate::image::{Image, ImagePool, PixelFormat};
use crate::plan::ImageWork;
use crate::profile::{Activity, Recorder};
use crate::workers::Workers;

/// Fewer samples than this do not fill a GPU; more than the maximum only take more memory.
const MIN_SUB_BATCH_SAMPLES: u64 = 8 << 20;
const MAX_SUB_BATCH_SAMPLES: u64 = 96 << 20;
/// About what a sample takes on the device: as a coefficient, in the levels between, and coded.
const DEVICE_BYTES_PER_SAMPLE: u64 = 7;

/// Where an image's pixels go.
pub trait Output {
    const ON_DEVICE: bool;

    fn host_bytes(&mut self) -> Option<&mut [u8]> {
        None
    }

    fn device_address(&self) -> Option<u64> {
        None
    }
}

/// The caller's device memory, and the shape of the image in it.
pub struct Foreign(pub u64, pub PixelFormat);

impl Output for Image {
    const ON_DEVICE: bool = false;

    fn host_bytes(&mut self) -> Option<&mut [u8]> {
        Some(self.as_bytes_mut())
    }
}

impl Output for DeviceImage {
    const ON_DEVICE: bool = true;

    fn device_address(&self) -> Option<u64> {
        Some(self.device_ptr())
    }
}

impl Output for Foreign {
    const ON_DEVICE: bool = true;

    fn device_address(&self) -> Option<u64> {
        Some(self.0)
    }
}

/// The GPU, for as long as one call lasts.
pub struct Gpu<'a> {
    pub decoder: &'a mut CudaDecoder,
    pub current: Current,
}

/// Makes the output of the image with this number, in host memory or on the GPU.
pub trait MakeOutput<T>: Fn(usize, PixelFormat, &mut ImagePool, Option<&Gpu>) -> Result<T> {}
impl<T, F: Fn(usize, PixelFormat, &mut ImagePool, Option<&Gpu>) -> Result<T>> MakeOutput<T> for F {}

/// One call in progress.
pub struct Batch<'a, T, F> {
    pub workers: &'a Workers,
    pub recorder: &'a mut Recorder,
    pub spare: &'a mut ImagePool,
    pub make_output: F,
    /// For each image, once it is known.
    pub results: Vec<Option<Result<T>>>,
    pub block_count: u64,
    pub payload_bytes: u64,
}

/// The images of a sub-batch that have been planned and given an output.
struct Ready<'a, T> {
    numbers: Vec<usize>,
    work: Vec<ImageWork<'a>>,
    outputs: Vec<T>,
}

type Numbered<'a> = (usize, Opened<'a>);

/// Consecutive images, until they have `samples` or more.
fn sub_batches(images: Vec<Numbered>, samples: u64) -> impl Iterator<Item = Vec<Numbered>> {
    let mut images = images.into_iter();
    std::iter::from_fn(move || {
        let (mut taken, mut total) = (Vec::new(), 0);
        while total < samples
            && let Some(image) = images.next()
        {
            total += image.1.samples();
            taken.push(image);
        }
        (!taken.is_empty()).then_some(taken)
    })
}

impl<T: Output, F: MakeOutput<T>> Batch<'_, T, F> {
    /// With `gpu`, the pixels are uploaded afterwards.
    pub fn run_on_cpu(
        &mut self,
        images: Vec<Numbered>,
        cpu: &mut CpuDecoder,
        mut gpu: Option<Gpu>,
    ) {
        for images in sub_batches(images, MAX_SUB_BATCH_SAMPLES) {
            let Ready { numbers, work, mut outputs } = self.prepare(images, gpu.as_ref());
            let Some(Gpu { decoder, current }) = &mut gpu else {
                let hosts = outputs.iter_mut().filter_map(T::host_bytes);
                let outcomes = cpu.decode(&work, hosts, self.workers, self.recorder);
                self.settle(numbers, outputs, Ok(outcomes));
                continue;
            };
            let staging =
                || work.iter().map(|work| self.spare.image(work.plan.format.clone())).collect();
            let mut staged: Vec<_> = self.recorder.host(Activity::Alloc, staging);
            let mut outcomes = cpu.decode(
                &work,
                staged.iter_mut().map(Image::as_bytes_mut),
                self.workers,
                self.recorder,
            );
            for ((image, output), outcome) in staged.into_iter().zip(&outputs).zip(&mut outcomes) {
                if let (Ok(()), Some(target)) = (&outcome, output.device_address()) {
                    let (activity, bytes) = (Activity::PayloadUpload, image.as_bytes());
                    // SAFETY: the output was made for this image.
                    *outcome = unsafe {
                        decoder.upload(0, activity, bytes, target, self.recorder, current)
                    };
                }
                self.spare.recycle(image);
            }
            self.settle(numbers, outputs, Ok(outcomes));
        }
    }

    pub fn run_on_gpu(&mut self, mut images: Vec<Numbered>, mut gpu: Gpu, max_memory: u64) {
        images.retain(|(number, image)| {
            let fits =
                image.limits.add_memory(image.samples().saturating_mul(DEVICE_BYTES_PER_SAMPLE));
            fits.map_err(|error| self.results[*number] = Some(Err(error))).is_ok()
        });
        let total: u64 = images.iter().map(|(_, image)| image.samples()).sum();
        let memory = max_memory.min(gpu.decoder.memory_bytes() / 2);
        let affordable = memory / (2 * SLOTS as u64 * DEVICE_BYTES_PER_SAMPLE);
        let samples =
            total.div_ceil(SLOTS as u64).clamp(MIN_SUB_BATCH_SAMPLES, MAX_SUB_BATCH_SAMPLES);

        let mut under_way = VecDeque::with_capacity(SLOTS);
        let mut slot = 0;
        for images in sub_batches(images, samples.min(affordable).max(1)) {
            let Ready { numbers, work, outputs } = self.prepare(images, Some(&gpu));
            if work.is_empty() {
                continue;
            }
            if under_way.len() == SLOTS
                && let Some(oldest) = under_way.pop_front()
            {
                self.collect(oldest, &mut gpu);
            }
            let targets: Option<Vec<_>> = outputs.iter().map(T::device_address).collect();
            // SAFETY: the outputs were made for these images, and are kept until they are collected.
            match unsafe {
                gpu.decoder.submit(
                    slot,
                    &work,
                    targets.as_deref(),
                    self.workers,
                    self.recorder,
                    &gpu.current,
                )
            } {
                Ok(pending) => {
                    under_way.push_back((pending, numbers, outputs));
                    slot = (slot + 1) % SLOTS;
                }
                Err(error) => self.settle(numbers, outputs, Err(error)),
            }
            self.recorder.host(Activity::Alloc, || drop(work));
        }
        under_way.into_iter().for_each(|sub_batch| self.collect(sub_batch, &mut gpu));
    }

    fn prepare<'f>(&mut self, images: Vec<Numbered<'f>>, gpu: Option<&Gpu>) -> Ready<'f, T> {
        let (numbers, images): (Vec<_>, Vec<_>) = images.into_iter().unzip();
        let planned = plan_all(images, self.workers, self.recorder);
        let mut ready = Ready { numbers: Vec::new(), work: Vec::new(), outputs: Vec::new() };
        self.recorder.host(Activity::Alloc, || {
            for (number, work) in numbers.into_iter().zip(planned) {
                let mut output = |work: &ImageWork| {
                    (self.make_output)(number, work.plan.format.clone(), self.spare, gpu)
                };
                match work.and_then(|work| Ok((output(&work)?, work))) {
                    Ok((output, work)) => {
                        self.block_count +=
                            work.tiles.iter().map(|tile| tile.block_count as u64).sum::<u64>();
                        self.payload_bytes +=
                            work.tiles.iter().map(|tile| tile.payload_bytes).sum::<u64>();
                        ready.numbers.push(number);
                        ready.work.push(work);
                        ready.outputs.push(output);
                    }
                    Err(error) => self.results[number] = Some(Err(error)),
                }
            }
        });
        ready
    }

    fn collect(
        &mut self,
        (pending, numbers, mut outputs): (Pending, Vec<usize>, Vec<T>),
        gpu: &mut Gpu,
    ) {
        let hosts = outputs.iter_mut().filter_map(T::host_bytes);
        let outcomes =
            gpu.decoder.finish(pending, hosts, self.workers, self.recorder, &gpu.current);
        self.settle(numbers, outputs, outcomes);
    }

    fn settle(&mut self, numbers: Vec<usize>, outputs: Vec<T>, outcomes: Result<Vec<Result<()>>>) {
        let outcomes = outcomes.unwrap_or_else(|error| vec![Err(error); numbers.len()]);
        for ((number, output), outcome) in numbers.into_iter().zip(outputs).zip(outcomes) {
            self.results[number] = Some(outcome.map(|()| output));
        }
    }
}
