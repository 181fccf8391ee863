//! A JSON file that is valid after every append. The cost of an append does not depend on the file's
//! length.

use std::fs::{self, File};
use std::io::{self, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use crate::profile::own_file;

const HEAD: &[u8] = b"{\"traceEvents\":[";
const SEPARATOR: &[u8] = b",\n";
const TAIL: &[u8] = b"\n]}\n";

pub struct TraceFile {
    /// Stays open, and so locked, until the process ends.
    file: File,
    /// Absolute, since the program may change its working folder.
    path: PathBuf,
    /// Where the tail starts. The next events overwrite it.
    tail_at: u64,
}

impl TraceFile {
    pub fn create(pattern: &Path) -> io::Result<Self> {
        let (path, file) = own_file::claim(pattern)?;
        Self::begin(path.canonicalize()?, file)
    }

    fn begin(path: PathBuf, mut file: File) -> io::Result<Self> {
        // Truncate only now that the lock is held, so that another process's trace is never erased.
        file.set_len(0)?;
        file.write_all(&[HEAD, TAIL].concat())?;
        Ok(Self { file, path, tail_at: HEAD.len() as u64 })
    }

    /// An empty file has room for anything.
    pub fn has_room(&self, events: &[u8], limit: u64) -> bool {
        let length = self.tail_at + (SEPARATOR.len() + events.len() + TAIL.len()) as u64;
        self.is_empty() || length <= limit
    }

    /// Moves the file to `PATH.1`, and starts a new one.
    pub fn start_over(&mut self) -> io::Result<()> {
        match fs::rename(&self.path, own_file::full_trace_path(&self.path)) {
            // Someone has already moved or deleted the full file.
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            outcome => outcome?,
        }
        let file = own_file::open_locked(&self.path)?.ok_or(io::ErrorKind::ResourceBusy)?;
        *self = Self::begin(self.path.clone(), file)?;
        Ok(())
    }

    fn is_empty(&self) -> bool {
        self.tail_at == HEAD.len() as u64
    }

    pub fn append(&mut self, events: &[u8]) -> io::Result<()> {
        let separator = if self.is_empty() { b"\n" } else { SEPARATOR };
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
