//! Decoded images in device memory, which other libraries take through DLPack or the CUDA Array
//! Interface.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError, TryLockError};
use std::time::Duration;

use dlpack_ffi::DLDeviceType;
use htscope::{DeviceImage, RanOn};
use pyo3::exceptions::{PyBufferError, PyTypeError};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};

use crate::arrays::{HostImage, View};
use crate::dlpack::{self, Memory};
use crate::errors;
use crate::signals::Signals;
use crate::vocabulary::Call;

const NAP: Duration = Duration::from_micros(200);
const HOST: (u32, i32) = (DLDeviceType::kDLCPU.0, 0);
/// How PyTorch asks for `"cuda"` without a number.
const ANY_GPU: (u32, i32) = (DLDeviceType::kDLCUDA.0, -1);

/// An image, shared by its arrays and the tensors that were made of them.
pub struct Lent {
    device: usize,
    is_on_wgpu: bool,
    state: Mutex<State>,
}

struct State {
    /// Dropping the image records an event on the consumer's stream, so this field has to be declared
    /// before `consumer`.
    image: DeviceImage,
    consumer: Consumer,
}

enum Consumer {
    None,
    Stream {
        handle: usize,
        _keeper: Option<Py<PyAny>>,
    },
    /// Several streams, or one that may be gone by the time that the image is dropped.
    Unknown,
}

impl Lent {
    pub fn new(image: DeviceImage) -> Arc<Self> {
        let (device, is_on_wgpu) = (image.device(), image.backend() == RanOn::Wgpu);
        let state = Mutex::new(State { image, consumer: Consumer::None });
        Arc::new(Self { device, is_on_wgpu, state })
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Locks the state. A copy holds the lock while it waits for the GPU, so this waits without the
    /// GIL, and stops if a signal handler raises.
    fn state_for_python(&self, py: Python<'_>) -> PyResult<MutexGuard<'_, State>> {
        loop {
            match self.state.try_lock() {
                Ok(state) => return Ok(state),
                Err(TryLockError::Poisoned(state)) => return Ok(state.into_inner()),
                Err(TryLockError::WouldBlock) => py.detach(|| std::thread::sleep(NAP)),
            }
            py.check_signals()?;
        }
    }

    fn address(&self, py: Python<'_>) -> PyResult<u64> {
        let address = self.state_for_python(py)?.image.try_device_ptr();
        address.map_err(errors::raise(Call::Other))
    }

    /// Fails if the image has no CUDA address. Unlike `address`, this does not make later copies wait
    /// for the default stream.
    fn check_address(&self, py: Python<'_>) -> PyResult<()> {
        if self.is_on_wgpu { self.address(py).map(drop) } else { Ok(()) }
    }

    /// Runs a copy so that it can be interrupted. The copy waits for the consumer's stream, which could
    /// take arbitrarily long.
    fn copy<T: Send + 'static>(
        self: &Arc<Self>,
        py: Python<'_>,
        copy: fn(&DeviceImage) -> htscope::Result<T>,
    ) -> PyResult<T> {
        let lent = self.clone();
        Signals::watch_on_thread(py, move || copy(&lent.state().image))?
            .map_err(errors::raise(Call::Other))
    }

    fn export(
        self: Arc<Self>,
        py: Python<'_>,
        stream: Option<isize>,
        is_copy: bool,
    ) -> PyResult<Memory> {
        self.lend_to(py, stream)?;
        let (kind, device, address) = (DLDeviceType::kDLCUDA, self.device, self.address(py)?);
        Ok(Memory { kind, device, address, is_copy, owner: Box::new(self) })
    }

    /// Records that a consumer uses the pixels on `stream`. They are complete, so the consumer need not
    /// wait. But the next user of their memory has to wait for that stream.
    fn lend_to(&self, py: Python<'_>, stream: Option<isize>) -> PyResult<()> {
        let consumer = match stream.map_or(Ok(dlpack::DEFAULT_STREAM), usize::try_from) {
            Ok(0 | dlpack::DEFAULT_STREAM) => Consumer::Stream { handle: 0, _keeper: None },
            Ok(handle) => {
                let streams = py.import("htscope._streams")?;
                let keeper = streams.call_method1("keeper", (handle, self.device))?;
                match keeper.is_none() {
                    true => Consumer::Unknown,
                    false => Consumer::Stream { handle, _keeper: Some(keeper.unbind()) },
                }
            }
            Err(_) => Consumer::Unknown,
        };
        let state = &mut *self.state_for_python(py)?;
        match (&state.consumer, &consumer) {
            (Consumer::None, &Consumer::Stream { handle, .. }) => {
                // SAFETY: it is the default stream, or one that its keeper keeps alive.
                unsafe {
                    state.image.used_on_stream(std::ptr::with_exposed_provenance_mut(handle))
                };
                state.consumer = consumer;
            }
            (Consumer::Stream { handle: earlier, .. }, Consumer::Stream { handle, .. })
                if earlier == handle => {}
            _ => {
                state.image.used_on_any_stream();
                state.consumer = Consumer::Unknown;
            }
        }
        Ok(())
    }
}

/// Decoded pixels in a GPU's memory, contiguous and complete.
///
/// `torch.from_dlpack` and `cupy.from_dlpack` take them without a copy. Call either on the stream that
/// will use the pixels: their memory is reused only after that stream is done with it. Arrays from the
/// "wgpu" backend offer only `to_host`.
#[pyclass(frozen, module = "htscope")]
pub struct DeviceArray {
    pub lent: Arc<Lent>,
    pub view: View,
}

#[pymethods]
impl DeviceArray {
    /// The size of each dimension.
    #[getter]
    fn shape<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyTuple>> {
        PyTuple::new(py, self.view.shape())
    }

    /// The samples' NumPy type.
    #[getter]
    fn dtype<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        py.import("numpy")?.call_method1("dtype", (self.view.sample.name(),))
    }

    /// The number of the GPU.
    #[getter]
    fn device(&self) -> usize {
        self.lent.device
    }

    /// The device address of the first sample.
    #[getter]
    fn ptr(&self, py: Python<'_>) -> PyResult<u64> {
        Ok(self.lent.address(py)? + self.view.offset as u64)
    }

    /// Copy the pixels into a NumPy array.
    fn to_host<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let image = self.lent.copy(py, DeviceImage::to_host)?;
        HostImage::array(&HostImage::new(py, image, None)?, self.view)
    }

    #[pyo3(signature = (*, stream = None, max_version = None, dl_device = None, copy = None))]
    fn __dlpack__<'py>(
        &self,
        py: Python<'py>,
        stream: Option<isize>,
        max_version: Option<(u32, u32)>,
        dl_device: Option<(u32, i32)>,
        copy: Option<bool>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let own = self.__dlpack_device__(py)?;
        let is_elsewhere = |wanted: &_| ![own, ANY_GPU].contains(wanted);
        let memory = match dl_device.filter(is_elsewhere) {
            None if copy == Some(true) => {
                Lent::new(self.lent.copy(py, DeviceImage::try_clone)?).export(py, stream, true)?
            }
            None => self.lent.clone().export(py, stream, false)?,
            Some(HOST) if copy != Some(false) => {
                let mut image = self.lent.copy(py, DeviceImage::to_host)?;
                let address = image.as_bytes_mut().as_mut_ptr().expose_provenance() as u64;
                let (kind, owner) = (DLDeviceType::kDLCPU, Box::new(image));
                Memory { kind, device: 0, address, is_copy: true, owner }
            }
            Some(HOST) => {
                let message = "the pixels are on a GPU, so the host can get only a copy of them";
                return Err(PyBufferError::new_err(message));
            }
            Some(_) => {
                let message = "htscope copies only to the host and within a GPU; take the pixels \
                               where they are, and then move them";
                return Err(PyBufferError::new_err(message));
            }
        };
        let versioned = max_version.is_some_and(|(major, _)| major >= dlpack::VERSION.major);
        dlpack::export(py, memory, &self.view, versioned).map(Bound::into_any)
    }

    /// For consumers that lack DLPack. They keep this object, but do not say which stream they use,
    /// so the memory is freed when it is dropped, and not reused.
    #[getter]
    fn __cuda_array_interface__<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        self.lent.lend_to(py, Some(dlpack::UNNAMED_STREAM))?;
        let interface = PyDict::new(py);
        interface.set_item("version", 3)?;
        interface.set_item("shape", self.shape(py)?)?;
        interface.set_item("typestr", self.dtype(py)?.getattr("str")?)?;
        interface.set_item("data", (self.ptr(py)?, false))?;
        // The array is contiguous, and complete, so there is no stream to wait for.
        interface.set_item("strides", py.None())?;
        interface.set_item("stream", py.None())?;
        Ok(interface)
    }

    fn __dlpack_device__(&self, py: Python<'_>) -> PyResult<(u32, i32)> {
        self.lent.check_address(py)?;
        Ok((DLDeviceType::kDLCUDA.0, self.lent.device as i32))
    }

    /// Without this, NumPy would make an array of one object.
    #[pyo3(signature = (*_arguments, **_keywords))]
    fn __array__(
        &self,
        _arguments: &Bound<'_, PyTuple>,
        _keywords: Option<&Bound<'_, PyDict>>,
    ) -> PyResult<()> {
        self.__reduce__()
    }

    fn __reduce__(&self) -> PyResult<()> {
        Err(PyTypeError::new_err(
            "these pixels are on the GPU; use to_host(), or torch's or CuPy's from_dlpack",
        ))
    }

    fn __repr__(&self, py: Python<'_>) -> PyResult<String> {
        let (shape, dtype, device) = (self.shape(py)?, self.view.sample.name(), self.device());
        Ok(format!("DeviceArray(shape={shape}, dtype={dtype}, device={device})"))
    }
}
