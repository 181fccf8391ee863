//! Combines a parser's many small accesses to a file into a few reads, and caches the most recent
//! reads.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::ops::Range;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use super::by_range::ReadRanges;
use super::gather::Gather;
use super::meter::ReadMeter;
use crate::error::{Error, ErrorKind, Result};
use crate::memory::zeroed;
use crate::profile::{JobProfile, JobStage};

/// Sequential reads double in length, up to this many bytes.
const LONGEST_READ_AHEAD: usize = 1 << 20;
/// An access that starts further than this past the end of a chunk does not count as sequential.
const LONGEST_STEP: usize = 64 << 10;
/// On a disk, reading a gap this small is cheaper than starting another read.
pub const SMALL_GAP: usize = 16 << 10;
/// The pauses before the retries of a failed read.
const PAUSES: [Duration; 2] = [Duration::from_millis(100), Duration::from_millis(400)];
const CAPACITY: usize = 32 << 20;
/// About how many bytes of bookkeeping each chunk costs.
const CHUNK_OVERHEAD: usize = 128;

const READ_REMEDY: &str = "check that the file is still there and unchanged, and try again";

pub struct RangeCache {
    /// A panic in the reader cannot leave the cache inconsistent.
    file: AssertUnwindSafe<Box<dyn ReadRanges>>,
    pub len: usize,
    /// Reading a gap this small is cheaper than starting another read.
    pub gap: usize,
    version: u64,
    /// The lock is never held during a read. Two threads may thus read the same bytes, but neither
    /// waits for the other.
    chunks: Mutex<Chunks>,
}

/// The bytes of one read.
#[derive(Clone)]
pub struct Chunk {
    pub start: usize,
    pub bytes: Arc<Vec<u8>>,
}

#[derive(Default)]
struct Chunks {
    /// The chunks, keyed by their start offsets. They do not overlap.
    kept: BTreeMap<usize, Chunk>,
    /// The starts of `kept`, the oldest first.
    order: VecDeque<usize>,
    memory: usize,
    capacity: usize,
}

impl RangeCache {
    pub fn new(file: Box<dyn ReadRanges>) -> Result<Self> {
        // Ask for the version first, so that any later change of the length also shows as a new
        // version.
        let facts = with_retries(|| {
            let version = file.content_version()?;
            Ok((version, isize::try_from(file.length()?).map_err(io::Error::other)? as usize))
        });
        let (version, len) = facts.map_err(|why| {
            Error::new(ErrorKind::Io, format!("cannot tell the file's length: {why}"), READ_REMEDY)
        })?;
        let gap =
            file.bytes_per_round_trip().clamp(SMALL_GAP as u64, LONGEST_READ_AHEAD as u64) as usize;
        Ok(Self {
            file: AssertUnwindSafe(file),
            len,
            gap,
            version,
            chunks: Mutex::new(Chunks { capacity: CAPACITY, ..Chunks::default() }),
        })
    }

    /// Limits the size of the cache. The limit takes effect with the next read.
    pub fn keep_at_most(&self, bytes: usize) {
        self.chunks().capacity = bytes.clamp(4 * LONGEST_READ_AHEAD, CAPACITY);
    }

    /// The length of the first read at a new position. It is enough for most headers.
    pub fn first_read(&self) -> usize {
        self.gap / 2
    }

    /// A chunk that holds the byte at `offset`. A new read tries to cover `wanted` bytes from there,
    /// but stops at the next cached chunk.
    pub fn chunk_at(
        &self,
        offset: usize,
        wanted: usize,
        meter: Option<&ReadMeter>,
    ) -> Result<Chunk> {
        let Range { start, end } = {
            let chunks = self.chunks();
            let (start, ahead) = match chunks.last_from(offset) {
                Some(chunk) if offset < chunk.end() => return Ok(chunk.clone()),
                // Read the skipped bytes too. Otherwise they could need a separate read later.
                Some(chunk) if offset - chunk.end() < chunk.bytes.len().min(LONGEST_STEP) => {
                    (chunk.end(), (2 * chunk.bytes.len()).min(LONGEST_READ_AHEAD))
                }
                _ => (offset, 0),
            };
            let next = chunks.kept.range(offset..).next().map_or(self.len, |(&start, _)| start);
            start
                ..next
                    .min(offset + ahead.max(wanted).clamp(self.first_read(), chunks.longest_read()))
        };
        let mut bytes = zeroed(end - start)?;
        self.read(&mut [(start as u64, &mut bytes)], meter)?;
        let chunk = Chunk { start, bytes: Arc::new(bytes) };
        self.chunks().add(chunk.clone());
        Ok(chunk)
    }

    /// Reads these ranges, which are in file order, in one call, as far as the cache has room for them.
    pub fn prefetch(
        &self,
        ranges: impl Iterator<Item = Range<usize>>,
        meter: Option<&ReadMeter>,
    ) -> Result<()> {
        let (mut room, mut buffers) = (self.chunks().longest_read(), Vec::new());
        for range in Gather::merging(ranges, self.gap).ranges() {
            let holes = holes_in(range.clone(), &self.chunks().within(range));
            for hole in holes {
                let length = hole.len().min(room);
                if length > 0 {
                    buffers.push((hole.start, zeroed(length)?));
                }
                room = room.saturating_sub(length + CHUNK_OVERHEAD);
            }
        }
        let reads = buffers.iter_mut().map(|(start, bytes)| (*start as u64, &mut bytes[..]));
        self.read(&mut Vec::from_iter(reads), meter)?;
        let mut chunks = self.chunks();
        for (start, bytes) in buffers {
            chunks.add(Chunk { start, bytes: Arc::new(bytes) });
        }
        Ok(())
    }

    /// The bytes of these ranges, end to end. Bytes that are not cached are read in one call, and are
    /// not added to the cache.
    pub fn gather(&self, ranges: &Gather, meter: Option<&ReadMeter>) -> Result<Vec<u8>> {
        let mut gathered = zeroed(ranges.len)?;
        let (mut rest, mut reads) = (&mut gathered[..], Vec::new());
        for range in ranges.ranges() {
            let mut own = rest.split_off_mut(..range.len()).expect("the pieces add up to `len`");
            let kept = self.chunks().within(range.clone());
            for chunk in &kept {
                let (start, end) = (chunk.start.max(range.start), chunk.end().min(range.end));
                own[start - range.start..end - range.start]
                    .copy_from_slice(&chunk.bytes[start - chunk.start..end - chunk.start]);
            }
            let mut own_start = range.start;
            for hole in Gather::merging(holes_in(range, &kept), self.gap).ranges() {
                let (passed, later) = own.split_at_mut(hole.end - own_start);
                reads.push((hole.start as u64, &mut passed[hole.start - own_start..]));
                (own, own_start) = (later, hole.end);
            }
        }
        self.read(&mut reads, meter)?;
        Ok(gathered)
    }

    fn read(&self, ranges: &mut [(u64, &mut [u8])], meter: Option<&ReadMeter>) -> Result<()> {
        let (Some(&(start, _)), Some((last, bytes))) = (ranges.first(), ranges.last()) else {
            return Ok(());
        };
        let end = last + bytes.len() as u64;
        let (count, length) = (ranges.len(), ranges.iter().map(|(_, bytes)| bytes.len()).sum());
        let mut read = || {
            with_retries(|| {
                self.file.read_ranges(ranges)?;
                match self.file.content_version()? == self.version {
                    true => Ok(()),
                    false => Err(io::Error::other("it has changed since it was opened")),
                }
            })
        };
        let outcome = match meter {
            Some(meter) => meter.measure(count, length, read),
            None => JobProfile::current().during(JobStage::Read, &mut read),
        };
        // The range goes in the message, because an error's offset is reserved for faults in the file's
        // content.
        outcome.map_err(|why| {
            let cause = format!("cannot read the file between bytes {start} and {end}: {why}");
            Error::new(ErrorKind::Io, cause, READ_REMEDY)
        })
    }

    fn chunks(&self) -> MutexGuard<'_, Chunks> {
        self.chunks.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn with_retries<T>(mut attempt: impl FnMut() -> io::Result<T>) -> io::Result<T> {
    use io::ErrorKind::*;
    for pause in PAUSES {
        match attempt() {
            Err(why)
                if matches!(
                    why.kind(),
                    TimedOut
                        | Interrupted
                        | ConnectionReset
                        | ConnectionAborted
                        | ConnectionRefused
                        | BrokenPipe
                        | ResourceBusy
                ) =>
            {
                std::thread::sleep(pause)
            }
            outcome => return outcome,
        }
    }
    attempt()
}

impl Chunk {
    pub fn end(&self) -> usize {
        self.start + self.bytes.len()
    }

    fn memory(&self) -> usize {
        self.bytes.len() + CHUNK_OVERHEAD
    }
}

impl Chunks {
    /// Reads for the cache stop at about this length, so that one read cannot evict all other chunks.
    fn longest_read(&self) -> usize {
        self.capacity / 2
    }

    /// The last chunk that starts at or before `offset`.
    fn last_from(&self, offset: usize) -> Option<&Chunk> {
        self.kept.range(..=offset).next_back().map(|(_, chunk)| chunk)
    }

    /// The chunks that hold any of `range`, in file order.
    fn within(&self, range: Range<usize>) -> Vec<Chunk> {
        let first = self.last_from(range.start).filter(|chunk| chunk.end() > range.start);
        let from = first.map_or(range.start, |chunk| chunk.start);
        self.kept.range(from..range.end).map(|(_, chunk)| chunk.clone()).collect()
    }

    /// Does nothing if another thread has added some of the same bytes meanwhile.
    fn add(&mut self, new: Chunk) {
        if self.last_from(new.end() - 1).is_some_and(|chunk| chunk.end() > new.start) {
            return;
        }
        self.memory += new.memory();
        self.order.push_back(new.start);
        self.kept.insert(new.start, new);
        while self.memory > self.capacity
            && let Some(oldest) = self.order.pop_front().and_then(|start| self.kept.remove(&start))
        {
            self.memory -= oldest.memory();
        }
    }
}

/// The parts of `range` that none of `chunks` holds.
fn holes_in(range: Range<usize>, chunks: &[Chunk]) -> Vec<Range<usize>> {
    let starts = std::iter::once(range.start).chain(chunks.iter().map(Chunk::end));
    let ends = chunks.iter().map(|chunk| chunk.start).chain([range.end]);
    starts.zip(ends).map(|(start, end)| start..end).filter(|hole| !hole.is_empty()).collect()
}
