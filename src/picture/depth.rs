//! The range of a channel's samples, and scaling between two ranges.

use crate::image::Component;

/// The range of a channel's samples.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Depth {
    /// From 1 to 16, with the sign.
    pub bits: u8,
    /// Whether the range has 0 in its middle.
    pub signed: bool,
}

impl Depth {
    /// `bits` is from 1 to 16.
    pub const fn new(bits: u8, signed: bool) -> Self {
        Self { bits, signed }
    }

    /// That of a component's samples.
    pub fn of(component: &Component) -> Self {
        Self::new(component.bit_depth, component.signed)
    }

    /// The least value.
    #[inline]
    pub fn lowest(self) -> i32 {
        if self.signed { -(1 << (self.bits - 1)) } else { 0 }
    }

    /// The greatest value.
    #[inline]
    pub fn highest(self) -> i32 {
        self.lowest() + self.span()
    }

    /// From the least value to the greatest.
    #[inline]
    pub fn span(self) -> i32 {
        (1 << self.bits) - 1
    }

    /// Whether the value is within the range.
    #[inline]
    pub fn holds(self, value: i32) -> bool {
        (self.lowest()..=self.highest()).contains(&value)
    }

    /// For a value within the range, the nearest one at the same fraction of another range.
    #[inline]
    pub fn rescale(self, value: i32, to: Self) -> i32 {
        let (level, from_span) = ((value - self.lowest()) as u64, self.span() as u64);
        ((level * to.span() as u64 + from_span / 2) / from_span) as i32 + to.lowest()
    }
}
