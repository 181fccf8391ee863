//! Decodes one group of images at a time. A group is split into several submissions, called *rounds*,
//! if its buffers would be too large to bind.

use std::mem::take;
use std::ops::Range;
use std::sync::Arc;

use wgpu::Buffer;

use super::adapters::is_forked;
use super::context::Mappings;
use super::images::{Stored, WgpuSurface};
use super::round::{Berth, Means, Round, Workspace};
use super::staging::fits;
use super::{Size, WgpuGpu, no_raw_pointers};
use crate::backend::gpu::decode::jobs::Results;
use crate::backend::gpu::decode::layout::KernelSet;
use crate::backend::gpu::decode::staging::{Circumstances, GroupLayout};
use crate::backend::gpu::wavelet::too_large;
use crate::backend::{DecodeLane, Lane, Session, Signal, Target};
use crate::error::{Error, Result};
use crate::plan::{ImageWork, Patch};
use crate::profile::Activity;
use crate::runtime::lock;

pub struct WgpuLane {
    gpu: WgpuGpu,
    number: u32,
    signal: Arc<Mappings>,
    tables: Option<Buffer>,
    /// The berths of the last group's rounds, in reverse order, so that popping gives each round the
    /// berth that it had before.
    berths: Vec<Berth>,
    started: Vec<Started>,
}

struct Started {
    round: Round,
    /// The round's range of the group's images.
    images: Range<usize>,
    /// Where the round's pixels belong, if it has only a part of its one image.
    patch: Option<Patch>,
}

#[derive(Clone, Copy)]
struct Group<'a> {
    work: &'a [ImageWork<'a>],
    goes_to_host: bool,
}

impl WgpuLane {
    pub fn new(gpu: WgpuGpu, number: u32) -> Self {
        let signal = Arc::new(Mappings::new(gpu.context.clone()));
        let (tables, berths, started) = Default::default();
        Self { gpu, number, signal, tables, berths, started }
    }

    /// Submits these images of the group, or the one `part` of an image. What does not fit is halved.
    fn submit(
        &mut self,
        group: Group,
        images: Range<usize>,
        part: Option<ImageWork>,
        session: &mut Session,
    ) -> Result<()> {
        let whole = &group.work[images.clone()];
        let work = part.as_ref().map_or(whole, std::slice::from_ref);
        if let Some(layout) = self.layout_if_it_fits(work, session)? {
            let berth = self.berths.pop().unwrap_or_default();
            let means =
                Means { gpu: &self.gpu, tables: &mut self.tables, berth, signal: &self.signal };
            let round = Round::start(work, layout, group.goes_to_host, means, session)?;
            let patch = part.map(|part| Patch::new(&part.plan, &whole[0].plan));
            self.started.push(Started { round, images, patch });
            return Ok(());
        }
        session.workers.go_on()?;
        if let [only] = work {
            let mut halves = only.halves()?.ok_or_else(too_large)?.into_iter();
            return halves.try_for_each(|it| self.submit(group, images.clone(), Some(it), session));
        }
        let middle = images.start.midpoint(images.end);
        self.submit(group, images.start..middle, None, session)?;
        self.submit(group, middle..images.end, None, session)
    }

    fn layout_if_it_fits(
        &self,
        work: &[ImageWork],
        session: &mut Session,
    ) -> Result<Option<GroupLayout>> {
        let context = &self.gpu.context;
        let samples: u64 = work.iter().map(|it| it.plan.format.sample_count()).sum();
        if samples > (context.most_bytes / size_of::<u32>()) as u64 {
            return Ok(None);
        }
        let circumstances = Circumstances {
            prefetched: None,
            kernels: KernelSet { fused: self.gpu.fused, portable: true },
            multiprocessors: Size::of(context.kind).multiprocessors,
            rivals: 0,
        };
        let layout = GroupLayout::new(work, |_| true, circumstances, session)?;
        Ok(fits(&layout, context).then_some(layout))
    }
}

impl Drop for WgpuLane {
    /// The child of a fork leaks its buffers, since freeing them in the driver would take them from
    /// the parent too.
    fn drop(&mut self) {
        if is_forked() {
            let Self { gpu, tables, berths, started, .. } = self;
            std::mem::forget((gpu.clone(), tables.take(), take(berths), take(started)));
        }
    }
}

impl Lane for WgpuLane {
    fn pending(&self) -> Option<Arc<dyn Signal>> {
        self.signal.are_outstanding().then(|| self.signal.clone() as _)
    }

    /// Dropping unfinished rounds is safe, since wgpu keeps the buffers of queued work alive.
    fn reset(&mut self) {
        self.started.clear();
    }
}

impl DecodeLane for WgpuLane {
    fn start(
        &mut self,
        work: &[ImageWork],
        targets: &mut [Target],
        _prefetched: Option<&[usize]>,
        _rivals: usize,
        session: &mut Session,
    ) -> Result<()> {
        let goes_to_host = targets.iter().any(|target| matches!(target, Target::Host(..)));
        let group = Group { work, goes_to_host };
        self.submit(group, 0..work.len(), None, session).inspect_err(|error| {
            self.tables = None;
            if error.is_out_of_memory() {
                *lock(&self.gpu.workspace) = Workspace::default();
                self.gpu.outputs.free_idle();
            }
        })
    }

    fn finish(
        &mut self,
        work: &[ImageWork],
        targets: &mut [Target],
        session: &mut Session,
    ) -> Result<Vec<Result<()>>> {
        let (mut outcomes, mut berths) = (vec![Ok(()); work.len()], Vec::new());
        for Started { round, images, patch } in take(&mut self.started) {
            let (work, targets) = (&work[images.clone()], &mut targets[images.clone()]);
            let read = |round: &Round, results: Results, pixels: &[u8], session: &mut Session| {
                for (index, outcome) in outcomes[images].iter_mut().enumerate() {
                    let own = results.outcome(index, |place| round.layout.file_offset(place));
                    keep_first_fault(outcome, own);
                }
                deliver(round, pixels, work, patch, targets, session)
            };
            berths.push(round.finish(self.number, &self.gpu.context, session, read)?);
        }
        berths.reverse();
        self.berths = berths;
        Ok(outcomes)
    }
}

/// Keeps whichever fault comes first in the file, since that is the one an image's error names.
fn keep_first_fault(outcome: &mut Result<()>, other: Result<()>) {
    let offset = |it: &Result<()>| it.as_ref().err().and_then(Error::offset).unwrap_or(u64::MAX);
    if offset(&other) < offset(outcome) {
        *outcome = other;
    }
}

/// Hands a round's pixels to their targets. With a `patch`, the round has only a part of the one
/// image in `work`.
fn deliver(
    Round { layout, output, .. }: &Round,
    pixels: &[u8],
    work: &[ImageWork],
    patch: Option<Patch>,
    targets: &mut [Target],
    session: &mut Session,
) -> Result<()> {
    if let (Some(patch), [Target::Host(image, pitch)]) = (&patch, &mut *targets) {
        let paste = || patch.paste(pixels, image, &work[0].plan.format, *pitch);
        session.recorder.host(Activity::Staging, paste);
        return Ok(());
    }
    for ((work, target), &place) in work.iter().zip(&*targets).zip(&layout.outputs) {
        let Target::Device(memory) = target else { continue };
        let surface = memory.handle.as_ref().and_then(|it| it.downcast_ref::<WgpuSurface>());
        let format = &work.plan.format;
        let len = match patch {
            Some(_) => layout.offsets.scratch - layout.offsets.outputs,
            None => format.byte_len() as usize,
        };
        let patch = patch.clone().map(|patch| (patch, format.clone()));
        let stored = Stored { output: output.clone(), bytes: place..place + len, patch };
        surface.ok_or_else(no_raw_pointers)?.add(stored);
    }
    layout.deliver(pixels, work, targets, session)
}
