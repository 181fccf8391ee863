//! Resolves Python's paths, buffers and file objects to files. Inputs that name the same file share it.

use std::collections::HashMap;
use std::hash::Hash;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::SystemTime;
use std::{fs, io};

use htscope::{Error, FileOptions, JobProfile};
use pyo3::exceptions::{PyOSError, PyTypeError};
use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyMemoryView, PyString};

use crate::file::{Buffer, Bytes, File};
use crate::ranges::Ranges;
use crate::vocabulary::Call;
use crate::{errors, resources};

pub enum Input {
    Path(PathBuf),
    Ready(Arc<File>),
}

impl Input {
    pub fn path(&self) -> Option<&Path> {
        match self {
            Self::Path(path) => Some(path),
            Self::Ready(_) => None,
        }
    }
}

/// The files that are still in use, by key. It keeps none of them alive.
struct InUse<K> {
    files: HashMap<K, Weak<File>>,
    /// The map size at which the entries of dropped files are next removed.
    next_sweep: usize,
}

impl<K> Default for InUse<K> {
    fn default() -> Self {
        Self { files: HashMap::new(), next_sweep: 0 }
    }
}

impl<K: Eq + Hash> InUse<K> {
    fn get(&self, key: &K) -> Option<Arc<File>> {
        self.files.get(key)?.upgrade()
    }

    fn insert(&mut self, key: K, bytes: Bytes) -> Arc<File> {
        if self.files.len() >= self.next_sweep {
            self.files.retain(|_, file| file.strong_count() > 0);
            self.next_sweep = 2 * self.files.len() + 64;
        }
        let file = File::new(bytes);
        self.files.insert(key, Arc::downgrade(&file));
        file
    }
}

/// Converts Python objects to inputs. Objects in memory are identified by their address and length.
#[derive(Default)]
pub struct Objects {
    in_place: InUse<(usize, usize)>,
    copied: InUse<(usize, usize)>,
    /// File objects that are read by range, by their addresses.
    by_range: HashMap<usize, Arc<File>>,
    /// Whether the caller's code runs between two inputs, and so may have refilled a buffer.
    may_be_refilled: bool,
    /// The total size of the distinct files that have been taken since this count was last reset.
    pub taken_bytes: u64,
}

impl Objects {
    pub fn of_a_stream() -> Self {
        Self { may_be_refilled: true, ..Self::default() }
    }

    /// Like [`input`](Self::input), but a seekable file object is read by range. A stream still reads
    /// it whole, since the caller may close it before it is decoded.
    pub fn input_for_a_part(&mut self, source: &Bound<'_, PyAny>) -> PyResult<Input> {
        let is_file_object =
            || PyResult::Ok(source.hasattr("seekable")? && !source.hasattr("__fspath__")?);
        let address = source.as_ptr().addr();
        if !self.may_be_refilled
            && !self.by_range.contains_key(&address)
            && is_file_object()?
            && let Some(ranges) = Ranges::of_file_object(source)?
        {
            self.by_range.insert(address, File::by_range(ranges));
        }
        self.input(source)
    }

    pub fn input(&mut self, source: &Bound<'_, PyAny>) -> PyResult<Input> {
        if let Ok(bytes) = source.cast::<PyBytes>() {
            let place = place_of(bytes.as_bytes());
            return Ok(self.use_in_place(place, || Bytes::Python(bytes.clone().into())));
        }
        if let Some(file) = self.by_range.get(&source.as_ptr().addr()) {
            return Ok(Input::Ready(file.clone()));
        }
        if source.is_instance_of::<PyString>() || source.hasattr("__fspath__")? {
            return source.extract().map(Input::Path);
        }
        if let Ok(view) = PyMemoryView::from(source) {
            return self.buffer(&view);
        }
        if source.hasattr("read")?
            && let Ok(content) = source.call_method0("read")?.cast_into::<PyBytes>()
        {
            return self.input(&content);
        }
        let given = source.get_type().name()?;
        Err(PyTypeError::new_err(format!(
            "cannot read a file from a {given}; give a path, bytes, a buffer or a binary file object"
        )))
    }

    /// A writable buffer is copied, unless it is as large as a file that would be mapped.
    fn buffer(&mut self, view: &Bound<'_, PyMemoryView>) -> PyResult<Input> {
        let copy = || PyResult::Ok(view.call_method0("tobytes")?.cast_into::<PyBytes>()?);
        let Some(buffer) = Buffer::new(view) else { return self.input(copy()?.as_any()) };
        let place @ (_, len) = place_of(buffer.bytes());
        if buffer.read_only || len as u64 >= FileOptions::default().least_mapped() {
            return Ok(self.use_in_place(place, || Bytes::Buffer(buffer)));
        }
        let is_current =
            |file: &Arc<File>| !self.may_be_refilled || file.bytes() == Some(buffer.bytes());
        if let Some(file) = self.copied.get(&place).filter(is_current) {
            return Ok(Input::Ready(file));
        }
        self.taken_bytes += len as u64;
        Ok(Input::Ready(self.copied.insert(place, Bytes::Python(copy()?.into()))))
    }

    fn use_in_place(&mut self, place: (usize, usize), bytes: impl FnOnce() -> Bytes) -> Input {
        Input::Ready(self.in_place.get(&place).unwrap_or_else(|| {
            self.taken_bytes += place.1 as u64;
            self.in_place.insert(place, bytes())
        }))
    }
}

fn place_of(bytes: &[u8]) -> (usize, usize) {
    (bytes.as_ptr().addr(), bytes.len())
}

/// Opens paths, without the GIL. A file whose length or time has changed is opened again.
#[derive(Default)]
pub struct Paths(InUse<(PathBuf, u64, Option<SystemTime>)>);

impl Paths {
    pub fn open(&mut self, input: Input, wants_a_part: bool) -> PyResult<Arc<File>> {
        match input {
            Input::Ready(file) => Ok(file),
            Input::Path(path) => {
                self.read(&path, wants_a_part).map_err(|error| os_error(&error, path))
            }
        }
    }

    fn read(&mut self, path: &Path, wants_a_part: bool) -> io::Result<Arc<File>> {
        let found = fs::metadata(path)?;
        // A pipe or a device could block for ever, in a read that Ctrl-C does not interrupt.
        if !found.is_file() && !found.is_dir() {
            return Err(io::Error::other("not a regular file; read it first, and give its bytes"));
        }
        let key = (path.to_owned(), found.len(), found.modified().ok());
        if let Some(file) = self.0.get(&key) {
            return Ok(file);
        }
        let bytes = FileOptions::default().wants_a_part(wants_a_part).open(path)?;
        JobProfile::current().count_bytes(found.len(), 0);
        Ok(self.0.insert(key, Bytes::Disk(bytes)))
    }
}

/// The one input of a call.
pub fn only(source: &Bound<'_, PyAny>) -> PyResult<Input> {
    resources::check_room(0)?;
    Objects::default().input(source)
}

/// Converts an I/O error. Given an errno, Python picks the subclass, such as `FileNotFoundError`.
fn os_error(error: &io::Error, path: PathBuf) -> PyErr {
    let text = error.to_string();
    match error.raw_os_error() {
        _ if error.kind() == io::ErrorKind::OutOfMemory => {
            let cause = format!("there is no memory for the file {}", path.display());
            let remedy = "free some memory, or raise the process's limit on it";
            errors::raise(Call::Other)(Error::out_of_memory(cause, remedy))
        }
        Some(number) => {
            let text = text.trim_end_matches(&format!(" (os error {number})")).to_owned();
            PyOSError::new_err((number, text, path.into_os_string()))
        }
        None => PyOSError::new_err(format!("{}: {text}", path.display())),
    }
}
