//! The bytes of a file, from whatever Python has them in.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use memmap2::Mmap;
use pyo3::buffer::PyUntypedBuffer;
use pyo3::exceptions::{PyOSError, PyTypeError};
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::{PyBytes, PyMemoryView, PyString};

use crate::limits::least_mapped;

/// A buffer that could change is used where it lies from the same size on as a file is.
const LEAST_NOT_COPIED: u64 = least_mapped(false);

pub enum Input {
    Path(PathBuf),
    Ready(Bytes),
}

pub enum Bytes {
    Python(PyBackedBytes),
    /// Contiguous and not empty. Its owner cannot resize or free it until it is released.
    Buffer(PyUntypedBuffer),
    Read(Vec<u8>),
    Mapped(Mmap),
}

impl Input {
    pub fn new(source: &Bound<'_, PyAny>) -> PyResult<Self> {
        if let Ok(bytes) = source.cast::<PyBytes>() {
            return Ok(Self::Ready(Bytes::Python(bytes.clone().into())));
        }
        if source.is_instance_of::<PyString>() || source.hasattr("__fspath__")? {
            return source.extract().map(Self::Path);
        }
        if let Ok(view) = PyMemoryView::from(source) {
            let in_place = PyUntypedBuffer::get(&view).ok().filter(|buffer| {
                let is_steady = buffer.readonly() || buffer.len_bytes() as u64 >= LEAST_NOT_COPIED;
                is_steady && buffer.is_c_contiguous() && buffer.len_bytes() > 0
            });
            return match in_place {
                Some(buffer) => Ok(Self::Ready(Bytes::Buffer(buffer))),
                None => Self::new(&view.call_method0("tobytes")?),
            };
        }
        if source.hasattr("read")?
            && let Ok(content) = source.call_method0("read")?.cast_into::<PyBytes>()
        {
            return Self::new(&content);
        }
        let given = source.get_type().name()?;
        Err(PyTypeError::new_err(format!(
            "cannot read a file from a {given}; give a path, bytes, a buffer or a binary file object"
        )))
    }

    /// Needs no GIL.
    pub fn load(self, wants_a_part: bool) -> PyResult<Bytes> {
        match self {
            Self::Ready(bytes) => Ok(bytes),
            Self::Path(path) => read(&path, wants_a_part).map_err(|error| os_error(&error, path)),
        }
    }
}

fn read(path: &Path, wants_a_part: bool) -> io::Result<Bytes> {
    let found = fs::metadata(path)?;
    // A pipe or a device could keep the call, which Ctrl-C does not interrupt, for ever.
    if !found.is_file() && !found.is_dir() {
        return Err(io::Error::other("not a regular file; read it first, and give its bytes"));
    }
    if found.is_file() && found.len() >= least_mapped(wants_a_part) {
        // SAFETY: the map is only read, with bounds checks. That the file does not change
        // meanwhile is a documented condition for files this large.
        if let Ok(map) = unsafe { Mmap::map(&File::open(path)?) } {
            return Ok(Bytes::Mapped(map));
        }
    }
    fs::read(path).map(Bytes::Read)
}

/// With a number, Python picks the subclass, such as `FileNotFoundError`.
fn os_error(error: &io::Error, path: PathBuf) -> PyErr {
    let text = error.to_string();
    match error.raw_os_error() {
        Some(number) => {
            let text = text.trim_end_matches(&format!(" (os error {number})")).to_owned();
            PyOSError::new_err((number, text, path.into_os_string()))
        }
        None => PyOSError::new_err(format!("{}: {text}", path.display())),
    }
}

impl AsRef<[u8]> for Bytes {
    fn as_ref(&self) -> &[u8] {
        match self {
            Self::Python(bytes) => bytes,
            // SAFETY: the memory is contiguous, and stays until the buffer is released. That it
            // does not change meanwhile is a documented condition for those that are not copied.
            Self::Buffer(buffer) => unsafe {
                std::slice::from_raw_parts(buffer.buf_ptr().cast(), buffer.len_bytes())
            },
            Self::Read(bytes) => bytes,
            Self::Mapped(map) => map,
        }
    }
}
