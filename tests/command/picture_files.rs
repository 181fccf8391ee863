//! The files that `htscope decode` writes, read back.

use std::io::Cursor;

use tiff::decoder::{Decoder as TiffDecoder, DecodingResult};
use tiff::tags::Tag;

use crate::support::boxes::{
    GREY, SRGB, SYCC, boxed, channel_definitions, enumerated_colours, jph,
};
use crate::support::cases::named;
use crate::support::command::Sandbox;
use crate::support::pixels::Plane;
use crate::support::read;

/// A case's codestream, inside JPH boxes if there are colour boxes, as the file `in`.
fn input(name: &str, colour_boxes: &[Vec<u8>]) -> Sandbox {
    let (sandbox, case) = (Sandbox::with(&[]), named(name));
    let file =
        if colour_boxes.is_empty() { read(&case) } else { jph(&case, &read(&case), colour_boxes) };
    sandbox.write("in", &file);
    sandbox
}

fn written(sandbox: &Sandbox, extension: &str) -> Vec<u8> {
    sandbox.run(&format!("decode --backend cpu in -o out.{extension}")).succeeds();
    sandbox.read(format!("out.{extension}"))
}

fn interleaved(planes: &[Plane]) -> Vec<i32> {
    (0..planes[0].samples.len()).flat_map(|at| planes.iter().map(move |p| p.samples[at])).collect()
}

fn original(name: &str) -> Vec<i32> {
    interleaved(&named(name).original())
}

fn big_endian(samples: &[i32], bit_depth: u8) -> Vec<u8> {
    let unused = 4 - usize::from(bit_depth.div_ceil(8));
    samples.iter().flat_map(|sample| sample.to_be_bytes().into_iter().skip(unused)).collect()
}

fn read_png(file: Vec<u8>) -> (png::Info<'static>, Vec<i32>) {
    let mut reader = png::Decoder::new(Cursor::new(file)).read_info().unwrap();
    let mut bytes = vec![0; reader.output_buffer_size().unwrap()];
    reader.next_frame(&mut bytes).unwrap();
    reader.finish().unwrap();
    let samples = bytes.chunks(reader.info().bit_depth as usize / 8);
    let number = |bytes: &[u8]| bytes.iter().fold(0, |value, &byte| value << 8 | i32::from(byte));
    (reader.info().clone(), samples.map(number).collect())
}

fn read_tiff(file: Vec<u8>) -> (TiffDecoder<Cursor<Vec<u8>>>, Vec<i32>) {
    let mut decoder = TiffDecoder::new(Cursor::new(file)).unwrap();
    let samples = match decoder.read_image().unwrap() {
        DecodingResult::U8(samples) => samples.into_iter().map(i32::from).collect(),
        DecodingResult::I8(samples) => samples.into_iter().map(i32::from).collect(),
        DecodingResult::U16(samples) => samples.into_iter().map(i32::from).collect(),
        DecodingResult::I16(samples) => samples.into_iter().map(i32::from).collect(),
        _ => panic!("an unexpected sample type"),
    };
    (decoder, samples)
}

#[test]
fn png_fills_its_range_and_gives_the_samples_back_through_sbit() {
    let names = "grey1 grey5 grey8 grey12 grey-alpha8 rgb8-lossless rgb16 rgba8 rgba16 mixed-depths mixed-signs";
    for name in names.split(' ') {
        let planes = named(name).original();
        let (info, samples) = read_png(written(&input(name, &[]), "PNG"));
        assert_eq!(
            (info.size(), info.color_type.samples()),
            ((planes[0].width, planes[0].height), planes.len())
        );
        let stored_bits = info.bit_depth as u8;
        let true_bits = info.sbit.map_or(vec![stored_bits; planes.len()], Vec::from);
        let signs = info.uncompressed_latin1_text.first().map_or("++++", |chunk| &chunk.text);
        let restored = samples.iter().zip(true_bits.iter().zip(signs.chars()).cycle());
        let restored = restored.map(|(sample, (bits, sign))| {
            (sample >> (stored_bits - bits)) - (i32::from(sign == '-') << (bits - 1))
        });
        assert!(restored.eq(interleaved(&planes)), "{name}");
    }
    let (_, bilevel) = read_png(written(&input("grey1", &[]), "png"));
    assert!(bilevel.iter().copied().eq(original("grey1").iter().map(|bit| bit * 255)));
}

#[test]
fn tiff_keeps_values_signs_and_ranges() {
    for name in "grey3 grey8 grey8-signed grey16-signed rgb8-lossless rgb12 rgba8 rgba16".split(' ')
    {
        let (mut decoder, samples) = read_tiff(written(&input(name, &[]), "tif"));
        assert_eq!(<[u32; 2]>::from(decoder.dimensions().unwrap()), named(name).size);
        assert!(samples == original(name), "{name}");
    }
    let (mut decoder, _) = read_tiff(written(&input("rgb12", &[]), "tiff"));
    assert_eq!(decoder.get_tag_u16_vec(Tag::MaxSampleValue).unwrap(), [4095; 3]);
    let (mut decoder, _) = read_tiff(written(&input("grey12-signed", &[]), "tiff"));
    assert_eq!(decoder.get_tag(Tag::SMinSampleValue).unwrap().into_i32().unwrap(), -2048);
}

#[test]
fn pnm_states_the_depth_as_its_maxval() {
    let pam = "P7\nWIDTH 45\nHEIGHT 35\nDEPTH 4\nMAXVAL 255\nTUPLTYPE RGB_ALPHA\nENDHDR\n";
    for (name, extension, header) in [
        ("grey5", "pgm", "P5\n37 27\n31\n"),
        ("grey9", "pnm", "P5\n37 27\n511\n"),
        ("grey12-signed", "pgm", "P5\n# htscope:signs -\n37 27\n4095\n"),
        ("rgb16", "ppm", "P6\n35 29\n65535\n"),
        ("rgba8", "pam", pam),
    ] {
        let first = &named(name).original()[0];
        let samples: Vec<_> =
            original(name).iter().map(|sample| sample + first.sign_offset()).collect();
        let expected = [header.as_bytes(), &big_endian(&samples, first.bit_depth)].concat();
        assert!(written(&input(name, &[]), extension) == expected, "{name}");
    }
}

#[test]
fn npy_takes_the_smallest_type_that_holds_every_channel() {
    for (name, descr, rest) in [
        ("grey8", "|u1", "(27, 37), }"),
        ("grey4-signed", "|i1", "(27, 37), } # htscope:depths -4"),
        ("rgb16", "<u2", "(29, 35, 3), }"),
        ("mixed-signs", "<i4", "(29, 35, 3), } # htscope:depths +16 -7 +8"),
    ] {
        let file = written(&input(name, &[]), "npy");
        let (header, body) =
            file.split_at(10 + usize::from(u16::from_le_bytes([file[8], file[9]])));
        assert!(
            header.starts_with(b"\x93NUMPY\x01\x00")
                && header.ends_with(b"\n")
                && header.len() % 64 == 0
        );
        let expected = format!("{{'descr': '{descr}', 'fortran_order': False, 'shape': {rest}");
        assert_eq!(str::from_utf8(&header[10..]).unwrap().trim_end(), expected);
        let bytes = descr[2..].parse().unwrap();
        let samples = original(name)
            .into_iter()
            .flat_map(|sample| sample.to_le_bytes().into_iter().take(bytes));
        assert!(samples.eq(body.iter().copied()), "{name}");
    }
}

#[test]
fn pgx_holds_each_component_as_it_is() {
    for name in ["mixed-signs", "yuv420-offset"] {
        let sandbox = input(name, &[enumerated_colours(SYCC)]);
        sandbox.run("decode --backend cpu in -o x.pgx").succeeds();
        assert_eq!(sandbox.list("."), ["in", "x_0.pgx", "x_1.pgx", "x_2.pgx"]);
        for (index, Plane { width, height, bit_depth, signed, samples }) in
            named(name).original().into_iter().enumerate()
        {
            let header =
                format!("PG ML {}{bit_depth} {width} {height}\n", if signed { '-' } else { '+' });
            let expected = [header.into_bytes(), big_endian(&samples, bit_depth)].concat();
            assert!(sandbox.read(format!("x_{index}.pgx")) == expected, "{name}");
        }
    }
}

/// 16 entries of 8 bits, in which column `c` of entry `e` is `15 * e + c`.
fn palette(columns: u8) -> [Vec<u8>; 2] {
    let mut table = [vec![0, 16, columns], vec![7; columns.into()]].concat();
    table.extend((0..16).flat_map(|entry| (0..columns).map(move |column| 15 * entry + column)));
    let mappings: Vec<_> = (0..columns).flat_map(|column| [0, 0, 1, column]).collect();
    [boxed(b"pclr", &table), boxed(b"cmap", &mappings)]
}

#[test]
fn a_palette_is_applied() {
    let looked_up = |columns| -> Vec<_> {
        original("grey4")
            .iter()
            .flat_map(|index| (0..columns).map(move |column| 15 * index + column))
            .collect()
    };
    let rgb = input("grey4", &[enumerated_colours(SRGB), palette(3).concat()]);
    assert!(read_png(written(&rgb, "png")).1 == looked_up(3));

    let five = input("grey4", &[enumerated_colours(GREY), palette(5).concat()]);
    assert!(read_tiff(written(&five, "tif")).1 == looked_up(5));
    five.run("decode in -o out.png").fails_with("5 channels as PNG; write .tif");
}

#[test]
fn channels_are_put_in_order_and_premultiplied_alpha_is_undone() {
    let [a, b, g, r] = <[Plane; 4]>::try_from(named("rgba8").original()).unwrap();
    let rgba = interleaved(&[r, g, b, a]);
    let abgr = |alpha_type| {
        let roles = channel_definitions(&[[0, alpha_type, 0], [1, 0, 3], [2, 0, 2], [3, 0, 1]]);
        input("rgba8", &[enumerated_colours(SRGB), roles])
    };
    assert!(read_png(written(&abgr(1), "png")).1 == rgba);

    let (mut decoder, samples) = read_tiff(written(&abgr(2), "tif"));
    assert!(samples == rgba && decoder.get_tag_u32(Tag::ExtraSamples).unwrap() == 1);
    let (_, straight) = read_png(written(&abgr(2), "png"));
    for (is, stored) in straight.chunks(4).zip(rgba.chunks(4)).filter(|(_, stored)| stored[3] > 0) {
        let divided = |at: usize| {
            (f64::from(stored[at] * 255) / f64::from(stored[3])).round().min(255.0) as i32
        };
        assert_eq!(is, [divided(0), divided(1), divided(2), stored[3]]);
    }
}

#[test]
fn sycc_becomes_rgb_with_its_chroma_aligned_on_the_grid() {
    let case = named("yuv420-offset");
    let planes = case.original();
    let (_, rgb) = read_png(written(&input(&case.name, &[enumerated_colours(SYCC)]), "png"));
    assert_eq!(rgb.len(), 3 * planes[0].samples.len());
    for (at, pixel) in (0u32..).zip(rgb.chunks(3)) {
        let (x, y) = (at % case.size[0], at / case.size[0]);
        // The origin is odd both ways, so the first chroma sample lies under pixel 1,1.
        let chroma = |plane: &Plane| {
            f64::from(plane.at(x.saturating_sub(1) / 2, y.saturating_sub(1) / 2) - 128)
        };
        let (luma, cb, cr) =
            (f64::from(planes[0].at(x, y)), chroma(&planes[1]), chroma(&planes[2]));
        let expected = [luma + 1.402 * cr, luma - 0.344136 * cb - 0.714136 * cr, luma + 1.772 * cb];
        for (&is, should) in pixel.iter().zip(expected) {
            assert!((f64::from(is) - should.clamp(0.0, 255.0)).abs() < 0.501, "at {x},{y}");
        }
    }

    let bare = input(&case.name, &[]);
    assert!(bare.run("decode in -o out.png").succeeds().stderr.contains("taken as sYCC"));
    assert!(read_png(bare.read("out.png")).1 == rgb);
}

#[test]
fn the_picture_of_a_region_is_a_crop_of_the_whole_picture() {
    let sandbox = input("yuv420", &[enumerated_colours(SYCC)]);
    for (reduce, [x, y, w, h]) in
        [(0, [7, 5, 20, 11]), (0, [9, 9, 1, 1]), (0, [0, 1, 66, 2]), (1, [6, 9, 21, 14u32])]
    {
        let picture = |region: &str| {
            sandbox
                .run(&format!("decode --backend cpu in -o out.png --reduce {reduce} {region}"))
                .succeeds();
            let (info, samples) = read_png(sandbox.read("out.png"));
            Plane {
                width: 3 * info.width,
                height: info.height,
                bit_depth: 8,
                signed: false,
                samples,
            }
        };
        let [left, top, right, bottom] =
            [x, y, x + w, y + h].map(|edge| edge.div_ceil(1 << reduce));
        let expected = picture("").crop([3 * left, top], [3 * (right - left), bottom - top]);
        assert_eq!(picture(&format!("--region {x},{y},{w},{h}")), expected);
    }
    sandbox.run("decode in -o out.png --region 61,41,9,9").fails_with("61,41,9,9");
}

#[test]
fn an_icc_profile_is_carried_or_its_loss_is_told() {
    let mut profile: Vec<u8> = (0..133).collect();
    profile[16..20].copy_from_slice(b"RGB ");
    let sandbox = input("tiles", &[boxed(b"colr", &[&[2, 0, 0], &profile[..]].concat())]);
    assert_eq!(read_png(written(&sandbox, "png")).0.icc_profile.unwrap(), profile);
    let (mut decoder, samples) = read_tiff(written(&sandbox, "tif"));
    assert_eq!(decoder.get_tag_u8_vec(Tag::IccProfile).unwrap(), profile);
    assert!(samples == original("tiles"));
    assert!(sandbox.run("decode in -o out.ppm").succeeds().stderr.contains("ICC"));
}

#[test]
fn what_a_format_cannot_hold_is_refused_with_one_that_can() {
    let lab = [enumerated_colours(14)];
    let cmyk = [enumerated_colours(12)];
    let photo_ycc = [enumerated_colours(9)];
    for (name, colour_boxes, refused, suggested) in [
        ("tiles", &[][..], "pgm", "ppm"),
        ("grey8", &[], "ppm", "pgm"),
        ("rgba8", &[], "ppm", "pam"),
        ("mixed-signs", &[], "tif", "npy"),
        ("tiles", &lab, "png", "npy"),
        ("rgba8", &cmyk, "png", "tif"),
        ("tiles", &lab, "pam", "tif"),
        ("tiles", &photo_ycc, "tif", "npy"),
    ] {
        let sandbox = input(name, colour_boxes);
        sandbox
            .run(&format!("decode --backend cpu in -o out.{refused}"))
            .fails_with(&format!(".{suggested}"));
        assert_eq!(sandbox.list("."), ["in"]);
        assert!(!written(&sandbox, suggested).is_empty());
    }
}
