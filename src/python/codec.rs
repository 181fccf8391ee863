//! A decoder or an encoder as Python's threads and processes share it.

use std::sync::{Mutex, PoisonError};

use pyo3::prelude::*;

use crate::profile;

pub struct Shared<T> {
    /// `None` only while it is dropped.
    codec: Option<Mutex<T>>,
    process: u32,
}

impl<T: Send> Shared<T> {
    pub fn new(codec: T) -> Self {
        Self { codec: Some(Mutex::new(codec)), process: std::process::id() }
    }

    /// Waits for its turn and works, both without the GIL.
    pub fn call<R: Send>(
        &self,
        py: Python<'_>,
        profiled: bool,
        work: impl FnOnce(&mut T) -> R + Send,
    ) -> R {
        let codec = self.codec.as_ref().expect("it has not been dropped");
        py.detach(|| {
            profile::record_on_this_thread(profiled);
            work(&mut codec.lock().unwrap_or_else(PoisonError::into_inner))
        })
    }
}

impl<T> Drop for Shared<T> {
    /// The child of a fork lacks the threads of the codec, which may have been holding its locks.
    fn drop(&mut self) {
        if self.process != std::process::id() {
            std::mem::forget(self.codec.take());
        }
    }
}
