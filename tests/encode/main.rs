//! The encoder: its files against two other decoders, its markers, its rates and its command.
#![cfg(feature = "cli")]

#[path = "../support/mod.rs"]
pub mod support;

mod command;
mod deep;
mod depths;
mod input;
mod markers;
mod openjph;
mod profile;
mod properties;
mod rates;
mod readers;
mod sameness;

use htscope::{Backend, Encoder, EncoderOptions, Pixels};

use support::cases::Case;
use support::pixels::Plane;

fn on(backend: Backend) -> EncoderOptions {
    EncoderOptions::default().backend(backend)
}

fn try_encode(case: &Case, options: EncoderOptions) -> htscope::Result<htscope::Encoded> {
    let (format, bytes) = case.planar();
    Encoder::new(options)?.encode(Pixels::new(format, &bytes)?)
}

#[track_caller]
fn encode(case: &Case, options: EncoderOptions) -> Vec<u8> {
    try_encode(case, options).unwrap().to_vec()
}

#[track_caller]
fn decode(file: &[u8]) -> Vec<Plane> {
    support::planes(&support::decoder(Backend::Cpu).decode(file).unwrap())
}

fn mean_squared_error(actual: &[Plane], expected: &[Plane]) -> f64 {
    let pairs = actual.iter().zip(expected).flat_map(|(a, b)| a.samples.iter().zip(&b.samples));
    let squares: Vec<_> = pairs.map(|(a, b)| f64::from(a - b).powi(2)).collect();
    squares.iter().sum::<f64>() / squares.len() as f64
}

fn backend_names() -> Vec<String> {
    support::backends().iter().map(|backend| format!("{backend:?}").to_lowercase()).collect()
}
