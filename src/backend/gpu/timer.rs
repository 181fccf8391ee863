//! Times one submission's commands: copies by the events around them, kernels by their own stamps.

use std::time::{Duration, Instant};

use super::clock::Anchor;
use super::command::{Command, Operation};
use super::driver::{Driver, Node};
use super::memory::Mirror;
use crate::error::{Error, ErrorKind, Result};

/// The driver gives an upload to the copy engine only from about this size on.
pub const LEAD_BYTES: usize = 40_000;
/// Between two kernels the GPU drains one and launches the other, which counts with the first.
/// That takes 1 to 3 µs; the rest of a longer gap is a wait for other streams.
const MOST_HAND_OVER: Duration = Duration::from_micros(3);
/// The same before a copy, where the GPU only drains the kernel.
const MOST_DRAIN: Duration = Duration::from_micros(2);

/// A kernel's start and end in nanoseconds, as `kernels/stopwatch.cuh` writes them.
type Stamps = [u64; 2];

/// A command's start and duration.
pub type Span = (Instant, Duration);

/// The length of a download of `bytes` that ends with the stamps of so many kernels.
pub fn with_stamps(bytes: usize, kernels: usize) -> usize {
    bytes.next_multiple_of(align_of::<Stamps>()) + kernels * size_of::<Stamps>()
}

pub struct Timer<D: Driver> {
    driver: D,
    events: Vec<D::Event>,
    /// For each event in use, the command that it comes before. The last comes after them all.
    places: Vec<usize>,
    /// The host address to which the kernels' stamps are downloaded.
    stamps: usize,
}

impl<D: Driver> Timer<D> {
    pub fn new(driver: D) -> Self {
        Self { driver, events: Vec::new(), places: Vec::new(), stamps: 0 }
    }

    /// Gives each copy its events, and each kernel its stamps.
    pub fn prepare(&mut self, commands: &mut [Command]) -> Result<()> {
        let is_copy = |index: usize| commands.get(index).is_some_and(|it| !it.is_launch());
        let has_event = |&index: &usize| index == 0 || is_copy(index) || is_copy(index - 1);
        self.places.clear();
        self.places.extend((0..=commands.len()).filter(has_event));
        while self.events.len() < self.places.len() {
            self.events.push(self.driver.new_timed_event()?);
        }
        let room = with_stamps(0, commands.iter().filter(|it| it.is_launch()).count());
        let device = match commands.last().map(|last| last.operation) {
            _ if room == 0 => return Ok(()),
            Some(Operation::Download { device, host, bytes }) => {
                self.stamps = host + bytes - room;
                device + (bytes - room) as u64
            }
            _ => unreachable!("kernels are followed by a download"),
        };
        let kernels = commands.iter_mut().filter(|command| command.is_launch());
        for (kernel, address) in kernels.zip((device..).step_by(size_of::<Stamps>())) {
            kernel.stamp_at(address);
        }
        Ok(())
    }

    /// The prepared commands, with their events and [leads](lead).
    pub fn nodes(&self, commands: &[Command], ballast: &Mirror<D>) -> Vec<Node<'_, D::Event>> {
        let event_before =
            |index| self.places.binary_search(&index).ok().map(|at| Node::Event(&self.events[at]));
        let mut nodes = Vec::with_capacity(2 * commands.len() + 3);
        for (index, &command) in commands.iter().enumerate() {
            nodes.extend(lead(commands, index, ballast).map(Node::Command));
            nodes.extend(event_before(index));
            nodes.push(Node::Command(command));
        }
        nodes.extend(event_before(commands.len()));
        nodes
    }

    /// The spans of the finished commands, up to the first fault.
    ///
    /// # Safety
    /// The host memory of the last download must still be there.
    pub unsafe fn read(
        &self,
        commands: &[Command],
        anchor: &Anchor<D>,
    ) -> (Vec<Span>, Option<Error>) {
        let mut times = Vec::with_capacity(self.places.len());
        let fault = self.read_events(anchor, &mut times).err();
        let mut spans = Vec::with_capacity(commands.len());
        let mut stamps = std::ptr::with_exposed_provenance::<Stamps>(self.stamps);
        for (places, times) in self.places.windows(2).zip(times.windows(2)) {
            if !commands[places[0]].is_launch() {
                spans.push((times[0], times[1] - times[0]));
                continue;
            }
            // SAFETY: `prepare` found room for every kernel, and the caller vouches for it.
            let own = unsafe { std::slice::from_raw_parts(stamps, places[1] - places[0]) };
            stamps = own.as_ptr_range().end;
            if let Err(error) = add_kernels(&mut spans, own, [times[0], times[1]], anchor) {
                return (spans, fault.or(Some(error)));
            }
        }
        (spans, fault)
    }

    /// Each is read from the one before, which keeps short times exact long after the anchor.
    fn read_events(&self, anchor: &Anchor<D>, times: &mut Vec<Instant>) -> Result<()> {
        let (mut earlier, mut time) = (&anchor.event, anchor.recorded);
        for event in &self.events[..self.places.len()] {
            let milliseconds = self.driver.elapsed(earlier, event)?;
            time += Duration::try_from_secs_f64(milliseconds / 1e3)
                .map_err(|_| out_of_order(-milliseconds))?;
            times.push(time);
            earlier = event;
        }
        Ok(())
    }
}

/// A throwaway copy that goes before the command with this index, and before its event.
///
/// An event runs on the engine of what it follows. Without a lead, a first copy's time would
/// include the hand-over to the copy engine, and that engine's work for other streams.
fn lead<D: Driver>(commands: &[Command], index: usize, ballast: &Mirror<D>) -> Option<Command> {
    let Command { activity, operation } = commands[index];
    match operation {
        _ if commands[..index].last().is_some_and(|before| !before.is_launch()) => None,
        Operation::Upload { .. } | Operation::UploadRows { .. } => {
            Some(ballast.upload(activity, 0..LEAD_BYTES))
        }
        Operation::Download { .. } => Some(ballast.download(activity, 0..1)),
        Operation::Launch { .. } => None,
    }
}

fn out_of_order(milliseconds: f64) -> Error {
    let cause = format!("the GPU reports an end {milliseconds} ms before its start");
    Error::new(ErrorKind::Cuda, cause, "run again, and update the driver if it recurs")
}

/// Adds kernels that followed each other between two events.
fn add_kernels<D: Driver>(
    spans: &mut Vec<Span>,
    kernels: &[Stamps],
    [after, before]: [Instant; 2],
    anchor: &Anchor<D>,
) -> Result<()> {
    let between = |from: u64, to: u64| match to.checked_sub(from) {
        Some(nanos) => Ok(Duration::from_nanos(nanos)),
        None => Err(out_of_order((from - to) as f64 / 1e6)),
    };
    let (first, last) = (kernels[0][0], kernels[kernels.len() - 1][1]);
    let slack = (before - after).saturating_sub(between(first, last)?);
    let origin = anchor.place(first, [after, after + slack]);
    for (index, &[start, end]) in kernels.iter().enumerate() {
        let hand_over = match kernels.get(index + 1) {
            Some(&[next, _]) => between(end, next)?.min(MOST_HAND_OVER),
            None => before.saturating_duration_since(origin + between(first, end)?).min(MOST_DRAIN),
        };
        // Some GPUs' clocks tick only once a microsecond, and 0 would mean that it did not run.
        let duration = (between(start, end)? + hand_over).max(Duration::from_nanos(1));
        spans.push((origin + between(first, start)?, duration));
    }
    Ok(())
}
