//! Times a queue's commands: copies by the events around them, kernels by their own stamps.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::driver::{Current, Device};
use super::graph::{Command, Operation};
use super::memory::{DeviceMemory, PinnedMemory};
use super::stream::{Event, Stream, out_of_order};
use crate::error::{Error, Result};

/// The driver gives an upload to the copy engine only from about this size on.
const LEAD_BYTES: usize = 40_000;
/// Between two kernels the GPU drains one and launches the other, which counts with the first.
/// That takes 1 to 3 µs; the rest of a longer gap is a wait for other streams.
const MOST_HAND_OVER: Duration = Duration::from_micros(3);

/// A kernel's start and end in nanoseconds, as `kernels/stopwatch.cuh` writes them.
type Stamps = [u64; 2];

/// A command's start and duration.
pub type Span = (Instant, Duration);

/// The length of a download of `bytes` that ends with the stamps of so many kernels.
pub fn with_stamps(bytes: usize, kernels: usize) -> usize {
    bytes.next_multiple_of(align_of::<Stamps>()) + kernels * size_of::<Stamps>()
}

/// Ties the device's clock to the host's. Event times are 32-bit floats, so each operation
/// needs its own anchor.
#[derive(Default)]
pub struct Clock {
    event: Option<Arc<Event>>,
    anchor: Option<Anchor>,
    /// A stamp, and the earliest and the latest moment that it can stand for.
    stamp: Option<(u64, [Instant; 2])>,
}

#[derive(Clone)]
struct Anchor {
    event: Arc<Event>,
    recorded: Instant,
}

pub struct Timer {
    device: &'static Device,
    events: Vec<Event>,
    /// What [leads](Self::lead) copy.
    ballast: (PinnedMemory, DeviceMemory),
    /// For each event in use, the command that it comes before. The last comes after them all.
    places: Vec<usize>,
    /// When each event happened, up to the first that could not be read.
    times: Vec<Instant>,
    /// The host address to which the kernels' stamps are downloaded.
    stamps: usize,
    /// `None` unless the last commands were timed.
    anchor: Option<Anchor>,
}

impl Clock {
    pub fn start_operation(&mut self) {
        (self.anchor, self.stamp) = (None, None);
    }

    /// The moment of the stamp `now`, which the events around it put within `bounds`. Those are
    /// wide if the kernels had to wait, so the operation's earlier stamps narrow them.
    fn place(&mut self, now: u64, bounds: [Instant; 2]) -> Instant {
        let known = self.stamp.map_or(bounds, |(then, moments)| {
            moments.map(|moment| {
                let apart = Duration::from_nanos(now.abs_diff(then));
                let moved =
                    if now < then { moment.checked_sub(apart) } else { moment.checked_add(apart) };
                moved.unwrap_or(moment).clamp(bounds[0], bounds[1])
            })
        });
        self.stamp = Some((now, known));
        known[0] + (known[1] - known[0]) / 2
    }
}

impl Timer {
    pub fn new(device: &'static Device) -> Self {
        let (events, places, times) = Default::default();
        let ballast = (PinnedMemory::empty(device), DeviceMemory::empty(device));
        Self { device, events, ballast, places, times, stamps: 0, anchor: None }
    }

    /// Forgets the last commands.
    pub fn reset(&mut self) {
        self.anchor = None;
        self.places.clear();
        self.times.clear();
    }

    /// Gives each copy its events, and each kernel its stamps.
    pub fn prepare(&mut self, commands: &mut [Command], current: &Current) -> Result<()> {
        let is_copy = |index: usize| commands.get(index).is_some_and(|it| !it.is_launch());
        let has_event = |&index: &usize| index == 0 || is_copy(index) || is_copy(index - 1);
        self.places.extend((0..=commands.len()).filter(has_event));
        while self.events.len() < self.places.len() {
            self.events.push(Event::new(self.device, current)?);
        }
        self.ballast.0.reserve(LEAD_BYTES)?;
        self.ballast.1.reserve(LEAD_BYTES)?;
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

    /// A throwaway copy that goes before the command with this index, and before its event.
    ///
    /// An event runs on the engine of what it follows. Without a lead, a first copy's time would
    /// include the hand-over to the copy engine, and that engine's work for other streams.
    pub fn lead(&self, commands: &[Command], index: usize) -> Option<Command> {
        let (host, device) = (self.ballast.0.address(), self.ballast.1.address);
        let Command { activity, operation } = commands[index];
        match operation {
            _ if commands[..index].last().is_some_and(|before| !before.is_launch()) => None,
            Operation::Upload { .. } => Some(Command::upload(activity, host, device, LEAD_BYTES)),
            Operation::Download { .. } => Some(Command::download(activity, device, host, 1)),
            Operation::Launch { .. } => None,
        }
    }

    /// The event to record before the command with this index, or after the last one.
    pub fn event_before(&self, index: usize) -> Option<&Event> {
        self.places.binary_search(&index).ok().map(|at| &self.events[at])
    }

    /// The spans of the finished commands, up to the first fault.
    ///
    /// # Safety
    /// The host memory of the last download must still be there.
    pub unsafe fn read(
        &mut self,
        commands: &[Command],
        clock: &mut Clock,
        current: &Current,
    ) -> (Vec<Span>, Option<Error>) {
        let fault = self.read_events(current).err();
        let mut spans = Vec::with_capacity(commands.len());
        let mut stamps = std::ptr::with_exposed_provenance::<Stamps>(self.stamps);
        for (places, times) in self.places.windows(2).zip(self.times.windows(2)) {
            if !commands[places[0]].is_launch() {
                spans.push((times[0], times[1] - times[0]));
                continue;
            }
            // SAFETY: `prepare` found room for every kernel, and the caller vouches for it.
            let own = unsafe { std::slice::from_raw_parts(stamps, places[1] - places[0]) };
            stamps = own.as_ptr_range().end;
            if let Err(error) = add_kernels(&mut spans, own, [times[0], times[1]], clock) {
                return (spans, fault.or(Some(error)));
            }
        }
        (spans, fault)
    }

    /// Each is read from the one before, which keeps short times exact late in a long operation.
    fn read_events(&mut self, current: &Current) -> Result<()> {
        let Some(anchor) = &self.anchor else { return Ok(()) };
        let (mut earlier, mut time) = (&*anchor.event, anchor.recorded);
        for event in &self.events[..self.places.len()] {
            time += event.since(earlier, current)?;
            self.times.push(time);
            earlier = event;
        }
        Ok(())
    }
}

/// Adds kernels that followed each other between two events.
fn add_kernels(
    spans: &mut Vec<Span>,
    kernels: &[Stamps],
    [after, before]: [Instant; 2],
    clock: &mut Clock,
) -> Result<()> {
    let between = |from: u64, to: u64| match to.checked_sub(from) {
        Some(nanos) => Ok(Duration::from_nanos(nanos)),
        None => Err(out_of_order((from - to) as f64 / 1e6)),
    };
    let (first, last) = (kernels[0][0], kernels[kernels.len() - 1][1]);
    let slack = (before - after).saturating_sub(between(first, last)?);
    let origin = clock.place(first, [after, after + slack]);
    for (index, &[start, end]) in kernels.iter().enumerate() {
        let gap = between(end, kernels.get(index + 1).map_or(end, |next| next[0]))?;
        // Some GPUs' clocks tick only once a microsecond, and 0 would mean that it did not run.
        let duration =
            (between(start, end)? + gap.min(MOST_HAND_OVER)).max(Duration::from_nanos(1));
        spans.push((origin + between(first, start)?, duration));
    }
    Ok(())
}
