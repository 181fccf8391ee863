//! The table of inner loops, built once for each instruction set and chosen at run time.

#[cfg(test)]
mod checks;

use std::io::Write;
use std::ops::Range;
use std::sync::OnceLock;

use super::classic::{self, Passes};
use super::encode::rows::{self as encode_rows, SampleFormat};
use super::encode::{self, BlockEncoder, Coefficients, Quantiser};
use super::grid::BlockRows;
use super::ht::magsgn::{self, MagSgn, Output};
use super::ht::quads::{self, QuadLane, Quads, Suffix};
use super::ht::refine::{self, Refinement};
use super::ht::{LANES, dequantise};
use super::lifting::{self, BandRow, Columns};
use super::rows;
use super::vector::{Long, Portable};
use crate::codestream::StuffedBits;
use crate::image::SampleWidth;
use crate::plan::{BlockFault, BlockJob, ClassicJob, Histogram, StoreJob};

/// The environment variable that names the highest instruction set to use.
const LEVEL_SWITCH: &str = "HTSCOPE_CPU";

/// In order, from the portable code to the widest vectors.
const INSTRUCTION_SETS: [InstructionSet; 3] = [
    InstructionSet { name: "plain", table: || Some(&PLAIN) },
    InstructionSet { name: "avx2", table: avx2 },
    InstructionSet { name: "avx512", table: avx512 },
];

struct InstructionSet {
    name: &'static str,
    /// Gives `None` if this processor cannot run the set.
    table: fn() -> Option<&'static Routines>,
}

type QuadsRoutine = fn(&mut [QuadLane; LANES], &[Suffix]);

type MagSgnRoutine =
    fn(&mut MagSgn, &[u8], Quads, u32, Output, &mut BlockRows) -> Result<(), BlockFault>;

type LongMagSgnRoutine =
    fn(&mut MagSgn, &[u8], Quads, u32, Option<u8>, &mut BlockRows) -> Result<(), BlockFault>;

type RefineRoutine = fn(&mut Refinement, [&[u8]; 2], Quads, &BlockJob, &mut [u32]);

type SegmentRoutine = fn(&mut Passes, &[u8], Range<u16>, &ClassicJob) -> Result<(), BlockFault>;

type ThreeRows<T> = fn(&mut [T], &mut [T], &mut [T]);
type Synthesise<T> = fn(&[BandRow<T>; 4], &[Columns; 2], &mut [T], &mut [T]);
type Analyse<T> = fn(&mut [T], &mut [T], bool, [&mut [T]; 4]);

pub struct Routines {
    pub quads: QuadsRoutine,
    pub magsgn: MagSgnRoutine,
    pub refine: RefineRoutine,
    pub dequantise: fn(&[u32], &BlockJob, &mut BlockRows),
    pub classic_segment: SegmentRoutine,
    pub classic_dequantise: fn(&[u64], &ClassicJob, &mut BlockRows),
    pub largest_magnitude: fn(Coefficients, Quantiser) -> u32,
    pub count_quads: fn(Coefficients, f32, &mut Histogram),
    pub quantise: fn(&mut BlockEncoder, Coefficients, Quantiser, u32),
    pub encode_cleanup: fn(&mut BlockEncoder, [usize; 2], &mut StuffedBits, &mut Vec<u8>),
    pub integer: RowRoutines<i32>,
    pub float: RowRoutines<f32>,
    pub long: RowRoutines<i64>,
    pub long_quads: QuadsRoutine,
    pub long_magsgn: LongMagSgnRoutine,
    pub encode_long: fn(&mut BlockEncoder, Coefficients<i64>, &mut StuffedBits, &mut Vec<u8>),
}

pub struct RowRoutines<T> {
    pub synthesise: Synthesise<T>,
    pub to_rgb: ThreeRows<T>,
    pub store: fn(&[T], &StoreJob, SampleWidth, &mut [u8]),
    pub interleave: fn(&[u8], SampleWidth, &mut [u8]),
    pub load: fn(&[u8], SampleFormat, &mut [T]) -> bool,
    pub to_ycbcr: ThreeRows<T>,
    pub analyse: Analyse<T>,
}

/// Fills a table with the portable code, passing each routine through `$build`.
macro_rules! routines {
    ($build:ident, $vector:ty, $bmi2:literal, $quads:path, $magsgn:expr) => {
        Routines {
            quads: $build!($quads, a: &mut [QuadLane; LANES], b: &[Suffix]),
            magsgn: $magsgn,
            refine: $build!(refine::refine::<$bmi2>,
                a: &mut Refinement, b: [&[u8]; 2], c: Quads, d: &BlockJob, e: &mut [u32]),
            dequantise: $build!(dequantise::dequantise, a: &[u32], b: &BlockJob, c: &mut BlockRows),
            classic_segment: $build!(classic::decode_segment,
                a: &mut Passes, b: &[u8], c: Range<u16>, d: &ClassicJob => Result<(), BlockFault>),
            classic_dequantise:
                $build!(classic::dequantise, a: &[u64], b: &ClassicJob, c: &mut BlockRows),
            largest_magnitude:
                $build!(encode::largest_magnitude, a: Coefficients, b: Quantiser => u32),
            count_quads: $build!(encode::count_quads, a: Coefficients, b: f32, c: &mut Histogram),
            quantise: $build!(encode::quantise,
                a: &mut BlockEncoder, b: Coefficients, c: Quantiser, d: u32),
            encode_cleanup: $build!(encode::encode_cleanup,
                a: &mut BlockEncoder, b: [usize; 2], c: &mut StuffedBits, d: &mut Vec<u8>),
            integer: routines!(@rows $build, $vector, i32),
            float: routines!(@rows $build, $vector, f32),
            long: routines!(@rows $build, Long, i64),
            long_quads: $build!(quads::decode_long, a: &mut [QuadLane; LANES], b: &[Suffix]),
            long_magsgn: $build!(magsgn::decode_long,
                a: &mut MagSgn, b: &[u8], c: Quads, d: u32, e: Option<u8>, f: &mut BlockRows => Result<(), BlockFault>),
            encode_long: $build!(encode::encode_long,
                a: &mut BlockEncoder, b: Coefficients<i64>, c: &mut StuffedBits, d: &mut Vec<u8>),
        }
    };
    (@rows $build:ident, $vector:ty, $t:ty) => {
        RowRoutines {
            synthesise: $build!(lifting::synthesise::<$t, $vector>,
                a: &[BandRow<$t>; 4], b: &[Columns; 2], c: &mut [$t], d: &mut [$t]),
            to_rgb: $build!(rows::to_rgb, a: &mut [$t], b: &mut [$t], c: &mut [$t]),
            store: $build!(rows::store, a: &[$t], b: &StoreJob, c: SampleWidth, d: &mut [u8]),
            interleave: $build!(rows::interleave, a: &[u8], b: SampleWidth, c: &mut [u8]),
            load: $build!(encode_rows::load, a: &[u8], b: SampleFormat, c: &mut [$t] => bool),
            to_ycbcr: $build!(encode_rows::to_ycbcr, a: &mut [$t], b: &mut [$t], c: &mut [$t]),
            analyse: $build!(lifting::analyse::<$t, $vector>,
                a: &mut [$t], b: &mut [$t], c: bool, d: [&mut [$t]; 4]),
        }
    };
}

macro_rules! plain {
    ($routine:path, $($argument:ident: $kind:ty),* $(=> $result:ty)?) => {
        $routine
    };
}

static PLAIN: Routines = routines!(plain, Portable, false, quads::decode, magsgn::decode);

/// Defines a function that gives the table for some x86 features, if the processor has them.
macro_rules! x86_table {
    ($d:tt $function:ident, $vector:ident, $quads:ident, $magsgn:ident, $($feature:tt),*) => {
        #[cfg(target_arch = "x86_64")]
        fn $function() -> Option<&'static Routines> {
            macro_rules! with_features {
                ($d routine:path, $d($d argument:ident: $d kind:ty),* $d(=> $d result:ty)?) => {{
                    $(#[target_feature(enable = $feature)])*
                    fn built($d($d argument: $d kind),*) $d(-> $d result)? { $d routine($d($d argument),*) }
                    // SAFETY: this table is handed out only if the processor has those features.
                    |$d($d argument),*| unsafe { built($d($d argument),*) }
                }};
            }
            static TABLE: Routines = routines!(with_features, super::vector::x86::$vector, true, super::ht::$quads::decode, |state, bytes, quads, limit, output, rows| {
                // SAFETY: as above.
                unsafe { super::ht::$magsgn::decode(state, bytes, quads, limit, output, rows) }
            });
            ($(is_x86_feature_detected!($feature))&&*).then_some(&TABLE)
        }

        #[cfg(not(target_arch = "x86_64"))]
        fn $function() -> Option<&'static Routines> {
            None
        }
    };
}

x86_table!($ avx2, Avx2, quads, magsgn_avx2, "avx2", "bmi1", "bmi2", "fma", "lzcnt", "popcnt");
// Requiring VBMI2 excludes the first processors with AVX-512, which slow down when they use it.
x86_table!($ avx512, Avx512, quads_avx512, magsgn_avx512, "avx2", "bmi1", "bmi2", "fma", "lzcnt", "popcnt",
    "avx512f", "avx512bw", "avx512cd", "avx512dq", "avx512vl", "avx512vbmi", "avx512vbmi2");

impl Routines {
    /// The best table that this processor can run and that [`LEVEL_SWITCH`] allows.
    pub fn best() -> &'static Self {
        static BEST: OnceLock<&Routines> = OnceLock::new();
        BEST.get_or_init(|| {
            let allowed = &INSTRUCTION_SETS[..=highest_allowed()];
            allowed.iter().rev().find_map(|set| (set.table)()).unwrap_or(&PLAIN)
        })
    }
}

/// The index in [`INSTRUCTION_SETS`] of the set that [`LEVEL_SWITCH`] names, or else of the last set.
fn highest_allowed() -> usize {
    let value = std::env::var_os(LEVEL_SWITCH).unwrap_or_default();
    let value = value.to_string_lossy();
    let wanted = value.trim();
    let named = INSTRUCTION_SETS.iter().position(|set| set.name.eq_ignore_ascii_case(wanted));
    if named.is_none() && !wanted.is_empty() {
        let known = INSTRUCTION_SETS.map(|set| set.name).join(", ");
        // The variable is read once for the whole process, so there is no call whose result could
        // carry this warning.
        let warning =
            format!("htscope: warning: {LEVEL_SWITCH}={wanted} is ignored; use one of {known}\n");
        let _ = std::io::stderr().write_all(warning.as_bytes());
    }
    named.unwrap_or(INSTRUCTION_SETS.len() - 1)
}
