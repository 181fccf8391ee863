//! The encoder. Every call is a batch, whose results hold an exception for each image that failed.

use htscope::{Encoded, Label, Pixels};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::appearance::{Carried, Notes};
use crate::codec::Shared;
use crate::failed_devices::FailedDevices;
use crate::options::{self, Reading};
use crate::pixels::Described;
use crate::profile::Labels;
use crate::tensor::Tensor;
use crate::vocabulary::Call;
use crate::{errors, json, resources};

/// The files or exceptions, the warnings, and the report as JSON.
type Outcome = (Vec<Py<PyAny>>, Vec<String>, Option<String>);

#[pyclass(frozen, module = "htscope._native")]
pub struct Encoder {
    codec: Shared<htscope::Encoder>,
    reading: Reading,
    failed_devices: FailedDevices,
}

#[pymethods]
impl Encoder {
    #[new]
    fn new(given: &Bound<'_, PyDict>) -> PyResult<Self> {
        resources::check_room(0)?;
        let (options, reading) = options::encoder(given)?;
        let codec = given
            .py()
            .detach(|| htscope::Encoder::new(options))
            .map_err(errors::raise(Call::Encode))?;
        Ok(Self { codec: Shared::new(codec), reading, failed_devices: FailedDevices::default() })
    }

    fn is_with_this_thread(&self) -> bool {
        self.codec.is_with_this_thread()
    }

    /// Each image is a list of arrays. The `notes` apply to every image.
    fn encode(
        &self,
        py: Python<'_>,
        images: Vec<Vec<Bound<'_, PyAny>>>,
        batch: bool,
        profiled: bool,
        notes: Option<Notes>,
    ) -> PyResult<Outcome> {
        resources::check_room(0)?;
        let raise = errors::raise(Call::Encode);
        let describe = |arrays: &Vec<_>| {
            let tensors = arrays.iter().map(Tensor::new).collect::<PyResult<_>>()?;
            Described::new(tensors, self.reading).map_err(&raise)
        };
        let described = images
            .iter()
            .map(|arrays| errors::keep_failure(py, describe(arrays)))
            .collect::<PyResult<Vec<_>>>()?;
        let label = Labels::of_call(py, profiled)?.of(None, None);
        let carried = Carried::new(notes.unwrap_or_default());
        let pixels = Vec::from_iter(described.iter().map(|image| match image {
            Ok(image) => {
                image.pixels().map(|it| labelled(carried.with(it), label.as_ref())).map_err(&raise)
            }
            Err(error) => Err(error.clone_ref(py)),
        }));
        let (files, warnings, report) = self.codec.call(py, profiled, |codec, _| {
            let files = match &pixels[..] {
                [Ok(only)] if !batch => vec![codec.encode(only)],
                _ => codec.encode_batch(pixels.iter().flatten()),
            };
            let mut warnings = self.failed_devices.news(codec.failed_devices(), Call::Encode);
            let of_files = files.iter().flatten().flat_map(Encoded::warnings);
            warnings.extend(of_files.map(|warning| warning.worded(&Call::Encode)));
            Ok((files, warnings, codec.report().filter(|_| profiled).map(json)))
        })?;
        let mut files = files.into_iter();
        let mut next = || files.next().expect("each image has a result").map_err(&raise);
        let as_bytes =
            |file: Encoded| Ok(resources::copy_to_python(py, &file)?.into_any().unbind());
        let outcomes =
            pixels.into_iter().map(|pixels| pixels.and_then(|_| next().and_then(as_bytes)));
        Ok((errors::settle(py, outcomes)?, warnings, report))
    }
}

fn labelled<'a>(pixels: Pixels<'a>, label: Option<&Label>) -> Pixels<'a> {
    match label {
        Some(label) => pixels.label(label),
        None => pixels,
    }
}
