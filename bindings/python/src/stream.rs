//! The consumer's side of `decode_iter`: the window of inputs whose images it has not got yet.

use std::collections::VecDeque;
use std::sync::mpsc::RecvTimeoutError;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use htscope::BatchLimits;
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;

use crate::batch::Outcome;
use crate::decoder::Decoder;
use crate::input::Objects;
use crate::item::Named;
use crate::profile::Labels;
use crate::reader::{Group, Link};
use crate::signals::{CHECK_INTERVAL, Signals};

/// The consumer works on one group while the others are read and decoded.
const GROUPS_IN_WINDOW: usize = 4;
/// How long closing waits for the reader thread. A thread that is stuck in a read for longer is left to
/// end by itself.
const CLOSING_LIMIT: Duration = Duration::from_millis(500);

#[pyclass(module = "htscope._native")]
pub struct Stream {
    decoder: Py<Decoder>,
    /// `None` once it is closed. The mutex is never locked: it only makes the class `Sync`.
    link: Mutex<Option<Link>>,
    process: u32,
    objects: Objects,
    /// The inputs that have not been sent to the reader yet.
    group: Vec<Named>,
    /// For each input whose image has not been received, the bytes of input that it holds in memory.
    window: VecDeque<u64>,
    window_bytes: u64,
    read_ahead: usize,
    limits: BatchLimits,
    /// Whether the groups that are sent from now on get reports.
    #[pyo3(set)]
    profiled: bool,
}

#[pymethods]
impl Stream {
    /// Whether another input can be added. A group starts only if all of it fits the window. Otherwise
    /// one small batch would make all later ones small.
    fn has_room(&self) -> bool {
        let wanted = self.group_len() - self.group.len();
        self.window.len() + wanted <= self.read_ahead
            && (self.window.len() < 2 || self.window_bytes < self.limits.max_bytes())
    }

    fn add(&mut self, item: &Bound<'_, PyAny>) -> PyResult<()> {
        let labels = Labels::of_call(item.py(), self.profiled)?;
        self.group.push(Named::new(item, &mut self.objects, &labels)?);
        let bytes = std::mem::take(&mut self.objects.taken_bytes);
        self.window.push_back(bytes);
        self.window_bytes += bytes;
        if self.group.len() == self.group_len() { self.send_group() } else { Ok(()) }
    }

    /// Waits for the next batch. The window must not be empty.
    fn receive(&mut self, py: Python<'_>) -> PyResult<Outcome> {
        self.send_group()?;
        let link = self.link()?;
        let finished = Signals::watch(py, move |signals| {
            // A `Receiver` is not `Sync`, so the closure has to own the unique borrow.
            let link: &mut Link = link;
            loop {
                match link.finished.recv_timeout(CHECK_INTERVAL) {
                    Ok(finished) => {
                        return link.taken.send(()).map(|()| finished).map_err(|_| ended());
                    }
                    Err(RecvTimeoutError::Timeout) => signals.check()?,
                    Err(RecvTimeoutError::Disconnected) => return Err(ended()),
                }
            }
        })?;
        let outcome = finished(py, self.decoder.get())?;
        self.window_bytes -= self.window.drain(..outcome.0.len()).sum::<u64>();
        Ok(outcome)
    }

    /// Cancels the work, and waits until the reader thread has released the inputs.
    fn close(&mut self, py: Python<'_>) {
        let Some(Link { groups, taken, finished, .. }) = self.cancel() else { return };
        drop((groups, taken));
        let deadline = Instant::now() + CLOSING_LIMIT;
        let time_left = move || deadline.saturating_duration_since(Instant::now());
        py.detach(move || while finished.recv_timeout(time_left()).is_ok() {});
    }
}

impl Stream {
    pub fn new(decoder: Py<Decoder>, link: Link, read_ahead: usize, limits: BatchLimits) -> Self {
        Self {
            decoder,
            link: Mutex::new(Some(link)),
            process: std::process::id(),
            objects: Objects::of_a_stream(),
            group: Vec::new(),
            window: VecDeque::new(),
            window_bytes: 0,
            read_ahead,
            limits,
            profiled: false,
        }
    }

    fn group_len(&self) -> usize {
        self.read_ahead.div_ceil(GROUPS_IN_WINDOW)
    }

    fn send_group(&mut self) -> PyResult<()> {
        if self.group.is_empty() {
            return Ok(());
        }
        let group = Group { images: std::mem::take(&mut self.group), profiled: self.profiled };
        self.link()?.groups.send(group).map_err(|_| ended())
    }

    fn link(&mut self) -> PyResult<&mut Link> {
        if self.process != std::process::id() {
            return Err(PyRuntimeError::new_err(
                "this iterator was made before the fork; call decode_iter in the worker itself",
            ));
        }
        self.link.get_mut().unwrap_or_else(PoisonError::into_inner).as_mut().ok_or_else(ended)
    }

    /// Cancels the work, and returns the link. The child of a fork leaks the link instead, because the
    /// parent's reader thread may have been in the middle of using a channel.
    fn cancel(&mut self) -> Option<Link> {
        let link = self.link.get_mut().unwrap_or_else(PoisonError::into_inner).take()?;
        if self.process != std::process::id() {
            std::mem::forget(link);
            return None;
        }
        link.stop.cancel();
        Some(link)
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        self.cancel();
    }
}

fn ended() -> PyErr {
    PyRuntimeError::new_err("the thread that reads ahead has ended; call decode_iter again")
}
