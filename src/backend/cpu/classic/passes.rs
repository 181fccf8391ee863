//! The three coding passes of Part 1 (T.800 D.3).
//!
//! Each column of a stripe has one word of flags, in which a sample's flag has a free bit on either
//! side. Its neighbours' words, shifted by one, fill those, and then the 3×3 samples around any
//! sample are nine bits in a row. A sample is named by the place of its significance flag.

use std::hint::select_unpredictable;

use super::mq::{Decisions, MqDecoder, States};
use crate::codestream::classic_tables::{FOR_SIGN, REFINEMENT, RUN, SignificanceContexts};

/// The sign bit of a sample.
pub const MINUS: u64 = 1 << 63;
/// Holds any block's samples, and its columns with a border around them.
const CAPACITY: usize = 4096;

/// The row above the stripe, its own first and last, and the row below.
const ABOVE: u32 = 1;
const FIRST: u32 = 4;
const LAST: u32 = 13;
const BENEATH: u32 = 16;
const STRIPE: u64 = 0o22220;
const SIX_ROWS: u64 = 0o222222;
const ALL_AROUND: u64 = 0o777777;
/// How far a sample's other flags are from that of its significance.
const NEGATIVE: u32 = 18;
const VISITED: u32 = 33;
const REFINED: u32 = 45;

/// A block that is being decoded.
pub struct Passes {
    /// Row by row: the sign, and twice the magnitude plus the midpoint of what is unknown.
    pub samples: Box<[u64; CAPACITY]>,
    columns: Box<[u64; CAPACITY]>,
    pub states: States,
    shape: Shape,
}

#[derive(Clone, Copy)]
pub struct Shape {
    pub width: usize,
    pub height: usize,
    pub causal: bool,
    pub contexts: &'static SignificanceContexts,
}

/// One column of a stripe, while a pass is at it.
struct Column<'a> {
    /// Its flags, between those of its neighbours.
    flags: u64,
    /// The samples that lie within the block.
    present: u64,
    place: usize,
    first_sample: usize,
    shape: Shape,
    columns: &'a mut [u64; CAPACITY],
    samples: &'a mut [u64; CAPACITY],
    states: &'a mut States,
}

impl Passes {
    pub fn new(shape: Shape) -> Self {
        let (samples, columns) = (bytemuck::zeroed_box(), bytemuck::zeroed_box());
        Self { samples, columns, states: States::default(), shape }
    }

    pub fn start(&mut self, shape: Shape) {
        self.samples[..shape.width * shape.height].fill(0);
        self.columns[..(shape.width + 2) * (shape.height.div_ceil(4) + 2)].fill(0);
        (self.states, self.shape) = (States::default(), shape);
    }

    /// In all passes, `plane` counts from the lowest that the block has any pass of.
    pub fn propagate_significance<D: Decisions>(&mut self, source: &mut D, plane: u32) {
        self.scan(
            source,
            false,
            #[inline(always)]
            |column, source| {
                let mut waiting = column.with_neighbours() & column.present & !column.flags;
                while waiting != 0 {
                    let sample = waiting.trailing_zeros();
                    waiting &= waiting - 1;
                    column.flags |= 1 << VISITED << sample;
                    if column.decide_significance(source, sample) {
                        column.make_significant(source, sample, plane);
                        waiting |= 8 << sample & column.present & !column.flags;
                    }
                }
            },
        );
    }

    pub fn refine_magnitudes<D: Decisions>(&mut self, source: &mut D, plane: u32) {
        self.scan(
            source,
            false,
            #[inline(always)]
            |column, source| {
                let all = column.flags & !(column.flags >> VISITED) & STRIPE;
                let (accompanied, refined) = (column.with_neighbours(), column.flags >> REFINED);
                let mut waiting = all;
                while waiting != 0 {
                    let sample = waiting.trailing_zeros();
                    waiting &= waiting - 1;
                    let first_time = (accompanied >> sample & 1) as u8;
                    let context = select_unpredictable(refined >> sample & 1 != 0, 2, first_time);
                    source.top_up();
                    let bit = source.next(column.states, REFINEMENT + context);
                    // The old midpoint is where the new bit goes.
                    *column.sample(sample) ^= (3 - 2 * u64::from(bit)) << plane;
                }
                column.flags |= all << REFINED;
            },
        );
    }

    pub fn clean_up(&mut self, source: &mut MqDecoder, plane: u32) {
        self.scan(
            source,
            true,
            #[inline(always)]
            |column, source| {
                let mut waiting = column.present & !(column.flags | column.flags >> VISITED);
                if waiting == STRIPE && column.flags & ALL_AROUND == 0 {
                    source.top_up();
                    if !source.next(column.states, RUN) {
                        return;
                    }
                    let sample = FIRST + 3 * u32::from(source.uniform_bits(column.states, 2));
                    column.make_significant(source, sample, plane);
                    waiting &= u64::MAX << (sample + 1);
                }
                while waiting != 0 {
                    let sample = waiting.trailing_zeros();
                    waiting &= waiting - 1;
                    if column.decide_significance(source, sample) {
                        column.make_significant(source, sample, plane);
                    }
                }
                column.flags &= !(STRIPE << VISITED);
            },
        );
    }

    /// Visits the columns in coding order: all, or only those near a significant sample.
    #[inline(always)]
    fn scan<D: Decisions>(
        &mut self,
        shared_source: &mut D,
        all: bool,
        visit: impl Fn(&mut Column, &mut D),
    ) {
        const OWN: u64 = SIX_ROWS | SIX_ROWS << NEGATIVE | STRIPE << VISITED | STRIPE << REFINED;
        let (shape, mut source) = (self.shape, *shared_source);
        let (columns, samples, states) = (&mut *self.columns, &mut *self.samples, &mut self.states);
        for stripe in 0..shape.height.div_ceil(4) {
            let present = STRIPE & STRIPE >> (3 * (4 * stripe + 4).saturating_sub(shape.height));
            let start = (stripe + 1) * (shape.width + 2) + 1;
            let (mut left, mut own) = (0, columns[start % CAPACITY]);
            for x in 0..shape.width {
                let (place, first_sample) = (start + x, 4 * stripe * shape.width + x);
                let right = columns[(place + 1) % CAPACITY];
                let flags = left >> 1 | own | right << 1;
                if all || flags != 0 {
                    let mut column = Column {
                        flags,
                        present,
                        place,
                        first_sample,
                        shape,
                        columns,
                        samples,
                        states,
                    };
                    visit(&mut column, &mut source);
                    own = column.flags & OWN;
                    columns[place % CAPACITY] = own;
                }
                (left, own) = (own, right);
            }
        }
        *shared_source = source;
    }
}

impl Column<'_> {
    /// The samples that have a significant neighbour.
    #[inline(always)]
    fn with_neighbours(&self) -> u64 {
        let beside = (self.flags << 1 | self.flags >> 1) & SIX_ROWS;
        let in_row = beside | self.flags & SIX_ROWS;
        beside | in_row << 3 | in_row >> 3
    }

    #[inline(always)]
    fn sample(&mut self, sample: u32) -> &mut u64 {
        // A quarter of 4, 7, 10 and 13, rounded up, is 1 to 4.
        let row = (sample.div_ceil(4) - 1) as usize;
        &mut self.samples[(self.first_sample + row * self.shape.width) % CAPACITY]
    }

    #[inline(always)]
    fn decide_significance(&mut self, source: &mut impl Decisions, sample: u32) -> bool {
        let around = self.flags >> (sample - FIRST) & 0o777;
        source.top_up();
        source.next(self.states, self.shape.contexts[around as usize])
    }

    #[inline(always)]
    fn make_significant<D: Decisions>(&mut self, source: &mut D, sample: u32, plane: u32) {
        let around = self.flags >> (sample - FIRST);
        let coded = FOR_SIGN[(around & 0xAA | around >> (NEGATIVE + 1) & 0x55) as usize];
        let predicted = D::PREDICTS_SIGNS && coded & 1 != 0;
        let negative = u64::from(source.next(self.states, coded >> 1) != predicted);
        *self.sample(sample) = (negative * MINUS) | (3 << plane);

        let news = 1 | negative << NEGATIVE;
        self.flags |= news << sample;
        let stride = self.shape.width + 2;
        let upwards = u64::from(sample == FIRST && !self.shape.causal);
        self.columns[(self.place - stride) % CAPACITY] |= (news * upwards) << BENEATH;
        self.columns[(self.place + stride) % CAPACITY] |=
            (news * u64::from(sample == LAST)) << ABOVE;
    }
}
