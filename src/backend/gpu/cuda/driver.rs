//! Loading the driver, its errors, and the one context per device that all callers share.

use std::cell::Cell;
use std::ffi::{CStr, c_char};
use std::marker::PhantomData;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use cudarc::driver::sys::{self, CUdevice_attribute as Attribute, CUresult};
use serde::{Deserialize, Serialize};

use super::kernels::Kernels;
use crate::error::{Error, ErrorKind, Phrase, Remedy, Result, Setting};

/// The version of the toolkit that made the embedded PTX.
const MIN_DRIVER_VERSION: i32 = 12040;
const MIN_COMPUTE_CAPABILITY: [u32; 2] = [7, 5];

/// Calls a driver function and names it in the error.
macro_rules! call {
    ($function:ident($($argument:expr),* $(,)?)) => {
        $crate::backend::gpu::cuda::driver::check(stringify!($function), cudarc::driver::sys::$function($($argument),*))
    };
}
pub(super) use call;

/// A GPU that the driver offers.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// The number by which options choose it.
    pub index: usize,
    /// The model.
    pub name: String,
    /// All of its memory, used or not.
    pub memory_bytes: u64,
    /// Its streaming multiprocessors.
    pub multiprocessors: u32,
    /// Major and minor. htscope needs 7.5 or later.
    pub compute_capability: [u32; 2],
}

/// A device's primary context with our kernels in it. It lasts as long as the process, because
/// starting it takes about half a second.
pub struct Device {
    pub info: DeviceInfo,
    /// Of each multiprocessor.
    pub shared_memory_bytes: u32,
    pub kernels: Kernels,
    context: Context,
    process: u32,
}

#[derive(Clone, Copy)]
struct Context(sys::CUcontext);

// SAFETY: a context may be made current on any number of threads.
unsafe impl Send for Context {}
// SAFETY: as for `Send`.
unsafe impl Sync for Context {}

/// Keeps a context current on this thread, and then puts the caller's own back.
pub struct Current {
    /// A wait has run out, so the call's later waits should not each take as long again.
    pub(super) gave_up: Cell<bool>,
    on_one_thread: PhantomData<*const ()>,
}

static STARTED: Mutex<Vec<&'static Device>> = Mutex::new(Vec::new());
/// The process that has started a device or is doing so, or 0. The child of a fork looks here
/// first, because a thread that it lacks may hold the lock of `STARTED`.
static STARTER: AtomicU32 = AtomicU32::new(0);

fn started() -> MutexGuard<'static, Vec<&'static Device>> {
    STARTED.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn has_started(index: usize) -> bool {
    let starter = STARTER.load(Ordering::SeqCst);
    starter != 0
        && starter == std::process::id()
        && started().iter().any(|device| device.info.index == index)
}

pub fn check(function: &str, result: CUresult) -> Result<()> {
    if result == CUresult::CUDA_SUCCESS {
        return Ok(());
    }
    let cause = format!("{function} failed with {}", describe(result));
    Err(match result {
        CUresult::CUDA_ERROR_OUT_OF_MEMORY => {
            let remedy = Remedy::new("free some GPU memory")
                .or(("lower ", Setting::Batch))
                .or(("lower ", Setting::MaxMemory))
                .or(use_the_cpu());
            Error::new(ErrorKind::Limit, cause, remedy)
        }
        _ => Error::new(
            ErrorKind::Cuda,
            cause,
            Remedy::new("check the GPU with nvidia-smi").or(use_the_cpu()),
        ),
    })
}

fn describe(result: CUresult) -> String {
    let mut name: *const c_char = std::ptr::null();
    // SAFETY: on success the driver points `name` at a static C string.
    unsafe {
        match sys::cuGetErrorName(result, &mut name) {
            CUresult::CUDA_SUCCESS => CStr::from_ptr(name).to_string_lossy().into_owned(),
            _ => format!("error {}", result as u32),
        }
    }
}

/// The alternative that ends most remedies for a GPU's failure.
pub fn use_the_cpu() -> Phrase {
    ("use ", Setting::Backend.choice("cpu")).into()
}

fn unavailable(cause: impl std::fmt::Display, remedy: impl Into<Remedy>) -> Error {
    Error::new(ErrorKind::CudaUnavailable, format!("CUDA is not available: {cause}"), remedy)
}

fn forked() -> Error {
    let remedy = "start worker processes by spawning, or start CUDA only after the fork";
    unavailable("it was started before this process was forked", remedy)
}

/// Starts the driver and counts its devices.
fn device_count() -> Result<usize> {
    // SAFETY: the library is there before any call, and the calls only write their arguments.
    unsafe {
        if !sys::is_culib_present() {
            let remedy = Remedy::new("install the NVIDIA driver").or(use_the_cpu());
            return Err(unavailable("the NVIDIA driver's library was not found", remedy));
        }
        let (result, mut count) = (sys::cuInit(0), 0);
        match result {
            CUresult::CUDA_SUCCESS => call!(cuDeviceGetCount(&mut count))?,
            // The driver's answer when the parent had started it, through whatever library.
            CUresult::CUDA_ERROR_NOT_INITIALIZED => return Err(forked()),
            _ => {}
        }
        if count == 0 {
            let remedy = Remedy::new("check nvidia-smi and CUDA_VISIBLE_DEVICES").or(use_the_cpu());
            return Err(unavailable(
                format!("the driver finds no GPU ({})", describe(result)),
                remedy,
            ));
        }
        Ok(count as usize)
    }
}

/// Lists the GPUs. The error says why there is none.
pub fn devices() -> Result<Vec<DeviceInfo>> {
    (0..device_count()?).map(|index| Ok(query(index)?.1)).collect()
}

fn attribute(device: sys::CUdevice, which: Attribute) -> Result<u32> {
    let mut value = 0;
    // SAFETY: the driver has started, and the call writes only the value.
    unsafe { call!(cuDeviceGetAttribute(&mut value, which, device)) }.map(|()| value as u32)
}

fn query(index: usize) -> Result<(sys::CUdevice, DeviceInfo)> {
    let (mut device, mut memory, mut name) = (0, 0, [0u8; 256]);
    // SAFETY: the driver has started, and each call writes only the place it is given.
    unsafe {
        call!(cuDeviceGet(&mut device, index as i32))?;
        call!(cuDeviceGetName(name.as_mut_ptr().cast(), name.len() as i32 - 1, device))?;
        call!(cuDeviceTotalMem_v2(&mut memory, device))?;
    }
    let attribute = |which| attribute(device, which);
    let info = DeviceInfo {
        index,
        name: CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned(),
        memory_bytes: memory as u64,
        multiprocessors: attribute(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
        compute_capability: [
            attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?,
            attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
        ],
    };
    Ok((device, info))
}

impl Device {
    pub fn get(index: usize) -> Result<&'static Self> {
        let process = std::process::id();
        if ![0, process].contains(&STARTER.load(Ordering::SeqCst)) {
            return Err(forked());
        }
        let mut started = started();
        if let Some(device) = started.iter().find(|device| device.info.index == index) {
            return Ok(device);
        }
        let before = STARTER.swap(process, Ordering::SeqCst);
        let device = Self::start(index).inspect_err(|_| STARTER.store(before, Ordering::SeqCst))?;
        let device = Box::leak(Box::new(device));
        started.push(device);
        Ok(device)
    }

    fn start(index: usize) -> Result<Self> {
        let count = device_count()?;
        if index >= count {
            let cause = format!("there is no device {index}, only {count} from 0 on");
            return Err(unavailable(
                cause,
                ("choose a ", Setting::Device, " that ", Setting::DeviceList, " lists"),
            ));
        }
        let (device, info) = query(index)?;
        let shared_memory_bytes =
            attribute(device, Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR)?;
        let (mut version, mut context) = (0, Context(std::ptr::null_mut()));
        // SAFETY: the call writes only `version`.
        unsafe { call!(cuDriverGetVersion(&mut version))? };
        if version < MIN_DRIVER_VERSION {
            let cause =
                format!("the driver supports only CUDA {}.{}", version / 1000, version % 1000 / 10);
            return Err(unavailable(
                cause,
                Remedy::new("update it to version 550 or later").or(use_the_cpu()),
            ));
        }
        if info.compute_capability < MIN_COMPUTE_CAPABILITY {
            let cause = format!("the {} is older than compute capability 7.5", info.name);
            return Err(unavailable(
                cause,
                Remedy::new(("choose a newer ", Setting::Device)).or(use_the_cpu()),
            ));
        }
        // SAFETY: `device` came from the driver.
        unsafe { call!(cuDevicePrimaryCtxRetain(&mut context.0, device))? };
        Ok(Self {
            info,
            shared_memory_bytes,
            kernels: Kernels::default(),
            context,
            process: std::process::id(),
        })
    }

    pub fn enter(&self) -> Result<Current> {
        if self.process != std::process::id() {
            return Err(forked());
        }
        self.context.enter()
    }

    /// Frees something of this context. If that fails, nothing more can be done about it.
    pub fn release(&self, free: impl FnOnce() -> CUresult) {
        if let Ok(_current) = self.enter() {
            free();
        }
    }
}

impl Context {
    fn enter(self) -> Result<Current> {
        // SAFETY: the context is retained.
        unsafe { call!(cuCtxPushCurrent_v2(self.0))? };
        Ok(Current { gave_up: Cell::new(false), on_one_thread: PhantomData })
    }
}

impl Drop for Current {
    fn drop(&mut self) {
        // SAFETY: this undoes the push on the same thread, since the guard cannot leave it.
        unsafe { sys::cuCtxPopCurrent_v2(&mut std::ptr::null_mut()) };
    }
}
