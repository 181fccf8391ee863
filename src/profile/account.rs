//! Charges an operation with the processor time and page faults of the threads that work for it.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use super::system::{self, Usage};

/// A thread that returns to the same operation within this time has only been waiting for it. Its last
/// usage reading is then reused, which saves half of the system calls.
const SHORT_BREAK: Duration = Duration::from_micros(100);

thread_local! {
    /// The number of the account that this thread works for, or 0.
    static WORKS_FOR: Cell<u64> = const { Cell::new(0) };
    /// What this thread has charged to any account. It can work for one operation while it waits
    /// for another, and must not charge that twice.
    static CHARGED: Cell<Usage> = const { Cell::new(Usage { cpu_ns: 0, page_faults: 0 }) };
    static LAST_SHIFT: Cell<Option<EndOfShift>> = const { Cell::new(None) };
}

#[derive(Clone, Copy)]
struct EndOfShift {
    account: u64,
    at: Instant,
    reading: Usage,
}

pub(super) struct Account {
    number: u64,
    shifts: AtomicU64,
    cpu_ns: AtomicU64,
    page_faults: AtomicU64,
}

/// A stretch of one thread's work for an account. It has to be dropped on that thread.
pub(super) struct Shift {
    account: Arc<Account>,
    interrupted_account: u64,
    reading: Usage,
    charged_before: Usage,
}

impl Account {
    pub fn open() -> Arc<Self> {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        let (shifts, cpu_ns, page_faults) = Default::default();
        Arc::new(Self { number: NEXT.fetch_add(1, Relaxed), shifts, cpu_ns, page_faults })
    }

    /// `None` if this thread works for the account already, or if the system counts nothing.
    pub fn begin_shift(self: &Arc<Self>) -> Option<Shift> {
        if WORKS_FOR.get() == self.number {
            return None;
        }
        let reading = match LAST_SHIFT.get() {
            Some(last) if last.account == self.number && last.at.elapsed() < SHORT_BREAK => {
                last.reading
            }
            _ => system::thread_usage()?,
        };
        Some(Shift {
            account: self.clone(),
            interrupted_account: WORKS_FOR.replace(self.number),
            reading,
            charged_before: CHARGED.get(),
        })
    }

    /// The total usage of the shifts that have ended, or `None` if none has.
    pub fn total(&self) -> Option<Usage> {
        (self.shifts.load(Relaxed) > 0).then(|| Usage {
            cpu_ns: self.cpu_ns.load(Relaxed),
            page_faults: self.page_faults.load(Relaxed),
        })
    }
}

impl Drop for Shift {
    fn drop(&mut self) {
        WORKS_FOR.set(self.interrupted_account);
        let Some(reading) = system::thread_usage() else { return };
        let own = (reading - self.reading) - (CHARGED.get() - self.charged_before);
        CHARGED.set(CHARGED.get() + own);
        let account = &*self.account;
        LAST_SHIFT.set(Some(EndOfShift { account: account.number, at: Instant::now(), reading }));
        account.shifts.fetch_add(1, Relaxed);
        account.cpu_ns.fetch_add(own.cpu_ns, Relaxed);
        account.page_faults.fetch_add(own.page_faults, Relaxed);
    }
}
