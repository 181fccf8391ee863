//! Encodes a picture without loss and at one bit a pixel, and decodes both files.

use htscope::{
    Decoder, DecoderOptions, Encoder, EncoderOptions, Layout, PixelFormat, Pixels, Rate,
};

const WIDTH: u32 = 640;
const HEIGHT: u32 = 480;

fn main() -> htscope::Result<()> {
    let pixel = |at: u32| {
        [at % WIDTH / 3, at / WIDTH / 2, at.wrapping_mul(at) / 7919 % 32].map(|it| it as u8)
    };
    let rgb: Vec<u8> = (0..WIDTH * HEIGHT).flat_map(pixel).collect();
    let pixels =
        Pixels::new(PixelFormat::new(WIDTH, HEIGHT, 3, 8, false, Layout::Interleaved), &rgb)?;

    let mut decoder = Decoder::new(DecoderOptions::default().layout(Layout::Interleaved))?;
    for rate in [Rate::Lossless, Rate::BitsPerPixel(1.0)] {
        let file = Encoder::new(EncoderOptions::default().rate(rate))?.encode(pixels.clone())?;
        let image = decoder.decode(&file)?;
        let errors = image.as_bytes().iter().zip(&rgb).map(|(new, old)| new.abs_diff(*old));
        println!("{rate:?}: {} bytes, largest error {}", file.len(), errors.max().unwrap_or(0));
    }
    Ok(())
}
