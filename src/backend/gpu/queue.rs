//! A lane's stream. It runs lists of commands in order, and times each command on the device.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Instant;

use super::Gpu;
use super::clock::{Anchor, Clock};
use super::command::{Command, Operation};
use super::driver::{Driver, Node};
use super::memory::Mirror;
use super::timer::{LEAD_BYTES, Timer};
use crate::backend::{Fence, Signal};
use crate::error::Result;
use crate::image::{DeviceMemory, Owner};
use crate::profile::{Activity, DeviceSpan, Recorder};

/// Names one of the submissions that can be under way at once. Each has its own events and cached
/// launches, which the same part of the next group uses again.
#[derive(Clone, Copy)]
pub enum Part {
    Tables,
    Main,
    EarlyUpload(usize),
}

pub struct Queue<D: Driver> {
    driver: D,
    number: u32,
    progress: Arc<Progress<D>>,
    submissions: Vec<Submission<D>>,
    /// The indices of the submissions whose times have not been reported, in the order of submission.
    unreported: Vec<usize>,
    fences: Vec<Fence>,
    owners: Vec<Owner>,
    clock: Arc<Clock<D>>,
    anchor: Option<Arc<Anchor<D>>>,
    /// The memory that the timer's throwaway copies read and write.
    ballast: Mirror<D>,
    /// The kernels' constant tables, once their upload has been submitted.
    tables: Option<Mirror<D>>,
}

struct Progress<D: Driver> {
    driver: D,
    stream: D::Stream,
    /// Whether commands may still be running.
    busy: AtomicBool,
}

struct Submission<D: Driver> {
    commands: Vec<Command>,
    timer: Timer<D>,
    programs: D::Programs,
    /// When the commands were submitted, if they are being timed.
    submitted: Option<Instant>,
}

impl<D: Driver> Signal for Progress<D> {
    fn has_come(&self) -> Result<bool> {
        let is_idle = self.driver.is_idle(&self.stream)?;
        self.busy.store(!is_idle, SeqCst);
        Ok(is_idle)
    }
}

impl<D: Driver> Queue<D> {
    pub fn new(&Gpu { driver, ref clock, .. }: &Gpu<D>, number: u32) -> Result<Self> {
        let progress = Progress { driver, stream: driver.new_stream()?, busy: false.into() };
        let (submissions, unreported, fences, owners) = Default::default();
        Ok(Self {
            driver,
            number,
            progress: Arc::new(progress),
            submissions,
            unreported,
            fences,
            owners,
            clock: clock.clone(),
            anchor: None,
            ballast: Mirror::empty(driver),
            tables: None,
        })
    }

    pub fn pending(&self) -> Option<Arc<dyn Signal>> {
        self.progress.busy.load(SeqCst).then(|| self.progress.clone() as _)
    }

    /// Forgets the last group, and releases the owners that were kept for it. The stream has to be
    /// idle.
    pub fn reset(&mut self) {
        self.unreported.clear();
        self.fences.clear();
        self.owners.clear();
        self.anchor = None;
    }

    /// Has the next [`Part::Main`] wait for `fence`.
    pub fn follow(&mut self, fence: Fence) {
        self.fences.push(fence);
    }

    /// Keeps the memory's owner alive until the next [`reset`](Self::reset).
    pub fn keep(&mut self, memory: &DeviceMemory) {
        self.owners.extend(memory.owner.0.clone());
    }

    pub fn keep_owner(&mut self, owner: Owner) {
        self.owners.push(owner);
    }

    /// The device address of the constant tables `bytes`. The first call uploads them, and later
    /// calls have to pass the same bytes.
    pub fn tables(&mut self, bytes: &[u8], recorder: &mut Recorder) -> Result<u64> {
        if let Some(tables) = &self.tables {
            return Ok(tables.address(0));
        }
        let mut tables = Mirror::empty(self.driver);
        recorder.host(Activity::Alloc, || {
            tables.host.reserve(bytes.len()).and_then(|()| tables.device.reserve(bytes.len()))
        })?;
        tables.host.bytes_mut()[..bytes.len()].copy_from_slice(bytes);
        let upload = tables.upload(Activity::TableUpload, 0..bytes.len());
        // SAFETY: the queue keeps both buffers.
        unsafe { self.submit(Part::Tables, [upload], recorder)? };
        Ok(self.tables.insert(tables).address(0))
    }

    /// Starts the commands that are not empty. They run even if timing them fails. If there are
    /// dispatches, the last command has to be a download that ends with [room for their
    /// timestamps][1].
    ///
    /// [1]: super::timer::with_stamps
    ///
    /// # Safety
    /// The memory that they name must be left alone while the queue is [pending](Self::pending).
    pub unsafe fn submit(
        &mut self,
        part: Part,
        commands: impl IntoIterator<Item = Command>,
        recorder: &mut Recorder,
    ) -> Result<()> {
        let index = self.fill(part, commands);
        if self.submissions[index].commands.is_empty() {
            return Ok(());
        }
        recorder.host(Activity::Alloc, || self.load_kernels(index))?;
        let mut timing = recorder.enabled().then(|| self.prepare_timing(index, recorder));
        recorder.host(Activity::Submit, || {
            if matches!(part, Part::Main) {
                self.await_fences()?;
            }
            if let Some(Ok(())) = timing {
                // SAFETY: the caller vouches for the memory.
                timing = Some(unsafe { self.launch(index, true) });
            }
            match timing {
                Some(Ok(())) => Ok(()),
                // SAFETY: as above.
                None | Some(Err(_)) => unsafe { self.launch(index, false) },
            }
        })?;
        if let Some(Err(fault)) = timing {
            recorder.timing_error(fault.to_string());
        }
        self.unreported.push(index);
        Ok(())
    }

    /// Gives the recorder the times of the finished commands. `split` says which fractions of a
    /// command's time belong to other activities.
    ///
    /// # Safety
    /// The host memory of the last download must still be there.
    pub unsafe fn report(
        &mut self,
        recorder: &mut Recorder,
        split: impl Fn(&Command) -> Vec<(Activity, f64)>,
    ) {
        let unreported = self.unreported.drain(..);
        if !recorder.enabled() {
            return;
        }
        let _entered = self.driver.enter().inspect_err(|it| recorder.timing_error(it.to_string()));
        for Submission { commands, timer, submitted, .. } in
            unreported.map(|it| &self.submissions[it])
        {
            let (spans, fault) = match submitted.and(self.anchor.as_ref()) {
                // SAFETY: the caller vouches for the memory.
                Some(anchor) => unsafe { timer.read(commands, anchor) },
                None => Default::default(),
            };
            if let Some(fault) = fault {
                recorder.timing_error(fault.to_string());
            }
            for (index, command) in commands.iter().enumerate() {
                match submitted.zip(spans.get(index)) {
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
                    None if command.is_dispatch() => recorder.untimed_launch(command.activity),
                    None => {}
                }
            }
        }
    }

    /// Stores the commands that are not empty in the part's submission, and returns that submission's
    /// index.
    fn fill(&mut self, part: Part, commands: impl IntoIterator<Item = Command>) -> usize {
        let index = match part {
            Part::Tables => 0,
            Part::Main => 1,
            Part::EarlyUpload(number) => 2 + number,
        };
        while self.submissions.len() <= index {
            let (commands, programs) = Default::default();
            let timer = Timer::new(self.driver);
            self.submissions.push(Submission { commands, timer, programs, submitted: None });
        }
        let own = &mut self.submissions[index].commands;
        own.clear();
        own.extend(commands.into_iter().filter(|command| !command.is_empty()));
        index
    }

    fn load_kernels(&self, index: usize) -> Result<()> {
        self.submissions[index].commands.iter().try_for_each(|command| match command.operation {
            Operation::Launch { kernel, .. } => self.driver.load(kernel),
            _ => Ok(()),
        })
    }

    fn prepare_timing(&mut self, index: usize, recorder: &mut Recorder) -> Result<()> {
        recorder.host(Activity::Alloc, || {
            let Submission { commands, timer, .. } = &mut self.submissions[index];
            self.ballast.host.reserve(LEAD_BYTES)?;
            self.ballast.device.reserve(LEAD_BYTES)?;
            timer.prepare(commands)
        })?;
        if self.anchor.is_none() {
            let anchor =
                recorder.host(Activity::Submit, || self.clock.anchor(&self.progress.stream));
            self.anchor = Some(anchor?);
        }
        Ok(())
    }

    fn await_fences(&mut self) -> Result<()> {
        self.fences.drain(..).try_for_each(|fence| {
            let event = fence.downcast_ref().expect("a lane is given the fences of its own GPU");
            self.progress.busy.store(true, SeqCst);
            self.driver.follow(&self.progress.stream, event)
        })
    }

    unsafe fn launch(&mut self, index: usize, timed: bool) -> Result<()> {
        let Submission { commands, timer, programs, submitted } = &mut self.submissions[index];
        *submitted = timed.then(Instant::now);
        let nodes = if timed {
            timer.nodes(commands, &self.ballast)
        } else {
            commands.iter_mut().for_each(|command| command.stamp_at(0));
            commands.iter().copied().map(Node::Command).collect()
        };
        // SAFETY: the caller of `submit` vouches for the memory.
        unsafe { self.driver.launch(&nodes, programs, &self.progress.stream)? };
        self.progress.busy.store(true, SeqCst);
        Ok(())
    }
}
