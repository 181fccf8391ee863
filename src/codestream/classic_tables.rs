//! The tables of Part 1's block coder: the MQ coder's estimates (T.800 C.2), and the context of each
//! decision, from the samples around it (D.3).

use bytemuck::{Pod, Zeroable};

use super::Orientation;

/// Table C.2. Each row has Qe, the next row after the more probable symbol (MPS), the next row after
/// the less probable symbol (LPS), and whether an LPS flips the sense of the MPS.
#[rustfmt::skip]
pub const ESTIMATES: [(u16, u8, u8, u8); 47] = [
    (0x5601, 1, 1, 1), (0x3401, 2, 6, 0), (0x1801, 3, 9, 0), (0x0AC1, 4, 12, 0),
    (0x0521, 5, 29, 0), (0x0221, 38, 33, 0), (0x5601, 7, 6, 1), (0x5401, 8, 14, 0),
    (0x4801, 9, 14, 0), (0x3801, 10, 14, 0), (0x3001, 11, 17, 0), (0x2401, 12, 18, 0),
    (0x1C01, 13, 20, 0), (0x1601, 29, 21, 0), (0x5601, 15, 14, 1), (0x5401, 16, 14, 0),
    (0x5101, 17, 15, 0), (0x4801, 18, 16, 0), (0x3801, 19, 17, 0), (0x3401, 20, 18, 0),
    (0x3001, 21, 19, 0), (0x2801, 22, 19, 0), (0x2401, 23, 20, 0), (0x2201, 24, 21, 0),
    (0x1C01, 25, 22, 0), (0x1801, 26, 23, 0), (0x1601, 27, 24, 0), (0x1401, 28, 25, 0),
    (0x1201, 29, 26, 0), (0x1101, 30, 27, 0), (0x0AC1, 31, 28, 0), (0x09C1, 32, 29, 0),
    (0x08A1, 33, 30, 0), (0x0521, 34, 31, 0), (0x0441, 35, 32, 0), (0x02A1, 36, 33, 0),
    (0x0221, 37, 34, 0), (0x0141, 38, 35, 0), (0x0111, 39, 36, 0), (0x0085, 40, 37, 0),
    (0x0049, 41, 38, 0), (0x0025, 42, 39, 0), (0x0015, 43, 40, 0), (0x0009, 44, 41, 0),
    (0x0005, 45, 42, 0), (0x0001, 45, 43, 0), (0x5601, 46, 46, 0),
];

/// The first of the nine significance contexts.
const NO_NEIGHBOUR: u8 = 0;
/// The first of the five sign contexts.
const SIGN: u8 = 9;
/// The first of the three magnitude refinement contexts. They are for a first refinement without a
/// significant neighbour, a first refinement with one, and any later refinement (table D.4).
pub const REFINEMENT: u8 = 14;
pub const RUN: u8 = 17;
pub const UNIFORM: u8 = 18;

/// Maps the significance of 3×3 samples to the context of the middle one. The index has a bit for
/// each sample, row by row from the lowest bit.
pub type SignificanceContexts = [u8; 512];

const SIGNIFICANCE: [SignificanceContexts; 3] = [
    significance_table(Orientation::Ll),
    significance_table(Orientation::Hl),
    significance_table(Orientation::Hh),
];

/// The tables in the layout that `kernels/classic_jobs.cuh` reads.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct DeviceTables {
    /// Indexed by a state's number: the [states](device_state) that follow its MPS and its LPS.
    successors: [[u32; 2]; 2 * ESTIMATES.len()],
    /// The initial state of each context.
    first_states: [u32; 20],
    significance: [SignificanceContexts; 3],
    /// Like [`FOR_SIGN`], but the index lists the neighbours in the order right, left, above and
    /// below.
    sign: [u8; 256],
}

pub const DEVICE_TABLES: DeviceTables = DeviceTables {
    successors: device_successors(),
    first_states: device_first_states(),
    significance: SIGNIFICANCE,
    sign: sign_table([0, 1], [2, 3]),
};

pub fn for_significance(orientation: Orientation) -> &'static SignificanceContexts {
    static TABLES: [SignificanceContexts; 3] = SIGNIFICANCE;
    match orientation {
        Orientation::Ll | Orientation::Lh => &TABLES[0],
        Orientation::Hl => &TABLES[1],
        Orientation::Hh => &TABLES[2],
    }
}

/// The index of the significance table that a kernel uses for this orientation. Kernels list the 3×3
/// samples column by column, not row by row, which swaps the roles of the first two tables.
pub fn device_significance(orientation: Orientation) -> u8 {
    match orientation {
        Orientation::Ll | Orientation::Lh => 1,
        Orientation::Hl => 0,
        Orientation::Hh => 2,
    }
}

/// Packs a context's state for the kernels. From the lowest byte: the shift that normalises Qe; the
/// state's number, which is twice its row in table C.2 plus the MPS; and Qe in the upper two bytes.
const fn device_state(row: u8, likelier: u8) -> u32 {
    let qe = ESTIMATES[row as usize].0;
    (qe as u32) << 16 | ((2 * row + likelier) as u32) << 8 | qe.leading_zeros()
}

const fn device_successors() -> [[u32; 2]; 2 * ESTIMATES.len()] {
    let mut table = [[0; 2]; 2 * ESTIMATES.len()];
    let mut number = 0;
    while number < table.len() {
        let ((_, more, less, swaps), likelier) = (ESTIMATES[number / 2], number as u8 & 1);
        table[number] = [device_state(more, likelier), device_state(less, likelier ^ swaps)];
        number += 1;
    }
    table
}

const fn device_first_states() -> [u32; 20] {
    let mut table = [0; 20];
    let mut context = 0;
    while context < table.len() {
        table[context] = device_state(first_row(context as u8), 0);
        context += 1;
    }
    table
}

/// The row of the estimates at which a context starts (table D.7).
pub const fn first_row(context: u8) -> u8 {
    match context {
        NO_NEIGHBOUR => 4,
        RUN => 3,
        UNIFORM => 46,
        _ => 0,
    }
}

/// Builds the significance contexts of table D.1.
const fn significance_table(orientation: Orientation) -> SignificanceContexts {
    let mut table = [0; 512];
    let mut around = 0;
    while around < table.len() {
        let horizontal = (around & 0b000_101_000).count_ones() as u8;
        let vertical = (around & 0b010_000_010).count_ones() as u8;
        let diagonal = (around & 0b101_000_101).count_ones() as u8;
        table[around] = match orientation {
            Orientation::Hh => match (diagonal, horizontal + vertical) {
                (3.., _) => 8,
                (2, 0) => 6,
                (2, _) => 7,
                (_, 2..) => 3 * diagonal + 2,
                (_, straight) => 3 * diagonal + straight,
            },
            Orientation::Hl => along_edges(vertical, horizontal, diagonal),
            _ => along_edges(horizontal, vertical, diagonal),
        };
        around += 1;
    }
    table
}

const fn along_edges(along: u8, across: u8, diagonal: u8) -> u8 {
    match (along, across, diagonal) {
        (2, _, _) => 8,
        (1, 1.., _) => 7,
        (1, 0, 1..) => 6,
        (1, 0, 0) => 5,
        (_, 1.., _) => 2 + across,
        (_, _, 2..) => 2,
        _ => diagonal,
    }
}

/// The sign contexts of tables D.2 and D.3. An entry is twice the context, plus 1 if a minus is
/// predicted. The index has two bits, negative then significant, for each of the neighbours above,
/// left, right and below.
pub static FOR_SIGN: [u8; 256] = sign_table([1, 2], [0, 3]);

/// `in_row` and `in_column` say which bit pairs of the index belong to the two horizontal and the two
/// vertical neighbours.
const fn sign_table(in_row: [usize; 2], in_column: [usize; 2]) -> [u8; 256] {
    const fn vote(around: usize, neighbour: usize) -> i8 {
        [0, 0, 1, -1][around >> (2 * neighbour) & 3]
    }
    let mut table = [0; 256];
    let mut around = 0;
    while around < table.len() {
        let horizontal = (vote(around, in_row[0]) + vote(around, in_row[1])).signum();
        let vertical = (vote(around, in_column[0]) + vote(around, in_column[1])).signum();
        let leaning = 3 * horizontal + vertical;
        table[around] = 2 * (SIGN + leaning.unsigned_abs()) + (leaning < 0) as u8;
        around += 1;
    }
    table
}
