//! Runs many operations on several threads, to make a trace that `scripts/check-profile` then loads.

use std::io::Read;

use htscope::{Backend, Decoder, DecoderOptions, Encoder, EncoderOptions};

use crate::Outcome;

const THREADS: usize = 8;

/// Decodes and encodes in turn, prints `idle`, and then waits until stdin is closed or the process is
/// killed.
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
