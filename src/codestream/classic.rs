//! How the passes of a Part 1 code-block fall into codeword segments (T.800 D.4, D.6).

use std::ops::Range;

/// In bypass mode, the passes before this one still use the MQ coder.
const FIRST_RAW_PASS: u16 = 10;

/// The code-block style byte of COD or COC (T.800 A.6.1).
#[derive(Debug, Clone, Copy)]
pub struct Modes(pub u8);

/// The part of one codeword segment that lies in one packet.
#[derive(Debug, Clone, Copy)]
pub struct Piece {
    pub offset: u64,
    pub length: u32,
    pub first_pass: u16,
    /// The index of the block's previous piece in the tile's list of pieces.
    pub previous: Option<u32>,
}

impl Modes {
    pub const BYPASS: u8 = 0x01;
    pub const RESET: u8 = 0x02;
    pub const TERMINATE_ALL: u8 = 0x04;
    pub const CAUSAL: u8 = 0x08;
    pub const SEGMENT_MARKS: u8 = 0x20;

    pub fn has(self, mode: u8) -> bool {
        self.0 & mode != 0
    }

    /// Whether this pass bypasses the MQ coder. Passes count from 0, so the number of a cleanup pass
    /// is a multiple of 3.
    pub fn is_raw(self, pass: u16) -> bool {
        self.has(Self::BYPASS) && pass >= FIRST_RAW_PASS && !pass.is_multiple_of(3)
    }

    /// The first pass after the segment that `pass` is in.
    pub fn segment_end(self, pass: u16) -> u16 {
        match (self.has(Self::TERMINATE_ALL), self.has(Self::BYPASS)) {
            (true, _) => pass + 1,
            (_, true) if self.is_raw(pass) => pass.next_multiple_of(3),
            (_, true) => FIRST_RAW_PASS.max(pass + 1),
            _ => u16::MAX,
        }
    }
}

impl Piece {
    pub fn range(&self) -> Range<usize> {
        self.offset as usize..self.offset as usize + self.length as usize
    }
}
