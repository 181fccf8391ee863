//! A picture on its way into a format, which may need its samples in another range.

use std::io::{self, Write};

use htscope::{ColourSpace, Depth, Error, Picture};

use super::Notice;
use super::packing::{ByteOrder, bytes_for, pack};

pub struct Fitted<'a> {
    pub picture: Picture<'a>,
    pub width: u32,
    pub height: u32,
    /// Each channel's own range.
    pub depths: Vec<Depth>,
    /// The range that all channels are scaled to, if the format has one.
    scaled_to: Option<Depth>,
    has_signed_lab: bool,
    pub notices: Vec<Notice>,
}

impl<'a> Fitted<'a> {
    pub fn new(picture: Picture<'a>) -> Self {
        let format = picture.format();
        Self {
            width: format.width,
            height: format.height,
            depths: format.components.iter().map(Depth::of).collect(),
            scaled_to: None,
            has_signed_lab: false,
            notices: Vec::new(),
            picture,
        }
    }

    /// Has a CIELab picture written as TIFF defines it: L unsigned, and a and b signed.
    pub fn store_lab_as_tiff(&mut self) {
        self.has_signed_lab = *self.picture.colour_space() == ColourSpace::Lab;
        self.picture.standardise_lab();
        self.depths = self.picture.format().components.iter().map(Depth::of).collect();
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
        let named = self.picture.colour_count() + usize::from(self.picture.alpha().is_some());
        self.depths.len() - named
    }

    /// The error for a format that cannot hold this picture.
    pub fn refusal(&self, format: &str) -> Error {
        let count = self.depths.len();
        let (what, remedy) = match (self.picture.colour_space(), self.picture.alpha()) {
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

    /// For a format with no sign: a `+` or `-` for each channel, if any was signed.
    pub fn signs_to_record(&self) -> Option<String> {
        let sign = |depth: &Depth| if depth.signed { '-' } else { '+' };
        Some(self.depths.iter().map(sign).collect()).filter(|signs: &String| signs.contains('-'))
    }

    /// Writes the interleaved samples, without padding.
    pub fn write_rows(
        &self,
        out: &mut impl Write,
        bytes: usize,
        order: ByteOrder,
    ) -> io::Result<()> {
        self.for_each_row(bytes, order, |row| out.write_all(row))
    }

    pub fn for_each_row(
        &self,
        bytes: usize,
        order: ByteOrder,
        mut consume: impl FnMut(&[u8]) -> io::Result<()>,
    ) -> io::Result<()> {
        let (mut row, mut packed) = (Vec::new(), Vec::new());
        for y in 0..self.height {
            self.picture.read_row(y, &mut row);
            for (index, depth) in self.depths.iter().enumerate() {
                if let Some(stored) = self.scaled_to.filter(|stored| stored != depth) {
                    for sample in row[index..].iter_mut().step_by(self.depths.len()) {
                        *sample = depth.rescale(*sample, stored);
                    }
                }
            }
            if self.has_signed_lab {
                let middle = 1 << (self.stored().bits - 1);
                for pixel in row.chunks_exact_mut(self.depths.len()) {
                    (pixel[1], pixel[2]) = (pixel[1] - middle, pixel[2] - middle);
                }
            }
            pack(&row, bytes, order, &mut packed);
            consume(&packed)?;
        }
        Ok(())
    }
}
