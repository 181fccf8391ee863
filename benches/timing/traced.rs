//! Many operations from several threads, for `scripts/check-profile` to load the trace of.

use std::io::Read;

use htscope::{Backend, Decoder, DecoderOptions, Encoder, EncoderOptions};

use crate::Outcome;

const THREADS: usize = 8;

/// Decodes and encodes in turn, says `idle`, and ends when its input does, unless it is killed.
pub fn run(file: &[u8], backend: Backend, operations: usize) -> Outcome {
    let work = || -> htscope::Result<()> {
        let mut decoder = Decoder::new(DecoderOptions::default().backend(backend).threads(2))?;
        let mut encoder = Encoder::new(EncoderOptions::default().backend(backend).threads(2))?;
        for _ in 0..operations / (2 * THREADS) {
            encoder.encode(&decoder.decode(file)?)?;
        }
        Ok(())
    };
    std::thread::scope(|scope| {
        let threads: Vec<_> = (0..THREADS).map(|_| scope.spawn(work)).collect();
        threads.into_iter().try_for_each(|thread| thread.join().expect("no thread panics"))
    })?;
    println!("idle");
    std::io::stdin().read_to_end(&mut Vec::new())?;
    Ok(())
}
