//! The threads of one decoder or encoder.

use std::num::NonZero;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, OnceLock, PoisonError};

use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::profile::{Laps, Region};

/// How often the caller looks for the others to end before it sleeps. Waking it costs as much as
/// a small task.
const SPINS_BEFORE_SLEEP: usize = 20_000;

/// The calling thread, and a pool for the rest that starts when it is first needed.
pub struct Workers {
    count: usize,
    pool: OnceLock<Option<ThreadPool>>,
}

impl Workers {
    /// `threads` of 0 means one for each processor.
    pub fn new(threads: usize) -> Self {
        let processors = || std::thread::available_parallelism().map_or(1, NonZero::get);
        Self { count: if threads == 0 { processors() } else { threads }, pool: OnceLock::new() }
    }

    pub fn count(&self) -> usize {
        self.count
    }

    /// Runs every task, on at most as many threads as there are `states`. Each has one to itself.
    pub fn run<T: Send, S: Send>(
        &self,
        region: &Region,
        states: &mut [S],
        tasks: impl ExactSizeIterator<Item = T> + Send,
        work: impl Fn(T, &mut S, &mut Laps) + Sync,
    ) {
        let threads = self.count.min(states.len()).min(tasks.len());
        let Some((own, others)) = states[..threads].split_first_mut() else { return };
        let Some(pool) = (threads > 1).then(|| self.pool()).flatten() else {
            let mut laps = region.laps();
            return tasks.for_each(|task| work(task, own, &mut laps));
        };
        let tasks = Mutex::new(tasks);
        let next = || tasks.lock().unwrap_or_else(PoisonError::into_inner).next();
        let running = AtomicUsize::new(threads);
        let drain = |state: &mut S| {
            let mut laps = None;
            while let Some(task) = next() {
                work(task, state, laps.get_or_insert_with(|| region.laps()));
            }
            drop(laps);
            running.fetch_sub(1, Ordering::Relaxed);
        };
        pool.in_place_scope(|scope| {
            for state in others {
                scope.spawn(|_| drain(state));
            }
            drain(own);
            for _ in (0..SPINS_BEFORE_SLEEP).take_while(|_| running.load(Ordering::Relaxed) > 0) {
                std::hint::spin_loop();
            }
        });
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
        let threads = items.len().div_ceil(per_thread).clamp(1, self.count);
        let chunk = (items.len() / (4 * threads)).max(1);
        let tasks = items.chunks(chunk).zip(results.chunks_mut(chunk));
        self.run(region, &mut vec![(); threads], tasks, |(items, results), (), laps| {
            for (item, result) in items.iter().zip(results) {
                *result = Some(work(item, laps));
            }
        });
        results.into_iter().flatten().collect()
    }

    /// If the system refuses more threads, the caller does all the work.
    fn pool(&self) -> Option<&ThreadPool> {
        let builder = || ThreadPoolBuilder::new().thread_name(|index| format!("htscope-{index}"));
        self.pool.get_or_init(|| builder().num_threads(self.count - 1).build().ok()).as_ref()
    }
}
