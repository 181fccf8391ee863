//! Our errors as Python's exceptions.

use htscope::Error;
use pyo3::exceptions::PyException;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

use crate::vocabulary::{AsCalled, Call};

/// Returns a converter from errors to exceptions, worded for `call`. The Python package chooses the
/// exception's class.
pub fn raise(call: Call) -> impl Fn(Error) -> PyErr {
    static FROM_NATIVE: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    move |error| {
        Python::attach(|py| {
            let facts = (
                format!("{:?}", error.kind()),
                error.worded(&AsCalled(py, call)),
                error.offset(),
                error.is_out_of_memory(),
            );
            let made = FROM_NATIVE.import(py, "htscope._errors", "from_native");
            made.and_then(|make| make.call1(facts))
                .map_or_else(|failure| failure, PyErr::from_value)
        })
    }
}

pub fn refuse<T>(cause: impl Into<String>, remedy: &'static str) -> PyResult<T> {
    Err(raise(Call::Other)(Error::invalid(cause.into(), remedy)))
}

/// Keeps an ordinary exception as the inner result, so that only one image of a batch fails. An
/// exception from a signal handler, such as `KeyboardInterrupt`, is the outer error and ends the call.
pub fn keep_failure<T>(py: Python<'_>, result: PyResult<T>) -> PyResult<PyResult<T>> {
    match result {
        Err(error) if !error.is_instance_of::<PyException>(py) => Err(error),
        result => py.check_signals().map(|()| result),
    }
}

/// The results of a batch, in which an exception takes the place of each image that failed.
pub fn settle(
    py: Python<'_>,
    results: impl Iterator<Item = PyResult<Py<PyAny>>>,
) -> PyResult<Vec<Py<PyAny>>> {
    let exception = |error: PyErr| error.into_value(py).into_any();
    let mut settled = Vec::with_capacity(results.size_hint().0);
    for result in results {
        settled.push(keep_failure(py, result)?.unwrap_or_else(exception));
    }
    Ok(settled)
}
