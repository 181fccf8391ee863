//! From components to a picture, through the library.

use crate::support::boxes::{SRGB, SYCC, boxed, channel_definitions, enumerated_colours, jph};
use crate::support::cases::named;
use crate::support::dicom::Dicom;
use crate::support::read;
use htscope::{
    Backend, ColourSpace, Conversion, Decoder, DecoderOptions, ErrorKind, Image, Layout, Picture,
    PixelFormat, Presentation, Source, WarningKind,
};

fn decoded(file: &[u8], layout: Layout) -> Image {
    let options = DecoderOptions::default().backend(Backend::Cpu).layout(layout);
    Decoder::new(options).unwrap().decode(file).unwrap()
}

fn in_boxes(name: &str, colour_boxes: &[Vec<u8>]) -> Vec<u8> {
    jph(&named(name), &read(&named(name)), colour_boxes)
}

fn in_dicom(name: &str, photometric: &str, bits: u16, signed: bool) -> Vec<u8> {
    Dicom::new(&[read(&named(name))]).described(photometric, bits, signed).bytes()
}

fn blue_first(name: &str) -> Vec<u8> {
    let roles = channel_definitions(&[[0, 0, 3], [1, 0, 2], [2, 0, 1]]);
    in_boxes(name, &[enumerated_colours(SRGB), roles])
}

#[test]
fn either_layout_gives_the_channels_in_picture_order() {
    for name in ["rgb8-lossless", "rgb12"] {
        let (file, planes) = (blue_first(name), named(name).original());
        let pixels = 0..planes[0].samples.len();
        let expected =
            Vec::from_iter(pixels.flat_map(|at| [2, 1, 0].map(|c| planes[c].samples[at])));
        let presentation = Presentation::of(&file).unwrap();
        for layout in [Layout::Planar, Layout::Interleaved] {
            let image = decoded(&file, layout);
            let shown = Picture::new(&image, &presentation).unwrap().to_image().unwrap();
            let samples = shown.as_bytes().chunks(shown.format().bytes_per_sample());
            let number = |bytes: &[u8]| match *bytes {
                [low, high] => i32::from(u16::from_ne_bytes([low, high])),
                _ => i32::from(bytes[0]),
            };
            assert!(samples.map(number).eq(expected.iter().copied()), "{name} {layout:?}");
        }
    }
}

#[test]
fn a_file_names_the_steps_that_its_components_lack() {
    let palette = [
        enumerated_colours(SRGB),
        boxed(b"pclr", &[0, 1, 3, 7, 7, 7, 1, 2, 3]),
        boxed(b"cmap", &[0, 0, 1, 0, 0, 0, 1, 1, 0, 0, 1, 2]),
    ];
    let cases: [(_, &[_]); 8] = [
        (read(&named("rgb8-lossless")), &[]),
        (in_boxes("grey8", &palette), &[Conversion::Palette]),
        (in_boxes("yuv420", &[enumerated_colours(SYCC)]), &[Conversion::YccToRgb]),
        (blue_first("rgb12"), &[Conversion::ChannelOrder]),
        (in_dicom("grey12", "MONOCHROME2", 12, false), &[]),
        (in_dicom("grey12", "MONOCHROME2", 12, true), &[Conversion::Sign]),
        // The decoder undoes a colour transform by itself.
        (in_dicom("rgb8-lossy", "YBR_ICT", 8, false), &[]),
        (in_dicom("rgb8-no-colour-transform", "YBR_ICT", 8, false), &[Conversion::YccToRgb]),
    ];
    for (number, (file, expected)) in cases.into_iter().enumerate() {
        let image = decoded(&file, Layout::Planar);
        let presentation = Source::new(&file).unwrap().presentation(0).unwrap();
        assert_eq!(presentation.unapplied(image.format()), expected, "case {number}");
    }
}

#[test]
fn what_was_guessed_or_corrected_comes_as_typed_warnings() {
    use WarningKind::{Assumed, Contradiction, Dropped, Inverted};
    let cases: [(_, &[_]); 4] = [
        (in_boxes("yuv420", &[enumerated_colours(SYCC)]), &[]),
        (read(&named("yuv420")), &[Assumed]),
        (in_dicom("grey13", "MONOCHROME2", 12, false), &[Contradiction, Dropped]),
        (in_dicom("grey12", "MONOCHROME1", 12, false), &[Inverted]),
    ];
    for (file, expected) in cases {
        let (image, presentation) =
            (decoded(&file, Layout::Planar), Presentation::of(&file).unwrap());
        let picture = Picture::new(&image, &presentation).unwrap();
        assert_eq!(Vec::from_iter(picture.warnings().iter().map(|it| it.kind())), expected);
    }
}

#[test]
fn components_from_elsewhere_need_only_a_colour_space() {
    let mut image = Image::new(PixelFormat::new(2, 1, 3, 8, false, Layout::Interleaved)).unwrap();
    image.as_bytes_mut().copy_from_slice(&[90, 128, 128, 76, 85, 255]);
    let sycc = ColourSpace::Sycc.into();
    let grey_and_red = Picture::new(&image, &sycc).unwrap().to_image().unwrap();
    assert_eq!(grey_and_red.as_bytes(), [90, 90, 90, 254, 0, 0]);
    let too_few = Picture::new(&image, &ColourSpace::Cmyk.into()).map(drop);
    assert_eq!(too_few.unwrap_err().kind(), ErrorKind::Corrupt);
}

#[test]
fn an_image_that_no_memory_could_hold_is_an_error() {
    let format = PixelFormat::new(u32::MAX, u32::MAX, 3, 16, false, Layout::Planar);
    assert_eq!(Image::new(format).unwrap_err().kind(), ErrorKind::Limit);
}
