//! An image as a viewer would show it, made a row at a time.

use std::io::{self, Write};

use super::Notice;
use super::channels::{Arrangement, Channel, Depth, arrange, colour_count};
use super::packing::{ByteOrder, bytes_for, pack};
use crate::error::{Error, Result};
use crate::image::colour::{Alpha, ColourDescription, ColourSpace};
use crate::image::{Image, Samples};

/// The luma weights of sYCC.
const RED_WEIGHT: f64 = 0.299;
const BLUE_WEIGHT: f64 = 0.114;

/// An image with its palette, channel order, upsampling and sYCC applied.
pub struct Picture<'a> {
    pub(super) width: u32,
    pub(super) height: u32,
    /// The colours, then alpha, then any others.
    pub(super) channels: Vec<Channel<'a>>,
    /// Neither `Unstated` nor `Sycc`.
    pub(super) space: ColourSpace,
    pub(super) alpha: Option<Alpha>,
    pub(super) icc_profile: Option<&'a [u8]>,
    pub(super) notices: Vec<Notice>,
    /// On the reference grid, like `first_pixel`.
    image_origin: [u32; 2],
    first_pixel: [u32; 2],
    /// The depths of Y, Cb and Cr, if the first three channels are those.
    sycc_depths: Option<[Depth; 3]>,
    divides_by_alpha: bool,
}

impl<'a> Picture<'a> {
    /// `image` must be planar.
    pub fn new(image: &'a Image, colour: &'a ColourDescription) -> Result<Self> {
        let Arrangement { mut channels, mut space, alpha } = arrange(image, colour)?;
        if channels.iter().any(|channel| channel.component.sample_count() == 0) {
            return Err(Error::invalid(
                "a subsampled component has no sample in so small a picture",
                "ask for a larger region or less reduction, or write .pgx",
            ));
        }
        let icc_profile = colour.icc_profile.as_deref().filter(|_| space == colour.space);
        let mut notices = Vec::new();
        let mut sycc_depths = None;
        if space == ColourSpace::Sycc {
            if colour.space != ColourSpace::Sycc {
                notices
                    .push("the components are subsampled like chroma, so they were taken as sYCC");
            }
            sycc_depths = Some([0, 1, 2].map(|index| channels[index].depth));
            let rgb = Depth { signed: false, ..channels[0].depth };
            channels[..3]
                .iter_mut()
                .for_each(|channel| (channel.depth, channel.stored) = (rgb, rgb));
            space = ColourSpace::Rgb;
        }
        let format = image.format();
        Ok(Self {
            width: format.width,
            height: format.height,
            channels,
            space,
            alpha,
            icc_profile,
            notices,
            image_origin: format.origin,
            first_pixel: format.origin,
            sycc_depths,
            divides_by_alpha: false,
        })
    }

    /// Drops the columns and rows before this point of the reference grid.
    pub fn crop_before(&mut self, point: [u32; 2]) -> Result<()> {
        let [left, top] = [0, 1].map(|axis| point[axis].saturating_sub(self.first_pixel[axis]));
        if left >= self.width || top >= self.height {
            let cause = "the region holds no pixel at this resolution";
            return Err(Error::invalid(cause, "ask for a larger region or less reduction"));
        }
        self.first_pixel = [self.first_pixel[0] + left, self.first_pixel[1] + top];
        (self.width, self.height) = (self.width - left, self.height - top);
        Ok(())
    }

    /// The size of the samples, uncompressed.
    pub fn byte_len(&self) -> u64 {
        self.row_bytes(bytes_for(self.deepest())).saturating_mul(self.height.into())
    }

    pub(super) fn row_bytes(&self, bytes_per_sample: usize) -> u64 {
        u64::from(self.width) * (self.channels.len() * bytes_per_sample) as u64
    }

    pub(super) fn deepest(&self) -> u8 {
        self.channels.iter().map(|channel| channel.depth.bits).max().unwrap_or(1)
    }

    /// Channels that are neither colour nor alpha.
    pub(super) fn other_channel_count(&self) -> usize {
        self.channels.len() - colour_count(&self.space) - usize::from(self.alpha.is_some())
    }

    /// The error for a format that cannot hold this picture.
    pub(super) fn refusal(&self, format: &str) -> Error {
        let count = self.channels.len();
        let (what, remedy) = match (&self.space, self.alpha) {
            (ColourSpace::Other(name), _) => {
                (format!("the colour space {name}"), "write its samples to .npy or .pgx")
            }
            (ColourSpace::Cmyk, _) => ("a CMYK picture".into(), "write .tif, .pam or .npy"),
            _ if self.other_channel_count() > 0 => {
                (format!("a picture of {count} channels"), "write .tif, .pam, .npy or .pgx")
            }
            (_, Some(_)) => ("a picture with alpha".into(), "write .png, .tif or .pam"),
            (ColourSpace::Grey, _) => ("a grey picture".into(), "write .pgm or .pnm"),
            _ => ("a colour picture".into(), "write .ppm or .pnm"),
        };
        Error::unsupported(format_args!("{what} as {format}"), remedy)
    }

    /// Scales every channel to this range.
    pub(super) fn store_as(&mut self, stored: Depth) {
        if !stored.signed && self.channels.iter().any(|channel| channel.depth.signed) {
            self.notices.push(
                "signed samples were raised by half their range; .tif and .npy keep the sign",
            );
        }
        self.channels.iter_mut().for_each(|channel| channel.stored = stored);
    }

    /// Scales every channel to the depth of the deepest, for a format that has one depth.
    pub(super) fn store_at_one_depth(&mut self, signed: bool) {
        let bits = self.deepest();
        if self.channels.iter().any(|channel| channel.depth.bits != bits) {
            self.notices.push("channels were scaled to the deepest one; .npy and .pgx keep them");
        }
        self.store_as(Depth { bits, signed });
    }

    /// For a format that has no premultiplied alpha.
    pub(super) fn straighten_alpha(&mut self) {
        if self.alpha == Some(Alpha::Premultiplied) {
            self.alpha = Some(Alpha::Straight);
            self.divides_by_alpha = true;
        }
    }

    /// For a format with no sign: a `+` or `-` for each channel, if any was signed.
    pub(super) fn signs_to_record(&self) -> Option<String> {
        let sign = |channel: &Channel| if channel.depth.signed { '-' } else { '+' };
        Some(self.channels.iter().map(sign).collect()).filter(|signs: &String| signs.contains('-'))
    }

    /// Writes the interleaved samples, without padding.
    pub(super) fn write_rows(
        &self,
        out: &mut impl Write,
        bytes: usize,
        order: ByteOrder,
    ) -> io::Result<()> {
        self.for_each_row(bytes, order, |row| out.write_all(row))
    }

    pub(super) fn for_each_row(
        &self,
        bytes: usize,
        order: ByteOrder,
        mut consume: impl FnMut(&[u8]) -> io::Result<()>,
    ) -> io::Result<()> {
        let count = self.channels.len();
        let mut row = vec![0; self.width as usize * count];
        let mut packed = Vec::new();
        for y in 0..self.height {
            for (index, channel) in self.channels.iter().enumerate() {
                self.fetch(channel, y, &mut row[index..]);
            }
            if let Some(depths) = self.sycc_depths {
                row.chunks_exact_mut(count).for_each(|pixel| sycc_to_rgb(pixel, depths));
            }
            if self.divides_by_alpha {
                row.chunks_exact_mut(count).for_each(|pixel| self.divide_by_alpha(pixel));
            }
            for (index, channel) in self.channels.iter().enumerate() {
                if channel.stored != channel.depth {
                    let samples = row[index..].iter_mut().step_by(count);
                    samples.for_each(|sample| {
                        *sample = channel.depth.rescale(*sample, channel.stored)
                    });
                }
            }
            pack(&row, bytes, order, &mut packed);
            consume(&packed)?;
        }
        Ok(())
    }

    /// Puts a channel's row `y` into its places in an interleaved row.
    fn fetch(&self, channel: &Channel, y: u32, row: &mut [i32]) {
        match channel.samples {
            Samples::U8(samples) => self.upsample(channel, samples, y, row),
            Samples::I8(samples) => self.upsample(channel, samples, y, row),
            Samples::U16(samples) => self.upsample(channel, samples, y, row),
            Samples::I16(samples) => self.upsample(channel, samples, y, row),
        }
        if let Some(palette) = channel.palette {
            for sample in row.iter_mut().step_by(self.channels.len()) {
                *sample = palette[(*sample).clamp(0, palette.len() as i32 - 1) as usize];
            }
        }
    }

    /// Each pixel takes the sample at or before it on the reference grid.
    fn upsample<T: Copy + Into<i32>>(
        &self,
        channel: &Channel,
        plane: &[T],
        y: u32,
        row: &mut [i32],
    ) {
        let component = &channel.component;
        let sample_at = |axis: usize, pixel: u32, sample_count: u32| {
            let step = u32::from(component.subsampling[axis]);
            let first = self.image_origin[axis].div_ceil(step);
            ((self.first_pixel[axis] + pixel) / step).saturating_sub(first).min(sample_count - 1)
                as usize
        };
        let width = component.width as usize;
        let line = &plane[sample_at(1, y, component.height) * width..][..width];
        let places = row.iter_mut().step_by(self.channels.len());
        if component.subsampling[0] == 1 {
            let line = &line[sample_at(0, 0, component.width)..];
            places.zip(line).for_each(|(place, &sample)| *place = sample.into());
        } else {
            places
                .zip(0..)
                .for_each(|(place, x)| *place = line[sample_at(0, x, component.width)].into());
        }
    }

    fn divide_by_alpha(&self, pixel: &mut [i32]) {
        let colours = colour_count(&self.space);
        let alpha_depth = self.channels[colours].depth;
        let opacity = i64::from(pixel[colours] - alpha_depth.lowest()).max(1);
        for (sample, Channel { depth, .. }) in pixel[..colours].iter_mut().zip(&self.channels) {
            let level = i64::from(*sample - depth.lowest()) * i64::from(alpha_depth.span());
            *sample =
                ((level + opacity / 2) / opacity).min(depth.span().into()) as i32 + depth.lowest();
        }
    }
}

pub(super) fn sycc_to_rgb(pixel: &mut [i32], depths: [Depth; 3]) {
    let span = f64::from(depths[0].span());
    let luma = f64::from(pixel[0] - depths[0].lowest());
    let [cb, cr] = [1, 2].map(|index| {
        let depth = depths[index];
        let centred = pixel[index] - depth.lowest() - (1 << (depth.bits - 1));
        f64::from(centred) * span / f64::from(depth.span())
    });
    let red = luma + 2.0 * (1.0 - RED_WEIGHT) * cr;
    let blue = luma + 2.0 * (1.0 - BLUE_WEIGHT) * cb;
    let green = (luma - RED_WEIGHT * red - BLUE_WEIGHT * blue) / (1.0 - RED_WEIGHT - BLUE_WEIGHT);
    for (sample, value) in pixel.iter_mut().zip([red, green, blue]) {
        *sample = (value.clamp(0.0, span) + 0.5) as i32;
    }
}
