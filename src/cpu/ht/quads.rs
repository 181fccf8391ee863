//! The serial half of the cleanup pass: MEL and VLC, to a word for each quad.
//!
//! A word is the quad's entry in the VLC table, with its exponent residual u in the top byte.

use bytemuck::Zeroable;

use super::LANES;
use super::mel::Mel;
use super::unstuff::{self, peek};
use crate::codestream::ht_tables::{DECODE_TABLES, pair_mode, quad};
use crate::plan::BlockFault;

pub const RESIDUAL_SHIFT: u32 = 24;
/// Quads decoded between two looks at the MEL queue.
const RUN: usize = 32;
/// 512 rows of 8 words, a zero word before them, and room to read a whole run in the last.
const MAX_WORDS: usize = 4096 + 8 + RUN + 8;
const FIRST_WORD: usize = 8;
/// A block's 512 pairs of quads can use 30 bits each, which 2200 stuffed bytes surely hold.
const MAX_VLC_BYTES: usize = 2200;
/// The low half of the VLC stream's first byte belongs to the length.
const FIRST_VLC_BIT: usize = 4;

/// The quads of a block.
#[derive(Debug, Clone, Copy)]
pub struct QuadGrid {
    pub across: usize,
    pub down: usize,
    /// A multiple of 8, with at least one zero word after each row.
    stride: usize,
}

/// The decoded words of a block.
#[derive(Clone, Copy)]
pub struct Quads<'a> {
    words: &'a [u32],
    pub grid: QuadGrid,
}

/// The working memory for one block.
#[derive(Zeroable)]
pub struct QuadLane {
    words: [u32; MAX_WORDS],
    /// What the row above adds to the contexts of the current run.
    contexts: [u32; RUN],
    run: [u32; RUN],
    vlc: [u8; 4096 + 8],
    overrun: bool,
}

/// The state that passes from one quad to the next.
#[derive(Clone, Copy)]
struct Cursor {
    position: usize,
    mel: u64,
    left: u32,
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
    pub fn row(&self, y: usize) -> &'a [u32] {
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

    /// Returns whether any context is not 0.
    #[inline(always)]
    fn find_contexts(&mut self, above: usize) -> bool {
        const LEFT: u32 = 1 << quad::BOTTOM_SHIFT;
        const RIGHT: u32 = 2 << quad::BOTTOM_SHIFT;
        let words = &self.words[above - 1..][..RUN + 2];
        let mut any = 0;
        for (x, context) in self.contexts.iter_mut().enumerate() {
            let north_west = words[x] >> 1 | words[x + 1];
            let north_east = words[x + 1] | words[x + 2] << 1;
            *context = (north_west & LEFT) >> 3 | (north_east & RIGHT) >> 2;
            any |= *context;
        }
        any != 0
    }
}

/// Decodes the blocks whose MEL and VLC bytes are `suffixes`: one, or one for each lane.
#[inline(always)]
pub fn decode(lanes: &mut [QuadLane; LANES], suffixes: &[&[u8]], grid: QuadGrid) {
    match suffixes.try_into() {
        Ok(all) => decode_together::<LANES>(lanes, all, grid),
        Err(_) => decode_together(std::array::from_mut(&mut lanes[0]), [suffixes[0]], grid),
    }
}

#[inline(always)]
fn decode_together<const N: usize>(
    lanes: &mut [QuadLane; N],
    suffixes: [&[u8]; N],
    grid: QuadGrid,
) {
    let mut vlc_bits = [0; N];
    for lane in 0..N {
        let (bytes, length) = suffixes[lane].split_at(suffixes[lane].len() - 2);
        let bytes = &bytes[bytes.len().saturating_sub(MAX_VLC_BYTES)..];
        vlc_bits[lane] = unstuff::backward(length[0] | 15, bytes, &mut lanes[lane].vlc);
    }
    let mut mels = suffixes.map(Mel::new);
    let mut cursors = [Cursor { position: FIRST_VLC_BIT, mel: 0, left: 0 }; N];

    for y in 0..grid.down {
        let row = FIRST_WORD + y * grid.stride;
        cursors.iter_mut().for_each(|cursor| cursor.left = 0);
        for x in (0..grid.across).step_by(RUN) {
            let count = RUN.min(grid.across - x);
            // In the first row, a pair's residuals can take a symbol too.
            let symbols = if y == 0 { count + count / 2 } else { count } as u32;
            let mut empty = y > 0;
            for lane in 0..N {
                cursors[lane].mel = mels[lane].peek(symbols);
                let busy = y > 0 && lanes[lane].find_contexts(row + x - grid.stride);
                empty &= !busy && cursors[lane].left == 0 && cursors[lane].mel == 1 << symbols;
            }
            if empty {
                lanes.iter_mut().for_each(|lane| lane.run.fill(0));
                cursors.iter_mut().for_each(|cursor| cursor.mel = 1);
            } else if y == 0 {
                decode_run::<N, true>(lanes, &mut cursors, count);
            } else {
                decode_run::<N, false>(lanes, &mut cursors, count);
            }
            for lane in 0..N {
                mels[lane].skip(symbols - cursors[lane].mel.ilog2());
                let QuadLane { words, run, .. } = &mut lanes[lane];
                words[row + x..][..RUN].copy_from_slice(run);
                words[row + x + count..][..8].fill(0);
            }
        }
    }
    for lane in 0..N {
        lanes[lane].overrun = cursors[lane].position > vlc_bits[lane];
    }
}

#[inline(always)]
fn decode_run<const N: usize, const FIRST_ROW: bool>(
    lanes: &mut [QuadLane; N],
    cursors: &mut [Cursor; N],
    count: usize,
) {
    for pair in 0..(count / 2).min(RUN / 2) {
        for lane in 0..N {
            cursors[lane].pair::<FIRST_ROW, true>(&mut lanes[lane], 2 * pair);
        }
    }
    if count % 2 == 1 {
        for lane in 0..N {
            cursors[lane].pair::<FIRST_ROW, false>(&mut lanes[lane], count - 1);
        }
    }
}

impl Cursor {
    #[inline(always)]
    fn pair<const FIRST_ROW: bool, const BOTH: bool>(&mut self, lane: &mut QuadLane, x: usize) {
        let above = |x: usize| if FIRST_ROW { 0 } else { lane.contexts[x] };
        let mut bits = peek(&lane.vlc, self.position);
        let first = self.quad::<FIRST_ROW>(above(x), &mut bits);
        let second = if BOTH { self.quad::<FIRST_ROW>(above(x + 1), &mut bits) } else { 0 };

        // The sum has both lengths in its low bits, and u_off is already in place for the index.
        const U_OFF: u32 = 1 << quad::U_OFF_SHIFT;
        let mut mode = (first & U_OFF) + 2 * (second & U_OFF);
        if FIRST_ROW && mode == pair_mode::BOTH * U_OFF {
            mode = (pair_mode::FIRST_ROW_BOTH + (self.mel as u32 & 1)) * U_OFF;
            self.mel >>= 1;
        }
        let entry = DECODE_TABLES.residual[(mode | bits as u32 & 63) as usize % 512];
        let (length, prefixes, first_suffix) = (entry & 63, entry >> 8 & 7, entry >> 11 & 7);
        self.position += ((first + second).wrapping_add(entry) & 63) as usize;
        let suffixes = (bits & ((1 << length) - 1)) as u32 >> prefixes;
        let first_residual = (entry >> 16) + (suffixes & ((1 << first_suffix) - 1));
        let second_residual = (entry >> 24) + (suffixes >> first_suffix);
        lane.run[x] = first | first_residual << RESIDUAL_SHIFT;
        if BOTH {
            lane.run[x + 1] = second | second_residual << RESIDUAL_SHIFT;
        }
    }

    #[inline(always)]
    fn quad<const FIRST_ROW: bool>(&mut self, above: u32, bits: &mut u64) -> u32 {
        let context = above | self.left;
        let table = &DECODE_TABLES.quad[usize::from(!FIRST_ROW)];
        let entry = table[(context | *bits as u32 & 127) as usize % 1024];
        let coded = context | self.mel as u32 & 1 != 0;
        let entry = std::hint::select_unpredictable(coded, entry, 0);
        self.mel >>= u32::from(context == 0);
        self.left = entry & quad::CONTEXT_MASK;
        *bits >>= entry & 63;
        entry
    }
}
