//! A file that Python keeps open.

use std::sync::{Arc, Mutex, PoisonError};

use pyo3::prelude::*;
use pyo3::types::PyBytes;

use crate::file::File;
use crate::vocabulary::Call;
use crate::{errors, input, json};

/// The file, and the process that its index belongs to. It is locked only under the GIL, so a fork
/// never finds it locked.
#[pyclass(frozen, subclass, module = "htscope._native")]
pub struct Source(Mutex<(Arc<File>, u32)>);

#[pymethods]
impl Source {
    #[new]
    fn new(source: &Bound<'_, PyAny>) -> PyResult<Self> {
        let file = input::open(source, true)?;
        source.py().detach(|| file.indexed().map(drop)).map_err(errors::raise(Call::Decode))?;
        Ok(Self(Mutex::new((file, std::process::id()))))
    }

    fn _bytes<'py>(&self, py: Python<'py>) -> Bound<'py, PyBytes> {
        PyBytes::new(py, self.file(py).bytes.as_ref())
    }

    fn _info(&self, py: Python<'_>) -> PyResult<String> {
        let file = self.file(py);
        let info = py.detach(|| file.indexed()?.info());
        info.map(|info| json(&info)).map_err(errors::raise(Call::Decode))
    }
}

impl Source {
    /// The child of a fork starts a new index, as a thread that it lacks may have locked the old.
    pub fn file(&self, _: Python<'_>) -> Arc<File> {
        let (file, process) = &mut *self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if *process != std::process::id() {
            (*file, *process) = (File::new(file.bytes.clone()), std::process::id());
            // Without an index, each request meets the fault itself and reports it.
            file.indexed().ok();
        }
        file.clone()
    }
}
