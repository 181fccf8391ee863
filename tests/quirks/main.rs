//! Files as real writers make them: what decodes, what is told of, and what is still refused.
#![cfg(feature = "cli")]

#[path = "../support/mod.rs"]
pub mod support;

mod codestreams;
mod colours;
mod cuts;
mod encoding;
mod wrappers;

use htscope::{Backend, Request, Source, Warning};
use openjpeg_sys::opj_cparameters_t;

use support::cases::named;
use support::command::Sandbox;
use support::pixels::Plane;
use support::{compare, decoder, openjpeg, planes};

const COD: u8 = 0x52;
const QCD: u8 = 0x5C;
const SOT: u8 = 0x90;
const SOP: u8 = 0x91;
const EOC: &[u8] = b"\xFF\xD9";

fn places(file: &[u8], marker: u8) -> Vec<usize> {
    (0..file.len()).filter(|&at| file[at..].starts_with(&[0xFF, marker])).collect()
}

fn inserted(file: &[u8], at: usize, bytes: &[u8]) -> Vec<u8> {
    [&file[..at], bytes, &file[at..]].concat()
}

fn set_tile_part_length(file: &mut [u8], sot: usize, length: usize) {
    file[sot + 6..sot + 10].copy_from_slice(&(length as u32).to_be_bytes());
}

/// A case as OpenJPEG codes it, with two levels, three layers and an SOP marker before each packet.
fn layered(name: &str, adjust: impl FnOnce(&mut opj_cparameters_t)) -> Vec<u8> {
    let sandbox = Sandbox::with(&[]);
    let with_layers = |parameters: &mut opj_cparameters_t| {
        (parameters.tcp_numlayers, parameters.csty) = (3, 2);
        parameters.tcp_rates[..3].copy_from_slice(&[12.0, 4.0, 0.0]);
        adjust(parameters);
    };
    let path = sandbox.path("coded.j2c");
    openjpeg::encode_with(&named(name).original(), 2, false, &[], with_layers, &path);
    sandbox.read("coded.j2c")
}

/// Tiles of 32², in a tile-part for each layer (`L`) or resolution (`R`).
fn in_tile_parts(parameters: &mut opj_cparameters_t, division: u8) {
    (parameters.tile_size_on, parameters.cp_tdx, parameters.cp_tdy) = (1, 32, 32);
    (parameters.tp_on, parameters.tp_flag) = (1, division as _);
}

/// There has to be one warning for each of `words`, and no other.
#[track_caller]
fn assert_warns(warnings: &[Warning], words: &[&str], what: &str) {
    let has = |(warning, words): (&Warning, &&str)| warning.to_string().contains(words);
    assert!(
        warnings.len() == words.len() && warnings.iter().zip(words).all(has),
        "{what}: {warnings:?} for {words:?}"
    );
}

/// From its bytes and from a `Source`, which has an index of its own.
#[track_caller]
fn assert_decodes(file: &[u8], expected: &[Plane], words: &[&str], what: &str) {
    let source = Source::new(file).unwrap_or_else(|why| panic!("{what}: {why}"));
    for image in decoder(Backend::Cpu).decode_batch([Request::new(file), Request::from(&source)]) {
        let image = image.unwrap_or_else(|why| panic!("{what}: {why}"));
        assert_eq!(compare(&planes(&image), expected, 0), Ok(()), "{what}");
        assert_warns(image.warnings(), words, what);
    }
}

fn refusal(file: &[u8]) -> htscope::Error {
    decoder(Backend::Cpu).decode(file).unwrap_err()
}
