//! The decoding kernels' constant tables. `kernels/ht_tables.cuh` mirrors those for HT.
//!
//! Each of a thread's look-ups waits for the one before. So an entry has each field where the next
//! look-up needs it: at its position in a byte offset, or in the low five bits, which a shift
//! instruction reads without masking.

use bytemuck::{Pod, Zeroable};

use crate::codestream::classic_tables::{DEVICE_TABLES, DeviceTables};
use crate::codestream::ht_tables::{DECODE_TABLES, MEL_STEPS, quad};

const RESIDUALS: usize = 6 * 64;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Tables {
    /// Indexed like the CPU's `quad` table. An entry has the codeword's length in its low bits;
    /// `u_off` and the next context from bit 8; the low byte of the quad's word from bit 16; and the
    /// bottom samples' significance in the top two bits.
    quad: [[u32; 1024]; 2],
    /// Indexed like the CPU's `residual` table. An entry has the length of all U-VLC bits in its low
    /// byte, and in its two upper bytes each residual without its suffix.
    residual_prefixes: [u32; RESIDUALS],
    /// Indexed like `residual_prefixes`. From the lowest byte: the prefixes' length + 2, the first
    /// suffix's length, and the mask of each suffix.
    residual_suffixes: [u32; RESIDUALS],
    mel: [[u32; 2]; MEL_STEPS.len()],
    /// Indexed like the CPU's `sigprop` table. An entry is the number of bits used + 2⁵ × the newly
    /// significant samples with their vertical neighbours + 2¹² × the newly significant samples.
    sigprop: [u16; 4096],
    /// Indexed like the CPU's `deposit` table. An entry is the number of bits used + 2¹² × the
    /// deposited bits.
    deposit: [u16; 256],
    pub classic: DeviceTables,
}

pub const TABLES: Tables = {
    let mut tables = Tables {
        quad: DECODE_TABLES.quad,
        residual_prefixes: [0; RESIDUALS],
        residual_suffixes: [0; RESIDUALS],
        mel: MEL_STEPS,
        sigprop: DECODE_TABLES.sigprop,
        deposit: [0; 256],
        classic: DEVICE_TABLES,
    };
    let mut index = 0;
    while index < tables.sigprop.len() {
        let entry = tables.sigprop[index];
        tables.sigprop[index] = entry >> 8 | (entry >> 4 & 15) << 5 | entry << 12;
        if index < tables.deposit.len() {
            let entry = DECODE_TABLES.deposit[index] as u16;
            tables.deposit[index] = entry.rotate_right(4);
        }
        if index < tables.quad[0].len() {
            tables.quad[0][index] = quad_entry(tables.quad[0][index]);
            tables.quad[1][index] = quad_entry(tables.quad[1][index]);
        }
        if index < RESIDUALS {
            let entry = DECODE_TABLES.residual[index];
            tables.residual_prefixes[index] = entry & 0xFFFF_00FF;
            tables.residual_suffixes[index] = suffix_entry(entry);
        }
        index += 1;
    }
    tables
};

const fn quad_entry(entry: u32) -> u32 {
    let u_off_and_context = entry >> quad::U_OFF_SHIFT & 15;
    let bottom = (entry >> quad::BOTTOM_SHIFT & 3).reverse_bits();
    entry & 7 | u_off_and_context << 8 | entry & 255 << quad::E_K_SHIFT | bottom
}

const fn suffix_entry(entry: u32) -> u32 {
    let (prefixes, first) = (entry >> 8 & 7, entry >> 11 & 7);
    let second = (entry & 31) - prefixes - first;
    (prefixes + 2) | first << 8 | ((1 << first) - 1) << 16 | ((1 << second) - 1) << 24
}
