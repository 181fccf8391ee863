//! The threads that all codecs of a process share, and the cancellation of their work.

mod cancellation;
mod helpers;
mod phases;
mod pool;
mod regions;
#[cfg(test)]
mod tests;

use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, TryLockError};

pub use self::cancellation::Cancellation;
pub use self::helpers::{Employment, Helpers};
use self::pool::{Crew, PROCESSORS, Pool};
use crate::error::{Error, ErrorKind, Result};
use crate::memory;
use crate::profile::{Laps, Region};

/// While many tasks are left, a thread takes several at once, so that threads seldom contend for the
/// lock.
const MAX_TASKS_TAKEN: usize = 8;
/// A waiting thread spins this many times between checks, and yields once in `LOOKS_PER_YIELD` checks.
/// Checking or yielding more often would slow the thread that shares its core.
const PAUSES_PER_LOOK: u32 = 8;
const LOOKS_PER_YIELD: u32 = 64;
const TRIES_FOR_A_LOCK: u32 = 1024;

/// The calling thread, and one codec's share of the pool.
#[derive(Clone)]
pub struct Workers {
    pool: &'static Pool,
    crew: Arc<Crew>,
    cancellation: Option<Cancellation>,
    /// Idle threads join the region of the lowest rank.
    rank: u64,
}

/// Sets a flag even if its scope panics, so that no other thread waits for ever.
struct SetOnDrop<'a>(&'a AtomicBool);

impl Drop for SetOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, Ordering::Release);
    }
}

/// One step of a busy-wait loop. `looks` counts the steps. Returns whether the thread yielded.
pub fn pause(looks: &mut u32) -> bool {
    *looks = (*looks + 1) % LOOKS_PER_YIELD;
    if *looks == 0 {
        std::thread::yield_now()
    } else {
        (0..PAUSES_PER_LOOK).for_each(|_| std::hint::spin_loop())
    }
    *looks == 0
}

/// Takes a lock that is only ever held briefly. It spins first, because going to sleep would take
/// longer than the wait.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    for _ in 0..TRIES_FOR_A_LOCK {
        match mutex.try_lock() {
            Ok(guard) => return guard,
            Err(TryLockError::Poisoned(guard)) => return guard.into_inner(),
            Err(TryLockError::WouldBlock) => std::hint::spin_loop(),
        }
    }
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Workers {
    /// `threads` includes the caller. 0 means one for each processor.
    pub fn new(threads: usize) -> Self {
        let pool = Pool::of_this_process();
        let crew = Arc::new(Crew::new(pool, if threads == 0 { *PROCESSORS } else { threads } - 1));
        Self { pool, crew, cancellation: None, rank: 0 }
    }

    /// The same share of the pool, for a call that `cancellation` can end.
    pub fn for_call(&self, cancellation: Option<Cancellation>) -> Self {
        let pool = Pool::of_this_process();
        // After a fork, the old crew may count threads that this process lacks.
        let is_forked = !std::ptr::eq(pool, self.pool);
        let crew =
            if is_forked { Arc::new(Crew::new(pool, self.crew.size)) } else { self.crew.clone() };
        Self { pool, crew, cancellation, rank: 0 }.ranked_last()
    }

    /// The same workers with the lowest priority so far: idle threads join their regions only after
    /// those of all earlier ranks.
    pub fn ranked_last(self) -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self { rank: NEXT.fetch_add(1, Ordering::Relaxed), ..self }
    }

    pub fn count(&self) -> usize {
        self.crew.size + 1
    }

    /// A long task checks this now and then, and ends early if it is true. The task's caller then has
    /// to check [`go_on`](Self::go_on) before it uses the result.
    #[inline]
    pub fn is_cancelled(&self) -> bool {
        self.cancellation.as_ref().is_some_and(Cancellation::poll)
    }

    pub fn go_on(&self) -> Result<()> {
        if self.is_cancelled() {
            return Err(Error::new(
                ErrorKind::Cancelled,
                "the call was cancelled",
                "make it again",
            ));
        }
        Ok(())
    }

    /// Works in one of the codec's open regions, and returns whether there was one.
    pub fn help(&self) -> bool {
        self.pool.regions.join_oldest(Some(&self.crew))
    }

    /// Opens a region. Only the calling thread runs the check of a cancellation, so it keeps polling
    /// while it waits for the other threads.
    fn share(&self, seats: usize, opened: impl FnOnce(), work: &(dyn Fn() + Sync)) {
        let ask = || _ = self.is_cancelled();
        self.pool.regions.run(&self.crew, self.rank, seats, opened, work, ask);
    }

    /// Runs every task, on at most as many threads as there are `states`. Each thread has one state to
    /// itself.
    pub fn run<T: Send, S: Send>(
        &self,
        region: &Region,
        states: &mut [S],
        tasks: impl ExactSizeIterator<Item = T> + Send,
        work: impl Fn(T, &mut S, &mut Laps) + Sync,
    ) {
        let threads = self.count().min(states.len()).min(tasks.len());
        if let [own] = &mut states[..threads] {
            let mut laps = region.laps();
            return tasks.for_each(|task| work(task, own, &mut laps));
        }
        let Some(others) = threads.checked_sub(1) else { return };
        let (states, tasks) = (Mutex::new(states.iter_mut()), Mutex::new(tasks));
        let take = || {
            let mut tasks = lock(&tasks);
            let count = (tasks.len() / (4 * threads)).max(1);
            std::array::from_fn::<_, MAX_TASKS_TAKEN, _>(|index| {
                (index < count).then(|| tasks.next()).flatten()
            })
        };
        let call_up = || self.pool.call_up(others, &self.crew);
        self.share(others, call_up, &|| {
            let Some(state) = lock(&states).next() else { return };
            let mut laps = None;
            while let taken @ [Some(_), ..] = take() {
                let laps = laps.get_or_insert_with(|| region.laps());
                taken.into_iter().flatten().for_each(|task| work(task, state, laps));
            }
        });
    }

    /// Runs `urgent` on this thread, and `other` on a free thread. If none is free, this thread runs
    /// `other` afterwards.
    pub fn join<A, B: Send>(
        &self,
        urgent: impl FnOnce() -> A,
        other: impl FnOnce() -> B + Send,
    ) -> (A, B) {
        let (other, result, mut own) = (Mutex::new(Some(other)), Mutex::new(None), None);
        let is_done = AtomicBool::new(false);
        let begin = || {
            self.pool.call_up(1, &self.crew);
            own = Some(urgent());
        };
        self.share(1, begin, &|| {
            let taken = lock(&other).take();
            if let Some(other) = taken {
                let _done = SetOnDrop(&is_done);
                *lock(&result) = Some(other());
            }
            // While waiting, help with any regions that `other` opens.
            let mut looks = 0;
            while !is_done.load(Ordering::Acquire) {
                if !self.help() && pause(&mut looks) {
                    self.is_cancelled();
                }
            }
        });
        own.zip(lock(&result).take()).expect("both have run")
    }

    /// Maps `items` in order, with a thread for every `per_thread` of them.
    pub fn map<T: Sync, R: Send>(
        &self,
        region: &Region,
        items: &[T],
        per_thread: usize,
        work: impl Fn(&T, &mut Laps) -> R + Sync,
    ) -> Vec<R> {
        let mut results: Vec<Option<R>> = items.iter().map(|_| None).collect();
        let threads = items.len().div_ceil(per_thread).clamp(1, self.count());
        let chunk = (items.len() / (4 * threads)).max(1);
        let tasks = items.chunks(chunk).zip(results.chunks_mut(chunk));
        self.run(region, &mut vec![(); threads], tasks, |(items, results), (), laps| {
            for (item, result) in items.iter().zip(results) {
                *result = Some(work(item, laps));
            }
        });
        // Unlike flattening, this reuses the list's memory.
        results.into_iter().map(|result| result.expect("every task has run")).collect()
    }

    /// Like [`map`](Self::map), for work that can fail. It returns the error of the first failing item,
    /// whatever the thread count. Later items are skipped, as thousands of errors could use up scarce
    /// memory.
    pub fn try_map<T: Sync, R: Send>(
        &self,
        region: &Region,
        items: &[T],
        per_thread: usize,
        work: impl Fn(&T, &mut Laps) -> Result<R> + Sync,
    ) -> Result<Vec<R>> {
        memory::expect(2 * (items.len() * size_of::<Option<Option<Result<R>>>>()) as u64)?;
        let (numbers, first_failed) =
            (Vec::from_iter(0..items.len()), AtomicUsize::new(usize::MAX));
        let results = self.map(region, &numbers, per_thread, |&number, laps| {
            let is_needed = number < first_failed.load(Ordering::Relaxed);
            let result = is_needed.then(|| work(&items[number], laps))?;
            Some(result.inspect_err(|_| _ = first_failed.fetch_min(number, Ordering::Relaxed)))
        });
        results.into_iter().map_while(|result| result).collect()
    }
}
