//! The Chrome trace: a stage track for scripts, and the true timeline beside it.

mod event;
mod file;
mod job_tracks;
mod lanes;
mod stage_track;
#[cfg(test)]
mod tests;
mod timeline_tracks;

use std::io;
use std::ops::Range;
use std::path::Path;
use std::time::Instant;

use super::details::RanOn;
use super::emit::{Direction, Operation};
use super::job::JobSlice;
use super::keys::{Keys, Value};
use super::per_process::PerProcess;
use super::row;
use super::switches::SWITCHES;
use super::timeline::{self, HostThread};
use event::Events;
use file::TraceFile;
use job_tracks::JobTracks;
use stage_track::StageTrack;
use timeline_tracks::TimelineTracks;

#[derive(Default)]
enum State {
    #[default]
    Unopened,
    Open(Box<Trace>),
    Failed,
}

struct Trace {
    file: TraceFile,
    /// Time 0 of every track.
    epoch: Instant,
    stage_track: StageTrack,
    timeline_tracks: TimelineTracks,
    job_tracks: JobTracks,
}

static STATE: PerProcess<State> = PerProcess::new();

/// Adds an operation to the trace. If it is not `wanted`, nothing is drawn, but the first call still
/// overwrites an older trace file.
pub(super) fn append(pattern: &Path, operation: &Operation, wanted: bool) {
    let mut state = STATE.lock();
    if let Err(error) = state.append(pattern, operation, wanted) {
        state.fail(pattern, operation.direction, &error);
    }
}

pub(super) fn is_open() -> bool {
    SWITCHES.trace.is_some() && matches!(*STATE.lock(), State::Open(_))
}

pub(super) fn append_job_slices(slices: &[JobSlice]) {
    // In small pieces, so that the file keeps to its limit.
    for slices in slices.chunks(64) {
        append_if_open(|trace, events| trace.job_tracks.draw_stages(slices, trace.epoch, events));
    }
}

pub(super) fn append_job(path: &str, caller: &HostThread, time: Range<Instant>, keys: &Keys) {
    append_if_open(|trace, events| {
        trace.job_tracks.draw_job((path, keys), caller, time.clone(), trace.epoch, events)
    });
}

/// Appends only if a codec's call has already opened the trace. Opening overwrites the file, and a job
/// that calls no codec may be reading that very file.
fn append_if_open(draw: impl Fn(&mut Trace, &mut Events)) {
    let Some(pattern) = &SWITCHES.trace else { return };
    let mut state = STATE.lock();
    if let State::Open(trace) = &mut *state
        && let Err(error) = trace.append(draw)
    {
        state.fail(pattern, Direction::Decode, &error);
    }
}

pub(super) fn alone(operation: &Operation) -> String {
    let mut events = Events::default();
    StageTrack::default().draw(operation, std::time::Duration::ZERO, &mut events);
    if let Some(timeline) = operation.timeline {
        TimelineTracks::default().draw(operation, timeline, timeline.start, &mut events);
    }
    let json = [b"{\"traceEvents\":[", &events.into_json()[..], b"]}"].concat();
    String::from_utf8(json).expect("the events are JSON")
}

impl State {
    fn append(&mut self, pattern: &Path, operation: &Operation, wanted: bool) -> io::Result<()> {
        let (origin, start) = match operation.timeline {
            Some(timeline) => (timeline.origin.clone(), timeline.start),
            None => timeline::origin_and_now(),
        };
        if let Self::Unopened = self {
            let (stage_track, timeline_tracks, job_tracks) = Default::default();
            let (file, epoch) = (TraceFile::create(pattern)?, *origin);
            *self = Self::Open(Box::new(Trace {
                file,
                epoch,
                stage_track,
                timeline_tracks,
                job_tracks,
            }));
        }
        let (Self::Open(trace), true) = (self, wanted) else { return Ok(()) };
        trace.append(|trace, events| {
            trace.stage_track.draw(operation, start - trace.epoch, events);
            if let Some(timeline) = operation.timeline {
                trace.timeline_tracks.draw(operation, timeline, trace.epoch, events);
            }
        })
    }

    /// The first failure is printed, and ends the tracing.
    fn fail(&mut self, pattern: &Path, direction: Direction, error: &io::Error) {
        *self = Self::Failed;
        let op = format!("{}_trace", direction.op(RanOn::Cuda));
        let message = format!("cannot write {}: {error}", pattern.display());
        row::print(row::format(&op, "cuda", &[("error", Value::Text(message))]));
    }
}

impl Trace {
    /// If the events would exceed the size limit, this starts a new file and draws them again for it.
    fn append(&mut self, draw: impl Fn(&mut Self, &mut Events)) -> io::Result<()> {
        let drawn = |trace: &mut Self| {
            let mut events = Events::default();
            draw(trace, &mut events);
            events.into_json()
        };
        let stage_track = self.stage_track;
        let mut events = drawn(self);
        if SWITCHES.trace_limit.is_some_and(|limit| !self.file.has_room(&events, limit)) {
            self.file.start_over()?;
            self.timeline_tracks.forget_lanes();
            (self.stage_track, self.job_tracks) = (stage_track, JobTracks::default());
            events = drawn(self);
        }
        self.file.append(&events)
    }
}
