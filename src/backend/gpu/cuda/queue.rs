//! A stream that runs one list of commands at a time, and times each of them on the device.

use std::time::Instant;

use super::driver::{Current, Device};
use super::graph::{Command, Graph, Operation};
use super::stream::Stream;
use super::timer::{Clock, Timer};
use crate::error::Result;
use crate::profile::{Activity, DeviceSpan, Recorder};

/// Shapes of command lists whose graphs are kept.
const MAX_GRAPHS: usize = 8;

pub struct Queue {
    device: &'static Device,
    number: u32,
    stream: Stream,
    timer: Timer,
    /// The one used last is at the end.
    graphs: Vec<Graph>,
    commands: Vec<Command>,
    /// When the commands were submitted, if they are being timed.
    submitted: Option<Instant>,
    /// Whether the last commands may still be running.
    busy: bool,
}

impl Queue {
    pub fn new(device: &'static Device, number: u32, current: &Current) -> Result<Self> {
        let (graphs, commands) = Default::default();
        let stream = Stream::new(device, current)?;
        Ok(Self {
            device,
            number,
            stream,
            timer: Timer::new(device),
            graphs,
            commands,
            submitted: None,
            busy: false,
        })
    }

    /// Starts the commands that are not empty. A fault in timing them does not stop them. If there
    /// are kernels, the last command is a download that ends [with their stamps][1].
    ///
    /// [1]: super::timer::with_stamps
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
        (self.submitted, self.busy) = (None, true);
        self.timer.reset();
        let mut timing_fault = None;
        if recorder.enabled() {
            let timed = recorder
                .host(Activity::Alloc, || self.timer.prepare(&mut self.commands, current))
                .and_then(|()| {
                    recorder.host(Activity::Submit, || {
                        self.submitted = Some(Instant::now());
                        self.timer.start(clock, &self.stream, current)?;
                        // SAFETY: the caller vouches for the memory.
                        unsafe { self.launch(true, current) }
                    })
                });
            let Err(error) = timed else { return Ok(()) };
            (self.submitted, timing_fault) = (None, Some(error));
            self.timer.reset();
            self.commands.iter_mut().for_each(|command| command.stamp_at(0));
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
    ///
    /// # Safety
    /// The host memory of the last download must still be there.
    pub unsafe fn report(
        &mut self,
        clock: &mut Clock,
        recorder: &mut Recorder,
        current: &Current,
        split: impl Fn(&Command) -> Vec<(Activity, f64)>,
    ) {
        if !recorder.enabled() {
            return;
        }
        // SAFETY: the caller vouches for the memory.
        let (spans, fault) = unsafe { self.timer.read(&self.commands, clock, current) };
        fault.into_iter().for_each(|error| recorder.timing_error(error.to_string()));
        for (index, command) in self.commands.iter().enumerate() {
            match self.submitted.zip(spans.get(index)) {
                Some((submitted, &(start, duration))) => recorder.device(DeviceSpan {
                    name: command.name(),
                    activity: command.activity,
                    stream: self.number,
                    submitted,
                    start,
                    duration,
                    work: command.work(),
                    split: split(command),
                }),
                None if command.is_launch() => recorder.untimed_launch(command.activity),
                None => {}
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

    unsafe fn launch(&mut self, timed: bool, current: &Current) -> Result<()> {
        if self.commands.is_empty() {
            return Ok(());
        }
        let known = self.graphs.iter().position(|graph| graph.has_shape(&self.commands, timed));
        let mut graph =
            known.map_or_else(|| Graph::empty(self.device), |at| self.graphs.remove(at));
        let timer = timed.then_some(&self.timer);
        // SAFETY: the caller of `submit` vouches for the memory.
        unsafe { graph.launch(&self.commands, timer, &self.stream, current)? };
        if self.graphs.len() == MAX_GRAPHS {
            self.graphs.remove(0);
        }
        self.graphs.push(graph);
        Ok(())
    }
}
