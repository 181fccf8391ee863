//! The devices, and the one context on each that all callers share.

use std::cell::Cell;
use std::ffi::CStr;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use cudarc::driver::sys::{self, CUdevice_attribute as Attribute, CUresult};
use serde::{Deserialize, Serialize};

use super::allocations::Allocations;
use super::handles::Stream;
use super::kernels::Kernels;
use super::library::{self, Code, SUCCESS, call, describe};
use crate::backend::gpu::driver::Properties;
use crate::backend::use_the_cpu;
use crate::error::{Error, ErrorKind, Remedy, Result, Setting};

/// The version of the toolkit that made the embedded PTX.
const MIN_DRIVER_VERSION: i32 = 12040;
const MIN_COMPUTE_CAPABILITY: [u32; 2] = [7, 5];

/// A GPU that the driver offers.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// The number by which options choose it.
    pub index: usize,
    /// The model.
    pub name: String,
    /// As `nvidia-smi -L` prints it. Unlike the index, it is the same in every process, whatever
    /// `CUDA_VISIBLE_DEVICES` says.
    #[serde(default)]
    pub uuid: String,
    /// All of its memory, used or not.
    pub memory_bytes: u64,
    /// Its streaming multiprocessors.
    pub multiprocessors: u32,
    /// Major and minor. htscope needs 7.5 or later.
    pub compute_capability: [u32; 2],
}

/// A device's primary context with our kernels in it. It lasts as long as the process, because
/// starting it takes about half a second.
pub struct Context {
    pub properties: Properties,
    pub kernels: Kernels,
    pub allocations: Allocations,
    pub handle: sys::CUcontext,
    /// Idle streams for copies that the host waits for. Using the default stream could spoil another
    /// thread's graph capture, and on one shared stream each copy would queue behind the waits of the
    /// others.
    pub copy_streams: Mutex<Vec<Stream>>,
    process: u32,
}

// SAFETY: a context may be made current on any number of threads.
unsafe impl Send for Context {}
// SAFETY: as for `Send`.
unsafe impl Sync for Context {}

/// Keeps a context current on this thread, and the thread in the relaxed capture mode. In the
/// default mode, our allocations and queries would fail while any other thread captures a graph,
/// and make that capture fail too. Dropping it puts the caller's own context and mode back.
pub struct Current(Option<Replaced>);

struct Replaced {
    entered: *const Context,
    capture_mode: u32,
}

thread_local! {
    /// The context that a [`Current`] of this thread keeps current.
    static ENTERED: Cell<*const Context> = const { Cell::new(std::ptr::null()) };
}

static STARTED: Mutex<Vec<&'static Context>> = Mutex::new(Vec::new());
/// The ID of the process that has started a device or is doing so, or 0. The child of a fork checks
/// this before it locks `STARTED`, because a thread that exists only in the parent may hold that
/// lock.
static STARTER: AtomicU32 = AtomicU32::new(0);

fn started() -> MutexGuard<'static, Vec<&'static Context>> {
    STARTED.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn has_started(index: usize) -> bool {
    let starter = STARTER.load(Ordering::SeqCst);
    starter != 0
        && starter == std::process::id()
        && started().iter().any(|device| device.properties.index == index)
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
    const NOT_INITIALIZED: Code = CUresult::CUDA_ERROR_NOT_INITIALIZED as Code;
    let Some(code) = library::initialise() else {
        let remedy = Remedy::new("install the NVIDIA driver").or(use_the_cpu());
        return Err(unavailable("the NVIDIA driver's library was not found", remedy));
    };
    let mut count = 0;
    match code {
        // SAFETY: the call writes only the count.
        SUCCESS => unsafe { call!(cuDeviceGetCount(&mut count))? },
        // The driver answers this in the child of a fork if the parent had started CUDA, even through
        // another library.
        NOT_INITIALIZED => return Err(forked()),
        _ => {}
    }
    if count == 0 {
        let remedy = Remedy::new("check nvidia-smi and CUDA_VISIBLE_DEVICES").or(use_the_cpu());
        return Err(unavailable(format!("the driver finds no GPU ({})", describe(code)), remedy));
    }
    Ok(count as usize)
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
    let (mut device, mut memory, mut name, mut uuid) = (0, 0, [0u8; 256], [0; 16]);
    // SAFETY: the driver has started, and each call writes only the place it is given.
    unsafe {
        call!(cuDeviceGet(&mut device, index as i32))?;
        call!(cuDeviceGetName(name.as_mut_ptr().cast(), name.len() as i32 - 1, device))?;
        call!(cuDeviceGetUuid_v2(&mut uuid, device))?;
        call!(cuDeviceTotalMem_v2(&mut memory, device))?;
    }
    let attribute = |which| attribute(device, which);
    let info = DeviceInfo {
        index,
        name: CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned(),
        uuid: uuid_text(uuid),
        memory_bytes: memory as u64,
        multiprocessors: attribute(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
        compute_capability: [
            attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?,
            attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
        ],
    };
    Ok((device, info))
}

fn uuid_text(bytes: [u8; 16]) -> String {
    let digits = format!("{:032x}", u128::from_be_bytes(bytes));
    let groups = [0..8, 8..12, 12..16, 16..20, 20..32].map(|range| &digits[range]);
    format!("GPU-{}", groups.join("-"))
}

impl Context {
    pub fn get(index: usize) -> Result<&'static Self> {
        let process = std::process::id();
        if ![0, process].contains(&STARTER.load(Ordering::SeqCst)) {
            return Err(forked());
        }
        let mut started = started();
        if let Some(device) = started.iter().find(|device| device.properties.index == index) {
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
        let (mut version, mut context) = (0, std::ptr::null_mut());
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
        unsafe { call!(cuDevicePrimaryCtxRetain(&mut context, device))? };
        let DeviceInfo { memory_bytes, multiprocessors, .. } = info;
        Ok(Self {
            properties: Properties { index, memory_bytes, multiprocessors, shared_memory_bytes },
            kernels: Kernels::default(),
            allocations: Allocations::default(),
            handle: context,
            copy_streams: Mutex::default(),
            process: std::process::id(),
        })
    }

    pub fn enter(&self) -> Result<Current> {
        if std::ptr::eq(ENTERED.get(), self) {
            return Ok(Current(None));
        }
        if self.process != std::process::id() {
            return Err(forked());
        }
        let mut capture_mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED as u32;
        // SAFETY: the context is retained, and the second call writes only the mode.
        unsafe {
            call!(cuCtxPushCurrent_v2(self.handle))?;
            call!(cuThreadExchangeStreamCaptureMode(&mut capture_mode))
                .inspect_err(|_| _ = library::cuCtxPopCurrent_v2(&mut std::ptr::null_mut()))?;
        }
        Ok(Current(Some(Replaced { entered: ENTERED.replace(self), capture_mode })))
    }

    /// Runs `free` with this context current. Errors are ignored, since nothing could be done about
    /// them.
    pub fn release(&self, free: impl FnOnce() -> Code) {
        if let Ok(_current) = self.enter() {
            free();
        }
    }
}

impl Drop for Current {
    fn drop(&mut self) {
        let Some(Replaced { entered, capture_mode }) = &mut self.0 else { return };
        ENTERED.set(*entered);
        // SAFETY: this undoes `enter` on the same thread, since the guard cannot leave it.
        unsafe {
            library::cuThreadExchangeStreamCaptureMode(capture_mode);
            library::cuCtxPopCurrent_v2(&mut std::ptr::null_mut());
        }
    }
}
