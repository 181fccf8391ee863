//! Exercises for the block coders' routines. Each has the name of its routine.
//!
//! The stages before and after the one under test run in plain code. A routine with working memory
//! gets two blocks in a row, so that the second meets what the first left behind.

use super::inputs::Inputs;
use crate::backend::cpu::classic::{Passes, Shape};
use crate::backend::cpu::encode::{BlockEncoder, Coefficients, Quantiser};
use crate::backend::cpu::grid::{BlockRows, Ring, Shared};
use crate::backend::cpu::ht::LANES;
use crate::backend::cpu::ht::magsgn::{MagSgn, Output};
use crate::backend::cpu::ht::quads::{QuadGrid, QuadLane, Suffix};
use crate::backend::cpu::routines::{
    LongMagSgnRoutine, MagSgnRoutine, PLAIN, QuadsRoutine, RefineRoutine, SegmentRoutine,
};
use crate::codestream::{Modes, Orientation, StuffedBits, classic_tables};
use crate::plan::{BlockFault, BlockJob, ClassicJob, Histogram};

pub use self::quads as long_quads;

const MAX_EXPONENT: u32 = 30;
const SCALES: [f32; 6] = [1e-38, 1e-9, 0.37, 1.0, 1e9, 1e38];

type Size = [usize; 2];
type QuantiseRoutine = fn(&mut BlockEncoder, Coefficients, Quantiser, u32);
type CleanupRoutine = fn(&mut BlockEncoder, Size, &mut StuffedBits, &mut Vec<u8>);

/// The size of a whole block of any shape, or of the part of one that is left at the edge of a
/// subband.
fn size(inputs: &mut Inputs) -> Size {
    let width_log2 = inputs.within(2, 10);
    [width_log2, 12 - width_log2].map(|log2| {
        let whole = 1 << log2;
        let near_a_vector = inputs.pick(&[2, 4, 8, 16, 32, 64]) + inputs.within(0, 2) - 1;
        let any = inputs.within(1, whole);
        inputs.pick(&[any, near_a_vector.min(whole)]) as usize
    })
}

/// Coefficients in rows that are longer than the block is wide.
struct Block {
    samples: Vec<u32>,
    size: Size,
    quantiser: Quantiser,
}

impl Block {
    const MARGIN: usize = 3;

    fn new(size: Size, quantiser: Quantiser, sample: impl FnMut() -> u32) -> Self {
        let count = (size[0] + Self::MARGIN) * size[1];
        Self { samples: std::iter::repeat_with(sample).take(count).collect(), size, quantiser }
    }

    /// A block with any values at all, as the encoder meets it before it has checked the magnitudes.
    fn wild(inputs: &mut Inputs, is_float: bool) -> Self {
        let (size, scale) = (size(inputs), inputs.pick(&SCALES));
        // Some blocks are almost empty. Otherwise each would hold an extreme value, and all would
        // have the same largest magnitude.
        let rarity = inputs.pick(&[1, size[0] * size[1]]);
        let quantiser = if is_float { Quantiser::Float { scale } } else { Quantiser::Integer };
        Self::new(size, quantiser, || match (inputs.one_in(rarity), is_float) {
            (false, _) => 0,
            (true, true) => inputs.float().to_bits(),
            (true, false) => inputs.integer() as u32,
        })
    }

    /// A block whose magnitudes are below `2^planes`, and not all 0.
    fn codable(inputs: &mut Inputs, size: Size, planes: u32) -> Self {
        let (largest, rarity) = ((1 << planes) - 1, inputs.pick(&[1, 1, 2, 16, 500]));
        let is_flat = inputs.one_in(3);
        let mut block = Self::new(size, Quantiser::Integer, || {
            let shift = if is_flat { 0 } else { inputs.below(planes as usize) };
            let magnitude = (inputs.within(0, largest) >> shift) as i32;
            if inputs.one_in(rarity) { (inputs.pick(&[1, -1]) * magnitude) as u32 } else { 0 }
        });
        block.samples[inputs.below(size[1]) * (size[0] + Self::MARGIN) + inputs.below(size[0])] =
            largest;
        block
    }

    fn coefficients(&self) -> Coefficients<'_> {
        let [width, height] = self.size;
        Coefficients { samples: &self.samples, stride: width + Self::MARGIN, width, height }
    }
}

/// A cleanup segment in its two parts, which may be damaged.
struct Segment {
    magsgn: Vec<u8>,
    suffix: Vec<u8>,
    max_exponent: u32,
}

impl Segment {
    fn new(inputs: &mut Inputs, size: Size) -> Self {
        let planes = inputs.within(1, MAX_EXPONENT - 1);
        let (mut encoder, mut magsgn) = (bytemuck::zeroed_box(), Vec::new());
        let block = Block::codable(inputs, size, planes);
        (PLAIN.quantise)(&mut encoder, block.coefficients(), block.quantiser, 0);
        (PLAIN.encode_cleanup)(&mut encoder, size, &mut StuffedBits::default(), &mut magsgn);
        let [.., low, high] = magsgn[..] else { unreachable!("a segment ends with a length") };
        let suffix =
            magsgn.split_off(magsgn.len() - (usize::from(high) << 4 | usize::from(low & 15)));
        let mut segment = Self { magsgn, suffix, max_exponent: planes + 1 };
        segment.damage(inputs);
        segment
    }

    fn damage(&mut self, inputs: &mut Inputs) {
        let flip_a_bit = |bytes: &mut [u8], inputs: &mut Inputs| {
            if !bytes.is_empty() {
                bytes[inputs.below(bytes.len())] ^= 1 << inputs.below(8);
            }
        };
        match inputs.below(12) {
            0 => flip_a_bit(&mut self.magsgn, inputs),
            1 => flip_a_bit(&mut self.suffix, inputs),
            2 => self.magsgn.truncate(inputs.below(self.magsgn.len() + 1)),
            3 => self.magsgn = inputs.bytes(self.magsgn.len()),
            4 => self.max_exponent = inputs.within(1, MAX_EXPONENT),
            5 | 6 => {
                // MagSgn gets enough bits and no false marker code, so that the random suffix is
                // decoded and not refused.
                self.magsgn = inputs.bytes(20_000).iter().map(|&byte| byte.min(0xFE)).collect();
                let length = inputs.within(2, 4079);
                (self.suffix, self.max_exponent) = (inputs.bytes(length as usize), MAX_EXPONENT);
            }
            _ => {}
        }
    }

    fn plain_quads(&self, [width, height]: Size) -> (Box<[QuadLane; LANES]>, QuadGrid) {
        let (mut lanes, grid) = (bytemuck::zeroed_box(), QuadGrid::new(width, height));
        (PLAIN.quads)(&mut lanes, &[Suffix { bytes: &self.suffix, grid }]);
        (lanes, grid)
    }
}

/// Lets `write` fill a block that wraps around in a ring. Returns the ring with all its margins.
fn in_ring<R>(size: Size, write: impl FnOnce(&mut BlockRows) -> R) -> (R, Vec<u32>) {
    let ring = Ring { stride: size[0] + 35, rows: size[1] as u32 + 1, ..Ring::default() };
    let mut memory = vec![0xDEAD_BEEF; ring.stride * ring.rows as usize];
    let size = size.map(|length| length as u16);
    // SAFETY: this view is the only user of the memory until `write` returns.
    let mut rows = unsafe { BlockRows::in_ring(Shared::new(&mut memory), &ring, [1, 2], size) };
    (write(&mut rows), memory)
}

fn job([width, height]: Size) -> BlockJob {
    BlockJob { width: width as u16, height: height as u16, ..BlockJob::default() }
}

pub fn quads(routine: QuadsRoutine, inputs: &mut Inputs) -> [Vec<Result<Vec<u16>, BlockFault>>; 2] {
    let mut lanes = bytemuck::zeroed_box();
    [(); 2].map(|()| {
        // AVX-512 decodes blocks in the lanes of a vector only if they are many, at most 64 wide, and
        // similar in size.
        let (is_many, [width, height]) = (inputs.one_in(2), size(inputs));
        let count = if is_many { inputs.within(5, LANES as u32) } else { inputs.within(1, 4) };
        let largest = if is_many { [width.min(64), height.min(12)] } else { [width, height] };
        let own_size = |side: usize, inputs: &mut Inputs| {
            if inputs.one_in(4) { 1 + inputs.below(side) } else { side }
        };
        let sizes = Vec::from_iter((0..count).map(|_| largest.map(|side| own_size(side, inputs))));
        let segments = Vec::from_iter(sizes.iter().map(|&size| Segment::new(inputs, size)));
        let suffixes = segments.iter().zip(sizes).map(|(segment, [width, height])| Suffix {
            bytes: &segment.suffix,
            grid: QuadGrid::new(width, height),
        });
        let suffixes = Vec::from_iter(suffixes);
        routine(&mut lanes, &suffixes);
        let words = |(lane, &Suffix { grid, .. }): (&QuadLane, &Suffix)| {
            let quads = lane.quads(grid)?;
            Ok((0..grid.down).flat_map(|y| quads.row(y)).copied().collect())
        };
        lanes.iter().zip(&suffixes).map(words).collect()
    })
}

/// The samples of a faulty block are undefined, so only its fault is compared.
pub fn magsgn(routine: MagSgnRoutine, inputs: &mut Inputs) -> [Result<Vec<u32>, BlockFault>; 2] {
    let mut state = bytemuck::zeroed_box();
    [(); 2].map(|()| {
        let size = size(inputs);
        let segment = Segment::new(inputs, size);
        let plane = inputs.within(0, MAX_EXPONENT - segment.max_exponent);
        let factor = inputs.pick(&SCALES);
        let output = inputs.pick(&[
            Output::Integer { plane },
            Output::Float { factor },
            Output::SignMagnitude,
        ]);
        let (lanes, grid) = segment.plain_quads(size);
        let quads = lanes[0].quads(grid)?;
        let (outcome, samples) = in_ring(size, |rows| {
            routine(&mut state, &segment.magsgn, quads, segment.max_exponent, output, rows)
        });
        outcome.map(|()| samples)
    })
}

pub fn refine(routine: RefineRoutine, inputs: &mut Inputs) -> [Result<Vec<u32>, BlockFault>; 2] {
    let (mut state, mut cleanup) = (bytemuck::zeroed_box(), bytemuck::zeroed_box::<MagSgn>());
    [(); 2].map(|()| {
        let size = size(inputs);
        let segment = Segment::new(inputs, size);
        let (lanes, grid) = segment.plain_quads(size);
        let (quads, stride) = (lanes[0].quads(grid)?, size[0].next_multiple_of(8));
        let mut samples = vec![0; stride * size[1]];
        let (rows, output) = (&mut BlockRows::packed(&mut samples, stride), Output::SignMagnitude);
        (PLAIN.magsgn)(&mut cleanup, &segment.magsgn, quads, MAX_EXPONENT - 1, output, rows)?;

        // Any bytes are a valid refinement segment.
        let length = inputs.within(1, 2046) as usize;
        let bytes = inputs.bytes(length);
        let (first, second) = bytes.split_at(inputs.within(0, length as u32) as usize);
        let job =
            BlockJob { passes: inputs.pick(&[2, 3]), causal: inputs.pick(&[0, 1]), ..job(size) };
        routine(&mut state, [first, second], quads, &job, &mut samples);
        Ok(samples)
    })
}

pub fn dequantise(routine: fn(&[u32], &BlockJob, &mut BlockRows), inputs: &mut Inputs) -> Vec<u32> {
    let size = size(inputs);
    let count = size[0].next_multiple_of(8) * size[1];
    let samples: Vec<_> = (0..count).map(|_| inputs.integer() as u32).collect();
    let roi_shift = inputs.within(1, MAX_EXPONENT) as u8;
    let job = BlockJob {
        // Small enough that the factor stays finite, as it does in a plan.
        scale: inputs.pick(&SCALES[..5]),
        plane: inputs.within(0, MAX_EXPONENT) as u8,
        roi_shift: inputs.pick(&[0, roi_shift]),
        reversible: inputs.pick(&[0, 1]),
        ..job(size)
    };
    in_ring(size, |rows| routine(&samples, &job, rows)).1
}

fn classic_job(inputs: &mut Inputs, size: Size) -> ClassicJob<'static> {
    let mut job = ClassicJob::without_bytes(size.map(|length| length as u16));
    let roi_shift = inputs.within(1, MAX_EXPONENT) as u8;
    (job.passes, job.modes) = (inputs.within(1, 16) as u16, Modes(inputs.below(64) as u8));
    job.orientation = inputs.pick(&[Orientation::Ll, Orientation::Hl, Orientation::Hh]);
    (job.scale, job.plane) = (inputs.pick(&SCALES[..5]), inputs.within(0, MAX_EXPONENT) as u8);
    (job.roi_shift, job.reversible) = (inputs.pick(&[0, roi_shift]), inputs.one_in(2));
    job
}

pub fn classic_segment(routine: SegmentRoutine, inputs: &mut Inputs) -> (bool, Vec<u64>) {
    let size @ [width, height] = size(inputs);
    let (job, length) = (classic_job(inputs, size), inputs.within(0, 4000));
    let contexts = classic_tables::for_significance(job.orientation);
    let shape = Shape { width, height, causal: job.modes.has(Modes::CAUSAL), contexts };
    let mut passes = Passes::new(shape);
    let outcome = routine(&mut passes, &inputs.bytes(length as usize), 0..job.passes, &job);
    (outcome.is_ok(), passes.samples[..width * height].to_vec())
}

pub fn classic_dequantise(
    routine: fn(&[u64], &ClassicJob, &mut BlockRows),
    inputs: &mut Inputs,
) -> Vec<u32> {
    let size = size(inputs);
    let sample = |_| (inputs.integer() as u64) << inputs.pick(&[0, 1, 32]);
    let samples = Vec::from_iter((0..size[0] * size[1]).map(sample));
    let job = classic_job(inputs, size);
    in_ring(size, |rows| routine(&samples, &job, rows)).1
}

pub fn largest_magnitude(routine: fn(Coefficients, Quantiser) -> u32, inputs: &mut Inputs) -> u32 {
    let is_float = inputs.one_in(2);
    let block = Block::wild(inputs, is_float);
    routine(block.coefficients(), block.quantiser)
}

pub fn count_quads(
    routine: fn(Coefficients, f32, &mut Histogram),
    inputs: &mut Inputs,
) -> Histogram {
    let mut histogram = std::array::from_fn(|bin| bin as u32);
    routine(Block::wild(inputs, true).coefficients(), inputs.pick(&SCALES), &mut histogram);
    histogram
}

/// The quantiser's output can be observed only through the coded bytes.
pub fn quantise(routine: QuantiseRoutine, inputs: &mut Inputs) -> Vec<u8> {
    encode(routine, PLAIN.encode_cleanup, inputs)
}

pub fn encode_cleanup(routine: CleanupRoutine, inputs: &mut Inputs) -> Vec<u8> {
    encode(PLAIN.quantise, routine, inputs)
}

fn encode(quantise: QuantiseRoutine, cleanup: CleanupRoutine, inputs: &mut Inputs) -> Vec<u8> {
    let (mut encoder, mut mel) = (bytemuck::zeroed_box(), StuffedBits::default());
    let mut bytes = Vec::new();
    for _ in 0..2 {
        let (size, planes) = (size(inputs), inputs.within(1, MAX_EXPONENT - 1));
        let (mut block, mut dropped_planes) = (Block::codable(inputs, size, planes), 0);
        // Rounding can add a bit-plane to floats, or take one away.
        if (3..MAX_EXPONENT - 1).contains(&planes) && inputs.one_in(2) {
            let scale = inputs.pick(&SCALES[1..5]);
            for sample in &mut block.samples {
                *sample = (*sample as i32 as f32 / scale).to_bits();
            }
            (block.quantiser, dropped_planes) = (Quantiser::Float { scale }, inputs.pick(&[0, 1]));
        }
        quantise(&mut encoder, block.coefficients(), block.quantiser, dropped_planes);
        cleanup(&mut encoder, size, &mut mel, &mut bytes);
    }
    bytes
}

/// Long coefficients of any depth that the coder takes, and not all 0.
fn long_samples(inputs: &mut Inputs, [width, height]: Size) -> Vec<i64> {
    let (planes, rarity) = (inputs.within(1, 47), inputs.pick(&[1, 2, 16]));
    let mut draw = || {
        let bits = u64::from(inputs.word()) << 32 | u64::from(inputs.word());
        let magnitude = (bits >> (64 - planes) >> inputs.pick(&[0, 0, 3, 40])) as i64;
        inputs.pick(&[1, -1]) * magnitude * i64::from(inputs.one_in(rarity))
    };
    let mut samples = Vec::from_iter(std::iter::repeat_with(&mut draw).take(width * height));
    samples[inputs.below(width * height)] = (1 << planes) - 1;
    samples
}

type LongCleanupRoutine = fn(&mut BlockEncoder, Coefficients<i64>, &mut StuffedBits, &mut Vec<u8>);

fn long_segment(routine: LongCleanupRoutine, samples: &[i64], [width, height]: Size) -> Vec<u8> {
    let (block, mut segment) = (Coefficients { samples, stride: width, width, height }, Vec::new());
    routine(&mut bytemuck::zeroed_box(), block, &mut StuffedBits::default(), &mut segment);
    segment
}

pub fn encode_long(routine: LongCleanupRoutine, inputs: &mut Inputs) -> Vec<u8> {
    let size = size(inputs);
    long_segment(routine, &long_samples(inputs, size), size)
}

/// Besides returning the samples for comparison, this checks that they are the ones that were coded.
pub fn long_magsgn(routine: LongMagSgnRoutine, inputs: &mut Inputs) -> Vec<i64> {
    let size @ [width, height] = size(inputs);
    let samples = long_samples(inputs, size);
    let segment = long_segment(PLAIN.encode_long, &samples, size);
    let [.., low, high] = segment[..] else { unreachable!("a segment ends with a length") };
    let (magsgn, suffix) =
        segment.split_at(segment.len() - (usize::from(high) << 4 | usize::from(low & 15)));
    let (mut lanes, grid) =
        (bytemuck::zeroed_box::<[QuadLane; LANES]>(), QuadGrid::new(width, height));
    (PLAIN.long_quads)(&mut lanes, &[Suffix { bytes: suffix, grid }]);
    let mut decoded = vec![1; samples.len()];
    let mut rows = BlockRows::packed(bytemuck::cast_slice_mut(&mut decoded), 2 * width);
    routine(
        &mut bytemuck::zeroed_box(),
        magsgn,
        lanes[0].quads(grid).unwrap(),
        48,
        Some(0),
        &mut rows,
    )
    .unwrap();
    assert!(decoded == samples, "{size:?}");
    decoded
}
