//! The SigProp and MagRef passes (T.814 7.4 and 7.5).
//!
//! They work on groups of 4×4 samples. A group's mask has a nibble for each column, top row lowest.

use bytemuck::Zeroable;

use super::quads::{Quads, rho};
use super::unstuff::{self, peek};
use crate::codestream::ht_tables::DECODE_TABLES;
use crate::plan::BlockJob;

/// Neither pass needs more bytes than this, which is enough for two bits for each of 4096 samples,
/// with stuffing.
const MAX_BYTES: usize = 1200;
const STREAM_BYTES: usize = 2048 + 8;
/// Room for the widest stripe, of 256 groups, with one zero before it and two after.
const STRIPE_LENGTH: usize = 256 + 4;
const TOP_ROW: u32 = 0x1111;

type Stripe = [u16; STRIPE_LENGTH];

/// The working memory for one block.
#[derive(Zeroable)]
pub struct Refinement {
    sigprop: [u8; STREAM_BYTES],
    magref: [u8; STREAM_BYTES],
    /// Significance after the cleanup pass, in this stripe and the next.
    cleanup: [Stripe; 2],
    /// Significance after SigProp, in the stripe above.
    above: Stripe,
    /// The samples with a significant sample in their own column, at most a row away.
    near: Stripe,
    /// A byte for each column. The low nibble has the bits that SigProp or MagRef gave its samples,
    /// and the high nibble the signs of the newly significant ones.
    columns: [[u8; 4]; STRIPE_LENGTH],
}

/// Refines `samples` by one bit-plane. They hold each sample's sign and `t` (see [`BlockJob`]), in
/// rows padded to a multiple of 8. `BMI2` may be true only if the processor has those instructions.
#[inline(always)]
pub fn refine<const BMI2: bool>(
    state: &mut Refinement,
    pieces: [&[u8]; 2],
    quads: Quads,
    job: &BlockJob,
    samples: &mut [u32],
) {
    state.load(pieces, job.passes == 3);
    let (width, height) = (usize::from(job.width), usize::from(job.height));
    let (groups, stride) = (width.div_ceil(4), width.next_multiple_of(8));
    let (mut sigprop_position, mut magref_position) = (0, 0);
    state.above[..groups + 2].fill(0);
    find_significance(quads, width, height, 0, &mut state.cleanup[0]);

    for (stripe, rows) in samples.chunks_mut(4 * stride).enumerate() {
        find_significance(quads, width, height, stripe + 1, &mut state.cleanup[(stripe + 1) % 2]);
        let (current, below) = (&state.cleanup[stripe % 2], &state.cleanup[(stripe + 1) % 2]);
        let below_mask = if job.causal == 0 { TOP_ROW } else { 0 };
        for group in 0..groups + 2 {
            let own = u32::from(current[group]);
            state.near[group] =
                (own | (own & 0x7777) << 1
                    | (own & 0xEEEE) >> 1
                    | u32::from(state.above[group]) >> 3 & TOP_ROW
                    | (u32::from(below[group]) & below_mask) << 3) as u16;
        }

        let (whole_group, last_group) =
            (inside(4, height, 0, stripe), inside(width, height, groups - 1, stripe));
        let mut from_left = 0;
        for group in 0..groups {
            let own = u32::from(current[group + 1]);
            let [left, near, right] = [0, 1, 2].map(|at| u32::from(state.near[group + at]));
            let candidates = near | near << 4 | near >> 4 | left >> 12 | right << 12;
            let free = !own & if group + 1 < groups { whole_group } else { last_group };
            let (mut new, mut signs) = (0, 0);
            if (candidates | from_left) & free != 0 {
                let (mut bits, mut used) = (peek(&state.sigprop, sigprop_position), 0);
                for shift in [0, 4, 8, 12] {
                    let column =
                        (free >> shift & 15) << 8 | ((candidates >> shift | from_left) & 15) << 4;
                    let entry =
                        u32::from(DECODE_TABLES.sigprop[(column | bits as u32 & 15) as usize]);
                    new |= (entry & 15) << shift;
                    from_left = entry >> 4 & 15;
                    bits >>= entry >> 8 & 7;
                    used += entry >> 8;
                }
                signs = deposit::<BMI2>(bits as u32, new);
                sigprop_position += (used + new.count_ones()) as usize;
            } else {
                from_left = 0;
            }
            let mut refined = 0;
            if job.passes == 3 {
                refined = deposit::<BMI2>(peek(&state.magref, magref_position) as u32, own);
                magref_position += own.count_ones() as usize;
            }
            state.above[group + 1] = (own | new) as u16;
            state.columns[group] = (by_column(new | refined) | by_column(signs) << 4).to_le_bytes();
        }
        merge(state, rows, stride, job.passes == 3);
    }
}

impl Refinement {
    /// Unstuffs SigProp from the segment's start and MagRef from its end (T.814 7.1.5, 7.1.6). Both
    /// streams continue with zeros.
    #[inline(always)]
    fn load(&mut self, pieces: [&[u8]; 2], with_magref: bool) {
        let mut joined = [0; MAX_BYTES];
        let length = (pieces[0].len() + pieces[1].len()).min(MAX_BYTES);
        let first = pieces[0].len().min(length);
        joined[..first].copy_from_slice(&pieces[0][..first]);
        joined[first..length].copy_from_slice(&pieces[1][..length - first]);
        self.sigprop[..MAX_BYTES].fill(0);
        unstuff::forward(&joined[..length], 0, &mut self.sigprop);
        if with_magref {
            let last = pieces[1].len().min(length);
            joined[..length - last]
                .copy_from_slice(&pieces[0][pieces[0].len() - (length - last)..]);
            joined[length - last..length].copy_from_slice(&pieces[1][pieces[1].len() - last..]);
            self.magref[..MAX_BYTES].fill(0);
            unstuff::backward(joined[length - 1], &joined[..length - 1], &mut self.magref);
        }
    }
}

/// The samples of a group that are within the block.
#[inline(always)]
fn inside(width: usize, height: usize, group: usize, stripe: usize) -> u32 {
    let (columns, rows) = ((width - 4 * group).min(4), height.saturating_sub(4 * stripe).min(4));
    (TOP_ROW * ((1 << rows) - 1)) & ((1 << (4 * columns)) - 1)
}

#[inline(always)]
fn find_significance(quads: Quads, width: usize, height: usize, stripe: usize, masks: &mut Stripe) {
    let groups = width.div_ceil(4);
    masks[..groups + 2].fill(0);
    let spread = |word: u16| u32::from(rho(word) | rho(word) << 2) & 0x33;
    let rows = inside(4, height, 0, stripe);
    for y in 2 * stripe..quads.grid.down.min(2 * stripe + 2) {
        for (mask, pair) in masks[1..=groups].iter_mut().zip(quads.row(y).as_chunks::<2>().0) {
            *mask |= ((spread(pair[0]) | spread(pair[1]) << 8) << (y % 2 * 2) & rows) as u16;
        }
    }
    masks[groups] &= inside(width, height, groups - 1, stripe) as u16;
}

/// Spreads the low bits of `bits` over the ones of a group's mask.
#[inline(always)]
fn deposit<const BMI2: bool>(bits: u32, mask: u32) -> u32 {
    #[cfg(target_arch = "x86_64")]
    if BMI2 {
        // SAFETY: the routine is built with this only for the tables that need BMI2.
        return unsafe { std::arch::x86_64::_pdep_u32(bits, mask) };
    }
    let column = |shift: u32| {
        let own = bits >> (mask & ((1 << shift) - 1)).count_ones() & 15;
        u32::from(DECODE_TABLES.deposit[((mask >> shift & 15) << 4 | own) as usize] & 15) << shift
    };
    column(0) | column(4) | column(8) | column(12)
}

/// Moves each nibble of a group's mask into a byte of its own.
#[inline(always)]
fn by_column(mask: u32) -> u32 {
    let halves = (mask | mask << 8) & 0x00FF_00FF;
    (halves | halves << 4) & 0x0F0F_0F0F
}

#[inline(always)]
fn merge(state: &Refinement, rows: &mut [u32], stride: usize, with_magref: bool) {
    let without_bit = u32::from(with_magref);
    for (y, row) in rows.chunks_exact_mut(stride).enumerate() {
        for (sample, &column) in row.iter_mut().zip(state.columns.as_flattened()) {
            let column = u32::from(column) >> (y % 4);
            let bit = column & 1;
            let doubled = *sample & 1 << 31 | *sample << 1;
            let refined = doubled.wrapping_add(2 * bit).wrapping_sub(without_bit);
            *sample = if *sample == 0 { (3 * bit) | column >> 4 << 31 } else { refined };
        }
    }
}
