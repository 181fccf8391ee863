//! The bytes of a file on disk: either read into memory, or mapped so that only the pages in use are
//! read.

use std::fs::File;
use std::io::{self, Read};
use std::ops::Deref;
use std::path::Path;

use crate::memory;

/// How to get at the bytes of a file on disk.
///
/// With the `mmap` feature, a large file is mapped into memory. No program may then shorten or
/// rewrite it until its [`FileBytes`] are dropped, or this process can crash.
///
/// ```
/// use htscope::{FileOptions, Source};
///
/// let bytes = FileOptions::default().wants_a_part(true).open("testdata/rgb8-tile64.j2c")?;
/// assert_eq!(Source::new(bytes)?.info()?.tile_size, [64, 64]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug, Clone, Copy)]
#[must_use]
pub struct FileOptions {
    wants_a_part: bool,
    max_memory: u64,
    is_wanted: fn(&[u8]) -> bool,
}

/// The bytes of a file, from [`FileOptions::open`]. It dereferences to them.
pub struct FileBytes(Storage);

enum Storage {
    Read(Vec<u8>),
    #[cfg(feature = "mmap")]
    Mapped(memmap2::Mmap),
}

impl Default for FileOptions {
    fn default() -> Self {
        Self { wants_a_part: false, max_memory: u64::MAX, is_wanted: |_| true }
    }
}

impl FileOptions {
    /// The number of bytes that the [`only_if`](Self::only_if) test is given, if the file has that
    /// many. They are enough to identify a format, and a DICOM file's transfer syntax.
    pub const START_BYTES: u64 = 1024;

    /// Declares that only a part of the file will be used, such as its headers, a region, a lower
    /// resolution, some layers or one frame, typically through a [`Source`](crate::Source). Much
    /// smaller files are then mapped instead of read.
    pub fn wants_a_part(self, wants_a_part: bool) -> Self {
        Self { wants_a_part, ..self }
    }

    /// Refuses to read more than this many bytes, with [`io::ErrorKind::FileTooLarge`]. A file that
    /// is mapped can be larger. There is no limit by default.
    pub fn max_memory(self, max_memory: u64) -> Self {
        Self { max_memory, ..self }
    }

    /// Tests the start of the file with `is_wanted`, and returns only that start if the test fails. The
    /// start is enough for an error to say what the file is, and the rest could be huge or endless. A
    /// file that is mapped is not tested.
    pub fn only_if(self, is_wanted: fn(&[u8]) -> bool) -> Self {
        Self { is_wanted, ..self }
    }

    /// The smallest file size at which [`open`](Self::open) maps a file. A caller that is given a
    /// buffer which could change can follow the same rule: copy a smaller buffer, and use a larger one
    /// in place.
    pub const fn least_mapped(&self) -> u64 {
        // Reading less than 4 MiB costs no more than the page faults of a map. A file that is wanted
        // whole is mapped only to spare the memory.
        if self.wants_a_part { 4 << 20 } else { 256 << 20 }
    }

    /// Maps the file if it is large, and otherwise reads it. Errors come straight from the operating
    /// system, so that a binding can raise its language's usual exception for a missing file.
    pub fn open(&self, path: impl AsRef<Path>) -> io::Result<FileBytes> {
        let file = File::open(path)?;
        #[cfg(feature = "mmap")]
        if file.metadata().is_ok_and(|it| it.is_file() && it.len() >= self.least_mapped())
            // SAFETY: the map is only read, with bounds checks. That no other program shortens or
            // rewrites the file meanwhile is a documented condition for files this large.
            && let Ok(map) = unsafe { memmap2::Mmap::map(&file) }
        {
            return Ok(FileBytes(Storage::Mapped(map)));
        }
        Ok(FileBytes(Storage::Read(self.read_from(&file)?)))
    }

    /// Reads the file, however large it is.
    pub fn read(&self, path: impl AsRef<Path>) -> io::Result<Vec<u8>> {
        self.read_from(&File::open(path)?)
    }

    fn read_from(&self, file: &File) -> io::Result<Vec<u8>> {
        let mut content = Vec::with_capacity(Self::START_BYTES as usize);
        file.take(Self::START_BYTES).read_to_end(&mut content)?;
        if !(self.is_wanted)(&content) {
            return Ok(content);
        }
        let length = file.metadata()?.len();
        self.check_length(length)?;
        let rest = (length as usize).saturating_sub(content.len());
        memory::reserve(&mut content, rest).map_err(|_| io::ErrorKind::OutOfMemory)?;
        file.take(self.max_memory).read_to_end(&mut content)?;
        // A pipe has no length until it has been read.
        self.check_length(content.len() as u64)?;
        Ok(content)
    }

    fn check_length(&self, length: u64) -> io::Result<()> {
        if length <= self.max_memory {
            return Ok(());
        }
        let cause =
            format!("the file is larger than the memory budget of {} bytes", self.max_memory);
        Err(io::Error::new(io::ErrorKind::FileTooLarge, cause))
    }
}

impl FileBytes {
    /// The bytes that count against a memory budget. A mapped file counts as 0, since the system can
    /// drop its pages.
    pub fn memory(&self) -> u64 {
        match &self.0 {
            Storage::Read(bytes) => bytes.len() as u64,
            #[cfg(feature = "mmap")]
            Storage::Mapped(_) => 0,
        }
    }
}

impl Deref for FileBytes {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match &self.0 {
            Storage::Read(bytes) => bytes,
            #[cfg(feature = "mmap")]
            Storage::Mapped(map) => map,
        }
    }
}

impl AsRef<[u8]> for FileBytes {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

impl std::fmt::Debug for FileBytes {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("FileBytes").field("len", &self.len()).finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn file_of(length: u64) -> tempfile::NamedTempFile {
        let file = tempfile::NamedTempFile::new().unwrap();
        file.as_file().set_len(length).unwrap();
        file
    }

    #[test]
    fn the_budget_refuses_only_a_file_that_is_wanted() {
        let (file, options) = (file_of(5000), FileOptions::default().max_memory(4999));
        assert_eq!(options.open(&file).unwrap_err().kind(), io::ErrorKind::FileTooLarge);
        assert_eq!(options.max_memory(5000).open(&file).unwrap().memory(), 5000);
        let start = options.only_if(|_| false).open(&file).unwrap();
        assert_eq!(start.memory(), FileOptions::START_BYTES);
    }

    #[test]
    fn a_large_file_is_mapped_sooner_if_a_part_is_wanted() {
        let for_a_part = FileOptions::default().wants_a_part(true);
        let length = for_a_part.least_mapped();
        let file = file_of(length);
        assert_eq!(FileOptions::default().open(&file).unwrap().memory(), length);
        let bytes = for_a_part.open(&file).unwrap();
        let taken = if cfg!(feature = "mmap") { 0 } else { length };
        assert_eq!((bytes.len() as u64, bytes.memory()), (length, taken));
    }
}
