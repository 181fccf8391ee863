//! One image of a call: a file, and the part of it that is wanted.

use std::sync::Arc;

use pyo3::prelude::*;
use pyo3::types::PyTuple;

use super::file::File;
use super::input::{Input, Objects, Paths};
use super::options::Keyword;
use super::source::Source;
use crate::Request;

/// An image whose file may still have to be read.
pub struct Named {
    input: Input,
    part: Part,
}

pub struct Item {
    pub file: Arc<File>,
    part: Part,
}

#[derive(Default, PartialEq)]
struct Part {
    region: Option<[u32; 4]>,
    reduce: u8,
    layers: Option<u16>,
    frame: Option<u32>,
}

impl Named {
    /// A tuple is the package's `Request`.
    pub fn new(given: &Bound<'_, PyAny>, objects: &mut Objects) -> PyResult<Self> {
        let (source, part) = match given.cast::<PyTuple>() {
            Ok(request) if request.len() == 5 => (&request.get_item(0)?, Part::new(request)?),
            _ => (given, Part::default()),
        };
        let input = match source.cast::<Source>() {
            Ok(opened) => Input::Ready(opened.get().file(given.py())),
            Err(_) => objects.input(source)?,
        };
        Ok(Self { input, part })
    }

    /// Needs no GIL.
    pub fn open(self, paths: &mut Paths) -> PyResult<Item> {
        let wants_a_part = self.part != Part::default();
        let file = paths.open(self.input, wants_a_part)?;
        if wants_a_part && Arc::strong_count(&file) > 1 {
            // Without an index, each request meets the fault itself and reports it.
            file.indexed().ok();
        }
        Ok(Item { file, part: self.part })
    }
}

impl Item {
    pub fn request(&self) -> Request<'_> {
        let Part { region, reduce, layers, frame } = self.part;
        let mut request = match self.file.index() {
            Some(index) => Request::from(&**index),
            None => Request::from(&self.file.bytes),
        };
        if let Some([x, y, width, height]) = region {
            request = request.region(x, y, width, height);
        }
        request = layers.map_or(request, |layers| request.layers(layers));
        frame.map_or(request, |frame| request.frame(frame)).reduce(reduce)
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
