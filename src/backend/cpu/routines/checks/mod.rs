//! Checks each routine of each instruction set against its *twin*, the same routine in plain code, on
//! the same seeded inputs.

mod blocks;
mod inputs;
mod rows;

use std::fmt::Debug;
use std::io::Write;

use self::inputs::Inputs;
use self::rows::TestSample;
use super::{INSTRUCTION_SETS, PLAIN, Routines, RowRoutines};

const TRIALS: u64 = 900;

/// Runs a routine on what it draws from the inputs, and returns all that the routine made.
type Exercise<R, O> = fn(R, &mut Inputs) -> O;

/// The first trial in which two versions of a routine differ.
fn first_difference<R: Copy, O: PartialEq + Debug>(
    versions: [R; 2],
    exercise: Exercise<R, O>,
) -> Option<String> {
    (0..TRIALS).find_map(|trial| {
        let [plain, twin] = versions.map(|routine| exercise(routine, &mut Inputs::new(trial)));
        (plain != twin).then(|| format!("trial {trial}\nplain: {plain:x?}\n twin: {twin:x?}"))
    })
}

/// Checks the listed fields of a table with the exercises of the same names. The pattern has no
/// `..`, so a routine that is not listed is a compile error.
macro_rules! check_fields {
    ($set:expr, $table:ident, $plain:expr, $twin:expr, $module:ident: $($routine:ident),*;
        $($rows:ident),*) => {
        let $table { $($routine,)* $($rows,)* } = $twin;
        $(if let Some(difference) = first_difference([$plain.$routine, *$routine], $module::$routine) {
            panic!("{} of {} differs in {difference}", stringify!($routine), $set);
        })*
        $(check_rows(&format!("{} ({})", $set, stringify!($rows)), &$plain.$rows, $rows);)*
    };
}

fn check_table(set: &str, table: &Routines) {
    check_fields!(set, Routines, PLAIN, table, blocks: quads, magsgn, refine, dequantise,
        classic_segment, classic_dequantise, largest_magnitude, count_quads, quantise, encode_cleanup,
        long_quads, long_magsgn, encode_long; integer, float, long);
}

fn check_rows<T: TestSample>(set: &str, plain: &RowRoutines<T>, table: &RowRoutines<T>) {
    check_fields!(set, RowRoutines, plain, table, rows: synthesise, to_rgb, store, interleave, load,
        to_ycbcr, analyse;);
}

#[test]
fn every_routine_agrees_with_its_plain_twin() {
    for set in &INSTRUCTION_SETS[1..] {
        match (set.table)() {
            Some(table) => check_table(set.name, table),
            None => {
                let notice =
                    format!("skipped the {} routines: this processor lacks it\n", set.name);
                // Write to stderr directly, because the harness hides what a passing test prints.
                std::io::stderr().write_all(notice.as_bytes()).unwrap();
            }
        }
    }
}

#[test]
fn a_twin_that_errs_in_one_sample_of_one_length_is_caught() {
    fn faulty(first: &mut [i32], second: &mut [i32], third: &mut [i32]) {
        (PLAIN.integer.to_rgb)(first, second, third);
        if third.len() == 17 {
            third[16] ^= 1;
        }
    }
    assert!(first_difference([PLAIN.integer.to_rgb, faulty], rows::to_rgb).is_some());
}

/// If every input were refused, the versions of a routine would agree without proving anything.
#[test]
fn the_blocks_are_often_valid_and_reach_every_fault() {
    use crate::plan::BlockFault::{Exponent, MagSgnOverrun, Stuffing, VlcOverrun};
    let trials = || (0..TRIALS).map(Inputs::new);
    let outcomes: Vec<_> =
        trials().flat_map(|mut it| blocks::magsgn(PLAIN.magsgn, &mut it)).collect();
    assert!(outcomes.iter().filter(|outcome| outcome.is_ok()).count() > outcomes.len() / 3);
    for fault in [VlcOverrun, Stuffing, MagSgnOverrun, Exponent] {
        assert!(outcomes.contains(&Err(fault)), "{fault:?}");
    }
    let refined = trials().flat_map(|mut it| blocks::refine(PLAIN.refine, &mut it)).flatten();
    assert!(refined.count() > outcomes.len() / 3);
}
