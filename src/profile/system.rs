//! What the operating system counts for a thread and for the process. Only Linux is asked.

use std::ops::{Add, Sub};

/// Processor time and page faults.
#[derive(Clone, Copy, Default, Debug)]
pub(super) struct Usage {
    pub cpu_ns: u64,
    pub page_faults: u64,
}

impl Add for Usage {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            cpu_ns: self.cpu_ns + other.cpu_ns,
            page_faults: self.page_faults + other.page_faults,
        }
    }
}

impl Sub for Usage {
    type Output = Self;

    /// Stops at 0, since the counts of a forked child start afresh.
    fn sub(self, other: Self) -> Self {
        Self {
            cpu_ns: self.cpu_ns.saturating_sub(other.cpu_ns),
            page_faults: self.page_faults.saturating_sub(other.page_faults),
        }
    }
}

#[cfg(target_os = "linux")]
pub(super) use linux::*;
#[cfg(not(target_os = "linux"))]
pub(super) use others::*;

#[cfg(target_os = "linux")]
mod linux {
    use std::mem::MaybeUninit;

    use super::Usage;

    pub fn thread_usage() -> Option<Usage> {
        usage(libc::CLOCK_THREAD_CPUTIME_ID, libc::RUSAGE_THREAD)
    }

    pub fn process_usage() -> Option<Usage> {
        usage(libc::CLOCK_PROCESS_CPUTIME_ID, libc::RUSAGE_SELF)
    }

    /// Not from `getrusage`, whose figure is at least that of the process which started this one.
    pub fn peak_resident_bytes() -> Option<u64> {
        let status = std::fs::read_to_string("/proc/self/status").ok()?;
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?;
        Some(peak.trim_end_matches("kB").trim().parse::<u64>().ok()? << 10)
    }

    /// The time comes from a clock, because `getrusage` can be a scheduler's tick behind.
    fn usage(clock: libc::clockid_t, who: libc::c_int) -> Option<Usage> {
        let (mut time, mut counts) = (MaybeUninit::uninit(), MaybeUninit::uninit());
        // SAFETY: each call is given room for its structure, which it fills if it returns 0.
        let (time, counts) = unsafe {
            if libc::clock_gettime(clock, time.as_mut_ptr()) != 0
                || libc::getrusage(who, counts.as_mut_ptr()) != 0
            {
                return None;
            }
            (time.assume_init(), counts.assume_init())
        };
        Some(Usage {
            cpu_ns: time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64,
            page_faults: counts.ru_minflt as u64 + counts.ru_majflt as u64,
        })
    }

    pub fn thread_id() -> Option<u64> {
        // SAFETY: the call takes no arguments. Before 2.30, glibc has no function for it.
        Some(unsafe { libc::syscall(libc::SYS_gettid) } as u64)
    }
}

#[cfg(not(target_os = "linux"))]
mod others {
    use super::Usage;

    pub fn thread_usage() -> Option<Usage> {
        None
    }

    pub fn process_usage() -> Option<Usage> {
        None
    }

    pub fn peak_resident_bytes() -> Option<u64> {
        None
    }

    pub fn thread_id() -> Option<u64> {
        None
    }
}
