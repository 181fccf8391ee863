//! MEL and VLC with AVX-512: sixteen blocks at a time, one in each lane (T.814 7.3.3 to 7.3.6).
//!
//! The tables are looked up by permutes, a context at a time. Gathers would be no faster on the
//! best processors, and several times as slow on others.

use std::arch::x86_64::*;

use bytemuck::{cast, pod_read_unaligned};

use super::LANES;
use super::mel::Mel;
use super::quads::{self, FIRST_VLC_BIT, QuadLane, Suffix};
use crate::codestream::ht_tables::{DECODE_TABLES, quad};

const MOST_ACROSS: usize = 32;
/// The quads in a *run*: as many as surely fit in the 121 VLC bits that one load gives.
const RUN: usize = 8;
/// The vector code takes as long as the portable code does for about this many blocks, so it is used
/// only for more.
const LEAST_BUSY_LANES: usize = 4;
const U_OFF: u32 = 1 << 3;
const RHO_SHIFT: u32 = 4;

/// For each context, a byte for each value of the next 7 VLC bits.
#[repr(align(64))]
struct Table([[u8; 128]; 8]);

/// Two tables for the first row of quads, and two for later rows. The first of each has the
/// codeword's length, `u_off` and ρ, which the next quad depends on. The second has the low byte of
/// the quad's word.
static TABLES: [[Table; 2]; 2] = {
    let (mut tables, mut index) = ([const { [const { Table([[0; 128]; 8]) }; 2] }; 2], 0);
    while index < 2048 {
        let entry = DECODE_TABLES.quad[index / 1024][index % 1024];
        let (u_off, rho) = (entry >> quad::U_OFF_SHIFT & 1, entry >> quad::RHO_SHIFT & 15);
        let ([steps, words], context) = (&mut tables[index / 1024], index / 128 % 8);
        steps.0[context][index % 128] = ((entry & 7) | (u_off * U_OFF) | (rho << RHO_SHIFT)) as u8;
        words.0[context][index % 128] = (entry >> quad::E_K_SHIFT) as u8;
        index += 1;
    }
    tables
};

/// Decodes a U-VLC prefix from the next 4 bits. An entry has the prefix's length, the suffix's
/// length, the suffix's mask, and the residual without its suffix.
const PREFIXES: [[u8; 4]; 16] = {
    let (one, two, few, many) = ([1, 0, 0, 1], [2, 0, 0, 2], [3, 1, 1, 3], [3, 5, 31, 5]);
    [many, one, two, one, few, one, two, one, many, one, two, one, few, one, two, one]
};

/// Byte permutations. `BY_QUAD` turns four bytes for each of sixteen lanes into sixteen bytes for
/// each of four quads, and `BY_LANE` undoes that.
const BY_QUAD: [u8; 64] = transposing(16);
const BY_LANE: [u8; 64] = transposing(4);

const fn transposing(width: usize) -> [u8; 64] {
    let (mut places, mut index) = ([0; 64], 0);
    while index < 64 {
        places[index] = (index % width * (64 / width) + index / width) as u8;
        index += 1;
    }
    places
}

/// The state of all lanes. A mask has a bit for each lane.
struct Decoder {
    positions: __m512i,
    /// The next VLC bits.
    bits: [__m512i; 4],
    /// The next MEL symbols, and how many have been taken.
    symbols: __m512i,
    taken: __m512i,
    /// The entry of the quad on the left.
    left: __m512i,
    /// For the left edge of each quad, the lanes in which a sample of the row above is significant
    /// just left or just right of that edge.
    above: [__mmask16; MOST_ACROSS + 1],
}

/// What is recorded of a run's quads, so that their words can be looked up afterwards, four quads at
/// a time.
struct Noted {
    /// The three bits of each quad's context, and whether it has a codeword.
    masks: [[__mmask16; RUN]; 4],
    /// Each quad's VLC bits and its residual, in a byte each.
    bits: [__m512i; 2],
    residuals: [__m512i; 2],
}

#[target_feature(
    enable = "avx512f,avx512bw,avx512dq,avx512vbmi,avx512vbmi2,bmi1,bmi2,lzcnt,popcnt"
)]
pub fn decode(lanes: &mut [QuadLane; LANES], blocks: &[Suffix]) {
    let sizes = blocks.iter().map(|block| (block.grid.across, block.grid.down));
    let (across, down) =
        sizes.clone().fold((0, 0), |most, own| (own.0.max(most.0), own.1.max(most.1)));
    let quads: usize = sizes.map(|(across, down)| across * down).sum();
    if across > MOST_ACROSS || quads <= LEAST_BUSY_LANES * across * down {
        return quads::decode(lanes, blocks);
    }
    let (mut mels, mut sizes, mut vlc_bits) = ([Mel::EMPTY; LANES], [[0; LANES]; 2], [0; LANES]);
    for (lane, block) in blocks.iter().enumerate() {
        (mels[lane], vlc_bits[lane]) = (Mel::new(block.bytes), lanes[lane].load(block.bytes));
        (sizes[0][lane], sizes[1][lane]) = (block.grid.across as u32, block.grid.down as u32);
    }
    let (mels, zero) = (&mut mels[..blocks.len()], splat(0));
    let mut decoder = Decoder {
        positions: splat(FIRST_VLC_BIT as u32),
        bits: [zero; 4],
        symbols: zero,
        taken: zero,
        left: zero,
        above: [0; MOST_ACROSS + 1],
    };
    for y in 0..down {
        let has_row = _mm512_cmpgt_epu32_mask(cast(sizes[1]), splat(y as u32));
        let widths = _mm512_maskz_mov_epi32(has_row, cast(sizes[0]));
        let mut words = [[[0; 4]; LANES]; MOST_ACROSS / 4];
        match y {
            0 => decoder.row::<true>(lanes, mels, widths, across, &mut words),
            _ => decoder.row::<false>(lanes, mels, widths, across, &mut words),
        }
        for (lane, block) in blocks.iter().enumerate().filter(|(_, it)| y < it.grid.down) {
            // Unpacking the words has permuted the lanes. This is where the words of `lane` ended up.
            let place = lane / 2 % 2 * 8 + lane / 4 * 2 + lane % 2;
            let row = lanes[lane].words_from(block.grid, y)[..MOST_ACROSS].as_chunks_mut().0;
            row.iter_mut().zip(&words).for_each(|(own, all)| *own = all[place % LANES]);
        }
    }
    let positions: [u32; LANES] = cast(decoder.positions);
    for lane in 0..blocks.len() {
        lanes[lane].overrun = positions[lane] as usize > vlc_bits[lane];
    }
}

impl Decoder {
    /// Decodes one row of quads in every lane. `widths` has the number of quads in each lane's row,
    /// and `across` is at least the largest of those numbers.
    #[inline]
    #[target_feature(
        enable = "avx512f,avx512bw,avx512dq,avx512vbmi,avx512vbmi2,bmi1,bmi2,lzcnt,popcnt"
    )]
    fn row<const FIRST_ROW: bool>(
        &mut self,
        lanes: &[QuadLane; LANES],
        mels: &mut [Mel],
        widths: __m512i,
        across: usize,
        words: &mut [[[u16; 4]; LANES]; MOST_ACROSS / 4],
    ) {
        self.refill_symbols(mels);
        let own_symbols =
            _mm512_andnot_si512(_mm512_sllv_epi32(splat(u32::MAX), widths), self.symbols);
        if self.above == [0; MOST_ACROSS + 1]
            && _mm512_test_epi32_mask(own_symbols, own_symbols) == 0
        {
            self.taken = widths;
            return;
        }
        self.left = splat(0);
        let runs = across.div_ceil(RUN).min(MOST_ACROSS / RUN);
        for (run, words) in words.as_chunks_mut::<2>().0.iter_mut().enumerate().take(runs) {
            // In the first row, a pair's residuals can take a MEL symbol too, so 32 symbols do not
            // last for the whole row.
            if FIRST_ROW && run == 2 {
                self.refill_symbols(mels);
            }
            self.refill_bits(lanes);
            let mut noted =
                Noted { masks: [[0; RUN]; 4], bits: [splat(0); 2], residuals: [splat(0); 2] };
            self.pair::<FIRST_ROW, 0>(RUN * run, widths, &mut noted);
            self.pair::<FIRST_ROW, 2>(RUN * run, widths, &mut noted);
            self.pair::<FIRST_ROW, 4>(RUN * run, widths, &mut noted);
            self.pair::<FIRST_ROW, 6>(RUN * run, widths, &mut noted);
            *words = [noted.words::<FIRST_ROW>(0), noted.words::<FIRST_ROW>(1)];
        }
        self.above[RUN * runs] = _mm512_test_epi32_mask(self.left, splat(8 << RHO_SHIFT));
    }

    #[inline]
    #[target_feature(enable = "avx512f,bmi1,bmi2,lzcnt")]
    fn refill_symbols(&mut self, mels: &mut [Mel]) {
        let (taken, mut symbols): ([u32; LANES], _) = (cast(self.taken), [0; LANES]);
        for ((mel, taken), symbols) in mels.iter_mut().zip(taken).zip(&mut symbols) {
            mel.skip(taken);
            *symbols = mel.peek();
        }
        (self.symbols, self.taken) = (cast(symbols), splat(0));
    }

    #[inline]
    #[target_feature(enable = "avx512f,avx512vbmi2")]
    fn refill_bits(&mut self, lanes: &[QuadLane; LANES]) {
        let bytes: [u32; LANES] = cast(_mm512_srli_epi32::<3>(self.positions));
        let own =
            |lane: usize| pod_read_unaligned(&lanes[lane].vlc[bytes[lane] as usize % 2048..][..16]);
        let four = |first: usize| {
            let two = _mm512_inserti32x4::<1>(_mm512_castsi128_si512(own(first)), own(first + 4));
            _mm512_inserti32x4::<3>(_mm512_inserti32x4::<2>(two, own(first + 8)), own(first + 12))
        };
        let (a, b, c, d) = (four(0), four(1), four(2), four(3));
        let (low, high) = (
            [_mm512_unpacklo_epi32(a, b), _mm512_unpacklo_epi32(c, d)],
            [_mm512_unpackhi_epi32(a, b), _mm512_unpackhi_epi32(c, d)],
        );
        self.bits = [
            _mm512_unpacklo_epi64(low[0], low[1]),
            _mm512_unpackhi_epi64(low[0], low[1]),
            _mm512_unpacklo_epi64(high[0], high[1]),
            _mm512_unpackhi_epi64(high[0], high[1]),
        ];
        self.shift_bits(_mm512_and_si512(self.positions, splat(7)));
    }

    #[inline]
    #[target_feature(enable = "avx512f,avx512vbmi2")]
    fn shift_bits(&mut self, count: __m512i) {
        let ([a, b, c, d], shifted) = (self.bits, |low, high| _mm512_shrdv_epi32(low, high, count));
        self.bits = [shifted(a, b), shifted(b, c), shifted(c, d), shifted(d, d)];
    }

    /// Decodes the quads `AT` and `AT + 1` of the run that starts at `x`.
    #[inline]
    #[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vbmi,avx512vbmi2")]
    fn pair<const FIRST_ROW: bool, const AT: usize>(
        &mut self,
        x: usize,
        widths: __m512i,
        noted: &mut Noted,
    ) {
        let (add, mut bits) = (|a, b| _mm512_add_epi32(a, b), self.bits[0]);
        let (first_length, has_first) = self.quad::<FIRST_ROW>(x, AT, widths, &mut bits, noted);
        let (second_length, has_second) =
            self.quad::<FIRST_ROW>(x, AT + 1, widths, &mut bits, noted);

        // A rotation serves as a shift by the prefix's length. It reads only the low five bits of an
        // entry, and the bits that wrap around are never used.
        let mut first = _mm512_maskz_permutexvar_epi32(has_first, bits, cast(PREFIXES));
        bits = _mm512_rorv_epi32(bits, first);
        let mut second = _mm512_maskz_permutexvar_epi32(has_second, bits, cast(PREFIXES));
        if FIRST_ROW {
            let has_both = has_first & has_second;
            let are_large = self.take_symbol(has_both);
            let is_one_bit =
                _mm512_mask_cmpge_epu32_mask(has_both & !are_large, first, splat(3 << 24));
            let one_bit =
                add(splat(1 << 24 | 1), _mm512_slli_epi32::<24>(_mm512_and_si512(bits, splat(1))));
            second = _mm512_mask_mov_epi32(second, is_one_bit, one_bit);
            first = _mm512_mask_add_epi32(first, are_large, first, splat(2 << 24));
            second = _mm512_mask_add_epi32(second, are_large, second, splat(2 << 24));
        }
        let both = add(first, second);
        let length = add(add(first_length, second_length), add(both, _mm512_srli_epi32::<8>(both)));
        self.shift_bits(length);
        self.positions = add(self.positions, _mm512_and_si512(length, splat(31)));

        bits = _mm512_rorv_epi32(bits, second);
        for (prefix, suffix) in
            [(first, bits), (second, _mm512_rorv_epi32(bits, _mm512_srli_epi32::<8>(first)))]
        {
            let residual = add(
                _mm512_and_si512(suffix, _mm512_srli_epi32::<16>(prefix)),
                _mm512_srli_epi32::<24>(prefix),
            );
            noted.residuals[AT / 4] = _mm512_shrdi_epi32::<8>(noted.residuals[AT / 4], residual);
        }
    }

    /// Returns the codeword's length, and whether the quad has a residual.
    #[inline]
    #[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vbmi,avx512vbmi2")]
    fn quad<const FIRST_ROW: bool>(
        &mut self,
        first_x: usize,
        at: usize,
        widths: __m512i,
        bits: &mut __m512i,
        noted: &mut Noted,
    ) -> (__m512i, __mmask16) {
        let (x, left) = (first_x % MOST_ACROSS / RUN * RUN + at, self.left);
        let on_the_left = |samples: u32| _mm512_test_epi32_mask(left, splat(samples << RHO_SHIFT));
        let context = match FIRST_ROW {
            true => [on_the_left(3), on_the_left(4), on_the_left(8)],
            false => [self.above[x], on_the_left(12), self.above[x + 1]],
        };
        let inside = _mm512_cmpgt_epu32_mask(widths, splat(x as u32));
        let has_context = context[0] | context[1] | context[2];
        let has_code = inside & has_context | self.take_symbol(inside & !has_context);
        let choose = |bit: usize, unset, set| _mm512_mask_blend_epi32(context[bit], unset, set);
        let found = TABLES[usize::from(!FIRST_ROW)][0].look_up(*bits, choose);
        let (entry, length) = (
            _mm512_maskz_mov_epi32(has_code, found),
            _mm512_maskz_and_epi32(has_code, found, splat(7)),
        );

        for (masks, mask) in
            noted.masks.iter_mut().zip([context[0], context[1], context[2], has_code])
        {
            masks[at] = mask;
        }
        noted.bits[at / 4] = _mm512_shrdi_epi32::<8>(noted.bits[at / 4], *bits);
        let beside_edge = _mm512_or_si512(entry, _mm512_srli_epi32::<2>(left));
        self.above[x] = _mm512_test_epi32_mask(beside_edge, splat(2 << RHO_SHIFT));
        (self.left, *bits) = (entry, _mm512_srlv_epi32(*bits, length));
        (length, _mm512_test_epi32_mask(entry, splat(U_OFF)))
    }

    /// Consumes a MEL symbol in each lane of `takers`, and returns the lanes whose symbol is 1.
    #[inline]
    #[target_feature(enable = "avx512f")]
    fn take_symbol(&mut self, takers: __mmask16) -> __mmask16 {
        let ones = _mm512_mask_test_epi32_mask(
            takers,
            _mm512_srlv_epi32(self.symbols, self.taken),
            splat(1),
        );
        self.taken = _mm512_mask_add_epi32(self.taken, takers, self.taken, splat(1));
        ones
    }
}

impl Noted {
    /// The words of the run's first or second four quads.
    #[inline]
    #[target_feature(enable = "avx512f,avx512bw,avx512vbmi")]
    fn words<const FIRST_ROW: bool>(&self, half: usize) -> [[u16; 4]; LANES] {
        let mask = |kind: usize| cast::<_, [__mmask64; 2]>(self.masks[kind])[half];
        let bits = _mm512_permutexvar_epi8(cast(BY_QUAD), self.bits[half]);
        let choose = |bit: usize, unset, set| _mm512_mask_blend_epi8(mask(bit), unset, set);
        let found = _mm512_maskz_mov_epi8(
            mask(3),
            TABLES[usize::from(!FIRST_ROW)][1].look_up(bits, choose),
        );
        let (flags, residuals) =
            (_mm512_permutexvar_epi8(cast(BY_LANE), found), self.residuals[half]);
        cast([_mm512_unpacklo_epi8(flags, residuals), _mm512_unpackhi_epi8(flags, residuals)])
    }
}

impl Table {
    /// `choose` picks between two results by one bit of the context. The middle bit is applied last,
    /// because it depends on the quad just decoded.
    #[inline]
    #[target_feature(enable = "avx512f,avx512vbmi")]
    fn look_up(
        &self,
        bits: __m512i,
        choose: impl Fn(usize, __m512i, __m512i) -> __m512i,
    ) -> __m512i {
        let of = |context: usize| {
            let [low, high] = cast(self.0[context]);
            _mm512_permutex2var_epi8(low, bits, high)
        };
        let with = |middle| {
            choose(
                2,
                choose(0, of(middle), of(middle + 1)),
                choose(0, of(middle + 4), of(middle + 5)),
            )
        };
        choose(1, with(0), with(2))
    }
}

#[inline]
#[target_feature(enable = "avx512f")]
fn splat(value: u32) -> __m512i {
    _mm512_set1_epi32(value as i32)
}
