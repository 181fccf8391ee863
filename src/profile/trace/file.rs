//! A JSON file that is whole after every append, at a cost that its length does not change.

use std::fs::{File, TryLockError};
use std::io::{self, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

const HEAD: &[u8] = b"{\"traceEvents\":[";
const TAIL: &[u8] = b"\n]}\n";

pub struct TraceFile {
    /// Stays open, and so locked, until the process ends.
    file: File,
    /// Where the tail starts. The next events overwrite it.
    tail_at: u64,
}

impl TraceFile {
    pub fn create(pattern: &Path) -> io::Result<Self> {
        let pid = std::process::id().to_string();
        let mut path = expand(pattern, &pid);
        let mut file = open_locked(&path)?;
        if file.is_none() {
            path.as_mut_os_string().push(format!(".{pid}"));
            file = open_locked(&path)?;
        }
        let mut file = file.ok_or_else(|| io::Error::other("another process has locked it"))?;
        // Only now that the lock is ours may the older contents go.
        file.set_len(0)?;
        file.write_all(&[HEAD, TAIL].concat())?;
        Ok(Self { file, tail_at: HEAD.len() as u64 })
    }

    pub fn append(&mut self, events: &[u8]) -> io::Result<()> {
        let separator: &[u8] = if self.tail_at == HEAD.len() as u64 { b"\n" } else { b",\n" };
        if let Err(error) = self.replace_tail(&[separator, events, TAIL].concat()) {
            // On a full disk the old tail still fits, which saves the earlier operations.
            let _ = self.replace_tail(TAIL);
            let _ = self.file.set_len(self.tail_at + TAIL.len() as u64);
            return Err(error);
        }
        self.tail_at += (separator.len() + events.len()) as u64;
        Ok(())
    }

    fn replace_tail(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.file.seek(SeekFrom::Start(self.tail_at))?;
        self.file.write_all(bytes)
    }
}

/// `None` if another process holds the file.
fn open_locked(path: &Path) -> io::Result<Option<File>> {
    // Opening a pipe would wait for a reader, and the tail cannot be rewritten in one.
    if path.metadata().is_ok_and(|found| !found.is_file()) {
        return Err(io::Error::other("it is not a regular file"));
    }
    let file = File::options().write(true).create(true).truncate(false).open(path)?;
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => Ok(None),
        // A file system without locks can still hold a trace.
        Ok(()) | Err(TryLockError::Error(_)) => Ok(Some(file)),
    }
}

/// Part by part, so that a folder whose name is not Unicode stays as it is.
pub fn expand(pattern: &Path, pid: &str) -> PathBuf {
    let parts = pattern.iter().map(|part| match part.to_str() {
        Some(text) => text.replace("%p", pid).into(),
        None => part.to_owned(),
    });
    parts.collect()
}
