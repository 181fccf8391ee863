//! Runs a group's windows on the threads, and puts its files together.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use super::task::{Context, ImageState, ThreadState, subbands_len};
use super::windows::{self, Window};
use crate::backend::cpu::grid::Shared;
use crate::backend::cpu::routines::Routines;
use crate::backend::cpu::scratch::{Scratch, grow_states};
use crate::backend::{Coded, EncodeLane, Session, Workspace};
use crate::codestream::{Assembly, CodedBlock};
use crate::error::Result;
use crate::image::Encoded;
use crate::memory;
use crate::plan::{EncodeFault, EncodeWork, Goal, HISTOGRAM_BINS, Histogram};
use crate::profile::{Activity, Recorder};

/// With less work than this for each thread, waking the threads costs more than they save.
const SAMPLES_PER_THREAD: u64 = 1 << 15;
const COPY_BYTES: usize = 256 << 10;

/// The CPU backend, with the working memory that it keeps between calls.
pub struct CpuEncoder {
    routines: &'static Routines,
    refine: bool,
    /// The low-pass planes that a level reads, and those that it writes.
    lower: [Scratch<u32>; 2],
    slots: [Slot; 2],
}

#[derive(Default)]
struct Slot {
    threads: Vec<ThreadState>,
    windows: Vec<Window>,
    /// The subbands of each window, if they are kept.
    kept: Scratch<u32>,
    images: Vec<ImageState>,
    blocks: Vec<CodedBlock>,
    /// For each block, the thread that coded it and the block's offset in that thread's bytes.
    sources: Vec<(usize, usize)>,
}

impl CpuEncoder {
    pub fn new(refine: bool) -> Self {
        Self {
            routines: Routines::best(),
            refine,
            lower: Default::default(),
            slots: Default::default(),
        }
    }
}

fn threads_for<'a>(windows: &[Window], threads: &'a mut [ThreadState]) -> &'a mut [ThreadState] {
    let samples: u64 =
        windows.iter().map(|window| window.area.area() * window.components.len() as u64).sum();
    let count = threads.len().min(1 + (samples / SAMPLES_PER_THREAD) as usize);
    &mut threads[..count]
}

fn note_fused_stages(work: &[EncodeWork], recorder: &mut Recorder) {
    recorder.fused(Activity::HtEncode);
    for work in work {
        let stages = [
            (work.params.tile.colour_transform, Activity::Mct),
            (work.levels() > 0, Activity::Dwt),
            (!work.is_reversible(), Activity::Quantize),
        ];
        stages.into_iter().filter(|&(runs, _)| runs).for_each(|(_, stage)| recorder.fused(stage));
    }
}

impl Slot {
    fn forget_blocks(&mut self) {
        for ThreadState { coder, .. } in &mut self.threads {
            coder.bytes.clear();
            coder.coded.clear();
        }
    }
}

impl EncodeLane for CpuEncoder {
    fn start(
        &mut self,
        space: Workspace,
        work: &[EncodeWork],
        goal: Goal,
        session: &mut Session,
    ) -> Result<()> {
        let (Session { workers, recorder }, slot) = (session, &mut self.slots[space as usize]);
        let (levels, lower_samples) = recorder.host(Activity::Plan, || windows::plan(work))?;
        recorder.host(Activity::Alloc, || {
            let most = levels.iter().map(Vec::len).max().unwrap_or(0).clamp(1, workers.count());
            grow_states(&mut slot.threads, most)?;
            for (planes, length) in self.lower.iter_mut().zip(lower_samples) {
                planes.at_least(length)?;
            }
            if goal == Goal::Measure {
                slot.kept.at_least(levels.iter().flatten().map(subbands_len).sum())?;
            }
            slot.forget_blocks();
            let (bins, mut end) = (if goal == Goal::Measure { HISTOGRAM_BINS } else { 0 }, 0);
            slot.images.clear();
            slot.images.extend(work.iter().map(|work| {
                end += work.block_count();
                let histogram = (0..bins).map(|_| AtomicU32::new(0)).collect();
                ImageState {
                    blocks: end - work.block_count()..end,
                    bytes: 0.into(),
                    fault: 0.into(),
                    histogram,
                }
            }));
            Ok(())
        })?;
        note_fused_stages(work, recorder);

        let (images, shortage) = (&slot.images, &OnceLock::new());
        let context =
            Context { routines: self.routines, refine: self.refine, work, images, shortage };
        let ([mut written, mut read], mut kept) = (self.lower.each_mut(), &mut slot.kept[..]);
        recorder.region(|region| {
            for level in &levels {
                let mut keep = |window| {
                    (goal == Goal::Measure)
                        .then(|| kept.split_off_mut(..subbands_len(window)))
                        .flatten()
                };
                let (tasks, output) =
                    (level.iter().map(|window| (window, keep(window))), Shared::new(written));
                workers.run(
                    region,
                    threads_for(level, &mut slot.threads),
                    tasks,
                    |(window, kept), state, laps| {
                        if !workers.is_cancelled() {
                            context.run(window, read, output, kept, state, laps);
                        }
                    },
                );
                std::mem::swap(&mut written, &mut read);
            }
        });
        slot.windows.clear();
        levels.iter().try_for_each(|level| memory::append(&mut slot.windows, level))?;
        shortage.get().cloned().map_or_else(|| workers.go_on(), Err)
    }

    fn histograms(&mut self, space: Workspace, _: &mut Session) -> Result<Vec<Histogram>> {
        let histogram =
            |image: &ImageState| std::array::from_fn(|bin| image.histogram[bin].load(Relaxed));
        Ok(self.slots[space as usize].images.iter().map(histogram).collect())
    }

    fn recode(
        &mut self,
        space: Workspace,
        work: &[EncodeWork],
        Session { workers, recorder }: &mut Session,
    ) -> Result<()> {
        let slot = &mut self.slots[space as usize];
        slot.forget_blocks();
        let (images, shortage) = (&slot.images, &OnceLock::new());
        let context =
            Context { routines: self.routines, refine: self.refine, work, images, shortage };
        let mut kept = &slot.kept[..];
        let tasks = slot
            .windows
            .iter()
            .map(|window| (window, kept.split_off(..subbands_len(window)).unwrap_or_default()));
        recorder.region(|region| {
            workers.run(
                region,
                threads_for(&slot.windows, &mut slot.threads),
                tasks,
                |(window, subbands), state, laps| {
                    if !workers.is_cancelled() {
                        laps.dispatched(Activity::Quantize);
                        context.code(window, subbands, &mut state.coder, laps);
                    }
                },
            );
        });
        shortage.get().cloned().map_or_else(|| workers.go_on(), Err)
    }

    fn coded(&mut self, space: Workspace, session: &mut Session) -> Result<Coded<'_>> {
        let Slot { threads, images, blocks, sources, .. } = &mut self.slots[space as usize];
        session.recorder.host(Activity::Packetize, || {
            let count = images.last().map_or(0, |image| image.blocks.end);
            memory::refill(blocks, CodedBlock::default(), count)?;
            memory::refill(sources, (0, 0), count)?;
            for (thread, state) in threads.iter().enumerate() {
                let mut place = 0;
                for &(number, block) in &state.coder.coded {
                    (blocks[number], sources[number]) = (block, (thread, place));
                    place += block.bytes();
                }
            }
            Ok(())
        })?;
        Ok(Coded {
            blocks,
            faults: images
                .iter()
                .map(|image| EncodeFault::from_code(image.fault.load(Relaxed)))
                .collect(),
        })
    }

    fn assemble(&mut self, _: Workspace, _: &[Option<Assembly>], _: &mut Session) -> Result<()> {
        Ok(())
    }

    fn finish(
        &mut self,
        space: Workspace,
        files: Vec<Option<Assembly>>,
        session: &mut Session,
    ) -> Result<Vec<Encoded>> {
        let (Session { workers, recorder }, slot) = (session, &self.slots[space as usize]);
        let files: Vec<_> = files
            .iter()
            .zip(&slot.images)
            .filter_map(|(file, image)| Some((file.as_ref()?, image)))
            .collect();
        let (mut outputs, mut copies) = (Vec::new(), Vec::new());
        recorder.host(Activity::Alloc, || {
            memory::reserve(&mut copies, slot.blocks.len())?;
            files
                .iter()
                .try_for_each(|(file, _)| memory::push(&mut outputs, memory::zeroed(file.len)?))
        })?;
        recorder.host(Activity::Packetize, || {
            for (&(file, image), output) in files.iter().zip(&mut outputs) {
                file.write_headers(output);
                let output = Shared::new(output);
                for (number, place) in image.blocks.clone().zip(file.block_places()) {
                    let ((thread, start), length) =
                        (slot.sources[number], slot.blocks[number].bytes());
                    copies.extend((length > 0).then(|| {
                        (&slot.threads[thread].coder.bytes[start..][..length], output, place)
                    }));
                }
            }
        });
        let tasks = 1 + files.iter().map(|(file, _)| file.len).sum::<usize>() / COPY_BYTES;
        recorder.region(|region| {
            workers.run(
                region,
                &mut vec![(); tasks],
                copies.chunks(copies.len() / tasks + 1),
                |copies, (), laps| {
                    laps.dispatched(Activity::Packetize);
                    for &(bytes, output, place) in copies {
                        // SAFETY: each block has its own place in its file.
                        unsafe { output.slice(place..place + bytes.len()) }.copy_from_slice(bytes);
                    }
                    laps.lap(Activity::Packetize);
                },
            );
        });
        let encoded = |output: Vec<u8>| {
            let range = 0..output.len();
            Encoded::new(Arc::new(output), range)
        };
        Ok(outputs.into_iter().map(encoded).collect())
    }
}
