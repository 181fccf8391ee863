//! Copies on the host, between the caller's memory and pinned memory.

use bytemuck::{Pod, cast_slice, cast_slice_mut};

use super::memory::{Places, split_off};
use crate::backend::Session;
use crate::error::Result;
use crate::memory;
use crate::profile::Activity;

/// The bytes in one task of a parallel copy. One thread copies at a quarter of the link's speed, so
/// several share the work.
const COPY_CHUNK: usize = 128 << 10;

/// Some bytes, and the offset that they have in a buffer.
pub type Piece<'a> = (&'a [u8], usize);

/// Gives `buffers` consecutive, aligned offsets.
pub fn side_by_side<'a>(buffers: impl Iterator<Item = &'a [u8]>) -> Vec<Piece<'a>> {
    let mut places = Places::default();
    buffers.map(|bytes| (bytes, places.take(bytes.len()))).collect()
}

/// Pairs each piece with its part of `buffer`.
pub fn pieces_into<'a>(
    pieces: &[Piece<'a>],
    mut buffer: &'a mut [u8],
) -> impl Iterator<Item = (&'a [u8], &'a mut [u8])> {
    let mut taken = 0;
    let pair = move |&(bytes, place): &Piece<'a>| {
        split_off(&mut buffer, place - taken);
        taken = place + bytes.len();
        (bytes, split_off(&mut buffer, bytes.len()))
    };
    pieces.iter().map(pair)
}

/// Fills a table in pinned memory: `write` adds the rows to the emptied list `rows`, which is then
/// copied. That is several times as fast as writing the rows in place, for which each cache line
/// would first be read from memory.
pub fn write_table<Row: Pod>(
    table: &mut [Row],
    rows: &mut Vec<Row>,
    write: impl FnOnce(&mut Vec<Row>),
) -> Result<()> {
    rows.clear();
    memory::reserve(rows, table.len())?;
    write(rows);
    copy_past_the_cache(cast_slice_mut(table), cast_slice(rows));
    Ok(())
}

/// One thread's state for writing parts of two tables: the lists that it reuses from task to task,
/// and its first error.
pub struct TableWriter<First, Second> {
    rows: (Vec<First>, Vec<Second>),
    pub outcome: Result<()>,
}

impl<First: Pod, Second: Pod> TableWriter<First, Second> {
    pub fn for_threads(count: usize) -> Vec<Self> {
        (0..count).map(|_| Self { rows: Default::default(), outcome: Ok(()) }).collect()
    }

    /// Calls [`write_table`] for each of the two tables. It does nothing once an earlier call has
    /// failed.
    pub fn write(
        &mut self,
        (first, add_first): (&mut [First], impl FnOnce(&mut Vec<First>)),
        (second, add_second): (&mut [Second], impl FnOnce(&mut Vec<Second>)),
    ) {
        if self.outcome.is_ok() {
            self.outcome = write_table(first, &mut self.rows.0, add_first)
                .and_then(|()| write_table(second, &mut self.rows.1, add_second));
        }
    }
}

/// Copies with non-temporal stores on x86-64, for bytes that no processor reads soon. The link
/// fetches bytes from memory twice as fast as it gets them out of the processors' caches.
pub fn copy_past_the_cache(to: &mut [u8], from: &[u8]) {
    #[cfg(target_arch = "x86_64")]
    {
        use std::arch::x86_64::{__m128i, _mm_sfence, _mm_stream_si128};

        let (head, lines, tail) = bytemuck::pod_align_to_mut::<u8, CacheLine>(to);
        let (from_head, rest) = from.split_at(head.len());
        let (from_lines, from_tail) = rest.split_at(size_of_val(lines));
        head.copy_from_slice(from_head);
        tail.copy_from_slice(from_tail);
        let vectors: &mut [__m128i] = cast_slice_mut(lines);
        // SAFETY: every x86-64 processor has SSE2, and the targets are aligned references. The
        // fence completes the stores before anything else can look at them.
        unsafe {
            for (to, from) in vectors.iter_mut().zip(from_lines.as_chunks::<16>().0) {
                _mm_stream_si128(to, bytemuck::cast(*from));
            }
            _mm_sfence();
        }
    }
    #[cfg(not(target_arch = "x86_64"))]
    to.copy_from_slice(from);
}

#[cfg(target_arch = "x86_64")]
#[derive(Clone, Copy, Pod, bytemuck::Zeroable)]
#[repr(C, align(64))]
struct CacheLine([u8; 64]);

/// Copies each source to its target, of the same length.
pub fn copy_in_parallel<'a>(
    copies: impl IntoIterator<Item = (&'a [u8], &'a mut [u8])>,
    copy: fn(&mut [u8], &[u8]),
    Session { workers, recorder }: &mut Session,
) -> Result<()> {
    let chunks = copies
        .into_iter()
        .flat_map(|(from, to)| from.chunks(COPY_CHUNK).zip(to.chunks_mut(COPY_CHUNK)));
    let chunks = memory::collect(chunks)?;
    let bytes: usize = chunks.iter().map(|(from, _)| from.len()).sum();
    if bytes == 0 {
        return Ok(());
    }
    recorder.region_of(Activity::Staging, |region| {
        let mut threads = vec![(); bytes.div_ceil(COPY_CHUNK)];
        workers.run(region, &mut threads, chunks.into_iter(), |(from, to), (), laps| {
            copy(to, from);
            laps.lap(Activity::Staging);
        });
    });
    Ok(())
}
