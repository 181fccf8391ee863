//! Look-up tables for encoding HT blocks, derived from the standard's codes (T.814 7.3.3, 7.3.5,
//! 7.3.6 and Annex C). The CPU and CUDA back ends use them; `kernels/ht_encode_cleanup.cuh` mirrors
//! their layout.

use bytemuck::{Pod, Zeroable};

use super::cxtvlc;
use super::ht_tables::{Code, LEAST_EXTENDED_SUFFIX, MEL_EXPONENTS};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct EncodeTables {
    /// The CxtVLC codewords, for the first row of quads and for later rows. The index is context ×
    /// 256 + ρ × 16 + a mask of the samples that have the largest exponent; the mask is 0 if the
    /// residual is 0. An entry is the codeword × 256 + ε_k × 16 + the codeword's length.
    pub quad: [[u16; 2048]; 2],
    /// The U-VLC codes of a pair of quads, for the first row and for later rows. The index is the
    /// first residual × 32 + the second. An entry is the code's bits × 256 + their number.
    pub residual: [[u32; 1024]; 2],
    /// The MEL coder's states as marks on a line, as `kernels/ht_encode_mel.cuh` describes them. The
    /// entry for a point of the line has, from the lowest byte: the last mark but one, the last mark
    /// up to that point, the state of the last mark, and the exponent of that state.
    pub mel: [u32; 32],
}

pub static ENCODE_TABLES: EncodeTables = EncodeTables {
    quad: [quad_table(&cxtvlc::FIRST_ROW), quad_table(&cxtvlc::OTHER_ROWS)],
    residual: [residual_table(true), residual_table(false)],
    mel: mel_table(),
};

const fn mel_table() -> [u32; 32] {
    let (mut table, mut index) = ([0; 32], 0);
    let (mut state, mut mark, mut mark_before) = (0, 0, 0);
    while index < table.len() {
        let point = if index < 3 { index } else { 2 * index - 3 };
        let next_mark = mark + (1 << MEL_EXPONENTS[state]);
        if next_mark <= point && state + 1 < MEL_EXPONENTS.len() {
            (state, mark, mark_before) = (state + 1, next_mark, mark);
        }
        let fields = [mark_before as u8, mark as u8, state as u8, MEL_EXPONENTS[state]];
        table[index] = u32::from_le_bytes(fields);
        index += 1;
    }
    table
}

const fn quad_table(rows: &[u32]) -> [u16; 2048] {
    let (mut table, mut costs) = ([0; 2048], [i32::MAX; 2048]);
    let mut row = 0;
    while row < rows.len() {
        let Code { context, rho, u_off, e_k, e_1, length, word } = Code::unpack(rows[row]);
        // Each bit that is set in ε_k saves one MagSgn bit.
        let cost = length as i32 - e_k.count_ones() as i32;
        let mut largest = 0;
        while largest < 16 {
            let index = (context << 8 | rho << 4 | largest) as usize;
            if (largest != 0) == (u_off != 0) && largest & e_k == e_1 && cost < costs[index] {
                (table[index], costs[index]) = ((length | e_k << 4 | word << 8) as u16, cost);
            }
            largest += 1;
        }
        row += 1;
    }
    table
}

/// A residual's prefix, suffix and extension, each as bits and length (T.814 7.3.6).
const fn residual_code(residual: u32) -> [(u32, u32); 3] {
    const NONE: (u32, u32) = (0, 0);
    match residual {
        0 => [NONE; 3],
        1 => [(1, 1), NONE, NONE],
        2 => [(2, 2), NONE, NONE],
        3 | 4 => [(4, 3), (residual - 3, 1), NONE],
        5..=32 => [(0, 3), (residual - 5, 5), NONE],
        _ => [(0, 3), (LEAST_EXTENDED_SUFFIX + (residual - 33) % 4, 5), ((residual - 33) / 4, 4)],
    }
}

/// Computes an entry of [`EncodeTables::residual`] for residuals of any size. Only long (64-bit)
/// coefficients can have residuals beyond the table's.
pub const fn residual_entry(first_row: bool, first: u32, second: u32) -> u32 {
    let codes = match (first, second) {
        (3.., 3..) if first_row => [residual_code(first - 2), residual_code(second - 2)],
        (3.., 1 | 2) if first_row => [residual_code(first), [(second - 1, 1), (0, 0), (0, 0)]],
        _ => [residual_code(first), residual_code(second)],
    };
    // Both prefixes come first, then both suffixes, and then both extensions.
    let (mut bits, mut length, mut part) = (0, 0, 0);
    while part < 6 {
        let (own_bits, own_length) = codes[part % 2][part / 2];
        bits |= own_bits << length;
        length += own_length;
        part += 1;
    }
    bits << 8 | length
}

const fn residual_table(first_row: bool) -> [u32; 1024] {
    let mut table = [0; 1024];
    let mut index = 0;
    while index < 1024 {
        table[index as usize] = residual_entry(first_row, index / 32, index % 32);
        index += 1;
    }
    table
}
