//! The embedded PTX and the kernels in it.

use std::ffi::CString;
use std::ptr::null_mut;
use std::sync::{Mutex, PoisonError};

use cudarc::driver::sys;

use super::driver::{Current, call};
use crate::error::Result;

pub const WARP: u32 = 32;

/// A kernel's parameter: the address of its stamps, or 0, and then its own struct.
pub type Params = [u64; 9];

const HT_DECODE: usize = 0;
const SYNTHESIS: usize = 1;
const HT_ENCODE: usize = 2;
const ANALYSIS: usize = 3;

const MODULES: [&str; 4] = [
    concat!(include_str!("../../../../kernels/ptx/ht_decode.ptx"), "\0"),
    concat!(include_str!("../../../../kernels/ptx/synthesis.ptx"), "\0"),
    concat!(include_str!("../../../../kernels/ptx/ht_encode.ptx"), "\0"),
    concat!(include_str!("../../../../kernels/ptx/analysis.ptx"), "\0"),
];

macro_rules! kernels {
    ($($variant:ident: $name:literal in $module:ident, $threads:literal threads;)*) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq)]
        pub enum Kernel { $($variant),* }

        /// Each kernel's name, module and threads per thread block.
        const TABLE: &[(&str, usize, u32)] = &[$(($name, $module, $threads)),*];
    };
}

kernels! {
    DecodeQuads: "ht_decode_quads" in HT_DECODE, 64 threads;
    DecodeSamples: "ht_decode_samples" in HT_DECODE, 128 threads;
    Dequantise: "dequantise" in HT_DECODE, 128 threads;
    Idwt: "idwt" in SYNTHESIS, 128 threads;
    IdwtStore: "idwt_store" in SYNTHESIS, 128 threads;
    IdwtMctStore: "idwt_mct_store" in SYNTHESIS, 128 threads;
    InverseMct: "inverse_mct" in SYNTHESIS, 128 threads;
    Store: "store" in SYNTHESIS, 128 threads;
    Load: "load" in ANALYSIS, 128 threads;
    ForwardMct: "forward_mct" in ANALYSIS, 128 threads;
    LoadMctDwt: "load_mct_dwt" in ANALYSIS, 128 threads;
    LoadDwt: "load_dwt" in ANALYSIS, 128 threads;
    Dwt: "dwt" in ANALYSIS, 128 threads;
    Quantise: "quantise" in HT_ENCODE, 128 threads;
    CountQuads: "count_quads" in HT_ENCODE, 128 threads;
    EncodeBlocks: "ht_encode" in HT_ENCODE, 128 threads;
    GatherBlocks: "gather_blocks" in HT_ENCODE, 128 threads;
}

impl Kernel {
    pub fn name(self) -> &'static str {
        TABLE[self as usize].0
    }

    pub fn threads(self) -> u32 {
        TABLE[self as usize].2
    }
}

/// A context's kernels. A module is loaded, for good, when one of its kernels is first needed.
#[derive(Default)]
pub struct Kernels(Mutex<Loaded>);

#[derive(Default)]
struct Loaded {
    modules: [Option<sys::CUmodule>; MODULES.len()],
    functions: [Option<sys::CUfunction>; TABLE.len()],
}

// SAFETY: the handles may be used from any thread.
unsafe impl Send for Loaded {}

impl Kernels {
    pub fn function(&self, kernel: Kernel, _: &Current) -> Result<sys::CUfunction> {
        let mut loaded = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(function) = loaded.functions[kernel as usize] {
            return Ok(function);
        }
        let (name, index, _) = TABLE[kernel as usize];
        let (mut module, mut function) = (loaded.modules[index].unwrap_or(null_mut()), null_mut());
        // SAFETY: the PTX and the name end with a NUL.
        unsafe {
            if module.is_null() {
                call!(cuModuleLoadData(&mut module, MODULES[index].as_ptr().cast()))?;
                loaded.modules[index] = Some(module);
            }
            let name = CString::new(name).unwrap_or_default();
            call!(cuModuleGetFunction(&mut function, module, name.as_ptr()))?;
        }
        Ok(*loaded.functions[kernel as usize].insert(function))
    }
}
