//! Runs Python's signal handlers during work that has let go of the GIL, so that Ctrl-C ends it.

use std::cell::RefCell;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use htscope::Cancellation;
use pyo3::prelude::*;

use crate::resources;

/// A check waits for the GIL, which takes 5 ms if another thread is busy, so checks are kept rare.
pub const CHECK_INTERVAL: Duration = Duration::from_millis(100);

/// The signals of one call. Only the thread that made the call checks them.
#[derive(Clone)]
pub struct Signals(Arc<State>);

struct State {
    last_check: Mutex<Instant>,
    raised: OnceLock<PyErr>,
}

thread_local! {
    static OF_THIS_THREAD: RefCell<Option<Signals>> = const { RefCell::new(None) };
}

impl Signals {
    /// Runs `work` without the GIL. If a handler raises meanwhile, that is the outcome.
    pub fn watch<R: Send>(
        py: Python<'_>,
        work: impl FnOnce(&Self) -> PyResult<R> + Send,
    ) -> PyResult<R> {
        let signals =
            Self(Arc::new(State { last_check: Instant::now().into(), raised: OnceLock::new() }));
        let outer = OF_THIS_THREAD.replace(Some(signals.clone()));
        let outcome = py.detach(|| work(&signals));
        OF_THIS_THREAD.set(outer);
        match signals.0.raised.get() {
            Some(raised) => Err(raised.clone_ref(py)),
            None => py.check_signals().and(outcome),
        }
    }

    /// Like [`watch`](Self::watch), for work that cannot be cancelled. The work runs on its own thread.
    /// If a handler raises meanwhile, the thread is left to finish and its result is dropped.
    pub fn watch_on_thread<R: Send + 'static>(
        py: Python<'_>,
        work: impl FnOnce() -> R + Send + 'static,
    ) -> PyResult<R> {
        Self::watch(py, |signals| {
            let (alive, ended) = mpsc::channel::<()>();
            let thread = resources::spawn("htscope-call", move || {
                let _alive = alive;
                work()
            })?;
            while ended.recv_timeout(CHECK_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                signals.check()?;
            }
            Ok(thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
        })
    }

    /// Runs the handlers if a check is due. Once a handler has raised, every check fails.
    pub fn check(&self) -> PyResult<()> {
        if let Some(raised) = self.0.raised.get() {
            return Err(Python::attach(|py| raised.clone_ref(py)));
        }
        if !self.is_due() {
            return Ok(());
        }
        // An interpreter that is shutting down handles no more signals.
        let checked = Python::try_attach(|py| {
            py.check_signals().map_err(|error| self.0.raised.get_or_init(|| error).clone_ref(py))
        });
        checked.unwrap_or(Ok(()))
    }

    /// The signals of the call that this thread is in.
    pub fn of_this_thread() -> Option<Self> {
        OF_THIS_THREAD.with_borrow(Clone::clone)
    }

    /// Ends the call with an exception that a signal handler raised inside Python code which the call
    /// ran.
    pub fn end_with(&self, raised: PyErr) {
        self.0.raised.get_or_init(|| raised);
    }

    pub fn cancellation(&self) -> Cancellation {
        let signals = self.clone();
        Cancellation::when(move || signals.check().is_err())
    }

    fn is_due(&self) -> bool {
        let mut last_check = self.0.last_check.lock().unwrap_or_else(PoisonError::into_inner);
        let is_due = last_check.elapsed() >= CHECK_INTERVAL;
        if is_due {
            *last_check = Instant::now();
        }
        is_due
    }
}
