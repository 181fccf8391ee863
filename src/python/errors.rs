//! Our errors as Python's exceptions.

use pyo3::exceptions::PyException;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

use super::vocabulary::Call;
use crate::Error;

/// Words errors for `call`. The package chooses their class.
pub fn raise(call: Call) -> impl Fn(Error) -> PyErr {
    static FROM_NATIVE: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    move |error| {
        Python::attach(|py| {
            let facts = (format!("{:?}", error.kind()), error.worded(&call), error.offset());
            let made = FROM_NATIVE.import(py, "htscope._errors", "from_native");
            made.and_then(|make| make.call1(facts))
                .map_or_else(|failure| failure, PyErr::from_value)
        })
    }
}

pub fn refuse<T>(cause: impl Into<String>, remedy: &'static str) -> PyResult<T> {
    Err(raise(Call::Other)(Error::invalid(cause.into(), remedy)))
}

/// In the results of a batch, an exception takes the place of the image that failed. One that a
/// signal's handler raises, such as `KeyboardInterrupt`, ends the call.
pub fn settle(
    py: Python<'_>,
    results: impl Iterator<Item = PyResult<Py<PyAny>>>,
) -> PyResult<Vec<Py<PyAny>>> {
    py.check_signals()?;
    let or_exception = |result: PyResult<_>| match result {
        Err(error) if error.is_instance_of::<PyException>(py) => {
            Ok(error.into_value(py).into_any())
        }
        result => result,
    };
    results.map(or_exception).collect()
}
