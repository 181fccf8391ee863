//! What the operating system counts for a thread and for the process. This is implemented only for
//! Linux.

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
    use std::cell::Cell;
    use std::mem::MaybeUninit;
    use std::time::{Duration, Instant};

    use super::Usage;
    use crate::profile::timeline::nanos;

    /// How long a reading is extrapolated from. This bounds the error from time that interrupts or a
    /// hypervisor take without a context switch.
    const READING_LIFETIME: Duration = Duration::from_millis(10);

    /// A reading of a thread's processor clock.
    #[derive(Clone, Copy)]
    struct Reading {
        cpu_ns: u64,
        at: Instant,
        context_switches: u64,
    }

    thread_local! {
        static LAST_READING: Cell<Option<Reading>> = const { Cell::new(None) };
    }

    /// Reading a thread's clock is slow, and on a busy machine often gets the thread preempted. While a
    /// thread has not been switched out, its processor time advances with the wall clock, so the last
    /// reading is extrapolated instead.
    pub fn thread_usage() -> Option<Usage> {
        let (counts, now) = (counts(libc::RUSAGE_THREAD)?, Instant::now());
        let context_switches = counts.ru_nvcsw as u64 + counts.ru_nivcsw as u64;
        let cpu_ns = match LAST_READING.get() {
            Some(last)
                if last.context_switches == context_switches
                    && now - last.at < READING_LIFETIME =>
            {
                last.cpu_ns + nanos(now - last.at)
            }
            _ => {
                let cpu_ns = clock_ns(libc::CLOCK_THREAD_CPUTIME_ID)?;
                LAST_READING.set(Some(Reading { cpu_ns, at: Instant::now(), context_switches }));
                cpu_ns
            }
        };
        Some(Usage { cpu_ns, page_faults: page_faults(&counts) })
    }

    pub fn process_usage() -> Option<Usage> {
        let cpu_ns = clock_ns(libc::CLOCK_PROCESS_CPUTIME_ID)?;
        Some(Usage { cpu_ns, page_faults: page_faults(&counts(libc::RUSAGE_SELF)?) })
    }

    /// Reads `/proc`, because the figure from `getrusage` is never less than that of the parent
    /// process.
    pub fn peak_resident_bytes() -> Option<u64> {
        let status = std::fs::read_to_string("/proc/self/status").ok()?;
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?;
        Some(peak.trim_end_matches("kB").trim().parse::<u64>().ok()? << 10)
    }

    /// The times of `getrusage` will not do, as they can be a scheduler's tick behind.
    fn clock_ns(clock: libc::clockid_t) -> Option<u64> {
        let mut time = MaybeUninit::uninit();
        // SAFETY: the call is given room for its structure, which it fills if it returns 0.
        let time = unsafe {
            (libc::clock_gettime(clock, time.as_mut_ptr()) == 0).then(|| time.assume_init())
        }?;
        Some(time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64)
    }

    fn counts(who: libc::c_int) -> Option<libc::rusage> {
        let mut counts = MaybeUninit::uninit();
        // SAFETY: the call is given room for its structure, which it fills if it returns 0.
        unsafe { (libc::getrusage(who, counts.as_mut_ptr()) == 0).then(|| counts.assume_init()) }
    }

    fn page_faults(counts: &libc::rusage) -> u64 {
        counts.ru_minflt as u64 + counts.ru_majflt as u64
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
