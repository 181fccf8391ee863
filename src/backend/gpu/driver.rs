//! What the layout, staging and timing need of a GPU's API.

use std::time::{Duration, Instant};

use super::command::Command;
use super::kernels::Kernel;
use crate::error::{Error, Result};

/// How long to wait for a graph capture to end. Another thread's capture takes milliseconds, but the
/// calling thread's own cannot end while it waits.
const CAPTURE_PATIENCE: Duration = Duration::from_secs(5);
const NAP: Duration = Duration::from_micros(100);

#[derive(Clone, Copy)]
pub struct Properties {
    pub index: usize,
    pub memory_bytes: u64,
    pub multiprocessors: u32,
    /// The shared memory of each multiprocessor.
    pub shared_memory_bytes: u32,
}

/// One of the things that a launch runs in order.
pub enum Node<'a, Event> {
    Command(Command),
    Event(&'a Event),
}

/// Where a copy that the host waits for goes.
pub enum CopyTarget<'a> {
    Host(&'a mut [u8]),
    Device { address: u64, bytes: usize },
}

/// One GPU. Any thread may call its methods, whatever other threads do on the same GPU. The memory,
/// streams and events that it makes are freed on drop.
pub trait Driver: Copy + Send + Sync + 'static {
    type Entered;
    type Memory: Send + Sync;
    /// Host memory that the GPU's copy engines can reach, and its kernels at the same address.
    type Pinned: AsRef<[u8]> + AsMut<[u8]> + Send + Sync;
    type Stream: Send + Sync;
    type Event: Send + Sync;
    /// A cache of earlier launches, which makes a launch with the same sequence of nodes cheaper.
    type Programs: Default + Send;

    fn properties(self) -> Properties;

    /// Makes the GPU current on this thread. Every method does so itself, but skips that work while
    /// the returned guard lives.
    fn enter(self) -> Result<Self::Entered>;

    /// Allocates device memory, and returns it with its device address.
    fn allocate(self, bytes: usize) -> Result<(Self::Memory, u64)>;

    fn allocate_pinned(self, bytes: usize) -> Result<Self::Pinned>;

    /// Whether all of `bytes` lies in one stretch of pinned memory.
    fn is_pinned(self, bytes: &[u8]) -> bool;

    /// Does the slow part of a kernel's first launch.
    fn load(self, kernel: Kernel) -> Result<()>;

    fn new_stream(self) -> Result<Self::Stream>;

    /// Submits the nodes all at once, to run in order. No stall of the host can then come between a
    /// command and the events that time it.
    ///
    /// # Safety
    /// The memory that the commands name must stay valid until they have run.
    unsafe fn launch(
        self,
        nodes: &[Node<Self::Event>],
        programs: &mut Self::Programs,
        stream: &Self::Stream,
    ) -> Result<()>;

    fn is_idle(self, stream: &Self::Stream) -> Result<bool>;

    /// Copies from the device address `source` once the events `after` have happened, and waits for
    /// the copy to end.
    ///
    /// # Safety
    /// Both sides must be valid for the length of the copy.
    unsafe fn copy(self, source: u64, target: CopyTarget, after: &[Self::Event]) -> Result<()>;

    fn new_timed_event(self) -> Result<Self::Event>;

    fn record(self, event: &Self::Event, stream: &Self::Stream) -> Result<()>;

    /// Holds the stream's later work back until `event` has happened.
    fn follow(self, stream: &Self::Stream, event: &Self::Event) -> Result<()>;

    fn has_happened(self, event: &Self::Event) -> bool;

    /// The device's time between two events, in milliseconds.
    fn elapsed(self, earlier: &Self::Event, later: &Self::Event) -> Result<f64>;

    /// Records an event after the work that is now on the caller's stream. Returns `None` while using
    /// that stream would spoil the capture of a graph.
    ///
    /// # Safety
    /// `stream` must be a stream of this GPU.
    unsafe fn mark(self, stream: usize) -> Result<Option<Self::Event>>;

    /// Like [`mark`](Self::mark), but waits for a capture to end. The wait fails after
    /// [`CAPTURE_PATIENCE`], or when `go_on` does.
    ///
    /// # Safety
    /// As for [`mark`](Self::mark).
    unsafe fn mark_when_possible(
        self,
        stream: usize,
        go_on: impl Fn() -> Result<()>,
    ) -> Result<Self::Event> {
        let start = Instant::now();
        while start.elapsed() < CAPTURE_PATIENCE {
            // SAFETY: the caller vouches for the stream.
            if let Some(event) = unsafe { self.mark(stream)? } {
                return Ok(event);
            }
            go_on()?;
            std::thread::sleep(NAP);
        }
        let cause = "the stream of the device memory is being captured into a graph";
        Err(Error::invalid(cause, "make the call outside the capture, or name another stream"))
    }
}
