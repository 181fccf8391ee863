//! Runs a program so that each of its processes that uses htscope writes its profile lines into a
//! folder.

use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::process::{Child, Command, ExitStatus};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use htscope::{Error, ErrorKind, Result};

use super::digest::Digest;
use super::format::{Program, Report};
use super::line;
use super::relay::Relay;
use crate::analysis::crowding::Watch;
use crate::files::io_error;
use crate::threads;

/// The environment variable that names the folder to the library. Each process writes `PID.log` there.
const SWITCH: &str = "HTSCOPE_RECORD";
/// The threads' scheduling times are sampled often at first, so that a short program is sampled too.
const FIRST_LOOK: Duration = Duration::from_millis(10);
const RAREST_LOOKS: Duration = Duration::from_millis(500);

/// Runs `command` and reports on it. Its standard streams stay as the caller has set them. Without a
/// `relay`, signals are not passed on to the program, and affect this process as usual.
pub fn record(mut command: Command, title: String, relay: Option<Relay>) -> Result<Report> {
    let folder = tempfile::Builder::new().prefix("htscope-record-").tempdir().map_err(|error| {
        let cause = format!("cannot make a folder for the recording: {error}");
        Error::new(ErrorKind::Io, cause, "set TMPDIR to a folder that can be written")
    })?;
    let unreadable = |error| io_error("cannot read the recording", error);
    // The program may change its working folder.
    command.env(SWITCH, std::path::absolute(folder.path()).map_err(unreadable)?);
    let (clock_time, start) = (SystemTime::now(), Instant::now());
    let child = command.spawn().map_err(|error| {
        let cause = format!("cannot run {}: {error}", command.get_program().display());
        Error::new(ErrorKind::Io, cause, "check the command's name and its permissions")
    })?;
    let mut watch = Watch::default();
    let (status, end) = supervise(child, relay, || {
        for process in processes(folder.path()) {
            watch.look(process);
        }
    })?;

    let mut digest = Digest::default();
    let paths =
        fs::read_dir(folder.path()).and_then(|files| files.map(|it| Ok(it?.path())).collect());
    let mut paths: Vec<_> = paths.map_err(unreadable)?;
    paths.sort();
    for path in paths {
        let read = File::open(path).and_then(|file| line::scan(file, |it| digest.add_line(it)));
        read.map_err(unreadable)?;
    }
    let program = Program {
        started_us: clock_time.duration_since(UNIX_EPOCH).unwrap_or_default().as_micros() as u64,
        wall_us: (end - start).as_micros() as u64,
        status: shell_status(status),
        crowding: watch.finish(),
    };
    Ok(digest.finish(title, Some(program)))
}

fn processes(folder: &Path) -> impl Iterator<Item = u32> {
    let files = fs::read_dir(folder).into_iter().flatten().flatten();
    files.filter_map(|file| file.path().file_stem()?.to_str()?.parse().ok())
}

/// Waits for the child, and calls `look` now and then. Also gives the moment of its end.
fn supervise(
    mut child: Child,
    relay: Option<Relay>,
    mut look: impl FnMut() + Send,
) -> Result<(ExitStatus, Instant)> {
    let (running, ended) = channel::<()>();
    let waited: io::Result<_> = std::thread::scope(|scope| {
        // If this thread cannot start, the report only lacks the waits for a processor.
        let _ = threads::spawn(scope, move || {
            let mut pause = FIRST_LOOK;
            while ended.recv_timeout(pause) == Err(RecvTimeoutError::Timeout) {
                look();
                pause = pause.mul_f64(1.1).min(RAREST_LOOKS);
            }
        });
        let status = match relay {
            Some(relay) => relay.wait(&mut child),
            None => child.wait(),
        };
        drop(running);
        Ok((status?, Instant::now()))
    });
    waited.map_err(|error| io_error("cannot wait for the program", error))
}

fn shell_status(status: ExitStatus) -> u8 {
    #[cfg(unix)]
    if let Some(signal) = std::os::unix::process::ExitStatusExt::signal(&status) {
        return 128 + signal as u8;
    }
    status.code().and_then(|code| code.try_into().ok()).unwrap_or(u8::MAX)
}
