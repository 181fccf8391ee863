//! Parallel regions, whose wall time is shared out by cycle counters that each thread keeps.

use std::cell::Cell;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use super::activity::{Activity, ActivitySet, PerActivity};
use super::announce::Announcement;
use super::timeline::{HostSpan, HostThread, SpanKind, nanos};

/// Threads log into separate shards, so that short tasks do not queue for one lock.
const SHARDS: usize = 32;
const MAX_SPANS_PER_THREAD: usize = 32;
/// Like tasks that follow within this many ticks (some microseconds) are drawn as one span.
const JOINABLE_GAP: u64 = 30_000;

#[cfg(target_arch = "x86_64")]
#[inline]
fn ticks() -> u64 {
    // SAFETY: every x86-64 processor has the instruction, and it touches no memory.
    unsafe { std::arch::x86_64::_rdtsc() }
}

#[cfg(not(target_arch = "x86_64"))]
fn ticks() -> u64 {
    static FIRST: std::sync::LazyLock<Instant> = std::sync::LazyLock::new(Instant::now);
    nanos(FIRST.elapsed())
}

thread_local! {
    /// Ticks that this thread has given to any activity. A task that waits runs other tasks
    /// meanwhile, and must not count their ticks again.
    static CLAIMED: Cell<u64> = const { Cell::new(0) };
    /// Kept from this thread's last region. Freeing what other threads have allocated is slow.
    static SPARE: Cell<Option<Box<Shards>>> = const { Cell::new(None) };
}

/// A stretch of wall time in which any number of threads work.
pub struct Region(Option<Box<Shards>>);

#[derive(Default)]
struct Shards {
    each: [Shard; SHARDS],
    /// A bit for each one that has been written to.
    used: AtomicU32,
}

#[derive(Default)]
#[repr(align(64))]
struct Shard(Mutex<Vec<ThreadLog>>);

struct ThreadLog {
    thread: HostThread,
    used: bool,
    ticks: PerActivity,
    dispatches: PerActivity,
    spans: Vec<TickSpan>,
}

#[derive(Clone, Copy)]
struct TickSpan {
    activities: ActivitySet,
    start: u64,
    end: u64,
}

/// What a finished region measured.
pub(super) struct RegionTimes {
    pub start: Instant,
    pub end: Instant,
    /// The region's wall time, shared out.
    pub wall_ns: PerActivity,
    pub thread_ns: PerActivity,
    pub dispatches: PerActivity,
    pub spans: Vec<HostSpan>,
}

impl Region {
    /// A region that records nothing.
    pub const DISABLED: Self = Self(None);

    /// Starts counting now, on the calling thread. Dropping the counters adds them to the region.
    #[inline]
    pub fn laps(&self) -> Laps<'_> {
        Laps { counters: self.0.as_deref().map(Counters::start), task: Announcement::NONE }
    }

    pub(super) fn measure<T>(work: impl FnOnce(&Region) -> T) -> (T, RegionTimes) {
        let region = Self(Some(SPARE.try_with(Cell::take).ok().flatten().unwrap_or_default()));
        let start = (Instant::now(), ticks());
        let result = work(&region);
        let end = (Instant::now(), ticks());
        (result, region.into_times(start, end))
    }

    fn into_times(
        self,
        (start, first): (Instant, u64),
        (end, last): (Instant, u64),
    ) -> RegionTimes {
        let wall_ns = nanos(end - start);
        let wall_ticks = last.saturating_sub(first);
        // Clamped, because the counters of two sockets may be apart.
        let instant = |tick: u64| {
            let elapsed = tick.saturating_sub(first).min(wall_ticks);
            start + Duration::from_nanos(share(wall_ns, elapsed, wall_ticks))
        };

        let (mut ticks, mut dispatches) = (PerActivity::default(), PerActivity::default());
        let mut spans = Vec::new();
        let mut shards = self.0.unwrap_or_default();
        let used = std::mem::take(shards.used.get_mut());
        for (_, shard) in shards.each.iter_mut().enumerate().filter(|(at, _)| used >> at & 1 != 0) {
            let logs = shard.0.get_mut().unwrap_or_else(PoisonError::into_inner);
            logs.retain_mut(|log| std::mem::take(&mut log.used));
            for log in logs {
                ticks.add(&std::mem::take(&mut log.ticks));
                dispatches.add(&std::mem::take(&mut log.dispatches));
                spans.extend(log.spans.drain(..).map(|span| HostSpan {
                    thread: log.thread.clone(),
                    kind: SpanKind::Work(span.activities),
                    start: instant(span.start),
                    end: instant(span.end),
                }));
            }
        }
        // A thread that is ending keeps nothing.
        let _ = SPARE.try_with(|spare| spare.set(Some(shards)));
        let all_ticks = ticks.total();
        RegionTimes {
            start,
            end,
            wall_ns: ticks.map(|part| share(wall_ns, part, all_ticks)),
            thread_ns: ticks.map(|part| share(wall_ns, part, wall_ticks)),
            dispatches,
            spans,
        }
    }
}

/// `amount * part / whole`, rounded up so that work which ran never comes to nothing.
fn share(amount: u64, part: u64, whole: u64) -> u64 {
    if part == 0 || whole == 0 {
        return 0;
    }
    (u128::from(amount) * u128::from(part)).div_ceil(u128::from(whole)) as u64
}

/// One thread's cycle counters within a [`Region`].
pub struct Laps<'region> {
    counters: Option<Counters<'region>>,
    /// Also keeps the laps on their thread.
    task: Announcement,
}

impl Laps<'_> {
    /// Gives the time since the last lap, or since the start, to `activity`.
    #[inline]
    pub fn lap(&mut self, activity: Activity) {
        if let Some(counters) = &mut self.counters {
            counters.lap(activity);
        }
    }

    /// Begins a CPU task, and counts it under `activity`.
    #[inline]
    pub fn dispatched(&mut self, activity: Activity) {
        // Ranges nest, so the last task's has to end first.
        self.task = Announcement::NONE;
        self.task = Announcement::of(activity);
        if let Some(counters) = &mut self.counters {
            super::count_hook(super::Hook::Span);
            counters.dispatches[activity] += 1;
        }
    }
}

impl Drop for Laps<'_> {
    #[inline]
    fn drop(&mut self) {
        if let Some(counters) = &self.counters {
            counters.merge();
        }
    }
}

struct Counters<'region> {
    shards: &'region Shards,
    start: u64,
    last_lap: u64,
    claimed_at_last_lap: u64,
    ticks: PerActivity,
    dispatches: PerActivity,
}

impl<'region> Counters<'region> {
    fn start(shards: &'region Shards) -> Self {
        let now = ticks();
        Self {
            shards,
            start: now,
            last_lap: now,
            claimed_at_last_lap: CLAIMED.get(),
            ticks: PerActivity::default(),
            dispatches: PerActivity::default(),
        }
    }

    #[inline]
    fn lap(&mut self, activity: Activity) {
        super::count_hook(super::Hook::Lap);
        let now = ticks().max(self.last_lap);
        let claimed = CLAIMED.get();
        let own = (now - self.last_lap).saturating_sub(claimed - self.claimed_at_last_lap);
        self.ticks[activity] += own;
        self.last_lap = now;
        self.claimed_at_last_lap = claimed + own;
        CLAIMED.set(self.claimed_at_last_lap);
    }

    fn merge(&self) {
        let number = HostThread::current_number();
        let shard = number as usize % SHARDS;
        let mut logs = self.shards.each[shard].0.lock().unwrap_or_else(PoisonError::into_inner);
        let index = logs.iter().position(|log| log.thread.number == number).unwrap_or_else(|| {
            logs.push(ThreadLog::new());
            logs.len() - 1
        });
        let log = &mut logs[index];
        if !std::mem::replace(&mut log.used, true) {
            self.shards.used.fetch_or(1 << shard, Ordering::Relaxed);
        }
        log.ticks.add(&self.ticks);
        log.dispatches.add(&self.dispatches);
        let activities = self.ticks.nonzero();
        if !activities.is_empty() {
            log.add_span(TickSpan { activities, start: self.start, end: self.last_lap });
        }
    }
}

impl ThreadLog {
    fn new() -> Self {
        Self {
            thread: HostThread::current(),
            used: false,
            ticks: PerActivity::default(),
            dispatches: PerActivity::default(),
            spans: Vec::new(),
        }
    }

    /// Keeps the spans few, in order and apart.
    fn add_span(&mut self, mut span: TickSpan) {
        while let Some(&last) = self.spans.last() {
            let overlaps = span.start < last.end;
            let continues = last.activities == span.activities
                && span.start.saturating_sub(last.end) < JOINABLE_GAP;
            if !overlaps && !continues && self.spans.len() < MAX_SPANS_PER_THREAD {
                break;
            }
            self.spans.pop();
            span = TickSpan {
                activities: last.activities.union(span.activities),
                start: last.start.min(span.start),
                end: last.end.max(span.end),
            };
        }
        self.spans.push(span);
    }
}
