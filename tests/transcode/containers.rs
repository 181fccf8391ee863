//! Boxes, DICOM and the command.

use htscope::{ContainerKind, TranscodeOptions, inspect, transcode};

use crate::support::boxes::{SRGB, boxed, enumerated_colours, jph};
use crate::support::cases::named;
use crate::support::command::Sandbox;
use crate::support::dicom::{Dicom, Table, element};
use crate::support::{compare, openjpeg, read};
use crate::{checked, decoded, position};

fn recoded(name: &str) -> Vec<u8> {
    checked(&read(&named(name)), &TranscodeOptions::default()).unwrap()
}

fn boxes_around(codestream: &[u8]) -> Vec<u8> {
    [jph(&named("part1-rgb8"), codestream, &[enumerated_colours(SRGB)]), boxed(b"xml ", b"<kept/>")]
        .concat()
}

fn jp2() -> Vec<u8> {
    let mut file = boxes_around(&read(&named("part1-rgb8")));
    file[20..32].copy_from_slice(b"jp2 \0\0\0\0jp2 ");
    file
}

fn dicom(transfer_syntax: &'static str, frames: &[Vec<u8>]) -> Dicom {
    Dicom { transfer_syntax, ..Dicom::new(frames) }.described("YBR_RCT", 8, false)
}

#[test]
fn jp2_becomes_jph_with_its_other_boxes() {
    let output = checked(&jp2(), &TranscodeOptions::default()).unwrap();
    assert!(output == boxes_around(&recoded("part1-rgb8")));
}

#[test]
fn boxes_can_be_added_and_dropped() {
    let into = |kind| TranscodeOptions::default().container(kind);
    let bare = transcode(&jp2(), &into(ContainerKind::Codestream)).unwrap();
    assert!(bare.bytes == recoded("part1-rgb8") && bare.notices[0].contains("boxes"));
    let wrapped = checked(&bare.bytes, &into(ContainerKind::Jph)).unwrap();
    assert_eq!(
        compare(&openjpeg::decode_bytes(&wrapped, "jph").unwrap(), &decoded(&jp2(), 0), 0),
        Ok(())
    );
}

#[test]
fn dicom_gets_new_frames_and_tables_and_keeps_the_rest() {
    let trailer = element(0xFFFC_FFFC, b"OB", b"padding!");
    for (before, after, second) in [
        ("1.2.840.10008.1.2.4.90", "1.2.840.10008.1.2.4.201", "rgb8-tile64"),
        ("1.2.840.10008.1.2.4.91", "1.2.840.10008.1.2.4.203", "rgb8-tile64"),
        ("1.2.840.10008.1.2.4.90", "1.2.840.10008.1.2.4.203", "part1-rgb8-lossy"),
    ] {
        let names = ["part1-rgb8", second, "part1-rgb8"];
        let expected = dicom(after, &names.map(recoded));
        for table in [Table::None, Table::Basic, Table::Wrong, Table::Extended] {
            let source = dicom(before, &names.map(|name| read(&named(name))));
            let input = [Dicom { table, fragment_bytes: 500, ..source }.bytes(), trailer.clone()];
            let mut output = checked(&input.concat(), &TranscodeOptions::default()).unwrap();
            let group_length: Vec<_> = output.drain(132..144).collect();
            assert_eq!(group_length, element(0x0002_0000, b"UL", &32u32.to_le_bytes()));
            if table == Table::Extended {
                let lengths = expected
                    .frames
                    .iter()
                    .flat_map(|it| (it.len().next_multiple_of(2) as u64).to_le_bytes());
                let lengths = element(0x7FE0_0002, b"OV", &Vec::from_iter(lengths));
                let start = position(&output, &lengths).unwrap();
                output.drain(start..start + lengths.len());
            }
            let table = if table == Table::Extended { table } else { Table::Basic };
            assert!(
                output == [Dicom { table, ..expected.clone() }.bytes(), trailer.clone()].concat()
            );
        }
    }
}

#[test]
fn in_a_folder_each_file_keeps_its_kind_and_a_bad_one_fails_alone() {
    let (sandbox, bare) = (Sandbox::with(&[]), read(&named("part1-rgb8")));
    sandbox.write("in/a.j2k", &bare);
    sandbox.write("in/b.jp2", &jp2());
    sandbox.write("in/cut.j2c", &bare[..900]);
    sandbox.write("in/1.2.3", &dicom("1.2.840.10008.1.2.4.90", &[bare]).bytes());
    let outcome = sandbox.run("transcode in -o out --order RPCL");
    assert!(outcome.status == Some(1) && outcome.stderr.contains("cut.j2c: the file is cut short"));
    assert_eq!(sandbox.list("out"), ["1.2.3", "a.j2c", "b.jph"]);
    let kinds = sandbox
        .list("out")
        .into_iter()
        .map(|name| inspect(&sandbox.read(format!("out/{name}"))).unwrap().container);
    assert!(kinds.eq([ContainerKind::Dicom, ContainerKind::Codestream, ContainerKind::Jph]));
}

#[test]
fn the_command_writes_nothing_that_it_should_not() {
    let (sandbox, bare) = (Sandbox::with(&["rgb8-tile64"]), read(&named("rgb8-tile64")));
    sandbox.write("a.dcm", &Dicom::new(std::slice::from_ref(&bare)).bytes());
    sandbox.run("transcode rgb8-tile64.j2c -o rgb8-tile64.j2c").fails_with("is an input");
    sandbox.run("transcode a.dcm -o .").fails_with("is an input");
    sandbox.run("transcode a.dcm -o a.jph").fails_with("can only become DICOM");
    sandbox.run("transcode rgb8-tile64.j2c -o b.dcm").fails_with("not DICOM");
    sandbox.run("transcode a.dcm -o b.dcm --levels 9").fails_with("--levels 9");
    for flag in ["--block 5x5", "--backend cuda"] {
        assert_eq!(sandbox.run(&format!("transcode a.dcm -o b.dcm {flag}")).status, Some(2));
    }
    assert_eq!(sandbox.list("."), ["a.dcm", "rgb8-tile64.j2c"]);
    assert!(sandbox.read("rgb8-tile64.j2c") == bare);
}
