//! Checks that several threads give the same results as one. `scripts/check-races` runs these tests
//! under ThreadSanitizer.

use crate::{
    Backend, Decoder, DecoderOptions, Encoder, EncoderOptions, Image, Layout, PixelFormat, Rate,
};

const THREADS: usize = 3;

fn picture(width: u32, height: u32) -> Image {
    let mut image =
        Image::new(PixelFormat::new(width, height, 3, 8, false, Layout::Planar)).unwrap();
    for (index, sample) in image.as_bytes_mut().iter_mut().enumerate() {
        *sample = (index / 4099 + index % 251 / 16) as u8;
    }
    image
}

fn encoder(threads: usize, rate: Rate) -> Encoder {
    Encoder::new(EncoderOptions::default().backend(Backend::Cpu).threads(threads).rate(rate))
        .unwrap()
}

fn decoder() -> Decoder {
    let options = DecoderOptions::default().backend(Backend::Cpu).layout(Layout::Planar);
    Decoder::new(options.threads(THREADS)).unwrap()
}

/// Three threads take strips of 512 rows at this width. The ring buffers hold three strips and the
/// image has six, so rows are reused while earlier strips are still being read.
#[test]
fn threads_share_the_strips_of_one_large_tile() {
    let image = picture(1024, 3000);
    let file = encoder(THREADS, Rate::Lossless).encode(&image).unwrap().to_vec();
    assert!(decoder().decode(&file).unwrap() == image);

    // With little room beside the pixels, they take one strip at a time.
    let options = DecoderOptions::default().backend(Backend::Cpu).threads(THREADS);
    let mut frugal = Decoder::new(options.max_memory(image.format().byte_len() * 3 / 2)).unwrap();
    assert!(frugal.decode(&file).unwrap() == image);
}

/// Four threads decode two of these images as two teams, three images as one team, and four images with
/// one thread each.
#[test]
fn teams_of_threads_take_equal_images_side_by_side() {
    let image = picture(400, 300);
    let file = encoder(1, Rate::Lossless).encode(&image).unwrap().to_vec();
    let options = DecoderOptions::default().backend(Backend::Cpu).layout(Layout::Planar);
    let mut decoder = Decoder::new(options.threads(4)).unwrap();
    for count in 2..=4 {
        let decoded = decoder.decode_batch(vec![&file; count]);
        assert_eq!(decoded.into_iter().filter(|it| *it.as_ref().unwrap() == image).count(), count);
    }
}

#[test]
fn threads_meet_a_size_target_with_the_same_bytes_as_one() {
    let image = picture(700, 500);
    let encode =
        |threads| encoder(threads, Rate::BitsPerPixel(0.2)).encode(&image).unwrap().to_vec();
    assert!(encode(THREADS) == encode(1));
}

/// The headers of large packets are written by several threads, with small packets in between.
#[test]
fn threads_write_the_packet_headers_of_thousands_of_blocks_as_one_does() {
    let image = picture(300, 200);
    let options = EncoderOptions::default().backend(Backend::Cpu).block_size(4, 4).plt(true);
    for options in [options.clone(), options.precincts(&[[64, 64]])] {
        let encode = |threads| {
            Encoder::new(options.clone().threads(threads)).unwrap().encode(&image).unwrap().to_vec()
        };
        assert!(encode(THREADS) == encode(1));
    }
}

#[test]
fn codecs_on_several_threads_run_batches_at_once() {
    let round_trip = |width| {
        let images: Vec<_> = (0..6).map(|index| picture(width, 100 + index)).collect();
        let files = encoder(THREADS, Rate::Lossless).encode_batch(&images);
        let files: Vec<_> = files.into_iter().map(|file| file.unwrap().to_vec()).collect();
        let decoded = decoder().decode_batch(&files);
        assert!(decoded.into_iter().map(Result::unwrap).eq(images));
    };
    std::thread::scope(|scope| {
        for width in [150, 200] {
            scope.spawn(move || round_trip(width));
        }
    });
}
