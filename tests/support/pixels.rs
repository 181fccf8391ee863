//! Synthetic pictures, made by integer formulas so that tests can make them again.

/// One component, in a form that every decoder's output can be put into.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Plane {
    pub width: u32,
    pub height: u32,
    pub bit_depth: u8,
    pub signed: bool,
    pub samples: Vec<i32>,
}

impl Plane {
    pub fn at(&self, x: u32, y: u32) -> i32 {
        self.samples[(y * self.width + x) as usize]
    }

    /// What must be added to make the samples unsigned.
    pub fn sign_offset(&self) -> i32 {
        i32::from(self.signed) << (self.bit_depth - 1)
    }

    pub fn crop(&self, [left, top]: [u32; 2], [width, height]: [u32; 2]) -> Self {
        let samples = (0..height).flat_map(|y| (0..width).map(move |x| self.at(left + x, top + y)));
        Self { width, height, samples: samples.collect(), ..*self }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Pattern {
    /// Ramps, rings, a flat corner and some grain: smooth, sharp and empty blocks together.
    Scene,
    Black,
    White,
    /// The lowest and highest values, alternating.
    Checkerboard,
    /// The lowest and highest values in larger patches, whose edges cause ringing in a lossy picture.
    Squares,
    /// Noise over the full range.
    Noise,
}

impl Pattern {
    /// The unsigned sample at `x`, `y` of a component.
    pub fn sample(self, x: u32, y: u32, component: u32, bit_depth: u8) -> i32 {
        let noise =
            || Random(u64::from(component) << 40 | u64::from(y) << 20 | u64::from(x)).below(65536);
        let level = match self {
            Self::Black => 0,
            Self::White => 65535,
            Self::Checkerboard => (x + y + component) % 2 * 65535,
            Self::Squares => (x / 19 + y / 13 + component / 2) % 2 * 65535,
            Self::Noise => noise(),
            Self::Scene if x < 12 && y < 10 => 20000 * (component + 1) % 65536,
            Self::Scene => {
                let ramp =
                    ((x * (3 + component) + y * (7 - component % 5)) * 97 % 80000).abs_diff(40000);
                let ring = (x.abs_diff(30).pow(2) + y.abs_diff(20).pow(2)).isqrt() / 11 % 2;
                ramp + ring * 24000 + noise() / 43
            }
        };
        (level >> (16 - bit_depth)) as i32
    }
}

/// A seeded generator (SplitMix64), so that a failure can be repeated.
pub struct Random(pub u64);

impl Random {
    pub fn below(&mut self, limit: u32) -> u32 {
        self.0 = self.0.wrapping_add(0x9E37_79B9_7F4A_7C15);
        let mut mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xBF58_476D_1CE4_E5B9);
        mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94D0_49BB_1331_11EB);
        ((mixed ^ mixed >> 31) % u64::from(limit)) as u32
    }
}
