//! Presents decoded images as arrays. Images in host memory become NumPy arrays without a copy.

use std::ffi::c_int;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use htscope::{Error, Image, Layout, PixelFormat};
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyList;

use crate::errors;
use crate::options::Arrangement;
use crate::tensor::SampleType;

/// The most memory that is kept for the decoder to reuse. Fresh pages cost a good part of a decode, but
/// memory that no call needs should be freed.
const MAX_RETURNED_BYTES: usize = 256 << 20;

/// One contiguous array within an image.
#[derive(Clone, Copy)]
pub struct View {
    pub offset: usize,
    /// Only the first `rank` entries are used.
    sides: [usize; 4],
    rank: usize,
    pub sample: SampleType,
}

impl View {
    pub fn shape(&self) -> &[usize] {
        &self.sides[..self.rank]
    }

    /// The view of a stack of images.
    pub fn of_shape(shape: &[usize], type_name: &str) -> PyResult<Self> {
        let sample = SampleType::ALL.into_iter().find(|it| it.name() == type_name);
        let (Some(sample), rank @ 3..=4) = (sample, shape.len()) else {
            return errors::refuse(
                format!("a GPU cannot be given {shape:?} of {type_name}"),
                "keep it on the host",
            );
        };
        let sides = std::array::from_fn(|axis| shape.get(axis).copied().unwrap_or(1));
        Ok(Self { offset: 0, sides, rank, sample })
    }

    /// The stack's bytes as one grey image, with a row for each of its rows.
    pub fn as_bytes(&self) -> PyResult<PixelFormat> {
        let [images, rows, columns, channels] = self.sides;
        match [columns * channels * self.sample.bytes, images * rows].map(u32::try_from) {
            [Ok(width), Ok(height)] => {
                Ok(PixelFormat::new(width, height, 1, 8, false, Layout::Planar))
            }
            _ => errors::refuse("the volume has too many rows for one array", "read it in parts"),
        }
    }

    pub fn whole(format: &PixelFormat, arrangement: Arrangement) -> htscope::Result<Self> {
        let (first, count) = (format.components[0], format.components.len());
        let remedy = "use layout=\"components\", which gives an array for each";
        if format.components.iter().any(|each| each.subsampling != first.subsampling) {
            return Err(Error::invalid(
                "components of different sizes cannot share an array",
                remedy,
            ));
        }
        if format.components.iter().any(|each| each.float != first.float) {
            return Err(Error::invalid("floats and integers cannot share an array", remedy));
        }
        if format.components.iter().any(|each| each.signed != first.signed) {
            return Err(Error::invalid(
                "signed and unsigned components cannot share an array",
                remedy,
            ));
        }
        let (height, width) = (first.height as usize, first.width as usize);
        let (sides, rank) = match arrangement {
            _ if count == 1 => ([height, width, 1, 1], 2),
            Arrangement::Interleaved => ([height, width, count, 1], 3),
            _ => ([count, height, width, 1], 3),
        };
        let sample = SampleType::of(format, &first);
        Ok(Self { offset: 0, sides, rank, sample })
    }

    /// The planes of a planar image, which follow each other without gaps.
    fn components(format: &PixelFormat) -> impl Iterator<Item = Self> {
        let (bytes, mut end) = (format.bytes_per_sample(), 0);
        format.components.iter().map(move |component| {
            let (offset, sides) =
                (end, [component.height as usize, component.width as usize, 1, 1]);
            end += sides[0] * sides[1] * bytes;
            Self { offset, sides, rank: 2, sample: SampleType::of(format, component) }
        })
    }
}

/// The arrays of one image.
pub enum Views {
    Whole(View),
    Components(Vec<View>),
}

impl Views {
    pub fn of(format: &PixelFormat, arrangement: Arrangement) -> htscope::Result<Self> {
        match arrangement {
            Arrangement::Components => Ok(Self::Components(View::components(format).collect())),
            _ => View::whole(format, arrangement).map(Self::Whole),
        }
    }

    /// One array, or a list of them.
    pub fn into_python<'py>(
        self,
        py: Python<'py>,
        array: impl Fn(View) -> PyResult<Bound<'py, PyAny>>,
    ) -> PyResult<Py<PyAny>> {
        match self {
            Self::Whole(view) => array(view).map(Bound::unbind),
            Self::Components(views) => {
                let arrays: Vec<_> = views.into_iter().map(array).collect::<PyResult<_>>()?;
                Ok(PyList::new(py, arrays)?.into_any().unbind())
            }
        }
    }
}

/// Images that Python has released, waiting to be recycled by their decoder. The mutex is locked only
/// under the GIL, so a fork never finds it locked.
#[derive(Default)]
pub struct Returned(Mutex<(Vec<Image>, usize)>);

impl Returned {
    pub fn take(&self, _: Python<'_>) -> Vec<Image> {
        std::mem::take(&mut *self.lock()).0
    }

    fn lock(&self) -> MutexGuard<'_, (Vec<Image>, usize)> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The owner of a NumPy array's memory.
#[pyclass(module = "htscope._native")]
pub struct HostImage {
    /// `None` only while it is dropped.
    image: Option<Image>,
    /// The pixels' address. It is taken once, so that no later borrow of the image conflicts with
    /// NumPy's writes.
    address: usize,
    len: usize,
    home: Weak<Returned>,
}

impl HostImage {
    pub fn new<'py>(
        py: Python<'py>,
        mut image: Image,
        home: Option<&Arc<Returned>>,
    ) -> PyResult<Bound<'py, Self>> {
        let bytes = image.as_bytes_mut();
        let (address, len) = (bytes.as_mut_ptr().expose_provenance(), bytes.len());
        let home = home.map(Arc::downgrade).unwrap_or_default();
        Bound::new(py, Self { image: Some(image), address, len, home })
    }

    pub fn array<'py>(owner: &Bound<'py, Self>, view: View) -> PyResult<Bound<'py, PyAny>> {
        static NDARRAY: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        let ndarray = NDARRAY.import(owner.py(), "numpy", "ndarray")?;
        ndarray.call1((view.shape(), view.sample.name(), owner, view.offset))
    }
}

#[pymethods]
impl HostImage {
    unsafe fn __getbuffer__(
        slf: Bound<'_, Self>,
        view: *mut ffi::Py_buffer,
        flags: c_int,
    ) -> PyResult<()> {
        let Self { address, len, .. } = *slf.borrow();
        let start = std::ptr::with_exposed_provenance_mut(address);
        // SAFETY: Python gives a view to fill, which then keeps `slf`, and so the memory, alive.
        match unsafe { ffi::PyBuffer_FillInfo(view, slf.as_ptr(), start, len as isize, 0, flags) } {
            0 => Ok(()),
            _ => Err(PyErr::fetch(slf.py())),
        }
    }
}

impl Drop for HostImage {
    fn drop(&mut self) {
        let Some(home) = self.home.upgrade() else { return };
        let (images, bytes) = &mut *home.lock();
        if *bytes + self.len <= MAX_RETURNED_BYTES {
            *bytes += self.len;
            images.extend(self.image.take());
        }
    }
}
