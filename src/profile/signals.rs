//! Holds back SIGINT and SIGTERM until the profile is flushed, if they would just end the process.

#[cfg(not(unix))]
pub(super) use others::*;
#[cfg(unix)]
pub(super) use unix::*;

#[cfg(unix)]
mod unix {
    use std::ffi::c_int;
    use std::io::{self, Read};
    use std::os::fd::IntoRawFd;
    use std::os::unix::net::UnixStream;
    use std::sync::atomic::{AtomicI32, AtomicU32, Ordering::SeqCst};
    use std::time::{Duration, Instant};

    /// A flush can get stuck, for example on a pipe that nobody reads. After this long, the signal
    /// takes effect anyway.
    const LONGEST_FLUSH: Duration = Duration::from_secs(2);
    /// A socket takes no timeout of zero.
    const SHORTEST_WAIT: Duration = Duration::from_micros(1);

    /// The id of the process that has a thread watching for signals. A forked child inherits the
    /// handler, but not the thread.
    static WATCHED_PROCESS: AtomicU32 = AtomicU32::new(0);
    static ALARM_SOCKET: AtomicI32 = AtomicI32::new(-1);
    /// The number of a signal that has come, or 0.
    static RECEIVED: AtomicI32 = AtomicI32::new(0);

    /// The end of the socket pair on which a thread waits for signals.
    pub struct Watch(UnixStream);
    /// The end of the socket pair that the signal handler writes to.
    pub struct Catcher(UnixStream);

    impl Watch {
        pub fn new() -> io::Result<(Self, Catcher)> {
            UnixStream::pair().map(|(watch, catcher)| (Self(watch), Catcher(catcher)))
        }

        /// Returns early if a signal comes.
        pub fn wait_until(&self, due: Option<Instant>) {
            let time_left = due.map(|due| due.duration_since(Instant::now()).max(SHORTEST_WAIT));
            let outcome =
                self.0.set_read_timeout(time_left).and_then(|()| (&self.0).read_exact(&mut [0]));
            // A program that closes all of its descriptors must not leave this thread spinning.
            if outcome.is_err_and(|error| error.kind() != io::ErrorKind::WouldBlock) {
                std::thread::sleep(Duration::from_millis(100));
            }
        }
    }

    impl Catcher {
        pub fn catch_unhandled(self) {
            RECEIVED.store(0, SeqCst);
            ALARM_SOCKET.store(self.0.into_raw_fd(), SeqCst);
            WATCHED_PROCESS.store(std::process::id(), SeqCst);
            for signal in [libc::SIGINT, libc::SIGTERM] {
                if handler_of(signal) == libc::SIG_DFL {
                    // SAFETY: the handler has the right type, and makes only signal-safe calls.
                    unsafe { libc::signal(signal, own_handler()) };
                }
            }
        }
    }

    fn own_handler() -> libc::sighandler_t {
        // Keep the pointer in a static, because Rust does not guarantee that a function has only one
        // address.
        static HANDLER: extern "C" fn(c_int) = on_signal;
        HANDLER as libc::sighandler_t
    }

    fn handler_of(signal: c_int) -> libc::sighandler_t {
        // SAFETY: all zeros are a valid `sigaction`, and without a new action the call only reads.
        unsafe {
            let mut current: libc::sigaction = std::mem::zeroed();
            libc::sigaction(signal, std::ptr::null(), &mut current);
            current.sa_sigaction
        }
    }

    extern "C" fn on_signal(signal: c_int) {
        // The program has since installed its own handler, which chains to this one as Tokio's does.
        // Leave the signal to the program.
        if handler_of(signal) != own_handler() {
            return;
        }
        // SAFETY: these calls are signal-safe, and the socket is never closed.
        unsafe {
            // A second signal acts at once.
            libc::signal(signal, libc::SIG_DFL);
            if WATCHED_PROCESS.load(SeqCst) == std::process::id() {
                RECEIVED.store(signal, SeqCst);
                libc::write(ALARM_SOCKET.load(SeqCst), [0u8].as_ptr().cast(), 1);
            } else {
                libc::raise(signal);
            }
        }
    }

    /// If a signal has been received, flushes and then sends the signal again so that it takes effect.
    /// The first process of a container (PID 1) survives that, as it would have without the handler.
    pub fn end_if_received(flush: fn()) {
        let signal = RECEIVED.load(SeqCst);
        if signal == 0 || WATCHED_PROCESS.load(SeqCst) != std::process::id() {
            return;
        }
        let (flushing, flushed) = std::sync::mpsc::channel::<()>();
        // Without a thread there is no flush, and the wait below ends at once.
        let _ = std::thread::Builder::new().spawn(move || {
            flush();
            drop(flushing);
        });
        let _ = flushed.recv_timeout(LONGEST_FLUSH);
        // SAFETY: the calls take only numbers.
        unsafe { libc::kill(libc::getpid(), signal) };
        RECEIVED.store(0, SeqCst);
    }
}

#[cfg(not(unix))]
mod others {
    use std::time::{Duration, Instant};

    pub struct Watch;
    pub struct Catcher;

    impl Watch {
        pub fn new() -> std::io::Result<(Self, Catcher)> {
            Ok((Self, Catcher))
        }

        pub fn wait_until(&self, due: Option<Instant>) {
            std::thread::sleep(due.map_or(Duration::MAX, |due| due.duration_since(Instant::now())));
        }
    }

    impl Catcher {
        pub fn catch_unhandled(self) {}
    }

    pub fn end_if_received(_flush: fn()) {}
}
