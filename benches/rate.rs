//! Compares encodes that have a size target with fixed-step encodes of the same size.
//! `scripts/check-encoder` runs it.
//!
//! Usage: rate CODESTREAM cuda|cpu

#[path = "support/loss.rs"]
mod loss;

use std::error::Error;
use std::time::Instant;

use htscope::{Backend, Decoder, DecoderOptions, Encoder, EncoderOptions, Image, Rate};
use loss::{decibels_worse, mean_squared_error};

type Outcome<T> = Result<T, Box<dyn Error>>;

const LOWEST_BITS_PER_PIXEL: f64 = 0.1;
/// The highest target, which is just too small for the lossless file to fit.
const HIGHEST_SHARE_OF_LOSSLESS: f64 = 0.995;
const TARGETS: i32 = 9;
const STEP_RANGE: [f64; 2] = [0.00001, 0.5];
const BISECTIONS: usize = 16;
const RUNS: usize = 9;

struct Subject {
    image: Image,
    backend: Backend,
    decoder: Decoder,
}

impl Subject {
    fn encoder(&self, rate: Rate) -> Outcome<Encoder> {
        Ok(Encoder::new(EncoderOptions::default().backend(self.backend).rate(rate))?)
    }

    fn size(&self, rate: Rate) -> Outcome<f64> {
        Ok(self.encoder(rate)?.encode(&self.image)?.len() as f64)
    }

    fn size_and_error(&mut self, rate: Rate) -> Outcome<(f64, f64)> {
        let file = self.encoder(rate)?.encode(&self.image)?;
        Ok((file.len() as f64, mean_squared_error(&self.decoder.decode(&file[..])?, &self.image)))
    }

    /// The fixed step that gives a file of this size, and that file's error, which is interpolated
    /// between the two nearest files.
    fn plain_of_size(&mut self, bytes: f64) -> Outcome<(f64, f64)> {
        let [mut fine, mut coarse] = STEP_RANGE;
        for _ in 0..BISECTIONS {
            let middle = (fine * coarse).sqrt();
            if self.size(Rate::Step(middle))? > bytes { fine = middle } else { coarse = middle }
        }
        let larger = self.size_and_error(Rate::Step(fine))?;
        let smaller = self.size_and_error(Rate::Step(coarse))?;
        let share = ((bytes - smaller.0) / (larger.0 - smaller.0).max(1.0)).clamp(0.0, 1.0);
        Ok((coarse, smaller.1 + share * (larger.1 - smaller.1)))
    }

    /// The median warm time of an encode at each rate. The two take turns, so that a busy machine slows
    /// both.
    fn microseconds(&self, rates: [Rate; 2]) -> Outcome<[f64; 2]> {
        let mut sides = [(self.encoder(rates[0])?, vec![]), (self.encoder(rates[1])?, vec![])];
        for _ in 0..=RUNS {
            for (encoder, times) in &mut sides {
                let start = Instant::now();
                encoder.encode(&self.image)?;
                times.push(start.elapsed().as_secs_f64() * 1e6);
            }
        }
        Ok(sides.map(|(_, mut times)| {
            times[1..].sort_by(f64::total_cmp);
            times[1 + RUNS / 2]
        }))
    }
}

fn main() -> Outcome<()> {
    let arguments: Vec<_> =
        std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    let [path, backend] = &arguments[..] else {
        eprintln!("skipped: scripts/check-encoder runs this as CODESTREAM cuda|cpu");
        return Ok(());
    };
    let backend = match backend.as_str() {
        "cuda" => Backend::Cuda,
        "cpu" => Backend::Cpu,
        other => return Err(format!("unknown backend {other}: give cuda or cpu").into()),
    };
    let mut decoder = Decoder::new(DecoderOptions::default().backend(Backend::Cpu))?;
    let mut subject = Subject { image: decoder.decode(&std::fs::read(path)?)?, backend, decoder };
    let pixels = f64::from(subject.image.format().width) * f64::from(subject.image.format().height);
    let highest = HIGHEST_SHARE_OF_LOSSLESS * 8.0 * subject.size(Rate::Lossless)? / pixels;

    for index in 0..TARGETS {
        let rise =
            (highest / LOWEST_BITS_PER_PIXEL).powf(f64::from(index) / f64::from(TARGETS - 1));
        let bits = LOWEST_BITS_PER_PIXEL * rise;
        let (bytes, error) = subject.size_and_error(Rate::BitsPerPixel(bits))?;
        let (step, plain_error) = subject.plain_of_size(bytes)?;
        let [time, plain_time] =
            subject.microseconds([Rate::BitsPerPixel(bits), Rate::Step(step)])?;
        println!(
            "bpp={bits:.3} target_bytes={} bytes={bytes} loss_db={:.3} encode_us={time:.0} plain_us={plain_time:.0}",
            (bits * pixels / 8.0).floor(),
            decibels_worse(error, plain_error),
        );
    }
    Ok(())
}
