//! Ending a call early.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use super::pool::is_pool_thread;

const CHECK_INTERVAL: Duration = Duration::from_millis(20);

/// A handle that cancels the calls of every codec that it was given to. Unfinished images fail with
/// [`ErrorKind::Cancelled`](crate::ErrorKind::Cancelled). Later calls fail in the same way, until the
/// codec's cancellation is replaced or removed. Clones share one state.
///
/// ```
/// use htscope::{Cancellation, Decoder, ErrorKind};
///
/// let (mut decoder, cancellation) = (Decoder::new(Default::default())?, Cancellation::new());
/// decoder.set_cancellation(Some(cancellation.clone()));
/// cancellation.cancel(); // From any thread.
/// let result = decoder.decode(&std::fs::read("testdata/rgb8-lossless.j2c")?);
/// assert_eq!(result.unwrap_err().kind(), ErrorKind::Cancelled);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Default)]
pub struct Cancellation(Arc<State>);

#[derive(Default)]
struct State {
    cancelled: AtomicBool,
    check: Option<Check>,
    parent: Option<Cancellation>,
}

struct Check {
    should_cancel: Box<dyn Fn() -> bool + Send + Sync>,
    made: Instant,
    /// The number of whole intervals between `made` and the last run of the check.
    intervals: AtomicU64,
}

impl Cancellation {
    /// Creates a cancellation that is triggered only by [`cancel`](Self::cancel).
    pub fn new() -> Self {
        Self::default()
    }

    /// Creates a cancellation that is also triggered when `check` returns true. During a call, `check`
    /// runs about every 20 ms on the thread that made the call, which is where an interpreter handles
    /// its signals. A `check` that panics cancels too.
    pub fn when(check: impl Fn() -> bool + Send + Sync + 'static) -> Self {
        let check =
            Check { should_cancel: Box::new(check), made: Instant::now(), intervals: 0.into() };
        Self(Arc::new(State { check: Some(check), ..State::default() }))
    }

    /// Triggers the cancellation. This cannot be undone.
    pub fn cancel(&self) {
        self.0.cancelled.store(true, Relaxed);
    }

    /// Whether it has been cancelled.
    pub fn is_cancelled(&self) -> bool {
        self.0.cancelled.load(Relaxed) || self.0.parent.as_ref().is_some_and(Self::is_cancelled)
    }

    /// Creates a cancellation that is triggered with `parent`, and can also be triggered on its own.
    pub(crate) fn within(parent: Option<Self>) -> Self {
        Self(Arc::new(State { parent, ..State::default() }))
    }

    /// Runs the check if it is due, and says whether it has been cancelled.
    pub(super) fn poll(&self) -> bool {
        if self.0.cancelled.load(Relaxed) {
            return true;
        }
        if self.0.check.as_ref().is_some_and(Check::says_cancel) {
            self.cancel();
            return true;
        }
        self.0.parent.as_ref().is_some_and(Self::poll)
    }
}

impl Check {
    fn says_cancel(&self) -> bool {
        if is_pool_thread() {
            return false;
        }
        let intervals = (self.made.elapsed().as_micros() / CHECK_INTERVAL.as_micros()) as u64;
        self.intervals.swap(intervals, Relaxed) != intervals
            && catch_unwind(AssertUnwindSafe(&self.should_cancel)).unwrap_or(true)
    }
}

impl std::fmt::Debug for Cancellation {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Cancellation").field("is_cancelled", &self.is_cancelled()).finish()
    }
}
