//! What Python adds to the profile: labels, and the stages of its whole-job calls.

use std::path::Path;
use std::time::Instant;

use htscope::{ErrorKind, JobProfile, JobStage, Label};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;

use crate::json;

/// How the images of a call get their labels.
pub enum Labels {
    /// Nothing is profiled.
    Unwanted,
    Paths,
    /// The text of an `htscope.label` block.
    Own(Label),
}

impl Labels {
    pub fn of_call(py: Python<'_>, profiled: bool) -> PyResult<Self> {
        static OWN_LABEL: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        if !profiled && !htscope::profile_is_on() {
            return Ok(Self::Unwanted);
        }
        let variable = OWN_LABEL.import(py, "htscope._profile", "own_label")?;
        let own: Option<std::ffi::OsString> = variable.call_method0("get")?.extract()?;
        Ok(own.map_or(Self::Paths, |text| Self::Own(Label::new(text))))
    }

    pub fn of(&self, path: Option<&Path>, frame: Option<u32>) -> Option<Label> {
        match self {
            Self::Unwanted => None,
            Self::Paths => path.map(|path| Label::of_file(path, frame)),
            Self::Own(label) => Some(label.clone()),
        }
    }
}

/// Runs `read`, and profiles it as the read stage of a call named `path`. Without a label, nothing is
/// profiled.
pub fn reading<T>(
    path: &str,
    label: Option<&Label>,
    read: impl FnOnce() -> PyResult<T>,
) -> PyResult<T> {
    let Some(label) = label else { return read() };
    let (_stage, start) =
        (JobProfile::current().enter(JobStage::Read, Some(label)), Instant::now());
    read().inspect_err(|_| {
        htscope::profile_failure(path, Some(label.clone()), ErrorKind::Io, start.elapsed())
    })
}

#[pyclass(frozen, module = "htscope._native")]
pub struct Job(JobProfile);

#[pymethods]
impl Job {
    #[new]
    fn new(wanted: bool) -> Self {
        Self(JobProfile::start(wanted))
    }

    /// The job whose stage this thread is currently in.
    #[staticmethod]
    fn current() -> Self {
        Self(JobProfile::current())
    }

    fn during<'py>(&self, stage: &str, work: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyAny>> {
        let stage = match stage {
            "start" => JobStage::Start,
            "read" => JobStage::Read,
            "codec" => JobStage::Codec,
            "convert" => JobStage::Convert,
            "write" => JobStage::Write,
            "other" => JobStage::Other,
            _ => return Err(PyValueError::new_err(format!("a job has no stage {stage:?}"))),
        };
        self.0.during(stage, || work.call0())
    }

    #[pyo3(signature = (*, files=0, failed=0, bytes_read=0, bytes_written=0))]
    fn count(&self, files: u64, failed: u64, bytes_read: u64, bytes_written: u64) {
        self.0.count_files(files, failed);
        self.0.count_bytes(bytes_read, bytes_written);
    }

    /// Gives the report as JSON.
    fn finish(&self, py: Python<'_>, path: &str) -> Option<String> {
        py.detach(|| self.0.finish(path)).as_ref().map(json)
    }
}
