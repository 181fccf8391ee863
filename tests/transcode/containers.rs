//! Boxes, DICOM and the command.

use htscope::{Backend, ContainerKind, PacketOrder, Request, TranscodeOptions, inspect, transcode};

use crate::support::boxes::{SRGB, boxed, enumerated_colours, jph};
use crate::support::cases::named;
use crate::support::command::Sandbox;
use crate::support::dicom::{Dicom, Table, element};
use crate::support::{compare, decoder, openjpeg, read};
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

/// The UID must never change, since archives know an implementation by it.
fn our_implementation() -> Vec<u8> {
    let mut version = format!("HTSCOPE_{}", env!("CARGO_PKG_VERSION"));
    version += &" "[..version.len() % 2];
    let class = element(0x0002_0012, b"UI", b"2.25.182048305226894700540966704063906497684");
    [class, element(0x0002_0013, b"SH", version.as_bytes())].concat()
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
            let ours = our_implementation();
            let length = (32 + ours.len() as u32).to_le_bytes();
            assert_eq!(group_length, element(0x0002_0000, b"UL", &length));
            assert!(output.drain(164..164 + ours.len()).eq(ours));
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
fn dicom_loses_what_would_make_it_invalid() {
    let plain = |frame| dicom("1.2.840.10008.1.2.4.90", &[frame]).bytes();
    let sound = plain(read(&named("part1-rgb8")));
    let expected = transcode(&sound, &TranscodeOptions::default()).unwrap().bytes;
    let with_preamble = |start: &[u8]| [start, &sound[start.len()..]].concat();
    let theirs = [element(0x0002_0012, b"UI", b"1.2.3"), element(0x0002_0013, b"SH", b"THEM")];
    for (file, words) in [
        (plain(jp2()), Some("JP2 boxes")),
        (with_preamble(b"II*\0\x14\x0D\0\0"), Some("TIFF")),
        (with_preamble(b"MM\0+\0\x08\0\0\x01"), Some("TIFF")),
        ([&sound[..162], &theirs.concat(), &sound[162..]].concat(), None),
        (sound[132..].to_vec(), None),
    ] {
        let output = transcode(&file, &TranscodeOptions::default()).unwrap();
        assert!(output.bytes == expected, "{words:?}");
        let told = Vec::from_iter(
            output.notices.iter().filter(|it| !it.contains("icon") && !it.contains("layers")),
        );
        assert!(
            told.len() == words.iter().len() && words.is_none_or(|it| told[0].contains(it)),
            "{told:?}"
        );
    }
    let private = transcode(&with_preamble(b"private"), &TranscodeOptions::default()).unwrap();
    assert!(private.bytes.starts_with(b"private"));
}

const PROGRESSIVE: &str = "1.2.840.10008.1.2.4.202";

#[test]
fn progressive_dicom_stays_so_with_a_tile_part_for_each_resolution() {
    for (name, plt) in [("rgb8-lossless", false), ("part1-rgb8", true), ("tiles", true)] {
        let input = dicom(PROGRESSIVE, &[read(&named(name))]).bytes();
        let output = checked(&input, &TranscodeOptions::default().plt(plt)).unwrap();
        let info = inspect(&output).unwrap();
        assert_eq!(
            (info.transfer_syntax.as_deref(), info.order),
            (Some(PROGRESSIVE), PacketOrder::Rpcl)
        );
        let start = output.windows(4).rposition(|it| it == b"\xFF\x4F\xFF\x51").unwrap();
        let frame = &output[start..][..info.codestream_bytes as usize];
        assert_eq!(
            compare(&openjpeg::decode_bytes(frame, "j2c").unwrap(), &decoded(&input, 0), 0),
            Ok(())
        );

        // TLM lists each tile-part, and the parts up to a resolution are all that it needs.
        let (tlm, mut sot) =
            (position(frame, b"\xFF\x55").unwrap(), position(frame, b"\xFF\x90\0\x0A").unwrap());
        let (resolutions, entries) = (info.levels + 1, frame[tlm + 6..sot].as_chunks::<6>().0);
        assert_eq!(entries.len() as u32, info.tiles[0] * info.tiles[1] * u32::from(resolutions));
        for (entry, part) in entries.iter().zip((0..resolutions).cycle()) {
            assert_eq!(frame[sot + 4..sot + 12], [&entry[..], &[part, resolutions]].concat());
            sot += u32::from_be_bytes(*entry.last_chunk().unwrap()) as usize;
            if entry[..2] == [0, 0] {
                let corner =
                    |file| Request::new(file).region(0, 0, 32, 32).reduce(info.levels - part);
                let images =
                    decoder(Backend::Cpu).decode_batch([corner(&frame[..sot]), corner(frame)]);
                assert!(images[0].is_ok() && images[0] == images[1], "{name}, part {part}");
            }
        }
        assert!(frame[sot..].starts_with(b"\xFF\xD9"));
    }
}

#[test]
fn what_cannot_be_progressive_is_not_called_so() {
    let plain = TranscodeOptions::default;
    let sandbox = Sandbox::with(&[]);
    openjpeg::encode(&named("rgb8-lossless").original(), 0, false, &sandbox.path("flat.j2c"));
    for (frame, options, syntax) in [
        (read(&named("tiles")), plain().order(PacketOrder::Lrcp), ".201"),
        (read(&named("tiles")), plain().tlm(false), ".201"),
        (sandbox.read("flat.j2c"), plain(), ".201"),
        (read(&named("rgb8-lossy")), plain(), ".203"),
    ] {
        let output = transcode(&dicom(PROGRESSIVE, &[frame]).bytes(), &options).unwrap();
        assert!(inspect(&output.bytes).unwrap().transfer_syntax.unwrap().ends_with(syntax));
        assert!(output.notices.iter().any(|it| it.contains("no longer .202")));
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
    assert_eq!(sandbox.run("transcode a.dcm -o b.dcm --block 5x5").status, Some(2));
    assert_eq!(sandbox.list("."), ["a.dcm", "rgb8-tile64.j2c"]);
    assert!(sandbox.read("rgb8-tile64.j2c") == bare);
}

#[test]
fn the_command_runs_on_each_backend_and_says_how_the_size_changed() {
    let sandbox = Sandbox::with(&[]);
    let (file, options) = (read(&named("part1-rgb8")), TranscodeOptions::default());
    let expected = transcode(&file, &options).unwrap().bytes;
    ["a.j2c", "b.j2c"].iter().for_each(|name| sandbox.write(name, &file));
    let change = 100.0 * (expected.len() as f64 / file.len() as f64 - 1.0);
    for backend in ["cpu", "auto", "cuda"] {
        let outcome =
            sandbox.run(&format!("transcode a.j2c b.j2c -o {backend} --backend {backend}"));
        if backend == "cuda" && !crate::support::has_cuda() {
            outcome.fails_with("CUDA");
            assert!(!sandbox.path(backend).exists());
            continue;
        }
        let last = outcome.succeeds().stderr.lines().last().unwrap().to_owned();
        assert!(last.starts_with("notice: 2 files of "), "{last}");
        assert!(last.ends_with(&format!("B ({change:+.1}%)")), "{last}");
        assert!(sandbox.read(format!("{backend}/b.j2c")) == expected);
    }
}
