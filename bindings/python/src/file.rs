//! A file, in memory or read by range, with the index that its requests share.

use std::sync::{Arc, OnceLock};

use htscope::{ByRange, FileBytes, OwnedRequest, Presentation, Request, Source, SourceBytes};
use pyo3::buffer::PyUntypedBuffer;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::PyMemoryView;

use crate::appearance::Appearance;
use crate::ranges::Ranges;
use crate::vocabulary::Call;
use crate::{errors, json};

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
    /// No other code may hold `view`, as it could release the view.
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
    access: Access,
    presentation: OnceLock<Presentation>,
}

type Index<B> = OnceLock<htscope::Result<Arc<Source<B>>>>;

enum Access {
    Whole(SharedBytes, Index<SharedBytes>),
    /// Such a file has to be indexed before any request is made of it.
    ByRange(Ranges, Index<ByRange>),
}

impl File {
    pub fn new(bytes: impl Into<SharedBytes>) -> Arc<Self> {
        Self::of(Access::Whole(bytes.into(), Index::new()))
    }

    pub fn by_range(ranges: Ranges) -> Arc<Self> {
        Self::of(Access::ByRange(ranges, Index::new()))
    }

    fn of(access: Access) -> Arc<Self> {
        Arc::new(Self { access, presentation: OnceLock::new() })
    }

    /// The same file, with an empty index.
    pub fn afresh(&self) -> Arc<Self> {
        match &self.access {
            Access::Whole(bytes, _) => Self::new(bytes.clone()),
            Access::ByRange(ranges, _) => Self::by_range(ranges.clone()),
        }
    }

    /// `None` if it is read by range.
    pub fn bytes(&self) -> Option<&[u8]> {
        if let Access::Whole(bytes, _) = &self.access { Some(bytes.as_ref()) } else { None }
    }

    /// The memory that the file was read into. It is 0 for a mapped file or a Python object.
    pub fn read_from_disk(&self) -> u64 {
        match &self.access {
            Access::Whole(bytes, _) => {
                if let Bytes::Disk(bytes) = &*bytes.0 {
                    bytes.memory()
                } else {
                    0
                }
            }
            Access::ByRange(..) => 0,
        }
    }

    /// Indexes the file. Its headers are then kept, so that later requests need not read them again.
    pub fn index(&self) -> htscope::Result<()> {
        fn outcome<T>(result: &htscope::Result<T>) -> htscope::Result<()> {
            result.as_ref().map(drop).map_err(Clone::clone)
        }
        match &self.access {
            Access::Whole(bytes, index) => {
                outcome(index.get_or_init(|| Source::new(bytes.clone()).map(Arc::new)))
            }
            Access::ByRange(ranges, index) => outcome(
                index.get_or_init(|| Source::new(ByRange::new(ranges.clone())?).map(Arc::new)),
            ),
        }
    }

    /// A request for the whole image.
    pub fn request(&self) -> Request<'_> {
        match &self.access {
            Access::Whole(bytes, index) => made(index).map_or(bytes.into(), |it| (&**it).into()),
            Access::ByRange(_, index) => (&**made(index).expect("it has been indexed")).into(),
        }
    }

    /// An owned request for the whole image.
    pub fn owned_request(&self) -> OwnedRequest {
        match &self.access {
            Access::Whole(bytes, index) => {
                made(index).map_or_else(|| OwnedRequest::new(bytes.clone()), |it| it.clone().into())
            }
            Access::ByRange(_, index) => made(index).expect("it has been indexed").clone().into(),
        }
    }

    pub fn appearance(&self) -> htscope::Result<Appearance> {
        const INDEXED: &str = "it has been indexed";
        self.index()?;
        match &self.access {
            Access::Whole(_, index) => Appearance::of(made(index).expect(INDEXED)),
            Access::ByRange(_, index) => Appearance::of(made(index).expect(INDEXED)),
        }
    }

    /// Two objects in JSON, whose keys together are those of `htscope info --json`.
    pub fn info(&self) -> htscope::Result<String> {
        fn of<B: SourceBytes>(index: &Index<B>) -> htscope::Result<String> {
            let source = made(index).expect("it has been indexed");
            Ok(json(&(source.info()?, source.contents()?)))
        }
        self.index()?;
        match &self.access {
            Access::Whole(_, index) => of(index),
            Access::ByRange(_, index) => of(index),
        }
    }

    /// The file's presentation, or the default if its boxes cannot be read. The samples do not depend
    /// on those boxes.
    pub fn presentation(&self) -> &Presentation {
        self.presentation.get_or_init(|| match &self.access {
            Access::Whole(bytes, _) => Presentation::of(bytes.as_ref()).unwrap_or_default(),
            Access::ByRange(_, index) => {
                made(index).and_then(|it| it.presentation(0).ok()).unwrap_or_default()
            }
        })
    }

    /// The exception for a failure to open or decode the file.
    pub fn raise(&self, error: htscope::Error) -> PyErr {
        match &self.access {
            Access::Whole(..) => errors::raise(Call::Decode)(error),
            Access::ByRange(ranges, _) => ranges.raise(error),
        }
    }
}

fn made<B>(index: &Index<B>) -> Option<&Arc<Source<B>>> {
    index.get()?.as_ref().ok()
}
