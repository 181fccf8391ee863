//! Where a picture's samples are kept.

use htscope::{Image, PixelFormat, Pixels, Result};

pub enum Stored {
    Apart(Image),
    /// The samples stay in the file's buffer, since copying them would take a tenth of the encoder's
    /// time.
    InFile {
        format: PixelFormat,
        file: Vec<u8>,
        start: usize,
    },
}

impl Stored {
    /// All the samples must follow `start`. A header must come before it, which leaves room to align
    /// them.
    pub fn in_file(format: PixelFormat, mut file: Vec<u8>, start: usize) -> Result<Self> {
        let end = start + format.byte_len() as usize;
        Pixels::new(format.clone(), &file[start..end])?;
        let misalignment = file[start..].as_ptr().addr() % format.bytes_per_sample();
        if misalignment > 0 {
            file.copy_within(start..end, start - misalignment);
        }
        file.truncate(end - misalignment);
        Ok(Self::InFile { format, file, start: start - misalignment })
    }

    pub fn format(&self) -> &PixelFormat {
        match self {
            Self::Apart(image) => image.format(),
            Self::InFile { format, .. } => format,
        }
    }

    pub fn as_bytes(&self) -> &[u8] {
        match self {
            Self::Apart(image) => image.as_bytes(),
            Self::InFile { file, start, .. } => &file[*start..],
        }
    }

    pub fn as_bytes_mut(&mut self) -> &mut [u8] {
        match self {
            Self::Apart(image) => image.as_bytes_mut(),
            Self::InFile { file, start, .. } => &mut file[*start..],
        }
    }

    pub fn pixels(&self) -> Pixels<'_> {
        Pixels::new(self.format().clone(), self.as_bytes()).expect("it was checked when made")
    }

    pub fn into_image(self) -> Result<Image> {
        if let Self::Apart(image) = self {
            return Ok(image);
        }
        let mut image = Image::new(self.format().clone())?;
        image.as_bytes_mut().copy_from_slice(self.as_bytes());
        Ok(image)
    }
}
