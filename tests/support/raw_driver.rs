//! Direct calls of the CUDA driver, for tests that play another library or test the simulator.

pub const BLOCKING: u32 = 0;
pub const NON_BLOCKING: u32 = 1;

/// Calls a driver function, and gives its result code.
macro_rules! call {
    ($function:ident($($argument:expr),*)) => {
        // SAFETY: the simulator checks handles and device addresses, and a test passes only host
        // pointers that stay valid until the work has run.
        unsafe { cudarc::driver::sys::$function($($argument),*) }
    };
}

/// Calls a driver function that must succeed.
macro_rules! ok {
    ($function:ident($($argument:expr),*)) => {
        $crate::raw::call!($function($($argument),*)).result().expect(stringify!($function))
    };
}

/// Calls a driver function that must succeed, and gives the value that it writes through its first
/// parameter. That parameter is left out of the arguments.
macro_rules! make {
    ($function:ident($($argument:expr),*)) => {{
        let mut made = Default::default();
        $crate::raw::ok!($function(&mut made $(, $argument)*));
        made
    }};
}

pub(crate) use {call, make, ok};

/// A device's primary context, current on this thread until it is dropped.
pub struct Context {
    pub handle: cudarc::driver::sys::CUcontext,
    ordinal: i32,
}

impl Context {
    pub fn enter(ordinal: i32) -> Self {
        ok!(cuInit(0));
        let handle = make!(cuDevicePrimaryCtxRetain(ordinal));
        ok!(cuCtxPushCurrent_v2(handle));
        Self { handle, ordinal }
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        ok!(cuCtxPopCurrent_v2(std::ptr::null_mut()));
        ok!(cuDevicePrimaryCtxRelease_v2(self.ordinal));
    }
}
