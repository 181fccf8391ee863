//! Exercises for the loops over rows. Each has the name of its routine.

use super::inputs::Inputs;
use crate::backend::cpu::encode::rows::SampleFormat;
use crate::backend::cpu::filter::Sample;
use crate::backend::cpu::routines::{AnalyseRow, ThreeRows};
use crate::image::{Placement, SampleWidth};
use crate::plan::StoreJob;

pub use self::synthesise_columns as analyse_columns;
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

impl TestSample for f32 {
    fn draw(inputs: &mut Inputs) -> Self {
        inputs.float()
    }

    /// Rust leaves the sign and payload of a NaN open, so all NaNs count as the same.
    fn bits(self) -> u32 {
        if self.is_nan() { f32::NAN } else { self }.to_bits()
    }
}

/// A row at any alignment, between margins that show a stray write.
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
    let width = inputs.pick(&[SampleWidth::Bits8, SampleWidth::Bits16]);
    SampleFormat {
        width,
        stride: inputs.pick(&[1, 1, 2, 3, 4, 5]),
        bit_depth: inputs.within(1, 8 * width.bytes() as u32) as u8,
        signed: inputs.one_in(2),
    }
}

fn three_rows<T: TestSample>(
    routine: ThreeRows<T>,
    inputs: &mut Inputs,
    multiples: [usize; 3],
) -> [Vec<u32>; 3] {
    let length = inputs.row_length();
    let mut rows = multiples.map(|multiple| Row::new(inputs, multiple * length));
    let [first, second, third] = rows.each_mut().map(Row::samples);
    routine(first, second, third);
    rows.map(Row::bits)
}

pub fn to_rgb<T: TestSample>(routine: ThreeRows<T>, inputs: &mut Inputs) -> [Vec<u32>; 3] {
    three_rows(routine, inputs, [1, 1, 1])
}

pub fn synthesise_columns<T: TestSample>(
    routine: ThreeRows<T>,
    inputs: &mut Inputs,
) -> [Vec<u32>; 3] {
    three_rows(routine, inputs, [1, 1, 4])
}

pub fn synthesise_row<T: TestSample>(
    routine: fn(&[T], &[T], &mut [T]),
    inputs: &mut Inputs,
) -> Vec<u32> {
    let pairs = inputs.row_length();
    let [mut low, mut high] = [(); 2].map(|()| Row::new(inputs, pairs + 2 * T::REACH));
    let mut output = Row::new(inputs, 2 * pairs);
    routine(low.samples(), high.samples(), output.samples());
    output.bits()
}

pub fn analyse_row<T: TestSample>(routine: AnalyseRow<T>, inputs: &mut Inputs) -> [Vec<u32>; 2] {
    let pairs = inputs.row_length();
    let [mut row, mut spare] = [(); 2].map(|()| Row::new(inputs, 2 * pairs + 16));
    let [mut low, mut high] = [(); 2].map(|()| Row::new(inputs, pairs));
    routine(row.samples(), spare.samples(), low.samples(), high.samples());
    [low.bits(), high.bits()]
}

pub fn store<T: TestSample>(
    routine: fn(&[T], &StoreJob, SampleWidth, &mut [u8]),
    inputs: &mut Inputs,
) -> Vec<u8> {
    let (length, SampleFormat { width, bit_depth, signed, .. }) =
        (inputs.row_length(), sample_format(inputs));
    let placement = Placement { first: 0, row_stride: length, sample_stride: 1 };
    let (start, mut output) = (inputs.below(64), inputs.bytes(length * width.bytes() + 128));
    let target = &mut output[start..][..length * width.bytes()];
    let job = StoreJob { placement, bit_depth, signed };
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
    // Noise is nearly always too deep somewhere, so some rows have a single byte of it.
    if inputs.one_in(2) && !source.is_empty() {
        let place = inputs.below(source.len());
        source.fill(0);
        source[place] = inputs.word() as u8;
    }
    let mut row = Row::new(inputs, length);
    (routine(&source, format, row.samples()), row.bits())
}
