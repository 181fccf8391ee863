//! Opened files, and requests for parts of them.

use std::sync::{Arc, Mutex, PoisonError};

use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyTuple};

use super::input::{Bytes, Input};
use super::options::Keyword;
use super::unapplied::Headers;
use super::vocabulary::Call;
use super::{errors, json};
use crate::Request;

#[derive(Clone)]
struct SharedBytes(Arc<Bytes>);

impl AsRef<[u8]> for SharedBytes {
    fn as_ref(&self) -> &[u8] {
        (*self.0).as_ref()
    }
}

/// A file with the index that one process has of it.
struct Opened {
    source: crate::Source<SharedBytes>,
    bytes: SharedBytes,
    headers: Headers,
    process: u32,
}

impl Opened {
    fn new(bytes: SharedBytes) -> crate::Result<Arc<Self>> {
        let (source, headers) = (crate::Source::new(bytes.clone())?, Headers::of(&bytes.0));
        Ok(Arc::new(Self { source, bytes, headers, process: std::process::id() }))
    }
}

/// It is locked only under the GIL, so a fork never finds it locked.
#[pyclass(frozen, subclass, module = "htscope._native")]
pub struct Source(Mutex<Arc<Opened>>);

#[pymethods]
impl Source {
    #[new]
    fn new(source: &Bound<'_, PyAny>) -> PyResult<Self> {
        let (py, input) = (source.py(), Input::new(source)?);
        let bytes = SharedBytes(Arc::new(py.detach(|| input.load(true))?));
        let opened =
            py.detach(|| Opened::new(bytes.clone())).map_err(errors::raise(Call::Decode))?;
        Ok(Self(Mutex::new(opened)))
    }

    fn _bytes<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyBytes>> {
        Ok(PyBytes::new(py, self.opened(py)?.bytes.as_ref()))
    }

    fn _info(&self, py: Python<'_>) -> PyResult<String> {
        let opened = self.opened(py)?;
        py.detach(|| opened.source.info())
            .map(|info| json(&info))
            .map_err(errors::raise(Call::Decode))
    }
}

impl Source {
    /// The child of a fork starts a new index, as a thread that it lacks may have locked the old.
    fn opened(&self, _: Python<'_>) -> PyResult<Arc<Opened>> {
        let mut opened = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if opened.process == std::process::id() {
            return Ok(opened.clone());
        }
        let own = Opened::new(opened.bytes.clone()).inspect(|own| *opened = own.clone());
        drop(opened);
        own.map_err(errors::raise(Call::Decode))
    }
}

/// One image of a call. `F` is its file, before and after that has been read.
pub struct Item<F> {
    file: File<F>,
    part: Part,
}

enum File<F> {
    Opened(Arc<Opened>),
    Plain(F),
}

#[derive(Default, PartialEq)]
struct Part {
    region: Option<[u32; 4]>,
    reduce: u8,
    layers: Option<u16>,
    frame: Option<u32>,
}

impl Item<Input> {
    /// A tuple is the package's `Request`.
    pub fn new(given: &Bound<'_, PyAny>) -> PyResult<Self> {
        let (source, part) = match given.cast::<PyTuple>() {
            Ok(request) if request.len() == 5 => (&request.get_item(0)?, Part::new(request)?),
            _ => (given, Part::default()),
        };
        let file = match source.cast::<Source>() {
            Ok(opened) => File::Opened(opened.get().opened(given.py())?),
            Err(_) => File::Plain(Input::new(source)?),
        };
        Ok(Self { file, part })
    }

    /// Needs no GIL.
    pub fn load(self) -> PyResult<Item<Bytes>> {
        let file = match self.file {
            File::Opened(opened) => File::Opened(opened),
            File::Plain(input) => File::Plain(input.load(self.part != Part::default())?),
        };
        Ok(Item { file, part: self.part })
    }
}

impl Item<Bytes> {
    pub fn request(&self) -> Request<'_> {
        let Part { region, reduce, layers, frame } = self.part;
        let mut request = match &self.file {
            File::Opened(opened) => Request::from(&opened.source),
            File::Plain(bytes) => Request::from(bytes),
        };
        if let Some([x, y, width, height]) = region {
            request = request.region(x, y, width, height);
        }
        request = layers.map_or(request, |layers| request.layers(layers));
        frame.map_or(request, |frame| request.frame(frame)).reduce(reduce)
    }

    pub fn headers(&self) -> Headers {
        match &self.file {
            File::Opened(opened) => opened.headers,
            File::Plain(bytes) => Headers::of(bytes),
        }
    }
}

impl Part {
    fn new(request: &Bound<'_, PyTuple>) -> PyResult<Self> {
        let mut part = Self::default();
        for (name, value) in
            ["region", "reduce", "layers", "frame"].iter().zip(request.iter().skip(1))
        {
            let keyword = Keyword { name, value: &value };
            match *name {
                _ if value.is_none() => {}
                "region" => part.region = Some(keyword.get("(x, y, width, height) in the image")?),
                "reduce" => part.reduce = keyword.count()?,
                "layers" => part.layers = Some(keyword.count()?),
                _ => part.frame = Some(keyword.count()?),
            }
        }
        Ok(part)
    }
}
