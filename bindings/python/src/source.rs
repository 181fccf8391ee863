//! A file that Python keeps open.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use pyo3::prelude::*;
use pyo3::types::PyBytes;

use crate::file::File;
use crate::input::{self, Paths};
use crate::vocabulary::Call;
use crate::{errors, json};

#[pyclass(frozen, subclass, module = "htscope._native")]
pub struct Source {
    /// With the process that its index belongs to. It is locked only under the GIL, so a fork never
    /// finds it locked.
    file: Mutex<(Arc<File>, u32)>,
    /// As it was given.
    pub path: Option<PathBuf>,
}

#[pymethods]
impl Source {
    #[new]
    fn new(source: &Bound<'_, PyAny>) -> PyResult<Self> {
        let input = input::only(source)?;
        let path = input.path().map(PathBuf::from);
        let file = source.py().detach(|| Paths::default().open(input, true))?;
        source.py().detach(|| file.indexed().map(drop)).map_err(errors::raise(Call::Decode))?;
        Ok(Self { file: Mutex::new((file, std::process::id())), path })
    }

    fn _bytes<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyBytes>> {
        crate::resources::copy_to_python(py, self.file(py).bytes.as_ref())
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
        let (file, process) = &mut *self.file.lock().unwrap_or_else(PoisonError::into_inner);
        if *process != std::process::id() {
            (*file, *process) = (File::new(file.bytes.clone()), std::process::id());
            // Without an index, each request meets the fault itself and reports it.
            file.indexed().ok();
        }
        file.clone()
    }
}
