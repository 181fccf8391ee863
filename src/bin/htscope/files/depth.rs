//! The range of a channel's samples, and scaling between two ranges.

use htscope::Component;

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

    pub fn holds(self, value: i32) -> bool {
        (self.lowest()..=self.highest()).contains(&value)
    }

    pub fn span(self) -> i32 {
        (1 << self.bits) - 1
    }

    /// The nearest value at the same fraction of another range.
    pub fn rescale(self, value: i32, to: Self) -> i32 {
        let (level, from_span) = ((value - self.lowest()) as u64, self.span() as u64);
        ((level * to.span() as u64 + from_span / 2) / from_span) as i32 + to.lowest()
    }
}
