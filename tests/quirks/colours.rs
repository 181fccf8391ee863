//! Colour boxes that are incomplete, misplaced, contradictory or private.

use htscope::{Alpha, ColourSpace, Image, Layout, Picture, PixelFormat, Presentation};

use crate::assert_warns;
use crate::support::boxes::{GREY, SRGB, boxed, channel_definitions, enumerated_colours, jph};
use crate::support::cases::named;
use crate::support::command::Sandbox;
use crate::support::mutation::mutated;
use crate::support::pixels::Random;
use crate::support::read;

const CMYK: u8 = 12;
const LAB: u8 = 14;

/// What becomes of one pixel.
#[derive(Debug, PartialEq)]
struct Shown {
    space: ColourSpace,
    samples: Vec<i32>,
    alpha: Option<Alpha>,
}

fn grey(samples: &[i32]) -> Shown {
    let alpha = (samples.len() == 2).then_some(Alpha::Straight);
    Shown { space: ColourSpace::Grey, samples: samples.to_vec(), alpha }
}

fn rgb(samples: &[i32]) -> Shown {
    let alpha = (samples.len() == 4).then_some(Alpha::Straight);
    Shown { space: ColourSpace::Rgb, samples: samples.to_vec(), alpha }
}

/// Only the boxes are read, so any codestream will do.
fn with_header(boxes: &[Vec<u8>]) -> Vec<u8> {
    jph(&named("size-1x1"), &read(&named("size-1x1")), boxes)
}

#[track_caller]
fn check_file(file: &[u8], pixel: &[u8], expected: Shown, words: &[&str]) {
    let format = PixelFormat::new(1, 1, pixel.len(), 8, false, Layout::Interleaved);
    let (mut image, presentation) = (Image::new(format).unwrap(), Presentation::of(file).unwrap());
    image.as_bytes_mut().copy_from_slice(pixel);
    let (mut picture, mut samples) = (Picture::new(&image, &presentation).unwrap(), Vec::new());
    picture.standardise_lab();
    picture.read_row(0, &mut samples);
    let (space, alpha) = (picture.colour_space().clone(), picture.alpha());
    assert_eq!(Shown { space, samples, alpha }, expected);
    assert_warns(picture.warnings(), words, "the picture");
    assert_eq!(picture.icc_profile(), None);
}

#[track_caller]
fn check(boxes: &[Vec<u8>], pixel: &[u8], expected: Shown, words: &[&str]) {
    check_file(&with_header(boxes), pixel, expected, words);
}

/// Two entries, of which the second is 10, 200, 30.
fn palette(stated_bits: u8) -> Vec<u8> {
    boxed(
        b"pclr",
        &[&[0, 2, 3], &[stated_bits - 1; 3], &[1, 2, 3], &[10, 200, 30]].map(|it| *it).concat(),
    )
}

fn mappings(entries: &[[u8; 3]]) -> Vec<u8> {
    let entry = |&[component, kind, column]: &[u8; 3]| [0, component, kind, column];
    boxed(b"cmap", &Vec::from_iter(entries.iter().flat_map(entry)))
}

fn all_columns() -> Vec<u8> {
    mappings(&[[0, 1, 0], [0, 1, 1], [0, 1, 2]])
}

#[test]
fn a_palette_is_applied_whatever_is_wrong_with_its_mapping() {
    let wrong: [&[[u8; 3]]; 8] = [
        &[],
        &[[0, 1, 0], [0, 1, 1], [0, 1, 2], [0, 0, 0]],
        &[[0, 1, 0]],
        &[[0, 1, 0], [0, 0, 0], [0, 0, 0]],
        &[[0, 1, 0], [0, 1, 0], [0, 1, 0]],
        &[[0, 0, 0], [0, 0, 1], [0, 0, 2]],
        &[[0, 1, 0], [1, 1, 1], [2, 1, 2]],
        &[[0, 1, 1], [0, 1, 2], [0, 1, 3]],
    ];
    let (srgb, colours) = (enumerated_colours(SRGB), || rgb(&[10, 200, 30]));
    for entries in wrong {
        check(&[srgb.clone(), palette(8), mappings(entries)], &[1], colours(), &["'cmap'"]);
    }
    check(&[palette(8)], &[1, 99], rgb(&[10, 200, 30, 99]), &["'cmap'"]);
    check(&[palette(8), mappings(&[[0, 9, 0]])], &[1], colours(), &["cannot be read", "'cmap'"]);
    check(&[srgb.clone(), all_columns()], &[1], grey(&[1]), &["'cmap'"]);

    let reversed = mappings(&[[0, 1, 2], [0, 1, 1], [0, 1, 0]]);
    check(&[reversed, srgb, palette(8)], &[1], rgb(&[30, 200, 10]), &[]);
    check(&[enumerated_colours(GREY), palette(8), mappings(&[[0, 1, 1]])], &[1], grey(&[200]), &[]);
}

#[test]
fn no_component_is_lost_to_a_mapping_that_was_not_filled_in() {
    let with = |space, entries: &[[u8; 3]]| [enumerated_colours(space), mappings(entries)];
    check(&with(SRGB, &[[0; 3]; 3]), &[1, 2, 3], rgb(&[1, 2, 3]), &["'cmap'"]);
    check(&with(SRGB, &[[0; 3]]), &[1, 2, 3], rgb(&[1, 2, 3]), &["'cmap'"]);
    check(&with(SRGB, &[[0; 3]; 3]), &[7], rgb(&[7, 7, 7]), &[]);
    check(&with(GREY, &[[1, 0, 0]]), &[1, 2, 3], grey(&[2]), &[]);
}

#[test]
fn a_palettes_entries_outweigh_what_it_declares() {
    for stated_bits in [1, 4, 7] {
        check(&[palette(stated_bits), all_columns()], &[1], rgb(&[10, 200, 30]), &["more bits"]);
    }
    let mut short = palette(8);
    short[9] = 200;
    check(&[short, all_columns()], &[1], rgb(&[10, 200, 30]), &["lacks entries"]);
    let (one, deep) = (mappings(&[[0, 1, 0]]), boxed(b"pclr", &[0, 1, 1, 23, 0x12, 0x34, 0x56]));
    check(&[deep, one], &[0], grey(&[0x1234]), &["top 16 bits"]);
    check(&[boxed(b"pclr", &[0, 0, 0])], &[7], grey(&[7]), &["no palette"]);
}

#[test]
fn channel_definitions_count_as_far_as_they_make_sense() {
    let with = |space, roles: &[[u16; 3]]| [enumerated_colours(space), channel_definitions(roles)];
    check(&with(GREY, &[[0, 0, 0], [1, 1, 0]]), &[1, 2], grey(&[1, 2]), &[]);
    check(&with(GREY, &[[0, 1, 0], [1, 0, 0]]), &[1, 2], grey(&[2, 1]), &[]);
    check(&with(SRGB, &[[0, 0, 0], [1, 0, 0], [2, 0, 0]]), &[1, 2, 3], rgb(&[1, 2, 3]), &[]);
    check(&with(SRGB, &[[2, 0, 1], [0, 0, 3]]), &[1, 2, 3, 4], rgb(&[3, 2, 1, 4]), &[]);
    check(&with(SRGB, &[[3, 1, 0]]), &[1, 2, 3, 4], rgb(&[1, 2, 3, 4]), &[]);
    let senseless: [&[[u16; 3]]; 6] = [
        &[[0, 0, 0], [1, 0, 1], [2, 0, 2]],
        &[[0, 0, 1], [0, 0, 2], [0, 0, 3]],
        &[[7, 0, 1]],
        &[[0, 0, 1], [1, 0, 2], [2, 0, 3], [3, 1, 0]],
        &[[0, 0, 1], [1, 0, 1], [2, 0, 1]],
        &[[0, 0, 1], [1, 0, 2], [2, 1, 0]],
    ];
    for roles in senseless {
        check(&with(SRGB, roles), &[1, 2, 3], rgb(&[1, 2, 3]), &["'cdef'"]);
    }
    check(&with(GREY, &[[0, 0, 1], [1, 0, 2]]), &[1, 2], grey(&[1, 2]), &["'cdef'"]);
}

#[test]
fn a_colour_space_that_the_channels_cannot_have_is_guessed() {
    let misfit = &["does not fit its channels"];
    check(&[enumerated_colours(GREY)], &[1, 2, 3], rgb(&[1, 2, 3]), misfit);
    check(&[enumerated_colours(GREY)], &[1, 2, 3, 4], rgb(&[1, 2, 3, 4]), misfit);
    check(&[enumerated_colours(CMYK)], &[1, 2, 3], rgb(&[1, 2, 3]), misfit);
    check(&[enumerated_colours(LAB)], &[1], grey(&[1]), misfit);
    let bands = channel_definitions(&[[0, 0, 1], [1, 0xFFFF, 0xFFFF], [2, 0xFFFF, 0xFFFF]]);
    check(&[enumerated_colours(GREY), bands], &[1, 2, 3], grey(&[1, 2, 3]), &[]);
}

#[test]
fn a_private_colour_space_is_guessed_unless_another_box_knows_better() {
    let vendor = boxed(b"colr", &[&[4, 0, 0], &[0xAB; 16][..]].concat());
    for private in [vendor, enumerated_colours(0), enumerated_colours(99)] {
        check(std::slice::from_ref(&private), &[1, 2], grey(&[1, 2]), &["guessed"]);
        check(std::slice::from_ref(&private), &[1, 2, 3], rgb(&[1, 2, 3]), &["guessed"]);
        check(&[private, enumerated_colours(18)], &[9, 128, 128], rgb(&[9, 9, 9]), &[]);
    }
    check(&[enumerated_colours(21)], &[1, 2, 3], rgb(&[1, 2, 3]), &["ROMM-RGB"]);
}

fn profile_box(space: &[u8; 4], stated: u32, length: usize) -> Vec<u8> {
    let mut profile = [&stated.to_be_bytes()[..], &[0; 12], space, &[0; 16], b"acsp"].concat();
    profile.resize(length, 0);
    boxed(b"colr", &[&[2, 0, 0], &profile[..]].concat())
}

#[test]
fn a_profile_that_cannot_be_used_is_left_out() {
    let colours = || rgb(&[1, 2, 3]);
    for (space, stated, length) in
        [(b"RGB ", 0, 0), (b"RGB ", 60, 60), (b"RGB ", 500, 300), (b"????", 200, 200)]
    {
        check(&[profile_box(space, stated, length)], &[1, 2, 3], colours(), &["cannot be read"]);
    }
    let mut too_many_tags = profile_box(b"RGB ", 200, 200);
    too_many_tags[11 + 131] = 6;
    check(&[too_many_tags], &[1, 2, 3], colours(), &["cannot be read"]);
    check(&[profile_box(b"RGB ", 200, 200)], &[1], grey(&[1]), &["not one for"]);
    check(&[profile_box(b"GRAY", 200, 200)], &[1, 2, 3], colours(), &["not fit", "not one for"]);
    check(&[profile_box(b"RGB ", 0, (128 << 20) + 1)], &[1, 2, 3], colours(), &["128 MiB"]);
}

#[test]
fn misplaced_boxes_are_found() {
    let colours = || rgb(&[10, 200, 30]);
    let before_codestream = |header: &[Vec<u8>], boxes: &[Vec<u8>]| {
        let file = with_header(header);
        let codestream = file.windows(4).position(|it| it == b"jp2c").unwrap() - 4;
        crate::inserted(&file, codestream, &boxes.concat())
    };
    check_file(&before_codestream(&[palette(8)], &[all_columns()]), &[1], colours(), &[]);
    check_file(&before_codestream(&[], &[palette(8), all_columns()]), &[1], colours(), &[]);
    check_file(&[with_header(&[]), palette(8), all_columns()].concat(), &[1], colours(), &[]);
    let layer = boxed(b"jplh", &boxed(b"cgrp", &enumerated_colours(18)));
    let mut jpx = before_codestream(&[], &[layer]);
    jpx[36..40].copy_from_slice(b"free");
    check_file(&jpx, &[9, 128, 128], rgb(&[9, 9, 9]), &[]);
    let overlong = b"\0\0\x10\0res ".to_vec();
    check(&[palette(8), all_columns(), overlong], &[1], colours(), &["wrong length"]);
}

#[test]
fn each_kind_of_luma_and_chroma_becomes_rgb() {
    // The colour 200, 100, 50 as each standard codes it.
    let full_709 = boxed(b"colr", &[5, 0, 0, 0, 1, 0, 13, 0, 1, 0x80]);
    for (space, coded, decoded) in [
        (enumerated_colours(24), [124, 86, 182], [200, 100, 50]),
        (enumerated_colours(3), [123, 91, 175], [200, 101, 50]),
        (enumerated_colours(1), [117, 96, 174], [200, 100, 50]),
        (full_709, [118, 92, 180], [200, 100, 51]),
    ] {
        check(&[space], &coded, rgb(&decoded), &[]);
    }
}

#[test]
fn cielab_goes_to_tiff_in_tiffs_own_ranges() {
    let lab =
        |samples: &[i32]| Shown { space: ColourSpace::Lab, samples: samples.to_vec(), alpha: None };
    // By default, a spans 170 from 128, and b 200 from 96.
    check(&[enumerated_colours(LAB)], &[255, 128 + 30, 96 - 51], lab(&[255, 148, 88]), &[]);
    let numbers = [14u32, 50, 0, 255, 100, 510, 128].map(u32::to_be_bytes);
    let stated = boxed(b"colr", &[&[1, 0, 0], numbers.as_flattened(), b"\0D65"].concat());
    check(&[stated], &[200, 110, 120], lab(&[100, 138, 112]), &["D50"]);

    for (name, bytes) in [("tiles", 1), ("rgb12", 2)] {
        let (sandbox, case) = (Sandbox::with(&[]), named(name));
        sandbox.write("in", &jph(&case, &read(&case), &[enumerated_colours(LAB)]));
        assert_eq!(sandbox.run("decode --backend cpu in -o out.tif").succeeds().stderr, "");
        let file = sandbox.read("out.tif");
        let photometric = [262u16.to_ne_bytes(), 3u16.to_ne_bytes()].concat();
        let entry = file.windows(4).rposition(|it| it == photometric).unwrap();
        assert_eq!(file[entry + 8..][..2], 8u16.to_ne_bytes());
        let span = f64::from((1 << case.components[0].bit_depth) - 1);
        let pixels = file[8..].chunks(3 * bytes);
        let planes = case.original();
        for (at, pixel) in pixels.take(planes[0].samples.len()).enumerate() {
            for (axis, range, offset) in [(1, 170.0, 0.5), (2, 200.0, 0.375)] {
                let coded = f64::from(planes[axis].samples[at]) - offset * (span + 1.0);
                let stored = match pixel[axis * bytes..][..bytes] {
                    [low, high] => f64::from(i16::from_ne_bytes([low, high])) / 256.0,
                    _ => f64::from(pixel[axis] as i8),
                };
                assert!((stored - coded * range / span).abs() <= 0.501, "{name}, pixel {at}");
            }
        }
    }
}

#[test]
fn no_damage_to_the_colour_boxes_costs_the_picture() {
    let roles = channel_definitions(&[[0, 0, 3], [1, 0, 2], [2, 0, 1], [3, 1, 0]]);
    for (seed, space) in (0..4000).zip([SRGB, GREY, CMYK, LAB, 18].into_iter().cycle()) {
        let boxes = [enumerated_colours(space), palette(8), all_columns(), roles.clone()];
        let (random, skipped) = (&mut Random(seed), seed as usize % 7);
        let kept = boxes.iter().enumerate().filter(|it| it.0 != skipped).flat_map(|it| it.1);
        let header = mutated(&Vec::from_iter(kept.copied()), random);
        let presentation = Presentation::of(&with_header(&[header])).unwrap();
        let components = 1 + random.below(5) as usize;
        let image =
            Image::new(PixelFormat::new(2, 2, components, 8, false, Layout::Planar)).unwrap();
        let mut picture = Picture::new(&image, &presentation).unwrap();
        picture.straighten_alpha();
        picture.standardise_lab();
        assert!(picture.colour_count() <= picture.to_image().unwrap().format().components.len());
    }
}
