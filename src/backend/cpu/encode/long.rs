//! The steps of the cleanup encoder (the inverse of T.814 7.3) that differ for long coefficients,
//! which have 64 bits.

use super::cleanup::{BlockEncoder, Grid};
use super::coefficients::Coefficients;
use crate::codestream::{ENCODE_TABLES, StuffedBits, residual_entry};

pub fn largest_long_magnitude(block: Coefficients<i64>) -> u64 {
    let of_row = |y| block.row(y).iter().fold(0, |most, sample| sample.unsigned_abs().max(most));
    (0..block.height).map(of_row).fold(0, u64::max)
}

/// Appends the cleanup segment of a block whose magnitudes are below 2⁴⁷.
#[inline(always)]
pub fn encode_long(
    encoder: &mut BlockEncoder,
    block: Coefficients<i64>,
    mel: &mut StuffedBits,
    out: &mut Vec<u8>,
) {
    let grid = Grid::new(block.width, block.height);
    encoder.clear_exponents(grid);
    for y in 0..block.height {
        let exponents = &mut encoder.exponents[y % 2][2 * (grid.first + y / 2 * grid.stride)..];
        for (exponent, sample) in exponents.iter_mut().zip(block.row(y)) {
            *exponent =
                (u64::BITS - (2 * sample.unsigned_abs()).saturating_sub(1).leading_zeros()) as u8;
        }
    }
    encoder.classify(grid);
    encoder.look_up(grid);
    encoder.count_magsgn(grid);

    let start = out.len();
    write_magsgn(encoder, grid, block, out);
    encoder.write_mel(grid, mel);
    join_pairs(encoder, grid);
    encoder.finish(grid, start, mel, out);
}

#[inline(always)]
fn write_magsgn(
    encoder: &mut BlockEncoder,
    grid: Grid,
    block: Coefficients<i64>,
    out: &mut Vec<u8>,
) {
    let mut writer = encoder.magsgn.writer();
    for y in (0..block.height).step_by(2) {
        let [top_counts, bottom_counts] =
            encoder.counts.each_ref().map(|it| &it[y * grid.stride..]);
        // If the bottom row lies below the block, its bit counts are 0, so any row can stand in for
        // it.
        let samples = block.row(y).iter().zip(block.row((y + 1).min(block.height - 1)));
        for ((&top, &bottom), (&top_count, &bottom_count)) in
            samples.zip(top_counts.iter().zip(bottom_counts))
        {
            for (sample, count) in [(top, top_count), (bottom, bottom_count)] {
                let value = sample.unsigned_abs().wrapping_sub(1) << 1 | u64::from(sample < 0);
                writer.put(value & !(u64::MAX << count), count.into());
            }
        }
    }
    writer.stuff_forward(0xFF, out);
}

/// Makes each pair's VLC bits, which can be more than 32.
#[inline(always)]
fn join_pairs(encoder: &mut BlockEncoder, grid: Grid) {
    for pair in 0..grid.count / 2 {
        let is_first_row = 2 * pair < grid.stride;
        let [first, second] = [0, 1].map(|quad| u32::from(encoder.residuals[2 * pair + quad]));
        let residuals = match first.max(second) {
            ..32 => {
                ENCODE_TABLES.residual[usize::from(!is_first_row)][(32 * first + second) as usize]
            }
            _ => residual_entry(is_first_row, first, second),
        };
        let (mut code, mut length) = (u64::from(residuals >> 8), residuals as u8);
        for entry in [1, 0].map(|quad| encoder.entries[2 * pair + quad]) {
            (code, length) =
                (code << (entry & 15) | u64::from(entry >> 8), length + (entry & 15) as u8);
        }
        (encoder.codes[pair], encoder.lengths[pair]) = (code, length);
    }
}
