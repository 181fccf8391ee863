//! A file that Python keeps open.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use pyo3::prelude::*;
use pyo3::types::PyBytes;

use crate::appearance::Appearance;
use crate::file::File;
use crate::input::{self, Input, Paths};
use crate::ranges::Ranges;
use crate::signals::Signals;

#[pyclass(frozen, subclass, module = "htscope._native")]
pub struct Source {
    /// The file, and the id of the process that its index belongs to. The mutex is locked only under
    /// the GIL, so a fork never finds it locked.
    file: Mutex<(Arc<File>, u32)>,
    /// The path, as the caller gave it.
    pub path: Option<PathBuf>,
}

#[pymethods]
impl Source {
    /// If `reader` is one of the package's `_ranges.Reader`s, the file is read by range through it.
    #[new]
    fn new(source: &Bound<'_, PyAny>, reader: Option<&Bound<'_, PyAny>>) -> PyResult<Self> {
        let (path, input) = match reader {
            Some(reader) => {
                (source.extract().ok(), Input::Ready(File::by_range(Ranges::new(reader)?)))
            }
            None => input::only(source).map(|input| (input.path().map(PathBuf::from), input))?,
        };
        let file = Signals::watch(source.py(), |_| {
            let file = Paths::default().open(input, true)?;
            file.index().map_err(|error| file.raise(error))?;
            Ok(file)
        })?;
        Ok(Self { file: Mutex::new((file, std::process::id())), path })
    }

    /// The file's bytes, or `None` if it is read by range.
    fn _bytes<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyBytes>>> {
        self.file(py).bytes().map(|bytes| crate::resources::copy_to_python(py, bytes)).transpose()
    }

    fn _appearance(&self, py: Python<'_>) -> PyResult<Appearance> {
        let file = self.file(py);
        Signals::watch(py, |_| file.appearance().map_err(|error| file.raise(error)))
    }

    fn _info(&self, py: Python<'_>) -> PyResult<String> {
        let file = self.file(py);
        Signals::watch(py, |_| file.info().map_err(|error| file.raise(error)))
    }
}

impl Source {
    /// The child of a fork starts a new index, because one of the parent's threads may have held the
    /// old index's lock.
    pub fn file(&self, _: Python<'_>) -> Arc<File> {
        let (file, process) = &mut *self.file.lock().unwrap_or_else(PoisonError::into_inner);
        if *process != std::process::id() {
            (*file, *process) = (file.afresh(), std::process::id());
            // Indexing by range would release the GIL, so that is left to the first request.
            if file.bytes().is_some() {
                // Ignore a failure. Without an index, each request finds the fault itself and reports
                // it.
                file.index().ok();
            }
        }
        file.clone()
    }
}
