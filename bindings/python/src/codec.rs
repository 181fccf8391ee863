//! Shares a codec safely between Python's threads, and across forks.

use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use htscope::Cancellation;
use pyo3::prelude::*;

use crate::signals::{CHECK_INTERVAL, Signals};

/// What the codecs have in common.
pub trait Codec: Send {
    fn prepare(&mut self, profiled: bool, cancellation: Option<Cancellation>);
    fn note_queue_time(&mut self, waited: Duration);
}

macro_rules! impl_codec {
    ($($kind:ty),*) => {$(
        impl Codec for $kind {
            fn prepare(&mut self, profiled: bool, cancellation: Option<Cancellation>) {
                self.set_profile(profiled);
                self.set_cancellation(cancellation);
            }

            fn note_queue_time(&mut self, waited: Duration) {
                <$kind>::note_queue_time(self, waited);
            }
        }
    )*};
}

impl_codec!(htscope::Decoder, htscope::Encoder, htscope::Transcoder);

/// A migrator makes no reports. Its time is counted in the job that calls it.
impl Codec for htscope::Migrator {
    fn prepare(&mut self, _: bool, cancellation: Option<Cancellation>) {
        self.set_cancellation(cancellation);
    }

    fn note_queue_time(&mut self, _: Duration) {}
}

/// A codec that one call uses at a time. The call takes it out of the slot, and puts it back when it
/// ends. Unlike waiting for a mutex, waiting for the slot can be interrupted.
pub struct Shared<T> {
    slot: Mutex<Slot<T>>,
    returned: Condvar,
    process: u32,
}

struct Slot<T> {
    codec: Option<Box<T>>,
    last_taker: Option<ThreadId>,
}

/// Puts the codec back, even after a panic.
struct Turn<'a, T> {
    shared: &'a Shared<T>,
    codec: Option<Box<T>>,
}

impl<T: Codec> Shared<T> {
    pub fn new(codec: T) -> Self {
        let slot = Mutex::new(Slot { codec: Some(Box::new(codec)), last_taker: None });
        Self { slot, returned: Condvar::new(), process: std::process::id() }
    }

    /// Waits for the codec and runs `work`, both without the GIL. Either ends early if a signal handler
    /// raises.
    pub fn call<R: Send>(
        &self,
        py: Python<'_>,
        profiled: bool,
        work: impl FnOnce(&mut T, &Signals) -> PyResult<R> + Send,
    ) -> PyResult<R> {
        Signals::watch(py, |signals| {
            let mut turn = Turn { shared: self, codec: None };
            let codec = turn.codec.insert(self.take(signals)?);
            codec.prepare(profiled, Some(signals.cancellation()));
            let outcome = work(codec, signals);
            codec.prepare(false, None);
            outcome
        })
    }

    /// For short work that can be left out if another call has the codec.
    pub fn if_free<R>(&self, work: impl FnOnce(&mut T) -> R) -> Option<R> {
        self.lock().codec.as_deref_mut().map(work)
    }

    /// Whether this thread already holds the codec. The caller is then a signal handler within a call,
    /// and would wait for ever.
    pub fn is_with_this_thread(&self) -> bool {
        let slot = self.lock();
        slot.codec.is_none() && slot.last_taker == Some(thread::current().id())
    }

    fn take(&self, signals: &Signals) -> PyResult<Box<T>> {
        let mut waiting_since = None;
        loop {
            let mut slot = self.lock();
            if let Some(mut codec) = slot.codec.take() {
                codec.note_queue_time(
                    waiting_since.as_ref().map_or(Duration::ZERO, Instant::elapsed),
                );
                slot.last_taker = Some(thread::current().id());
                return Ok(codec);
            }
            waiting_since.get_or_insert_with(Instant::now);
            drop(self.returned.wait_timeout(slot, CHECK_INTERVAL));
            signals.check()?;
        }
    }
}

impl<T> Shared<T> {
    fn lock(&self) -> MutexGuard<'_, Slot<T>> {
        self.slot.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<T> Drop for Turn<'_, T> {
    fn drop(&mut self) {
        if let Some(codec) = self.codec.take() {
            self.shared.lock().codec = Some(codec);
            self.shared.returned.notify_one();
        }
    }
}

impl<T> Drop for Shared<T> {
    /// The child of a fork lacks the threads of the codec, which may have been holding its locks.
    fn drop(&mut self) {
        if self.process != std::process::id() {
            let slot = self.slot.get_mut().unwrap_or_else(PoisonError::into_inner);
            std::mem::forget(slot.codec.take());
        }
    }
}
