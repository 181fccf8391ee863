//! A picture on its way into a format, which may need its samples in another range.

use std::io::{self, Write};

use htscope::{Alpha, ColourSpace, Depth, Error, Image, Picture, Presentation, Result, Warning};

use super::packing::{ByteOrder, bytes_for, pack};
use super::{Banded, Carried, Notice};

pub struct Fitted<'a> {
    image: Banded<'a>,
    making: Making<'a>,
    pub width: u32,
    pub height: u32,
    /// Each channel's own range.
    pub depths: Vec<Depth>,
    pub space: ColourSpace,
    colour_count: usize,
    pub alpha: Option<Alpha>,
    pub icc_profile: Option<&'a [u8]>,
    pub metadata: Carried,
    /// The range that all channels are scaled to, if the format has one.
    scaled_to: Option<Depth>,
    pub notices: Vec<Notice>,
    /// The warnings from turning the image into a picture. A later band can add to them.
    pub warnings: Vec<Warning>,
}

/// How each band becomes a picture.
#[derive(Clone, Copy)]
struct Making<'a> {
    presentation: &'a Presentation,
    first_pixel: [u32; 2],
    straightens_alpha: bool,
    has_signed_lab: bool,
}

impl<'a> Making<'a> {
    fn picture<'b>(self, band: &'b Image) -> Result<Picture<'b>>
    where
        'a: 'b,
    {
        let mut picture = Picture::new(band, self.presentation)?;
        picture.crop_before(self.first_pixel)?;
        if self.straightens_alpha {
            picture.straighten_alpha();
        }
        if self.has_signed_lab {
            picture.standardise_lab();
        }
        Ok(picture)
    }
}

impl<'a> Fitted<'a> {
    /// What lies before `first_pixel` on the reference grid is left out.
    pub fn new(
        image: Banded<'a>,
        presentation: &'a Presentation,
        first_pixel: [u32; 2],
    ) -> Result<Self> {
        let making =
            Making { presentation, first_pixel, straightens_alpha: false, has_signed_lab: false };
        let picture = making.picture(image.first())?;
        let format = picture.format();
        Ok(Self {
            making,
            width: format.width,
            height: image.format.height - (image.first().format().height - format.height),
            depths: format.components.iter().map(Depth::of).collect(),
            space: picture.colour_space().clone(),
            colour_count: picture.colour_count(),
            alpha: picture.alpha(),
            icc_profile: picture.icc_profile().and(presentation.icc_profile()),
            metadata: Carried::default(),
            scaled_to: None,
            notices: Vec::new(),
            warnings: picture.warnings().to_vec(),
            image,
        })
    }

    /// Makes a CIELab picture be written as TIFF defines it: L unsigned, and a and b signed.
    pub fn store_lab_as_tiff(&mut self) -> Result<()> {
        if self.space == ColourSpace::Lab {
            self.making.has_signed_lab = true;
            let picture = self.making.picture(self.image.first())?;
            self.depths = picture.format().components.iter().map(Depth::of).collect();
        }
        Ok(())
    }

    pub fn straighten_alpha(&mut self) {
        self.making.straightens_alpha = true;
        self.alpha = self.alpha.map(|_| Alpha::Straight);
    }

    /// The size of the decoded image that the picture is made from.
    pub fn image_bytes(&self) -> u64 {
        self.image.format.byte_len()
    }

    pub fn deepest(&self) -> u8 {
        self.depths.iter().map(|depth| depth.bits).max().unwrap_or(1)
    }

    /// The range of the first channel as it is written.
    pub fn stored(&self) -> Depth {
        self.scaled_to.unwrap_or(self.depths[0])
    }

    pub fn row_bytes(&self) -> u64 {
        u64::from(self.width) * (self.depths.len() * bytes_for(self.deepest())) as u64
    }

    /// Channels that are neither colour nor alpha.
    pub fn other_channel_count(&self) -> usize {
        let named = self.colour_count + usize::from(self.alpha.is_some());
        self.depths.len() - named
    }

    /// The error for a format that cannot hold this picture.
    pub fn refusal(&self, format: &str) -> Error {
        let count = self.depths.len();
        let (what, remedy) = match (&self.space, self.alpha) {
            (ColourSpace::Other(name), _) => {
                (format!("the colour space {name}"), "write its samples to .npy or .pgx")
            }
            (ColourSpace::Lab, _) => ("a CIELab picture".into(), "write .tif or .npy"),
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

    /// Refuses floats and samples of over 16 bits, for a format that cannot hold them.
    pub fn refuse_deep_samples(&self, format: &str) -> Result<()> {
        let what = match self.deepest() {
            _ if self.depths.iter().any(|depth| depth.float) => "floating-point samples".into(),
            bits @ 17.. => format!("{bits}-bit samples"),
            _ => return Ok(()),
        };
        Err(Error::unsupported(format_args!("{what} as {format}"), "write .tif or .npy"))
    }

    /// Whether the channels are floats. Refuses a mix of floats and integers, for a format that has one
    /// sample type for all channels.
    pub fn are_all_floats(&self, format: &str) -> Result<bool> {
        let float = self.depths[0].float;
        if self.depths.iter().any(|depth| depth.float != float) {
            let feature = format!("floats and integers in one {format}");
            return Err(Error::unsupported(feature, "write .raw, or decode it in Python"));
        }
        Ok(float)
    }

    /// Scales every channel to this range.
    pub fn store_as(&mut self, stored: Depth) {
        if !stored.signed && self.depths.iter().any(|depth| depth.signed) {
            self.notices.push(
                "signed samples were raised by half their range; .tif and .npy keep the sign"
                    .into(),
            );
        }
        self.scaled_to = Some(stored);
    }

    /// Scales every channel to the depth of the deepest, for a format that has one depth.
    pub fn store_at_one_depth(&mut self, signed: bool) {
        let bits = self.deepest();
        if self.depths.iter().any(|depth| depth.bits != bits) {
            self.notices
                .push("channels were scaled to the deepest one; .npy and .pgx keep them".into());
        }
        self.store_as(Depth::new(bits, signed));
    }

    /// The channels' signs, to record in a format that has only unsigned samples: a `+` or `-` for each
    /// channel. `None` if no channel is signed.
    pub fn signs_to_record(&self) -> Option<String> {
        let sign = |depth: &Depth| if depth.signed { '-' } else { '+' };
        Some(self.depths.iter().map(sign).collect()).filter(|signs: &String| signs.contains('-'))
    }

    /// Writes the interleaved samples, without padding.
    pub fn write_rows(
        &mut self,
        out: &mut dyn Write,
        bytes: usize,
        order: ByteOrder,
    ) -> io::Result<()> {
        self.for_each_row(bytes, order, |row| out.write_all(row))
    }

    pub fn for_each_row(
        &mut self,
        bytes: usize,
        order: ByteOrder,
        mut consume: impl FnMut(&[u8]) -> io::Result<()>,
    ) -> io::Result<()> {
        let middle = 1i32 << (self.stored().bits - 1);
        let Self { image, making, depths, scaled_to, warnings, .. } = self;
        let (mut row, mut packed) = (Vec::new(), Vec::new());
        image.for_each(|band| {
            let picture = making.picture(band).map_err(io::Error::other)?;
            warnings.extend(Vec::from_iter(
                picture.warnings().iter().filter(|it| !warnings.contains(it)).cloned(),
            ));
            for y in 0..picture.format().height {
                picture.read_row(y, &mut row);
                for (index, depth) in depths.iter().enumerate() {
                    if let Some(stored) = scaled_to.filter(|stored| stored != depth) {
                        for sample in row[index..].iter_mut().step_by(depths.len()) {
                            *sample = depth.rescale(*sample, stored);
                        }
                    }
                }
                if making.has_signed_lab {
                    for pixel in row.chunks_exact_mut(depths.len()) {
                        (pixel[1], pixel[2]) = (pixel[1] - middle, pixel[2] - middle);
                    }
                }
                pack(&row, bytes, order, &mut packed);
                consume(&packed)?;
            }
            Ok(())
        })
    }
}
