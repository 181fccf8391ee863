//! MagSgn with AVX-512: sixteen quads at a time, one in each lane (T.814 7.3.7 and 7.3.8).

use std::arch::x86_64::*;

use bytemuck::{cast, cast_slice, pod_read_unaligned};

use super::magsgn::{MagSgn, Output, Used};
use super::quads::{Quads, RESIDUAL_SHIFT, TOP_BITS_SHIFT};
use crate::backend::cpu::grid::BlockRows;
use crate::plan::BlockFault;

/// If sixteen quads have at most this many bits, two vector loads hold them all.
const NEAR_BITS: usize = 1024 - 64;
/// The most bytes that are read for sixteen quads.
const FAR_BYTES: usize = 16 * 4 * 4 + 8;

#[target_feature(enable = "avx512f,avx512bw,avx512cd,avx512vl,avx512vbmi2,bmi1,bmi2,lzcnt,popcnt")]
pub fn decode(
    state: &mut MagSgn,
    bytes: &[u8],
    quads: Quads,
    max_exponent: u32,
    output: Output,
    rows: &mut BlockRows,
) -> Result<(), BlockFault> {
    let bits = state.start(bytes, quads)?;
    let with_sign = |magnitude, value, significant| {
        _mm512_maskz_or_epi32(significant, magnitude, _mm512_slli_epi32::<31>(value))
    };
    let used = match output {
        Output::Integer { plane } => {
            decode_rows(state, quads, max_exponent, rows, |t, value, significant| {
                let magnitude =
                    _mm512_maskz_srli_epi32::<1>(significant, _mm512_sllv_epi32(t, splat(plane)));
                _mm512_mask_sub_epi32(
                    magnitude,
                    _mm512_test_epi32_mask(value, splat(1)),
                    splat(0),
                    magnitude,
                )
            })
        }
        Output::Float { factor } => {
            decode_rows(state, quads, max_exponent, rows, |t, value, significant| {
                let magnitude = _mm512_mul_ps(_mm512_cvtepi32_ps(t), _mm512_set1_ps(factor));
                with_sign(_mm512_castps_si512(magnitude), value, significant)
            })
        }
        Output::SignMagnitude => decode_rows(state, quads, max_exponent, rows, with_sign),
    };
    used.check(bits, max_exponent)
}

#[target_feature(enable = "avx512f,avx512bw,avx512cd,avx512vl,avx512vbmi2,bmi1,bmi2,lzcnt,popcnt")]
fn decode_rows(
    state: &mut MagSgn,
    quads: Quads,
    max_exponent: u32,
    rows: &mut BlockRows,
    convert: impl Fn(__m512i, __m512i, __mmask16) -> __m512i,
) -> Used {
    let zero = splat(0);
    let (mut position, mut largest_bound) = (0, zero);
    let [mut above, mut current] = state.edges.each_mut();
    for y in 0..quads.grid.down {
        let [top, bottom] = rows.pair(2 * y);
        for (index, words) in quads.row(y).chunks(16).enumerate() {
            let x = 16 * index % 512;
            // SAFETY: the mask leaves out the lanes past the end of `words`.
            let words = unsafe {
                _mm512_cvtepu16_epi32(_mm256_maskz_loadu_epi16(
                    first_lanes(words.len()),
                    words.as_ptr().cast(),
                ))
            };
            let (mut values, mut samples) = ([zero; 4], [zero; 4]);
            if _mm512_test_epi32_mask(words, words) != 0 {
                let neighbours = _mm512_or_si512(
                    _mm512_or_si512(load(&above[1][x..]), load(&above[0][x + 1..])),
                    _mm512_or_si512(load(&above[1][x + 1..]), load(&above[0][x + 2..])),
                );
                let bound = exponent_bounds(words, neighbours);
                largest_bound = _mm512_max_epi32(largest_bound, bound);
                let bound = _mm512_min_epi32(bound, splat(max_exponent));
                let significant = significant_samples(words);
                values = read_values(&state.stream, &mut position, words, bound, significant);
                for sample in 0..4 {
                    let t = _mm512_add_epi32(_mm512_or_si512(values[sample], splat(1)), splat(2));
                    samples[sample] = convert(t, values[sample], significant[sample]);
                }
            }
            current[0][x + 1..][..16].copy_from_slice(&cast::<_, [u32; 16]>(values[1]));
            current[1][x + 1..][..16].copy_from_slice(&cast::<_, [u32; 16]>(values[3]));
            store_interleaved(top, 2 * x, samples[0], samples[2]);
            store_interleaved(bottom, 2 * x, samples[1], samples[3]);
        }
        std::mem::swap(&mut above, &mut current);
    }
    Used { bits: position, exponent: _mm512_reduce_max_epu32(largest_bound) }
}

/// The exponent bound U of each quad: the predicted exponent κ plus the residual u.
#[inline]
#[target_feature(enable = "avx512f,avx512cd")]
fn exponent_bounds(words: __m512i, neighbours: __m512i) -> __m512i {
    let rho = _mm512_and_si512(
        _mm512_or_si512(words, _mm512_srli_epi32::<TOP_BITS_SHIFT>(words)),
        splat(15),
    );
    let several = _mm512_test_epi32_mask(rho, _mm512_sub_epi32(rho, splat(1)));
    let zeros = _mm512_lzcnt_epi32(_mm512_or_si512(neighbours, splat(2)));
    let kappa = _mm512_mask_sub_epi32(splat(1), several, splat(31), zeros);
    _mm512_add_epi32(kappa, _mm512_srli_epi32::<RESIDUAL_SHIFT>(words))
}

/// The MagSgn value of each of the quads' samples.
#[inline]
#[target_feature(enable = "avx512f,avx512vbmi2")]
fn read_values(
    stream: &[u8],
    position: &mut usize,
    words: __m512i,
    bound: __m512i,
    significant: [__mmask16; 4],
) -> [__m512i; 4] {
    let add = |a, b| _mm512_add_epi32(a, b);
    let bit = |sample: u32| _mm512_and_si512(_mm512_srlv_epi32(words, splat(sample)), splat(1));
    let known = [bit(0), bit(1), bit(2), bit(3)];
    let count = |sample: usize| _mm512_maskz_sub_epi32(significant[sample], bound, known[sample]);
    let counts = [count(0), count(1), count(2), count(3)];
    let left_column = add(counts[0], counts[1]);
    let totals = add(left_column, add(counts[2], counts[3]));
    let mut ends = add(totals, _mm512_alignr_epi32::<15>(totals, splat(0)));
    ends = add(ends, _mm512_alignr_epi32::<14>(ends, splat(0)));
    ends = add(ends, _mm512_alignr_epi32::<12>(ends, splat(0)));
    ends = add(ends, _mm512_alignr_epi32::<8>(ends, splat(0)));
    let total = cast::<_, [u32; 16]>(ends)[15] as usize;

    let left = add(_mm512_sub_epi32(ends, totals), splat(*position as u32 % 8));
    let right = add(left, left_column);
    let bytes = &stream[*position / 8 % 16384..][..FAR_BYTES];
    *position += total;
    let windows = if total > NEAR_BITS || _mm512_cmpgt_epi32_mask(bound, splat(16)) != 0 {
        let far = |start| far_window(bytes, start);
        [far(left), far(add(left, counts[0])), far(right), far(add(right, counts[2]))]
    } else {
        let (left, right) = (near_window(bytes, left), near_window(bytes, right));
        [left, _mm512_srlv_epi32(left, counts[0]), right, _mm512_srlv_epi32(right, counts[2])]
    };

    let value = |sample: usize| {
        let top_bit = _mm512_and_si512(
            _mm512_srlv_epi32(words, splat(TOP_BITS_SHIFT + sample as u32)),
            known[sample],
        );
        let read = _mm512_andnot_si512(
            _mm512_sllv_epi32(splat(u32::MAX), counts[sample]),
            windows[sample],
        );
        _mm512_or_si512(read, _mm512_sllv_epi32(top_bit, counts[sample]))
    };
    [value(0), value(1), value(2), value(3)]
}

/// The 32 bits that begin at each of the bit offsets `starts`, which have to be below 992.
#[inline]
#[target_feature(enable = "avx512f,avx512vbmi2")]
fn near_window(bytes: &[u8], starts: __m512i) -> __m512i {
    let words = _mm512_srli_epi32::<5>(starts);
    let pick = |words| {
        _mm512_permutex2var_epi32(
            pod_read_unaligned(&bytes[..64]),
            words,
            pod_read_unaligned(&bytes[64..128]),
        )
    };
    _mm512_shrdv_epi32(pick(words), pick(_mm512_add_epi32(words, splat(1))), starts)
}

/// The 32 bits that begin at each of the bit offsets `starts`, which have to be below 2048.
#[inline]
#[target_feature(enable = "avx512f,avx512vbmi2")]
fn far_window(bytes: &[u8], starts: __m512i) -> __m512i {
    let words = _mm512_and_si512(_mm512_srli_epi32::<5>(starts), splat(63));
    // SAFETY: the indices are at most 63, and the slice has 64 words.
    let pick =
        |bytes: &[u8]| unsafe { _mm512_i32gather_epi32::<4>(words, bytes[..256].as_ptr().cast()) };
    _mm512_shrdv_epi32(pick(bytes), pick(&bytes[4..]), starts)
}

/// For each of the four samples, the lanes in which it is significant.
#[inline]
#[target_feature(enable = "avx512f")]
fn significant_samples(words: __m512i) -> [__mmask16; 4] {
    let flag =
        |sample: u32| _mm512_test_epi32_mask(words, splat((1 | 1 << TOP_BITS_SHIFT) << sample));
    [flag(0), flag(1), flag(2), flag(3)]
}

/// Interleaves `even` and `odd` into 32 samples, and writes as many as fit in `row` from `x` on.
#[inline]
#[target_feature(enable = "avx512f")]
fn store_interleaved(row: &mut [u32], x: usize, even: __m512i, odd: __m512i) {
    let low = _mm512_setr_epi32(0, 16, 1, 17, 2, 18, 3, 19, 4, 20, 5, 21, 6, 22, 7, 23);
    let halves = [
        _mm512_permutex2var_epi32(even, low, odd),
        _mm512_permutex2var_epi32(even, _mm512_add_epi32(low, splat(8)), odd),
    ];
    let rest = row.get_mut(x..).unwrap_or_default();
    if let Some(whole) = rest.first_chunk_mut::<32>() {
        *whole = cast(halves);
        return;
    }
    for (part, half) in rest.chunks_mut(16).zip(halves) {
        // SAFETY: the mask leaves out the lanes past the end of `part`.
        unsafe {
            _mm512_mask_storeu_epi32(part.as_mut_ptr().cast(), first_lanes(part.len()), half)
        };
    }
}

#[inline(always)]
fn first_lanes(count: usize) -> __mmask16 {
    ((1u32 << count) - 1) as u16
}

#[inline]
#[target_feature(enable = "avx512f")]
fn splat(value: u32) -> __m512i {
    _mm512_set1_epi32(value as i32)
}

#[inline(always)]
fn load(values: &[u32]) -> __m512i {
    pod_read_unaligned(cast_slice(&values[..16]))
}
