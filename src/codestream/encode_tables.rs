//! Look-up tables for encoding HT blocks, derived from the standard's codes. Both backends use
//! them; `kernels/ht_encode_cleanup.cuh` mirrors their layout.

use bytemuck::{Pod, Zeroable};

use super::cxtvlc;
use super::ht_tables::{Code, MEL_EXPONENTS};

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct EncodeTables {
    /// For the first and for later rows: context × 256 + ρ × 16 + the samples that have the
    /// largest exponent, if the residual is not 0. The codeword × 256 + ε_k × 16 + its length.
    pub quad: [[u16; 2048]; 2],
    /// For the first and for later rows: a pair's first residual × 32 + its second. The U-VLC
    /// bits × 256 + their length.
    pub residual: [[u32; 1024]; 2],
    /// For the points of the line that `kernels/ht_encode_mel.cuh` describes, from the lowest byte:
    /// the last mark but one, the last mark, its state, and that state's exponent.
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
        // Each bit of ε_k saves one of MagSgn.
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

/// A residual's prefix and suffix, each as bits and length.
const fn residual_code(residual: u32) -> [(u32, u32); 2] {
    match residual {
        0 => [(0, 0), (0, 0)],
        1 => [(1, 1), (0, 0)],
        2 => [(2, 2), (0, 0)],
        3 | 4 => [(4, 3), (residual - 3, 1)],
        _ => [(0, 3), (residual - 5, 5)],
    }
}

const fn residual_table(first_row: bool) -> [u32; 1024] {
    let mut table = [0; 1024];
    let mut index = 0;
    while index < 1024 {
        let (first, second) = (index / 32, index % 32);
        let ([first_prefix, first_suffix], [second_prefix, second_suffix]) = match (first, second) {
            (3.., 3..) if first_row => (residual_code(first - 2), residual_code(second - 2)),
            (3.., 1 | 2) if first_row => (residual_code(first), [(second - 1, 1), (0, 0)]),
            _ => (residual_code(first), residual_code(second)),
        };
        let parts = [first_prefix, second_prefix, first_suffix, second_suffix];
        let (mut bits, mut length, mut part) = (0, 0, 0);
        while part < parts.len() {
            bits |= parts[part].0 << length;
            length += parts[part].1;
            part += 1;
        }
        table[index as usize] = bits << 8 | length;
        index += 1;
    }
    table
}
