//! The parallel half of the cleanup pass: from MagSgn bits to samples, in portable code (T.814 7.3.7
//! and 7.3.8).

use bytemuck::{Pod, Zeroable, try_cast_slice_mut};

use super::long;
use super::quads::{Quads, RESIDUAL_SHIFT, TOP_BITS_SHIFT, rho};
use super::unstuff::{self, peek};
use crate::backend::cpu::grid::BlockRows;
use crate::plan::{BlockFault, BlockJob};

/// No block needs more MagSgn bytes than this, which is enough for 4096 samples of 48 bits with
/// stuffing.
const MAX_BYTES: usize = 28_100;
/// Room for the widest row, of 512 quads, with a zero before it and a vector's length after it.
pub const EDGE_LENGTH: usize = 512 + 16;

/// The working memory for one block.
#[derive(Zeroable)]
pub struct MagSgn {
    pub(super) stream: [u8; 32768 + 8],
    /// The MagSgn values of each quad's bottom left and bottom right samples, which predict the
    /// exponents of the next row. The row above and the current row alternate between the two halves.
    pub(super) edges: [[[u32; EDGE_LENGTH]; 2]; 2],
    /// Like `edges`, for the portable code. The values have 64 bits because that code also decodes
    /// long coefficients.
    plain_edges: [[[u64; EDGE_LENGTH]; 2]; 2],
}

/// How each sample's `t` (see [`BlockJob`]) is converted for output.
#[derive(Debug, Clone, Copy)]
pub enum Output {
    Integer {
        plane: u32,
    },
    Float {
        factor: f32,
    },
    /// `t` itself, with the sign in the top bit.
    SignMagnitude,
}

impl Output {
    pub fn of(job: &BlockJob) -> Self {
        match job.reversible {
            0 => Self::Float { factor: job.float_factor() },
            _ => Self::Integer { plane: job.plane.into() },
        }
    }

    /// `sign` is `1 << 31` for a negative sample, and otherwise 0.
    #[inline(always)]
    pub fn convert(self, t: u32, sign: u32) -> u32 {
        match self {
            Self::Integer { plane } => {
                let negative = (sign as i32 >> 31) as u32;
                ((t << plane >> 1) ^ negative).wrapping_sub(negative)
            }
            Self::Float { factor } => (t as i32 as f32 * factor).to_bits() | sign,
            Self::SignMagnitude => t | sign,
        }
    }
}

/// The MagSgn bits that a block consumed, and the largest exponent bound U among its quads.
pub(super) struct Used {
    pub bits: usize,
    pub exponent: u32,
}

impl MagSgn {
    /// Unstuffs a block's MagSgn bytes (T.814 7.1.2) and clears the edges. Returns the number of bits
    /// in the stream.
    #[inline(always)]
    pub(super) fn start(&mut self, bytes: &[u8], quads: Quads) -> Result<usize, BlockFault> {
        const { assert!(MAX_BYTES + unstuff::SLACK < 32768) };
        let (bits, marker) =
            unstuff::forward(&bytes[..bytes.len().min(MAX_BYTES)], 0xFF, &mut self.stream);
        for edge in self.edges.as_flattened_mut() {
            edge[..quads.grid.across.next_multiple_of(16) + 2].fill(0);
        }
        if marker { Err(BlockFault::Stuffing) } else { Ok(bits) }
    }
}

impl Used {
    /// An overrun is reported first. The bits past the end are left over from other blocks, so the
    /// exponents that follow from them mean nothing.
    pub fn check(self, bits: usize, max_exponent: u32) -> Result<(), BlockFault> {
        if self.bits > bits {
            Err(BlockFault::MagSgnOverrun)
        } else if self.exponent > max_exponent {
            Err(BlockFault::Exponent)
        } else {
            Ok(())
        }
    }
}

pub fn decode(
    state: &mut MagSgn,
    bytes: &[u8],
    quads: Quads,
    max_exponent: u32,
    output: Output,
    rows: &mut BlockRows,
) -> Result<(), BlockFault> {
    let convert = |t: u64, sign: u64| output.convert(t as u32, (sign as u32) << 31);
    decode_with(state, bytes, quads, max_exponent, rows, convert)
}

/// Decodes to long coefficients whose lowest coded bit-plane is `plane`. If `plane` is `None`, gives
/// `t` with the sign in the top bit instead.
#[inline(always)]
pub fn decode_long(
    state: &mut MagSgn,
    bytes: &[u8],
    quads: Quads,
    max_exponent: u32,
    plane: Option<u8>,
    rows: &mut BlockRows,
) -> Result<(), BlockFault> {
    let convert = |t: u64, sign: u64| match plane {
        Some(plane) => long::coefficient(t, plane, sign != 0) as u64,
        None => t | sign << 63,
    };
    decode_with(state, bytes, quads, max_exponent, rows, convert)
}

/// `convert` takes a significant sample's `t`, and its sign as 0 or 1.
#[inline(always)]
fn decode_with<Word: Pod>(
    state: &mut MagSgn,
    bytes: &[u8],
    quads: Quads,
    max_exponent: u32,
    rows: &mut BlockRows,
    convert: impl Fn(u64, u64) -> Word,
) -> Result<(), BlockFault> {
    let bits = state.start(bytes, quads)?;
    for edge in state.plain_edges.as_flattened_mut() {
        edge[..quads.grid.across + 2].fill(0);
    }
    let mut used = Used { bits: 0, exponent: 0 };
    let [mut above, mut current] = state.plain_edges.each_mut();
    for y in 0..quads.grid.down {
        // A row below the block is an empty slice, which may be misaligned for the cast.
        let pair = rows.pair(2 * y).map(|row| try_cast_slice_mut(row).unwrap_or_default());
        for (x, &word) in quads.row(y)[..quads.grid.across].iter().enumerate() {
            let (rho, word) = (rho(word), u32::from(word));
            let neighbours = above[1][x] | above[0][x + 1] | above[1][x + 1] | above[0][x + 2];
            let kappa = if rho.count_ones() > 1 { (neighbours | 2).ilog2() } else { 1 };
            let bound = kappa + (word >> RESIDUAL_SHIFT);
            used.exponent = used.exponent.max(bound);
            for sample in 0..4 {
                let (mut value, mut converted) = (0, Word::zeroed());
                if rho >> sample & 1 != 0 {
                    let known = word >> sample & 1;
                    let count = bound.min(max_exponent) - known;
                    value = peek(&state.stream, used.bits) & ((1 << count) - 1)
                        | u64::from(word >> (TOP_BITS_SHIFT + sample) & known) << count;
                    used.bits += count as usize;
                    converted = convert((value | 1) + 2, value & 1);
                }
                let (right, bottom) = (sample as usize / 2, sample as usize % 2);
                if bottom == 1 {
                    current[right][x + 1] = value;
                }
                if let Some(place) = pair[bottom].get_mut(2 * x + right) {
                    *place = converted;
                }
            }
        }
        std::mem::swap(&mut above, &mut current);
    }
    used.check(bits, max_exponent)
}
