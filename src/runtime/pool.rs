//! Threads that join in their owner's work for as long as it lasts.
//!
//! A call is a quick series of short parallel regions, and waking a thread can take longer than
//! one of them. So the threads stay awake between regions, and none that comes late is waited for.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

const STAY_AWAKE: Duration = Duration::from_micros(500);
/// A waiting thread lets others run after this many looks. Doing so more often would slow the
/// thread that shares its core.
const LOOKS_PER_YIELD: u32 = 256;

/// Beyond this the owner drops things itself. After a fork, nobody else would.
const MAX_GARBAGE: usize = 8;

type Work<'a> = &'a (dyn Fn(usize) + Sync);

pub struct Pool {
    shared: Arc<Shared>,
    /// One region at a time.
    turn: Mutex<()>,
}

#[derive(Default)]
struct Shared {
    /// The current region's [`Work`], valid for a thread from taking a seat until it has left it.
    work: AtomicPtr<()>,
    open_seats: AtomicUsize,
    left_seats: AtomicUsize,
    sleepers: AtomicUsize,
    has_garbage: AtomicBool,
    state: Mutex<State>,
    wake: Condvar,
}

#[derive(Default)]
struct State {
    closed: bool,
    garbage: Vec<Box<dyn Send>>,
    panic: Option<Box<dyn Any + Send>>,
}

/// Returns whether it let other threads run.
pub fn pause(looks: &mut u32) -> bool {
    *looks = (*looks + 1) % LOOKS_PER_YIELD;
    if *looks == 0 {
        std::thread::yield_now()
    } else {
        std::hint::spin_loop()
    }
    *looks == 0
}

impl Pool {
    /// If the system refuses a thread, the others do its share.
    pub fn new(threads: usize) -> Self {
        let shared = Arc::<Shared>::default();
        for index in 0..threads {
            let (shared, builder) = (shared.clone(), std::thread::Builder::new());
            if builder.name(format!("htscope-{index}")).spawn(move || shared.serve()).is_err() {
                break;
            }
        }
        Self { shared, turn: Mutex::default() }
    }

    /// Calls `work(0)`. Meanwhile, other threads may call it with each of `1..=seats`.
    pub fn run(&self, seats: usize, work: Work) {
        let (_turn, shared) =
            (self.turn.lock().unwrap_or_else(PoisonError::into_inner), &*self.shared);
        shared.work.store((&raw const work).cast_mut().cast(), SeqCst);
        shared.left_seats.store(0, SeqCst);
        shared.open_seats.store(seats, SeqCst);
        let sleepers = shared.sleepers.load(SeqCst);
        if sleepers > 0 {
            drop(shared.state());
            if 2 * seats >= sleepers {
                shared.wake.notify_all()
            } else {
                (0..seats).for_each(|_| shared.wake.notify_one())
            }
        }
        let own = catch_unwind(AssertUnwindSafe(|| work(0)));
        let (taken, mut looks) = (seats - shared.open_seats.swap(0, SeqCst), 0);
        while shared.left_seats.load(SeqCst) < taken {
            pause(&mut looks);
        }
        let other = shared.state().panic.take();
        if let Some(panic) = own.err().or(other) {
            resume_unwind(panic);
        }
    }

    /// Has a thread drop `garbage` when it has nothing else to do.
    pub fn discard(&self, garbage: Box<dyn Send>) {
        let mut state = self.shared.state();
        if state.garbage.len() < MAX_GARBAGE {
            state.garbage.push(garbage);
            self.shared.has_garbage.store(true, SeqCst);
            self.shared.wake.notify_one();
        }
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.shared.state().closed = true;
        self.shared.wake.notify_all();
    }
}

impl Shared {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn serve(&self) {
        while let Some(seat) = self.take_seat() {
            // SAFETY: `run` does not return before every seat that was taken has been left.
            let work = unsafe { *self.work.load(SeqCst).cast::<Work>() };
            if let Err(panic) = catch_unwind(AssertUnwindSafe(|| work(seat))) {
                self.state().panic = Some(panic);
            }
            self.left_seats.fetch_add(1, SeqCst);
        }
    }

    /// `None` once the pool is dropped.
    fn take_seat(&self) -> Option<usize> {
        let (mut awake_since, mut looks) = (Instant::now(), 0);
        loop {
            if let Ok(seat) =
                self.open_seats.fetch_update(SeqCst, SeqCst, |open| open.checked_sub(1))
            {
                return Some(seat);
            }
            if self.has_garbage.load(SeqCst) && self.has_garbage.swap(false, SeqCst) {
                let garbage = std::mem::take(&mut self.state().garbage);
                drop(garbage);
            }
            if pause(&mut looks) && awake_since.elapsed() > STAY_AWAKE {
                let mut state = self.state();
                self.sleepers.fetch_add(1, SeqCst);
                if !state.closed && state.garbage.is_empty() && self.open_seats.load(SeqCst) == 0 {
                    state = self.wake.wait(state).unwrap_or_else(PoisonError::into_inner);
                }
                self.sleepers.fetch_sub(1, SeqCst);
                if state.closed {
                    return None;
                }
                awake_since = Instant::now();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_seat_is_taken_at_most_once_and_left_before_the_end() {
        let pool = Pool::new(3);
        for _ in 0..2000 {
            let (entered, left) = ([0; 4].map(AtomicUsize::new), AtomicUsize::new(0));
            pool.run(3, &|seat| {
                entered[seat].fetch_add(1, SeqCst);
                std::thread::yield_now();
                left.fetch_add(1, SeqCst);
            });
            let entered = entered.map(AtomicUsize::into_inner);
            assert!(entered[0] == 1 && entered.iter().all(|&times| times <= 1));
            assert_eq!(left.into_inner(), entered.iter().sum::<usize>());
        }
    }

    #[test]
    fn a_sleeping_thread_is_woken_and_its_panic_reaches_the_caller() {
        let (pool, joined) = (Pool::new(1), std::sync::Barrier::new(2));
        while pool.shared.sleepers.load(SeqCst) == 0 {
            std::thread::yield_now();
        }
        let work = |seat| {
            joined.wait();
            assert_eq!(seat, 0, "the other thread's panic");
        };
        assert!(catch_unwind(AssertUnwindSafe(|| pool.run(1, &work))).is_err());
    }
}
