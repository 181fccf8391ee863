//! Cut and damaged files give an error or an image, and never a panic.

use std::panic::{AssertUnwindSafe, catch_unwind};

use htscope::{
    Backend, Decoder, DecoderOptions, ErrorKind, Image, Request, Result, Source, inspect,
};

use crate::support::cases::named;
use crate::support::dicom::{Dicom, Table};
use crate::support::mutation::mutated;
use crate::support::pixels::Random;
use crate::support::{backends, decoder, planes, read, sweeps};

const SEEDS: [&str; 10] = [
    "rgb8-boxed",
    "tile-parts",
    "order-pcrl",
    "precincts",
    "tiles-tiny-lossy",
    "blocks-4x4",
    "grey16-signed-lossy",
    "noise-rgb16",
    "part1-rgb8",
    "part1-rgb8-lossy",
];
/// A damaged size field can ask for a large picture, which would only make the test slow.
const MEMORY_BUDGET: u64 = 16 << 20;

pub fn small_decoder(backend: Backend, allow_partial: bool) -> Decoder {
    let options = DecoderOptions::default().backend(backend).max_memory(MEMORY_BUDGET);
    Decoder::new(options.allow_partial(allow_partial)).unwrap()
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

/// The seed files, and some that are made from them, each with its name.
pub fn seed_files() -> Vec<(&'static str, Vec<u8>)> {
    let mut files = SEEDS.map(|name| (name, read(&named(name)))).to_vec();
    let dicom = Dicom {
        fragment_bytes: 60,
        table: Table::Basic,
        ..Dicom::new(&[read(&named("size-17x15"))])
    };
    files.push(("DICOM", dicom.bytes()));
    files
}

/// `HTSCOPE_MUTATIONS` sets how many mutants each seed file gets.
#[test]
fn mutated_files_never_panic_nor_harm_their_neighbours() {
    let count = sweeps::random_cases("HTSCOPE_MUTATIONS", 48, 160);
    for (backend, partial) in backends().into_iter().flat_map(|it| [(it, false), (it, true)]) {
        let mut decoder = small_decoder(backend, partial);
        let (mut decoded, mut refused) = (0, 0);
        for (name, file) in seed_files() {
            let whole = decoder.decode(&file).unwrap();
            for first in (0..count).step_by(16) {
                let mut batch: Vec<_> =
                    (first..first + 16).map(|seed| mutated(&file, &mut Random(seed))).collect();
                batch.insert(8, file.clone());
                let mut results: Vec<Result<Image>> = catch_unwind(AssertUnwindSafe(|| {
                    batch.iter().for_each(|file| drop(inspect(file)));
                    for source in batch[..4].iter().filter_map(|file| Source::new(file).ok()) {
                        let corner = Request::from(&source).region(2, 2, 9, 9);
                        decoder.decode_batch([corner.reduce(1), corner.layers(1), corner]);
                    }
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
