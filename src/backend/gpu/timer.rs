//! Times one submission's commands. A kernel is timed by its *stamps*, the start and end times that
//! it writes itself. A copy by a copy engine is timed by the events around it.

use std::time::{Duration, Instant};

use super::clock::Anchor;
use super::command::{Command, Operation};
use super::driver::{Driver, Node};
use super::memory::{Mirror, Pinned};
use crate::error::{Error, ErrorKind, Result};

/// The size of a [`lead`] upload. The driver gives an upload to the copy engine only from about this
/// size on.
pub const LEAD_BYTES: usize = 40_000;
/// The most of a gap between two kernels that counts towards the first. Draining one kernel and
/// launching the next takes 1 to 3 µs, and the rest of a longer gap is a wait for other streams.
const MOST_HAND_OVER: Duration = Duration::from_micros(3);
/// The most of a gap before a copy that counts towards the kernel before it. There the GPU only
/// drains the kernel.
const MOST_DRAIN: Duration = Duration::from_micros(2);
/// What the two events around a copy add to its time, whatever its size.
const EVENTS_OWN_TIME: Duration = Duration::from_nanos(2600);

/// A kernel's start and end in nanoseconds, as `kernels/stopwatch.cuh` writes them.
type Stamps = [u64; 2];

/// A command's start and duration.
pub type Span = (Instant, Duration);

/// The length of a download that has `bytes` of data, followed by the stamps of `kernels` kernels.
pub fn with_stamps(bytes: usize, kernels: usize) -> usize {
    bytes.next_multiple_of(align_of::<Stamps>()) + kernels * size_of::<Stamps>()
}

pub struct Timer<D: Driver> {
    driver: D,
    events: Vec<D::Event>,
    /// For each event in use, the index of the command that it precedes. The last event follows all
    /// commands.
    places: Vec<usize>,
    /// For each kernel, the host address at which its stamps arrive.
    stamps: Vec<usize>,
    /// A copying kernel writes its stamps straight to this pinned memory, since there may be no later
    /// download to carry them.
    stamps_of_copies: Pinned<D>,
}

impl<D: Driver> Timer<D> {
    pub fn new(driver: D) -> Self {
        let (events, places, stamps) = Default::default();
        Self { driver, events, places, stamps, stamps_of_copies: Pinned::empty(driver) }
    }

    /// Gives each kernel an address for its stamps, and puts events around each run of kernels and
    /// around each copy.
    pub fn prepare(&mut self, commands: &mut [Command]) -> Result<()> {
        let is_copy = |index: usize| commands.get(index).is_some_and(|it| !it.is_launch());
        let has_event = |&index: &usize| {
            index == 0 || index == commands.len() || is_copy(index) || is_copy(index - 1)
        };
        self.places.clear();
        self.places.extend((0..=commands.len()).filter(has_event));
        while self.events.len() < self.places.len() {
            self.events.push(self.driver.new_timed_event()?);
        }
        let end = commands.last().and_then(Command::end_of_download);
        self.stamps_of_copies.reserve(commands.len() * size_of::<Stamps>())?;
        self.stamps.clear();
        let mut downloaded = 0;
        for (index, kernel) in commands.iter_mut().enumerate().filter(|it| it.1.is_launch()) {
            let (written_at, read_at) = if kernel.is_dispatch() {
                let (device, host) = end.expect("a dispatch is followed by a download");
                downloaded += size_of::<Stamps>();
                (device - downloaded as u64, host - downloaded)
            } else {
                let address = self.stamps_of_copies.address() + index * size_of::<Stamps>();
                (address as u64, address)
            };
            kernel.stamp_at(written_at);
            self.stamps.push(read_at);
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
        // SAFETY: `prepare` found room for every kernel, and the caller vouches for it.
        let stamps_at = |&address| unsafe { *std::ptr::with_exposed_provenance(address) };
        let stamps: Vec<Stamps> = self.stamps.iter().map(stamps_at).collect();
        let mut stamps = &stamps[..];
        for (places, times) in self.places.windows(2).zip(times.windows(2)) {
            if !commands[places[0]].is_launch() {
                let between_events = times[1] - times[0];
                // The cap keeps the time positive for a small copy on a GPU whose events are faster
                // than assumed.
                let own_time = EVENTS_OWN_TIME.min(between_events * 3 / 4);
                spans.push((times[0] + own_time / 2, between_events - own_time));
                continue;
            }
            let own = stamps.split_off(..places[1] - places[0]).expect("each kernel has stamps");
            if let Err(error) = add_kernels(&mut spans, own, [times[0], times[1]], anchor) {
                return (spans, fault.or(Some(error)));
            }
        }
        (spans, fault)
    }

    /// Converts the events to host times. Each is measured from the event before, which keeps short
    /// intervals exact long after the anchor.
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

/// A *lead*: a throwaway copy that goes before the command with this index, and before that command's
/// event. Only the first of consecutive copies needs one.
///
/// An event runs on the engine of what it follows. Without a lead, a first copy's time would
/// include the hand-over to the copy engine, and that engine's work for other streams.
fn lead<D: Driver>(commands: &[Command], index: usize, ballast: &Mirror<D>) -> Option<Command> {
    let Command { activity, operation } = commands[index];
    let (host, device) = (ballast.host.address(), ballast.address(0));
    match operation {
        _ if commands[..index].last().is_some_and(|before| !before.is_launch()) => None,
        Operation::Upload { .. } | Operation::UploadRows { .. } => {
            Some(Command::upload(activity, host, device, LEAD_BYTES))
        }
        Operation::Download { .. } => Some(Command::download(activity, device, host, 1)),
        Operation::Launch { .. } => None,
    }
}

fn out_of_order(milliseconds: f64) -> Error {
    let cause = format!("the GPU reports an end {milliseconds} ms before its start");
    Error::new(ErrorKind::Cuda, cause, "run again, and update the driver if it recurs")
}

/// Adds the spans of kernels that ran in a row between two events.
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
        let (begun, ran) = (origin + between(first, start)?, between(start, end)?);
        let duration = match kernels.get(index + 1) {
            // A download kernel estimates its end, so that stamp can lie after the next kernel's
            // start.
            Some(&[next, _]) => (ran + MOST_HAND_OVER).min(between(start, next)?),
            None => ran + before.saturating_duration_since(begun + ran).min(MOST_DRAIN),
        };
        // Some GPUs' clocks tick only once a microsecond, and a duration of 0 would mean that the
        // kernel did not run.
        spans.push((begun, duration.max(Duration::from_nanos(1))));
    }
    Ok(())
}
