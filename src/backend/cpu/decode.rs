//! Shares out a batch's tiles, blocks and windows among the threads.

use std::sync::{Mutex, OnceLock, PoisonError};

use super::classic::ClassicDecoder;
use super::grid::{BlockRows, Readable, Ring, Shared};
use super::ht::{BlockContext, BlockDecoder, Failure};
use super::routines::Routines;
use super::scratch::{Scratch, grow_states};
use super::strips::{Block, STRIP_UNIT, Schedule};
use super::synthesis::{Group, Synthesiser};
use crate::codestream::{Rect, Wavelet};
use crate::error::{Error, Result};
use crate::image::SampleWidth;
use crate::memory;
use crate::plan::{BlockJob, ComponentJob, ImageWork, TilePlan};
use crate::profile::{Activity, Laps, Recorder, Region};
use crate::runtime::Workers;

/// The samples in a strip for each thread that works on it: about what one thread's cache holds.
const STRIP_SAMPLES: u64 = 1 << 18;
/// The most samples in the shared strips of all teams together, which bounds their ring buffers. A
/// *team* is the threads that work on one [`Unit`].
const MAX_STRIP_SAMPLES: u64 = 3 << 19;
/// With fewer samples for each thread, waking the threads costs more than they save.
const SAMPLES_PER_THREAD: u64 = 1 << 15;
const WINDOW_WIDTH: u32 = 1024;
/// The smallest window size when threads share a strip. Smaller windows repeat more of the wavelet's
/// work.
const SHARED_WIDTH: u32 = 256;
const SHARED_HEIGHT: u32 = 128;
/// A shared strip is cut into one window for this many threads.
const THREADS_PER_WINDOW: usize = 2;
/// The fraction by which each further thread increases a unit's total work, mostly as traffic between
/// caches.
const COST_OF_SHARING: f64 = 0.03;

/// The CPU backend, with the working memory that it keeps between calls.
pub struct CpuDecoder {
    routines: &'static Routines,
    unfused: bool,
    max_memory: u64,
    threads: Vec<ThreadState>,
}

#[derive(Default)]
struct ThreadState {
    arena: Arena,
    tools: Tools,
}

/// What a group of components needs while it is decoded.
#[derive(Default)]
struct Arena {
    schedule: Schedule,
    jobs: Vec<BlockJob>,
    coefficients: Scratch<u32>,
}

/// What a thread needs to do any task.
#[derive(Default)]
struct Tools {
    blocks: BlockDecoder,
    classic: ClassicDecoder,
    integer: Synthesiser<i32>,
    float: Synthesiser<f32>,
    long: Synthesiser<i64>,
}

/// The components of one tile that are decoded together: the three of a colour transform, or one
/// alone. Units are independent of each other.
#[derive(Clone, Copy)]
struct Unit<'a> {
    context: BlockContext<'a>,
    tile: &'a TilePlan,
    components: &'a [ComponentJob],
    output: Shared<'a, u8>,
    sample_width: SampleWidth,
    /// The image's first fault.
    failure: &'a Mutex<Option<Failure>>,
    /// Set when a thread finds too little memory, which ends the work on all images.
    shortage: &'a OnceLock<Error>,
}

enum Task<'a> {
    Window(Rect),
    Blocks(&'a [Block]),
}

impl CpuDecoder {
    pub fn new(unfused: bool, max_memory: u64) -> Self {
        Self { routines: Routines::best(), unfused, max_memory, threads: Vec::new() }
    }

    /// Decodes each item of `work` into the corresponding item of `images`, unless the call is
    /// cancelled. The outer error is a shortage of memory.
    pub fn decode<'a, 'b>(
        &mut self,
        work: &'b [ImageWork],
        images: impl Iterator<Item = &'a mut [u8]>,
        workers: &Workers,
        recorder: &mut Recorder,
    ) -> Result<Vec<Result<()>>> {
        let failures: Vec<_> = work.iter().map(|_| Mutex::new(None)).collect();
        let (mut units, shortage) = (Vec::new(), &OnceLock::new());
        for ((work, image), failure) in work.iter().zip(images).zip(&failures) {
            let context = BlockContext {
                routines: self.routines,
                unfused: self.unfused,
                ..BlockContext::of(&work.file)
            };
            let sample_width = work.plan.format.sample_width();
            let output = Shared::new(image);
            for tile in &work.tiles {
                let unit = |components: &'b [ComponentJob]| Unit {
                    context: BlockContext { is_long: components[0].is_long, ..context },
                    tile,
                    components,
                    output,
                    sample_width,
                    failure,
                    shortage,
                };
                memory::reserve(&mut units, tile.components.len())?;
                units.extend(tile.groups().map(unit));
            }
        }
        note_fused_stages(&units, recorder);

        let samples: u64 = units.iter().map(Unit::samples).sum();
        let threads = workers.count().min(samples.div_ceil(SAMPLES_PER_THREAD).max(1) as usize);
        if self.threads.len() < threads {
            recorder.host(Activity::Alloc, || grow_states(&mut self.threads, threads))?;
        }
        let states = &mut self.threads[..threads];
        // Several threads share a unit if it is so large that one thread would keep the others
        // waiting.
        let fair_share = (samples / (2 * threads as u64)).max(2 * SAMPLES_PER_THREAD);
        memory::expect(2 * size_of_val(&units[..]) as u64)?;
        let (shared, single): (Vec<_>, Vec<_>) =
            units.into_iter().partition(|unit| threads > 1 && unit.samples() > fair_share);
        let coded = work.iter().flat_map(|it| &it.tiles).map(|tile| tile.payload_bytes);
        let held = work.iter().map(|it| it.plan.format.byte_len()).chain(coded).sum();
        let room = self.max_memory.saturating_sub(held);
        recorder.region(|region| {
            workers.run(region, states, single.into_iter(), |unit, state, laps| {
                unit.note_shortage(unit.run_alone(state, workers, laps));
            });
            for alike in shared.chunk_by(|a, b| a.samples() == b.samples()) {
                let most = (alike[0].samples() / SAMPLES_PER_THREAD) as usize;
                let size = team_size(alike.len(), threads, most);
                let mut teams = Vec::from_iter(states.chunks_exact_mut(size).take(alike.len()));
                let strip_samples =
                    (2 * STRIP_SAMPLES * size as u64).min(MAX_STRIP_SAMPLES / teams.len() as u64);
                let overlap =
                    teams.len() as u64 * alike[0].overlapping_bytes(strip_samples) <= room;
                let strip_samples = if overlap { strip_samples } else { STRIP_SAMPLES };
                workers.run(region, &mut teams, alike.iter(), |unit, team, laps| {
                    unit.note_shortage(match team {
                        [alone] => unit.run_alone(alone, workers, laps),
                        _ => unit.run_shared(workers, region, team, strip_samples, overlap),
                    });
                    laps.skip();
                });
            }
        });
        if let Some(error) = shortage.get() {
            return Err(error.clone());
        }

        let first_fault =
            |failure: Mutex<_>| failure.into_inner().unwrap_or_else(PoisonError::into_inner);
        let outcome = |failure: Option<Failure>| {
            failure.map_or(Ok(()), |(offset, fault)| Err(fault.at(offset)))
        };
        Ok(failures.into_iter().map(first_fault).map(outcome).collect())
    }
}

fn note_fused_stages(units: &[Unit], recorder: &mut Recorder) {
    if !recorder.enabled() {
        return;
    }
    for unit in units {
        let fused = [
            (unit.tile.has_refinement, Activity::HtRefine),
            (true, Activity::Dequant),
            (unit.components.len() == 3, Activity::Mct),
            (unit.first_window_stage() != Activity::Store, Activity::Store),
        ];
        fused.into_iter().filter(|&(is, _)| is).for_each(|(_, stage)| recorder.fused(stage));
    }
}

/// How many threads, up to `most`, should share each of `units` equal units. Small teams that work
/// side by side lose less to sharing than one large team does, unless they leave threads idle.
fn team_size(units: usize, threads: usize, most: usize) -> usize {
    let time = |size: usize| {
        let rounds = units.div_ceil(threads / size);
        rounds as f64 * (1.0 + COST_OF_SHARING * (size - 1) as f64) / size as f64
    };
    (1..=threads.min(most)).min_by(|&a, &b| time(a).total_cmp(&time(b))).unwrap_or(1)
}

/// Cuts `area` into about equal windows of at most `size`.
fn windows(area: Rect, size: [u32; 2]) -> impl ExactSizeIterator<Item = Rect> {
    let (across, down) = (area.width().div_ceil(size[0]), area.height().div_ceil(size[1]));
    let (width, height) =
        (area.width().div_ceil(across).next_multiple_of(64), area.height().div_ceil(down));
    let across = area.width().div_ceil(width);
    (0..across * area.height().div_ceil(height)).map(move |index| {
        let (x0, y0) = (area.x0 + index % across * width, area.y0 + index / across * height);
        Rect { x0, y0, x1: x0.saturating_add(width), y1: y0.saturating_add(height) }.intersect(area)
    })
}

impl Unit<'_> {
    fn samples(&self) -> u64 {
        self.components[0].window.area() * self.components.len() as u64
    }

    /// About the bytes that the unit's rings take while three strips are in use, including the rows
    /// that the smaller levels keep.
    fn overlapping_bytes(&self, strip_samples: u64) -> u64 {
        let row = u64::from(self.components[0].window.width()) * self.components.len() as u64;
        let strip = strip_samples.max(row * u64::from(STRIP_UNIT));
        (5 * strip).min(self.samples()) * (self.words() * size_of::<u32>()) as u64
    }

    /// The number of 32-bit words in a coefficient.
    fn words(&self) -> usize {
        1 + usize::from(self.context.is_long)
    }

    fn first_window_stage(&self) -> Activity {
        match self.components {
            all if all.iter().any(|component| !component.levels.is_empty()) => Activity::Idwt,
            [_] => Activity::Store,
            _ => Activity::Mct,
        }
    }

    fn run_alone(
        &self,
        ThreadState { arena, tools }: &mut ThreadState,
        workers: &Workers,
        laps: &mut Laps,
    ) -> Result<()> {
        if workers.is_cancelled() || self.shortage.get().is_some() {
            return Ok(());
        }
        self.prepare(arena, STRIP_SAMPLES, false, laps)?;
        let Arena { schedule, jobs, coefficients } = arena;
        for strip in schedule.strips.iter().take_while(|_| !workers.is_cancelled()) {
            let memory = Shared::new(coefficients);
            for task in schedule.tasks(strip, jobs, 1) {
                self.decode_blocks(task, jobs, &schedule.rings, memory, tools, laps);
            }
            for window in windows(strip.area, [WINDOW_WIDTH, u32::MAX]) {
                self.synthesise(window, &schedule.rings, Readable::new(coefficients), tools, laps)?;
            }
        }
        Ok(())
    }

    /// Decodes the unit with several threads. With `overlap`, a strip's windows are queued after the
    /// next strip's blocks, so threads seldom wait for each other. Without it, each strip is finished
    /// before the next begins, which takes half the memory.
    fn run_shared(
        &self,
        workers: &Workers,
        region: &Region,
        states: &mut [ThreadState],
        strip_samples: u64,
        overlap: bool,
    ) -> Result<()> {
        let mut arena = std::mem::take(&mut states[0].arena);
        self.prepare(&mut arena, strip_samples, overlap, &mut region.laps())?;
        let Arena { schedule, jobs, coefficients } = &mut arena;
        let (memory, rings) = (Shared::new(coefficients), &schedule.rings);
        let width = (self.components[0].window.width()
            / states.len().div_ceil(THREADS_PER_WINDOW) as u32)
            .clamp(SHARED_WIDTH, WINDOW_WIDTH);
        let (strips, mut phases) = (&schedule.strips, Vec::new());
        for next in 0..=strips.len() {
            let blocks = strips.get(next).map(|strip| schedule.tasks(strip, jobs, states.len()));
            // After the last windows there are no blocks left to even out the threads' loads, so
            // those windows are small.
            let size = if overlap && next + 1 < strips.len() {
                [width, u32::MAX]
            } else {
                [SHARED_WIDTH, SHARED_HEIGHT]
            };
            let ready = next.checked_sub(overlap.into()).and_then(|strip| strips.get(strip));
            let before = ready.map(|strip| windows(strip.area, size));
            phases.push(Vec::from_iter(blocks.into_iter().flatten().map(Task::Blocks)));
            phases.push(before.into_iter().flatten().map(Task::Window).collect());
        }
        // SAFETY: with three phases at once, a strip's blocks are done before its windows begin,
        // and run beside the windows of at most the two strips before, whose rows the rings keep.
        // With one at a time, nothing is written beside a window.
        let readable = unsafe { Readable::while_written(memory) };
        let at_once = if overlap { 3 } else { 1 };
        workers.run_phases(
            region,
            states,
            &phases,
            at_once,
            |task, ThreadState { tools, .. }, laps| match *task {
                _ if workers.is_cancelled() || self.shortage.get().is_some() => {}
                Task::Window(window) => {
                    self.note_shortage(self.synthesise(window, rings, readable, tools, laps))
                }
                Task::Blocks(task) => self.decode_blocks(task, jobs, rings, memory, tools, laps),
            },
        );
        states[0].arena = arena;
        Ok(())
    }

    fn prepare(
        &self,
        arena: &mut Arena,
        strip_samples: u64,
        overlap: bool,
        laps: &mut Laps,
    ) -> Result<()> {
        let bands =
            self.components[0].bands.start..self.components[self.components.len() - 1].bands.end;
        let job_count = self.tile.bands[bands.clone()].iter().map(|band| band.jobs().len()).sum();
        arena.jobs.clear();
        memory::reserve(&mut arena.jobs, job_count)?;
        // At worst each block has a task, which is listed in the schedule and in a phase.
        memory::expect((2 * job_count * (size_of::<Block>() + size_of::<Task>())) as u64)?;
        arena.schedule.plan(self.tile, self.components, strip_samples, overlap);
        laps.lap(Activity::Plan);
        self.tile.flatten(bands, |_, job| arena.jobs.push(job));
        arena.schedule.sort_blocks(&arena.jobs);
        laps.lap(Activity::Flatten);
        let words = self.words() * arena.schedule.memory;
        if arena.coefficients.len() < words {
            arena.coefficients.at_least(words)?;
            laps.lap(Activity::Alloc);
        }
        Ok(())
    }

    fn decode_blocks(
        &self,
        blocks: &[Block],
        jobs: &[BlockJob],
        rings: &[Ring],
        memory: Shared<u32>,
        tools: &mut Tools,
        laps: &mut Laps,
    ) {
        let job_of = |block: &Block| &jobs[block.job as usize];
        let target = |block: &Block| {
            let (job, ring) = (job_of(block), &rings[block.ring as usize]);
            // SAFETY: each block is in one task, and its ring has room for all rows of the strip.
            let rows =
                unsafe { BlockRows::in_ring(memory, ring, job.corner, [job.width, job.height]) };
            if self.context.is_long { rows.of_long_coefficients() } else { rows }
        };
        let jobs = blocks.iter().map(job_of);
        let has_ht = !self.tile.has_classic || jobs.clone().any(|job| job.passes > 0);
        laps.dispatched(if has_ht { Activity::HtCleanup } else { Activity::Classic });
        laps.also_runs(Activity::HtRefine, || jobs.clone().any(|job| job.passes > 1));
        laps.also_runs(Activity::Dequant, || has_ht);
        if has_ht {
            self.note(tools.blocks.decode(
                self.context,
                jobs,
                |place| target(&blocks[place]),
                laps,
            ));
        }
        if !self.tile.has_classic {
            return;
        }
        for block in blocks.iter().filter(|block| job_of(block).passes == 0) {
            let band = self.components[0].bands.start + block.ring as usize;
            match self.tile.classic_job(band, job_of(block)) {
                Some(coded) => {
                    let outcome =
                        tools.classic.decode(self.context.file, &coded, &mut target(block));
                    self.note(outcome.map_err(|fault| (coded.offset, fault)));
                }
                None => target(block).clear(),
            }
        }
        laps.lap(Activity::Classic);
    }

    fn note(&self, outcome: std::result::Result<(), Failure>) {
        if let Err(failure) = outcome {
            let mut first = self.failure.lock().unwrap_or_else(PoisonError::into_inner);
            *first = Some(first.map_or(failure, |earlier| earlier.min(failure)));
        }
    }

    fn note_shortage(&self, outcome: Result<()>) {
        if let Err(error) = outcome {
            self.shortage.get_or_init(|| error);
        }
    }

    fn synthesise(
        &self,
        window: Rect,
        rings: &[Ring],
        coefficients: Readable,
        tools: &mut Tools,
        laps: &mut Laps,
    ) -> Result<()> {
        laps.dispatched(self.first_window_stage());
        let Self { tile, components, output, sample_width, context, .. } = *self;
        let group = Group { tile, components, coefficients, rings, output, sample_width };
        // SAFETY: units, strips and windows each divide the image without overlap.
        unsafe {
            match components[0].wavelet {
                _ if context.is_long => tools.long.run(&context.routines.long, group, window, laps),
                Wavelet::Reversible53 => {
                    tools.integer.run(&context.routines.integer, group, window, laps)
                }
                Wavelet::Irreversible97 => {
                    tools.float.run(&context.routines.float, group, window, laps)
                }
            }
        }
    }
}
