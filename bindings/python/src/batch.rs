//! Converts the results of a batch of images for Python.

use std::sync::Arc;

use htscope::{DecodeReport, Decoder, DeviceImage, Image, Loss, PixelFormat, Result, Warning};
use pyo3::prelude::*;

use crate::arrays::{HostImage, Returned, Views};
use crate::device_array::{DeviceArray, Lent};
use crate::item::Item;
use crate::options::Arrangement;
use crate::vocabulary::Call;
use crate::{errors, json};

/// The number of an image, whether it is partial, and what the user should know about it.
type Note = (usize, bool, String);
/// The results, the notes, and the reports as JSON, one on each line.
pub type Outcome = (Vec<Py<PyAny>>, Vec<Note>, Option<String>);

/// How a decoder's images become arrays.
pub struct Arrays {
    pub arrangement: Arrangement,
    pub returned: Arc<Returned>,
}

/// The result for one image.
pub trait Decoded: Sized + Send + 'static {
    fn format(&self) -> &PixelFormat;

    /// The image's loss, if this type of result carries it.
    fn loss(&self) -> Option<&Loss> {
        None
    }

    /// The image's warnings, if this type of result carries them.
    fn warnings(&self) -> &[Warning] {
        &[]
    }

    /// The same image decoded anew, if it lies on one of these GPUs.
    fn redone(&self, _devices: &[usize], _: &Item, _: &mut Decoder) -> Option<Result<Self>> {
        None
    }

    fn into_python(self, py: Python<'_>, views: Views, arrays: &Arrays) -> PyResult<Py<PyAny>>;
}

impl Decoded for Image {
    fn format(&self) -> &PixelFormat {
        self.format()
    }

    fn loss(&self) -> Option<&Loss> {
        self.loss()
    }

    fn warnings(&self) -> &[Warning] {
        self.warnings()
    }

    fn into_python(self, py: Python<'_>, views: Views, arrays: &Arrays) -> PyResult<Py<PyAny>> {
        let owner = HostImage::new(py, self, Some(&arrays.returned))?;
        views.into_python(py, |view| HostImage::array(&owner, view))
    }
}

impl Decoded for DeviceImage {
    fn format(&self) -> &PixelFormat {
        self.format()
    }

    fn loss(&self) -> Option<&Loss> {
        self.loss()
    }

    fn warnings(&self) -> &[Warning] {
        self.warnings()
    }

    fn redone(&self, devices: &[usize], item: &Item, codec: &mut Decoder) -> Option<Result<Self>> {
        devices.contains(&self.device()).then(|| codec.decode_to_device(item.request()))
    }

    fn into_python(self, py: Python<'_>, views: Views, _: &Arrays) -> PyResult<Py<PyAny>> {
        let lent = Lent::new(self);
        views.into_python(py, |view| {
            Ok(Bound::new(py, DeviceArray { lent: lent.clone(), view })?.into_any())
        })
    }
}

/// An image that was meant for the caller's array. If it fits the array, its Python result is `None`.
pub struct Filled {
    pub format: PixelFormat,
    pub fits: bool,
}

impl Decoded for Filled {
    fn format(&self) -> &PixelFormat {
        &self.format
    }

    fn into_python(self, py: Python<'_>, views: Views, _: &Arrays) -> PyResult<Py<PyAny>> {
        let (false, Views::Whole(view)) = (self.fits, views) else { return Ok(py.None()) };
        let cause = format!("the image is {:?} of {}", view.shape(), view.sample.name());
        errors::refuse(cause, "give out that shape after its first axis, and that type")
    }
}

/// The items whose files could be read, each with its number.
pub fn readable(items: &[PyResult<Item>]) -> impl Iterator<Item = (usize, &Item)> {
    items.iter().enumerate().filter_map(|(number, item)| Some((number, item.as_ref().ok()?)))
}

pub struct Batch<T> {
    items: Vec<PyResult<Item>>,
    /// One result for each readable item.
    results: Vec<Result<T>>,
    notes: Vec<Note>,
    report: Option<String>,
}

impl<T: Decoded> Batch<T> {
    /// Does all the preparation that needs no GIL.
    pub fn new(
        items: Vec<PyResult<Item>>,
        results: Vec<Result<T>>,
        losses: &[Loss],
        warnings: &[(usize, Warning)],
        report: Option<&DecodeReport>,
        warns_of_unapplied: bool,
    ) -> Self {
        let read = Vec::from_iter(readable(&items));
        let partial = |loss: &Loss| (read[loss.image].0, true, loss.worded(&Call::Decode));
        let mut notes = Vec::from_iter(losses.iter().map(partial));
        let quirk = |(image, warning): &(usize, Warning)| {
            (read[*image].0, false, warning.worded(&Call::Decode))
        };
        notes.extend(warnings.iter().map(quirk));
        if warns_of_unapplied {
            notes.extend(read.iter().zip(&results).filter_map(|(&(number, item), result)| {
                Some((number, false, unapplied(item, result.as_ref().ok()?.format())?))
            }));
        }
        Self { items, results, notes, report: report.map(json) }
    }

    pub fn redo_those_on(&mut self, devices: &[usize], codec: &mut Decoder) {
        for ((_, item), result) in readable(&self.items).zip(&mut self.results) {
            if let Some(new) = result.as_ref().ok().and_then(|it| it.redone(devices, item, codec)) {
                *result = new;
            }
        }
    }

    pub fn into_python(self, py: Python<'_>, arrays: &Arrays) -> PyResult<Outcome> {
        // The formats are in other processors' caches. Reading them in a separate loop lets those cache
        // misses overlap.
        let views = |result: &Result<T>| {
            Views::of(result.as_ref().map_err(Clone::clone)?.format(), arrays.arrangement)
        };
        let views = Vec::from_iter(self.results.iter().map(views));
        let mut results = views.into_iter().zip(self.results);
        let mut next = |item: Item| {
            let (views, result) = results.next().expect("each request has a result");
            let raise = |error| item.file.raise(error);
            result.map_err(raise)?.into_python(py, views.map_err(raise)?, arrays)
        };
        let outcomes = self.items.into_iter().map(|item| item.and_then(&mut next));
        Ok((errors::settle(py, outcomes)?, self.notes, self.report))
    }
}

/// Converts the patches of a slide for Python.
pub fn of_patches<T: Decoded>(
    py: Python<'_>,
    results: Vec<Result<T>>,
    reports: Option<String>,
    arrays: &Arrays,
) -> PyResult<Outcome> {
    let mut notes = Vec::new();
    for (number, patch) in
        results.iter().enumerate().filter_map(|(number, it)| Some((number, it.as_ref().ok()?)))
    {
        notes.extend(patch.loss().map(|loss| (number, true, loss.worded(&Call::Slide))));
        notes.extend(patch.warnings().iter().map(|it| (number, false, it.worded(&Call::Slide))));
    }
    let raise = errors::raise(Call::Slide);
    let outcomes = results.into_iter().map(|result| {
        let patch = result.map_err(&raise)?;
        let views = Views::of(patch.format(), arrays.arrangement).map_err(&raise)?;
        patch.into_python(py, views, arrays)
    });
    Ok((errors::settle(py, outcomes)?, notes, reports))
}

/// Adds warnings that are about no image in particular.
pub fn with_warnings(mut outcome: Outcome, messages: Vec<String>) -> Outcome {
    outcome.1.extend(messages.into_iter().map(|message| (0, false, message)));
    outcome
}

fn unapplied(item: &Item, format: &PixelFormat) -> Option<String> {
    let conversion = item.file.presentation().unapplied(format).into_iter().next()?;
    Some(format!(
        "a file was decoded to its codestream's own samples, without {conversion}; \
         picture=True applies it, and layout=\"components\" gives them without this warning"
    ))
}
