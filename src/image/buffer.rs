//! An image in host memory.

use bytemuck::{cast_slice, cast_slice_mut};

use super::{Layout, Loss, PixelFormat, SampleType, check_format};
use crate::error::{Result, Warning};
use crate::memory;

/// The unit in which an image's memory is allocated. It is at least as wide as any sample, so that
/// all samples are aligned.
pub type Word = u64;
pub const WORD_BYTES: u64 = size_of::<Word>() as u64;

/// Pixels in host memory. A decoder gives the codestream's own components, before any palette or
/// colour conversion; [`Picture`](crate::Picture) applies those.
#[derive(Clone)]
pub struct Image {
    format: PixelFormat,
    storage: Vec<Word>,
    pub(crate) loss: Option<Box<Loss>>,
    pub(crate) warnings: Vec<Warning>,
}

/// The samples of one component, row by row.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Samples<'a> {
    /// Unsigned, in an image of up to 8 bits.
    U8(&'a [u8]),
    /// Signed, in an image of up to 8 bits.
    I8(&'a [i8]),
    /// Unsigned, in an image of 9 to 16 bits.
    U16(&'a [u16]),
    /// Signed, in an image of 9 to 16 bits.
    I16(&'a [i16]),
    /// Unsigned, in an image with a component of over 16 bits.
    U32(&'a [u32]),
    /// Signed, in an image with a component of over 16 bits.
    I32(&'a [i32]),
    /// The bits of half floats.
    F16(&'a [u16]),
    /// The bits of single floats, for [`f32::from_bits`]. As bits they compare exactly, NaNs too.
    F32(&'a [u32]),
}

impl Image {
    /// An image whose samples are all 0, to fill through [`as_bytes_mut`](Self::as_bytes_mut).
    /// Fails if the format is impossible, or if the system has not that much memory.
    pub fn new(format: PixelFormat) -> Result<Self> {
        check_format(&format)?;
        Self::reusing(format, Vec::new())
    }

    /// Makes an image in `storage` if that is large enough, and in new memory otherwise. The caller
    /// has to write all samples.
    pub(crate) fn reusing(format: PixelFormat, mut storage: Vec<Word>) -> Result<Self> {
        let words = format.byte_len().div_ceil(WORD_BYTES).try_into().unwrap_or(usize::MAX);
        if storage.capacity() < words {
            storage = memory::zeroed(words)?;
        }
        storage.resize(words, 0);
        Ok(Self { format, storage, loss: None, warnings: Vec::new() })
    }

    /// The size, components and layout.
    pub fn format(&self) -> &PixelFormat {
        &self.format
    }

    /// What the image lacks, if it was decoded from a damaged file with
    /// [`allow_partial`](crate::DecoderOptions::allow_partial).
    pub fn loss(&self) -> Option<&Loss> {
        self.loss.as_deref()
    }

    /// Warnings about the codestream that the image came from: a broken rule that could also be
    /// damage, further codestreams that were not read, or the XYZ colours of digital cinema.
    pub fn warnings(&self) -> &[Warning] {
        &self.warnings
    }

    /// All samples, laid out as [`format`](Self::format) says.
    pub fn as_bytes(&self) -> &[u8] {
        &cast_slice(&self.storage)[..self.format.byte_len() as usize]
    }

    /// One component of a planar image. `None` if there is no such component, or if it is
    /// interleaved with others.
    pub fn plane(&self, index: usize) -> Option<Samples<'_>> {
        if self.format.layout != Layout::Planar && self.format.components.len() > 1 {
            return None;
        }
        let sample_type = self.format.sample_type(index)?;
        let first = self.format.placements().nth(index)?.first;
        let count = self.format.components[index].sample_count() as usize;
        let bytes = &self.as_bytes()[first * sample_type.bytes()..][..count * sample_type.bytes()];
        Some(Samples::of(sample_type, bytes))
    }

    /// The same bytes as [`as_bytes`](Self::as_bytes), to change.
    pub fn as_bytes_mut(&mut self) -> &mut [u8] {
        &mut cast_slice_mut(&mut self.storage)[..self.format.byte_len() as usize]
    }

    pub(crate) fn into_storage(self) -> Vec<Word> {
        self.storage
    }
}

impl PartialEq for Image {
    fn eq(&self, other: &Self) -> bool {
        self.format == other.format && self.as_bytes() == other.as_bytes()
    }
}

impl std::fmt::Debug for Image {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Image").field("format", &self.format).finish_non_exhaustive()
    }
}

impl<'a> Samples<'a> {
    pub(crate) fn of(sample_type: SampleType, bytes: &'a [u8]) -> Self {
        match sample_type {
            SampleType::U8 => Self::U8(bytes),
            SampleType::I8 => Self::I8(cast_slice(bytes)),
            SampleType::U16 => Self::U16(cast_slice(bytes)),
            SampleType::I16 => Self::I16(cast_slice(bytes)),
            SampleType::U32 => Self::U32(cast_slice(bytes)),
            SampleType::I32 => Self::I32(cast_slice(bytes)),
            SampleType::F16 => Self::F16(cast_slice(bytes)),
            SampleType::F32 => Self::F32(cast_slice(bytes)),
        }
    }

    /// Copies the samples as `i32`, whatever their own type. Floats, and unsigned samples from 2³¹
    /// on, keep their bit patterns and not their values.
    pub fn to_i32(&self) -> Vec<i32> {
        fn widen<T: Copy + Into<i32>>(samples: &[T]) -> Vec<i32> {
            samples.iter().map(|&sample| sample.into()).collect()
        }
        match *self {
            Self::U8(samples) => widen(samples),
            Self::I8(samples) => widen(samples),
            Self::U16(samples) | Self::F16(samples) => widen(samples),
            Self::I16(samples) => widen(samples),
            Self::U32(samples) | Self::F32(samples) => cast_slice(samples).to_vec(),
            Self::I32(samples) => samples.to_vec(),
        }
    }
}
