//! What can be had of a damaged file, and the quirks that do no harm.

use htscope::{Backend, Decoder, DecoderOptions, ErrorKind, Request};

use crate::support::boxes::boxed;
use crate::support::cases::named;
use crate::support::mutation::mutated;
use crate::support::pixels::Random;
use crate::support::{backends, compare, decoder, planes, read};

const SOT: u8 = 0x90;

fn lenient(backend: Backend, threads: usize) -> Decoder {
    let options = DecoderOptions::default().backend(backend).threads(threads).max_memory(64 << 20);
    Decoder::new(options.allow_partial(true)).unwrap()
}

fn places(file: &[u8], marker: u8) -> Vec<usize> {
    (0..file.len()).filter(|&at| file[at..].starts_with(&[0xFF, marker])).collect()
}

#[test]
fn every_cut_after_the_main_header_gives_an_image_and_a_loss() {
    let mut decoder = lenient(Backend::Cpu, 1);
    for name in ["rgb8-boxed", "tile-parts", "part1-rgb8"] {
        let file = read(&named(name));
        let whole = decoder.decode(&file).unwrap();
        assert_eq!(decoder.losses(), []);
        for length in (places(&file, SOT)[0] + 2..file.len() - 2).step_by(3) {
            let image = decoder.decode(&file[..length]).unwrap();
            let [loss] = decoder.losses() else { panic!("{name} cut at {length} lacks nothing") };
            assert_eq!((image.format(), loss.cause.kind()), (whole.format(), ErrorKind::Truncated));
            assert!(loss.incomplete_precincts > 0, "{name} cut at {length}: {loss}");
        }
    }
}

#[test]
fn a_cut_file_keeps_the_resolutions_and_layers_that_came() {
    let (file, mut decoder) = (read(&named("rgb8-lossless")), lenient(Backend::Cpu, 1));
    let half = &file[..file.len() / 2];
    assert_eq!(
        decoder.decode(Request::new(half).reduce(1)),
        decoder.decode(Request::new(&file).reduce(1))
    );
    let (image, original) =
        (planes(&decoder.decode(half).unwrap()), named("rgb8-lossless").original());
    assert!(compare(&image, &original, 0).is_err() && compare(&image, &original, 100).is_ok());

    let layered = read(&named("part1-rgb8"));
    let cut = Request::new(&layered[..layered.len() - 100]);
    assert_eq!(decoder.decode(cut.layers(1)), decoder.decode(Request::new(&layered).layers(1)));
}

#[test]
fn damage_to_one_tile_spares_the_others() {
    let (case, intact) = (named("tiles"), read(&named("tiles")));
    let tiles = places(&intact, SOT);
    let kinds = [
        ("SOT", tiles[1]..tiles[1] + 2),
        ("SOD", tiles[1] + 12..tiles[1] + 14),
        ("a block", tiles[2] - 8..tiles[2]),
    ];
    for backend in backends() {
        for (what, range) in kinds.clone() {
            let mut file = intact.clone();
            file[range].fill(0xFF);
            assert_eq!(decoder(backend).decode(&file).unwrap_err().kind(), ErrorKind::Corrupt);
            let mut decoder = lenient(backend, 2);
            let mut images = decoder.decode_batch([&intact, &file]);
            let [loss] = decoder.losses() else { panic!("{what}") };
            assert_eq!((loss.image, loss.tiles, loss.damaged_tiles), (1, 6, 1), "{what}");
            assert_eq!(loss.dropped_blocks, u64::from(what == "a block"));
            for (actual, original) in planes(&images.remove(1).unwrap()).iter().zip(case.original())
            {
                for (corner, size) in [([0, 0], [32, 32]), ([64, 0], [3, 32]), ([0, 32], [67, 13])]
                {
                    assert!(actual.crop(corner, size) == original.crop(corner, size), "{what}");
                }
                let is_grey = actual.crop([32, 0], [32, 32]).samples.iter().all(|&it| it == 128);
                assert_eq!(is_grey, what != "a block");
            }
        }
    }
}

#[test]
fn partial_images_are_the_same_on_every_backend_and_thread_count() {
    for name in ["rgb8-lossless", "tile-parts", "blocks-4x4-lossy"] {
        let file = read(&named(name));
        let files: Vec<_> = (0..48).map(|seed| mutated(&file, &mut Random(seed))).collect();
        let mut plain = lenient(Backend::Cpu, 1);
        let expected = plain.decode_batch(&files);
        assert!(plain.losses().iter().any(|loss| loss.dropped_blocks > 0), "{name}");
        for mut other in backends().into_iter().map(|backend| lenient(backend, 5)) {
            let (images, mut losses) = (other.decode_batch(&files), plain.losses().to_vec());
            // Damage can make the image too large for a GPU.
            let refused = |number: usize| {
                let kind = images[number].as_ref().err().map(|error| error.kind());
                kind == Some(ErrorKind::Limit)
            };
            for number in (0..files.len()).filter(|&number| !refused(number)) {
                assert!(images[number] == expected[number], "{name}, mutant {number}");
            }
            losses.retain(|loss| !refused(loss.image));
            assert_eq!(other.losses(), losses, "{name}");
        }
    }
}

#[test]
fn space_that_a_download_never_filled_is_not_data() {
    for name in ["part1-rgb8", "rgb8-boxed"] {
        let mut file = read(&named(name));
        let filled = file.len() - 60;
        file[filled..].fill(0);
        let error = decoder(Backend::Cpu).decode(&file).unwrap_err();
        assert_eq!((error.kind(), error.offset()), (ErrorKind::Truncated, Some(filled as u64)));
    }
}

#[test]
fn harmless_quirks_just_work() {
    let file = read(&named("tiles"));
    let (first, last) = (places(&file, SOT)[0], *places(&file, SOT).last().unwrap());
    let unended = &file[..file.len() - 2];
    let mut open_ended = file.clone();
    open_ended[last + 6..last + 10].fill(0);
    let in_main = |segment: &[u8]| [&file[..first], segment, &file[first..]].concat();
    let in_tile =
        |segment: &[u8]| [&open_ended[..last + 12], segment, &open_ended[last + 12..]].concat();
    let jph = read(&named("rgb8-boxed"));
    let quirks = [
        ("tiles", "zeros after EOC", [&file, &[0; 99][..]].concat()),
        ("tiles", "text after EOC", [&file, &b"trailer"[..]].concat()),
        ("tiles", "no EOC", unended.to_vec()),
        ("tiles", "zeros for EOC", [unended, &[0; 99]].concat()),
        ("tiles", "a length of 0", open_ended.clone()),
        ("tiles", "a length of 0 and padding", [&open_ended, &[0; 99][..]].concat()),
        ("tiles", "a length of 0 and no EOC", open_ended[..file.len() - 2].to_vec()),
        (
            "tiles",
            "an empty tile-part",
            [unended, b"\xFF\x90\0\x0A\0\0\0\0\0\x0C\x01\0\xFF\xD9"].concat(),
        ),
        ("tiles", "a tile's comment", in_tile(b"\xFF\x64\0\x06\0\x01hi")),
        ("tiles", "unknown markers", in_main(b"\xFF\x6F\0\x04??\xFF\x30")),
        ("tiles", "a tile's unknown marker", in_tile(b"\xFF\x6F\0\x04??")),
        ("rgb8-boxed", "padding", [&jph, &[0; 5][..]].concat()),
        ("rgb8-boxed", "no EOC", jph[..jph.len() - 2].to_vec()),
        (
            "rgb8-boxed",
            "unknown boxes",
            [&jph[..32], &boxed(b"new!", b"?"), &jph[32..], &boxed(b"more", b"")].concat(),
        ),
    ];
    for backend in backends() {
        let mut decoder = lenient(backend, 1);
        for (name, what, file) in &quirks {
            let image = decoder.decode(file).unwrap_or_else(|why| panic!("{what}: {why}"));
            assert_eq!(decoder.losses(), [], "{what}");
            assert_eq!(compare(&planes(&image), &named(name).original(), 0), Ok(()), "{what}");
        }
    }
}

#[cfg(feature = "cli")]
#[test]
fn the_command_line_says_what_is_missing_and_exits_with_3() {
    let (sandbox, file) =
        (crate::support::command::Sandbox::with(&["tiles"]), read(&named("tiles")));
    sandbox.write("cut.j2c", &file[..places(&file, SOT)[3] + 100]);
    sandbox.write("stump.j2c", &file[..30]);
    sandbox.run("decode cut.j2c -o cut.png").fails_with("cut short");
    sandbox.run("decode --allow-partial stump.j2c -o cut.png").fails_with("cut short");
    assert!(!sandbox.path("cut.png").exists());
    assert_eq!(sandbox.run("decode --allow-partial tiles.j2c").succeeds().stderr, "");
    for arguments in ["cut.j2c -o cut.png", "tiles.j2c cut.j2c -o both"] {
        let outcome = sandbox.run(&format!("decode --allow-partial {arguments}"));
        assert_eq!(outcome.status, Some(3));
        assert!(
            outcome.stderr.starts_with("warning: cut.j2c: ")
                && outcome.stderr.contains("3 of 6 tiles"),
            "{outcome:?}"
        );
    }
    assert!(sandbox.read("cut.png") == sandbox.read("both/cut.png"));
    assert_eq!(sandbox.run("decode --allow-partial cut.j2c stump.j2c").status, Some(1));
}
