//! Where the tiles of one level are, and what their components mean.

use std::ops::Range;
use std::sync::Arc;

use super::File;
use crate::container::Dicom;
use crate::container::tiff::Values;
use crate::engine::{PicturePlan, Presenter, Request};
use crate::error::{Error, Result};
use crate::image::Layout;
use crate::io::Input;
use crate::picture::{Presentation, plan_picture};
use crate::plan::Stream;

pub struct Tiles {
    pub size: [u32; 2],
    pub tile_size: [u32; 2],
    pub places: Places,
    /// For a codestream without the colour transform, and for one with it.
    pub presentations: [Arc<Presentation>; 2],
}

pub enum Places {
    Tiff {
        offsets: Values,
        lengths: Values,
    },
    /// The level's instances, in the order of their frames.
    Dicom(Vec<Instance>),
}

pub struct Instance {
    /// Its place among the slide's files.
    pub file: usize,
    pub first_frame: u64,
    pub dicom: Dicom,
}

/// Where the bytes of one tile are. `ranges` is empty if the slide leaves the tile out.
pub struct Place {
    pub file: usize,
    pub ranges: Vec<Range<usize>>,
}

impl Tiles {
    pub fn grid(&self) -> [u64; 2] {
        [0, 1].map(|axis| self.size[axis].div_ceil(self.tile_size[axis]).into())
    }

    /// A file, and the ranges of it that [`place`](Self::place) will look at.
    pub fn needed_to_place(&self, tile: u64) -> (usize, [Range<usize>; 2]) {
        match &self.places {
            Places::Tiff { offsets, lengths } => {
                (0, [offsets, lengths].map(|values| values.place(tile as usize..tile as usize + 1)))
            }
            Places::Dicom(instances) => {
                let (instance, frame) = frame_of(instances, tile);
                (instance.file, [instance.dicom.fragments.span(frame), 0..0])
            }
        }
    }

    pub fn place(&self, files: &[File], tile: u64) -> Result<Place> {
        match &self.places {
            Places::Tiff { offsets, lengths } => {
                let file = files[0].as_input();
                let [start, length] =
                    [offsets.get(file, tile as usize)?, lengths.get(file, tile as usize)?];
                let range = (length > 0).then(|| within(file, start, length)).transpose()?;
                Ok(Place { file: 0, ranges: Vec::from_iter(range) })
            }
            Places::Dicom(instances) => {
                let (Instance { file, dicom, .. }, frame) = frame_of(instances, tile);
                Ok(Place {
                    file: *file,
                    ranges: dicom.fragments.of_frame(files[*file].as_input(), frame)?,
                })
            }
        }
    }
}

fn within(file: Input, start: u64, length: u64) -> Result<Range<usize>> {
    match start.checked_add(length) {
        Some(end) if end <= file.len() as u64 => Ok(start as usize..end as usize),
        _ => Err(Error::truncated(file.len(), "a tile")),
    }
}

/// The instance that holds a tile, and the tile's frame number in it. The first instance always starts
/// with frame 0.
fn frame_of(instances: &[Instance], tile: u64) -> (&Instance, usize) {
    let instance = &instances[instances.partition_point(|it| it.first_frame <= tile) - 1];
    (instance, (tile - instance.first_frame) as usize)
}

impl Presenter for Tiles {
    fn plan(&self, request: Request, stream: &Stream, layout: Layout) -> Result<PicturePlan> {
        let presentation =
            &self.presentations[usize::from(stream.header.params.tile.colour_transform)];
        plan_picture(presentation.clone(), &stream.header.size, request.selection(), layout)
    }
}
