//! Parts of an image: that they equal the whole's, and that the rest of the file is left unread.

use htscope::{Backend, Decoder, DecoderOptions, Request, Source, inspect};
use openjpeg_sys::{PROG_ORDER, opj_cparameters_t};

use crate::support::cases::{ht_cases, named, part1_cases};
use crate::support::command::Sandbox;
use crate::support::pixels::{Plane, Random};
use crate::support::{backends, compare, decoder, openjpeg, planes, read, sweeps};

/// The part of a whole image's planes that a region covers.
fn crop(file: &[u8], whole: &[Plane], [x, y, width, height]: [u32; 4], reduce: u8) -> Vec<Plane> {
    let info = inspect(file).unwrap();
    let cropped = whole.iter().zip(&info.components).map(|(plane, component)| {
        let index = |point: [u32; 2]| {
            [0, 1].map(|axis| {
                let (origin, step) =
                    (info.origin[axis], u32::from(component.subsampling[axis]) << reduce);
                (origin + point[axis]).div_ceil(step) - origin.div_ceil(step)
            })
        };
        let (start, end) = (index([x, y]), index([x + width, y + height]));
        plane.crop(start, [end[0] - start[0], end[1] - start[1]])
    });
    cropped.collect()
}

/// Asks for random parts in one batch, of the file and of a source that is kept.
fn check_random_parts(decoder: &mut Decoder, file: &[u8], random: &mut Random, what: &str) {
    let (info, source) = (inspect(file).unwrap(), Source::new(file).unwrap());
    let fits = |reduce: &u8| 1 << reduce <= info.width.min(info.height);
    for reduce in (0..=info.levels.min(3)).filter(fits).rev() {
        let layers = 1 + random.below(info.layers.into()) as u16;
        let whole =
            planes(&decoder.decode(Request::new(file).reduce(reduce).layers(layers)).unwrap());
        let regions = [(); 4].map(|()| {
            let [(x, width), (y, height)] = [info.width, info.height].map(|full| {
                let least = 1 << reduce;
                let size = least + random.below(full - least + 1) / (1 + random.below(6));
                (random.below(full - size + 1), size)
            });
            [x, y, width, height]
        });
        for request in [Request::new(file), Request::from(&source)] {
            let request = request.reduce(reduce).layers(layers);
            let images =
                decoder.decode_batch(regions.map(|[x, y, w, h]| request.region(x, y, w, h)));
            for (image, region) in images.into_iter().zip(regions) {
                let expected = crop(file, &whole, region, reduce);
                let checked = image
                    .map_err(|why| why.to_string())
                    .and_then(|it| compare(&planes(&it), &expected, 0));
                assert_eq!(checked, Ok(()), "{what}: {region:?}, reduce {reduce}, {layers} layers");
            }
        }
    }
    assert!(decoder.decode(&source) == decoder.decode(file), "{what}");
}

/// The 256×256 picture as OpenJPEG codes it, with TLM and PLT markers.
fn with_length_markers(lossy: bool, adjust: impl FnOnce(&mut opj_cparameters_t)) -> Vec<u8> {
    let (sandbox, original) = (Sandbox::with(&[]), named("rgb8-lossless").original());
    let options = [c"PLT=YES", c"TLM=YES"];
    openjpeg::encode_with(&original, 3, lossy, &options, adjust, &sandbox.path("coded.j2c"));
    sandbox.read("coded.j2c")
}

fn set_precincts(parameters: &mut opj_cparameters_t, size: [i32; 2]) {
    (parameters.csty, parameters.res_spec) = (parameters.csty | 1, 1);
    [parameters.prcw_init[0], parameters.prch_init[0]] = size;
}

fn set_tiles(parameters: &mut opj_cparameters_t, size: [i32; 2]) {
    parameters.tile_size_on = 1;
    [parameters.cp_tdx, parameters.cp_tdy] = size;
}

#[test]
fn a_region_is_a_crop_of_the_whole() {
    for backend in backends() {
        let (mut decoder, mut random) = (decoder(backend), Random(1));
        let has_geometry = |name: &str| !name.starts_with("grey") && !name.contains("rgb1");
        let classic = part1_cases();
        let cases = ht_cases().into_iter().filter(|case| has_geometry(&case.name)).chain(classic);
        for case in sweeps::sampled(cases, if backend == Backend::Cpu { 1 } else { 4 }) {
            check_random_parts(&mut decoder, &read(&case), &mut random, &case.name);
        }
    }
}

#[test]
fn so_it_is_in_random_layouts_with_length_markers() {
    use PROG_ORDER::{OPJ_CPRL, OPJ_LRCP, OPJ_PCRL, OPJ_RLCP, OPJ_RPCL};
    let mut decoder = decoder(Backend::Cpu);
    for seed in 0..20 {
        let random = &mut Random(seed);
        let file = with_length_markers(seed % 2 == 1, |parameters| {
            parameters.prog_order =
                [OPJ_LRCP, OPJ_RLCP, OPJ_RPCL, OPJ_PCRL, OPJ_CPRL][seed as usize % 5];
            // SOP and EPH markers.
            parameters.csty = 2 * random.below(4) as i32;
            set_precincts(parameters, [(); 2].map(|()| 64 << random.below(2)));
            if random.below(3) > 0 {
                set_tiles(parameters, [(); 2].map(|()| 50 + random.below(150) as i32));
                (parameters.tp_on, parameters.tp_flag) = ((seed % 5 < 3).into(), b'R' as _);
            }
        });
        check_random_parts(&mut decoder, &file, random, &format!("seed {seed}"));
    }
}

#[test]
fn length_markers_let_a_region_skip_the_rest() {
    let untiled = with_length_markers(false, |parameters| set_precincts(parameters, [32, 32]));
    let tiled = with_length_markers(false, |parameters| set_tiles(parameters, [64, 64]));
    let after =
        |file: &[u8], marker: u8| file.windows(2).position(|it| it == [0xFF, marker]).unwrap();
    let corner = |file| Request::new(file).region(240, 240, 16, 16);
    let (mut first_packet_lost, mut first_tiles_lost) = (untiled.clone(), tiled.clone());
    first_packet_lost[after(&untiled, 0x93) + 2..][..8].fill(0xFF);
    first_tiles_lost[after(&tiled, 0x90) + 2..tiled.len() / 2].fill(0xFF);
    for (intact, damaged) in [(&untiled, &first_packet_lost), (&tiled, &first_tiles_lost)] {
        let mut decoder = decoder(Backend::Cpu);
        assert!(decoder.decode(damaged).is_err());
        assert!(
            decoder.decode(corner(damaged)).unwrap() == decoder.decode(corner(intact)).unwrap()
        );
    }
}

#[test]
fn wrong_length_markers_are_not_believed() {
    let file = with_length_markers(false, |parameters| {
        set_precincts(parameters, [32, 32]);
        set_tiles(parameters, [128, 128]);
    });
    let entries = |marker: u8| 6 + file.windows(2).position(|it| it == [0xFF, marker]).unwrap();
    let (tlm, plt) = (entries(0x55), entries(0x58));
    let (mut swapped_tiles, mut shifted_packets, mut longer_packet) =
        (file.clone(), file.clone(), file.clone());
    // An entry is a byte for the tile and four for the length.
    swapped_tiles.swap(tlm, tlm + 5);
    // The first packet is a byte shorter, and the second a byte longer.
    shifted_packets[plt - 1] -= 1;
    shifted_packets[plt] += 1;
    longer_packet[plt] += 1;
    for (seed, wrong) in (0..).zip([swapped_tiles, shifted_packets, longer_packet]) {
        let mut decoder = decoder(Backend::Cpu);
        let corner = |file| Request::new(file).region(0, 0, 16, 16);
        assert!(decoder.decode(corner(&wrong)).unwrap() == decoder.decode(corner(&file)).unwrap());
        check_random_parts(&mut decoder, &wrong, &mut Random(seed), "wrong lengths");
    }
}

#[test]
fn a_source_reads_no_header_twice() {
    /// Gives its second bytes once it is told to.
    struct Fading<'a>(&'a std::cell::Cell<bool>, Vec<u8>, Vec<u8>);
    impl AsRef<[u8]> for Fading<'_> {
        fn as_ref(&self) -> &[u8] {
            if self.0.get() { &self.2 } else { &self.1 }
        }
    }
    let (file, faded) = (read(&named("tiles")), std::cell::Cell::new(false));
    // All headers up to the first packet's are wiped out, which a second reading could not miss.
    let mut wiped = file.clone();
    wiped[..file.windows(2).position(|it| it == [0xFF, 0x93]).unwrap() + 3].fill(0);
    let source = Source::new(Fading(&faded, file, wiped)).unwrap();
    let mut decoder = decoder(Backend::Cpu);
    let whole = planes(&decoder.decode(&source).unwrap());
    faded.set(true);
    let part = planes(&decoder.decode(Request::from(&source).region(3, 4, 50, 30)).unwrap());
    assert!(part[0] == whole[0].crop([3, 4], [50, 30]));
}

#[test]
fn a_part_costs_only_its_own_blocks_and_bytes() {
    let file = read(&named("blocks-4x4"));
    for backend in backends() {
        let mut decoder =
            Decoder::new(DecoderOptions::default().backend(backend).profile(true)).unwrap();
        let mut cost = |request: Request| {
            decoder.decode(request).unwrap();
            decoder.report().map(|report| (report.block_count, report.payload_bytes)).unwrap()
        };
        let whole = cost(Request::new(&file));
        for part in
            [Request::new(&file).region(18, 18, 4, 4), Request::new(&file).reduce(1)].map(cost)
        {
            assert!(part.0 * 3 < whole.0 && part.1 * 2 < whole.1, "{part:?} of {whole:?}");
        }
    }
}

/// Large enough for threads to work on several strips at once, whose rows share the same rings.
#[test]
fn threads_that_share_a_tall_image_give_its_pixels() {
    const WIDTH: u32 = 4096;
    const HEIGHT: u32 = 2600;
    let sample = |at: u32| (at % WIDTH / 9 + at / WIDTH + at.wrapping_mul(at) % 251 / 64) as u8;
    let pixels = Vec::from_iter((0..WIDTH * HEIGHT).map(sample));
    let format = htscope::PixelFormat::new(WIDTH, HEIGHT, 1, 8, false, htscope::Layout::Planar);
    for [width, height] in [[64, 64], [8, 512]] {
        let options = htscope::EncoderOptions::default().backend(Backend::Cpu);
        let mut encoder = htscope::Encoder::new(options.block_size(width, height)).unwrap();
        let file = encoder.encode(htscope::Pixels::new(format.clone(), &pixels).unwrap()).unwrap();
        for (threads, top) in [(2, 0), (7, 0), (2, 121), (7, 1001)] {
            let options = DecoderOptions::default().backend(Backend::Cpu).threads(threads);
            let region = Request::new(&file).region(0, top, WIDTH, HEIGHT - top);
            let image = Decoder::new(options).unwrap().decode(region).unwrap();
            assert!(image.as_bytes() == &pixels[(top * WIDTH) as usize..], "{threads} from {top}");
        }
    }
}
