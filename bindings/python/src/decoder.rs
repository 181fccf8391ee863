//! The decoder. Every call is a batch, whose results hold an exception for each image that failed.

use std::num::NonZeroUsize;

use htscope::{BatchLimits, Image, Request, Result};
use pyo3::buffer::PyBuffer;
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::arrays::View;
use crate::batch::{self, Arrays, Batch, Decoded, Filled, Outcome, readable, with_warnings};
use crate::codec::Shared;
use crate::device_array::{DeviceArray, Lent};
use crate::failed_devices::FailedDevices;
use crate::input::{Objects, Paths};
use crate::item::Named;
use crate::options::{self, Decoding};
use crate::profile::Labels;
use crate::reader::Reader;
use crate::resources;
use crate::slide::{self, Slide};
use crate::stream::Stream;
use crate::target::Target;
use crate::tensor::Tensor;
use crate::vocabulary::Call;
use crate::{errors, json};

/// About how much memory a call keeps for each image, or for its error.
const BYTES_PER_ITEM: usize = 2048;

#[pyclass(frozen, module = "htscope._native")]
pub struct Decoder {
    codec: Shared<htscope::Decoder>,
    limits: BatchLimits,
    arrays: Arrays,
    warns_of_unapplied: bool,
    failed_devices: FailedDevices,
}

#[pymethods]
impl Decoder {
    #[new]
    fn new(given: &Bound<'_, PyDict>) -> PyResult<Self> {
        resources::check_room(0)?;
        let Decoding { options, arrangement, max_memory, warns_of_unapplied } =
            options::decoder(given)?;
        let codec = given.py().detach(|| htscope::Decoder::new(options));
        Ok(Self {
            codec: Shared::new(codec.map_err(errors::raise(Call::Decode))?),
            limits: BatchLimits::new(max_memory, None),
            arrays: Arrays { arrangement, returned: Default::default() },
            warns_of_unapplied,
            failed_devices: FailedDevices::default(),
        })
    }

    fn is_with_this_thread(&self) -> bool {
        self.codec.is_with_this_thread()
    }

    fn to_host(&self, items: &Bound<'_, PyAny>, batch: bool, profiled: bool) -> PyResult<Outcome> {
        let returned = self.arrays.returned.take(items.py());
        self.run(items, profiled, true, |codec, requests| {
            returned.into_iter().for_each(|image| codec.recycle(image));
            match requests[..] {
                [(_, only)] if !batch => vec![codec.decode(only)],
                _ => codec.decode_batch(requests.iter().map(|&(_, request)| request)),
            }
        })
    }

    fn to_device(
        &self,
        items: &Bound<'_, PyAny>,
        batch: bool,
        profiled: bool,
    ) -> PyResult<Outcome> {
        self.run(items, profiled, true, |codec, requests| match requests[..] {
            [(_, only)] if !batch => vec![codec.decode_to_device(only)],
            _ => codec.decode_batch_to_device(requests.iter().map(|&(_, request)| request)),
        })
    }

    /// `out` is in the memory of one of the decoder's GPUs.
    fn fill_device(
        &self,
        items: &Bound<'_, PyAny>,
        out: &Bound<'_, PyAny>,
        profiled: bool,
        warns_of_unapplied: bool,
    ) -> PyResult<Outcome> {
        let (out, count) = (Tensor::on_device(out)?, items.len()?);
        let shape = out.shape();
        match Target::new(out, self.arrays.arrangement).filter(|it| it.count() == count) {
            Some(target) => self.fill(items, &target, profiled, warns_of_unapplied),
            None => errors::refuse(
                format!("out, of shape {shape:?}, cannot take {count} images"),
                "give a writable array whose first axis counts them, with contiguous rows, and \
                 with each image and each plane after the last row of the one before",
            ),
        }
    }

    /// `out` is a NumPy array. Returns `None` if the codec cannot write its type or its strides
    /// directly.
    fn fill_host(
        &self,
        items: &Bound<'_, PyAny>,
        out: &Bound<'_, PyAny>,
        profiled: bool,
        warns_of_unapplied: bool,
    ) -> PyResult<Option<Outcome>> {
        let (out, count) =
            (errors::keep_failure(out.py(), Tensor::on_host(out))?.ok(), items.len()?);
        let target = out.and_then(|out| Target::new(out, self.arrays.arrangement));
        let target = target.filter(|it| it.count() == count);
        target.map(|target| self.fill(items, &target, profiled, warns_of_unapplied)).transpose()
    }

    /// Each patch is a pair of a region and a level.
    fn read_slide(
        &self,
        py: Python<'_>,
        slide: &Slide,
        patches: Vec<(Bound<'_, PyAny>, Bound<'_, PyAny>)>,
        to_device: bool,
        profiled: bool,
    ) -> PyResult<Outcome> {
        resources::check_room(patches.len() * BYTES_PER_ITEM)?;
        let patches = patches.iter().map(|(region, level)| slide::patch(region, level));
        let patches = patches.collect::<PyResult<Vec<_>>>()?;
        match to_device {
            true => self.run_slide(py, profiled, |codec| slide.0.read_to_device(codec, patches)),
            false => self.run_slide(py, profiled, |codec| slide.0.read(codec, patches)),
        }
    }

    /// An array on the decoder's first GPU. It holds `content` if that is given, and is otherwise
    /// uninitialised.
    fn new_device_array(
        &self,
        py: Python<'_>,
        shape: Vec<usize>,
        type_name: &str,
        content: Option<PyBuffer<u8>>,
    ) -> PyResult<DeviceArray> {
        let (view, raise) = (View::of_shape(&shape, type_name)?, errors::raise(Call::Other));
        let mut on_host = None;
        if let Some(content) = content {
            let image = on_host.insert(Image::new(view.as_bytes()?).map_err(&raise)?);
            content.copy_to_slice(py, image.as_bytes_mut())?;
        }
        let format = view.as_bytes()?;
        let image = self.codec.call(py, false, |codec, _| {
            Ok(match on_host {
                Some(image) => codec.upload(image),
                None => codec.new_device_image(&format),
            })
        })?;
        Ok(DeviceArray { lent: Lent::new(image.map_err(raise)?), view })
    }

    fn stream(
        this: Bound<'_, Self>,
        to_device: bool,
        read_ahead: NonZeroUsize,
    ) -> PyResult<Stream> {
        let Self { ref codec, limits, warns_of_unapplied: warns, .. } = *this.get();
        let link = codec.call(this.py(), false, |codec, _| match to_device {
            true => Reader::start(codec, htscope::Decoder::stream_to_device, limits, warns),
            false => Reader::start(codec, htscope::Decoder::stream, limits, warns),
        })?;
        Ok(Stream::new(this.unbind(), link, read_ahead.get(), limits))
    }
}

impl Decoder {
    /// Converts a batch from `decode_iter` for Python. Unless another call is using the codec, this
    /// also recycles released images and checks for failed GPUs.
    pub fn finish_streamed<T: Decoded>(
        &self,
        py: Python<'_>,
        mut batch: Batch<T>,
    ) -> PyResult<Outcome> {
        let returned = self.arrays.returned.take(py);
        let failed = self.codec.if_free(|codec| {
            returned.into_iter().for_each(|image| codec.recycle(image));
            codec.failed_devices()
        });
        let failed = failed.unwrap_or_default();
        // These images were decoded ahead of time, and their GPU may have failed since.
        if !failed.is_empty() {
            let devices = Vec::from_iter(failed.iter().map(|&(device, _)| device));
            self.codec.call(py, false, |codec, _| {
                batch.redo_those_on(&devices, codec);
                Ok(())
            })?;
        }
        let warnings = self.failed_devices.news(failed, Call::Decode);
        Ok(with_warnings(batch.into_python(py, &self.arrays)?, warnings))
    }

    fn run_slide<T: Decoded>(
        &self,
        py: Python<'_>,
        profiled: bool,
        read: impl FnOnce(&mut htscope::Decoder) -> Vec<Result<T>> + Send,
    ) -> PyResult<Outcome> {
        let (results, reports, warnings) = self.codec.call(py, profiled, |codec, _| {
            let results = read(codec);
            let reports =
                profiled.then(|| Vec::from_iter(codec.reports().iter().map(json)).join("\n"));
            let warnings = self.failed_devices.news(codec.failed_devices(), Call::Slide);
            Ok((results, reports, warnings))
        })?;
        Ok(with_warnings(batch::of_patches(py, results, reports, &self.arrays)?, warnings))
    }

    fn fill(
        &self,
        items: &Bound<'_, PyAny>,
        target: &Target,
        profiled: bool,
        warns_of_unapplied: bool,
    ) -> PyResult<Outcome> {
        self.run(items, profiled, warns_of_unapplied, |codec, requests| {
            let is_open = |&(_, request): &(usize, Request)| {
                !target.has_gaps() || codec.format_of(request).is_ok_and(|it| target.fits(&it))
            };
            let places = Vec::from_iter(requests.iter().map(|each| (each.0, is_open(each))));
            let (places, wanted) = (places.into_iter(), requests.iter().map(|each| each.1));
            let results = if target.is_on_device() {
                let mut buffers =
                    Vec::from_iter(places.map(|(number, open)| target.device_buffer(number, open)));
                codec.decode_batch_into_device(wanted.clone().zip(&mut buffers))
            } else {
                // SAFETY: the target is in host memory, and each request has its own number.
                let buffer = |(number, open)| unsafe { target.host_buffer(number, open) };
                codec.decode_batch_into(wanted.clone().zip(places.map(buffer)))
            };
            // If an image does not fit, report its shape, which is clearer than the codec's count of
            // bytes.
            let misfit = |request| codec.format_of(request).ok().filter(|it| !target.fits(it));
            let filled = |(result, request): (Result<_>, _)| {
                let format = result.or_else(|error| misfit(request).ok_or(error))?;
                Ok(Filled { fits: target.fits(&format), format })
            };
            results.into_iter().zip(wanted).map(filled).collect()
        })
    }

    /// `decode` gets the requests whose files could be read, each with its number.
    fn run<T: Decoded>(
        &self,
        items: &Bound<'_, PyAny>,
        profiled: bool,
        warns_of_unapplied: bool,
        decode: impl FnOnce(&mut htscope::Decoder, &[(usize, Request)]) -> Vec<Result<T>> + Send,
    ) -> PyResult<Outcome> {
        resources::check_room(items.len()? * BYTES_PER_ITEM)?;
        let (py, mut objects) = (items.py(), Objects::default());
        let labels = Labels::of_call(py, profiled)?;
        let name = |item: PyResult<_>| Named::new(&item?, &mut objects, &labels);
        let named: Vec<_> = items.try_iter()?.map(name).collect::<PyResult<_>>()?;
        let (batch, warnings) = self.codec.call(py, profiled, |codec, signals| {
            let mut paths = Paths::default();
            let open = |item: Named| {
                if item.needs_reading() {
                    signals.check()?;
                }
                Ok(item.open(&mut paths))
            };
            let items: Vec<_> = named.into_iter().map(open).collect::<PyResult<_>>()?;
            let requests = readable(&items).map(|(number, item)| (number, item.request()));
            let results = decode(codec, &Vec::from_iter(requests));
            let report = codec.report().filter(|_| profiled);
            let batch = Batch::new(
                items,
                results,
                codec.losses(),
                codec.warnings(),
                report,
                warns_of_unapplied && self.warns_of_unapplied,
            );
            Ok((batch, self.failed_devices.news(codec.failed_devices(), Call::Decode)))
        })?;
        Ok(with_warnings(batch.into_python(py, &self.arrays)?, warnings))
    }
}
