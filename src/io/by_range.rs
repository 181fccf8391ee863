//! Files that are read a range at a time, and are never in memory as a whole.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;

use super::cache::{RangeCache, SMALL_GAP};
use super::input::Input;
use crate::error::Result;

/// A file of which any range of bytes can be read, such as one on a disk or in an object store.
///
/// Several threads can call its methods at once. A read that times out, or whose connection breaks, is
/// tried up to three times.
pub trait ReadRanges: Send + Sync {
    /// The length of the file in bytes. It is asked for once.
    fn length(&self) -> io::Result<u64>;

    /// Fills all of `buffer` with the bytes from `offset` on. A short read has to be an error, such as
    /// [`io::ErrorKind::UnexpectedEof`]. Nothing beyond the file's length is asked for.
    fn read_range(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()>;

    /// Fills several buffers, each from its offset. The ranges are in file order and do not overlap. By
    /// default they are read in turn; a source with a long latency can read them at once.
    fn read_ranges(&self, ranges: &mut [(u64, &mut [u8])]) -> io::Result<()> {
        ranges.iter_mut().try_for_each(|(offset, buffer)| self.read_range(*offset, buffer))
    }

    /// About how many bytes could be transferred in the time that it takes to start a read. The default
    /// is 16 KiB, and a few hundred KiB suits a network. A larger value gives fewer, longer reads.
    fn bytes_per_round_trip(&self) -> u64 {
        SMALL_GAP as u64
    }

    /// A number that changes whenever the content does, such as a hash of the modification time or the
    /// ETag. It is checked on opening and after each read, and the read fails if the number has
    /// changed. With the default implementation, the content must not change while the file is in use.
    fn content_version(&self) -> io::Result<u64> {
        Ok(0)
    }
}

#[cfg(any(unix, windows))]
impl ReadRanges for std::fs::File {
    fn length(&self) -> io::Result<u64> {
        let metadata = self.metadata()?;
        match metadata.is_file() {
            true => Ok(metadata.len()),
            false => Err(io::Error::other("only a regular file can be read by range")),
        }
    }

    fn content_version(&self) -> io::Result<u64> {
        let (metadata, mut hasher) = (self.metadata()?, DefaultHasher::new());
        (metadata.len(), metadata.modified().ok()).hash(&mut hasher);
        Ok(hasher.finish())
    }

    #[cfg(unix)]
    fn read_range(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        std::os::unix::fs::FileExt::read_exact_at(self, buffer, offset)
    }

    #[cfg(windows)]
    fn read_range(&self, mut offset: u64, mut buffer: &mut [u8]) -> io::Result<()> {
        while !buffer.is_empty() {
            match std::os::windows::fs::FileExt::seek_read(self, buffer, offset)? {
                0 => return Err(io::ErrorKind::UnexpectedEof.into()),
                count => (offset, buffer) = (offset + count as u64, &mut buffer[count..]),
            }
        }
        Ok(())
    }
}

/// Wraps a file so that a [`Source`](crate::Source) reads only the parts that each request needs.
///
/// Up to 32 MiB of the bytes read for headers are cached. A failed read gives an
/// [`ErrorKind::Io`](crate::ErrorKind::Io) error for that request only, and a later request tries
/// again.
///
/// ```
/// use htscope::{ByRange, Decoder, DecoderOptions, Request, Source};
///
/// let slide = Source::new(ByRange::new(std::fs::File::open("testdata/rgb8-tile64.j2c")?)?)?;
/// let corner = Request::from(&slide).region(0, 0, 32, 32);
/// assert_eq!(Decoder::new(DecoderOptions::default())?.decode(corner)?.format().width, 32);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub struct ByRange(RangeCache);

impl ByRange {
    /// Asks for the file's length, and reads nothing yet.
    pub fn new(file: impl ReadRanges + 'static) -> Result<Self> {
        RangeCache::new(Box::new(file)).map(Self)
    }
}

impl std::fmt::Debug for ByRange {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("ByRange").field("len", &self.0.len).finish_non_exhaustive()
    }
}

/// What a [`Source`](crate::Source) can be opened on: any `AsRef<[u8]>`, or a [`ByRange`].
///
/// It is sealed. To read from somewhere else, implement [`ReadRanges`].
pub trait SourceBytes: AsInput {}

impl<T: AsRef<[u8]>> SourceBytes for T {}
impl SourceBytes for ByRange {}

/// The crate does not export this, which seals [`SourceBytes`].
pub trait AsInput {
    fn as_input(&self) -> Input<'_>;
}

impl<T: AsRef<[u8]>> AsInput for T {
    fn as_input(&self) -> Input<'_> {
        Input::from(self.as_ref())
    }
}

impl AsInput for ByRange {
    fn as_input(&self) -> Input<'_> {
        Input::by_range(&self.0)
    }
}
