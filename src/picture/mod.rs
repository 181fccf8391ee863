//! From a codestream's components to the picture that its file describes.

mod channels;
mod depth;
mod lab;
mod mappings;
mod plane;
mod presentation;
mod presenter;
mod restatement;
mod sycc;
mod video;
mod warnings;

pub use depth::Depth;
pub use presentation::{Conversion, Presentation};
pub use presenter::{AsTheFileSays, plan_picture};

use crate::error::{Error, ErrorKind, Remedy, Result, Setting, Warning};
use crate::image::colour::{Alpha, ColourDescription, ColourSpace};
use crate::image::{Component, Image, Layout, PixelFormat, SampleWidth};
use crate::memory;
use channels::{Arrangement, Channel, arrange};
use lab::LabScaling;
use plane::Plane;

const ASK_FOR_MORE: &str = "ask for a larger region or less reduction";

/// An image as a viewer would show it: with its palette, channel order, upsampling, sYCC and its
/// DICOM header's sign, depth and polarity applied. An ICC profile is carried, not applied.
///
/// It borrows the image and converts each row on demand, so it stores no pixels of its own.
///
/// ```
/// use htscope::{ColourSpace, Decoder, DecoderOptions, Picture, Presentation};
///
/// let file = std::fs::read("testdata/rgb8-lossless.j2c")?;
/// let image = Decoder::new(DecoderOptions::default())?.decode(&file)?;
/// let presentation = Presentation::of(&file)?;
/// let picture = Picture::new(&image, &presentation)?;
/// assert_eq!(*picture.colour_space(), ColourSpace::Rgb);
/// assert_eq!(picture.to_image()?.format(), picture.format());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Picture<'a> {
    format: PixelFormat,
    colour: &'a ColourDescription,
    channels: Vec<Channel<'a>>,
    space: ColourSpace,
    alpha: Option<Alpha>,
    icc_profile: Option<&'a [u8]>,
    warnings: Vec<Warning>,
    /// The depths of Y, Cb and Cr, if the first three channels are those.
    sycc_depths: Option<[Depth; 3]>,
    lab_scaling: Option<LabScaling>,
    divides_by_alpha: bool,
    has_components_as_channels: bool,
}

impl<'a> Picture<'a> {
    /// Makes the picture of `image` that `presentation` describes.
    ///
    /// Fails if a subsampled component has no sample, if a presentation made from [`ColourSpace::Cmyk`]
    /// is given fewer than four components, or for YCbCr or CIELab with floats or more than 16 bits.
    /// Mistakes in a file's own description give warnings instead.
    pub fn new(image: &'a Image, presentation: &'a Presentation) -> Result<Self> {
        let colour = &presentation.colour;
        let planes =
            Plane::all_of(image, |component, width| presentation.restate(component, width));
        if presentation.is_callers && colour.space == ColourSpace::Cmyk && planes.len() < 4 {
            let cause = "the image has too few components for CMYK";
            return Err(Error::new(ErrorKind::Corrupt, cause, "give the space that it has"));
        }
        let mut warnings = colour.warnings.clone();
        let Arrangement { channels, mut space, alpha } = arrange(&planes, colour, &mut warnings);
        if channels.iter().any(|channel| channel.plane.component.sample_count() == 0) {
            let cause = "a subsampled component has no sample in so small a picture";
            let remedy = Remedy::new(ASK_FOR_MORE).or(("use ", Setting::RawComponents));
            return Err(Error::invalid(cause, remedy));
        }
        let is_deep = channels.iter().any(|channel| channel.depth.float || channel.depth.bits > 16);
        if is_deep && matches!(space, ColourSpace::Sycc | ColourSpace::Lab) {
            let feature = "YCbCr or CIELab in floats or in samples of over 16 bits";
            return Err(Error::unsupported(feature, ("use ", Setting::RawComponents)));
        }
        let icc_profile = colour.icc_profile.as_deref().filter(|_| space == colour.space);
        let loses_profile = icc_profile.is_none() && colour.icc_profile.is_some();
        warnings.extend(loses_profile.then(warnings::profile_left_out));
        let ignores_sign = presentation.marks_colour_signed;
        warnings.extend(ignores_sign.then(warnings::colour_marked_signed));
        warnings.extend(planes.iter().find_map(|it| warnings::contradiction(it, ignores_sign)));
        warnings.extend(planes.iter().any(Plane::is_clipped).then(warnings::clipped));
        let mut depths = Vec::from_iter(channels.iter().map(|channel| channel.depth));
        let mut sycc_depths = None;
        if space == ColourSpace::Sycc {
            warnings.extend((colour.space != space).then(warnings::taken_as_sycc));
            sycc_depths = Some([depths[0], depths[1], depths[2]]);
            depths[..3].fill(Depth { signed: false, ..channels[0].depth });
            space = ColourSpace::Rgb;
        }
        warnings.extend(presentation.inverts.then(warnings::inverted));

        let PixelFormat { width, height, origin, .. } = *image.format();
        let component = |Depth { bits, signed, float }| Component {
            width,
            height,
            bit_depth: bits,
            signed,
            float,
            subsampling: [1, 1],
        };
        let components = depths.into_iter().map(component).collect();
        let has_components_as_channels = channels.len() == planes.len()
            && channels.iter().enumerate().all(|(index, channel)| channel.is_component(index));
        Ok(Self {
            has_components_as_channels,
            format: PixelFormat { width, height, origin, components, layout: Layout::Interleaved },
            colour,
            channels,
            space,
            alpha,
            icc_profile,
            warnings,
            sycc_depths,
            lab_scaling: None,
            divides_by_alpha: false,
        })
    }

    /// The picture's size and channels. The channels are listed as components: the colours, then alpha,
    /// then any others. They are interleaved, and none is subsampled.
    pub fn format(&self) -> &PixelFormat {
        &self.format
    }

    /// The colour space of the channels. It is never [`ColourSpace::Unstated`] or
    /// [`ColourSpace::Sycc`].
    pub fn colour_space(&self) -> &ColourSpace {
        &self.space
    }

    /// How many of the channels are colours.
    pub fn colour_count(&self) -> usize {
        self.space.colour_count()
    }

    /// The kind of alpha in the channel that follows the colours, or `None` if the picture has no
    /// alpha.
    pub fn alpha(&self) -> Option<Alpha> {
        self.alpha
    }

    /// The file's colour profile, if it describes these channels.
    pub fn icc_profile(&self) -> Option<&'a [u8]> {
        self.icc_profile
    }

    /// Warnings about the guesses and corrections that went into the picture.
    pub fn warnings(&self) -> &[Warning] {
        &self.warnings
    }

    /// Drops the columns and rows before this point of the reference grid.
    ///
    /// A region's first pixels can share their chroma with pixels before it. To get them exactly as
    /// in the whole picture, decode a region that starts one sample earlier, and crop it with this.
    pub fn crop_before(&mut self, point: [u32; 2]) -> Result<()> {
        let PixelFormat { width, height, origin, components, .. } = &mut self.format;
        let [left, top] = [0, 1].map(|axis| point[axis].saturating_sub(origin[axis]));
        if left >= *width || top >= *height {
            let cause = "the region holds no pixel at this resolution";
            return Err(Error::invalid(cause, ASK_FOR_MORE));
        }
        *origin = [origin[0] + left, origin[1] + top];
        (*width, *height) = (*width - left, *height - top);
        for component in components {
            (component.width, component.height) = (*width, *height);
        }
        Ok(())
    }

    /// Divides premultiplied colours by their opacity. Any other picture stays as it is, and so
    /// does one of floats or of over 16 bits.
    pub fn straighten_alpha(&mut self) {
        if self.alpha == Some(Alpha::Premultiplied) && !self.format.is_deep() {
            self.alpha = Some(Alpha::Straight);
            self.divides_by_alpha = true;
        }
    }

    /// Converts CIELab to unsigned samples of 8 or 16 bits. The sample range then covers L from 0 to
    /// 100, and a and b from −128 upwards, with 0 at its midpoint. Any other picture stays as it is.
    pub fn standardise_lab(&mut self) {
        if self.space != ColourSpace::Lab {
            return;
        }
        let depths = [0, 1, 2].map(|index| self.channels[index].depth);
        let bits = depths.iter().fold(0, |most, depth| depth.bits.max(most)).next_multiple_of(8);
        let to = Depth::new(bits, false);
        self.lab_scaling = Some(LabScaling::new(self.colour.lab, depths, to));
        for component in &mut self.format.components[..3] {
            (component.bit_depth, component.signed) = (to.bits, to.signed);
        }
    }

    /// Replaces the content of `row` with the interleaved samples of row `y`, counted from 0. Floats,
    /// and unsigned samples of 2³¹ or more, are given as their bit patterns.
    ///
    /// # Panics
    /// If there is no such row.
    pub fn read_row(&self, y: u32, row: &mut Vec<i32>) {
        let PixelFormat { width, height, origin, .. } = self.format;
        assert!(y < height, "there is no row {y} in a picture of {height}");
        let count = self.channels.len();
        row.resize(width as usize * count, 0);
        for (index, channel) in self.channels.iter().enumerate() {
            channel.read([origin[0], origin[1] + y], &mut row[index..], count);
        }
        if let Some(depths) = self.sycc_depths {
            sycc::to_rgb(row, count, depths, self.colour.ycc);
        }
        if let Some(scaling) = self.lab_scaling {
            row.chunks_exact_mut(count).for_each(|pixel| scaling.apply(pixel));
        }
        if self.divides_by_alpha {
            row.chunks_exact_mut(count).for_each(|pixel| self.divide_by_alpha(pixel));
        }
    }

    /// Converts the whole picture to an image in its [`format`](Self::format). Upsampling and a palette
    /// can make the result far larger than the decoded image, so check the format's `byte_len` first if
    /// the file is untrusted.
    pub fn to_image(&self) -> Result<Image> {
        self.to_image_in(Layout::Interleaved)
    }

    fn to_image_in(&self, layout: Layout) -> Result<Image> {
        let format = PixelFormat { layout, ..self.format.clone() };
        let (placements, count) = (Vec::from_iter(format.placements()), self.channels.len());
        let (sample_width, mut image) = (format.sample_width(), Image::new(format)?);
        let mut row = memory::with_capacity(self.format.width as usize * count)?;
        for y in 0..self.format.height {
            self.read_row(y, &mut row);
            // The channels of an interleaved image are stored in one go.
            let runs = if layout == Layout::Interleaved { 1 } else { count };
            for (channel, placement) in placements[..runs].iter().enumerate() {
                let first = placement.first + y as usize * placement.row_stride;
                let line = &mut image.as_bytes_mut()[first * sample_width.bytes()..];
                match runs {
                    1 => store(row.iter(), line, sample_width),
                    _ => store(row[channel..].iter().step_by(count), line, sample_width),
                }
            }
        }
        Ok(image)
    }

    /// Whether the image's own components, as they are, are the picture's channels.
    fn is_as_decoded(&self) -> bool {
        self.has_components_as_channels && self.sycc_depths.is_none()
    }

    fn divide_by_alpha(&self, pixel: &mut [i32]) {
        let (colours, channels) = (self.colour_count(), &self.format.components);
        let alpha_depth = Depth::of(&channels[colours]);
        let opacity = i64::from(pixel[colours] - alpha_depth.lowest()).max(1);
        for (sample, depth) in pixel[..colours].iter_mut().zip(channels.iter().map(Depth::of)) {
            let level = i64::from(*sample - depth.lowest()) * i64::from(alpha_depth.span());
            *sample =
                ((level + opacity / 2) / opacity).min(depth.span().into()) as i32 + depth.lowest();
        }
    }
}

fn store<'a>(samples: impl Iterator<Item = &'a i32>, line: &mut [u8], width: SampleWidth) {
    match width {
        SampleWidth::Bits8 => line.iter_mut().zip(samples).for_each(|(to, &it)| *to = it as u8),
        SampleWidth::Bits16 => {
            let places = line.as_chunks_mut().0.iter_mut();
            places.zip(samples).for_each(|(to, &it)| *to = (it as u16).to_ne_bytes());
        }
        SampleWidth::Bits32 => {
            line.as_chunks_mut()
                .0
                .iter_mut()
                .zip(samples)
                .for_each(|(to, it)| *to = it.to_ne_bytes());
        }
    }
}

impl std::fmt::Debug for Picture<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Picture")
            .field("format", &self.format)
            .field("colour_space", &self.space)
            .finish_non_exhaustive()
    }
}
