//! MagSgn with AVX2: eight quads at a time, one in each lane (T.814 7.3.7 and 7.3.8).

use std::arch::x86_64::*;

use bytemuck::cast;

use super::magsgn::{MagSgn, Output, Used};
use super::quads::{Quads, RESIDUAL_SHIFT, TOP_BITS_SHIFT};
use crate::backend::cpu::grid::BlockRows;
use crate::plan::BlockFault;

/// If eight quads have at most this many bits, all their samples start within one vector load.
const NEAR_BITS: usize = 248;
/// The most bytes that are read for eight quads.
const FAR_BYTES: usize = 8 * 4 * 4 + 8;

#[target_feature(enable = "avx2,bmi1,bmi2,fma,lzcnt,popcnt")]
pub fn decode(
    state: &mut MagSgn,
    bytes: &[u8],
    quads: Quads,
    max_exponent: u32,
    output: Output,
    rows: &mut BlockRows,
) -> Result<(), BlockFault> {
    let bits = state.start(bytes, quads)?;
    let used = match output {
        Output::Integer { plane } => {
            let plane = splat(plane);
            decode_rows(state, quads, max_exponent, rows, |t, sign, significant| {
                let magnitude = _mm256_srli_epi32::<1>(_mm256_sllv_epi32(t, plane));
                let positive = _mm256_srli_epi32::<1>(significant);
                _mm256_sign_epi32(magnitude, _mm256_or_si256(sign, positive))
            })
        }
        Output::Float { factor } => {
            let factor = _mm256_set1_ps(factor);
            decode_rows(state, quads, max_exponent, rows, |t, sign, significant| {
                let value = _mm256_castps_si256(_mm256_mul_ps(_mm256_cvtepi32_ps(t), factor));
                _mm256_or_si256(_mm256_and_si256(value, significant), sign)
            })
        }
        Output::SignMagnitude => {
            decode_rows(state, quads, max_exponent, rows, |t, sign, significant| {
                _mm256_or_si256(_mm256_and_si256(t, significant), sign)
            })
        }
    };
    used.check(bits, max_exponent)
}

#[target_feature(enable = "avx2,bmi1,bmi2,fma,lzcnt,popcnt")]
fn decode_rows(
    state: &mut MagSgn,
    quads: Quads,
    max_exponent: u32,
    rows: &mut BlockRows,
    convert: impl Fn(__m256i, __m256i, __m256i) -> __m256i,
) -> Used {
    let zero = _mm256_setzero_si256();
    let (mut position, mut largest_bound) = (0, zero);
    let [mut above, mut current] = state.edges.each_mut();
    for y in 0..quads.grid.down {
        let [top, bottom] = rows.pair(2 * y);
        for (index, &words) in quads.row(y).as_chunks::<8>().0.iter().enumerate() {
            let x = 8 * index % 512;
            let words = _mm256_cvtepu16_epi32(cast(words));
            let (mut values, mut samples) = ([zero; 4], [zero; 4]);
            if _mm256_testz_si256(words, words) == 0 {
                let neighbours = _mm256_or_si256(
                    _mm256_or_si256(load(&above[1][x..]), load(&above[0][x + 1..])),
                    _mm256_or_si256(load(&above[1][x + 1..]), load(&above[0][x + 2..])),
                );
                let rho =
                    _mm256_or_si256(words, _mm256_srli_epi32::<{ TOP_BITS_SHIFT as i32 }>(words));
                let bound = exponent_bounds(words, rho, neighbours);
                largest_bound = _mm256_max_epi32(largest_bound, bound);
                let bound = _mm256_min_epi32(bound, splat(max_exponent));
                let significant = flags(rho, 0);
                values = read_values(&state.stream, &mut position, words, bound, significant);
                for sample in 0..4 {
                    let t = _mm256_add_epi32(_mm256_or_si256(values[sample], splat(1)), splat(2));
                    let sign = _mm256_slli_epi32::<31>(values[sample]);
                    samples[sample] = convert(t, sign, significant[sample]);
                }
            }
            current[0][x + 1..][..8].copy_from_slice(&cast::<_, [u32; 8]>(values[1]));
            current[1][x + 1..][..8].copy_from_slice(&cast::<_, [u32; 8]>(values[3]));
            store_interleaved(top, 2 * x, samples[0], samples[2]);
            store_interleaved(bottom, 2 * x, samples[1], samples[3]);
        }
        std::mem::swap(&mut above, &mut current);
    }
    let exponent = cast::<_, [u32; 8]>(largest_bound).into_iter().fold(0, u32::max);
    Used { bits: position, exponent }
}

/// The exponent bound U of each quad: the predicted exponent κ plus the residual u.
#[inline]
#[target_feature(enable = "avx2")]
fn exponent_bounds(words: __m256i, rho: __m256i, neighbours: __m256i) -> __m256i {
    // The logarithm comes from a conversion to float. Clearing the bit below the leading one keeps
    // that conversion from rounding up.
    let leading = _mm256_andnot_si256(_mm256_srli_epi32::<1>(neighbours), neighbours);
    let exponent = _mm256_srli_epi32::<23>(_mm256_castps_si256(_mm256_cvtepi32_ps(leading)));
    let log2 = _mm256_sub_epi32(exponent, splat(127));
    let rho = _mm256_and_si256(rho, splat(15));
    let others = _mm256_and_si256(rho, _mm256_sub_epi32(rho, splat(1)));
    let alone = _mm256_cmpeq_epi32(others, _mm256_setzero_si256());
    let kappa = _mm256_max_epi32(_mm256_andnot_si256(alone, log2), splat(1));
    _mm256_add_epi32(kappa, _mm256_srli_epi32::<{ RESIDUAL_SHIFT as i32 }>(words))
}

/// The MagSgn value of each of the quads' samples.
#[inline]
#[target_feature(enable = "avx2")]
fn read_values(
    stream: &[u8],
    position: &mut usize,
    words: __m256i,
    bound: __m256i,
    significant: [__m256i; 4],
) -> [__m256i; 4] {
    let add = |a, b| _mm256_add_epi32(a, b);
    let known = flags(words, 0);
    let count = |sample: usize| _mm256_and_si256(add(bound, known[sample]), significant[sample]);
    let counts = [count(0), count(1), count(2), count(3)];
    let left_column = add(counts[0], counts[1]);
    let totals = add(left_column, add(counts[2], counts[3]));
    let mut ends = add(totals, _mm256_slli_si256::<4>(totals));
    ends = add(ends, _mm256_slli_si256::<8>(ends));
    let half_totals = _mm256_shuffle_epi32::<0xFF>(ends);
    ends = add(ends, _mm256_permute2x128_si256::<0x08>(half_totals, half_totals));
    let total = _mm256_extract_epi32::<7>(ends) as usize;

    let left = add(_mm256_sub_epi32(ends, totals), splat(*position as u32 % 8));
    let right = add(left, left_column);
    let bytes = &stream[*position / 8 % 16384..][..FAR_BYTES];
    *position += total;
    let deep = _mm256_movemask_epi8(_mm256_cmpgt_epi32(bound, splat(16))) != 0;
    let windows = if deep {
        let far = |start| far_window(bytes, start);
        [far(left), far(add(left, counts[0])), far(right), far(add(right, counts[2]))]
    } else {
        let (left, right) = match total <= NEAR_BITS {
            true => (near_window(bytes, left), near_window(bytes, right)),
            false => (far_window(bytes, left), far_window(bytes, right)),
        };
        [left, _mm256_srlv_epi32(left, counts[0]), right, _mm256_srlv_epi32(right, counts[2])]
    };

    let top_bits = flags(words, TOP_BITS_SHIFT);
    let value = |sample: usize| {
        let top = _mm256_sllv_epi32(splat(1), counts[sample]);
        let read = _mm256_and_si256(windows[sample], _mm256_sub_epi32(top, splat(1)));
        let top_is_set = _mm256_and_si256(top_bits[sample], known[sample]);
        _mm256_or_si256(read, _mm256_and_si256(top, top_is_set))
    };
    [value(0), value(1), value(2), value(3)]
}

/// The 32 bits that begin at each of the bit offsets `starts`, which have to be below 256.
#[inline]
#[target_feature(enable = "avx2")]
fn near_window(bytes: &[u8], starts: __m256i) -> __m256i {
    let words = _mm256_srli_epi32::<5>(starts);
    let pick = |bytes: &[u8]| {
        _mm256_permutevar8x32_epi32(bytemuck::pod_read_unaligned(&bytes[..32]), words)
    };
    join(pick(bytes), pick(&bytes[4..]), starts)
}

/// The 32 bits that begin at each of the bit offsets `starts`, which have to be below 1024.
#[inline]
#[target_feature(enable = "avx2")]
fn far_window(bytes: &[u8], starts: __m256i) -> __m256i {
    let words = _mm256_and_si256(_mm256_srli_epi32::<5>(starts), splat(31));
    // SAFETY: the indices are at most 31, and the slice has 32 words.
    let pick =
        |bytes: &[u8]| unsafe { _mm256_i32gather_epi32::<4>(bytes[..128].as_ptr().cast(), words) };
    join(pick(bytes), pick(&bytes[4..]), starts)
}

#[inline]
#[target_feature(enable = "avx2")]
fn join(low: __m256i, high: __m256i, starts: __m256i) -> __m256i {
    let shift = _mm256_and_si256(starts, splat(31));
    let high = _mm256_sllv_epi32(high, _mm256_sub_epi32(splat(32), shift));
    _mm256_or_si256(_mm256_srlv_epi32(low, shift), high)
}

/// For each of a quad's four samples, a mask of the lanes whose word has the bit `shift + sample`
/// set.
#[inline]
#[target_feature(enable = "avx2")]
fn flags(words: __m256i, shift: u32) -> [__m256i; 4] {
    let flag = |sample: u32| {
        let bit = splat(1 << (shift + sample));
        _mm256_cmpeq_epi32(_mm256_and_si256(words, bit), bit)
    };
    [flag(0), flag(1), flag(2), flag(3)]
}

/// Interleaves `even` and `odd` into 16 samples, and writes as many as fit in `row` from `x` on.
#[inline]
#[target_feature(enable = "avx2")]
fn store_interleaved(row: &mut [u32], x: usize, even: __m256i, odd: __m256i) {
    let (low, high) = (_mm256_unpacklo_epi32(even, odd), _mm256_unpackhi_epi32(even, odd));
    let halves = [
        _mm256_permute2x128_si256::<0x20>(low, high),
        _mm256_permute2x128_si256::<0x31>(low, high),
    ];
    let rest = row.get_mut(x..).unwrap_or_default();
    if let Some(whole) = rest.first_chunk_mut::<16>() {
        *whole = cast(halves);
        return;
    }
    for (part, half) in rest.chunks_mut(8).zip(halves) {
        let inside =
            _mm256_cmpgt_epi32(splat(part.len() as u32), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
        // SAFETY: the mask leaves out the lanes past the end of `part`.
        unsafe { _mm256_maskstore_epi32(part.as_mut_ptr().cast(), inside, half) };
    }
}

#[inline]
#[target_feature(enable = "avx2")]
fn splat(value: u32) -> __m256i {
    _mm256_set1_epi32(value as i32)
}

#[inline(always)]
fn load(values: &[u32]) -> __m256i {
    bytemuck::pod_read_unaligned(bytemuck::cast_slice(&values[..8]))
}
