//! What the header of a whole-slide instance says of its tiles (PS3.3 A.32.8, C.7.6.17.3, C.8.12).

use std::collections::HashMap;
use std::ops::Range;

use super::elements::{Element, ITEM, ITEM_END, text};
use super::presentation::{BITS_STORED, ICC_PROFILE};
use super::{COLUMNS, PIXEL_DATA, ROWS, first_element};
use crate::container::START_BYTES;
use crate::error::{Error, Result};
use crate::io::Input;
use crate::limits::MAX_ICC_PROFILE_BYTES;
use crate::memory;

const IMAGE_TYPE: u32 = 0x0008_0008;
const SERIES: u32 = 0x0020_000E;
const CONCATENATION: u32 = 0x0020_9161;
const FIRST_FRAME_IN_CONCATENATION: u32 = 0x0020_9228;
const ORGANISATION: u32 = 0x0020_9311;
const PIXEL_SPACING: u32 = 0x0028_0030;
const PIXEL_MEASURES: u32 = 0x0028_9110;
const TOTAL_COLUMNS: u32 = 0x0048_0006;
const TOTAL_ROWS: u32 = 0x0048_0007;
const OPTICAL_PATHS: u32 = 0x0048_0105;
const OPTICAL_PATH_COUNT: u32 = 0x0048_0302;
const FOCAL_PLANE_COUNT: u32 = 0x0048_0303;
const SHARED_GROUPS: u32 = 0x5200_9229;
const WANTED: [u32; 16] = [
    IMAGE_TYPE,
    SERIES,
    CONCATENATION,
    FIRST_FRAME_IN_CONCATENATION,
    ORGANISATION,
    ROWS,
    COLUMNS,
    BITS_STORED,
    PIXEL_SPACING,
    ICC_PROFILE,
    PIXEL_MEASURES,
    TOTAL_COLUMNS,
    TOTAL_ROWS,
    OPTICAL_PATHS,
    OPTICAL_PATH_COUNT,
    FOCAL_PLANE_COUNT,
];
/// Longer than any UID, code or pair of numbers.
const MAX_TEXT_BYTES: usize = 256;

pub struct SlideInstance {
    pub series: String,
    /// False for a label, an overview or a thumbnail.
    pub is_level: bool,
    /// Whether the frames are all the tiles, row by row.
    pub is_tiled_full: bool,
    pub size: [u32; 2],
    pub tile_size: [u32; 2],
    pub bit_depth: u8,
    /// Empty unless the level is spread over several instances.
    pub concatenation: String,
    /// The number of its first frame among those of the level.
    pub first_frame: u32,
    /// Whether further focal planes or optical paths follow the first.
    pub has_further_planes: bool,
    pub microns_per_pixel: Option<[f64; 2]>,
    icc_profile: Range<usize>,
}

/// The elements of one data set that matter here.
struct DataSet<'a> {
    file: Input<'a>,
    elements: HashMap<u32, Element>,
}

impl SlideInstance {
    /// `None` if the file is not DICOM, or is not part of a slide.
    pub fn read(file: Input) -> Result<Option<Self>> {
        let Some(first) = first_element(&file.take(0, START_BYTES)?) else { return Ok(None) };
        let top = DataSet::read(file, first..file.len())?;
        let (Some(width), Some(height)) = (top.number(TOTAL_COLUMNS)?, top.number(TOTAL_ROWS)?)
        else {
            return Ok(None);
        };
        let tile_size = [top.number(COLUMNS)?.unwrap_or(0), top.number(ROWS)?.unwrap_or(0)];
        if [width, height].contains(&0) || tile_size.contains(&0) {
            return Err(Error::corrupt(first, "the slide or its tiles have no size"));
        }
        let (kind, organisation) = (top.text(IMAGE_TYPE)?, top.text(ORGANISATION)?);
        let has_one_tile = width <= tile_size[0] && height <= tile_size[1];
        let spacing =
            top.first_item(SHARED_GROUPS)?.first_item(PIXEL_MEASURES)?.text(PIXEL_SPACING)?;
        let microns = |millimetres: &str| {
            millimetres
                .trim()
                .parse::<f64>()
                .ok()
                .filter(|&it| it.is_normal() && it > 0.0)
                .map(|it| it * 1000.0)
        };
        let profile = top.first_item(OPTICAL_PATHS)?.place(ICC_PROFILE);
        Ok(Some(Self {
            series: top.text(SERIES)?,
            is_level: kind.split('\\').nth(2).is_none_or(|flavour| flavour.trim() == "VOLUME"),
            is_tiled_full: organisation == "TILED_FULL" || has_one_tile,
            size: [width, height],
            tile_size,
            bit_depth: top.number(BITS_STORED)?.unwrap_or(8).clamp(1, 32) as u8,
            concatenation: top.text(CONCATENATION)?,
            first_frame: top.number(FIRST_FRAME_IN_CONCATENATION)?.unwrap_or(0),
            has_further_planes: top.number(OPTICAL_PATH_COUNT)?.max(top.number(FOCAL_PLANE_COUNT)?)
                > Some(1),
            // The spacing of the rows comes first.
            microns_per_pixel: spacing
                .split_once('\\')
                .and_then(|(down, across)| Some([microns(across)?, microns(down)?])),
            icc_profile: if profile.is_empty() { top.place(ICC_PROFILE) } else { profile },
        }))
    }

    pub fn icc_profile(&self, file: Input) -> Result<Option<Vec<u8>>> {
        let is_usable = (1..=MAX_ICC_PROFILE_BYTES).contains(&self.icc_profile.len());
        is_usable.then(|| memory::copied(&file.get(self.icc_profile.clone())?)).transpose()
    }
}

impl<'a> DataSet<'a> {
    /// Reads up to the shared functional groups. The per-frame groups after them can be long, and only
    /// Pixel Data follows.
    fn read(file: Input<'a>, Range { mut start, end }: Range<usize>) -> Result<Self> {
        let mut elements = HashMap::new();
        while start < end {
            let element = Element::read(file, start)?;
            if element.tag == SHARED_GROUPS {
                elements.insert(element.tag, element);
                break;
            }
            if matches!(element.tag, ITEM_END | PIXEL_DATA) || element.tag == 0 {
                break;
            }
            start = element.end(file)?;
            if WANTED.contains(&element.tag) {
                elements.insert(element.tag, element);
            }
        }
        Ok(Self { file, elements })
    }

    /// Empty if there is no such sequence, or it has no item.
    fn first_item(&self, sequence: u32) -> Result<Self> {
        let sequence = self.elements.get(&sequence).filter(|it| it.length != Some(0));
        let item = sequence.map(|it| Element::read(self.file, it.value_start)).transpose()?;
        let content = item.filter(|it| it.tag == ITEM).map(|item| match item.length {
            Some(_) => item.value(),
            None => item.value_start..self.file.len(),
        });
        Self::read(self.file, content.unwrap_or_default())
    }

    fn place(&self, tag: u32) -> Range<usize> {
        self.elements.get(&tag).map(Element::value).unwrap_or_default()
    }

    fn text(&self, tag: u32) -> Result<String> {
        let place = self.place(tag);
        Ok(text(&self.file.take(place.start, place.len().min(MAX_TEXT_BYTES))?).into())
    }

    /// Reads an unsigned value of 16 or 32 bits.
    fn number(&self, tag: u32) -> Result<Option<u32>> {
        let place = Some(self.place(tag)).filter(|place| matches!(place.len(), 2 | 4));
        let bytes = place.map(|place| self.file.get(place)).transpose()?;
        Ok(bytes.map(|bytes| bytes.iter().rev().fold(0, |sum, &byte| sum << 8 | u32::from(byte))))
    }
}
