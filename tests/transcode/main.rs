//! Transcoding: the samples stay the same in three decoders, and so does all that surrounds them.
#![cfg(feature = "cli")]

#[path = "../encode/openjph.rs"]
mod openjph;
#[path = "../support/mod.rs"]
pub mod support;

mod batches;
mod blocks;
mod containers;
mod corpus;

use htscope::{Backend, BlockCoder, Request, TranscodeOptions, Transcoded, inspect, transcode};

use support::pixels::Plane;
use support::{backends, compare, decoder, planes};

fn decoded(file: &[u8], frame: u32) -> Vec<Plane> {
    planes(&decoder(Backend::Cpu).decode(Request::new(file).frame(frame)).unwrap())
}

/// What the CPU makes of a file, once a GPU has given the same bytes or the same kind of error.
fn on_every_backend(file: &[u8], options: &TranscodeOptions) -> htscope::Result<Transcoded> {
    let on = |backend| transcode(file, &options.clone().backend(backend));
    let expected = on(Backend::Cpu);
    for backend in backends().into_iter().skip(1) {
        match (on(backend), &expected) {
            (Ok(actual), Ok(expected)) => assert!(actual == *expected, "{backend} differs"),
            (actual, expected) => {
                let kind = |error: &htscope::Error| error.kind();
                assert_eq!(actual.as_ref().err().map(kind), expected.as_ref().err().map(kind));
            }
        }
    }
    expected
}

/// The output, once it has shown itself to be HT with the same samples in every frame.
fn checked(file: &[u8], options: &TranscodeOptions) -> Result<Vec<u8>, String> {
    let output = on_every_backend(file, options).map_err(|error| error.to_string())?.bytes;
    let (before, after) = (inspect(file).unwrap(), inspect(&output).unwrap());
    assert_eq!((after.block_coder, after.frames), (BlockCoder::Ht, before.frames));
    for frame in 0..before.frames {
        compare(&decoded(&output, frame), &decoded(file, frame), 0)?;
    }
    Ok(output)
}

fn position(file: &[u8], bytes: &[u8]) -> Option<usize> {
    file.windows(bytes.len()).position(|window| window == bytes)
}

/// Ccap15 of the first codestream, whose Rsiz has to point to it.
fn ht_capabilities(file: &[u8]) -> u16 {
    let start = position(file, b"\xFF\x4F\xFF\x51").unwrap();
    assert_eq!(file[start + 6..][..2], [0x40, 0]);
    let cap = start + position(&file[start..], b"\xFF\x50\0\x08\0\x02\0\0").unwrap();
    u16::from_be_bytes([file[cap + 8], file[cap + 9]])
}
