//! One image of a call: a file, and the part of it that is wanted.

use std::sync::Arc;

use htscope::{Label, OwnedRequest, Request};
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::file::File;
use crate::input::{Input, Objects, Paths};
use crate::options::Keyword;
use crate::profile::{self, Labels};
use crate::source::Source;

/// An image whose file may still have to be read.
pub struct Named {
    input: Input,
    part: Part,
    label: Option<Label>,
}

pub struct Item {
    pub file: Arc<File>,
    /// The memory that reading the file has taken. If items share a file, only the first counts it.
    pub bytes_read: u64,
    part: Part,
    label: Option<Label>,
}

#[derive(Clone, Copy, Default, PartialEq)]
struct Part {
    region: Option<[u32; 4]>,
    reduce: u8,
    layers: Option<u16>,
    frame: Option<u32>,
}

impl Named {
    /// `given` is a source, or the package's `Request`, which is a tuple.
    pub fn new(given: &Bound<'_, PyAny>, objects: &mut Objects, labels: &Labels) -> PyResult<Self> {
        given.py().check_signals()?;
        let (source, part) = match given.cast::<PyTuple>() {
            Ok(request) if request.len() == 5 => (&request.get_item(0)?, Part::new(request)?),
            _ => (given, Part::default()),
        };
        let (label, input) = match source.cast::<Source>().map(Bound::get) {
            Ok(opened) => (
                labels.of(opened.path.as_deref(), part.frame),
                Input::Ready(opened.file(given.py())),
            ),
            Err(_) => {
                let input = if part == Part::default() {
                    objects.input(source)?
                } else {
                    objects.input_for_a_part(source)?
                };
                (labels.of(input.path(), part.frame), input)
            }
        };
        Ok(Self { input, part, label })
    }

    /// Whether opening it can take a while.
    pub fn needs_reading(&self) -> bool {
        matches!(self.input, Input::Path(_)) || self.part != Part::default()
    }

    /// Needs no GIL.
    pub fn open(self, paths: &mut Paths) -> PyResult<Item> {
        let wants_a_part = self.part != Part::default();
        let label_of_path = self.input.path().and(self.label.as_ref());
        let file =
            profile::reading("decode", label_of_path, || paths.open(self.input, wants_a_part))?;
        let is_shared = Arc::strong_count(&file) > 1;
        if file.bytes().is_none() {
            file.index().map_err(|error| file.raise(error))?;
        } else if wants_a_part && is_shared {
            // Ignore a failure. Without an index, each request finds the fault itself and reports it.
            file.index().ok();
        }
        let bytes_read = if is_shared { 0 } else { file.read_from_disk() };
        Ok(Item { file, bytes_read, part: self.part, label: self.label })
    }
}

/// The two kinds of request have these setters in common, but no trait.
macro_rules! select {
    ($request:expr, $item:expr) => {{
        let (mut request, Part { region, reduce, layers, frame }) = ($request, $item.part);
        if let Some(label) = &$item.label {
            request = request.label(label);
        }
        if let Some([x, y, width, height]) = region {
            request = request.region(x, y, width, height);
        }
        if let Some(layers) = layers {
            request = request.layers(layers);
        }
        if let Some(frame) = frame {
            request = request.frame(frame);
        }
        request.reduce(reduce)
    }};
}

impl Item {
    pub fn request(&self) -> Request<'_> {
        select!(self.file.request(), self)
    }

    pub fn owned_request(&self) -> OwnedRequest {
        select!(self.file.owned_request(), self)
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
