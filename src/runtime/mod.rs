//! The threads of one decoder or encoder.

mod phases;
mod pool;

use std::num::NonZero;
use std::sync::{Mutex, OnceLock, PoisonError};

use self::pool::Pool;
use crate::profile::{Laps, Region};

/// While many tasks are left, a thread takes several at once, so that threads seldom queue.
const MAX_TASKS_TAKEN: usize = 8;
const MANY_ITEMS: usize = 32;

/// The calling thread, and a pool for the rest that starts when it is first needed.
pub struct Workers {
    count: usize,
    pool: OnceLock<Pool>,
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
        if let [own] = &mut states[..threads] {
            let mut laps = region.laps();
            return tasks.for_each(|task| work(task, own, &mut laps));
        }
        let Some(others) = threads.checked_sub(1) else { return };
        let (states, tasks) = (Mutex::new(states.iter_mut()), Mutex::new(tasks));
        let take = || {
            let mut tasks = tasks.lock().unwrap_or_else(PoisonError::into_inner);
            let count = (tasks.len() / (4 * threads)).max(1);
            std::array::from_fn::<_, MAX_TASKS_TAKEN, _>(|index| {
                (index < count).then(|| tasks.next()).flatten()
            })
        };
        self.pool.get_or_init(|| Pool::new(self.count - 1)).run(others, &|_| {
            let Some(state) = states.lock().unwrap_or_else(PoisonError::into_inner).next() else {
                return;
            };
            let mut laps = None;
            while let taken @ [Some(_), ..] = take() {
                let laps = laps.get_or_insert_with(|| region.laps());
                taken.into_iter().flatten().for_each(|task| work(task, state, laps));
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
        // Unlike flattening, this reuses the list's memory.
        results.into_iter().map(|result| result.expect("every task has run")).collect()
    }

    /// Leaves many `items` for an idle thread to drop. Freeing what other threads allocated is
    /// slow, and slower still if several do it at once.
    pub fn discard<T: Send + 'static>(&self, items: Vec<T>) {
        if let Some(pool) = self.pool.get().filter(|_| items.len() >= MANY_ITEMS) {
            pool.discard(Box::new(items));
        }
    }
}
