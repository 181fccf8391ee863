//! The encoder, and arrays as its pixels.

use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict};

use super::codec::Shared;
use super::options::{self, Arrangement, Reading};
use super::tensor::{Axis, Tensor};
use super::vocabulary::Call;
use super::{errors, json};
use crate::image::{self, Buffer, Placement};
use crate::limits::MAX_COMPONENTS;
use crate::{Error, Layout, PixelFormat, Pixels, Result};

/// The most that a picture has, as opposed to a cube of bands.
const PICTURE_CHANNELS: usize = 4;

#[pyclass(frozen, module = "htscope._native")]
pub struct Encoder {
    codec: Shared<crate::Encoder>,
    reading: Reading,
}

#[pymethods]
impl Encoder {
    #[new]
    fn new(given: &Bound<'_, PyDict>) -> PyResult<Self> {
        let (options, reading) = options::encoder(given)?;
        let codec = given
            .py()
            .detach(|| crate::Encoder::new(options))
            .map_err(errors::raise(Call::Encode))?;
        Ok(Self { codec: Shared::new(codec), reading })
    }

    /// Each image is a list of arrays. Returns its file or its exception, and the report as JSON.
    fn encode(
        &self,
        py: Python<'_>,
        images: Vec<Vec<Bound<'_, PyAny>>>,
        batch: bool,
        profiled: bool,
    ) -> PyResult<(Vec<Py<PyAny>>, Option<String>)> {
        let tensors: Vec<PyResult<Vec<_>>> =
            images.iter().map(|arrays| arrays.iter().map(Tensor::new).collect()).collect();
        let pixels = Vec::from_iter(tensors.iter().map(|tensors| match tensors {
            Ok(tensors) => pixels(tensors, self.reading).map_err(errors::raise(Call::Encode)),
            Err(error) => Err(error.clone_ref(py)),
        }));
        let (files, report) = self.codec.call(py, profiled, |codec| {
            let files = match &pixels[..] {
                [Ok(only)] if !batch => vec![codec.encode(only)],
                _ => codec.encode_batch(pixels.iter().flatten()),
            };
            (files, codec.report().filter(|_| profiled).map(json))
        });
        let mut files = files.into_iter();
        let mut next =
            || files.next().expect("each image has a result").map_err(errors::raise(Call::Encode));
        let as_bytes = |file: crate::Encoded| PyBytes::new(py, &file).into_any().unbind();
        let outcomes = pixels.into_iter().map(|pixels| pixels.and_then(|_| next().map(as_bytes)));
        Ok((errors::settle(py, outcomes)?, report))
    }
}

/// One component, which starts at the sample `first` of its tensor.
struct Plane {
    tensor: usize,
    first: usize,
    rows: Axis,
    columns: Axis,
}

fn planes(tensors: &[Tensor], arrangement: Option<Arrangement>) -> Result<Vec<Plane>> {
    let mut planes = Vec::new();
    for (tensor, array) in tensors.iter().enumerate() {
        let refuse = |fault: &str, remedy| {
            Err(Error::invalid(format!("an array of shape {:?} {fault}", array.shape()), remedy))
        };
        let (rows, columns, channels) = match (&array.axes[..], arrangement) {
            (&[rows, columns], _) => (rows, columns, Axis { len: 1, stride: 0 }),
            (&[first, _, last], None)
                if first.len <= PICTURE_CHANNELS && last.len > PICTURE_CHANNELS =>
            {
                let remedy = "give layout=\"planar\" if it has, or layout=\"interleaved\"";
                return refuse("seems to have its channels first", remedy);
            }
            (&[rows, columns, channels], None | Some(Arrangement::Interleaved))
            | (&[channels, rows, columns], Some(Arrangement::Planar)) => (rows, columns, channels),
            (_, Some(Arrangement::Components)) => {
                return refuse("is no component", "give each two axes");
            }
            _ => return refuse("is no image", "give it rows, columns and perhaps channels"),
        };
        if channels.len > MAX_COMPONENTS {
            return refuse("has over 16,384 channels", "check the order of its axes");
        }
        if !(1..=usize::from(u16::MAX)).contains(&columns.stride) {
            return refuse("has columns that repeat or lie far apart", "give a contiguous copy");
        }
        let plane = |channel| Plane { tensor, first: channel * channels.stride, rows, columns };
        planes.extend((0..channels.len).map(plane));
    }
    Ok(planes)
}

/// The first plane gives the image's size, and smaller ones are subsampled.
fn format(tensor: &Tensor, planes: &[Plane], bit_depth: Option<u8>) -> Result<PixelFormat> {
    let (sample, size) = (tensor.sample, |plane: &Plane| [plane.columns.len, plane.rows.len]);
    let depth = bit_depth.unwrap_or(8 * sample.bytes as u8);
    if usize::from(depth.div_ceil(8)) != sample.bytes {
        let cause = format!("bit_depth={depth} is not possible with {}", sample.name());
        return Err(Error::invalid(cause, "give 1 to 8 bits in one byte, or 9 to 16 in two"));
    }
    let full = size(&planes[0]);
    let [width, height] = full.map(|side| side as u32);
    let mut format =
        PixelFormat::new(width, height, planes.len(), depth, sample.signed, Layout::Planar);
    for (index, own) in planes.iter().map(size).enumerate() {
        let step =
            |axis: usize| (1..=u8::MAX).find(|&step| full[axis].div_ceil(step.into()) == own[axis]);
        let (Some(across), Some(down)) = (step(0), step(1)) else {
            let cause =
                format!("component {index} is not the first one's size, or a fraction of it");
            return Err(Error::invalid(cause, "divide its sides by whole numbers, rounding up"));
        };
        format = format.subsampled(index, [across, down]);
    }
    image::check_format(&format).map(|()| format)
}

fn pixels(tensors: &[Tensor], reading: Reading) -> Result<Pixels<'_>> {
    let is_alike = |first: &&Tensor| {
        tensors.iter().all(|each| each.sample == first.sample && each.device == first.device)
    };
    let first = tensors.first().filter(is_alike).ok_or_else(|| {
        Error::invalid("the components are none, or unlike", "give them one type and one device")
    })?;
    let planes = planes(tensors, reading.arrangement)?;
    let placed = |&Plane { tensor, first, rows, columns }: &Plane| {
        (tensor, Placement { first, row_stride: rows.stride, sample_stride: columns.stride })
    };
    Ok(Pixels {
        format: format(first, &planes, reading.bit_depth)?,
        buffers: tensors.iter().map(buffer).collect(),
        planes: planes.iter().map(placed).collect(),
        icc_profile: None,
        alpha: matches!(planes.len(), 2 | 4),
    })
}

fn buffer(tensor: &Tensor) -> Buffer<'_> {
    if tensor.device.is_some() {
        // Its library has made the default stream wait for whatever is still writing it.
        return Buffer::Device(image::DeviceMemory {
            device: tensor.device,
            address: tensor.address,
            stream: Some(0),
            ..Default::default()
        });
    }
    let len = tensor.shape().iter().product::<usize>() * tensor.sample.bytes;
    let start = std::ptr::with_exposed_provenance(tensor.address as usize);
    // SAFETY: a tensor in host memory is contiguous, and keeps its memory. That no other thread
    // writes to it during the call is a documented condition.
    Buffer::Borrowed(unsafe { std::slice::from_raw_parts(start, len) })
}
