//! Requests for memory and threads that raise `MemoryError` if the system refuses them.

use std::thread::{Builder, JoinHandle};

use htscope::Error;
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use crate::errors;
use crate::vocabulary::Call;

const STACK_BYTES: usize = 2 << 20;

/// Fails unless `bytes` can be allocated, with room left for a call's small allocations. Python may
/// have used up its memory, and an ordinary allocation of ours would then end the process.
pub fn check_room(bytes: usize) -> PyResult<()> {
    htscope::check_memory_available(bytes as u64).map_err(errors::raise(Call::Other))
}

/// Like `PyBytes::new`, but raises instead of panicking when there is no memory.
pub fn copy_to_python<'py>(py: Python<'py>, bytes: &[u8]) -> PyResult<Bound<'py, PyBytes>> {
    // SAFETY: Python copies so many bytes, and gives a new `bytes` object or sets an exception.
    unsafe {
        let copy = pyo3::ffi::PyBytes_FromStringAndSize(bytes.as_ptr().cast(), bytes.len() as _);
        Ok(Bound::from_owned_ptr_or_err(py, copy)?.cast_into_unchecked())
    }
}

pub fn spawn<R: Send + 'static>(
    name: &str,
    work: impl FnOnce() -> R + Send + 'static,
) -> PyResult<JoinHandle<R>> {
    check_room(STACK_BYTES)?;
    Builder::new().name(name.into()).stack_size(STACK_BYTES).spawn(work).map_err(|why| {
        let remedy = "raise the system's limits on threads and memory";
        errors::raise(Call::Other)(Error::out_of_memory(
            format!("cannot start a thread: {why}"),
            remedy,
        ))
    })
}
