//! The transcoder. Every call is a batch, whose results hold an exception for each file that failed.

use htscope::{TranscodeInput, Transcoded};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::codec::Shared;
use crate::failed_devices::FailedDevices;
use crate::input::{Input, Objects, Paths};
use crate::profile::{self, Labels};
use crate::vocabulary::Call;
use crate::{errors, json, options, resources};

/// The files or exceptions, the warnings, and the report as JSON.
type Outcome = (Vec<Py<PyAny>>, Vec<String>, Option<String>);

#[pyclass(frozen, module = "htscope._native")]
pub struct Transcoder {
    codec: Shared<htscope::Transcoder>,
    failed_devices: FailedDevices,
}

#[pymethods]
impl Transcoder {
    #[new]
    fn new(given: &Bound<'_, PyDict>) -> PyResult<Self> {
        resources::check_room(0)?;
        let options = options::transcoder(given)?;
        let codec = given
            .py()
            .detach(|| htscope::Transcoder::new(options))
            .map_err(errors::raise(Call::Transcode))?;
        Ok(Self { codec: Shared::new(codec), failed_devices: FailedDevices::default() })
    }

    fn is_with_this_thread(&self) -> bool {
        self.codec.is_with_this_thread()
    }

    fn transcode(
        &self,
        py: Python<'_>,
        sources: Vec<Bound<'_, PyAny>>,
        batch: bool,
        profiled: bool,
    ) -> PyResult<Outcome> {
        resources::check_room(0)?;
        let (mut objects, labels) = (Objects::default(), Labels::of_call(py, profiled)?);
        let inputs = sources.iter().map(|source| errors::keep_failure(py, objects.input(source)));
        let inputs = inputs.collect::<PyResult<Vec<_>>>()?;
        let path = if batch { "transcode_batch" } else { "transcode" };
        let (opened, outputs, warnings, report) =
            self.codec.call(py, profiled, |codec, signals| {
                let (mut paths, mut opened) = (Paths::default(), Vec::new());
                for input in inputs {
                    signals.check()?;
                    opened.push(input.and_then(|input: Input| {
                        let label = labels.of(input.path(), None);
                        Ok((
                            profile::reading(path, label.as_ref(), || paths.open(input, false))?,
                            label,
                        ))
                    }));
                }
                let mut files = opened.iter().flatten().map(|(file, label)| {
                    label.iter().fold(
                        TranscodeInput::new(file.bytes().expect("only parts are read by range")),
                        TranscodeInput::label,
                    )
                });
                let outputs = match batch {
                    true => codec.transcode_batch(files),
                    false => Vec::from_iter(files.next().map(|only| codec.transcode(only))),
                };
                let mut warnings =
                    self.failed_devices.news(codec.failed_devices(), Call::Transcode);
                let of_files = outputs.iter().flatten().flat_map(|output| &output.warnings);
                warnings.extend(of_files.map(|warning| warning.worded(&Call::Transcode)));
                let report = codec.report().filter(|_| profiled && !outputs.is_empty()).map(json);
                Ok((opened, outputs, warnings, report))
            })?;
        let (mut outputs, raise) = (outputs.into_iter(), errors::raise(Call::Transcode));
        let mut next = || outputs.next().expect("each file has a result").map_err(&raise);
        let as_bytes =
            |file: Transcoded| Ok(resources::copy_to_python(py, &file.bytes)?.into_any().unbind());
        let outcomes = opened.into_iter().map(|file| file.and_then(|_| next().and_then(as_bytes)));
        Ok((errors::settle(py, outcomes)?, warnings, report))
    }
}
