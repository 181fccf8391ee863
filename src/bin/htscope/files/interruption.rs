//! Holds back the signals that end the process, for as long as it has temporary files to remove.
//!
//! This needs no thread, which matters because a process may be unable to start one. After a signal,
//! every write fails, and the last writer to clean up raises the signal again. A thread is used only
//! when profiling is on, to flush the profile before the process ends.

use std::ffi::c_int;
use std::io::{self, Seek, SeekFrom, Write};
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError, mpsc};
use std::thread;
use std::time::Duration;

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::{flag, low_level};

use crate::{job, process_status};

/// A signal waits for at most one write of this length.
const LONGEST_WRITE: usize = 4 << 20;
/// How often the thread that flushes the profile looks for a signal.
const WATCH_INTERVAL: Duration = Duration::from_millis(20);
/// How long a signal waits for the profile's flush, which can get stuck, as on a pipe that nobody reads.
const LONGEST_FLUSH: Duration = Duration::from_secs(2);

static SIGNALS: LazyLock<Signals> = LazyLock::new(Signals::catch);

#[derive(Default)]
struct Signals {
    deferrals: Mutex<usize>,
    /// Whether there is no deferral, so that the handler itself ends the process.
    act_at_once: Arc<AtomicBool>,
    /// Whether a thread looks for signals, in which case the handler never ends the process.
    is_watched: bool,
    /// The number of a signal that has come, or 0.
    received: Arc<AtomicUsize>,
}

/// From now on, a signal that ends the process first prints the summaries and the job's line.
pub fn flush_profile_on_signals() {
    if htscope::profile_is_on() {
        LazyLock::force(&SIGNALS);
    }
}

/// Whether a signal has come, and is being held back until the unfinished files are removed.
pub fn has_signal() -> bool {
    SIGNALS.received.load(SeqCst) != 0
}

fn watch() {
    while !has_signal() {
        thread::sleep(WATCH_INTERVAL);
    }
    // This acts on the signal, unless a writer has to clean up first.
    drop(Deferral::start());
}

fn finish_profile() {
    let (finishing, finished) = mpsc::channel::<()>();
    // If the thread cannot start, there is no flush, and the wait below ends at once.
    let _ = thread::Builder::new().spawn(move || {
        job::finish();
        drop(finishing);
    });
    let _ = finished.recv_timeout(LONGEST_FLUSH);
}

impl Signals {
    fn catch() -> Self {
        let is_watched = htscope::profile_is_on() && thread::Builder::new().spawn(watch).is_ok();
        let signals =
            Self { act_at_once: Arc::new((!is_watched).into()), is_watched, ..Self::default() };
        // A shell makes its background jobs ignore SIGINT, and `nohup` makes one ignore SIGHUP.
        let ignored = process_status::ignored_signals();
        let mut caught = vec![SIGINT, SIGTERM];
        #[cfg(unix)]
        caught.extend(ignored.map(|_| signal_hook::consts::SIGHUP));
        caught.retain(|signal| ignored.unwrap_or(0) >> (signal - 1) & 1 == 0);
        for signal in caught {
            // The first handler records the signal, so a deferral that starts too late to stop the
            // second handler still sees it. If registering either fails, the signal ends the process as
            // it would have anyway.
            let _ = flag::register_usize(signal, signals.received.clone(), signal as usize)
                .and_then(|_| {
                    flag::register_conditional_default(signal, signals.act_at_once.clone())
                });
        }
        signals
    }

    fn deferrals(&self) -> MutexGuard<'_, usize> {
        self.deferrals.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn act_on_received(&self) {
        if let signal @ 1.. = self.received.load(SeqCst) {
            if self.is_watched {
                finish_profile();
            }
            // This call returns only for a signal that does not end a process.
            let _ = low_level::emulate_default_handler(signal as c_int);
        }
    }
}

/// While a `Deferral` exists, a signal does not end the process. The signal takes effect when the last
/// one is dropped.
pub struct Deferral(());

impl Deferral {
    pub fn start() -> Self {
        let mut deferrals = SIGNALS.deferrals();
        if *deferrals == 0 {
            SIGNALS.act_at_once.store(false, SeqCst);
            SIGNALS.act_on_received();
        }
        *deferrals += 1;
        Self(())
    }
}

impl Drop for Deferral {
    fn drop(&mut self) {
        let mut deferrals = SIGNALS.deferrals();
        *deferrals -= 1;
        if *deferrals == 0 {
            SIGNALS.act_at_once.store(!SIGNALS.is_watched, SeqCst);
            SIGNALS.act_on_received();
        }
    }
}

/// A writer that fails once a signal has come.
pub struct Interruptible<W>(pub W);

impl<W: Write> Write for Interruptible<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if has_signal() {
            // Not `ErrorKind::Interrupted`, after which callers try again.
            return Err(io::Error::other("a signal has ended the command"));
        }
        self.0.write(&bytes[..bytes.len().min(LONGEST_WRITE)])
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

impl<W: Seek> Seek for Interruptible<W> {
    fn seek(&mut self, position: SeekFrom) -> io::Result<u64> {
        self.0.seek(position)
    }
}
