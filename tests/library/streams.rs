//! Submitting and receiving, and cancellation. These run on a real GPU too.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use htscope::{
    Backend, Cancellation, Decoder, DecoderOptions, Encoder, EncoderOptions, ErrorKind, Image,
    Layout, OwnedRequest, PixelFormat, Pixels, Rate, Request, Source, TranscodeOptions, Transcoder,
};

use crate::support::cases::named;
use crate::support::{backends, decoder, has_cuda, read};

const VARIED: [&str; 5] =
    ["size-17x15", "grey16-signed", "rgb8-tile64", "size-17x15-lossy", "yuv420"];

/// A file that counts how often it is looked at. The clones of the counter show how many are alive.
struct Counted(Vec<u8>, Arc<AtomicUsize>);

impl AsRef<[u8]> for Counted {
    fn as_ref(&self) -> &[u8] {
        self.1.fetch_add(1, SeqCst);
        &self.0
    }
}

fn files() -> Vec<Vec<u8>> {
    VARIED.iter().map(|name| read(&named(name))).collect()
}

fn images() -> Vec<Image> {
    decoder(Backend::Cpu).decode_batch(&files()).into_iter().map(Result::unwrap).collect()
}

fn settings() -> impl Iterator<Item = (Backend, usize)> {
    backends().into_iter().flat_map(|backend| [(backend, 1), (backend, 4)])
}

#[test]
fn batches_come_back_in_order_and_each_image_fails_alone() {
    let (mut files, images) = (files(), images());
    files.push(b"not an image".to_vec());
    for (backend, threads) in settings() {
        let options = DecoderOptions::default().backend(backend).threads(threads).profile(true);
        let (mut stream, mut received) = (Decoder::new(options).unwrap().stream(3), Vec::new());
        let batch = |number: usize| (number..2 * number).map(|index| index % files.len());
        for number in 0..7 {
            received.extend(stream.submit(batch(number).map(|index| files[index].clone())));
            assert_eq!(
                (stream.pending(), received.len()),
                (3.min(number + 1), number.saturating_sub(2))
            );
        }
        received.extend(std::iter::from_fn(|| stream.receive()));
        assert_eq!(received.len(), 7);
        for (number, done) in received.into_iter().enumerate() {
            let right = Vec::from_iter(batch(number).map(|index| images.get(index)));
            assert!(done.results.iter().map(|it| it.as_ref().ok()).eq(right.iter().copied()));
            let decoded = right.iter().flatten().count() as u64;
            assert_eq!(done.report.map_or(0, |report| report.image_count), decoded);
        }
    }
}

#[test]
fn a_stream_takes_parts_of_a_shared_source_and_leaves_them_on_the_device() {
    if !has_cuda() {
        return;
    }
    let source = Arc::new(Source::new(read(&named("rgb8-tile64"))).unwrap());
    for backend in backends() {
        let mut stream = decoder(backend).stream_to_device(2);
        let part = |x| OwnedRequest::from(source.clone()).region(x, 8, 40, 30).reduce(1);
        assert!(stream.submit([part(0), part(20)]).is_none());
        for (image, x) in stream.receive().unwrap().results.into_iter().zip([0, 20]) {
            let right = decoder(Backend::Cpu)
                .decode(Request::from(&*source).region(x, 8, 40, 30).reduce(1));
            assert!(image.unwrap().to_host() == right);
        }
    }
}

#[test]
fn the_work_goes_on_while_the_caller_is_away_and_inputs_are_let_go() {
    for backend in backends() {
        let decoder = Decoder::new(DecoderOptions::default().backend(backend).threads(2)).unwrap();
        let (mut stream, looks) = (decoder.stream(2), Arc::new(AtomicUsize::new(0)));
        let file = || [OwnedRequest::new(Counted(read(&named("size-17x15")), looks.clone()))];
        assert!(stream.submit(file()).is_none());
        let was_looked_at = (0..3000).any(|_| {
            std::thread::sleep(Duration::from_millis(10));
            looks.load(SeqCst) > 0
        });
        assert!(was_looked_at);
        for _ in 0..50 {
            drop(stream.submit(file()));
            assert!(Arc::strong_count(&looks) <= 1 + 2);
        }
        drop(stream);
        assert_eq!(Arc::strong_count(&looks), 1);
    }
}

#[test]
fn a_decoder_serves_its_streams_and_blocking_calls_in_turns() {
    let (files, images) = (files(), images());
    for (backend, threads) in settings() {
        let mut decoder =
            Decoder::new(DecoderOptions::default().backend(backend).threads(threads)).unwrap();
        let mut streams = [decoder.stream(20), decoder.stream(20)];
        for stream in &mut streams {
            (0..10).for_each(|_| assert!(stream.submit([files[0].clone()]).is_none()));
            assert!(stream.receive().is_some());
        }
        assert!(decoder.decode(&files[1]).unwrap() == images[1]);
        drop(decoder);
        for mut stream in streams {
            let rest =
                Vec::from_iter(std::iter::from_fn(|| stream.receive()).flat_map(|it| it.results));
            assert!(rest == vec![Ok(images[0].clone()); 9]);
        }
    }
}

#[test]
fn an_encoding_stream_gives_the_bytes_of_the_blocking_call() {
    let images = images();
    for ((backend, threads), rate) in
        settings().zip([Rate::Lossless, Rate::BitsPerPixel(12.0)].iter().cycle())
    {
        let options = EncoderOptions::default().backend(backend).threads(threads).rate(*rate);
        let mut encoder = Encoder::new(options).unwrap();
        let (mut stream, mut files) = (encoder.stream(2), Vec::new());
        for image in &images {
            let bytes = Pixels::owning(image.format().clone(), image.as_bytes().to_vec()).unwrap();
            files.extend(
                stream.submit([image.clone().into(), bytes]).into_iter().flat_map(|it| it.results),
            );
        }
        files.extend(std::iter::from_fn(|| stream.receive()).flat_map(|it| it.results));
        assert_eq!(files.len(), 2 * images.len());
        for (pair, image) in files.chunks(2).zip(&images) {
            let right = encoder.encode(image).unwrap();
            assert!(pair.iter().all(|file| file.as_ref().unwrap()[..] == right[..]));
        }
    }
}

#[test]
fn cancelling_a_stream_ends_its_pending_batches_only() {
    let (files, images) = (files(), images());
    for backend in backends() {
        // With one thread, nothing has run before the first `receive`.
        let mut stream =
            Decoder::new(DecoderOptions::default().backend(backend).threads(1)).unwrap().stream(4);
        assert!(stream.submit(files.clone()).is_none());
        stream.cancel();
        assert!(stream.submit(files.clone()).is_none());
        let kinds = stream.receive().unwrap().results.into_iter().map(|it| it.unwrap_err().kind());
        assert_eq!(Vec::from_iter(kinds), [ErrorKind::Cancelled; VARIED.len()]);
        assert!(Result::from_iter(stream.receive().unwrap().results) == Ok(images.clone()));
    }
}

#[test]
fn a_check_can_end_a_call_in_the_middle_of_one_image() {
    let format = PixelFormat::new(3000, 3000, 1, 16, false, Layout::Planar);
    let noise = Vec::from_iter((0..format.byte_len()).map(|at| (at.wrapping_mul(at) >> 9) as u8));
    let pixels = Pixels::new(format, &noise).unwrap();
    let soon = || Some(Cancellation::when(|| true));
    let mut encoder =
        Encoder::new(EncoderOptions::default().backend(Backend::Cpu).threads(1)).unwrap();
    let file = encoder.encode(&pixels).unwrap();
    encoder.set_cancellation(soon());
    assert_eq!(encoder.encode(&pixels).unwrap_err().kind(), ErrorKind::Cancelled);

    let options = TranscodeOptions::default().backend(Backend::Cpu).threads(1);
    let mut transcoder = Transcoder::new(options).unwrap();
    transcoder.set_cancellation(soon());
    assert_eq!(transcoder.transcode(&file).unwrap_err().kind(), ErrorKind::Cancelled);

    let mut decoder =
        Decoder::new(DecoderOptions::default().backend(Backend::Cpu).threads(1)).unwrap();
    decoder.set_cancellation(soon());
    assert_eq!(decoder.decode(&file).unwrap_err().kind(), ErrorKind::Cancelled);
    decoder.set_cancellation(Some(Cancellation::when(|| panic!("a faulty check"))));
    assert_eq!(decoder.decode(&file).unwrap_err().kind(), ErrorKind::Cancelled);
    decoder.set_cancellation(None);
    assert!(decoder.decode(&file).unwrap().as_bytes() == noise);
}

#[test]
fn an_image_carries_its_own_loss() {
    let file = read(&named("rgb8-tile64"));
    for backend in backends() {
        let decoder = Decoder::new(DecoderOptions::default().backend(backend).allow_partial(true));
        let mut stream = decoder.unwrap().stream(1);
        assert!(stream.submit([file.clone(), file[..file.len() / 2].to_vec()]).is_none());
        let images = Result::<Vec<_>, _>::from_iter(stream.receive().unwrap().results).unwrap();
        let losses = images.iter().map(|it| it.loss().map(|loss| (loss.image, loss.cause.kind())));
        assert_eq!(Vec::from_iter(losses), [None, Some((1, ErrorKind::Truncated))]);
    }
}
