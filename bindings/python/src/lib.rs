//! The extension module `htscope._native`. The package in `python/htscope` is its only user.

mod arrays;
mod batch;
mod codec;
mod decoder;
mod device_array;
mod dlpack;
mod encoder;
mod errors;
mod failed_devices;
mod file;
mod input;
mod item;
mod options;
mod pixels;
mod profile;
mod reader;
mod resources;
mod signals;
mod source;
mod stream;
mod target;
mod tensor;
mod vocabulary;

use htscope::ProfilerCapture;
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict};

use crate::profile::Labels;
use crate::signals::Signals;
use crate::vocabulary::Call;

#[pymodule(gil_used = true)]
mod _native {
    #[pymodule_export]
    use crate::{
        Capture, decoder::Decoder, device_array::DeviceArray, devices, encoder::Encoder,
        flush_profile, profile::Job, source::Source, stream::Stream, transcode,
    };

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}

/// NVIDIA's profilers capture for as long as this lives.
#[pyclass(frozen, module = "htscope._native")]
struct Capture {
    _guard: ProfilerCapture,
}

#[pymethods]
impl Capture {
    #[new]
    fn new(py: Python<'_>, device: usize) -> PyResult<Self> {
        Ok(Self {
            _guard: py
                .detach(|| ProfilerCapture::start(device))
                .map_err(errors::raise(Call::Other))?,
        })
    }
}

#[pyfunction]
fn devices(py: Python<'_>) -> PyResult<String> {
    py.detach(htscope::devices).map(|devices| json(&devices)).map_err(errors::raise(Call::Other))
}

#[pyfunction]
fn flush_profile(py: Python<'_>) {
    py.detach(htscope::flush_profile);
}

/// Gives the file, the warnings, and the report as JSON.
#[pyfunction]
fn transcode<'py>(
    source: &Bound<'py, PyAny>,
    options: &Bound<'py, PyDict>,
    profiled: bool,
) -> PyResult<(Bound<'py, PyBytes>, Vec<String>, Option<String>)> {
    let (py, options) = (source.py(), options::transcoder(options)?);
    let input = input::only(source)?;
    let label = Labels::of_call(py, profiled)?.of(input.path(), None);
    let (coded, report) = Signals::watch(py, |signals| {
        let open = || input::Paths::default().open(input, false);
        let file = profile::reading("transcode", label.as_ref(), open)?;
        let coded =
            htscope::Transcoder::new(options.profile(profiled)).and_then(|mut transcoder| {
                transcoder.set_cancellation(Some(signals.cancellation()));
                transcoder.set_label(label);
                let coded = transcoder.transcode(file.bytes.as_ref())?;
                Ok((coded, transcoder.report().filter(|_| profiled).map(json)))
            });
        Ok(coded)
    })?
    .map_err(errors::raise(Call::Transcode))?;
    let warnings = coded.warnings.iter().map(|warning| warning.worded(&Call::Transcode));
    Ok((resources::copy_to_python(py, &coded.bytes)?, warnings.collect(), report))
}

fn json(value: &impl serde::Serialize) -> String {
    serde_json::to_string(value).expect("the value has only text keys")
}
