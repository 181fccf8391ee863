//! The range of a channel's samples.

use crate::image::Component;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Depth {
    pub bits: u8,
    pub signed: bool,
}

impl Depth {
    pub fn of(component: &Component) -> Self {
        Self { bits: component.bit_depth, signed: component.signed }
    }

    pub fn lowest(self) -> i32 {
        if self.signed { -(1 << (self.bits - 1)) } else { 0 }
    }

    pub fn highest(self) -> i32 {
        self.lowest() + self.span()
    }

    pub fn span(self) -> i32 {
        (1 << self.bits) - 1
    }
}
