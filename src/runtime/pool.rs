//! The threads of the process, which every codec shares.
//!
//! A call is a quick series of short parallel regions, and waking a thread can take longer than
//! one of them. So the threads stay awake between regions, and none that comes late is waited for.

use std::cell::Cell;
use std::num::NonZero;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Condvar, LazyLock, Mutex, PoisonError};
use std::time::{Duration, Instant};

use super::helpers::Invitations;
use super::regions::Regions;
use super::{lock, pause};
use crate::profile::PerProcess;

const STAY_AWAKE: Duration = Duration::from_micros(1000);

pub static PROCESSORS: LazyLock<usize> =
    LazyLock::new(|| std::thread::available_parallelism().map_or(1, NonZero::get));

/// The sizes of all living crews together.
static DEMAND: AtomicUsize = AtomicUsize::new(0);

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
}

/// A thread's place in a crew, until it is dropped.
pub struct Membership<'a>(&'a Crew);

impl Crew {
    pub fn new(size: usize) -> Self {
        DEMAND.fetch_add(size, SeqCst);
        Self { size, working: 0.into() }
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
        DEMAND.fetch_sub(self.size, SeqCst);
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
        // Only a codec that asks for it by number gets more threads than there are processors.
        self.grow_to(DEMAND.load(SeqCst).min(*PROCESSORS - 1).max(crew.size));
        if count > 0 && sleepers > 0 {
            self.wanted.fetch_max(count.min(sleepers), SeqCst);
            self.wake_one();
        }
    }

    /// If the system refuses a thread, the others do its share.
    fn grow_to(&'static self, threads: usize) {
        if self.threads.load(SeqCst) >= threads {
            return;
        }
        for index in self.threads.fetch_max(threads, SeqCst)..threads {
            let builder = std::thread::Builder::new().name(format!("htscope-{index}"));
            if builder.spawn(|| self.serve()).is_err() {
                break;
            }
        }
    }

    /// Each thread that is woken costs its waker microseconds, so the woken ones wake the rest.
    fn wake_one(&self) {
        if self.wanted.fetch_update(SeqCst, SeqCst, |wanted| wanted.checked_sub(1)).is_ok() {
            // A thread that has seen no work holds the lock until it is asleep.
            drop(lock(&self.bed));
            self.alarm.notify_one();
        }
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
        self.sleepers.fetch_sub(1, SeqCst);
        self.wake_one();
        self.wake_one();
    }
}
