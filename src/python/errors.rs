//! Our errors as Python's exceptions.

use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

use crate::Error;

/// The package chooses the class, and words the remedy for Python.
pub fn raise(error: Error) -> PyErr {
    static FROM_NATIVE: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    Python::attach(|py| {
        let facts = (format!("{:?}", error.kind()), error.to_string(), error.offset());
        let made = FROM_NATIVE.import(py, "htscope._errors", "from_native");
        made.and_then(|make| make.call1(facts)).map_or_else(|failure| failure, PyErr::from_value)
    })
}

pub fn refuse<T>(cause: impl Into<String>, remedy: &'static str) -> PyResult<T> {
    Err(raise(Error::invalid(cause, remedy)))
}

/// In the results of a batch, an exception takes the place of the image that failed.
pub fn or_exception(py: Python<'_>, result: PyResult<Py<PyAny>>) -> Py<PyAny> {
    result.unwrap_or_else(|error| error.into_value(py).into_any())
}
