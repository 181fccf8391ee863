//! Runs one call's images through a backend, as a series of sub-batches.

use std::collections::VecDeque;

use super::open::{Numbered, Planned, open_all, plan_all};
use super::options::{Backend, DecoderOptions, Request};
use super::output::{Gpu, MakeOutput, Output};
use super::progress::Progress;
use super::sub_batches::{Cost, MAX_SAMPLES, cut, cut_for_gpu};
use crate::backend::cpu::{self, CpuDecoder};
use crate::backend::gpu::cuda::{Pending, SLOTS};
use crate::error::{Error, ErrorKind, Remedy, Result, Setting};
use crate::image::{Image, ImagePool};
use crate::plan::ImageWork;
use crate::profile::{Activity, Recorder};
use crate::runtime::Workers;

/// Nothing overlaps the last sub-batch, so many small images go in more than there are slots.
const IMAGES_PER_SUB_BATCH: usize = 170;
/// About what a sample takes on the device: as a coefficient, in the levels between, and coded.
const DEVICE_BYTES_PER_SAMPLE: u64 = 7;
const HOST_BYTES_PER_SAMPLE: u64 = 2;

/// One call in progress.
pub struct Batch<'a, T, F> {
    options: &'a DecoderOptions,
    workers: &'a Workers,
    cpu: &'a mut CpuDecoder,
    pub recorder: &'a mut Recorder,
    spare: &'a mut ImagePool,
    make_output: F,
    pub progress: Progress<T>,
    /// Whether each block is decoded on trial first, and left out if it fails.
    screens_blocks: bool,
}

/// The images of a sub-batch that have been planned and given an output.
struct Ready<'a, T> {
    numbers: Vec<usize>,
    work: Vec<ImageWork<'a>>,
    outputs: Vec<T>,
}

impl<'a, T> Ready<'a, T> {
    fn with_capacity(images: usize) -> Self {
        let (numbers, work) = (Vec::with_capacity(images), Vec::with_capacity(images));
        Self { numbers, work, outputs: Vec::with_capacity(images) }
    }

    fn push(&mut self, number: usize, work: ImageWork<'a>, output: T) {
        self.numbers.push(number);
        self.work.push(work);
        self.outputs.push(output);
    }

    fn split_off_half(&mut self) -> Self {
        let half = self.work.len() / 2;
        let (numbers, work) = (self.numbers.split_off(half), self.work.split_off(half));
        Self { numbers, work, outputs: self.outputs.split_off(half) }
    }
}

fn cost(bytes_per_sample: u64) -> impl Fn(&Numbered) -> Cost {
    move |(_, image)| {
        let samples = image.samples();
        Cost {
            samples,
            bytes: samples.saturating_mul(bytes_per_sample).saturating_add(image.index_bytes),
        }
    }
}

impl<'a, T: Output, F: MakeOutput<T>> Batch<'a, T, F> {
    pub fn new(
        options: &'a DecoderOptions,
        workers: &'a Workers,
        cpu: &'a mut CpuDecoder,
        recorder: &'a mut Recorder,
        spare: &'a mut ImagePool,
        make_output: F,
        progress: Progress<T>,
    ) -> Self {
        Self {
            options,
            workers,
            cpu,
            recorder,
            spare,
            make_output,
            progress,
            screens_blocks: false,
        }
    }

    /// `gpu` is there if the work or its outputs are on the device.
    pub fn run(
        &mut self,
        requests: &[Request],
        images: Vec<Numbered>,
        on_gpu: bool,
        mut gpu: Option<&mut Gpu>,
    ) {
        self.run_once(images, on_gpu, gpu.as_deref_mut());
        if !self.options.allow_partial {
            return;
        }
        // A backend names only an image's first faulty block, and leaves its pixels undefined.
        let numbers = self.progress.with_faulty_blocks();
        if !numbers.is_empty() {
            let again: Vec<_> = numbers.iter().map(|&number| requests[number]).collect();
            let opened = open_all(&again, self.options, self.workers, self.recorder);
            let images = self.progress.admit(numbers.into_iter().zip(opened));
            self.screens_blocks = true;
            self.run_once(images, on_gpu, gpu);
        }
    }

    fn run_once(&mut self, mut images: Vec<Numbered>, on_gpu: bool, mut gpu: Option<&mut Gpu>) {
        let mut classic = Ready::with_capacity(0);
        if let Some(gpu) = gpu.as_mut().filter(|_| on_gpu) {
            let may_move = self.options.common.backend == Backend::Auto;
            let for_cpu =
                images.extract_if(.., |(_, image)| may_move && image.announces_classic).collect();
            let for_gpu = std::mem::replace(&mut images, for_cpu);
            self.run_on_gpu(for_gpu, gpu, &mut classic);
        }
        let mut gpu = gpu.filter(|_| T::ON_DEVICE);
        self.run_on_cpu(classic, gpu.as_deref_mut());
        let memory = self.options.common.max_memory;
        for images in cut(images, MAX_SAMPLES, memory, cost(HOST_BYTES_PER_SAMPLE)) {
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
        self.progress.ran_on_cpu += work.len();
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
                // SAFETY: the output was made for this image.
                *outcome = unsafe {
                    decoder.upload_pixels(image.as_bytes(), target, self.recorder, current)
                };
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
            fits.map_err(|error| self.progress.settle(*number, Err(error))).is_ok()
        });
        let count = SLOTS.max(images.len() / IMAGES_PER_SUB_BATCH);
        let (budget, memory) = (self.options.common.max_memory, gpu.decoder.memory_bytes());
        let mut under_way = VecDeque::with_capacity(SLOTS);
        let mut slot = 0;
        for images in cut_for_gpu(images, count, budget, memory, cost(DEVICE_BYTES_PER_SAMPLE)) {
            let mut waiting = vec![self.prepare(images, Some(gpu), Some(classic))];
            self.progress.ran_on_gpu += waiting[0].work.len();
            while let Some(mut ready) = waiting.pop().filter(|ready| !ready.work.is_empty()) {
                if under_way.len() == SLOTS
                    && let Some(oldest) = under_way.pop_front()
                {
                    self.collect(oldest, gpu);
                }
                let targets: Option<Vec<_>> = ready.outputs.iter().map(T::device_address).collect();
                let (Gpu { decoder, current }, targets) = (&mut *gpu, targets.as_deref());
                // SAFETY: the outputs were made for these images, and are kept until collected.
                match unsafe {
                    decoder.submit(slot, &ready.work, targets, self.workers, self.recorder, current)
                } {
                    Ok(pending) => {
                        under_way.push_back((pending, ready.numbers, ready.outputs));
                        slot = (slot + 1) % SLOTS;
                        self.workers.discard(Vec::from_iter(
                            ready.work.into_iter().map(|work| (work.plan, work.tiles)),
                        ));
                    }
                    // Other users of the device can leave less of its memory than was counted on.
                    Err(error) if error.kind() == ErrorKind::Limit && ready.work.len() > 1 => {
                        waiting.extend([ready.split_off_half(), ready]);
                    }
                    Err(error) => self.settle(ready.numbers, ready.outputs, Err(error)),
                }
            }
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
        let mut planned = plan_all(images, self.workers, self.recorder);
        if self.screens_blocks {
            for work in planned.iter_mut().flat_map(|image| &mut image.work) {
                cpu::drop_faulty_blocks(work, self.workers, self.recorder);
            }
        }
        let mut ready = Ready::with_capacity(planned.len());
        self.recorder.host(Activity::Alloc, || {
            for Planned { number, stream, work } in planned {
                self.progress.keep_stream(number, stream);
                let added = work.and_then(|work| {
                    let has_classic = work.tiles.iter().any(|tile| tile.has_classic);
                    if has_classic && self.options.common.backend == Backend::Cuda {
                        let feature = "JPEG 2000 Part 1 (classic) code-blocks on CUDA";
                        let remedy = Remedy::new(("use ", Setting::Backend.choice("auto")))
                            .or(("use ", Setting::Backend.choice("cpu")));
                        return Err(Error::unsupported(feature, remedy));
                    }
                    let format = work.plan.format.clone();
                    let output = (self.make_output)(number, format, self.spare, gpu)?;
                    self.progress.note_planned(number, &work);
                    let list = classic.as_deref_mut().filter(|_| has_classic);
                    list.unwrap_or(&mut ready).push(number, work, output);
                    Ok(())
                });
                added.unwrap_or_else(|error| self.progress.settle(number, Err(error)));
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
            self.progress.settle(number, outcome.map(|()| output));
        }
    }
}
