//! The three coding passes of Part 1 (T.800 D.3).
//!
//! Sixteen columns of a stripe form a *group*, whose 64 samples are the bits of one word, in coding
//! order. A pass computes the mask of the samples that it has to visit, and loops over the set bits.
//! So no branch depends on where a column ends, which a processor could not predict.
//!
//! The contexts come from a word of flags for each column, in which each sample's flag has a free bit
//! on either side. The words of the left and right columns, shifted by one bit, fill those free bits.
//! The flags of the 3×3 samples around any sample are then nine consecutive bits.

use bytemuck::{Zeroable, zeroed_box};

use super::mq::{Decisions, MqDecoder, States};
use crate::codestream::classic_tables::{FOR_SIGN, REFINEMENT, RUN, SignificanceContexts};

/// The sign bit of a sample.
pub const MINUS: u64 = 1 << 63;
/// Large enough for any block's samples, and for its column flags with a border around them.
const CAPACITY: usize = 4096;
/// Large enough for any block's groups with a border around them.
const GROUP_CAPACITY: usize = 1024;
const GROUP_COLUMNS: usize = 16;

/// The masks of a group's top and bottom rows.
const TOP: u64 = 0x1111_1111_1111_1111;
const BOTTOM: u64 = TOP << 3;
/// For each row of a stripe, the mask of a sample's neighbours that come after it in coding order.
/// Bit 0 is the top sample of its column.
const LATER_NEIGHBOURS: [u64; 4] = [0x32, 0x74, 0xE8, 0xC0];

/// Bit positions in a column's flags: the sample just above the stripe, the stripe's first sample,
/// and the sample just below the stripe.
const ABOVE: u32 = 1;
const FIRST: u32 = 4;
const BENEATH: u32 = 16;
/// A sample's sign flag lies this many bits above its significance flag.
const NEGATIVE: u32 = 18;

/// A block that is being decoded.
pub struct Passes {
    /// The samples, row by row: the sign, and twice the magnitude plus the midpoint of the bits that
    /// are still unknown.
    pub samples: Box<[u64; CAPACITY]>,
    columns: Box<[u64; CAPACITY]>,
    groups: Box<[Group; GROUP_CAPACITY]>,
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

#[derive(Clone, Copy, Default, Zeroable)]
struct Group {
    significant: u64,
    /// The samples that this bit-plane's significance propagation pass has coded.
    visited: u64,
    refined: u64,
}

/// The group that a pass is working on. A sample is identified by its bit number in the group's
/// masks.
struct Visit<'a> {
    group: Group,
    /// The samples that lie within the block.
    present: u64,
    /// The samples that had a significant neighbour when the visit began.
    accompanied: u64,
    first_column: usize,
    first_sample: usize,
    shape: Shape,
    columns: &'a mut [u64; CAPACITY],
    samples: &'a mut [u64; CAPACITY],
    states: &'a mut States,
}

impl Shape {
    /// The number of groups in a stripe, including a border group at each end.
    fn groups_across(self) -> usize {
        self.width.div_ceil(GROUP_COLUMNS) + 2
    }
}

impl Passes {
    pub fn new(shape: Shape) -> Self {
        let (samples, columns, groups) = (zeroed_box(), zeroed_box(), zeroed_box());
        Self { samples, columns, groups, states: States::default(), shape }
    }

    pub fn start(&mut self, shape: Shape) {
        let stripes = shape.height.div_ceil(4) + 2;
        self.samples[..shape.width * shape.height].fill(0);
        self.columns[..(shape.width + 2) * stripes].fill(0);
        self.groups[..shape.groups_across() * stripes].fill(Group::default());
        (self.states, self.shape) = (States::default(), shape);
    }

    /// The significance propagation pass (T.800 D.3.1). In all three passes, `plane` counts from the
    /// lowest bit-plane in which the block has a pass.
    #[inline(always)]
    pub fn propagate_significance<D: Decisions>(&mut self, source: &mut D, plane: u32) {
        self.scan(
            source,
            #[inline(always)]
            |visit, source| {
                let open = visit.present & !visit.group.significant;
                let mut waiting = visit.accompanied & open;
                visit.group.visited = waiting;
                while waiting != 0 {
                    let sample = waiting.trailing_zeros();
                    waiting &= waiting - 1;
                    let around = visit.around(sample);
                    if visit.decide_significance(source, around) {
                        visit.make_significant(source, sample, around, plane);
                        waiting |= LATER_NEIGHBOURS[sample as usize % 4] << (sample & !3) & open;
                        visit.group.visited |= waiting;
                    }
                }
            },
        );
    }

    /// The magnitude refinement pass (T.800 D.3.3).
    #[inline(always)]
    pub fn refine_magnitudes<D: Decisions>(&mut self, source: &mut D, plane: u32) {
        self.scan(
            source,
            #[inline(always)]
            |visit, source| {
                let Group { significant, visited, refined } = visit.group;
                let (mut waiting, accompanied) =
                    (significant & !visited, visit.accompanied | refined);
                visit.group.refined |= waiting;
                while waiting != 0 {
                    let sample = waiting.trailing_zeros();
                    waiting &= waiting - 1;
                    let context = (accompanied >> sample & 1) + (refined >> sample & 1);
                    source.top_up();
                    let bit = source.next(visit.states, REFINEMENT + context as u8);
                    // The new bit replaces the old midpoint, and the new midpoint goes below it.
                    *visit.sample(sample) ^= (3 - 2 * u64::from(bit)) << plane;
                }
            },
        );
    }

    /// The cleanup pass (T.800 D.3.4).
    #[inline(always)]
    pub fn clean_up(&mut self, source: &mut MqDecoder, plane: u32) {
        self.scan(
            source,
            #[inline(always)]
            |visit, source| {
                let mut waiting = visit.present & !(visit.group.significant | visit.group.visited);
                let alone = waiting & !visit.accompanied;
                // The top samples of the columns that are coded in run-length mode.
                let mut runs = alone & alone >> 1 & alone >> 2 & alone >> 3 & TOP;
                while waiting != 0 {
                    let mut sample = waiting.trailing_zeros();
                    let around = if runs >> sample & 1 != 0 {
                        source.top_up();
                        if !source.next_of_steady(visit.states, RUN) {
                            waiting ^= 0xF << sample;
                            continue;
                        }
                        sample += u32::from(source.uniform_bits(visit.states, 2));
                        waiting &= !1 << sample;
                        0
                    } else {
                        waiting &= waiting - 1;
                        let around = visit.around(sample);
                        if !visit.decide_significance(source, around) {
                            continue;
                        }
                        around
                    };
                    visit.make_significant(source, sample, around, plane);
                    runs &= !(0x10 << (sample & !3));
                }
            },
        );
    }

    /// Visits the groups in coding order.
    #[inline(always)]
    fn scan<D: Decisions>(&mut self, shared_source: &mut D, work: impl Fn(&mut Visit, &mut D)) {
        let (shape, mut source) = (self.shape, *shared_source);
        let (columns, samples, states) = (&mut *self.columns, &mut *self.samples, &mut self.states);
        for stripe in 0..shape.height.div_ceil(4) {
            let rows = TOP * (0xF >> (4 * stripe + 4).saturating_sub(shape.height));
            for across in 0..shape.groups_across() - 2 {
                let (x, place) =
                    (GROUP_COLUMNS * across, (stripe + 1) * shape.groups_across() + 1 + across);
                let mut visit = Visit {
                    group: self.groups[place % GROUP_CAPACITY],
                    present: rows >> (4 * (x + GROUP_COLUMNS).saturating_sub(shape.width)),
                    accompanied: with_neighbours(&self.groups, place, shape),
                    first_column: (stripe + 1) * (shape.width + 2) + 1 + x,
                    first_sample: 4 * stripe * shape.width + x,
                    shape,
                    columns,
                    samples,
                    states,
                };
                work(&mut visit, &mut source);
                self.groups[place % GROUP_CAPACITY] = visit.group;
            }
        }
        *shared_source = source;
    }
}

/// The samples of the group at `place` that have a significant neighbour.
#[inline(always)]
fn with_neighbours(groups: &[Group; GROUP_CAPACITY], place: usize, shape: Shape) -> u64 {
    let significant = |place: usize| groups[place % GROUP_CAPACITY].significant;
    let (stride, seen_below) = (shape.groups_across(), if shape.causal { 0 } else { TOP });
    let over_or_under = |place| {
        let within = (significant(place) & !BOTTOM) << 1 | (significant(place) & !TOP) >> 1;
        let (above, below) = (significant(place - stride), significant(place + stride));
        within | (above & BOTTOM) >> 3 | (below & seen_below) << 3
    };
    let in_column = |place| over_or_under(place) | significant(place);
    let beside = in_column(place) << 4 | in_column(place) >> 4;
    over_or_under(place) | beside | in_column(place - 1) >> 60 | in_column(place + 1) << 60
}

impl Visit<'_> {
    #[inline(always)]
    fn sample(&mut self, sample: u32) -> &mut u64 {
        let (x, y) = (sample as usize / 4, sample as usize % 4);
        &mut self.samples[(self.first_sample + y * self.shape.width + x) % CAPACITY]
    }

    /// The significance flags of the 3×3 samples around `sample` in the low nine bits, and their sign
    /// flags [`NEGATIVE`] bits higher.
    #[inline(always)]
    fn around(&self, sample: u32) -> u64 {
        let left = (self.first_column + sample as usize / 4 - 1) % CAPACITY;
        let flags = self.columns[left] >> 1
            | self.columns[(left + 1) % CAPACITY]
            | self.columns[(left + 2) % CAPACITY] << 1;
        flags >> (3 * (sample % 4))
    }

    #[inline(always)]
    fn decide_significance(&mut self, source: &mut impl Decisions, around: u64) -> bool {
        source.top_up();
        source.next(self.states, self.shape.contexts[around as usize & 0o777])
    }

    /// Decodes a sample's sign (T.800 D.3.2), and records that the sample is significant.
    #[inline(always)]
    fn make_significant<D: Decisions>(
        &mut self,
        source: &mut D,
        sample: u32,
        around: u64,
        plane: u32,
    ) {
        let coded = FOR_SIGN[(around & 0xAA | around >> (NEGATIVE + 1) & 0x55) as usize];
        let predicted = D::PREDICTS_SIGNS && coded & 1 != 0;
        let negative = u64::from(source.next(self.states, coded >> 1) != predicted);
        *self.sample(sample) = (negative * MINUS) | (3 << plane);
        self.group.significant |= 1 << sample;

        let (news, row) = (1 | negative << NEGATIVE, sample % 4);
        let (place, stride) = (self.first_column + sample as usize / 4, self.shape.width + 2);
        let upwards = u64::from(row == 0 && !self.shape.causal);
        self.columns[place % CAPACITY] |= news << (FIRST + 3 * row);
        self.columns[(place - stride) % CAPACITY] |= (news * upwards) << BENEATH;
        self.columns[(place + stride) % CAPACITY] |= (news * u64::from(row == 3)) << ABOVE;
    }
}
