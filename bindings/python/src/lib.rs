//! The extension module `htscope._native`. The package in `python/htscope` is its only user.

mod appearance;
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
mod migrator;
mod options;
mod pixels;
mod profile;
mod ranges;
mod reader;
mod resources;
mod signals;
mod slice_headers;
mod slide;
mod source;
mod stream;
mod target;
mod tensor;
mod transcoder;
mod vocabulary;

use htscope::ProfilerCapture;
use pyo3::prelude::*;

use crate::vocabulary::Call;

#[pymodule(gil_used = true)]
mod _native {
    #[pymodule_export]
    use crate::{
        Capture, adapters,
        decoder::Decoder,
        device_array::DeviceArray,
        devices,
        encoder::Encoder,
        flush_profile,
        migrator::{Migrator, prepare_mirror},
        profile::Job,
        slice_headers::slice_headers,
        slide::Slide,
        source::Source,
        stream::Stream,
        transcoder::Transcoder,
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
fn adapters(py: Python<'_>) -> PyResult<String> {
    py.detach(htscope::adapters).map(|it| json(&it)).map_err(errors::raise(Call::Other))
}

#[pyfunction]
fn devices(py: Python<'_>) -> PyResult<String> {
    py.detach(htscope::devices).map(|devices| json(&devices)).map_err(errors::raise(Call::Other))
}

#[pyfunction]
fn flush_profile(py: Python<'_>) {
    py.detach(htscope::flush_profile);
}

fn json(value: &impl serde::Serialize) -> String {
    serde_json::to_string(value).expect("the value has only text keys")
}
