//! Exercises for the loops over rows. Each has the name of its routine.

use super::inputs::Inputs;
use crate::backend::cpu::encode::rows::SampleFormat;
use crate::backend::cpu::filter::Sample;
use crate::backend::cpu::lifting::{BandRow, Columns, NO_COLUMN};
use crate::backend::cpu::routines::{Analyse, Synthesise, ThreeRows};
use crate::backend::cpu::vector::MOST_LANES;
use crate::image::{Placement, SampleWidth};
use crate::plan::StoreJob;

pub use self::to_rgb as to_ycbcr;

pub trait TestSample: Sample {
    fn draw(inputs: &mut Inputs) -> Self;
    fn bits(self) -> u32;
}

impl TestSample for i32 {
    fn draw(inputs: &mut Inputs) -> Self {
        inputs.integer()
    }

    fn bits(self) -> u32 {
        self as u32
    }
}

impl TestSample for i64 {
    fn draw(inputs: &mut Inputs) -> Self {
        Self::from(inputs.integer()) << inputs.below(33)
    }

    fn bits(self) -> u32 {
        self as u32 ^ (self >> 32) as u32
    }
}

impl TestSample for f32 {
    fn draw(inputs: &mut Inputs) -> Self {
        inputs.float()
    }

    /// Rust leaves the sign and payload of a NaN open, so all NaNs count as the same.
    fn bits(self) -> u32 {
        if self.is_nan() { f32::NAN } else { self }.to_bits()
    }
}

/// A row at any alignment, between margins that reveal a stray write.
struct Row<T> {
    memory: Vec<T>,
    start: usize,
    length: usize,
}

impl<T: TestSample> Row<T> {
    fn new(inputs: &mut Inputs, length: usize) -> Self {
        let memory = (0..length + 32).map(|_| T::draw(inputs)).collect();
        Self { memory, start: inputs.below(16), length }
    }

    fn samples(&mut self) -> &mut [T] {
        &mut self.memory[self.start..][..self.length]
    }

    fn bits(self) -> Vec<u32> {
        self.memory.into_iter().map(T::bits).collect()
    }
}

fn sample_format(inputs: &mut Inputs) -> SampleFormat {
    let width = inputs.pick(&[SampleWidth::Bits8, SampleWidth::Bits16, SampleWidth::Bits32]);
    let (most_bits, float) =
        (8 * width.bytes() as u32, width != SampleWidth::Bits8 && inputs.one_in(3));
    SampleFormat {
        width,
        stride: inputs.pick(&[1, 1, 2, 3, 4, 5]),
        bit_depth: if float { inputs.pick(&[16, most_bits]) } else { inputs.within(1, most_bits) }
            as u8,
        signed: float || inputs.one_in(2),
        float,
    }
}

pub fn to_rgb<T: TestSample>(routine: ThreeRows<T>, inputs: &mut Inputs) -> [Vec<u32>; 3] {
    let length = inputs.row_length();
    let mut rows = [(); 3].map(|()| Row::new(inputs, length));
    let [first, second, third] = rows.each_mut().map(Row::samples);
    routine(first, second, third);
    rows.map(Row::bits)
}

/// The pairs of rows in a trial. Each instruction set lays out its lifting state differently, so the
/// state can be checked only through its effect on later rows.
const ROW_PAIRS: usize = 4;

pub fn synthesise<T: TestSample>(routine: Synthesise<T>, inputs: &mut Inputs) -> Vec<Vec<u32>> {
    let length = inputs.row_length();
    let pairs = length.max(1).next_multiple_of(MOST_LANES);
    let columns = [(); 2].map(|()| {
        let first = (T::REACH + inputs.below(T::REACH + 1)) as isize - MOST_LANES as isize;
        let mirrored = |place: isize| place.abs().min(length as isize - 1 - place.rem_euclid(2));
        let places = (first..).take(MOST_LANES + pairs).map(|place| match length {
            _ if (0..length as isize).contains(&place) => place as u32,
            0..3 => NO_COLUMN,
            _ => mirrored(place.max(-2)) as u32,
        });
        Columns { first, places: places.collect() }
    });
    let mut state = vec![T::default(); 4 * T::REACH * pairs];
    let next_rows = |_| {
        let (mut rows, mut output) =
            ([(); 4].map(|()| Row::new(inputs, length)), Row::new(inputs, 4 * pairs));
        let bands = rows.each_mut().map(|row| BandRow { samples: row.samples(), ahead: length });
        routine(&bands, &columns, &mut state, output.samples());
        output.bits()
    };
    (0..ROW_PAIRS).map(next_rows).collect()
}

pub fn analyse<T: TestSample>(routine: Analyse<T>, inputs: &mut Inputs) -> Vec<[Vec<u32>; 4]> {
    let (pairs, negates_even) =
        (inputs.row_length().next_multiple_of(MOST_LANES), inputs.one_in(4));
    let length = 4 * (pairs + MOST_LANES);
    let mut state = vec![T::default(); T::REACH * length];
    let next_rows = |_| {
        let (mut input, mut bands) =
            (Row::new(inputs, length), [(); 4].map(|()| Row::new(inputs, pairs)));
        routine(input.samples(), &mut state, negates_even, bands.each_mut().map(Row::samples));
        bands.map(Row::bits)
    };
    (0..ROW_PAIRS).map(next_rows).collect()
}

pub fn interleave(routine: fn(&[u8], SampleWidth, &mut [u8]), inputs: &mut Inputs) -> Vec<u8> {
    let width = sample_format(inputs).width;
    let (length, start) = (3 * inputs.row_length() * width.bytes(), inputs.below(64));
    let mut output = inputs.bytes(length + 128);
    routine(&inputs.bytes(length), width, &mut output[start..][..length]);
    output
}

pub fn store<T: TestSample>(
    routine: fn(&[T], &StoreJob, SampleWidth, &mut [u8]),
    inputs: &mut Inputs,
) -> Vec<u8> {
    let (length, SampleFormat { width, bit_depth, signed, float, .. }) =
        (inputs.row_length(), sample_format(inputs));
    let placement = Placement { first: 0, row_stride: length, sample_stride: 1 };
    let (start, mut output) = (inputs.below(64), inputs.bytes(length * width.bytes() + 128));
    let target = &mut output[start..][..length * width.bytes()];
    let job = StoreJob { placement, bit_depth, signed, float, wraps: inputs.one_in(4) };
    routine(Row::new(inputs, length).samples(), &job, width, target);
    output
}

pub fn load<T: TestSample>(
    routine: fn(&[u8], SampleFormat, &mut [T]) -> bool,
    inputs: &mut Inputs,
) -> (bool, Vec<u32>) {
    let (length, format) = (inputs.row_length(), sample_format(inputs));
    // The source may end right after its last sample.
    let spare = inputs.pick(&[0, format.stride - 1]);
    let samples = (length * format.stride).saturating_sub(spare);
    let mut source = inputs.bytes(samples * format.width.bytes());
    // Random bytes nearly always put some sample out of range, so half of the rows are zeros with one
    // random byte.
    if inputs.one_in(2) && !source.is_empty() {
        let place = inputs.below(source.len());
        source.fill(0);
        source[place] = inputs.word() as u8;
    }
    let mut row = Row::new(inputs, length);
    (routine(&source, format, row.samples()), row.bits())
}
