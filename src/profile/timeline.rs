//! What ran where and when during one operation, on the host's clock.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use super::activity::{Activity, ActivitySet};
use super::per_process::PerProcess;

/// Enough for one image, so that a short call does not grow the list.
const USUAL_HOST_SPANS: usize = 64;

/// A kernel or a copy, as the device timed it.
#[derive(Clone, Debug)]
pub struct DeviceSpan {
    pub name: &'static str,
    pub activity: Activity,
    pub stream: u32,
    pub submitted: Instant,
    /// Already converted to the host's clock.
    pub start: Instant,
    pub duration: Duration,
    pub work: DeviceWork,
    /// Fractions of `duration` that belong to other activities, from counters inside the kernel.
    pub split: Vec<(Activity, f64)>,
}

#[derive(Clone, Copy, Debug, serde::Serialize)]
#[serde(untagged)]
pub enum DeviceWork {
    Kernel { grid: [u32; 3], block: [u32; 3] },
    Copy { bytes: u64 },
}

impl DeviceSpan {
    pub(super) fn end(&self) -> Instant {
        self.start + self.duration
    }

    pub(super) fn is_kernel(&self) -> bool {
        matches!(self.work, DeviceWork::Kernel { .. })
    }
}

#[derive(Clone, Debug)]
pub(super) struct HostThread {
    pub number: u64,
    pub name: Option<Arc<str>>,
}

thread_local! {
    static THIS_THREAD: HostThread = {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        let name = std::thread::current().name().map(Arc::from);
        HostThread { number: NEXT.fetch_add(1, Ordering::Relaxed), name }
    };
}

impl HostThread {
    /// Stands for any thread that decodes from a thread-local's destructor.
    const EXITING: Self = Self { number: 0, name: None };

    pub fn current() -> Self {
        THIS_THREAD.try_with(Self::clone).unwrap_or(Self::EXITING)
    }

    pub fn current_number() -> u64 {
        THIS_THREAD.try_with(|thread| thread.number).unwrap_or(Self::EXITING.number)
    }
}

#[derive(Clone, Debug)]
pub(super) struct HostSpan {
    pub thread: HostThread,
    pub kind: SpanKind,
    pub start: Instant,
    pub end: Instant,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum SpanKind {
    Work(ActivitySet),
    /// The calling thread's view of a parallel region. It encloses that thread's own work in it.
    Region,
}

#[derive(Debug)]
pub(super) struct Timeline {
    pub origin: Arc<Instant>,
    pub caller: HostThread,
    pub start: Instant,
    pub end: Instant,
    /// A thread's spans are in order of their start, and nest or follow each other.
    pub host: Vec<HostSpan>,
    pub device: Vec<DeviceSpan>,
}

impl Timeline {
    pub fn start() -> Self {
        let (origin, start) = origin_and_now();
        let caller = HostThread::current();
        Self {
            origin,
            caller,
            start,
            end: start,
            host: Vec::with_capacity(USUAL_HOST_SPANS),
            device: Vec::new(),
        }
    }

    /// An empty timeline for a part of the same operation.
    pub fn branch(&self) -> Self {
        let (origin, caller) = (self.origin.clone(), self.caller.clone());
        let host = Vec::with_capacity(USUAL_HOST_SPANS / 2);
        Self { origin, caller, host, device: Vec::new(), ..*self }
    }
}

/// Returns an origin that is no later than the start of any existing timeline, and the present time. A
/// trace counts from the origin, because viewers drop negative times and the first operation to end
/// need not be the first to start.
pub(super) fn origin_and_now() -> (Arc<Instant>, Instant) {
    static ORIGIN: PerProcess<Weak<Instant>> = PerProcess::new();
    let mut shared = ORIGIN.lock();
    let now = Instant::now();
    let origin = shared.upgrade().unwrap_or_else(|| Arc::new(now));
    *shared = Arc::downgrade(&origin);
    (origin, now)
}

/// A report's timeline. It is not serialised, so it takes no part in comparing reports either.
#[derive(Clone, Default, Debug)]
pub(super) struct AttachedTimeline(pub Option<Arc<Timeline>>);

impl PartialEq for AttachedTimeline {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

pub(super) fn nanos(duration: Duration) -> u64 {
    u64::try_from(duration.as_nanos()).unwrap_or(u64::MAX)
}
