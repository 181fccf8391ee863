//! A cut file serves the requests that need nothing of what was lost, and no other.

use htscope::{Backend, ErrorKind, Request, Source};
use openjpeg_sys::PROG_ORDER::{OPJ_LRCP, OPJ_RLCP, OPJ_RPCL};

use crate::support::boxes::{SRGB, enumerated_colours, jph};
use crate::support::cases::named;
use crate::support::dicom::Dicom;
use crate::support::{decoder, read};
use crate::{SOP, SOT, in_tile_parts, layered, places};

type Part = fn(Request) -> Request;

/// Every cut from `needed` on has to give the same pixels, and every earlier one an error.
fn check_cuts(file: &[u8], part: Part, needed: usize, what: &str) {
    let mut decoder = decoder(Backend::Cpu);
    let expected = decoder.decode(part(Request::new(file))).unwrap();
    for length in (4..file.len()).step_by(13).chain([needed - 1, needed]) {
        let cut = &file[..length];
        // The index has met the cut by the time that it is asked for the part.
        let by_source = Source::new(cut).and_then(|source| {
            drop(decoder.decode(&source));
            decoder.decode(part(Request::from(&source)))
        });
        for result in [by_source, decoder.decode(part(Request::new(cut)))] {
            match result {
                Ok(image) => assert!(
                    length >= needed && image == expected && image.warnings().is_empty(),
                    "{what}, cut at {length}"
                ),
                Err(error) => assert!(
                    length < needed && error.kind() == ErrorKind::Truncated,
                    "{what}, cut at {length}: {error}"
                ),
            }
        }
    }
}

#[test]
fn lower_resolutions_and_layers_outlive_a_cut() {
    // There are three each of components, resolutions and layers.
    let cases: [(_, Part, _); 4] = [
        (OPJ_RPCL, |request| request.reduce(2), 9),
        (OPJ_RLCP, |request| request.reduce(1), 18),
        (OPJ_LRCP, |request| request.layers(2), 18),
        (OPJ_LRCP, |request| request.layers(1).reduce(1), 6),
    ];
    for (order, part, packets) in cases {
        let file = layered("part1-rgb8", |parameters| parameters.prog_order = order);
        check_cuts(&file, part, places(&file, SOP)[packets], &format!("{order:?}, {packets}"));
    }
}

#[test]
fn so_they_do_in_boxes_and_in_dicom() {
    let file = layered("part1-rgb8", |parameters| parameters.prog_order = OPJ_RPCL);
    let boxed = jph(&named("part1-rgb8"), &file, &[enumerated_colours(SRGB)]);
    check_cuts(&boxed, |request| request.reduce(2), places(&boxed, SOP)[9], "boxes");
    let dicom = Dicom::new(&[file]).bytes();
    let half =
        decoder(Backend::Cpu).decode(Request::new(&dicom[..places(&dicom, SOP)[10]]).reduce(2));
    assert_eq!(half, decoder(Backend::Cpu).decode(Request::new(&dicom).reduce(2)));
}

#[test]
fn earlier_tiles_outlive_a_cut() {
    let file = read(&named("tiles"));
    check_cuts(&file, |request| request.region(30, 0, 8, 8), places(&file, SOT)[2], "tiles");
    let file = layered("part1-rgb8", |parameters| {
        parameters.prog_order = OPJ_RPCL;
        in_tile_parts(parameters, b'R');
    });
    let corner: Part = |request| request.region(0, 0, 32, 32).reduce(1);
    check_cuts(&file, corner, places(&file, SOT)[2], "tile-parts");
}

#[test]
fn space_that_was_never_filled_is_a_cut_too() {
    let file = layered("part1-rgb8", |parameters| parameters.prog_order = OPJ_RPCL);
    let (mut unfilled, mut decoder) = (file.clone(), decoder(Backend::Cpu));
    unfilled[places(&file, SOP)[12]..].fill(0);
    let mut reduced = |file, reduce| decoder.decode(Request::new(file).reduce(reduce));
    assert_eq!(reduced(&unfilled, 2), reduced(&file, 2));
    assert_eq!(reduced(&unfilled, 1).unwrap_err().kind(), ErrorKind::Truncated);
}
