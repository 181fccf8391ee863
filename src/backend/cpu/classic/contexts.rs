//! The context of each decision, from the samples around it (T.800 D.3).

use crate::codestream::Orientation;

/// The first of nine contexts for significance.
pub const NO_NEIGHBOUR: u8 = 0;
/// The first of five.
const SIGN: u8 = 9;
/// A first refinement without and with a significant neighbour, then any later one.
pub const REFINEMENT: u8 = 14;
pub const RUN: u8 = 17;
pub const UNIFORM: u8 = 18;

/// By the significance of 3×3 samples, row by row from the lowest bit.
pub type SignificanceContexts = [u8; 512];

pub fn for_significance(orientation: Orientation) -> &'static SignificanceContexts {
    static TABLES: [SignificanceContexts; 3] = [
        significance_table(Orientation::Ll),
        significance_table(Orientation::Hl),
        significance_table(Orientation::Hh),
    ];
    match orientation {
        Orientation::Ll | Orientation::Lh => &TABLES[0],
        Orientation::Hl => &TABLES[1],
        Orientation::Hh => &TABLES[2],
    }
}

/// Table D.1.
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

/// Tables D.2 and D.3: twice the context, plus 1 if a minus is predicted. The index has two bits,
/// negative then significant, for the neighbours above, left, right and below.
pub static FOR_SIGN: [u8; 256] = {
    const fn vote(around: usize, neighbour: usize) -> i8 {
        [0, 0, 1, -1][around >> (2 * neighbour) & 3]
    }
    let mut table = [0; 256];
    let mut around = 0;
    while around < table.len() {
        let horizontal = (vote(around, 1) + vote(around, 2)).signum();
        let vertical = (vote(around, 0) + vote(around, 3)).signum();
        let leaning = 3 * horizontal + vertical;
        table[around] = 2 * (SIGN + leaning.unsigned_abs()) + (leaning < 0) as u8;
        around += 1;
    }
    table
};
