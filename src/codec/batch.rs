//! Runs one call's images through a backend, as a series of sub-batches.

use std::collections::VecDeque;

use super::open::{Opened, plan_all};
use super::options::{Backend, DecoderOptions};
use crate::cpu::CpuDecoder;
use crate::cuda::{CudaDecoder, Current, DeviceImage, Pending, SLOTS};
use crate::error::{Error, Result};
use crate::image::{Image, ImagePool, PixelFormat};
use crate::plan::ImageWork;
use crate::profile::{Activity, Recorder};
use crate::workers::Workers;

/// Fewer samples than this do not fill a GPU; more than the maximum only take more memory.
const MIN_SUB_BATCH_SAMPLES: u64 = 8 << 20;
const MAX_SUB_BATCH_SAMPLES: u64 = 96 << 20;
/// About what a sample takes on the device: as a coefficient, in the levels between, and coded.
const DEVICE_BYTES_PER_SAMPLE: u64 = 7;
/// About what it takes on the host at most: as a pixel, and as a share of the smallest blocks.
const HOST_BYTES_PER_SAMPLE: u64 = 10;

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
    pub options: &'a DecoderOptions,
    pub workers: &'a Workers,
    pub cpu: &'a mut CpuDecoder,
    pub recorder: &'a mut Recorder,
    pub spare: &'a mut ImagePool,
    pub make_output: F,
    /// For each image, once it is known.
    pub results: Vec<Option<Result<T>>>,
    pub block_count: u64,
    pub payload_bytes: u64,
    /// The images that each backend has been given.
    pub ran_on_cpu: usize,
    pub ran_on_gpu: usize,
}

/// The images of a sub-batch that have been planned and given an output.
struct Ready<'a, T> {
    numbers: Vec<usize>,
    work: Vec<ImageWork<'a>>,
    outputs: Vec<T>,
}

impl<'a, T> Ready<'a, T> {
    fn new() -> Self {
        Self { numbers: Vec::new(), work: Vec::new(), outputs: Vec::new() }
    }

    fn push(&mut self, number: usize, work: ImageWork<'a>, output: T) {
        self.numbers.push(number);
        self.work.push(work);
        self.outputs.push(output);
    }
}

type Numbered<'a> = (usize, Opened<'a>);

/// Consecutive images, until they have `enough` samples. Only one alone can have over `most`.
fn sub_batches(
    images: Vec<Numbered>,
    enough: u64,
    most: u64,
) -> impl Iterator<Item = Vec<Numbered>> {
    let mut images = images.into_iter().peekable();
    std::iter::from_fn(move || {
        let mut taken = vec![images.next()?];
        let mut total = taken[0].1.samples();
        while total < enough
            && let Some(image) = images.next_if(|(_, image)| total + image.samples() <= most)
        {
            total += image.1.samples();
            taken.push(image);
        }
        Some(taken)
    })
}

impl<T: Output, F: MakeOutput<T>> Batch<'_, T, F> {
    /// `gpu` is there if the work or its outputs are on the device.
    pub fn run(&mut self, mut images: Vec<Numbered>, on_gpu: bool, mut gpu: Option<&mut Gpu>) {
        let mut classic = Ready::new();
        if let Some(gpu) = gpu.as_mut().filter(|_| on_gpu) {
            let may_move = self.options.backend == Backend::Auto;
            let for_gpu;
            (images, for_gpu) =
                images.into_iter().partition(|(_, image)| may_move && image.announces_classic());
            self.run_on_gpu(for_gpu, gpu, &mut classic);
        }
        let mut gpu = gpu.filter(|_| T::ON_DEVICE);
        self.run_on_cpu(classic, gpu.as_deref_mut());
        let affordable = self.options.max_memory / HOST_BYTES_PER_SAMPLE;
        for images in sub_batches(images, MAX_SUB_BATCH_SAMPLES, affordable) {
            let ready = self.prepare(images, gpu.as_deref(), None);
            self.run_on_cpu(ready, gpu.as_deref_mut());
        }
    }

    /// With `gpu`, the pixels are uploaded afterwards.
    fn run_on_cpu(
        &mut self,
        Ready { numbers, work, mut outputs }: Ready<T>,
        gpu: Option<&mut Gpu>,
    ) {
        if work.is_empty() {
            return;
        }
        self.ran_on_cpu += work.len();
        let Some(Gpu { decoder, current }) = gpu else {
            let hosts = outputs.iter_mut().filter_map(T::host_bytes);
            let outcomes = self.cpu.decode(&work, hosts, self.workers, self.recorder);
            return self.settle(numbers, outputs, Ok(outcomes));
        };
        let staging =
            || work.iter().map(|work| self.spare.image(work.plan.format.clone())).collect();
        let mut staged: Vec<_> = self.recorder.host(Activity::Alloc, staging);
        let hosts = staged.iter_mut().map(Image::as_bytes_mut);
        let mut outcomes = self.cpu.decode(&work, hosts, self.workers, self.recorder);
        for ((image, output), outcome) in staged.into_iter().zip(&outputs).zip(&mut outcomes) {
            if let (Ok(()), Some(target)) = (&outcome, output.device_address()) {
                let (activity, bytes) = (Activity::PayloadUpload, image.as_bytes());
                // SAFETY: the output was made for this image.
                *outcome =
                    unsafe { decoder.upload(0, activity, bytes, target, self.recorder, current) };
            }
            self.spare.recycle(image);
        }
        self.settle(numbers, outputs, Ok(outcomes));
    }

    /// Images that turn out to have Part 1 blocks are left in `classic`, or refused.
    fn run_on_gpu<'f>(
        &mut self,
        mut images: Vec<Numbered<'f>>,
        gpu: &mut Gpu,
        classic: &mut Ready<'f, T>,
    ) {
        images.retain(|(number, image)| {
            let fits =
                image.limits.add_memory(image.samples().saturating_mul(DEVICE_BYTES_PER_SAMPLE));
            fits.map_err(|error| self.results[*number] = Some(Err(error))).is_ok()
        });
        let total: u64 = images.iter().map(|(_, image)| image.samples()).sum();
        let memory = self.options.max_memory.min(gpu.decoder.memory_bytes() / 2);
        let affordable = memory / (2 * SLOTS as u64 * DEVICE_BYTES_PER_SAMPLE);
        let samples =
            total.div_ceil(SLOTS as u64).clamp(MIN_SUB_BATCH_SAMPLES, MAX_SUB_BATCH_SAMPLES);

        let mut under_way = VecDeque::with_capacity(SLOTS);
        let mut slot = 0;
        for images in sub_batches(images, samples, affordable) {
            let Ready { numbers, work, outputs } = self.prepare(images, Some(gpu), Some(classic));
            self.ran_on_gpu += work.len();
            if work.is_empty() {
                continue;
            }
            if under_way.len() == SLOTS
                && let Some(oldest) = under_way.pop_front()
            {
                self.collect(oldest, gpu);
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
        under_way.into_iter().for_each(|sub_batch| self.collect(sub_batch, gpu));
    }

    /// `classic` is given for work that is meant for the GPU.
    fn prepare<'f>(
        &mut self,
        images: Vec<Numbered<'f>>,
        gpu: Option<&Gpu>,
        mut classic: Option<&mut Ready<'f, T>>,
    ) -> Ready<'f, T> {
        let (numbers, images): (Vec<_>, Vec<_>) = images.into_iter().unzip();
        let planned = plan_all(images, self.workers, self.recorder);
        let mut ready = Ready::new();
        self.recorder.host(Activity::Alloc, || {
            for (number, work) in numbers.into_iter().zip(planned) {
                let added = work.and_then(|work| {
                    let has_classic = work.tiles.iter().any(|tile| tile.has_classic);
                    if has_classic && self.options.backend == Backend::Cuda {
                        let feature = "JPEG 2000 Part 1 (classic) code-blocks on CUDA";
                        return Err(Error::unsupported(feature, "use --backend auto or cpu"));
                    }
                    let format = work.plan.format.clone();
                    let output = (self.make_output)(number, format, self.spare, gpu)?;
                    for tile in &work.tiles {
                        self.block_count += tile.block_count as u64;
                        self.payload_bytes += tile.payload_bytes;
                    }
                    let list = classic.as_deref_mut().filter(|_| has_classic);
                    list.unwrap_or(&mut ready).push(number, work, output);
                    Ok(())
                });
                self.results[number] = added.err().map(Err);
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
