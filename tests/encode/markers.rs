//! Markers and boxes, read here without any of the library's code.

use htscope::{Backend, ContainerKind, Encoder, PacketOrder, Pixels, Rate, inspect};

use crate::properties::ORDERS;
use crate::support::cases::{Case, case, named};
use crate::support::pixels::Pattern;
use crate::support::{backends, compare, openjpeg, sweeps};
use crate::{decode, encode, on};

const CAP: usize = 0xFF50;
const SIZ: usize = 0xFF51;
const COD: usize = 0xFF52;
const TLM: usize = 0xFF55;
const PLT: usize = 0xFF58;
const QCD: usize = 0xFF5C;
const QCC: usize = 0xFF5D;
const SOT: usize = 0xFF90;
const SOD: usize = 0xFF93;

fn number(bytes: &[u8]) -> usize {
    bytes.iter().fold(0, |number, &byte| number << 8 | usize::from(byte))
}

/// Each marker with its segment's content.
struct Header<'a>(Vec<(usize, &'a [u8])>);

struct TilePart<'a> {
    tile: usize,
    length: usize,
    header: Header<'a>,
    body: &'a [u8],
}

impl<'a> Header<'a> {
    fn read(rest: &mut &'a [u8], until: usize) -> Self {
        let mut segments = Vec::new();
        while number(&rest[..2]) != until {
            let segment = rest.split_off(..2 + number(&rest[2..4])).unwrap();
            segments.push((number(&segment[..2]), &segment[4..]));
        }
        Self(segments)
    }

    fn all(&self, marker: usize) -> Vec<&'a [u8]> {
        self.0.iter().filter(|segment| segment.0 == marker).map(|segment| segment.1).collect()
    }

    /// The segments without their first byte, which must count them.
    fn numbered(&self, marker: usize) -> Vec<&'a [u8]> {
        let segments = self.all(marker).into_iter().enumerate();
        segments
            .inspect(|(index, it)| assert_eq!(number(&it[..1]), *index))
            .map(|it| &it.1[1..])
            .collect()
    }
}

fn parse(codestream: &[u8]) -> (Header<'_>, Vec<TilePart<'_>>) {
    let inside = codestream.strip_prefix(b"\xFF\x4F").and_then(|it| it.strip_suffix(b"\xFF\xD9"));
    let mut rest = inside.expect("SOC and EOC");
    let (main, mut parts) = (Header::read(&mut rest, SOT), Vec::new());
    while !rest.is_empty() {
        assert_eq!(number(&rest[..2]), SOT);
        let (tile, length) = (number(&rest[4..6]), number(&rest[6..10]));
        let mut part = rest.split_off(..length).unwrap();
        let header = Header::read(&mut part, SOD);
        parts.push(TilePart { tile, length, header, body: &part[2..] });
    }
    (main, parts)
}

impl<'a> TilePart<'a> {
    /// The body, cut where the PLT markers say.
    fn packets(&self) -> Vec<&'a [u8]> {
        let (mut rest, mut packets) = (self.body, Vec::new());
        for segment in self.header.numbered(PLT) {
            assert!(segment.last().unwrap() & 0x80 == 0, "a length is split between segments");
            for digits in segment.split_inclusive(|byte| byte & 0x80 == 0) {
                let length = digits.iter().fold(0, |sum, byte| sum << 7 | usize::from(byte & 0x7F));
                packets.push(rest.split_off(..length).unwrap());
            }
        }
        assert!(rest.is_empty());
        packets
    }
}

#[test]
fn over_eleven_thousand_tile_parts_get_a_valid_tlm() {
    let case = case("tiny tiles", [360, 310], 1, 8);
    for backend in backends() {
        let file = encode(&case, on(backend).tile_size(3, 3).levels(0).tlm(true));
        let (main, parts) = parse(&file);
        assert_eq!(parts.len(), 120 * 104);
        let mut listed = Vec::new();
        for segment in main.numbered(TLM) {
            let index_bytes = usize::from(segment[0] >> 4 & 3);
            let entry_bytes = index_bytes + if segment[0] & 0x40 == 0 { 2 } else { 4 };
            assert_eq!((segment.len() - 1) % entry_bytes, 0);
            for entry in segment[1..].chunks(entry_bytes) {
                let tile =
                    if index_bytes == 0 { listed.len() } else { number(&entry[..index_bytes]) };
                listed.push((tile, number(&entry[index_bytes..])));
            }
        }
        assert!(listed.into_iter().eq(parts.iter().map(|part| (part.tile, part.length))));
        compare(&decode(&file), &case.original(), 0).unwrap();
        compare(&openjpeg::decode_bytes(&file, "j2c").unwrap(), &case.original(), 0).unwrap();
    }
}

/// Each order permutes the same packets, which only the right lengths can show.
#[test]
fn plt_lengths_cut_every_order_into_the_same_packets() {
    let few = (case("few", [256, 128], 3, 12), 128, [64, 64], 2, 3 * (4 + 1 + 1));
    // More lengths than one segment holds.
    let many = (case("many", [300, 300], 3, 8), 300, [2, 2], 0, 3 * 150 * 150);
    for backend in backends() {
        for (case, tile, precinct, levels, count) in [&few, &many] {
            // The simulator needs long for so many blocks.
            if backend == Backend::Cuda && case.name == "many" && !sweeps::are_whole() {
                continue;
            }
            let options =
                on(backend).tile_size(*tile, *tile).precincts(&[*precinct]).levels(*levels);
            let orders = if *levels == 0 { &ORDERS[3..] } else { &ORDERS[..] };
            let with_order =
                |&order: &PacketOrder| encode(case, options.clone().plt(true).order(order));
            let files: Vec<_> = orders.iter().map(with_order).collect();
            let sorted_packets = |file| -> Vec<_> {
                let mut tiles: Vec<_> = parse(file).1.iter().map(TilePart::packets).collect();
                tiles.iter_mut().for_each(|packets| packets.sort());
                tiles
            };
            let expected = sorted_packets(&files[0]);
            assert!(expected.iter().all(|packets| packets.len() == *count), "{}", case.name);
            assert!(files.iter().all(|file| sorted_packets(file) == expected), "{}", case.name);
            assert!(parse(&files[0]).1[0].body != parse(files.last().unwrap()).1[0].body);
            compare(&decode(&files[0]), &case.original(), 0).unwrap();
        }
    }
}

#[test]
fn tlm_and_plt_are_written_only_on_request() {
    let file = encode(&named("tiles"), on(Backend::Cpu).tile_size(32, 32));
    let (main, parts) = parse(&file);
    assert!(main.all(TLM).is_empty() && parts.iter().all(|part| part.header.all(PLT).is_empty()));
}

/// The least magnitude bound that T.814 allows for these subbands, and their most bit-planes.
fn bound_needed(quantisation: &[u8], levels: usize) -> (usize, usize) {
    let (guard_bits, style) = (usize::from(quantisation[0] >> 5), quantisation[0] & 0x1F);
    let steps = quantisation[1..].chunks(if style == 0 { 1 } else { 2 });
    let bands = steps.enumerate().map(|(band, step)| {
        let planes = guard_bits + usize::from(step[0] >> 3) - 1;
        let level = levels - band.saturating_sub(1) / 3;
        (if style == 0 { planes } else { (planes + 1).saturating_sub(level) }, planes)
    });
    bands.fold((0, 0), |most, band| (most.0.max(band.0), most.1.max(band.1)))
}

#[test]
fn cap_declares_ht_and_a_magnitude_bound_that_agrees_with_the_quantisation() {
    let rates = [
        Rate::Lossless,
        Rate::Step(0.00001),
        Rate::Step(0.5),
        Rate::Quality(85),
        Rate::BitsPerPixel(4.0),
    ];
    let cases = ["grey1", "rgb8-tile64", "rgb12", "noise-rgb16", "mixed-depths"].map(named);
    for backend in backends() {
        for (case, rate, levels) in cases.iter().flat_map(|case| {
            rates.into_iter().flat_map(move |rate| [0, 2, 6].map(|levels| (case, rate, levels)))
        }) {
            let context = format!("{} at {rate:?}, {levels} levels, on {backend:?}", case.name);
            let file = encode(case, on(backend).rate(rate).levels(levels));
            let main = parse(&file).0;
            let (cap, cod) = (main.all(CAP)[0], main.all(COD)[0]);
            assert_eq!((main.0[0].0, number(&main.0[0].1[..2]) & 0x4000), (SIZ, 0x4000));
            assert_eq!((cap.len(), number(&cap[..4]), cod[8] & 0xC0), (6, 1 << 17, 0x40));
            let (ccap, is_irreversible) = (number(&cap[4..]), cod[9] == 0);
            assert_eq!(ccap & !0x1F, usize::from(is_irreversible) << 5, "{context}");
            let bound = match ccap & 0x1F {
                code @ ..20 => code + 8,
                code => 4 * (code - 19) + 27,
            };
            let tables =
                main.all(QCD).into_iter().chain(main.all(QCC).into_iter().map(|it| &it[1..]));
            let (needed, planes): (Vec<_>, Vec<_>) =
                tables.map(|table| bound_needed(table, levels.into())).unzip();
            let (needed, planes) = (*needed.iter().max().unwrap(), *planes.iter().max().unwrap());
            // Bounds over 27 come in steps of four.
            let loosest = if planes < 27 { (planes + 1).max(8) } else { planes + 4 };
            assert!((needed..=loosest).contains(&bound), "{bound} for {needed}: {context}");
        }
    }
}

/// The names, joined, and the contents.
fn boxes(mut rest: &[u8]) -> (String, Vec<&[u8]>) {
    let (mut names, mut contents) = (Vec::new(), Vec::new());
    while !rest.is_empty() {
        let whole = rest.split_off(..number(&rest[..4])).unwrap();
        names.push(String::from_utf8_lossy(&whole[4..8]));
        contents.push(&whole[8..]);
    }
    (names.join(","), contents)
}

fn as_jph(case: &Case, describe: impl Fn(Pixels) -> Pixels) -> Vec<u8> {
    let (format, bytes) = case.planar();
    let mut encoder = Encoder::new(on(Backend::Cpu).container(ContainerKind::Jph)).unwrap();
    encoder.encode(describe(Pixels::new(format, &bytes).unwrap())).unwrap().to_vec()
}

#[test]
fn a_jph_file_is_the_codestream_in_the_standards_boxes() {
    for (name, depth, colours, header_boxes) in [
        ("rgb12", 11, 16, "ihdr,colr"),
        ("grey8-signed", 0x87, 17, "ihdr,colr"),
        ("mixed-depths", 0xFF, 16, "ihdr,bpcc,colr"),
    ] {
        let case = named(name);
        let file = as_jph(&case, |pixels| pixels);
        let (names, contents) = boxes(&file);
        assert_eq!(names, "jP  ,ftyp,jp2h,jp2c");
        assert_eq!((contents[0], &contents[1][..8]), (&b"\r\n\x87\n"[..], &b"jph \0\0\0\0"[..]));
        assert!(contents[1][8..].chunks(4).any(|brand| brand == b"jph "));
        assert!(contents[3] == encode(&case, on(Backend::Cpu)));

        let (names, header) = boxes(contents[2]);
        assert_eq!(names, header_boxes);
        let fields = [0..4, 4..8, 8..10, 10..11, 11..12].map(|range| number(&header[0][range]));
        let [width, height] = case.size.map(|length| length as usize);
        assert_eq!(fields, [height, width, case.components.len(), depth, 7]);
        assert_eq!(*header.last().unwrap(), [1, 0, 0, 0, 0, 0, colours]);
        assert!(depth != 0xFF || header[1] == [4, 11, 7]);
        assert_eq!(inspect(&file).unwrap().container, ContainerKind::Jph);
        compare(&openjpeg::decode_bytes(&file, "jph").unwrap(), &case.original(), 0).unwrap();
    }
}

#[test]
fn a_jph_file_carries_the_icc_profile_and_names_its_alpha() {
    const PROFILE: &[u8] = b"Sixteen bytes...RGB XYZ, and then whatever the profile holds";
    let case = Case { pattern: Pattern::Noise, ..named("rgba8") };
    let file = as_jph(&case, |pixels| pixels.icc_profile(PROFILE).alpha(true));
    let (names, header) = boxes(boxes(&file).1[2]);
    assert_eq!(names, "ihdr,colr,cdef");
    assert!(matches!(header[1][0], 2 | 3) && header[1][3..] == *PROFILE);
    let definitions: Vec<_> = header[2].chunks(2).map(number).collect();
    assert_eq!(definitions, [4, 0, 0, 1, 1, 0, 2, 2, 0, 3, 3, 1, 0]);
    compare(&decode(&file), &case.original(), 0).unwrap();
}
