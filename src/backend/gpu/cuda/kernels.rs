//! The embedded PTX and the kernels in it.

use std::ffi::CString;
use std::ptr::null_mut;
use std::sync::{Mutex, PoisonError};

use cudarc::driver::sys;

use super::context::Current;
use super::library::call;
use crate::backend::gpu::kernels::Kernel;
use crate::error::Result;

/// The PTX of each [`Module`](crate::backend::gpu::kernels::Module), in the order of that enum.
const MODULES: [&str; 10] = [
    concat!(include_str!("../../../../kernels/ptx/ht_decode.ptx"), "\0"),
    concat!(include_str!("../../../../kernels/ptx/synthesis.ptx"), "\0"),
    concat!(include_str!("../../../../kernels/ptx/ht_encode.ptx"), "\0"),
    concat!(include_str!("../../../../kernels/ptx/analysis.ptx"), "\0"),
    concat!(include_str!("../../../../kernels/ptx/classic_decode.ptx"), "\0"),
    concat!(include_str!("../../../../kernels/ptx/regroup.ptx"), "\0"),
    concat!(include_str!("../../../../kernels/ptx/copy.ptx"), "\0"),
    concat!(include_str!("../../../../kernels/ptx/ht_long_decode.ptx"), "\0"),
    concat!(include_str!("../../../../kernels/ptx/ht_long_encode.ptx"), "\0"),
    concat!(include_str!("../../../../kernels/ptx/deep.ptx"), "\0"),
];

/// A context's kernels. A module is loaded when one of its kernels is first needed, and is never
/// unloaded.
#[derive(Default)]
pub struct Kernels(Mutex<Loaded>);

struct Loaded {
    modules: [Option<sys::CUmodule>; MODULES.len()],
    functions: [Option<sys::CUfunction>; Kernel::COUNT],
}

impl Default for Loaded {
    fn default() -> Self {
        Self { modules: Default::default(), functions: [None; Kernel::COUNT] }
    }
}

// SAFETY: the handles may be used from any thread.
unsafe impl Send for Loaded {}

impl Kernels {
    pub fn function(&self, kernel: Kernel, _: &Current) -> Result<sys::CUfunction> {
        let mut loaded = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(function) = loaded.functions[kernel as usize] {
            return Ok(function);
        }
        let (name, index) = (kernel.name(), kernel.module() as usize);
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
