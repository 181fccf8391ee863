//! A stream that runs one list of commands at a time, and times each of them on the device.

use std::time::Instant;

use super::driver::{Current, Device};
use super::graph::{Command, Graph, Operation};
use super::stream::{Event, Stream};
use crate::error::Result;
use crate::profile::{Activity, DeviceSpan, Recorder};

/// Shapes of command lists whose graphs are kept.
const MAX_GRAPHS: usize = 8;

/// Ties the device's clock to the host's. Event times are 32-bit floats, so each operation
/// needs its own anchor.
pub struct Clock {
    device: &'static Device,
    event: Option<Event>,
    anchor: Option<Instant>,
}

pub struct Queue {
    device: &'static Device,
    number: u32,
    stream: Stream,
    events: Vec<[Event; 2]>,
    /// The one used last is at the end.
    graphs: Vec<Graph>,
    commands: Vec<Command>,
    /// When the commands were submitted, if they are being timed.
    timed_since: Option<Instant>,
    /// Whether the last commands may still be running.
    busy: bool,
}

impl Clock {
    pub fn new(device: &'static Device) -> Self {
        Self { device, event: None, anchor: None }
    }

    pub fn start_operation(&mut self) {
        self.anchor = None;
    }

    /// `stream` is idle, so the event happens as soon as it is recorded.
    fn anchor_on(&mut self, stream: &Stream, current: &Current) -> Result<()> {
        if self.anchor.is_none() {
            let event = self.event.take().map_or_else(|| Event::new(self.device, current), Ok)?;
            let now = Instant::now();
            // SAFETY: the stream is ours.
            unsafe { self.event.insert(event).record(stream.handle, current)? };
            self.anchor = Some(now);
        }
        Ok(())
    }
}

impl Queue {
    pub fn new(device: &'static Device, number: u32, current: &Current) -> Result<Self> {
        let (events, graphs, commands) = Default::default();
        let stream = Stream::new(device, current)?;
        Ok(Self {
            device,
            number,
            stream,
            events,
            graphs,
            commands,
            timed_since: None,
            busy: false,
        })
    }

    /// Starts the commands that are not empty. A fault in timing them does not stop them.
    ///
    /// # Safety
    /// The memory that they name must be left alone until [`wait`](Self::wait) has succeeded.
    pub unsafe fn submit(
        &mut self,
        commands: impl IntoIterator<Item = Command>,
        clock: &mut Clock,
        recorder: &mut Recorder,
        current: &Current,
    ) -> Result<()> {
        self.commands.clear();
        self.commands.extend(commands.into_iter().filter(|command| !command.is_empty()));
        recorder.host(Activity::Alloc, || self.load_kernels(current))?;
        (self.timed_since, self.busy) = (None, true);
        let mut timing_fault = None;
        if recorder.enabled() {
            let timed =
                recorder.host(Activity::Alloc, || self.reserve_events(current)).and_then(|()| {
                    recorder.host(Activity::Submit, || {
                        self.timed_since = Some(Instant::now());
                        clock.anchor_on(&self.stream, current)?;
                        // SAFETY: the caller vouches for the memory.
                        unsafe { self.launch(true, current) }
                    })
                });
            let Err(error) = timed else { return Ok(()) };
            (self.timed_since, timing_fault) = (None, Some(error));
        }
        // SAFETY: as above.
        recorder.host(Activity::Submit, || unsafe { self.launch(false, current) })?;
        timing_fault.into_iter().for_each(|error| recorder.timing_error(error.to_string()));
        Ok(())
    }

    pub fn wait(&mut self, recorder: &mut Recorder, current: &Current) -> Result<()> {
        if self.busy {
            recorder.host(Activity::Wait, || self.stream.wait(current))?;
            self.busy = false;
        }
        Ok(())
    }

    /// Gives the recorder the times of the finished commands. `split` says which fractions of a
    /// command's time belong to other activities.
    pub fn report(
        &self,
        clock: &Clock,
        recorder: &mut Recorder,
        current: &Current,
        split: impl Fn(&Command) -> Vec<(Activity, f64)>,
    ) {
        if !recorder.enabled() {
            return;
        }
        for (index, command) in self.commands.iter().enumerate() {
            let span = self.timed_since.zip(clock.anchor).zip(clock.event.as_ref()).map(
                |((submitted, anchor), origin)| {
                    let [start, end] = &self.events[index];
                    Ok::<_, crate::Error>(DeviceSpan {
                        name: command.name(),
                        activity: command.activity,
                        stream: self.number,
                        submitted,
                        start: anchor + start.since(origin, current)?,
                        duration: end.since(start, current)?,
                        work: command.work(),
                        split: split(command),
                    })
                },
            );
            match span {
                Some(Ok(span)) => {
                    recorder.device(span);
                    continue;
                }
                Some(Err(error)) => recorder.timing_error(error.to_string()),
                None => {}
            }
            if matches!(command.operation, Operation::Launch { .. }) {
                recorder.untimed_launch(command.activity);
            }
        }
    }

    fn load_kernels(&self, current: &Current) -> Result<()> {
        self.commands.iter().try_for_each(|command| match command.operation {
            Operation::Launch { kernel, .. } => {
                self.device.kernels.function(kernel, current).map(drop)
            }
            _ => Ok(()),
        })
    }

    fn reserve_events(&mut self, current: &Current) -> Result<()> {
        while self.events.len() < self.commands.len() {
            self.events
                .push([Event::new(self.device, current)?, Event::new(self.device, current)?]);
        }
        Ok(())
    }

    unsafe fn launch(&mut self, timed: bool, current: &Current) -> Result<()> {
        if self.commands.is_empty() {
            return Ok(());
        }
        let known = self.graphs.iter().position(|graph| graph.has_shape(&self.commands, timed));
        let mut graph =
            known.map_or_else(|| Graph::empty(self.device), |at| self.graphs.remove(at));
        let events = if timed { &self.events[..] } else { &[] };
        // SAFETY: the caller of `submit` vouches for the memory.
        unsafe { graph.launch(&self.commands, events, &self.stream, current)? };
        if self.graphs.len() == MAX_GRAPHS {
            self.graphs.remove(0);
        }
        self.graphs.push(graph);
        Ok(())
    }
}
