//! Look-up tables for decoding HT blocks, derived from the standard's codes (T.814 7.3, 7.4 and
//! Annex C). All back ends use them; `kernels/ht_tables.cuh` has the layout that CUDA derives from
//! them.

use bytemuck::{Pod, Zeroable};

use super::cxtvlc;

/// The exponent of the MEL coder's run length in each of its states (T.814 7.3.3).
pub const MEL_EXPONENTS: [u8; 13] = [0, 0, 0, 1, 1, 1, 2, 2, 2, 3, 3, 4, 5];

/// A U-VLC suffix of this value or more is followed by a four-bit extension, which counts in units of
/// 4 (T.814 7.3.6).
pub const LEAST_EXTENDED_SUFFIX: u32 = 28;

/// The length in bits of the longest MEL codeword.
pub const MEL_STEP_BITS: u32 = 6;

/// Decodes several MEL codewords in one step. The index is the state × 64 + the next 6 bits. An
/// entry's first word has the symbols of the complete codewords among those bits. Its second word is
/// the codewords' total length + 2⁸ × the number of symbols + 2¹⁶ × 64 × the new state.
pub static MEL_STEPS: [[u32; 2]; MEL_EXPONENTS.len() << MEL_STEP_BITS] = {
    let (mut steps, mut index) = ([[0; 2]; MEL_EXPONENTS.len() << MEL_STEP_BITS], 0);
    while index < steps.len() {
        steps[index] = mel_step(index >> MEL_STEP_BITS, index as u32);
        index += 1;
    }
    steps
};

/// The fields of a [`DecodeTables::quad`] entry. Its low six bits are the codeword's length.
pub mod quad {
    pub const U_OFF_SHIFT: u32 = 6;
    /// What the quad adds to its right neighbour's context, at the bit position that the context has
    /// in the table's index.
    pub const CONTEXT_MASK: u32 = 7 << CONTEXT_SHIFT;
    pub const CONTEXT_SHIFT: u32 = 7;
    /// Whether the two bottom samples are significant.
    pub const BOTTOM_SHIFT: u32 = 10;
    pub const RHO_SHIFT: u32 = 12;
    pub const E_K_SHIFT: u32 = 16;
    /// ε_1 where ε_k is set, and ρ elsewhere. Together with ε_k, this encodes all three patterns in
    /// eight bits.
    pub const E_1_OR_RHO_SHIFT: u32 = 20;
}

/// A pair mode selects the 64 entries of [`DecodeTables::residual`] that apply to a pair of quads. It
/// is `u_off` of the first quad plus twice `u_off` of the second. In the first row, a MEL symbol
/// chooses one of two further modes in place of `BOTH` (T.814 7.3.6).
pub mod pair_mode {
    pub const BOTH: u32 = 3;
    /// The mode if the MEL symbol is 0, which says that at least one residual is 2 or less. If the
    /// symbol is 1, the mode is one higher.
    pub const FIRST_ROW_BOTH: u32 = 4;
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct DecodeTables {
    /// Decodes a CxtVLC codeword, for the first row of quads and for later rows (T.814 7.3.5). The
    /// index is the context × 128 + the next 7 VLC bits.
    pub quad: [[u32; 1024]; 2],
    /// Decodes a pair's U-VLC prefixes. The index is the pair mode × 64 + the next 6 VLC bits. An
    /// entry has, from the lowest byte: the length of all U-VLC bits; the length of the prefixes + 8
    /// × the length of the first suffix; and each of the two residuals without its suffix.
    pub residual: [u32; 512],
    /// Decodes one column of a SigProp stripe. The index is the mask of insignificant samples × 256 +
    /// the mask of samples with a significant neighbour × 16 + the next 4 bits. An entry has, from
    /// the lowest nibble: the newly significant samples; those samples together with their vertical
    /// neighbours; and the number of bits used.
    pub sigprop: [u16; 4096],
    /// Deposits bits into the set positions of a four-bit mask. The index is the mask × 16 + the
    /// bits. An entry is the deposited bits + 16 × the number of bits used.
    pub deposit: [u8; 256],
}

pub static DECODE_TABLES: DecodeTables = DecodeTables {
    quad: [quad_table(&cxtvlc::FIRST_ROW, true), quad_table(&cxtvlc::OTHER_ROWS, false)],
    residual: residual_table(),
    sigprop: sigprop_table(),
    deposit: deposit_table(),
};

/// One row of a CxtVLC table.
#[derive(Clone, Copy)]
pub(super) struct Code {
    pub context: u32,
    pub rho: u32,
    pub u_off: u32,
    pub e_k: u32,
    pub e_1: u32,
    pub length: u32,
    pub word: u32,
}

impl Code {
    pub const fn unpack(row: u32) -> Self {
        Self {
            context: row >> 28,
            rho: row >> 24 & 15,
            u_off: row >> 20 & 15,
            e_k: row >> 16 & 15,
            e_1: row >> 12 & 15,
            length: row >> 8 & 15,
            word: row & 255,
        }
    }
}

const fn quad_table(rows: &[u32], first_row: bool) -> [u32; 1024] {
    let mut table = [0; 1024];
    let mut row = 0;
    while row < rows.len() {
        let Code { context, rho, u_off, e_k, e_1, length, word } = Code::unpack(rows[row]);
        let next_context =
            if first_row { rho >> 1 | rho & 1 } else { ((rho >> 2 != 0) as u32) << 1 };
        let entry = length
            | u_off << quad::U_OFF_SHIFT
            | next_context << quad::CONTEXT_SHIFT
            | (rho >> 1 & 1 | rho >> 2 & 2) << quad::BOTTOM_SHIFT
            | rho << quad::RHO_SHIFT
            | e_k << quad::E_K_SHIFT
            | (e_1 | rho & !e_k) << quad::E_1_OR_RHO_SHIFT;
        let mut bits = word;
        while bits < 128 {
            table[(context << 7 | bits) as usize] = entry;
            bits += 1 << length;
        }
        row += 1;
    }
    table
}

/// The U-VLC prefix at the start of `bits`: its value, its length and its suffix's length.
const fn residual_prefix(bits: u32) -> (u32, u32, u32) {
    match bits.trailing_zeros() {
        0 => (1, 1, 0),
        1 => (2, 2, 0),
        2 => (3, 3, 1),
        _ => (5, 3, 5),
    }
}

const fn residual_table() -> [u32; 512] {
    let mut table = [0; 512];
    let mut index = 0;
    while index < 6 * 64 {
        let (mode, bits) = (index / 64, index % 64);
        let first = if mode == 0 || mode == 2 { (0, 0, 0) } else { residual_prefix(bits) };
        let rest = bits >> first.1;
        let second = match mode {
            0 | 1 => (0, 0, 0),
            pair_mode::FIRST_ROW_BOTH if first.0 > 2 => (1 + (rest & 1), 1, 0),
            _ => residual_prefix(rest),
        };
        let bias = if mode > pair_mode::FIRST_ROW_BOTH { 2 } else { 0 };
        let prefixes = first.1 + second.1;
        table[index as usize] = (prefixes + first.2 + second.2)
            | (prefixes | first.2 << 3) << 8
            | (first.0 + bias) << 16
            | (second.0 + bias) << 24;
        index += 1;
    }
    table
}

const fn mel_step(mut state: usize, bits: u32) -> [u32; 2] {
    let (mut symbols, mut count, mut used) = (0, 0, 0);
    while used < MEL_STEP_BITS {
        let (exponent, rest) = (MEL_EXPONENTS[state] as u32, bits << (32 - MEL_STEP_BITS + used));
        let is_full_run = rest >> 31 != 0;
        let (length, run) = match is_full_run {
            true => (1, 1 << exponent),
            false => (exponent + 1, (rest >> (31 - exponent)) + 1),
        };
        if used + length > MEL_STEP_BITS || count + run > u32::BITS {
            break;
        }
        (used, count) = (used + length, count + run);
        if !is_full_run {
            symbols |= 1 << (count - 1);
            state = state.saturating_sub(1);
        } else if state + 1 < MEL_EXPONENTS.len() {
            state += 1;
        }
    }
    [symbols, used | count << 8 | (state as u32) << (16 + MEL_STEP_BITS)]
}

const fn sigprop_table() -> [u16; 4096] {
    let mut table = [0; 4096];
    let mut index = 0;
    while index < 4096 {
        let (free, mut candidates) = (index >> 8, index >> 4 & 15);
        let (mut new, mut used, mut sample) = (0, 0, 1);
        while sample < 16 {
            if free & candidates & sample != 0 {
                if index >> used & 1 != 0 {
                    new |= sample;
                    candidates |= sample << 1;
                }
                used += 1;
            }
            sample <<= 1;
        }
        table[index as usize] = new | ((new | new << 1 | new >> 1) & 15) << 4 | used << 8;
        index += 1;
    }
    table
}

const fn deposit_table() -> [u8; 256] {
    let mut table = [0; 256];
    let mut index = 0;
    while index < 256 {
        let (mut spread, mut used, mut place) = (0, 0, 0);
        while place < 4 {
            if index >> (4 + place) & 1 != 0 {
                spread |= (index >> used & 1) << place;
                used += 1;
            }
            place += 1;
        }
        table[index] = (spread | used << 4) as u8;
        index += 1;
    }
    table
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_context_has_a_complete_prefix_code() {
        for (rows, table) in
            [&cxtvlc::FIRST_ROW[..], &cxtvlc::OTHER_ROWS].iter().zip(DECODE_TABLES.quad)
        {
            let covered: u32 = rows.iter().map(|&row| 128 >> Code::unpack(row).length).sum();
            assert_eq!(covered, 1024);
            assert!(table.iter().all(|entry| entry & 63 != 0));
        }
    }

    #[test]
    fn embedded_bits_belong_to_significant_samples() {
        for &row in cxtvlc::FIRST_ROW.iter().chain(&cxtvlc::OTHER_ROWS) {
            let code = Code::unpack(row);
            assert_eq!((code.e_1 & !code.e_k, code.e_k & !code.rho), (0, 0));
        }
    }
}
