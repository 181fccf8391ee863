//! The variable that caps the CPU's instruction set.

#[path = "support/profiled.rs"]
pub mod profiled;

use htscope::{
    Backend, Decoder, DecoderOptions, Encoder, EncoderOptions, Image, Layout, PixelFormat,
};

fn round_trip() {
    let image = Image::new(PixelFormat::new(9, 9, 1, 8, false, Layout::Planar)).unwrap();
    let mut encoder = Encoder::new(EncoderOptions::default().backend(Backend::Cpu)).unwrap();
    let mut decoder = Decoder::new(DecoderOptions::default().backend(Backend::Cpu)).unwrap();
    assert_eq!(decoder.decode(&encoder.encode(&image).unwrap()[..]).unwrap(), image);
}

#[test]
fn only_an_unknown_value_gets_a_warning() {
    let stderr_with = |value: &str| profiled::stderr_of(&[("HTSCOPE_CPU", &value)], round_trip);
    let warning = "htscope: warning: HTSCOPE_CPU=avx3 is ignored; use one of plain, avx2, avx512";
    assert_eq!(stderr_with("avx3"), [warning]);
    for known in ["", "plain", " AVX2 ", "avx512"] {
        assert_eq!(stderr_with(known), [""; 0], "{known}");
    }
}
