//! The embedded PTX and the kernels in it.

use std::ffi::CString;

use cudarc::driver::sys;

use super::driver::{Current, call};
use crate::error::Result;

const HT_DECODE: usize = 0;
const SYNTHESIS: usize = 1;

const MODULES: [&str; 2] = [
    concat!(include_str!("../../kernels/ptx/ht_decode.ptx"), "\0"),
    concat!(include_str!("../../kernels/ptx/synthesis.ptx"), "\0"),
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
    Idwt: "idwt" in SYNTHESIS, 128 threads;
    IdwtStore: "idwt_store" in SYNTHESIS, 128 threads;
    IdwtMctStore: "idwt_mct_store" in SYNTHESIS, 128 threads;
    Mct: "inverse_mct" in SYNTHESIS, 128 threads;
    Store: "store" in SYNTHESIS, 128 threads;
}

impl Kernel {
    pub fn name(self) -> &'static str {
        TABLE[self as usize].0
    }

    pub fn threads(self) -> u32 {
        TABLE[self as usize].2
    }
}

/// The kernels, loaded into a context for good.
pub struct Kernels(Vec<sys::CUfunction>);

// SAFETY: function handles are never changed, and may be launched from any thread.
unsafe impl Send for Kernels {}
// SAFETY: as for `Send`.
unsafe impl Sync for Kernels {}

impl Kernels {
    pub fn load(_: &Current) -> Result<Self> {
        let mut modules = [std::ptr::null_mut(); MODULES.len()];
        for (module, ptx) in modules.iter_mut().zip(MODULES) {
            // SAFETY: the PTX ends with a NUL.
            unsafe { call!(cuModuleLoadData(module, ptx.as_ptr().cast()))? };
        }
        let find = |&(name, module, _): &(&str, usize, u32)| {
            let (mut function, name) =
                (std::ptr::null_mut(), CString::new(name).unwrap_or_default());
            // SAFETY: the module is loaded and the name is a C string.
            unsafe { call!(cuModuleGetFunction(&mut function, modules[module], name.as_ptr())) }
                .map(|()| function)
        };
        TABLE.iter().map(find).collect::<Result<_>>().map(Self)
    }

    pub fn function(&self, kernel: Kernel) -> sys::CUfunction {
        self.0[kernel as usize]
    }
}
