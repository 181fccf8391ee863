//! Finds the driver's library, and calls the functions in it.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::path::PathBuf;
use std::sync::OnceLock;

use cudarc::driver::sys::{
    CUDA_KERNEL_NODE_PARAMS, CUDA_MEMCPY3D, CUcontext, CUdevice, CUdevice_attribute, CUdeviceptr,
    CUevent, CUfunction, CUgraph, CUgraphExec, CUgraphNode, CUmodule, CUpointer_attribute,
    CUresult, CUstream,
};
use libloading::Library;

use crate::backend::use_the_cpu;
use crate::error::{Error, ErrorKind, Remedy, Result, Setting};

/// A `CUresult` as an integer. An enum would lack the codes that newer drivers add.
pub type Code = c_uint;

pub const SUCCESS: Code = CUresult::CUDA_SUCCESS as Code;
pub const NOT_READY: Code = CUresult::CUDA_ERROR_NOT_READY as Code;
const OUT_OF_MEMORY: Code = CUresult::CUDA_ERROR_OUT_OF_MEMORY as Code;
const STUB_LIBRARY: Code = CUresult::CUDA_ERROR_STUB_LIBRARY as Code;
/// Stubs from before CUDA 11.1 answer every call with -1.
const OLD_STUB_LIBRARY: Code = Code::MAX;

/// The library's names, in the order in which they are tried. The real driver has the versioned name.
/// The unversioned one is often a toolkit's stub, made for linking.
const NAMES: &[&str] =
    if cfg!(windows) { &["nvcuda.dll"] } else { &["libcuda.so.1", "libcuda.so"] };
/// Where the driver is looked for if a stub has been given the versioned name too.
const USUAL_FOLDERS: [&str; 6] = [
    "/usr/lib/x86_64-linux-gnu",
    "/usr/lib/aarch64-linux-gnu",
    "/usr/lib64",
    "/usr/lib",
    "/usr/local/nvidia/lib64",
    "/usr/lib/wsl/lib",
];

static DRIVER: OnceLock<Functions> = OnceLock::new();

macro_rules! functions {
    ($($name:ident($($argument:ident: $kind:ty),*);)*) => {
        #[allow(non_snake_case)]
        struct Functions {
            $($name: Option<unsafe extern "C" fn($($kind),*) -> Code>,)*
        }

        impl Functions {
            /// # Safety
            /// The library must be a CUDA driver, and stay loaded while they are used.
            unsafe fn of(library: &Library) -> Self {
                // SAFETY: these are the functions' types in `cuda.h`.
                unsafe { Self { $($name: library.get(stringify!($name)).ok().map(|it| *it),)* } }
            }
        }

        $(
            /// # Safety
            /// As NVIDIA documents it.
            #[allow(non_snake_case, clippy::too_many_arguments)]
            pub unsafe fn $name($($argument: $kind),*) -> Code {
                match DRIVER.get().and_then(|driver| driver.$name) {
                    // SAFETY: the caller vouches for the arguments.
                    Some(function) => unsafe { function($($argument),*) },
                    None => CUresult::CUDA_ERROR_NOT_FOUND as Code,
                }
            }
        )*
    };
}

functions! {
    cuInit(flags: c_uint);
    cuGetErrorName(code: Code, name: *mut *const c_char);
    cuDriverGetVersion(version: *mut c_int);
    cuDeviceGetCount(count: *mut c_int);
    cuDeviceGet(device: *mut CUdevice, index: c_int);
    cuDeviceGetName(name: *mut c_char, length: c_int, device: CUdevice);
    cuDeviceGetUuid_v2(uuid: *mut [u8; 16], device: CUdevice);
    cuDeviceTotalMem_v2(bytes: *mut usize, device: CUdevice);
    cuDeviceGetAttribute(value: *mut c_int, which: CUdevice_attribute, device: CUdevice);
    cuDevicePrimaryCtxRetain(context: *mut CUcontext, device: CUdevice);
    cuCtxPushCurrent_v2(context: CUcontext);
    cuCtxPopCurrent_v2(context: *mut CUcontext);
    cuThreadExchangeStreamCaptureMode(mode: *mut c_uint);
    cuProfilerStart();
    cuProfilerStop();
    cuModuleLoadData(module: *mut CUmodule, image: *const c_void);
    cuModuleGetFunction(function: *mut CUfunction, module: CUmodule, name: *const c_char);
    cuMemAlloc_v2(address: *mut CUdeviceptr, bytes: usize);
    cuMemFree_v2(address: CUdeviceptr);
    cuMemHostAlloc(start: *mut *mut c_void, bytes: usize, flags: c_uint);
    cuMemFreeHost(start: *mut c_void);
    cuPointerGetAttributes(
        count: c_uint, which: *const CUpointer_attribute, values: *const *mut c_void, at: CUdeviceptr
    );
    cuMemcpyHtoDAsync_v2(to: CUdeviceptr, from: *const c_void, bytes: usize, stream: CUstream);
    cuMemcpyDtoHAsync_v2(to: *mut c_void, from: CUdeviceptr, bytes: usize, stream: CUstream);
    cuMemcpyDtoDAsync_v2(to: CUdeviceptr, from: CUdeviceptr, bytes: usize, stream: CUstream);
    cuMemsetD8Async(address: CUdeviceptr, value: u8, bytes: usize, stream: CUstream);
    cuLaunchKernel(
        function: CUfunction, grid_x: c_uint, grid_y: c_uint, grid_z: c_uint, block_x: c_uint,
        block_y: c_uint, block_z: c_uint, shared_bytes: c_uint, stream: CUstream,
        parameters: *mut *mut c_void, extra: *mut *mut c_void
    );
    cuStreamCreate(stream: *mut CUstream, flags: c_uint);
    cuStreamDestroy_v2(stream: CUstream);
    cuStreamQuery(stream: CUstream);
    cuStreamSynchronize(stream: CUstream);
    cuStreamWaitEvent(stream: CUstream, event: CUevent, flags: c_uint);
    cuStreamIsCapturing(stream: CUstream, status: *mut c_uint);
    cuEventCreate(event: *mut CUevent, flags: c_uint);
    cuEventDestroy_v2(event: CUevent);
    cuEventRecord(event: CUevent, stream: CUstream);
    cuEventQuery(event: CUevent);
    cuEventElapsedTime(milliseconds: *mut f32, start: CUevent, end: CUevent);
    cuEventElapsedTime_v2(milliseconds: *mut f32, start: CUevent, end: CUevent);
    cuGraphCreate(graph: *mut CUgraph, flags: c_uint);
    cuGraphDestroy(graph: CUgraph);
    cuGraphAddKernelNode_v2(
        node: *mut CUgraphNode, graph: CUgraph, after: *const CUgraphNode, after_count: usize,
        parameters: *const CUDA_KERNEL_NODE_PARAMS
    );
    cuGraphAddMemcpyNode(
        node: *mut CUgraphNode, graph: CUgraph, after: *const CUgraphNode, after_count: usize,
        parameters: *const CUDA_MEMCPY3D, context: CUcontext
    );
    cuGraphAddEventRecordNode(
        node: *mut CUgraphNode, graph: CUgraph, after: *const CUgraphNode, after_count: usize,
        event: CUevent
    );
    cuGraphInstantiateWithFlags(executable: *mut CUgraphExec, graph: CUgraph, flags: u64);
    cuGraphExecKernelNodeSetParams_v2(
        executable: CUgraphExec, node: CUgraphNode, parameters: *const CUDA_KERNEL_NODE_PARAMS
    );
    cuGraphExecMemcpyNodeSetParams(
        executable: CUgraphExec, node: CUgraphNode, parameters: *const CUDA_MEMCPY3D,
        context: CUcontext
    );
    cuGraphExecDestroy(executable: CUgraphExec);
    cuGraphLaunch(executable: CUgraphExec, stream: CUstream);
}

/// Calls a driver function and names it in the error.
macro_rules! call {
    ($function:ident($($argument:expr),* $(,)?)) => {{
        use $crate::backend::gpu::cuda::library;
        library::check(stringify!($function), library::$function($($argument),*))
    }};
}
pub(super) use call;

/// Loads the driver if needed, and returns the result of `cuInit`. `None` if there is no driver.
pub fn initialise() -> Option<Code> {
    if DRIVER.get().is_some() {
        // SAFETY: it takes no pointer.
        return Some(unsafe { cuInit(0) });
    }
    let searched = std::env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let folders = std::env::split_paths(&searched).chain(USUAL_FOLDERS.map(PathBuf::from));
    let in_folders = folders
        .filter(|folder| folder.is_absolute())
        .flat_map(|folder| NAMES.iter().map(move |name| folder.join(name)));
    NAMES.iter().map(PathBuf::from).chain(in_folders).find_map(|path| {
        // SAFETY: a library of this name is the driver or a stub of it. The driver stays loaded.
        unsafe {
            let library = Library::new(path).ok()?;
            let functions = Functions::of(&library);
            let code = functions.cuInit?(0);
            (![STUB_LIBRARY, OLD_STUB_LIBRARY].contains(&code)).then(|| {
                std::mem::forget(library);
                DRIVER.get_or_init(|| functions);
                code
            })
        }
    })
}

/// Whether the driver has `cuEventElapsedTime_v2`, as those for CUDA 12.8 and later do. The older
/// call spends microseconds on looking for errors.
pub fn has_quick_elapsed_time() -> bool {
    DRIVER.get().is_some_and(|driver| driver.cuEventElapsedTime_v2.is_some())
}

pub fn check(function: &str, result: Code) -> Result<()> {
    if result == SUCCESS {
        return Ok(());
    }
    let cause = format!("{function} failed with {}", describe(result));
    Err(match result {
        OUT_OF_MEMORY => {
            let remedy = Remedy::new("free some GPU memory")
                .or(("lower ", Setting::Batch))
                .or(("lower ", Setting::MaxMemory))
                .or(use_the_cpu());
            Error::out_of_memory(cause, remedy)
        }
        _ => Error::new(
            ErrorKind::Cuda,
            cause,
            Remedy::new("check the GPU with nvidia-smi").or(use_the_cpu()),
        ),
    })
}

pub fn describe(result: Code) -> String {
    let mut name: *const c_char = std::ptr::null();
    // SAFETY: on success the driver points `name` at a static C string.
    unsafe {
        match cuGetErrorName(result, &mut name) {
            SUCCESS => CStr::from_ptr(name).to_string_lossy().into_owned(),
            _ => format!("error {result}"),
        }
    }
}
