//! The caller's arrays, in host or device memory.

use pyo3::buffer::PyUntypedBuffer;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;

use super::{dlpack, errors};

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct SampleType {
    pub bytes: usize,
    pub signed: bool,
}

impl SampleType {
    fn named(name: &str) -> PyResult<Self> {
        let all =
            [1, 2].into_iter().flat_map(|bytes| [false, true].map(|signed| Self { bytes, signed }));
        all.into_iter().find(|known| known.name() == name).ok_or_else(|| {
            PyTypeError::new_err(format!(
                "samples of type {name} are not supported; convert the array to uint8, int8, \
                 uint16 or int16"
            ))
        })
    }

    pub fn name(self) -> &'static str {
        match (self.bytes, self.signed) {
            (1, false) => "uint8",
            (1, true) => "int8",
            (_, false) => "uint16",
            (_, true) => "int16",
        }
    }
}

#[derive(Clone, Copy)]
pub struct Axis {
    pub len: usize,
    /// In samples.
    pub stride: usize,
}

/// An array that is not empty. Its memory stays until this is dropped.
pub struct Tensor {
    /// `None` for host memory.
    pub device: Option<usize>,
    pub address: u64,
    pub axes: Vec<Axis>,
    pub sample: SampleType,
    pub read_only: bool,
    _keeper: Box<dyn Send + Sync>,
}

impl Tensor {
    /// The package has made every array in host memory a contiguous one of NumPy's.
    pub fn new(array: &Bound<'_, PyAny>) -> PyResult<Self> {
        if !array.is_instance(&array.py().import("numpy")?.getattr("ndarray")?)? {
            return Self::on_device(array);
        }
        let sample = SampleType::named(array.getattr("dtype")?.str()?.to_str()?)?;
        let axes = axes(&array.getattr("shape")?.extract::<Vec<_>>()?, None)?;
        let buffer = PyUntypedBuffer::get(array)?;
        assert!(buffer.is_c_contiguous(), "the package copies other arrays");
        let address = buffer.buf_ptr().expose_provenance() as u64;
        Ok(Self { device: None, address, axes, sample, read_only: true, _keeper: Box::new(buffer) })
    }

    pub fn on_device(array: &Bound<'_, PyAny>) -> PyResult<Self> {
        let import = dlpack::import(array)?;
        let sample = SampleType::named(&import.type_name)?;
        if !import.address.is_multiple_of(sample.bytes as u64) {
            return errors::refuse("the array's samples are misaligned", "give a copy of it");
        }
        Ok(Self {
            device: Some(import.device),
            address: import.address,
            axes: axes(&import.shape, import.strides.as_deref())?,
            sample,
            read_only: import.read_only,
            _keeper: Box::new(import.capsule.unbind()),
        })
    }

    pub fn shape(&self) -> Vec<usize> {
        self.axes.iter().map(|axis| axis.len).collect()
    }

    pub fn is_contiguous(&self) -> bool {
        let shape = self.shape();
        let inner = |index: usize| shape[index + 1..].iter().product::<usize>();
        (0..).zip(&self.axes).all(|(index, axis)| axis.len == 1 || axis.stride == inner(index))
    }
}

fn axes(shape: &[i64], strides: Option<&[i64]>) -> PyResult<Vec<Axis>> {
    if shape.is_empty() || shape.iter().any(|&len| !(1..=i64::from(u32::MAX)).contains(&len)) {
        let cause = format!("an array of shape {shape:?} holds no image");
        return errors::refuse(cause, "give at least one row and one column");
    }
    let axis = |index: usize| {
        let stride = strides.map_or_else(|| shape[index + 1..].iter().product(), |it| it[index]);
        // Libraries give any stride to an axis that has no second element.
        match usize::try_from(if shape[index] == 1 { 1 } else { stride }) {
            Ok(stride) => Ok(Axis { len: shape[index] as usize, stride }),
            Err(_) => errors::refuse("the array has a negative stride", "give a contiguous copy"),
        }
    };
    (0..shape.len()).map(axis).collect()
}
