//! The events between a queue's commands, and the times that they give.
//!
//! Recording an event delays the GPU by over a microsecond, and reading one takes the host twice
//! that. So neighbours share an event, and the host reads them while it waits for the rest.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::driver::{Current, Device};
use super::graph::Command;
use super::stream::{Event, Stream};
use crate::error::Result;

/// Ties the device's clock to the host's. Event times are 32-bit floats, so each operation
/// needs its own anchor.
#[derive(Default)]
pub struct Clock {
    event: Option<Arc<Event>>,
    anchor: Option<Anchor>,
}

#[derive(Clone)]
struct Anchor {
    event: Arc<Event>,
    recorded: Instant,
}

pub struct Timer {
    device: &'static Device,
    events: Vec<Event>,
    /// For each command, the event before it. The one after it is the next.
    starts: Vec<usize>,
    /// When each event happened, as far as they have been read.
    times: Vec<Instant>,
    /// `None` unless the last commands were timed.
    anchor: Option<Anchor>,
    /// The shortest time seen between two events with nothing between them.
    event_cost: Option<Duration>,
}

impl Clock {
    pub fn start_operation(&mut self) {
        self.anchor = None;
    }
}

impl Timer {
    pub fn new(device: &'static Device) -> Self {
        let (events, starts, times) = Default::default();
        Self { device, events, starts, times, anchor: None, event_cost: None }
    }

    /// Forgets the last commands.
    pub fn reset(&mut self) {
        self.anchor = None;
        self.starts.clear();
        self.times.clear();
    }

    /// Gives each command its events. The first kernel shares none with the copy before it, and
    /// the empty gap there shows what an event costs.
    pub fn prepare(&mut self, commands: &[Command], current: &Current) -> Result<()> {
        let gap = commands.iter().position(Command::is_launch).unwrap_or(commands.len());
        self.starts.extend((0..commands.len()).map(|at| at + usize::from(gap > 0 && at >= gap)));
        while self.events.len() < self.events_in_use() {
            self.events.push(Event::new(self.device, current)?);
        }
        Ok(())
    }

    /// `stream` is idle, so an anchor on it happens as soon as it is recorded.
    pub fn start(&mut self, clock: &mut Clock, stream: &Stream, current: &Current) -> Result<()> {
        if clock.anchor.is_none() {
            let new = || Event::new(self.device, current).map(Arc::new);
            let event = clock.event.take().map_or_else(new, Ok)?;
            let (event, recorded) = (clock.event.insert(event).clone(), Instant::now());
            // SAFETY: the stream is ours.
            unsafe { event.record(stream.handle, current)? };
            clock.anchor = Some(Anchor { event, recorded });
        }
        self.anchor.clone_from(&clock.anchor);
        Ok(())
    }

    /// The events to record before the command with this index, or after the last one.
    pub fn events_before(&self, index: usize) -> &[Event] {
        let end = |index: usize| self.starts.get(index).map_or(self.events_in_use(), |at| at + 1);
        &self.events[index.checked_sub(1).map_or(0, end)..end(index)]
    }

    /// Reads one more event if it has happened. A fault will show again in `read_rest`.
    pub fn read_ahead(&mut self, current: &Current) {
        let next = self.events[..self.events_in_use()].get(self.times.len());
        if next.is_some_and(|event| event.has_happened(current))
            && let Some(Ok(time)) = self.next_time(current)
        {
            self.times.push(time);
        }
    }

    /// For when the commands have finished. After a fault, the later ones have no time.
    pub fn read_rest(&mut self, current: &Current) -> Result<()> {
        while let Some(time) = self.next_time(current) {
            self.times.push(time?);
        }
        let gaps = self.starts.windows(2).filter(|pair| pair[1] - pair[0] > 1);
        let costs = gaps.filter_map(|pair| self.between(pair[0] + 1).map(|(_, cost)| cost));
        self.event_cost = costs.chain(self.event_cost).min();
        Ok(())
    }

    /// A command's start and duration, without what the event before it cost.
    pub fn span(&self, index: usize) -> Option<(Instant, Duration)> {
        let (start, reading) = self.between(*self.starts.get(index)?)?;
        let cost = self.event_cost.unwrap_or_default().min(reading / 2);
        Some((start + cost, reading - cost))
    }

    fn between(&self, event: usize) -> Option<(Instant, Duration)> {
        let (start, end) = (*self.times.get(event)?, *self.times.get(event + 1)?);
        Some((start, end - start))
    }

    /// Each is read from the one before, which keeps short times exact late in a long operation.
    fn next_time(&self, current: &Current) -> Option<Result<Instant>> {
        let (anchor, next) = (self.anchor.as_ref()?, self.times.len());
        let event = self.events[..self.events_in_use()].get(next)?;
        let (earlier, then) = match next.checked_sub(1) {
            Some(last) => (&self.events[last], self.times[last]),
            None => (&*anchor.event, anchor.recorded),
        };
        Some(event.since(earlier, current).map(|elapsed| then + elapsed))
    }

    fn events_in_use(&self) -> usize {
        self.starts.last().map_or(0, |start| start + 2)
    }
}
