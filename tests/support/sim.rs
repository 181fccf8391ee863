//! Faults and counters of the CUDA simulator. `docs/simulator.md` lists their names.

use std::ffi::{CString, c_char};
use std::sync::{Mutex, MutexGuard, PoisonError};

const OBJECTS: [&str; 9] = [
    "live_device_allocations",
    "live_pinned_allocations",
    "live_registrations",
    "live_events",
    "live_streams",
    "live_graphs",
    "live_graph_execs",
    "live_modules",
    "live_contexts",
];

/// Exclusive use of the simulator. Faults and counters belong to the whole process, so in a test file
/// that uses them, every test that touches CUDA must hold a `Sim`. Dropping it clears the faults.
pub struct Sim {
    _turn: MutexGuard<'static, ()>,
}

impl Sim {
    /// Outside `scripts/with-cuda-sim`, says that the test is skipped and gives `None`.
    pub fn acquire() -> Option<Self> {
        static TURN: Mutex<()> = Mutex::new(());
        if std::env::var_os("HTSCOPE_CUDA_SIM").is_none() {
            let thread = std::thread::current();
            let test = thread.name().unwrap_or("a test");
            let notice = format!("skipped {test}: it needs scripts/with-cuda-sim\n");
            // Not `eprintln!`, which the harness hides when a test passes.
            std::io::Write::write_all(&mut std::io::stderr(), notice.as_bytes()).unwrap();
            return None;
        }
        Some(Self { _turn: TURN.lock().unwrap_or_else(PoisonError::into_inner) })
    }

    /// Arms faults such as `cuMemAlloc_v2:3:2`, `kernel:1`, `backwards:1`, `delay:50` or `hang@1`.
    pub fn inject(&self, faults: &str) {
        let list = CString::new(faults).unwrap();
        // SAFETY: the type is that of the function in faults.cpp, which only reads the string.
        let understood = unsafe {
            symbol::<unsafe extern "C" fn(*const c_char) -> bool>("htscope_sim_inject")(
                list.as_ptr(),
            )
        };
        assert!(understood, "malformed faults: {faults}");
    }

    pub fn clear_faults(&self) {
        // SAFETY: the type is that of the function in faults.cpp.
        unsafe { symbol::<unsafe extern "C" fn()>("htscope_sim_clear_faults")() }
    }

    /// A counter such as `kernel_launches`, or the number of calls of a driver function.
    pub fn counter(&self, name: &str) -> u64 {
        Self::read_counter(name)
    }

    /// Like [`counter`](Self::counter), for a callback that runs while its test holds the `Sim`.
    pub fn read_counter(name: &str) -> u64 {
        let text = CString::new(name).unwrap();
        // SAFETY: the type is that of the function in faults.cpp, which only reads the string.
        let count = unsafe {
            symbol::<unsafe extern "C" fn(*const c_char) -> i64>("htscope_sim_counter")(
                text.as_ptr(),
            )
        };
        u64::try_from(count).unwrap_or_else(|_| panic!("no counter is named {name}"))
    }

    /// The count of each kind of object that can leak. Compare the counts before and after the work.
    pub fn live_objects(&self) -> [(&'static str, u64); 9] {
        OBJECTS.map(|name| (name, self.counter(name)))
    }
}

impl Drop for Sim {
    fn drop(&mut self) {
        self.clear_faults();
    }
}

/// # Safety
/// `F` must be the type of the simulator's function `name`.
unsafe fn symbol<F: Copy>(name: &str) -> F {
    // SAFETY: the caller vouches for the type, and cudarc never unloads the library.
    unsafe { *cudarc::driver::sys::culib().get::<F>(name.as_bytes()).unwrap() }
}
