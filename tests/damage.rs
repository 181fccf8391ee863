//! Cut and damaged files give an error or an image, and never a panic.

pub mod support;

use std::panic::{AssertUnwindSafe, catch_unwind};

use htscope::{Backend, Decoder, DecoderOptions, ErrorKind, Image, Result, inspect};

use support::cases::named;
use support::pixels::Random;
use support::{backends, compare, decoder, planes, read};

const SEEDS: [&str; 8] = [
    "rgb8-boxed",
    "tile-parts",
    "order-pcrl",
    "precincts",
    "tiles-tiny-lossy",
    "blocks-4x4",
    "grey16-signed-lossy",
    "noise-rgb16",
];
/// A damaged size field can ask for a large picture, which would only make the test slow.
const MEMORY_BUDGET: u64 = 16 << 20;
const SIZE_FIELDS_OFFSET: usize = 8;

fn small_decoder(backend: Backend) -> Decoder {
    Decoder::new(DecoderOptions::default().backend(backend).max_memory(MEMORY_BUDGET)).unwrap()
}

#[test]
fn every_cut_is_an_error_unless_only_the_end_marker_is_lost() {
    for backend in backends() {
        let mut decoder = decoder(backend);
        for name in ["rgb8-boxed", "tile-parts", "tiles-tiny-lossy", "size-3x5"] {
            let file = read(&named(name));
            let whole = decoder.decode(&file).unwrap();
            for length in 1..file.len() {
                match decoder.decode(&file[..length]) {
                    Ok(image) => assert!(
                        length >= file.len() - 2 && image == whole,
                        "{name} cut at {length}"
                    ),
                    Err(error) => {
                        assert_eq!(
                            error.kind(),
                            ErrorKind::Truncated,
                            "{name} cut at {length}: {error}"
                        );
                        assert!(error.offset().is_some_and(|at| at <= length as u64), "{error}");
                    }
                }
            }
        }
    }
}

fn mutated(file: &[u8], random: &mut Random) -> Vec<u8> {
    let mut file = file.to_vec();
    for _ in 0..=random.below(3) {
        // Half of the damage goes to the headers, which are a small part of a file.
        let reach = if random.below(2) == 0 { file.len().min(220) } else { file.len() };
        let at = random.below(reach as u32) as usize;
        match random.below(8) {
            0 => drop(file.remove(at)),
            1 => file.insert(at, random.below(256) as u8),
            2 => file[at] = 0xFF,
            3 => file[at] = 0,
            4 => file[at] = random.below(256) as u8,
            _ => file[at] ^= 1 << random.below(8),
        }
    }
    file
}

/// `HTSCOPE_MUTATIONS` sets how many mutants each seed file gets.
#[test]
fn mutated_files_never_panic_nor_harm_their_neighbours() {
    let count = std::env::var("HTSCOPE_MUTATIONS").map_or(160, |count| count.parse().unwrap());
    for backend in backends() {
        let mut decoder = small_decoder(backend);
        let (mut decoded, mut refused) = (0, 0);
        for name in SEEDS {
            let file = read(&named(name));
            let whole = decoder.decode(&file).unwrap();
            for first in (0..count).step_by(16) {
                let mut batch: Vec<_> =
                    (first..first + 16).map(|seed| mutated(&file, &mut Random(seed))).collect();
                batch.insert(8, file.clone());
                let mut results: Vec<Result<Image>> = catch_unwind(AssertUnwindSafe(|| {
                    batch.iter().for_each(|file| drop(inspect(file)));
                    decoder.decode_batch(&batch)
                }))
                .unwrap_or_else(|_| {
                    panic!("{backend:?} panics on {name}, 16 mutants from {first}")
                });
                assert_eq!(results.remove(8).as_ref(), Ok(&whole), "{name}, mutants from {first}");
                for result in results {
                    match result {
                        Ok(image) => {
                            assert_within_depth(&image);
                            decoded += 1;
                        }
                        Err(error) => {
                            assert_ne!(
                                error.kind(),
                                ErrorKind::Cuda,
                                "{name}, mutants from {first}: {error}"
                            );
                            refused += 1;
                        }
                    }
                }
            }
        }
        assert!(decoded > 0 && refused > 0, "{decoded} decoded and {refused} refused");
    }
}

fn assert_within_depth(image: &Image) {
    for plane in planes(image) {
        let range = -plane.sign_offset()..(1 << plane.bit_depth) - plane.sign_offset();
        assert!(plane.samples.iter().all(|sample| range.contains(sample)));
    }
}

#[test]
fn a_header_that_claims_a_huge_picture_is_refused() {
    let mut file = read(&named("rgb8-tile64"));
    // The picture's width and height, then its tiles'.
    for field in [0, 1, 4, 5] {
        file[SIZE_FIELDS_OFFSET + 4 * field..][..4].copy_from_slice(&(1u32 << 31).to_be_bytes());
    }
    for backend in backends() {
        assert_eq!(decoder(backend).decode(&file).unwrap_err().kind(), ErrorKind::Limit);
    }
}

#[test]
fn padding_after_the_codestream_is_harmless() {
    for case in ["tile-parts", "rgb8-boxed"].map(named) {
        let file = [read(&case), vec![0; 5]].concat();
        let image = decoder(Backend::Cpu).decode(&file).unwrap();
        compare(&planes(&image), &case.original(), 0).unwrap();
    }
}
