//! Background work, which threads of the pool do on invitation while its owner does something else.

use std::collections::VecDeque;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, PoisonError, RwLock, TryLockError};

use super::pool::{Crew, Pool};
use super::{Workers, lock, pause};

/// The function that helpers run. It must not panic.
type Work<'a> = Box<dyn Fn(&Helpers) + Send + Sync + 'a>;

/// Invites threads to call one function.
#[derive(Clone)]
pub struct Helpers(Arc<Shared>);

struct Shared {
    pool: &'static Pool,
    crew: Arc<Crew>,
    /// Helpers hold the read lock while they work. `None` once they are dismissed.
    work: RwLock<Option<Work<'static>>>,
    unanswered: AtomicUsize,
}

/// Dismisses the helpers when it is dropped, and waits for those that are at work.
pub struct Employment(Helpers);

/// The pending invitations of all codecs, oldest first.
#[derive(Default)]
pub struct Invitations {
    queue: Mutex<VecDeque<Helpers>>,
    /// The length of `queue`, so that idle threads can check it without the lock.
    count: AtomicUsize,
}

impl Workers {
    pub fn employ(&self, work: impl Fn(&Helpers) + Send + Sync + 'static) -> Employment {
        self.employ_boxed(Box::new(work))
    }

    /// As [`employ`](Self::employ), for work that borrows. The helpers serve while `body` runs.
    pub fn employ_during<R>(
        &self,
        work: impl Fn(&Helpers) + Send + Sync,
        body: impl FnOnce(&Helpers) -> R,
    ) -> R {
        // SAFETY: the employment is dropped before this returns or unwinds. That waits for every
        // call of `work`, and then drops it.
        let work = unsafe { std::mem::transmute::<Work<'_>, Work<'static>>(Box::new(work)) };
        body(self.employ_boxed(work).helpers())
    }

    fn employ_boxed(&self, work: Work<'static>) -> Employment {
        let (pool, crew, work) = (self.pool, self.crew.clone(), RwLock::new(Some(work)));
        Employment(Helpers(Arc::new(Shared { pool, crew, work, unanswered: 0.into() })))
    }
}

impl Helpers {
    /// Makes sure that `count` invitations are pending, up to the codec's limit on threads.
    pub fn invite(&self, count: usize) {
        let Shared { pool, crew, unanswered, .. } = &*self.0;
        let count = count.min(crew.size);
        let more = count.saturating_sub(unanswered.fetch_max(count, SeqCst));
        if more > 0 {
            pool.invitations.change(|queue| queue.extend(std::iter::repeat_n(self.clone(), more)));
            pool.call_up(more, crew);
        }
    }
}

impl Employment {
    pub fn helpers(&self) -> &Helpers {
        &self.0
    }
}

impl Drop for Employment {
    fn drop(&mut self) {
        let (own, mut looks) = (&self.0.0, 0);
        loop {
            match own.work.try_write() {
                Ok(mut work) => break *work = None,
                Err(TryLockError::Poisoned(work)) => break *work.into_inner() = None,
                Err(TryLockError::WouldBlock) => _ = pause(&mut looks),
            }
        }
        if own.unanswered.load(SeqCst) > 0 {
            own.pool.invitations.change(|queue| queue.retain(|it| !Arc::ptr_eq(&it.0, own)));
        }
    }
}

impl Invitations {
    /// Does the work of the oldest invitation whose crew has room. Returns whether there was one.
    pub fn accept_one(&self) -> bool {
        if self.count.load(SeqCst) == 0 {
            return false;
        }
        let Ok(mut queue) = self.queue.try_lock() else { return false };
        let Some(place) = queue.iter().position(|helpers| helpers.0.crew.room() > 0) else {
            return false;
        };
        let helpers = queue[place].clone();
        let Some(_membership) = helpers.0.crew.join() else { return false };
        queue.remove(place);
        self.count.store(queue.len(), SeqCst);
        drop(queue);
        helpers.0.unanswered.fetch_sub(1, SeqCst);
        if let Some(work) = &*helpers.0.work.read().unwrap_or_else(PoisonError::into_inner) {
            work(&helpers);
        }
        true
    }

    pub fn has_acceptable(&self) -> bool {
        self.count.load(SeqCst) > 0 && lock(&self.queue).iter().any(|it| it.0.crew.room() > 0)
    }

    fn change(&self, change: impl FnOnce(&mut VecDeque<Helpers>)) {
        let mut queue = lock(&self.queue);
        change(&mut queue);
        self.count.store(queue.len(), SeqCst);
    }
}
