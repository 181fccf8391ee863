//! The decoder. Every call is a batch, whose results hold an exception for each image that failed.

use std::sync::Arc;

use pyo3::prelude::*;
use pyo3::types::PyDict;

use super::arrays::{HostImage, Returned, View, arrange};
use super::codec::Shared;
use super::device_array::{DeviceArray, Lent};
use super::input::{Objects, Paths};
use super::item::Named;
use super::options::{self, Arrangement};
use super::tensor::Tensor;
use super::vocabulary::Call;
use super::{errors, json};
use crate::{DeviceBuffer, DeviceImage, Image, PixelFormat, Request, Result};

/// The number of an image, whether it is partial, and what the user should know about it.
type Note = (usize, bool, String);
/// The results, the notes, and the report as JSON.
type Outcome = (Vec<Py<PyAny>>, Vec<Note>, Option<String>);

#[pyclass(frozen, module = "htscope._native")]
pub struct Decoder {
    codec: Shared<crate::Decoder>,
    arrangement: Arrangement,
    returned: Arc<Returned>,
}

#[pymethods]
impl Decoder {
    #[new]
    fn new(given: &Bound<'_, PyDict>) -> PyResult<Self> {
        let (options, arrangement) = options::decoder(given)?;
        let codec = given
            .py()
            .detach(|| crate::Decoder::new(options))
            .map_err(errors::raise(Call::Decode))?;
        Ok(Self { codec: Shared::new(codec), arrangement, returned: Arc::default() })
    }

    fn to_host(&self, items: &Bound<'_, PyAny>, batch: bool, profiled: bool) -> PyResult<Outcome> {
        let (py, returned) = (items.py(), self.returned.take(items.py()));
        let decode = |codec: &mut crate::Decoder, requests: Vec<(usize, Request)>| {
            returned.into_iter().for_each(|image| codec.recycle(image));
            match requests[..] {
                [(_, only)] if !batch => vec![codec.decode(only)],
                _ => codec.decode_batch(requests.into_iter().map(|(_, request)| request)),
            }
        };
        self.run(items, profiled, decode, Image::format, |image| {
            let format = image.format().clone();
            let owner = HostImage::new(py, image, Some(&self.returned))?;
            arrange(py, &format, self.arrangement, |view| HostImage::array(&owner, view))
        })
    }

    fn to_device(
        &self,
        items: &Bound<'_, PyAny>,
        batch: bool,
        profiled: bool,
    ) -> PyResult<Outcome> {
        let py = items.py();
        let decode = |codec: &mut crate::Decoder, requests: Vec<(usize, Request)>| match requests[..]
        {
            [(_, only)] if !batch => vec![codec.decode_to_device(only)],
            _ => codec.decode_batch_to_device(requests.into_iter().map(|(_, request)| request)),
        };
        self.run(items, profiled, decode, DeviceImage::format, |image| {
            let (format, lent) = (image.format().clone(), Lent::new(image));
            arrange(py, &format, self.arrangement, |view| {
                Ok(Bound::new(py, DeviceArray { lent: lent.clone(), view })?.into_any())
            })
        })
    }

    /// `out` is in the memory of the decoder's GPU. The result of an image that fits it is `None`.
    fn fill(
        &self,
        items: &Bound<'_, PyAny>,
        out: &Bound<'_, PyAny>,
        profiled: bool,
    ) -> PyResult<Outcome> {
        let (py, out) = (items.py(), Tensor::on_device(out)?);
        let shape = out.shape();
        if out.read_only || !out.is_contiguous() || shape[0] != items.len()? {
            let cause = format!("out, of shape {shape:?}, cannot take {} images", items.len()?);
            let remedy = "give a contiguous, writable array whose first axis counts them";
            return errors::refuse(cause, remedy);
        }
        let bytes = shape[1..].iter().product::<usize>() * out.sample.bytes;
        let decode = |codec: &mut crate::Decoder, requests: Vec<(usize, Request)>| {
            // SAFETY: `out` keeps the memory, whose library has made the default stream wait for
            // its own work. Each image has its own part of it.
            let part = |&(number, _): &(usize, _)| unsafe {
                let address = out.address + (number * bytes) as u64;
                DeviceBuffer::from_raw(address, bytes, std::ptr::null_mut())
            };
            let mut parts = Vec::from_iter(requests.iter().map(part));
            let pairs = requests.iter().map(|&(_, request)| request).zip(&mut parts);
            let results = codec.decode_batch_into_device(pairs).into_iter().zip(&requests);
            // An image that is too large is better told by its shape than by its bytes.
            let too_large =
                |request| codec.format_of(request).ok().filter(|it| it.byte_len() > bytes as u64);
            results
                .map(|(result, &(_, request))| {
                    result.or_else(|error| too_large(request).ok_or(error))
                })
                .collect()
        };
        self.run(
            items,
            profiled,
            decode,
            |format| format,
            |format| {
                let view = View::whole(&format, self.arrangement)?;
                if view.shape == shape[1..] && view.sample == out.sample {
                    return Ok(py.None());
                }
                let cause = format!("the image is {:?} of {}", view.shape, view.sample.name());
                errors::refuse(cause, "give out that shape after its first axis, and that type")
            },
        )
    }
}

impl Decoder {
    /// `decode` gets the requests whose files could be read, each with its number.
    fn run<T: Send>(
        &self,
        items: &Bound<'_, PyAny>,
        profiled: bool,
        decode: impl FnOnce(&mut crate::Decoder, Vec<(usize, Request)>) -> Vec<Result<T>> + Send,
        format_of: fn(&T) -> &PixelFormat,
        convert: impl Fn(T) -> PyResult<Py<PyAny>>,
    ) -> PyResult<Outcome> {
        let (py, mut objects) = (items.py(), Objects::default());
        let items: Vec<_> = items
            .try_iter()?
            .map(|item| Named::new(&item?, &mut objects))
            .collect::<PyResult<_>>()?;
        let (items, results, notes, report) = self.codec.call(py, profiled, |codec| {
            let mut paths = Paths::default();
            let items = Vec::from_iter(items.into_iter().map(|item| item.open(&mut paths)));
            let read = Vec::from_iter(
                (0..).zip(&items).filter_map(|(number, item)| Some((number, item.as_ref().ok()?))),
            );
            let results = decode(
                codec,
                read.iter().map(|&(number, item)| (number, item.request())).collect(),
            );
            let losses = codec.losses().iter();
            let mut notes = Vec::from_iter(
                losses.map(|loss| (read[loss.image].0, true, loss.worded(&Call::Decode))),
            );
            if self.arrangement != Arrangement::Components {
                notes.extend(read.iter().zip(&results).filter_map(|(&(number, item), result)| {
                    let unapplied =
                        item.file.presentation().unapplied(format_of(result.as_ref().ok()?));
                    Some((number, false, unapplied.first()?.to_string()))
                }));
            }
            (items, results, notes, codec.report().filter(|_| profiled).map(json))
        });
        let mut results = results.into_iter();
        let mut next = || {
            results.next().expect("each request has a result").map_err(errors::raise(Call::Decode))
        };
        let outcomes = items.into_iter().map(|item| item.and_then(|_| convert(next()?)));
        Ok((errors::settle(py, outcomes)?, notes, report))
    }
}
