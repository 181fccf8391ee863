//! Frames of DICOM files, in the library and on the command line.

use htscope::{Backend, ContainerKind, ErrorKind, Request, Source, inspect};

use crate::support::cases::named;
use crate::support::command::Sandbox;
use crate::support::dicom::{Dicom, Table, element, numbers};
use crate::support::{backends, compare, decoder, planes, read};

const FRAMES: [&str; 3] = ["grey8", "rgb8-boxed", "tile-parts"];

fn series() -> Dicom {
    Dicom::new(&FRAMES.map(|name| read(&named(name))))
}

fn assert_has_the_frames(file: &[u8], what: &str) {
    let source = Source::new(file).unwrap_or_else(|why| panic!("{what}: {why}"));
    assert_eq!(source.info().unwrap().frames, 3, "{what}");
    for backend in backends() {
        for request in [Request::new(file), Request::from(&source)] {
            let images = decoder(backend).decode_batch((0..3).map(|frame| request.frame(frame)));
            for (image, name) in images.into_iter().zip(FRAMES) {
                let image = image.unwrap_or_else(|why| panic!("{what}: {why}"));
                assert_eq!(compare(&planes(&image), &named(name).original(), 0), Ok(()), "{what}");
            }
        }
    }
}

#[test]
fn frames_are_found_however_they_are_laid_out() {
    for table in [Table::None, Table::Basic, Table::Extended, Table::Wrong] {
        let before_the_boxed_codestream =
            4 + read(&named(FRAMES[1])).windows(4).position(|it| it == b"jp2c").unwrap();
        for fragment_bytes in [1 << 20, 500, 16, before_the_boxed_codestream.next_multiple_of(2)] {
            let file = Dicom { table, fragment_bytes, ..series() }.bytes();
            assert_has_the_frames(&file, &format!("{table:?}, {fragment_bytes}"));
        }
        assert_has_the_frames(
            &Dicom { table, stated_frames: 1, ..series() }.bytes(),
            "understated",
        );
    }
    let private_bytes = u16::from_le_bytes(*b"DA").into();
    assert_has_the_frames(
        &Dicom { private_bytes, ..series() }.bytes(),
        "a length like a representation",
    );
    let file = series().bytes();
    let data_set = file.windows(4).position(|tag| tag == [8, 0, 0x60, 0]).unwrap();
    assert_has_the_frames(&file[128..], "no preamble");
    assert_has_the_frames(&file[132..], "no prefix");
    assert_has_the_frames(&file[data_set..], "no meta information");
    assert_has_the_frames(&file[..file.len() - 8], "no delimiter");
}

#[test]
fn only_our_transfer_syntaxes_are_read() {
    let with = |transfer_syntax| inspect(&Dicom { transfer_syntax, ..series() }.bytes());
    for uid in [
        "1.2.840.10008.1.2.4.90",
        "1.2.840.10008.1.2.4.91",
        "1.2.840.10008.1.2.4.201",
        "1.2.840.10008.1.2.4.202",
        "1.2.840.10008.1.2.4.203",
    ] {
        let info = with(uid).unwrap();
        assert_eq!(
            (info.container, info.transfer_syntax.as_deref()),
            (ContainerKind::Dicom, Some(uid))
        );
    }
    let error = with("1.2.840.10008.1.2.4.80").unwrap_err();
    assert!(error.kind() == ErrorKind::Unsupported && error.to_string().contains("JPEG-LS"));
}

#[test]
fn a_request_has_to_name_a_frame_that_exists() {
    let (several, one) = (series().bytes(), Dicom::new(&[read(&named("grey8"))]).bytes());
    let bare = read(&named("grey8"));
    let wrong =
        [Request::new(&several), Request::new(&several).frame(3), Request::new(&bare).frame(1)];
    for result in decoder(Backend::Cpu).decode_batch(wrong) {
        assert_eq!(result.unwrap_err().kind(), ErrorKind::InvalidRequest);
    }
    let right =
        decoder(Backend::Cpu).decode_batch([Request::new(&one), Request::new(&bare).frame(0)]);
    assert!(right[0].is_ok() && right[0] == right[1]);
}

#[test]
fn errors_have_offsets_in_the_file() {
    let mut dicom = Dicom { fragment_bytes: 50, ..series() };
    let sot = dicom.frames[2].windows(2).rposition(|marker| marker == [0xFF, 0x90]).unwrap();
    let intact = dicom.bytes();
    dicom.frames[2][sot] = 0x12;
    let file = dicom.bytes();
    let changed = intact.iter().zip(&file).position(|(a, b)| a != b).unwrap();
    let error = decoder(Backend::Cpu).decode(Request::new(&file).frame(2)).unwrap_err();
    assert_eq!(error.offset(), Some(changed as u64), "{error}");

    let mut decoder = decoder(Backend::Cpu);
    for length in (140..intact.len() - 12).step_by(37) {
        let error = decoder.decode(Request::new(&intact[..length]).frame(2)).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Truncated, "{error}");
        assert!(
            error.offset().is_some_and(|at| (length - 8..=length).contains(&(at as usize))),
            "{error}"
        );
    }
}

#[test]
fn a_frame_with_a_damaged_signature_keeps_the_others_numbers() {
    let mut dicom = Dicom { fragment_bytes: 200, ..series() };
    dicom.frames[1][5] = 0;
    let file = dicom.bytes();
    let mut images =
        decoder(Backend::Cpu).decode_batch([1, 2].map(|n| Request::new(&file).frame(n)));
    compare(&planes(&images.remove(1).unwrap()), &named(FRAMES[2]).original(), 0).unwrap();
    assert_eq!(images.remove(0).unwrap_err().kind(), ErrorKind::Corrupt);
}

#[test]
fn the_command_line_writes_every_frame() {
    let (sandbox, file) = (Sandbox::with(&FRAMES), series().bytes());
    sandbox.write("study/IM1", &file);
    sandbox.write(
        "study/DICOMDIR",
        &Dicom { transfer_syntax: "1.2.840.10008.1.2.1", ..series() }.bytes(),
    );
    assert!(sandbox.run("info study/IM1").succeeds().stdout.contains("frames            3"));
    sandbox.run("decode study -o all --format raw").succeeds();
    assert_eq!(sandbox.list("all"), ["IM1-0.raw", "IM1-1.raw", "IM1-2.raw"]);
    assert!(sandbox.run("decode study/IM1 -o x.raw").succeeds().stderr.contains("--frame"));
    for (frame, name) in FRAMES.iter().enumerate() {
        sandbox.run(&format!("decode {} -o plain.raw", named(name).file_name())).succeeds();
        sandbox.run(&format!("decode study/IM1 --frame {frame} -o one.raw")).succeeds();
        for written in [format!("all/IM1-{frame}.raw"), format!("x-{frame}.raw"), "one.raw".into()]
        {
            assert!(sandbox.read(&written) == sandbox.read("plain.raw"), "{written}");
        }
    }
    sandbox.run("decode study/IM1 --frame 3").fails_with("no frame 3");

    sandbox.write("study/IM1-1", &read(&named("grey4")));
    let clash = sandbox.run("decode study -o clash");
    assert!(
        clash.status == Some(1) && clash.stderr.contains("frame 1: another input"),
        "{clash:?}"
    );

    sandbox.write("cut", &Dicom { stated_frames: 1 << 30, ..series() }.bytes());
    for (flag, status) in [("", 1), ("--allow-partial", 3)] {
        let outcome = sandbox.run(&format!("decode cut -o cut{status}/ {flag}"));
        assert!(
            outcome.status == Some(status) && outcome.stderr.contains("after 3 of"),
            "{outcome:?}"
        );
        assert_eq!(sandbox.list(&format!("cut{status}")).len(), 3);
    }
}

/// The last `count` 16-bit samples of the picture, and what was printed.
fn picture(dicom: &Dicom, extension: &str, count: usize) -> (Vec<i32>, String) {
    let sandbox = Sandbox::with(&[]);
    sandbox.write("in", &dicom.bytes());
    let stderr = sandbox.run(&format!("decode in -o out.{extension}")).succeeds().stderr;
    let file = sandbox.read(format!("out.{extension}"));
    let is_signed = file.windows(3).take(64).any(|text| text == b"<i2");
    let sample = |&bytes: &[u8; 2]| match extension {
        "npy" if is_signed => i16::from_le_bytes(bytes).into(),
        "npy" => u16::from_le_bytes(bytes).into(),
        _ => i32::from(u16::from_be_bytes(bytes)),
    };
    (file[file.len() - 2 * count..].as_chunks().0.iter().map(sample).collect(), stderr)
}

#[test]
fn pictures_follow_the_header() {
    type Meaning = fn(i32) -> i32;
    let cases: [(_, _, _, _, _, Meaning, _); 7] = [
        ("grey12", "MONOCHROME2", 12, false, "pgm", |sample| sample, ""),
        (
            "grey12",
            "MONOCHROME2",
            12,
            true,
            "npy",
            |sample| (sample + 2048) % 4096 - 2048,
            "12-bit signed",
        ),
        (
            "grey12-signed",
            "MONOCHROME2",
            12,
            false,
            "npy",
            |sample| sample & 4095,
            "12-bit unsigned",
        ),
        ("grey8", "MONOCHROME2", 10, false, "pgm", |sample| sample, "10-bit"),
        ("grey13", "MONOCHROME2", 12, false, "pgm", |sample| sample.min(4095), "clipped"),
        ("grey12", "MONOCHROME1", 12, false, "pgm", |sample| 4095 - sample, "inverted"),
        ("grey12", "MONOCHROME1", 12, false, "npy", |sample| sample, ""),
    ];
    for (name, photometric, bits, signed, extension, meaning, words) in cases {
        let dicom = Dicom::new(&[read(&named(name))]).described(photometric, bits, signed);
        let expected: Vec<_> =
            named(name).original()[0].samples.iter().copied().map(meaning).collect();
        let (samples, stderr) = picture(&dicom, extension, expected.len());
        assert!(samples == expected, "{name} as {photometric}, {bits} bits");
        assert!(stderr.contains(words) && stderr.is_empty() == words.is_empty(), "{stderr}");
    }
}

#[test]
fn a_header_that_says_more_than_the_picture_can_is_told_of() {
    let said = |tag, value: &[u8]| {
        let mut dicom = Dicom::new(&[read(&named("grey12"))]).described("MONOCHROME2", 12, false);
        dicom.image_elements.extend(element(tag, b"DS", value));
        picture(&dicom, "npy", 0).1
    };
    let (thickness, intercept, slope) = (0x0018_0050, 0x0028_1052, 0x0028_1053);
    assert_eq!(said(thickness, b""), "");
    for (tag, value) in [(thickness, "2.5"), (intercept, "0"), (slope, "1.0")] {
        assert!(said(tag, value.as_bytes()).contains("metadata left out: the DICOM header; keep"));
    }
    for (tag, value) in [(intercept, "-1024"), (slope, "0.5")] {
        assert!(
            said(tag, value.as_bytes()).contains("slope and intercept, which were not applied")
        );
    }
}

#[test]
fn palettes_and_luma_chroma_become_rgb() {
    let mut dicom = Dicom::new(&[read(&named("grey4"))]).described("PALETTE COLOR", 4, false);
    let entry = |index: i32, colour: u32| (index.clamp(3, 12) * 1000 + colour as i32) as u16;
    for colour in 0..3 {
        let entries = Vec::from_iter((3..=12).map(|index| entry(index, colour)));
        dicom.image_elements.extend(numbers(0x0028_1101 + colour, b"US", &[10, 3, 16]));
        dicom.image_elements.extend(numbers(0x0028_1201 + colour, b"OW", &entries));
    }
    let indices = &named("grey4").original()[0].samples;
    let expected: Vec<i32> =
        indices.iter().flat_map(|&it| [0, 1, 2].map(|c| entry(it, c).into())).collect();
    assert!(picture(&dicom, "ppm", expected.len()).0 == expected);

    // The same table as a first entry and a ramp, for signed indices from -5 on.
    let mut dicom = Dicom::new(&[read(&named("grey4"))]).described("PALETTE COLOR", 4, true);
    for colour in 0..3 {
        let segments = [0, 1, entry(3, colour), 1, 9, entry(12, colour)];
        dicom.image_elements.extend(numbers(0x0028_1101 + colour, b"SS", &[10, -5i16 as u16, 16]));
        dicom.image_elements.extend(numbers(0x0028_1221 + colour, b"OW", &segments));
    }
    let expected: Vec<i32> =
        indices.iter().flat_map(|&it| [0, 1, 2].map(|c| entry((it + 8) % 16, c).into())).collect();
    assert!(picture(&dicom, "ppm", expected.len()).0 == expected);

    let mut dicom = Dicom::new(&[read(&named("rgb12"))]);
    dicom.image_elements = element(0x0028_0004, b"CS", b"YBR_FULL");
    let [luma, _, red_chroma] = &named("rgb12").original()[..] else { panic!() };
    let (samples, _) = picture(&dicom, "ppm", 3 * luma.samples.len());
    for ((pixel, &y), &cr) in samples.chunks(3).zip(&luma.samples).zip(&red_chroma.samples) {
        let red = (f64::from(y) + 1.402 * f64::from(cr - 2048)).clamp(0.0, 4095.0);
        assert!((f64::from(pixel[0]) - red).abs() <= 0.501);
    }
}
