//! Boxes and DICOM elements that lead to the codestream by an odd way, or to several.

use htscope::{
    Backend, ContainerKind, ErrorKind, Picture, Presentation, Request, TranscodeOptions, transcode,
};

use crate::support::boxes::{GREY, boxed, enumerated_colours, jph};
use crate::support::cases::named;
use crate::support::dicom::{Dicom, Table, element};
use crate::support::{compare, decoder, planes, read};
use crate::{SOT, assert_decodes, assert_warns, places, refusal, set_tile_part_length};

fn grey_in_boxes() -> Vec<u8> {
    jph(&named("grey8"), &read(&named("grey8")), &[enumerated_colours(GREY)])
}

#[test]
fn further_codestreams_are_told_of() {
    let (bare, other, in_boxes) = (read(&named("grey8")), read(&named("grey4")), grey_in_boxes());
    let mut open_ended = bare.clone();
    set_tile_part_length(&mut open_ended, places(&bare, SOT)[0], 0);
    let files = [
        [&bare[..], &other].concat(),
        [&bare, &[0; 3][..], &other].concat(),
        [&bare, &[0; 61][..], &other].concat(),
        [&bare, &[0xFF; 4000][..], &other].concat(),
        [&bare[..], &in_boxes].concat(),
        [&open_ended[..], &other].concat(),
        [&in_boxes[..], &boxed(b"xml ", b"<a/>"), &boxed(b"jp2c", &other)].concat(),
        [&in_boxes[..], &in_boxes].concat(),
    ];
    for (number, file) in files.iter().enumerate() {
        let what = format!("file {number}");
        assert_decodes(file, &named("grey8").original(), &["further codestreams"], &what);
        let to_bare = TranscodeOptions::default().container(ContainerKind::Codestream);
        let notices = transcode(file, &to_bare).unwrap().notices;
        assert!(notices.iter().any(|it| it.contains("further codestreams")), "{what}");
    }
}

#[test]
fn a_codestream_outweighs_its_boxs_length_and_its_files_brand() {
    let (file, original) = (grey_in_boxes(), named("grey8").original());
    let length_at = file.windows(4).position(|it| it == b"jp2c").unwrap() - 4;
    for length in [8, 100, (file.len() - length_at - 8) as u32, 1 << 30] {
        let mut wrong = file.clone();
        wrong[length_at..][..4].copy_from_slice(&length.to_be_bytes());
        assert_decodes(&wrong, &original, &[], &format!("a length of {length}"));
        let recoded = transcode(&wrong, &TranscodeOptions::default()).unwrap();
        assert_decodes(&recoded.bytes, &original, &[], &format!("{length}, transcoded"));
    }
    let mut private = file;
    private[20..32].copy_from_slice(b"JP2 \0\0\0\0\0\0\0\0");
    assert_decodes(&private, &original, &[], "an unknown brand");
}

/// The file up to the value of its pixel data, whose length is left to add, and that value.
fn split_at_pixel_length(file: &[u8]) -> (&[u8], &[u8]) {
    let start = file.windows(6).rposition(|it| it == b"\xE0\x7F\x10\0OB").unwrap();
    (&file[..start + 8], &file[start + 12..])
}

#[test]
fn pixel_data_may_state_its_length() {
    let (names, trailer) = (["grey8", "grey4"], element(0xFFFC_FFFC, b"OB", b"padding!"));
    for table in [Table::None, Table::Basic, Table::Extended] {
        let dicom = Dicom::new(&names.map(|name| read(&named(name))));
        let sound =
            [Dicom { table, fragment_bytes: 300, ..dicom }.bytes(), trailer.clone()].concat();
        let (head, rest) = split_at_pixel_length(&sound);
        let items = rest.len() - trailer.len() - 8;
        // Without the delimiter, and with it within the length, after it, and after a wrong one.
        let delimited = [items + 8, items, items - 20].map(|stated| (stated, items + 8));
        for (stated, kept) in [(items, items)].into_iter().chain(delimited) {
            let file = [head, &(stated as u32).to_le_bytes(), &rest[..kept], &trailer].concat();
            for (frame, name) in (0..).zip(names) {
                let image = decoder(Backend::Cpu).decode(Request::new(&file).frame(frame)).unwrap();
                assert_eq!(compare(&planes(&image), &named(name).original(), 0), Ok(()));
            }
            let recoded = |file| transcode(file, &TranscodeOptions::default()).unwrap().bytes;
            assert!(recoded(&file) == recoded(&sound), "{table:?}, {stated} of {kept}");
        }
    }

    let (frame, one) = (read(&named("grey8")), Dicom::new(&[Vec::new()]).bytes());
    let holding = |value: &[u8]| {
        [split_at_pixel_length(&one).0, &(value.len() as u32).to_le_bytes(), value].concat()
    };
    assert_decodes(&holding(&frame), &named("grey8").original(), &[], "no items");
    assert!(refusal(&holding(&[7; 64])).to_string().contains("uncompressed"));
    let whole = holding(&frame);
    for length in whole.len() - frame.len()..whole.len() - 2 {
        assert_eq!(refusal(&whole[..length]).kind(), ErrorKind::Truncated, "cut at {length}");
    }
}

#[test]
fn colour_is_unsigned_whatever_the_header_says() {
    for (name, bits) in [("rgb10-signed", 10), ("rgb12", 12)] {
        let file = Dicom::new(&[read(&named(name))]).described("RGB", bits, true).bytes();
        let image = decoder(Backend::Cpu).decode(&file).unwrap();
        let (presentation, mut row) = (Presentation::of(&file).unwrap(), Vec::new());
        let picture = Picture::new(&image, &presentation).unwrap();
        assert_warns(picture.warnings(), &["marks colour as signed"], name);
        picture.read_row(5, &mut row);
        let original = named(name).original();
        let stored =
            (0..original[0].width).flat_map(|x| original.iter().map(move |it| it.at(x, 5)));
        assert!(stored.map(|sample| sample & ((1 << bits) - 1)).eq(row), "{name}");
    }
}
