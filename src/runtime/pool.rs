//! The threads of the process, which every codec shares.
//!
//! A call is a quick series of short parallel regions, and waking a thread can take longer than one of
//! them. So the threads stay awake between regions, and a region never waits for a thread to arrive.

use std::cell::Cell;
use std::num::NonZero;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Condvar, LazyLock, Mutex, PoisonError};
use std::time::{Duration, Instant};

use super::helpers::Invitations;
use super::regions::Regions;
use super::{lock, pause};
use crate::memory;
use crate::profile::PerProcess;

const STAY_AWAKE: Duration = Duration::from_micros(1000);

pub static PROCESSORS: LazyLock<usize> =
    LazyLock::new(|| std::thread::available_parallelism().map_or(1, NonZero::get));

thread_local! {
    static IS_POOL_THREAD: Cell<bool> = const { Cell::new(false) };
}

pub fn is_pool_thread() -> bool {
    IS_POOL_THREAD.get()
}

#[derive(Default)]
pub struct Pool {
    pub regions: Regions,
    pub invitations: Invitations,
    /// The total size of all crews that exist.
    demand: AtomicUsize,
    threads: AtomicUsize,
    sleepers: AtomicUsize,
    /// The threads that are still to be woken.
    wanted: AtomicUsize,
    bed: Mutex<()>,
    alarm: Condvar,
}

/// One codec's share of the pool.
pub struct Crew {
    /// The most threads of the pool that may work for it at once.
    pub size: usize,
    working: AtomicUsize,
    pool: &'static Pool,
}

/// A thread's place in a crew, until it is dropped.
pub struct Membership<'a>(&'a Crew);

impl Crew {
    pub fn new(pool: &'static Pool, size: usize) -> Self {
        pool.demand.fetch_add(size, SeqCst);
        Self { size, working: 0.into(), pool }
    }

    pub fn room(&self) -> usize {
        self.size.saturating_sub(self.working.load(SeqCst))
    }

    pub fn join(&self) -> Option<Membership<'_>> {
        let one_more = |working: usize| (working < self.size).then_some(working + 1);
        self.working.fetch_update(SeqCst, SeqCst, one_more).ok().map(|_| Membership(self))
    }
}

impl Drop for Crew {
    fn drop(&mut self) {
        self.pool.demand.fetch_sub(self.size, SeqCst);
    }
}

impl Drop for Membership<'_> {
    fn drop(&mut self) {
        self.0.working.fetch_sub(1, SeqCst);
    }
}

impl Pool {
    /// The child of a fork has none of its parent's threads, and so gets a pool of its own.
    pub fn of_this_process() -> &'static Self {
        static POOL: PerProcess<Option<&'static Pool>> = PerProcess::new();
        POOL.lock().get_or_insert_with(|| Box::leak(Box::default()))
    }

    /// Gets `count` more threads to look for the work that has just been offered for `crew`.
    pub fn call_up(&'static self, count: usize, crew: &Crew) {
        let (count, sleepers) = (count.min(crew.room()), self.sleepers.load(SeqCst));
        // The pool has more threads than there are processors only if a codec asks for that many.
        self.grow_to(self.demand.load(SeqCst).min(*PROCESSORS - 1).max(crew.size));
        if count > 0 && sleepers > 0 {
            // Waking a thread costs microseconds, so wake only one here and let it wake the rest.
            self.wanted.fetch_add(count.min(sleepers) - 1, SeqCst);
            self.wake(Condvar::notify_one);
        }
    }

    /// If the system refuses a thread, the others do its share.
    fn grow_to(&'static self, threads: usize) {
        if self.threads.load(SeqCst) >= threads {
            return;
        }
        for index in self.threads.fetch_max(threads, SeqCst)..threads {
            if !memory::start_spare_thread(format!("htscope-{index}"), || self.serve()) {
                // A later call tries again, when there may be more memory.
                self.threads.fetch_sub(threads - index, SeqCst);
                break;
            }
        }
    }

    fn wake(&self, notify: fn(&Condvar)) {
        // A thread that has found no work holds the lock until it is asleep, so taking the lock here
        // prevents a lost wake-up.
        drop(lock(&self.bed));
        notify(&self.alarm);
    }

    fn serve(&'static self) {
        IS_POOL_THREAD.set(true);
        let (mut idle_since, mut looks) = (Instant::now(), 0);
        loop {
            if self.work() {
                idle_since = Instant::now();
            } else if pause(&mut looks) && idle_since.elapsed() > STAY_AWAKE {
                self.sleep();
                idle_since = Instant::now();
            }
        }
    }

    /// A region comes before an invitation, so that work which has begun ends first.
    fn work(&self) -> bool {
        self.regions.join_oldest(None) || self.invitations.accept_one()
    }

    fn sleep(&self) {
        let bed = lock(&self.bed);
        self.sleepers.fetch_add(1, SeqCst);
        let has_work = self.regions.has_seat_for_anyone() || self.invitations.has_acceptable();
        drop(if has_work {
            bed
        } else {
            self.alarm.wait(bed).unwrap_or_else(PoisonError::into_inner)
        });
        let sleepers = self.sleepers.fetch_sub(1, SeqCst) - 1;
        match self.wanted.swap(0, SeqCst) {
            0 => {}
            wanted if 2 * wanted >= sleepers => self.wake(Condvar::notify_all),
            wanted => (0..wanted).for_each(|_| self.wake(Condvar::notify_one)),
        }
    }
}
