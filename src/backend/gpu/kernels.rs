//! The kernels that a driver has to offer.

pub const WARP: u32 = 32;

/// A kernel's parameter: the address to write its start and end times to, or 0, followed by the
/// kernel's own struct.
pub type Params = [u64; 10];

/// Kernels that are compiled together.
#[derive(Debug, Clone, Copy)]
pub enum Module {
    HtDecode,
    Synthesis,
    HtEncode,
    Analysis,
    ClassicDecode,
    Regroup,
    Copy,
    HtLongDecode,
    HtLongEncode,
    Deep,
}

macro_rules! kernels {
    ($($variant:ident: $name:literal in $module:ident, $threads:literal threads;)*) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub enum Kernel { $($variant),* }

        /// Each kernel's name, module and threads per thread block.
        const TABLE: &[(&str, Module, u32)] = &[$(($name, Module::$module, $threads)),*];
    };
}

kernels! {
    DecodeQuads: "ht_decode_quads" in HtDecode, 64 threads;
    DecodeSamples: "ht_decode_samples" in HtDecode, 128 threads;
    RefineSamples: "ht_refine_samples" in HtDecode, 128 threads;
    Dequantise: "dequantise" in HtDecode, 128 threads;
    ClassicPasses: "classic_passes" in ClassicDecode, 64 threads;
    ClassicSamples: "classic_samples" in ClassicDecode, 256 threads;
    Idwt: "idwt" in Synthesis, 128 threads;
    IdwtStore: "idwt_store" in Synthesis, 128 threads;
    IdwtMctStore: "idwt_mct_store" in Synthesis, 128 threads;
    InverseMct: "inverse_mct" in Synthesis, 128 threads;
    Store: "store" in Synthesis, 128 threads;
    Load: "load" in Analysis, 128 threads;
    ForwardMct: "forward_mct" in Analysis, 128 threads;
    LoadMctDwt: "load_mct_dwt" in Analysis, 128 threads;
    LoadDwt: "load_dwt" in Analysis, 128 threads;
    Dwt: "dwt" in Analysis, 128 threads;
    Quantise: "quantise" in HtEncode, 128 threads;
    CountQuads: "count_quads" in HtEncode, 128 threads;
    EncodeBlocks: "ht_encode" in HtEncode, 128 threads;
    EncodeRefined: "ht_encode_refined" in HtEncode, 128 threads;
    Regroup: "regroup_blocks" in Regroup, 128 threads;
    GatherBlocks: "gather_blocks" in HtEncode, 128 threads;
    DecodeLongQuads: "ht_decode_long_quads" in HtLongDecode, 64 threads;
    DecodeLongSamples: "ht_decode_long_samples" in HtLongDecode, 128 threads;
    EncodeLong: "ht_encode_long" in HtLongEncode, 128 threads;
    IdwtLong: "idwt_long" in Deep, 128 threads;
    InverseMctLong: "inverse_mct_long" in Deep, 128 threads;
    StoreDeep: "store_deep" in Deep, 128 threads;
    LoadDeep: "load_deep" in Deep, 128 threads;
    ForwardMctLong: "forward_mct_long" in Deep, 128 threads;
    DwtLong: "dwt_long" in Deep, 128 threads;
    Upload: "upload" in Copy, 256 threads;
    Download: "download" in Copy, 256 threads;
}

impl Kernel {
    pub const COUNT: usize = TABLE.len();

    pub fn name(self) -> &'static str {
        TABLE[self as usize].0
    }

    pub fn module(self) -> Module {
        TABLE[self as usize].1
    }

    pub fn threads(self) -> u32 {
        TABLE[self as usize].2
    }
}
