//! The caller's arrays, in host or device memory.

use std::sync::Arc;

use htscope::DeviceBuffer;
use htscope::{Component, PixelFormat};
use pyo3::buffer::PyUntypedBuffer;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;

use crate::{dlpack, errors};

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct SampleType {
    pub bytes: usize,
    pub signed: bool,
    pub is_float: bool,
}

impl SampleType {
    pub const ALL: [Self; 8] = [
        Self::integer(1, false),
        Self::integer(1, true),
        Self::integer(2, false),
        Self::integer(2, true),
        Self::integer(4, false),
        Self::integer(4, true),
        Self { bytes: 2, signed: true, is_float: true },
        Self { bytes: 4, signed: true, is_float: true },
    ];

    pub fn of(format: &PixelFormat, component: &Component) -> Self {
        Self {
            bytes: format.bytes_per_sample(),
            signed: component.signed,
            is_float: component.float,
        }
    }

    const fn integer(bytes: usize, signed: bool) -> Self {
        Self { bytes, signed, is_float: false }
    }

    fn named(name: &str) -> PyResult<Self> {
        Self::ALL.into_iter().find(|known| known.name() == name).ok_or_else(|| {
            PyTypeError::new_err(format!(
                "samples of type {name} are not supported; convert the array to integers or \
                 floats of up to 32 bits, in the machine's byte order"
            ))
        })
    }

    pub fn name(self) -> &'static str {
        match (self.bytes, self.signed) {
            (1, false) => "uint8",
            (1, true) => "int8",
            (2, _) if self.is_float => "float16",
            (2, false) => "uint16",
            (2, true) => "int16",
            _ if self.is_float => "float32",
            (_, false) => "uint32",
            (_, true) => "int32",
        }
    }
}

#[derive(Clone, Copy)]
pub struct Axis {
    pub len: usize,
    /// In samples.
    pub stride: usize,
}

impl Axis {
    pub const ONE: Self = Self { len: 1, stride: 1 };

    /// The number of samples from the first to the last of an array with these axes, including gaps.
    pub fn span(axes: &[Self]) -> usize {
        1 + axes.iter().map(|axis| (axis.len - 1) * axis.stride).sum::<usize>()
    }

    pub fn are_contiguous(axes: &[Self]) -> bool {
        let inner = |index: usize| axes[index + 1..].iter().map(|it| it.len).product::<usize>();
        (0..).zip(axes).all(|(index, axis)| axis.len == 1 || axis.stride == inner(index))
    }

    /// The step between elements of `span` samples each, or `None` if they would overlap.
    pub fn step_over(self, span: usize) -> Option<usize> {
        if self.len == 1 { Some(span) } else { (self.stride >= span).then_some(self.stride) }
    }
}

/// An array's host memory, with a handle that keeps it alive. A GPU reads pinned memory in place, and
/// may still be doing so when a call is interrupted.
pub struct KeptBytes {
    address: usize,
    len: usize,
    _keeper: Arc<dyn Send + Sync>,
}

impl AsRef<[u8]> for KeptBytes {
    fn as_ref(&self) -> &[u8] {
        let start = std::ptr::with_exposed_provenance(self.address);
        // SAFETY: as in `Tensor::host_bytes`, with the same keeper.
        unsafe { std::slice::from_raw_parts(start, self.len) }
    }
}

/// An array that is not empty. Its memory stays valid until the tensor and its device buffers are
/// dropped.
pub struct Tensor {
    /// `None` for host memory.
    pub device: Option<usize>,
    pub address: u64,
    pub axes: Vec<Axis>,
    pub sample: SampleType,
    pub read_only: bool,
    keeper: Arc<dyn Send + Sync>,
}

impl Tensor {
    pub fn new(array: &Bound<'_, PyAny>) -> PyResult<Self> {
        match array.is_instance(&array.py().import("numpy")?.getattr("ndarray")?)? {
            true => Self::on_host(array),
            false => Self::on_device(array),
        }
    }

    /// `array` is a NumPy array.
    pub fn on_host(array: &Bound<'_, PyAny>) -> PyResult<Self> {
        let sample = SampleType::named(array.getattr("dtype")?.str()?.to_str()?)?;
        let shape: Vec<i64> = array.getattr("shape")?.extract()?;
        check_shape(&shape)?;
        let buffer = PyUntypedBuffer::get(array)?;
        let address = buffer.buf_ptr().expose_provenance() as u64;
        let strides = buffer.strides().iter().map(|&stride| stride as i64);
        check_alignment(strides.clone().chain([address as i64]), sample)?;
        let strides = Vec::from_iter(strides.map(|stride| stride / sample.bytes as i64));
        let (axes, read_only) = (axes(&shape, Some(&strides))?, buffer.readonly());
        Ok(Self { device: None, address, axes, sample, read_only, keeper: Arc::new(buffer) })
    }

    pub fn on_device(array: &Bound<'_, PyAny>) -> PyResult<Self> {
        let import = dlpack::import(array)?;
        let sample = SampleType::named(&import.type_name)?;
        check_alignment([import.address as i64], sample)?;
        check_shape(&import.shape)?;
        Ok(Self {
            device: Some(import.device),
            address: import.address,
            axes: axes(&import.shape, import.strides.as_deref())?,
            sample,
            read_only: import.read_only,
            keeper: Arc::new(import.capsule.unbind()),
        })
    }

    pub fn span_bytes(&self) -> usize {
        Axis::span(&self.axes) * self.sample.bytes
    }

    /// A part of an array that is on a GPU. The codec holds on to the array for as long as the GPU
    /// has work on it, even if the call gives up sooner.
    pub fn device_buffer(&self, offset: usize, len: usize) -> DeviceBuffer {
        assert!(offset + len <= self.span_bytes(), "the part is within the array");
        let device = self.device.expect("the array is on a GPU");
        // SAFETY: the keeper keeps the memory, whose library has made that GPU's default stream
        // wait for its own work. That nothing else uses it during a call is a documented condition.
        let buffer = unsafe {
            DeviceBuffer::from_raw(self.address + offset as u64, len, std::ptr::null_mut())
        };
        buffer.on_device(device).kept_by(self.keeper.clone())
    }

    /// `None` if the array is on a GPU.
    pub fn kept_host_bytes(&self) -> Option<KeptBytes> {
        let len = self.host_bytes()?.len();
        Some(KeptBytes { address: self.address as usize, len, _keeper: self.keeper.clone() })
    }

    pub fn host_bytes(&self) -> Option<&[u8]> {
        let start = std::ptr::with_exposed_provenance(self.address as usize);
        // SAFETY: the keeper keeps the memory. That no other thread writes to it during a call is a
        // documented condition.
        self.device
            .is_none()
            .then(|| unsafe { std::slice::from_raw_parts(start, self.span_bytes()) })
    }

    pub fn shape(&self) -> Vec<usize> {
        self.axes.iter().map(|axis| axis.len).collect()
    }
}

/// `offsets` count bytes.
fn check_alignment(offsets: impl IntoIterator<Item = i64>, sample: SampleType) -> PyResult<()> {
    if offsets.into_iter().any(|offset| offset % sample.bytes as i64 != 0) {
        return errors::refuse("the array's samples are misaligned", "give a copy of it");
    }
    Ok(())
}

fn check_shape(shape: &[i64]) -> PyResult<()> {
    if shape.is_empty() || shape.iter().any(|&len| !(1..=i64::from(u32::MAX)).contains(&len)) {
        let cause = format!("an array of shape {shape:?} holds no image");
        return errors::refuse(cause, "give at least one row and one column");
    }
    Ok(())
}

fn axes(shape: &[i64], strides: Option<&[i64]>) -> PyResult<Vec<Axis>> {
    let axis = |index: usize| {
        let stride = strides.map_or_else(|| shape[index + 1..].iter().product(), |it| it[index]);
        // Libraries may give an axis of length 1 any stride at all.
        match usize::try_from(if shape[index] == 1 { 1 } else { stride }) {
            Ok(stride) => Ok(Axis { len: shape[index] as usize, stride }),
            Err(_) => errors::refuse("the array has a negative stride", "give a contiguous copy"),
        }
    };
    (0..shape.len()).map(axis).collect()
}
