//! The serial half of the cleanup pass: decodes MEL and VLC to a 16-bit *word* for each quad
//! (T.814 7.3.3 to 7.3.6).
//!
//! Bits 0 to 3 of a word are ε_k. Bits 4 to 7 are ε_1 where ε_k is set, and ρ elsewhere. The upper
//! byte is the exponent residual u.

use bytemuck::Zeroable;

use super::LANES;
use super::mel::Mel;
use super::unstuff::{self, peek};
use crate::codestream::ht_tables::{DECODE_TABLES, LEAST_EXTENDED_SUFFIX, pair_mode, quad};
use crate::plan::BlockFault;

pub const TOP_BITS_SHIFT: u32 = 4;
pub const RESIDUAL_SHIFT: u32 = 8;
/// How many blocks' VLC streams are decoded interleaved, to hide the latency of their look-ups.
const TURNS: usize = 4;
/// The most quads in a *run*: the part of a row that is decoded between two reads of the MEL queue.
const RUN: usize = 32;
/// The worst case: 512 rows of 8 words, zero words before them, and room to read a whole run in the
/// last row.
const MAX_WORDS: usize = 4096 + 8 + RUN + 8;
const FIRST_WORD: usize = 8;
/// No block needs more VLC bytes than this, which is enough for 512 pairs of quads at 38 bits each,
/// with stuffing.
const MAX_VLC_BYTES: usize = 2800;
/// The low half of the VLC stream's first byte belongs to the suffix length Scup.
pub const FIRST_VLC_BIT: usize = 4;

/// The bit of an index into [`QUADS`] that holds the next MEL symbol.
const MEL_BIT: u32 = 10;
const TAKES_SYMBOL: u32 = 1 << 31;

/// The VLC tables, with the next MEL symbol as one more index bit, so that decoding a quad needs no
/// branch. An entry has [`TAKES_SYMBOL`] set if the quad consumes that symbol.
static QUADS: [[u32; 2 << MEL_BIT]; 2] = {
    let (mut tables, mut index) = ([[0; 2 << MEL_BIT]; 2], 0);
    while index < 4 << MEL_BIT {
        let (table, symbol, plain) = (index >> (MEL_BIT + 1), index >> MEL_BIT & 1, index % 1024);
        tables[table][index % (2 << MEL_BIT)] = match (plain >> quad::CONTEXT_SHIFT, symbol) {
            (0, 0) => TAKES_SYMBOL,
            (0, _) => TAKES_SYMBOL | DECODE_TABLES.quad[table][plain],
            _ => DECODE_TABLES.quad[table][plain],
        };
        index += 1;
    }
    tables
};

/// The quads of a block.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct QuadGrid {
    pub across: usize,
    pub down: usize,
    /// The distance between rows of words. It is a multiple of 8, and leaves at least one zero word
    /// after each row.
    stride: usize,
}

/// The MEL and VLC bytes of a block.
#[derive(Clone, Copy, Default)]
pub struct Suffix<'a> {
    pub bytes: &'a [u8],
    pub grid: QuadGrid,
}

/// The decoded words of a block.
#[derive(Clone, Copy)]
pub struct Quads<'a> {
    words: &'a [u16],
    pub grid: QuadGrid,
}

/// The working memory for one block.
#[derive(Zeroable)]
#[repr(C, align(64))]
pub struct QuadLane {
    words: [u16; MAX_WORDS],
    /// What the row above adds to the contexts of the current run.
    contexts: [u16; RUN],
    /// For the current run: the VLC table entries of each pair's first and second quad, and each
    /// pair's U-VLC table entry with the VLC bits that it applies to.
    entries: [[u32; RUN / 2]; 2],
    residuals: [[u32; RUN / 2]; 2],
    pub(super) vlc: [u8; 4096 + 8],
    pub(super) overrun: bool,
}

/// The state that passes from one quad to the next.
#[derive(Clone, Copy)]
struct Cursor {
    position: usize,
    /// The queued MEL symbols, with the next one at [`MEL_BIT`].
    mel: u64,
    /// The entry of the quad on the left.
    left: u32,
}

/// Which of a quad's samples are significant.
#[inline(always)]
pub fn rho(word: u16) -> u16 {
    (word | word >> TOP_BITS_SHIFT) & 15
}

/// The U-VLC suffixes of a pair of quads, from its entry in the table and its bits.
#[inline(always)]
fn suffixes(entry: u32, bits: u32) -> [u32; 2] {
    let (length, prefixes, first_length) = (entry & 31, entry >> 8 & 7, entry >> 11 & 7);
    let both = (bits & !(u32::MAX << length)) >> prefixes;
    [both & !(u32::MAX << first_length), both >> first_length]
}

impl QuadGrid {
    pub fn new(width: usize, height: usize) -> Self {
        let across = width.div_ceil(2);
        Self { across, down: height.div_ceil(2), stride: (across + 1).next_multiple_of(8) }
    }
}

impl<'a> Quads<'a> {
    /// A row, padded with zero words to a multiple of 8.
    #[inline(always)]
    pub fn row(&self, y: usize) -> &'a [u16] {
        &self.words[y * self.grid.stride..][..self.grid.across.next_multiple_of(8)]
    }
}

impl QuadLane {
    pub fn quads(&self, grid: QuadGrid) -> Result<Quads<'_>, BlockFault> {
        if self.overrun {
            return Err(BlockFault::VlcOverrun);
        }
        Ok(Quads { words: &self.words[FIRST_WORD..], grid })
    }

    /// Unstuffs the VLC stream (T.814 7.1.4), and returns the number of its bits.
    #[inline(always)]
    pub(super) fn load(&mut self, suffix: &[u8]) -> usize {
        let (bytes, length) = suffix.split_at(suffix.len() - 2);
        let bytes = &bytes[bytes.len().saturating_sub(MAX_VLC_BYTES)..];
        unstuff::backward(length[0] | 15, bytes, &mut self.vlc)
    }

    /// The words from row `y` on. The slice has room for a whole run.
    #[cfg(target_arch = "x86_64")]
    #[inline(always)]
    pub(super) fn words_from(&mut self, grid: QuadGrid, y: usize) -> &mut [u16] {
        &mut self.words[FIRST_WORD + y * grid.stride..]
    }

    /// Fills `contexts` from the words of the row above, which start at index `above` (T.814 7.3.5).
    /// Returns whether any context is not 0.
    #[inline(always)]
    fn find_contexts(&mut self, above: usize) -> bool {
        const LEFT: u16 = 0x22;
        const RIGHT: u16 = 0x88;
        let row = |start: usize| *self.words[start..].first_chunk::<RUN>().expect("there is room");
        let (west, north, east) = (row(above - 1), row(above), row(above + 1));
        let mut contexts = [0; RUN];
        for x in 0..RUN {
            let north_west = west[x] & RIGHT | north[x] & LEFT;
            let north_east = north[x] & RIGHT | east[x] & LEFT;
            contexts[x] = (north_west.min(1) | north_east.min(1) << 2) << quad::CONTEXT_SHIFT;
        }
        self.contexts = contexts;
        contexts != [0; RUN]
    }

    /// Writes the words of the current run from index `start` on. The words after the run's last quad
    /// get arbitrary values.
    #[inline(always)]
    fn write_words(&mut self, start: usize) {
        let pairs = self.words[start..][..RUN].as_chunks_mut::<2>().0;
        for (pair, words) in pairs.iter_mut().enumerate() {
            let (entry, bits) = (self.residuals[0][pair], self.residuals[1][pair]);
            let [first, second] = suffixes(entry, bits);
            let (first, second) =
                ((entry >> 16).wrapping_add(first), (entry >> 24).wrapping_add(second));
            let word = |quad: usize, residual: u32| {
                self.entries[quad][pair] >> quad::E_K_SHIFT & 255
                    | (residual & 255) << RESIDUAL_SHIFT
            };
            *words =
                bytemuck::cast::<_, [u16; 2]>((word(0, first) | word(1, second) << 16).to_le())
                    .map(u16::from_le);
        }
    }
}

/// Decodes each block into the lane with the same index. It is fastest if blocks of one size follow
/// each other.
#[inline(always)]
pub fn decode(lanes: &mut [QuadLane; LANES], blocks: &[Suffix]) {
    decode_in_turns::<false>(lanes, blocks);
}

/// Like [`decode`], for long (64-bit) coefficients. Only their residuals can be large enough to have
/// a U-VLC extension.
#[inline(always)]
pub fn decode_long(lanes: &mut [QuadLane; LANES], blocks: &[Suffix]) {
    decode_in_turns::<true>(lanes, blocks);
}

#[inline(always)]
fn decode_in_turns<const LONG: bool>(lanes: &mut [QuadLane; LANES], blocks: &[Suffix]) {
    let mut done = 0;
    while let rest @ [first, ..] = &blocks[done..] {
        let lanes = &mut lanes[done..];
        done += match rest.iter().take(TURNS).take_while(|it| it.grid == first.grid).count() {
            TURNS if !LONG => decode_together::<TURNS, false>(lanes, rest),
            1 => decode_together::<1, LONG>(lanes, rest),
            _ => decode_together::<2, LONG>(lanes, rest),
        };
    }
}

/// Decodes the first `N` blocks, and returns that number.
#[inline(always)]
fn decode_together<const N: usize, const LONG: bool>(
    lanes: &mut [QuadLane],
    blocks: &[Suffix],
) -> usize {
    let (lanes, grid) =
        (lanes.first_chunk_mut::<N>().expect("each block has a lane"), blocks[0].grid);
    let (mut vlc_bits, mut mels) = ([0; N], [Mel::EMPTY; N]);
    for lane in 0..N {
        (vlc_bits[lane], mels[lane]) =
            (lanes[lane].load(blocks[lane].bytes), Mel::new(blocks[lane].bytes));
    }
    let mut cursors = [Cursor { position: FIRST_VLC_BIT, mel: 0, left: 0 }; N];

    for y in 0..grid.down {
        let row = FIRST_WORD + y * grid.stride;
        cursors.iter_mut().for_each(|cursor| cursor.left = 0);
        // In the first row, a pair's residuals can take a MEL symbol too. Runs are shorter there, so
        // that 32 symbols suffice.
        let run = if y == 0 { RUN / 2 } else { RUN };
        for x in (0..grid.across).step_by(run) {
            let count = run.min(grid.across - x);
            let symbols = if y == 0 { count + count / 2 } else { count } as u32;
            let mut empty = y > 0;
            for lane in 0..N {
                // A sentinel 1 above the symbols shows afterwards how many were taken.
                let (next, end) = (u64::from(mels[lane].peek()), 1 << symbols);
                cursors[lane].mel = (next & (end - 1) | end) << MEL_BIT;
                let busy = y > 0 && lanes[lane].find_contexts(row + x - grid.stride);
                empty &= !busy
                    && cursors[lane].left & quad::CONTEXT_MASK == 0
                    && cursors[lane].mel == 1 << (symbols + MEL_BIT);
            }
            if empty {
                mels.iter_mut().for_each(|mel| mel.skip(symbols));
                lanes.iter_mut().for_each(|lane| lane.words[row + x..][..RUN + 8].fill(0));
                continue;
            }
            match y {
                0 => decode_run::<N, true, LONG>(lanes, &mut cursors, count),
                _ => decode_run::<N, false, LONG>(lanes, &mut cursors, count),
            }
            for lane in 0..N {
                mels[lane].skip(symbols + MEL_BIT - cursors[lane].mel.ilog2());
                lanes[lane].write_words(row + x);
                lanes[lane].words[row + x + count..][..8].fill(0);
            }
        }
    }
    for lane in 0..N {
        lanes[lane].overrun = cursors[lane].position > vlc_bits[lane];
    }
    N
}

#[inline(always)]
fn decode_run<const N: usize, const FIRST_ROW: bool, const LONG: bool>(
    lanes: &mut [QuadLane; N],
    cursors: &mut [Cursor; N],
    count: usize,
) {
    for pair in 0..(count / 2).min(RUN / 2) {
        for lane in 0..N {
            cursors[lane].pair::<FIRST_ROW, true, LONG>(&mut lanes[lane], pair);
        }
    }
    if count % 2 == 1 {
        for lane in 0..N {
            cursors[lane].pair::<FIRST_ROW, false, LONG>(&mut lanes[lane], count / 2);
        }
    }
}

impl Cursor {
    #[inline(always)]
    fn pair<const FIRST_ROW: bool, const BOTH: bool, const LONG: bool>(
        &mut self,
        lane: &mut QuadLane,
        pair: usize,
    ) {
        let above = |x: usize| if FIRST_ROW { 0 } else { lane.contexts[x].into() };
        let mut bits = peek(&lane.vlc, self.position);
        let first = self.quad::<FIRST_ROW>(above(2 * pair), &mut bits);
        let second = if BOTH { self.quad::<FIRST_ROW>(above(2 * pair + 1), &mut bits) } else { 0 };

        const U_OFF: u32 = 1 << quad::U_OFF_SHIFT;
        let mut mode = (first & U_OFF) + 2 * (second & U_OFF);
        if FIRST_ROW && mode == pair_mode::BOTH * U_OFF {
            mode = (pair_mode::FIRST_ROW_BOTH + (self.mel as u32 >> MEL_BIT & 1)) * U_OFF;
            self.mel >>= 1;
        }
        let mut entry = DECODE_TABLES.residual[(mode | bits as u32 & 63) as usize % 512];
        // All three table entries have their lengths in their low bits, so one sum gives the total.
        self.position += (first.wrapping_add(second).wrapping_add(entry) & 63) as usize;
        if LONG {
            let mut following = bits >> (entry & 31);
            for (suffix, place) in suffixes(entry, bits as u32).into_iter().zip([16, 24]) {
                if suffix >= LEAST_EXTENDED_SUFFIX {
                    entry += (4 * (following as u32 & 15)) << place;
                    (following, self.position) = (following >> 4, self.position + 4);
                }
            }
        }
        (lane.entries[0][pair], lane.entries[1][pair]) = (first, second);
        (lane.residuals[0][pair], lane.residuals[1][pair]) = (entry, bits as u32);
    }

    #[inline(always)]
    fn quad<const FIRST_ROW: bool>(&mut self, above: u32, bits: &mut u64) -> u32 {
        let index = (above | self.left) & quad::CONTEXT_MASK
            | self.mel as u32 & 1 << MEL_BIT
            | *bits as u32 & 127;
        let entry = QUADS[usize::from(!FIRST_ROW)][index as usize];
        self.mel >>= entry / TAKES_SYMBOL;
        self.left = entry;
        *bits >>= entry & 63;
        entry
    }
}
