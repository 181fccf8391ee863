//! Passes terminating signals on to the recorded program, so that it handles them and the recorder lives
//! on.

use std::io;
use std::process::{Child, ExitStatus};

use htscope::Result;

#[cfg(unix)]
pub use unix::Relay;

#[cfg(unix)]
mod unix {
    use rustix::process::{Pid, Signal, kill_process};
    use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM};
    use signal_hook::iterator::SignalsInfo;
    use signal_hook::iterator::exfiltrator::WithRawSiginfo;

    use super::*;
    use crate::files::io_error;
    use crate::process_status;

    pub struct Relay(SignalsInfo<WithRawSiginfo>);

    impl Relay {
        /// Call this before the program starts, so that no signal is missed.
        pub fn start() -> Result<Self> {
            // An ignored signal must stay ignored, so that the program inherits that setting.
            let ignored = process_status::ignored_signals().unwrap_or(0);
            let ending = [SIGINT, SIGTERM, SIGHUP, SIGQUIT].into_iter();
            let caught = ending.filter(|signal| ignored >> (signal - 1) & 1 == 0).chain([SIGCHLD]);
            SignalsInfo::new(caught).map(Self).map_err(|it| io_error("cannot catch signals", it))
        }

        pub fn wait(mut self, child: &mut Child) -> io::Result<ExitStatus> {
            loop {
                if let Some(status) = child.try_wait()? {
                    return Ok(status);
                }
                let missed =
                    self.0.wait().filter(|it| it.si_signo != SIGCHLD && !is_from_terminal(it));
                for signal in missed.filter_map(|it| Signal::from_named_raw(it.si_signo)) {
                    // It fails only if the program has just ended.
                    let _ = kill_process(Pid::from_child(child), signal);
                }
            }
        }
    }

    /// Whether the signal came from the terminal, and so has reached the program already. Only Linux
    /// says whether a process sent it; elsewhere every SIGINT and SIGQUIT is taken to be the terminal's.
    fn is_from_terminal(signal: &libc::siginfo_t) -> bool {
        [SIGINT, SIGQUIT].contains(&signal.si_signo)
            && (!cfg!(target_os = "linux") || signal.si_code > 0)
    }
}

/// A console's Ctrl-C reaches the program by itself.
#[cfg(not(unix))]
pub struct Relay;

#[cfg(not(unix))]
impl Relay {
    pub fn start() -> Result<Self> {
        let ignored = std::sync::Arc::<std::sync::atomic::AtomicBool>::default();
        let _ = signal_hook::flag::register(signal_hook::consts::SIGINT, ignored);
        Ok(Self)
    }

    pub fn wait(self, child: &mut Child) -> io::Result<ExitStatus> {
        child.wait()
    }
}
