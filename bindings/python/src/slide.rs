//! A slide that Python keeps open.

use std::path::PathBuf;

use htscope::{ByRange, Patch};
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use crate::options::Keyword;
use crate::ranges::Ranges;
use crate::signals::Signals;
use crate::vocabulary::Call;
use crate::{errors, json, resources};

#[pyclass(frozen, module = "htscope._native")]
pub struct Slide(pub htscope::Slide);

#[pymethods]
impl Slide {
    #[staticmethod]
    fn at_path(py: Python<'_>, path: PathBuf) -> PyResult<Self> {
        resources::check_room(0)?;
        py.detach(|| htscope::Slide::open(path)).map(Self).map_err(errors::raise(Call::Slide))
    }

    #[staticmethod]
    fn of_readers(py: Python<'_>, readers: Vec<Bound<'_, PyAny>>) -> PyResult<Self> {
        resources::check_room(0)?;
        let files = readers.iter().map(Ranges::new).collect::<PyResult<Vec<_>>>()?;
        let open = || {
            htscope::Slide::new(files.into_iter().map(ByRange::new).collect::<Result<Vec<_>, _>>()?)
        };
        Signals::watch(py, |_| open().map(Self).map_err(errors::raise(Call::Slide)))
    }

    /// The levels, as JSON.
    fn levels(&self) -> String {
        json(&self.0.levels())
    }

    fn microns_per_pixel(&self) -> Option<(f64, f64)> {
        self.0.microns_per_pixel().map(Into::into)
    }

    fn icc_profile<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyBytes>>> {
        self.0.presentation().icc_profile().map(|it| resources::copy_to_python(py, it)).transpose()
    }

    fn warnings(&self) -> Vec<String> {
        self.0.warnings().iter().map(|warning| warning.worded(&Call::Slide)).collect()
    }
}

pub fn patch(region: &Bound<'_, PyAny>, level: &Bound<'_, PyAny>) -> PyResult<Patch> {
    let [x, y, width, height] =
        Keyword { name: "region", value: region }.get("(x, y, width, height) in the level")?;
    let level: u16 = Keyword { name: "level", value: level }.count()?;
    Ok(Patch::new(level.into(), x, y, width, height))
}
