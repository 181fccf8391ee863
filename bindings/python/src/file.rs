//! A file's bytes, with what the requests that share it have learnt about it.

use std::sync::{Arc, OnceLock};

use htscope::{FileBytes, Presentation, Source};
use pyo3::buffer::PyUntypedBuffer;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::PyMemoryView;

/// Any thread can read and drop these, without the GIL.
pub enum Bytes {
    Python(PyBackedBytes),
    Buffer(Buffer),
    Disk(FileBytes),
}

/// Contiguous memory that is not empty. While our view of it lives, its owner cannot resize or free
/// it.
pub struct Buffer {
    _view: Py<PyMemoryView>,
    address: usize,
    len: usize,
    pub read_only: bool,
}

impl Buffer {
    /// Nobody else may have `view`, as they could release it.
    pub fn new(view: &Bound<'_, PyMemoryView>) -> Option<Self> {
        let buffer = PyUntypedBuffer::get(view).ok()?;
        (buffer.is_c_contiguous() && buffer.len_bytes() > 0).then(|| Self {
            _view: view.clone().unbind(),
            address: buffer.buf_ptr().expose_provenance(),
            len: buffer.len_bytes(),
            read_only: buffer.readonly(),
        })
    }

    pub fn bytes(&self) -> &[u8] {
        let start = std::ptr::with_exposed_provenance(self.address);
        // SAFETY: the memory is contiguous, and stays as long as the view. That it does not change
        // meanwhile is a documented condition for the buffers that are not copied.
        unsafe { std::slice::from_raw_parts(start, self.len) }
    }
}

#[derive(Clone)]
pub struct SharedBytes(Arc<Bytes>);

impl SharedBytes {
    /// The memory that we have read the file into. A map, or an object of Python's, has none.
    pub fn read_from_disk(&self) -> u64 {
        if let Bytes::Disk(bytes) = &*self.0 { bytes.memory() } else { 0 }
    }
}

impl From<Bytes> for SharedBytes {
    fn from(bytes: Bytes) -> Self {
        Self(Arc::new(bytes))
    }
}

impl AsRef<[u8]> for SharedBytes {
    fn as_ref(&self) -> &[u8] {
        match &*self.0 {
            Bytes::Python(bytes) => bytes,
            Bytes::Buffer(buffer) => buffer.bytes(),
            Bytes::Disk(bytes) => bytes,
        }
    }
}

pub struct File {
    pub bytes: SharedBytes,
    index: OnceLock<htscope::Result<Arc<Source<SharedBytes>>>>,
    presentation: OnceLock<Presentation>,
}

impl File {
    pub fn new(bytes: impl Into<SharedBytes>) -> Arc<Self> {
        let (index, presentation) = Default::default();
        Arc::new(Self { bytes: bytes.into(), index, presentation })
    }

    /// From now on its headers are kept, so that later requests need not read them again.
    pub fn indexed(&self) -> htscope::Result<&Arc<Source<SharedBytes>>> {
        let index = self.index.get_or_init(|| Source::new(self.bytes.clone()).map(Arc::new));
        index.as_ref().map_err(Clone::clone)
    }

    pub fn index(&self) -> Option<&Arc<Source<SharedBytes>>> {
        self.index.get()?.as_ref().ok()
    }

    /// Boxes that cannot be read say nothing; the samples do not depend on them.
    pub fn presentation(&self) -> &Presentation {
        self.presentation.get_or_init(|| Presentation::of(self.bytes.as_ref()).unwrap_or_default())
    }
}
