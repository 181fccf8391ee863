//! A Python file object as a file that the library reads by range.

use std::io;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use htscope::{Error, ErrorKind, ReadRanges};
use pyo3::exceptions::{PyConnectionError, PyException, PyTimeoutError};
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use crate::errors;
use crate::signals::Signals;
use crate::vocabulary::Call;

/// A file object that any thread can read, taking the GIL to do so. Clones share the file.
#[derive(Clone)]
pub struct Ranges(Arc<Shared>);

struct Shared {
    /// One of the package's `_ranges.Reader`s.
    reader: Py<PyAny>,
    length: u64,
    bytes_per_round_trip: u64,
    /// The exception that the last read raised. The mutex is locked only under the GIL.
    failure: Mutex<Option<PyErr>>,
}

impl Ranges {
    pub fn new(reader: &Bound<'_, PyAny>) -> PyResult<Self> {
        Ok(Self(Arc::new(Shared {
            reader: reader.clone().unbind(),
            length: reader.getattr("length")?.extract()?,
            bytes_per_round_trip: reader.getattr("bytes_per_round_trip")?.extract()?,
            failure: Mutex::default(),
        })))
    }

    /// `None` unless the object is a binary file that can seek.
    pub fn of_file_object(file: &Bound<'_, PyAny>) -> PyResult<Option<Self>> {
        let reader = file.py().import("htscope._ranges")?.call_method1("reader_of", (file,))?;
        (!reader.is_none()).then(|| Self::new(&reader)).transpose()
    }

    /// The exception for `error`. For a failed read, it is the one that the file object raised.
    pub fn raise(&self, error: Error) -> PyErr {
        let own = Python::attach(|py| self.failure(py).take_if(|_| error.kind() == ErrorKind::Io));
        own.unwrap_or_else(|| errors::raise(Call::Decode)(error))
    }

    fn failure(&self, _: Python<'_>) -> MutexGuard<'_, Option<PyErr>> {
        self.0.failure.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn call<T>(&self, work: impl FnOnce(&Bound<'_, PyAny>) -> PyResult<T>) -> io::Result<T> {
        let signals = Signals::of_this_thread();
        if signals.as_ref().is_some_and(|it| it.check().is_err()) {
            return Err(io::Error::other("the call was interrupted"));
        }
        let attempt = Python::try_attach(|py| {
            let (outcome, failure) = match work(self.0.reader.bind(py)) {
                Ok(value) => (Ok(value), None),
                Err(raised) => (Err(as_io_error(py, &raised)), Some(raised)),
            };
            if let Some((raised, signals)) = failure.as_ref().zip(signals)
                && !raised.is_instance_of::<PyException>(py)
            {
                signals.end_with(raised.clone_ref(py));
            }
            // Dropping an exception can run any code, so the lock is let go first.
            let earlier = std::mem::replace(&mut *self.failure(py), failure);
            drop(earlier);
            outcome
        });
        attempt.unwrap_or_else(|| Err(io::Error::other("Python is shutting down")))
    }
}

/// Converts an exception. Timeouts and connection errors get kinds that the library retries.
fn as_io_error(py: Python<'_>, raised: &PyErr) -> io::Error {
    let kind = match () {
        () if raised.is_instance_of::<PyTimeoutError>(py) => io::ErrorKind::TimedOut,
        () if raised.is_instance_of::<PyConnectionError>(py) => io::ErrorKind::ConnectionReset,
        () => io::ErrorKind::Other,
    };
    io::Error::new(kind, raised.to_string())
}

impl ReadRanges for Ranges {
    fn length(&self) -> io::Result<u64> {
        Ok(self.0.length)
    }

    fn read_range(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.read_ranges(&mut [(offset, buffer)])
    }

    fn read_ranges(&self, ranges: &mut [(u64, &mut [u8])]) -> io::Result<()> {
        let wanted = Vec::from_iter(ranges.iter().map(|(offset, buffer)| (*offset, buffer.len())));
        let is_whole = self.call(|reader| {
            let pieces: Vec<Bound<PyBytes>> = reader.call_method1("read", (&wanted,))?.extract()?;
            let lengths = pieces.iter().map(|piece| piece.as_bytes().len());
            let is_whole = lengths.eq(wanted.iter().map(|&(_, length)| length));
            if is_whole {
                for ((_, buffer), piece) in ranges.iter_mut().zip(pieces) {
                    buffer.copy_from_slice(piece.as_bytes());
                }
            }
            Ok(is_whole)
        })?;
        let cut = || io::Error::other("it has given other than the bytes that were asked for");
        is_whole.then_some(()).ok_or_else(cut)
    }

    fn bytes_per_round_trip(&self) -> u64 {
        self.0.bytes_per_round_trip
    }

    /// The Python reader checks for changes itself, since its state survives a fork and pickling.
    fn content_version(&self) -> io::Result<u64> {
        self.call(|reader| reader.call_method0("check_unchanged").map(|_| 0))
    }
}
