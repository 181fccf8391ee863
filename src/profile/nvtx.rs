//! NVTX ranges, for Nsight and other tools that name a library in `NVTX_INJECTION64_PATH`.
//!
//! NVTX is a C header with no library behind it. This is its handshake with a tool, so that
//! building the crate needs no C compiler: the tool fills tables of function pointers that we own.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::marker::PhantomData;
use std::ptr::{from_ref, null, null_mut};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicPtr, Ordering};

const VERSION: u32 = 3;
const CALLBACKS_TABLE: u32 = 1;
const VERSION_TABLE: u32 = 3;
/// The number of function slots in each NVTX module, including the unused first slot. The modules are:
/// none, core, CUDA, OpenCL, CUDA runtime, core 2 and synchronisation. Tools expect all of them.
const MODULE_SLOTS: [usize; 7] = [0, 16, 9, 15, 7, 16, 7];
const CORE: usize = 1;
const RANGE_PUSH_A: usize = 9;
const RANGE_POP: usize = 11;

type Slot = AtomicPtr<c_void>;
type Push = unsafe extern "system" fn(*const c_char) -> c_int;
type Pop = unsafe extern "system" fn() -> c_int;
type Initialise = unsafe extern "system" fn(extern "system" fn(u32) -> *const c_void) -> c_int;

#[repr(C)]
struct Callbacks {
    size: usize,
    module_table: unsafe extern "system" fn(c_uint, *mut *const *const Slot, *mut c_uint) -> c_int,
}

#[repr(C)]
struct VersionInfo {
    size: usize,
    version: u32,
    reserved: u32,
    set_tool_version: extern "system" fn(u32),
}

static SLOTS: [[Slot; 16]; MODULE_SLOTS.len()] =
    [const { [const { Slot::new(null_mut()) }; 16] }; MODULE_SLOTS.len()];
static TOOL: LazyLock<Option<(Push, Pop)>> = LazyLock::new(attach);

/// A range on this thread, until it is dropped.
pub struct Range(Pop, PhantomData<*const ()>);

#[inline]
pub fn is_attached() -> bool {
    TOOL.is_some()
}

impl Range {
    pub fn push(name: &CStr) -> Option<Self> {
        let (push, pop) = (*TOOL)?;
        // SAFETY: the tool gave the function for this use, and copies the name.
        unsafe { push(name.as_ptr()) };
        Some(Self(pop, PhantomData))
    }
}

impl Drop for Range {
    fn drop(&mut self) {
        // SAFETY: this ends the range on the thread that began it, which the guard cannot leave.
        unsafe { self.0() };
    }
}

/// As in NVTX itself, a tool that cannot be loaded is ignored, and one that can is never unloaded.
fn attach() -> Option<(Push, Pop)> {
    let path = std::env::var_os("NVTX_INJECTION64_PATH").filter(|path| !path.is_empty())?;
    // SAFETY: the user named the library as an NVTX tool, and the types are those of nvtxTypes.h.
    unsafe {
        let library = Box::leak(Box::new(libloading::Library::new(path).ok()?));
        let initialise = library.get::<Initialise>(b"InitializeInjectionNvtx2").ok()?;
        if initialise(export_table) == 0 {
            return None;
        }
        let function = |slot: usize| SLOTS[CORE][slot].load(Ordering::Acquire);
        let push = std::mem::transmute::<*mut c_void, Option<Push>>(function(RANGE_PUSH_A));
        push.zip(std::mem::transmute::<*mut c_void, Option<Pop>>(function(RANGE_POP)))
    }
}

extern "system" fn export_table(id: u32) -> *const c_void {
    extern "system" fn set_tool_version(_: u32) {}
    static CALLBACKS: Callbacks = Callbacks { size: size_of::<Callbacks>(), module_table };
    static VERSION_INFO: VersionInfo = VersionInfo {
        size: size_of::<VersionInfo>(),
        version: VERSION,
        reserved: 0,
        set_tool_version,
    };
    match id {
        CALLBACKS_TABLE => from_ref(&CALLBACKS).cast(),
        VERSION_TABLE => from_ref(&VERSION_INFO).cast(),
        _ => null(),
    }
}

/// Gives the tool the addresses of a module's slots, with a null at either end.
///
/// # Safety
/// `table` and `size` must each be null or writable.
unsafe extern "system" fn module_table(
    module: c_uint,
    table: *mut *const *const Slot,
    size: *mut c_uint,
) -> c_int {
    let Some(&count @ 1..) = MODULE_SLOTS.get(module as usize) else { return 0 };
    let slots = SLOTS[module as usize][1..count].iter().map(from_ref);
    // SAFETY: the caller vouches for the places. The addresses are leaked, as a tool may keep them.
    unsafe {
        if let Some(table) = table.as_mut() {
            *table =
                Vec::from_iter([null()].into_iter().chain(slots).chain([null()])).leak().as_ptr();
        }
        if let Some(size) = size.as_mut() {
            *size = count as c_uint;
        }
    }
    1
}
