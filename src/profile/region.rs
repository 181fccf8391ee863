//! Parallel regions, whose wall time is shared out by cycle counters that each thread keeps.

use std::cell::Cell;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use super::account::{Account, Shift};
use super::activity::{Activity, ActivitySet, set_bits};
use super::announce::Announcement;
use super::ledger::Ledger;
use super::timeline::{HostSpan, HostThread, SpanKind, nanos};

/// Threads log into separate shards, so that short tasks do not queue for one lock.
const SHARDS: usize = 32;
const MAX_SPANS_PER_THREAD: usize = 32;
/// Consecutive tasks with the same activities are drawn as one span if they are less than this many
/// ticks (some microseconds) apart.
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
    /// The shards of this thread's last region, kept for reuse. Freeing memory that other threads have
    /// allocated is slow.
    static SPARE: Cell<Option<Box<Shards>>> = const { Cell::new(None) };
}

/// A stretch of wall time in which any number of threads work.
pub struct Region(Option<Box<Shards>>);

#[derive(Default)]
struct Shards {
    each: [Shard; SHARDS],
    /// One bit for each shard that has been written to.
    used: AtomicU32,
    account: Option<Arc<Account>>,
}

#[derive(Default)]
#[repr(align(64))]
struct Shard(Mutex<Vec<ThreadLog>>);

struct ThreadLog {
    thread: HostThread,
    used: bool,
    tally: Tally,
    spans: Vec<TickSpan>,
}

/// Ticks, dispatches and shared dispatches by activity. Only the entries in use are touched, since
/// each cache line that passes between two threads costs as much as a dozen laps.
#[derive(Default)]
struct Tally {
    in_use: ActivitySet,
    entries: [[u64; 3]; Activity::ALL.len()],
}

impl Tally {
    #[inline]
    fn add(&mut self, activity: Activity, [ticks, dispatches, shared]: [u64; 3]) {
        self.in_use = self.in_use.union(ActivitySet::of(activity));
        let entry = &mut self.entries[activity as usize];
        *entry = [entry[0] + ticks, entry[1] + dispatches, entry[2] + shared];
    }

    fn iter(&self) -> impl Iterator<Item = (Activity, [u64; 3])> {
        self.in_use.iter().map(|activity| (activity, self.entries[activity as usize]))
    }

    fn move_into(&mut self, other: &mut Self) {
        for activity in std::mem::take(&mut self.in_use).iter() {
            other.add(activity, std::mem::take(&mut self.entries[activity as usize]));
        }
    }
}

#[derive(Clone, Copy)]
struct TickSpan {
    activities: ActivitySet,
    start: u64,
    end: u64,
}

impl Region {
    /// A region that records nothing.
    pub const DISABLED: Self = Self(None);

    /// Starts counting now, on the calling thread. Dropping the counters adds them to the region.
    #[inline]
    pub fn laps(&self) -> Laps<'_> {
        Laps { counters: self.0.as_deref().map(Counters::start), task: Announcement::NONE }
    }

    /// Adds the time of `work` to `ledger`, shared out as the threads' laps are.
    pub(super) fn measure<T>(ledger: &mut Ledger, work: impl FnOnce(&Region) -> T) -> T {
        let mut shards = SPARE.try_with(Cell::take).ok().flatten().unwrap_or_default();
        shards.account = Some(ledger.account.clone());
        let region = Self(Some(shards));
        let start = (Instant::now(), ticks());
        let result = work(&region);
        region.close(ledger, start, (Instant::now(), ticks()));
        result
    }

    fn close(
        self,
        ledger: &mut Ledger,
        (start, first): (Instant, u64),
        (end, last): (Instant, u64),
    ) {
        let wall_ns = nanos(end - start);
        let wall_ticks = last.saturating_sub(first);
        // Clamp to the region, because the cycle counters of two CPU sockets may differ.
        let instant = |tick: u64| {
            let elapsed = tick.saturating_sub(first).min(wall_ticks);
            start + Duration::from_nanos(share(wall_ns, elapsed, wall_ticks))
        };

        let (mut sum, spans) = (Tally::default(), &mut ledger.timeline.host);
        spans.push(HostSpan { thread: HostThread::current(), kind: SpanKind::Region, start, end });
        let mut shards = self.0.unwrap_or_default();
        for at in set_bits(std::mem::take(shards.used.get_mut())) {
            let logs = shards.each[at].0.get_mut().unwrap_or_else(PoisonError::into_inner);
            logs.retain_mut(|log| std::mem::take(&mut log.used));
            for log in logs {
                log.tally.move_into(&mut sum);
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
        let all_ticks = sum.iter().map(|(_, [ticks, ..])| ticks).sum();
        for (activity, [ticks, dispatches, shared]) in sum.iter() {
            ledger.host_ns[activity] += share(wall_ns, ticks, all_ticks);
            ledger.thread_ns[activity] += share(wall_ns, ticks, wall_ticks);
            ledger.dispatches[activity] += dispatches;
            ledger.shared_dispatches[activity] += shared;
        }
    }
}

/// `amount * part / whole`, rounded up so that work which ran is never reported as 0.
pub(super) fn share(amount: u64, part: u64, whole: u64) -> u64 {
    if part == 0 || whole == 0 {
        return 0;
    }
    (amount as f64 * (part as f64 / whole as f64)).ceil() as u64
}

/// One thread's cycle counters within a [`Region`].
pub struct Laps<'region> {
    counters: Option<Counters<'region>>,
    /// The announcement of the current task. It also prevents `Laps` from being sent to another thread.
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

    /// Gives the time since the last lap to no activity.
    #[inline]
    pub fn skip(&mut self) {
        if let Some(counters) = &mut self.counters {
            counters.last_lap = ticks().max(counters.last_lap);
        }
    }

    /// Begins a CPU task, and counts it under `activity`.
    #[inline]
    pub fn dispatched(&mut self, activity: Activity) {
        // NVTX ranges must nest, so end the previous task's range first.
        self.task = Announcement::NONE;
        self.task = Announcement::of(activity);
        if let Some(counters) = &mut self.counters {
            super::count_hook(super::Hook::Task);
            counters.tally.add(activity, [0, 1, 0]);
        }
    }

    /// Counts the current task as also running `activity`, if `does` returns true.
    #[inline]
    pub fn also_runs(&mut self, activity: Activity, does: impl FnOnce() -> bool) {
        if let Some(counters) = &mut self.counters {
            counters.tally.add(activity, [0, 0, does().into()]);
        }
    }
}

impl Drop for Laps<'_> {
    #[inline]
    fn drop(&mut self) {
        if let Some(counters) = &mut self.counters {
            counters.merge();
        }
    }
}

struct Counters<'region> {
    shards: &'region Shards,
    start: u64,
    last_lap: u64,
    claimed_at_last_lap: u64,
    tally: Tally,
    _shift: Option<Shift>,
}

impl<'region> Counters<'region> {
    fn start(shards: &'region Shards) -> Self {
        let shift = shards.account.as_ref().and_then(Account::begin_shift);
        let now = ticks();
        Self {
            shards,
            start: now,
            last_lap: now,
            claimed_at_last_lap: CLAIMED.get(),
            tally: Tally::default(),
            _shift: shift,
        }
    }

    #[inline]
    fn lap(&mut self, activity: Activity) {
        super::count_hook(super::Hook::Lap);
        let now = ticks().max(self.last_lap);
        let claimed = CLAIMED.get();
        let own = (now - self.last_lap).saturating_sub(claimed - self.claimed_at_last_lap);
        self.tally.add(activity, [own, 0, 0]);
        self.last_lap = now;
        self.claimed_at_last_lap = claimed + own;
        CLAIMED.set(self.claimed_at_last_lap);
    }

    fn merge(&mut self) {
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
        let timed = self.tally.iter().filter(|(_, [ticks, ..])| *ticks > 0);
        let activities: ActivitySet = timed.map(|(activity, _)| activity).collect();
        self.tally.move_into(&mut log.tally);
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
            tally: Tally::default(),
            spans: Vec::new(),
        }
    }

    /// Adds a span, merging it with earlier ones so that the spans stay few, sorted and disjoint.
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
