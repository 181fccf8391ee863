//! The range of a channel's samples, and scaling between two ranges.

use std::ops::RangeInclusive;

use crate::image::Component;

/// The range of a channel's samples.
///
/// The methods pass samples as `i32`. An unsigned value of 2³¹ or more is passed as the `i32` with the
/// same bits.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Depth {
    /// The number of bits, from 1 to 32, including any sign bit.
    pub bits: u8,
    /// Whether the samples are signed.
    pub signed: bool,
    /// Whether the samples are the bit patterns of floats, to which no range applies.
    pub float: bool,
}

impl Depth {
    /// The depth of integer samples. `bits` is from 1 to 32.
    pub const fn new(bits: u8, signed: bool) -> Self {
        Self { bits, signed, float: false }
    }

    /// The depth of floating-point samples. `bits` is 16 or 32.
    pub const fn of_floats(bits: u8) -> Self {
        Self { bits, signed: true, float: true }
    }

    /// The depth of a component's samples.
    pub fn of(component: &Component) -> Self {
        Self { bits: component.bit_depth, signed: component.signed, float: component.float }
    }

    /// The range of values, from the least to the greatest.
    #[inline]
    pub fn range(self) -> RangeInclusive<i64> {
        let lowest = if self.signed { -(1 << (self.bits - 1)) } else { 0 };
        lowest..=lowest + (1 << self.bits) - 1
    }

    /// The least value.
    #[inline]
    pub fn lowest(self) -> i32 {
        *self.range().start() as i32
    }

    /// The greatest value.
    #[inline]
    pub fn highest(self) -> i32 {
        *self.range().end() as i32
    }

    /// The difference between the greatest value and the least.
    #[inline]
    pub fn span(self) -> i32 {
        self.highest().wrapping_sub(self.lowest())
    }

    /// Whether the value is within the range.
    #[inline]
    pub fn holds(self, value: i32) -> bool {
        self.level(value) <= self.span() as u32
    }

    /// Scales a value within this range to the range of `to`, rounding to the nearest.
    #[inline]
    pub fn rescale(self, value: i32, to: Self) -> i32 {
        let (level, from_span) = (u64::from(self.level(value)), u64::from(self.span() as u32));
        let scaled = (level * u64::from(to.span() as u32) + from_span / 2) / from_span;
        (scaled as i32).wrapping_add(to.lowest())
    }

    /// How far the value is above the least.
    #[inline]
    fn level(self, value: i32) -> u32 {
        value.wrapping_sub(self.lowest()) as u32
    }
}
