//! The Chrome trace: a stage track for scripts, and the true timeline beside it.

mod event;
mod file;
mod lanes;
mod stage_track;
#[cfg(test)]
mod tests;
mod timeline_tracks;

use std::io;
use std::path::{Path, PathBuf};
use std::time::Instant;

use super::emit::{Direction, Operation};
use super::keys::Value;
use super::per_process::PerProcess;
use super::{row, timeline};
use event::Events;
use file::TraceFile;
use stage_track::StageTrack;
use timeline_tracks::TimelineTracks;

#[derive(Default)]
enum State {
    #[default]
    Unopened,
    Open(Trace),
    Failed,
}

struct Trace {
    file: TraceFile,
    /// Time 0 of every track.
    epoch: Instant,
    stage_track: StageTrack,
    timeline_tracks: TimelineTracks,
}

/// The file that `J2K_CUDA_TRACE` names for this process. The first call of a codec replaces it.
pub fn trace_path() -> Option<PathBuf> {
    let pattern = super::switches::SWITCHES.trace.as_ref()?;
    Some(file::expand(pattern, &std::process::id().to_string()))
}

/// The first failure is printed, and ends the tracing.
pub(super) fn append(pattern: &Path, operation: &Operation) {
    static STATE: PerProcess<State> = PerProcess::new();
    let mut state = STATE.lock();
    if let Err(error) = state.append(pattern, operation) {
        *state = State::Failed;
        let op = match operation.direction {
            Direction::Decode => "cuda_htj2k_trace",
            Direction::Encode => "cuda_htj2k_encode_trace",
            Direction::Transcode => "cuda_htj2k_transcode_trace",
        };
        let message = format!("cannot write {}: {error}", pattern.display());
        row::print(row::format(op, "cuda", &[("error", Value::Text(message))]));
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
    fn append(&mut self, pattern: &Path, operation: &Operation) -> io::Result<()> {
        let (origin, start) = match operation.timeline {
            Some(timeline) => (timeline.origin.clone(), timeline.start),
            None => timeline::origin_and_now(),
        };
        if let Self::Unopened = self {
            *self = Self::Open(Trace {
                file: TraceFile::create(pattern)?,
                epoch: *origin,
                stage_track: StageTrack::default(),
                timeline_tracks: TimelineTracks::default(),
            });
        }
        let Self::Open(trace) = self else { return Ok(()) };
        let mut events = Events::default();
        trace.stage_track.draw(operation, start - trace.epoch, &mut events);
        if let Some(timeline) = operation.timeline {
            trace.timeline_tracks.draw(operation, timeline, trace.epoch, &mut events);
        }
        trace.file.append(&events.into_json())
    }
}
