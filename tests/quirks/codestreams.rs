//! Codestreams that break a rule, and whose pixels are in no doubt.

use std::time::{Duration, Instant};

use htscope::{Backend, ErrorKind, HostBuffer, Request, TranscodeOptions, WarningKind, transcode};

use crate::support::cases::named;
use crate::support::command::Sandbox;
use crate::support::{backends, decoder, has_cuda, openjpeg, planes, read};
use crate::{
    COD, EOC, QCD, SOP, SOT, assert_decodes, assert_warns, in_tile_parts, inserted, layered,
    places, refusal, set_tile_part_length,
};

const COMMENT: &[u8] = b"\xFF\x64\0\x06\0\x01hi";

/// A codestream of one tile-part, closed after its first packets.
fn stopped_at(file: &[u8], end: usize, states_length: bool) -> Vec<u8> {
    let (mut stopped, sot) = ([&file[..end], EOC].concat(), places(file, SOT)[0]);
    set_tile_part_length(&mut stopped, sot, if states_length { end - sot } else { 0 });
    stopped
}

fn with_one_more_layer(name: &str) -> Vec<u8> {
    let mut file = read(&named(name));
    let cod = places(&file, COD)[0];
    file[cod + 7] += 1;
    file
}

#[test]
fn a_writer_may_stop_after_any_packet_but_those_of_the_first_layer() {
    let file = layered("part1-rgb8", |_| {});
    let packets = places(&file, SOP);
    for (number, &start) in packets.iter().enumerate() {
        for states_length in [true, false] {
            let stopped = stopped_at(&file, start, states_length);
            if number < packets.len() / 3 {
                assert!(refusal(&stopped).to_string().contains("tile 0 lacks packets"));
                continue;
            }
            // The same, with an empty packet in the place of each that is absent.
            let filled = [&file[..start], &vec![0; packets.len() - number]].concat();
            let filled = stopped_at(&filled, filled.len(), true);
            let expected = openjpeg::decode_bytes(&filled, "j2c").unwrap();
            assert_decodes(&stopped, &expected, &["last quality layers"], &format!("{number}"));
            let first_layer = decoder(Backend::Cpu).decode(Request::new(&stopped).layers(1));
            assert_eq!(first_layer.unwrap().warnings(), []);
            // Without EOC it is a cut.
            assert_eq!(refusal(&stopped[..start]).kind(), ErrorKind::Truncated);
        }
    }
}

#[test]
fn a_tile_may_lack_its_last_layers_part_but_not_an_earlier_one() {
    let file = layered("part1-rgb8", |parameters| in_tile_parts(parameters, b'L'));
    let parts = places(&file, SOT);
    let without = |part: usize| [&file[..parts[part]], &file[parts[part + 1]..]].concat();
    let image = decoder(Backend::Cpu).decode(&without(2)).unwrap();
    assert_warns(image.warnings(), &["last quality layers"], "the last");
    let two_layers = decoder(Backend::Cpu).decode(Request::new(&file).layers(2)).unwrap();
    let first_tile = |image| planes(image)[1].crop([0, 0], [32, 32]);
    assert_eq!(first_tile(&image), first_tile(&two_layers));
    refusal(&without(1));
}

#[test]
fn a_file_that_lacks_a_tile_says_so() {
    let file = read(&named("tiles"));
    let starts = [places(&file, SOT), vec![file.len() - 2]].concat();
    for tile in 0..6 {
        let lacking = [&file[..starts[tile]], &file[starts[tile + 1]..]].concat();
        let error = refusal(&lacking);
        assert_eq!(error.kind(), ErrorKind::Corrupt);
        assert!(error.to_string().contains(&format!("it lacks tile {tile} ")), "{error}");
    }
}

#[test]
fn surplus_passes_are_left_out_as_openjpeg_does() {
    // Bypass, termination of each pass, and segmentation symbols.
    for (mode, fewer_planes) in [(0, 1), (0, 2), (0x01, 1), (0x04, 2), (0x20, 1)] {
        let mut file = layered("part1-rgb8", |parameters| parameters.mode = mode);
        let qcd = places(&file, QCD)[0];
        file[qcd + 4] -= fewer_planes << 5;
        let (expected, what) = (openjpeg::decode_bytes(&file, "j2c").unwrap(), format!("{mode}"));
        assert_decodes(&file, &expected, &["more coding passes"], &what);
        let recoded = transcode(&file, &TranscodeOptions::default()).unwrap();
        assert_warns(&recoded.warnings, &["merged", "more coding passes"], &what);
        assert_decodes(&recoded.bytes, &expected, &[], &what);
    }
}

#[test]
fn bytes_after_a_tiles_last_packet_are_ignored() {
    let (file, original) = (read(&named("tiles")), named("tiles").original());
    let starts = [places(&file, SOT), vec![file.len() - 2]].concat();
    let told = &["after a tile's last packet"][..];
    let extras = [(&b"x"[..], told), (&[0x80; 300], told), (&[0, 0, 0xFF], &[]), (COMMENT, &[])];
    for (extra, words) in extras {
        for tile in [0, 3, 5] {
            let mut longer = inserted(&file, starts[tile + 1], extra);
            let length = starts[tile + 1] - starts[tile] + extra.len();
            set_tile_part_length(&mut longer, starts[tile], length);
            assert_decodes(&longer, &original, words, &format!("{extra:?} in tile {tile}"));
        }
    }
}

#[test]
fn markers_and_padding_between_tile_parts_are_passed() {
    let (file, original) = (read(&named("tile-parts")), named("tile-parts").original());
    let starts = [&places(&file, SOT)[1..3], &[file.len() - 2]].concat();
    let told = &["no tile-part"][..];
    let strays = [
        (COMMENT, &[][..]),
        (&[COMMENT, COMMENT].concat(), &[]),
        (b"\xFF\x6F\0\x04??", told),
        (b"\xFF\x58\0\x04\0\x05\xFF\x30", told),
        (b"\0", told),
        (b"\xFF\xFF\0\0", told),
    ];
    for (stray, words) in strays {
        for &at in &starts {
            let what = format!("{stray:?} at {at}");
            assert_decodes(&inserted(&file, at, stray), &original, words, &what);
        }
    }
    assert_decodes(&[&file[..file.len() - 2], b"\r\n"].concat(), &original, told, "text for EOC");
    let recoded = transcode(&inserted(&file, starts[0], COMMENT), &TranscodeOptions::default());
    assert!(htscope::inspect(&recoded.unwrap().bytes).unwrap().comments.contains(&"hi".into()));

    let cod = places(&file, COD)[0];
    for in_doubt in [&file[cod..cod + 14], b"text", &[0; 200]] {
        assert_eq!(refusal(&inserted(&file, starts[0], in_doubt)).kind(), ErrorKind::Corrupt);
    }
}

#[test]
fn a_last_tile_part_may_overstate_its_length() {
    let mut file = read(&named("tiles"));
    let (last, length) = (*places(&file, SOT).last().unwrap(), file.len());
    set_tile_part_length(&mut file, last, length - last + 40);
    assert_decodes(&file, &named("tiles").original(), &["reaches past"], "overlong");
}

#[test]
fn part_2_is_refused_only_if_it_is_used() {
    let (mut file, original) = (read(&named("tiles")), named("tiles").original());
    let (sot, cod) = (places(&file, SOT)[0], places(&file, COD)[0]);
    for flags in [[0x80, 0], [0xC0, 0], [0xC1, 0x01]] {
        file[6..8].copy_from_slice(&flags);
        assert_decodes(&file, &original, &[], &format!("{flags:?}"));
    }
    let no_transform = inserted(&file, sot, b"\xFF\x76\0\x06\xFF\xFF\x07\0");
    assert_decodes(&no_transform, &original, &[], "a non-linearity of type 0");

    let mut overlapping = inserted(&file, cod + 14, &[0, 3]);
    overlapping[cod + 3] += 2;
    let mut used = vec![(overlapping, "overlap")];
    for (segment, name) in [
        (&b"\xFF\x70\0\x04\0\x05"[..], "DC offset"),
        (b"\xFF\x77\0\x04\x01\0", "component transform"),
        (b"\xFF\x76\0\x06\xFF\xFF\x07\x01", "non-linear"),
    ] {
        let mut in_tile = inserted(&file, sot + 12, segment);
        set_tile_part_length(&mut in_tile, sot, places(&file, SOT)[1] - sot + segment.len());
        used.extend([(inserted(&file, sot, segment), name), (in_tile, name)]);
    }
    for (file, name) in used {
        let error = refusal(&file);
        assert!(
            error.kind() == ErrorKind::Unsupported && error.to_string().contains(name),
            "{error}"
        );
    }
}

#[test]
fn the_colours_of_digital_cinema_are_told_of() {
    for (name, profile, words) in [
        ("part1-rgb8", 3, &["XYZ"][..]),
        ("tiles", 4, &["XYZ"]),
        ("part1-rgb8", 2, &[]),
        ("grey8", 3, &[]),
    ] {
        let mut file = read(&named(name));
        file[7] = profile;
        assert_decodes(&file, &named(name).original(), words, name);
        let recoded = transcode(&file, &TranscodeOptions::default()).unwrap();
        assert_eq!(recoded.notices.iter().filter(|it| it.contains("XYZ")).count(), words.len());
    }
}

#[test]
fn each_result_carries_its_own_warnings() {
    let (sound, lacking) = (read(&named("order-lrcp")), with_one_more_layer("order-lrcp"));
    for backend in backends() {
        let mut decoder = decoder(backend);
        let images = decoder.decode_batch([&sound, &lacking]);
        let [Ok(first), Ok(second)] = &images[..] else { panic!("{images:?}") };
        let [warning] = second.warnings() else { panic!("{:?}", second.warnings()) };
        assert!(first == second && first.warnings().is_empty());
        assert_eq!(warning.kind(), WarningKind::Irregular);
        assert_eq!(decoder.warnings(), [(1, warning.clone())]);

        let mut memory = first.as_bytes().to_vec();
        decoder.decode_into(&lacking, HostBuffer::new(&mut memory)).unwrap();
        assert_eq!(decoder.warnings(), [(0, warning.clone())]);
        decoder.recycle(second.clone());
        assert_eq!(decoder.decode(&sound).unwrap().warnings(), []);
        assert_eq!(decoder.warnings(), []);
    }
    if has_cuda() {
        let image = decoder(Backend::Cuda).decode_to_device(&lacking).unwrap();
        let copy = image.try_clone().unwrap().to_host().unwrap();
        assert!(image.warnings().len() == 1 && copy.warnings() == image.warnings());
    }
}

#[test]
fn the_command_names_each_file_that_has_a_quirk() {
    let sandbox = Sandbox::with(&["tiles"]);
    for name in ["a.j2c", "b.j2c"] {
        sandbox.write(name, &with_one_more_layer("order-lrcp"));
    }
    for arguments in ["a.j2c tiles.j2c b.j2c", "a.j2c tiles.j2c b.j2c -o out --format raw"] {
        let said = sandbox.run(&format!("decode --backend cpu {arguments}")).succeeds().stderr;
        let named = Vec::from_iter(said.lines().filter_map(|it| it.split(": the code").next()));
        assert_eq!(named, ["warning: a.j2c", "warning: b.j2c"], "{said}");
    }
}

/// 360² grey pixels in 8,100 code-blocks, with these headers for its first packets and then `rest`.
fn with_all_layers(first: &[u8], rest: u8) -> Vec<u8> {
    let grid = [360u32, 360, 0, 0, 360, 360, 0, 0].map(u32::to_be_bytes);
    [
        &b"\xFF\x4F\xFF\x51\0\x29\x40\0"[..],
        grid.as_flattened(),
        b"\0\x01\x07\x01\x01\xFF\x52\0\x0C\0\0\xFF\xFF\0\0\0\0\x40\x01\xFF\x5C\0\x04\x20\x50",
        b"\xFF\x90\0\x0A\0\0\0\0\0\0\0\x01\xFF\x93",
        first,
        &vec![rest; usize::from(u16::MAX) - usize::from(!first.is_empty())],
        EOC,
    ]
    .concat()
}

#[test]
fn empty_packets_cost_no_time_for_each_block() {
    // The second file opens the root of the inclusion tree, so each packet asks its four children.
    for file in [with_all_layers(&[], 0x80), with_all_layers(&[0xC0], 0x80)] {
        let start = Instant::now();
        let image = decoder(Backend::Cpu).decode(&file).unwrap();
        assert!(start.elapsed() < Duration::from_secs(1), "{:?}", start.elapsed());
        assert!(image.warnings().is_empty() && image.as_bytes().iter().all(|&it| it == 128));
    }
}
