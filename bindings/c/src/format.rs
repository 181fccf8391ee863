//! What a file and its pixels are like.

use htscope::{BlockCoder, Error, Layout, PixelFormat, Result, SampleType, Wavelet};

use crate::arguments::{bytes, fill};
use crate::status::{guarded, htscope_status};

/// How a sample lies in memory, in the machine's byte order.
#[repr(C)]
#[derive(Clone, Copy)]
pub enum htscope_sample_type {
    U8 = 1,
    I8 = 2,
    U16 = 3,
    I16 = 4,
    U32 = 5,
    I32 = 6,
    F16 = 7,
    F32 = 8,
}

const SAMPLE_TYPES: [(htscope_sample_type, SampleType); 8] = [
    (htscope_sample_type::U8, SampleType::U8),
    (htscope_sample_type::I8, SampleType::I8),
    (htscope_sample_type::U16, SampleType::U16),
    (htscope_sample_type::I16, SampleType::I16),
    (htscope_sample_type::U32, SampleType::U32),
    (htscope_sample_type::I32, SampleType::I32),
    (htscope_sample_type::F16, SampleType::F16),
    (htscope_sample_type::F32, SampleType::F32),
];

/// The order of the samples in a buffer.
#[repr(C)]
pub enum htscope_layout {
    /// One whole component after another.
    Planar = 0,
    /// All components of a pixel together.
    Interleaved = 1,
}

/// The shape of an image in memory.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct htscope_format {
    pub struct_size: usize,
    /// The size of a buffer without gaps. An encoder ignores it.
    pub bytes: u64,
    pub width: u32,
    pub height: u32,
    pub components: u32,
    /// An htscope_layout.
    pub layout: u32,
    /// An htscope_sample_type. From a decoder it is 0 if this struct cannot say all: then ask for
    /// each component with htscope_decoder_component.
    pub sample_type: u32,
    /// The bits in use. To an encoder, 0 says all that the type has.
    pub bit_depth: u32,
    /// Pixels per sample of the second and third components, across and down: 2 and 2 for 4:2:0. To
    /// an encoder, 0 says 1.
    pub chroma_subsampling: [u32; 2],
}

/// A file's structure, from its main header.
#[repr(C)]
pub struct htscope_info {
    pub struct_size: usize,
    pub width: u32,
    pub height: u32,
    pub components: u32,
    /// Of the deepest component.
    pub bit_depth: u32,
    /// 1, unless the file is DICOM.
    pub frames: u32,
    /// Wavelet levels: the most that a request can reduce by.
    pub levels: u32,
    /// Quality layers.
    pub layers: u32,
    pub tile_width: u32,
    pub tile_height: u32,
    /// 1 if all code-blocks are HT, and 0 if any may be of Part 1.
    pub is_ht: u32,
    /// 1 for the 5/3 wavelet, which allows lossless coding, and 0 for the 9/7.
    pub is_reversible: u32,
    pub is_float: u32,
}

/// Reads the main header of a JPH, JP2 or DICOM file or a bare codestream.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn htscope_inspect(
    data: *const u8,
    length: usize,
    info: *mut htscope_info,
) -> htscope_status {
    let describe = |struct_size| {
        // SAFETY: the caller vouches for it.
        let file = htscope::inspect(unsafe { bytes(data, length, "data") }?)?;
        Ok(htscope_info {
            struct_size,
            width: file.width,
            height: file.height,
            components: file.components.len() as u32,
            bit_depth: file.components.iter().fold(0, |most, it| most.max(it.bit_depth.into())),
            frames: file.frames,
            levels: file.levels.into(),
            layers: file.layers.into(),
            tile_width: file.tile_size[0],
            tile_height: file.tile_size[1],
            is_ht: (file.block_coder == BlockCoder::Ht).into(),
            is_reversible: (file.wavelet == Wavelet::Reversible53).into(),
            is_float: file.components.iter().any(|it| it.float).into(),
        })
    };
    // SAFETY: the caller vouches for it.
    guarded(|| unsafe { fill(info, "info", describe) })
}

impl htscope_format {
    pub fn of(format: &PixelFormat, struct_size: usize) -> Self {
        let chroma = format.components.get(1).map_or([1, 1], |it| it.subsampling).map(u32::from);
        let whole = Self {
            bytes: format.byte_len(),
            width: format.width,
            height: format.height,
            components: format.components.len() as u32,
            layout: match format.layout {
                Layout::Interleaved => htscope_layout::Interleaved,
                _ => htscope_layout::Planar,
            } as u32,
            chroma_subsampling: chroma,
            ..Self::of_one(format, 0, struct_size)
        };
        let says_all = whole.to_rust().is_ok_and(|it| it.components == format.components);
        Self { sample_type: if says_all { whole.sample_type } else { 0 }, ..whole }
    }

    pub fn of_component(format: &PixelFormat, index: u32, struct_size: usize) -> Result<Self> {
        if index as usize >= format.components.len() {
            return Err(Error::invalid(
                format!("there is no component {index}"),
                "count them from 0",
            ));
        }
        Ok(Self::of_one(format, index as usize, struct_size))
    }

    fn of_one(format: &PixelFormat, index: usize, struct_size: usize) -> Self {
        let component = format.components[index];
        let known = SAMPLE_TYPES.iter().find(|(_, own)| Some(*own) == format.sample_type(index));
        Self {
            struct_size,
            bytes: u64::from(component.width)
                * u64::from(component.height)
                * format.bytes_per_sample() as u64,
            width: component.width,
            height: component.height,
            components: 1,
            layout: htscope_layout::Planar as u32,
            sample_type: known.map_or(0, |&(code, _)| code as u32),
            bit_depth: component.bit_depth.into(),
            chroma_subsampling: [1, 1],
        }
    }

    pub fn to_rust(self) -> Result<PixelFormat> {
        let wrong = |field: &str| {
            Error::invalid(
                format!("the format's {field} is impossible"),
                "see htscope_format in htscope.h",
            )
        };
        let known = SAMPLE_TYPES.iter().find(|&&(code, _)| code as u32 == self.sample_type);
        let &(_, sample_type) = known.ok_or_else(|| wrong("sample_type"))?;
        let layout = *[Layout::Planar, Layout::Interleaved]
            .get(self.layout as usize)
            .ok_or_else(|| wrong("layout"))?;
        let count = u16::try_from(self.components)
            .ok()
            .filter(|&count| count > 0)
            .ok_or_else(|| wrong("number of components"))?;
        let bits =
            if self.bit_depth == 0 { 8 * sample_type.bytes() as u32 } else { self.bit_depth };
        let bits = u8::try_from(bits).map_err(|_| wrong("bit_depth"))?;
        let signed = matches!(sample_type, SampleType::I8 | SampleType::I16 | SampleType::I32);
        let mut format =
            PixelFormat::new(self.width, self.height, count.into(), bits, signed, layout);
        if matches!(sample_type, SampleType::F16 | SampleType::F32) {
            format = format.floats();
        }
        if format.sample_type(0) != Some(sample_type) {
            return Err(wrong("bit_depth, for its sample_type,"));
        }
        let [Ok(across), Ok(down)] = self.chroma_subsampling.map(|step| u8::try_from(step.max(1)))
        else {
            return Err(wrong("chroma_subsampling"));
        };
        Ok((1..usize::from(count).min(3))
            .fold(format, |format, index| format.subsampled(index, [across, down])))
    }
}
