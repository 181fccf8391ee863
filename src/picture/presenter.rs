//! Tells the engine how a request becomes a picture.

use std::sync::Arc;

use super::{Picture, Presentation};
use crate::codestream::Size;
use crate::engine::{Converter, PicturePlan, Presenter, Request};
use crate::error::{Result, Warning, WarningKind};
use crate::image::{Image, Layout, PixelFormat};
use crate::plan::{ImagePlan, Selection, Stream};

/// Makes the picture that each request's own file describes.
pub struct AsTheFileSays;

impl Presenter for AsTheFileSays {
    fn plan(&self, request: Request, stream: &Stream, layout: Layout) -> Result<PicturePlan> {
        let presentation = request.with_index(Presentation::of_frame)?;
        plan_picture(Arc::new(presentation), &stream.header.size, request.selection(), layout)
    }
}

pub fn plan_picture(
    presentation: Arc<Presentation>,
    size: &Size,
    selection: Selection,
    layout: Layout,
) -> Result<PicturePlan> {
    let wanted = ImagePlan::new(size, selection, Layout::Planar)?.format;
    // A picture's channels do not depend on its size, so one pixel shows them.
    let one_pixel = Image::new(wanted.resized([1, 1], [0, 0]))?;
    let specimen = Picture::new(&one_pixel, &presentation)?;
    let format = specimen.format().resized([wanted.width, wanted.height], wanted.origin);
    let format = PixelFormat { layout, ..format };
    if specimen.is_as_decoded() {
        return Ok(PicturePlan { selection, format, converter: None, warnings: news(&specimen) });
    }
    let convert = move |image: &Image| {
        let mut picture = Picture::new(image, &presentation)?;
        picture.crop_before(wanted.origin)?;
        let mut converted = picture.to_image_in(layout)?;
        converted.warnings = news(&picture);
        Ok(converted)
    };
    let (selection, converter) = (with_margin(selection, size), Arc::new(convert) as Converter);
    Ok(PicturePlan { selection, format, converter: Some(converter), warnings: Vec::new() })
}

/// The picture's warnings, except the one about inversion. A caller that asks for a picture expects its
/// lowest value to be black.
fn news(picture: &Picture) -> Vec<Warning> {
    picture.warnings().iter().filter(|it| it.kind() != WarningKind::Inverted).cloned().collect()
}

/// Extends a region up and to the left, since its first pixels may share their chroma with the pixels
/// before it.
fn with_margin(selection: Selection, size: &Size) -> Selection {
    let Some(mut region) = selection.region else { return selection };
    for axis in [0, 1] {
        let step = size.components.iter().fold(1, |most, it| it.subsampling[axis].max(most));
        let margin = (u64::from(step - 1) << selection.reduce.min(32)).min(region[axis].into());
        region[axis] -= margin as u32;
        region[axis + 2] += margin as u32;
    }
    Selection { region: Some(region), ..selection }
}
