//! The seeded random inputs of one trial. They favour extreme values.

/// Trials use every row length below this. It exceeds four of the widest vectors of bytes, which is
/// as far as the compiler unrolls a loop.
const ROW_LENGTHS: u64 = 300;

pub struct Inputs {
    trial: u64,
    state: u64,
}

impl Inputs {
    pub fn new(trial: u64) -> Self {
        Self { trial, state: trial }
    }

    /// Successive trials go through every length, starting from 0.
    pub fn row_length(&self) -> usize {
        (self.trial % ROW_LENGTHS) as usize
    }

    /// The high half of SplitMix64.
    pub fn word(&mut self) -> u32 {
        self.state = self.state.wrapping_add(0x9E37_79B9_7F4A_7C15);
        let mixed = (self.state ^ self.state >> 30).wrapping_mul(0xBF58_476D_1CE4_E5B9);
        ((mixed ^ mixed >> 27).wrapping_mul(0x94D0_49BB_1331_11EB) >> 32) as u32
    }

    pub fn below(&mut self, end: usize) -> usize {
        self.word() as usize % end
    }

    pub fn one_in(&mut self, count: usize) -> bool {
        self.below(count) == 0
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    /// A number from `low` to `high`. In half of all cases it is one of the two bounds.
    pub fn within(&mut self, low: u32, high: u32) -> u32 {
        match self.below(4) {
            0 => low,
            1 => high,
            _ => low + self.word() % (high - low + 1),
        }
    }

    /// An extreme, a neighbour of a power of two, or noise of any size.
    pub fn integer(&mut self) -> i32 {
        match self.below(4) {
            0 => self.pick(&[0, 1, -1, i32::MAX, i32::MIN, i32::MIN + 1]),
            1 => {
                let power = self.pick(&[1_i32, -1]) << self.below(31);
                power + self.pick(&[-1, 0, 1])
            }
            _ => self.word() as i32 >> self.below(32),
        }
    }

    /// A random float. Special values are rare, since one of them spoils all the results near it.
    pub fn float(&mut self) -> f32 {
        const SPECIAL: [f32; 6] =
            [0.0, 1e-45, f32::MIN_POSITIVE, f32::MAX, f32::INFINITY, f32::NAN];
        match self.below(32) {
            0 => self.pick(&SPECIAL).copysign(self.pick(&[1.0, -1.0])),
            1 => f32::from_bits(self.word()),
            // Values halfway between two integers show up differences in rounding.
            2..12 => self.integer() as f32 + 0.5,
            _ => self.integer() as f32 / (1 + self.below(1000)) as f32,
        }
    }

    /// Random bytes. In some trials, many of them are the values that bit stuffing looks for.
    pub fn bytes(&mut self, count: usize) -> Vec<u8> {
        let rarity = self.pick(&[1, 4, 1000]);
        let mut byte = || match self.one_in(rarity) {
            true => self.pick(&[0, 0x7F, 0x8F, 0x90, 0xFF]),
            false => self.word() as u8,
        };
        (0..count).map(|_| byte()).collect()
    }
}
