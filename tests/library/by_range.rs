//! Files that are read by range: that they decode as their bytes do, from few and small reads.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Mutex};

use htscope::{
    Backend, ByRange, Decoder, DecoderOptions, Encoder, EncoderOptions, ErrorKind, Layout,
    PixelFormat, Pixels, Presentation, ReadRanges, Request, Source, inspect,
};

use crate::support::cases::named;
use crate::support::dicom::{Dicom, Table};
use crate::support::mutation::mutated;
use crate::support::pixels::Random;
use crate::support::{backends, decoder, read, sweeps, testdata_folder};

#[derive(Debug, Default, Clone, Copy)]
struct Tally {
    calls: usize,
    ranges: usize,
    bytes: usize,
    /// The number of a call that fails.
    failing_call: Option<usize>,
}

/// A file in memory that counts what is read of it.
#[derive(Clone)]
struct Counted(Arc<Vec<u8>>, Arc<Mutex<Tally>>);

impl Counted {
    fn new(file: &[u8]) -> Self {
        Self(Arc::new(file.to_vec()), Arc::default())
    }

    fn open(&self) -> htscope::Result<Source<ByRange>> {
        Source::new(ByRange::new(self.clone())?)
    }

    fn tally(&self) -> Tally {
        *self.1.lock().unwrap()
    }
}

impl ReadRanges for Counted {
    fn length(&self) -> io::Result<u64> {
        Ok(self.0.len() as u64)
    }

    fn read_range(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.read_ranges(&mut [(offset, buffer)])
    }

    fn read_ranges(&self, ranges: &mut [(u64, &mut [u8])]) -> io::Result<()> {
        let mut tally = self.1.lock().unwrap();
        tally.calls += 1;
        if tally.failing_call == Some(tally.calls) {
            return Err(io::Error::other("the disk is away"));
        }
        let mut end = 0;
        for (offset, buffer) in ranges {
            let start = *offset as usize;
            assert!(start >= end && !buffer.is_empty(), "ranges are in order, and apart");
            end = start + buffer.len();
            buffer.copy_from_slice(&self.0[start..end]);
            (tally.ranges, tally.bytes) = (tally.ranges + 1, tally.bytes + buffer.len());
        }
        Ok(())
    }
}

/// 1024×1024 samples of noise, which code to about a megabyte.
fn large_file(options: EncoderOptions) -> Vec<u8> {
    let mut random = Random(1);
    let samples = Vec::from_iter((0..1 << 20).map(|_| random.below(256) as u8));
    let format = PixelFormat::new(1024, 1024, 1, 8, false, Layout::Planar);
    let mut encoder = Encoder::new(options.backend(Backend::Cpu)).unwrap();
    encoder.encode(Pixels::new(format, &samples).unwrap()).unwrap().to_vec()
}

fn parts(whole: Request) -> [Request; 4] {
    [whole.region(1, 1, 9, 7), whole.reduce(1), whole.layers(1), whole]
}

/// A strict decoder and one that allows partial images, on each backend.
fn decoders() -> Vec<Decoder> {
    let both = |backend| {
        let options = DecoderOptions::default().backend(backend).max_memory(64 << 20);
        [false, true].map(|partial| Decoder::new(options.clone().allow_partial(partial)).unwrap())
    };
    backends().into_iter().flat_map(both).collect()
}

fn assert_decodes_as_its_bytes(file: &[u8], decoders: &mut [Decoder], what: &str) {
    let (by_range, in_memory) = match (Counted::new(file).open(), Source::new(file)) {
        (Ok(by_range), Ok(in_memory)) => (by_range, in_memory),
        (by_range, in_memory) => return assert_eq!(by_range.err(), in_memory.err(), "{what}"),
    };
    assert_eq!(by_range.info(), inspect(file), "{what}");
    assert_eq!(by_range.presentation(0), Presentation::of(file), "{what}");
    assert_eq!(by_range.has_plt(), in_memory.has_plt(), "{what}");
    assert_eq!(by_range.frames(), in_memory.frames(), "{what}");
    for decoder in decoders {
        let frames = 0..by_range.frames().min(3);
        let mut outcome = |whole: Request| {
            // One at a time, since what a source has read before decides which damage it knows of.
            let requests = frames.clone().flat_map(|frame| parts(whole.frame(frame)));
            Vec::from_iter(requests.map(|it| (decoder.decode(it), decoder.losses().to_vec())))
        };
        for (actual, expected) in
            outcome((&by_range).into()).iter().zip(outcome((&in_memory).into()))
        {
            assert_eq!(actual.0.as_ref().err(), expected.0.as_ref().err(), "{what}");
            assert_eq!(actual.1, expected.1, "{what}");
            assert!(actual.0 == expected.0, "{what}: the pixels differ");
        }
    }
}

/// Checks a file, and copies of it that are cut short, damaged or never filled in.
fn check_with_damage(file: &[u8], copies: u64, decoders: &mut [Decoder], name: &str) {
    assert_decodes_as_its_bytes(file, decoders, name);
    for seed in 0..copies {
        let mut random = Random(seed + file.len() as u64);
        let cut = random.below(file.len() as u32) as usize;
        let unfilled = [&file[..cut], &vec![0; file.len() - cut]].concat();
        let damaged = mutated(file, &mut random);
        for (copy, how) in [(&file[..cut], "cut"), (&unfilled, "unfilled"), (&damaged, "damaged")] {
            assert_decodes_as_its_bytes(copy, decoders, &format!("{name}, {how} with seed {seed}"));
        }
    }
}

#[test]
fn every_test_file_gives_the_pixels_and_errors_of_its_bytes() {
    let paths = testdata_folder().read_dir().unwrap().map(|entry| entry.unwrap().path());
    let files: BTreeMap<_, _> =
        paths.filter_map(|path| std::fs::read(&path).ok().map(|file| (path, file))).collect();
    let images = files.values().filter(|file| inspect(file).is_ok()).count();
    assert!(images > 100, "only {images} files were found");
    let mut decoders = decoders();
    for (path, file) in sweeps::sampled(files, 9) {
        check_with_damage(&file, 2, &mut decoders, &path.display().to_string());
    }
}

/// Short fragments also put the end of a read inside every kind of header.
#[test]
fn dicom_frames_do_too_however_they_are_laid_out() {
    let frames = ["tile-parts", "rgb8-boxed", "precincts"].map(|name| read(&named(name)));
    let mut decoders = decoders();
    let tables = [Table::None, Table::Basic, Table::Extended, Table::Wrong];
    let layouts = [1 << 20, 500, 16].map(|bytes| tables.map(|table| (table, bytes)));
    for (table, fragment_bytes) in sweeps::sampled(layouts.concat(), 3) {
        let series = Dicom::new(&frames).described("RGB", 8, false);
        let file = Dicom { table, fragment_bytes, ..series }.bytes();
        let copies = if sweeps::are_whole() { 3 } else { 1 };
        check_with_damage(&file, copies, &mut decoders, &format!("{table:?}, {fragment_bytes}"));
    }
}

/// The bytes that a backend is given start in the middle of the file, and have gaps.
#[test]
fn a_faulty_block_is_blamed_at_its_offset_in_the_file() {
    let mut file = large_file(EncoderOptions::default().tile_size(256, 256).tlm(true));
    // The last block ends just before EOC, with the length of its MEL and VLC bits.
    let end = file.len() - 2;
    file[end - 1] = 0xFF;
    let source = Counted::new(&file).open().unwrap();
    for mut decoder in decoders() {
        let mut fault = |whole: Request| match decoder.decode(whole.region(1000, 0, 24, 1024)) {
            Ok(_) => decoder.losses()[0].cause.clone(),
            Err(error) => error,
        };
        let error = fault((&source).into());
        assert_eq!(error, fault(Request::new(&file)));
        assert!(error.offset().is_some_and(|at| at as usize > end - 8192), "{error}");
    }
}

/// What opening `file` and decoding a part of it reads.
fn cost(file: &[u8], part: impl Fn(Request) -> Request) -> Tally {
    let (counted, mut decoder) = (Counted::new(file), decoder(Backend::Cpu));
    let image = decoder.decode(part(Request::from(&counted.open().unwrap()))).unwrap();
    assert!(image == decoder.decode(part(Request::new(file))).unwrap());
    counted.tally()
}

#[track_caller]
fn assert_cheap(tally: Tally, file: &[u8], percent: usize, calls: usize, ranges: usize) {
    let is_small = tally.bytes * 100 <= file.len() * percent;
    assert!(
        is_small && tally.calls <= calls && tally.ranges <= ranges,
        "{tally:?} of {}",
        file.len()
    );
}

#[test]
fn a_region_reads_its_own_tiles_or_precincts() {
    let tiled = large_file(EncoderOptions::default().tile_size(128, 128).tlm(true));
    assert_cheap(cost(&tiled, |whole| whole.region(530, 530, 64, 64)), &tiled, 4, 5, 5);
    let options = EncoderOptions::default().precincts(&[[64, 64]]).block_size(32, 32).plt(true);
    let listed = large_file(options);
    assert_cheap(cost(&listed, |whole| whole.region(530, 530, 32, 32)), &listed, 8, 5, 8);
}

#[test]
fn a_lower_resolution_reads_the_start_of_the_file() {
    for options in [EncoderOptions::default(), EncoderOptions::default().precincts(&[[64, 64]])] {
        let file = large_file(options);
        assert_cheap(cost(&file, |whole| whole.reduce(3)), &file, 4, 4, 4);
    }
}

#[test]
fn a_whole_image_is_read_once() {
    for options in [EncoderOptions::default(), EncoderOptions::default().tile_size(64, 64)] {
        let file = large_file(options);
        assert_cheap(cost(&file, |whole| whole), &file, 100, 10, 10);
    }
}

#[test]
fn a_frame_and_the_headers_are_read_without_the_rest() {
    let series = Dicom::new(&vec![read(&named("noise-grey16")); 100]);
    for table in [Table::Basic, Table::Extended] {
        let file = Dicom { table, ..series.clone() }.bytes();
        assert_cheap(cost(&file, |whole| whole.frame(60)), &file, 3, 8, 8);
    }
    let file = large_file(EncoderOptions::default());
    let counted = Counted::new(&file);
    assert_eq!(counted.open().unwrap().info(), inspect(&file));
    assert_cheap(counted.tally(), &file, 1, 1, 1);
}

#[test]
fn the_bytes_that_are_read_count_against_the_memory_budget() {
    let file = large_file(EncoderOptions::default());
    let options = DecoderOptions::default().backend(Backend::Cpu).max_memory(3 << 19);
    let mut decoder = Decoder::new(options).unwrap();
    decoder.decode(&file).unwrap();
    let refusal = decoder.decode(&Counted::new(&file).open().unwrap()).unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::Limit);
}

/// Fails each read in turn. It must not pass for damage, nor be remembered by the source.
#[test]
fn a_failed_read_fails_its_own_image_once() {
    let small = read(&named("grey8"));
    let options = EncoderOptions::default;
    let files = [
        // These packet headers are longer than a read.
        large_file(options().block_size(4, 4)),
        large_file(options().tile_size(512, 512)),
        large_file(options().tile_size(512, 512).precincts(&[[64, 64]]).tlm(true).plt(true)),
    ];
    let dicom = [Table::Basic, Table::None]
        .map(|table| Dicom { table, ..Dicom::new(&[small.clone(), files[1].clone()]) }.bytes());
    let options = DecoderOptions::default().backend(Backend::Cpu).threads(1);
    let mut decoder = Decoder::new(options.allow_partial(true)).unwrap();
    for (file, frame) in files.iter().map(|file| (file, 0)).chain(dicom.iter().map(|it| (it, 1))) {
        fn part(whole: Request, frame: u32) -> Request {
            whole.frame(frame).region(500, 500, 40, 40)
        }
        let expected = decoder.decode(part(Request::new(file), frame)).unwrap();
        for failing_call in 1..=cost(file, |whole| part(whole, frame)).calls {
            let counted = Counted::new(file);
            counted.1.lock().unwrap().failing_call = Some(failing_call);
            let error = counted.open().map_or_else(
                |error| error,
                |source| {
                    let request = part(Request::from(&source), frame);
                    let mut images = decoder.decode_batch([Request::new(&small), request]);
                    assert!(images[0].is_ok() && decoder.losses().is_empty());
                    assert!(decoder.decode(request).unwrap() == expected);
                    images.remove(1).unwrap_err()
                },
            );
            assert_eq!(error.kind(), ErrorKind::Io, "{error}");
            assert!(error.to_string().contains("the disk is away"), "{error}");
        }
    }
}

#[test]
fn a_file_on_disk_that_is_shortened_gives_an_io_error() {
    let (bytes, folder) = (large_file(EncoderOptions::default()), tempfile::tempdir().unwrap());
    let path = folder.path().join("large.j2c");
    std::fs::write(&path, &bytes).unwrap();
    let open = || Source::new(ByRange::new(std::fs::File::open(&path).unwrap()).unwrap()).unwrap();
    let mut decoder = decoder(Backend::Cpu);
    assert!(decoder.decode(&open()).unwrap() == decoder.decode(&bytes).unwrap());
    let source = open();
    std::fs::write(&path, &bytes[..bytes.len() - 1]).unwrap();
    assert_eq!(decoder.decode(&source).unwrap_err().kind(), ErrorKind::Io);
}
