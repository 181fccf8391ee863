//! CUPTI's activity records, through the library that `cupti_probe.cpp` is built into.

use std::ffi::CStr;

use libloading::Library;

use crate::Outcome;

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub struct Kind(u32);

impl Kind {
    pub const KERNEL: Self = Self(0);
    /// The start of an NVTX range.
    pub const RANGE: Self = Self(2);
}

/// A kernel, a copy or a range, with its times in nanoseconds.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Record {
    pub start: u64,
    pub end: u64,
    pub bytes: u64,
    /// CUPTI's correlation id of the driver call that submitted it.
    pub call: u32,
    pub kind: Kind,
    name: [u8; 64],
}

impl Record {
    pub fn name(&self) -> &str {
        CStr::from_bytes_until_nul(&self.name)
            .ok()
            .and_then(|name| name.to_str().ok())
            .unwrap_or("?")
    }

    /// Whether it is a kernel that does more than copy.
    pub fn is_dispatch(&self) -> bool {
        self.kind == Kind::KERNEL && !matches!(self.name(), "upload" | "download")
    }

    pub fn microseconds(&self) -> f64 {
        (self.end - self.start) as f64 / 1e3
    }
}

pub struct Cupti {
    stall: extern "C" fn(u32),
    take: unsafe extern "C" fn(&mut usize) -> *const Record,
}

impl Cupti {
    pub fn start(probe: &str) -> Outcome<Self> {
        // SAFETY: the types are those of the probe's functions, and it is never unloaded.
        unsafe {
            let library = Box::leak(Box::new(Library::new(probe)?));
            library.get::<extern "C" fn()>(b"probe_start")?();
            Ok(Self { stall: *library.get(b"probe_stall")?, take: *library.get(b"probe_take")? })
        }
    }

    /// From now on, the host pauses this long before each submission.
    pub fn stall(&self, microseconds: u32) {
        (self.stall)(microseconds);
    }

    /// The records of all that has run since the last call, sorted by submission and then by start.
    pub fn take(&self) -> Vec<Record> {
        let mut count = 0;
        // SAFETY: the probe gives `count` records, which last until it is asked again.
        let mut records: Vec<_> = unsafe {
            let first = (self.take)(&mut count);
            (0..count).map(|index| first.add(index).read()).collect()
        };
        records.sort_by_key(|record| (record.call, record.start));
        records
    }
}
