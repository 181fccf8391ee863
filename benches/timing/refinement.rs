//! `ht_refine_us` against the time that leaving out SigProp and MagRef saves.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::time::Instant;

use htscope::{
    Backend, Decoder, DecoderOptions, Encoder, EncoderOptions, Layout, PixelFormat, Pixels, Rate,
    internals,
};

use crate::calls::Workload;
use crate::cupti::{Cupti, Kind};
use crate::{Outcome, claim, median};

/// The coarser the step, the fewer blocks have a second bit-plane to refine.
const STEPS: [f64; 3] = [0.004, 0.04, 0.4];
/// So fine that cleanup finds nearly every sample of noise significant, and SigProp has no work.
const NOISE_STEP: f64 = 0.0001;
const NOISE_SIDE: u32 = 1024;
const RUNS: usize = 7;
const TOLERATED_SHARE: f64 = 0.2;

/// The other instrument is the wall clock around an unprofiled call on one thread.
pub fn on_cpu(picture: &Workload) -> Outcome {
    check(picture, Backend::Cpu, |decoder, file| {
        let start = Instant::now();
        let image = decoder.decode(file)?;
        let elapsed = start.elapsed();
        decoder.recycle(image);
        Ok(elapsed.as_secs_f64() * 1e6)
    })
}

/// The other instrument is CUPTI's time of all kernels of an unprofiled call.
pub fn on_gpu(picture: &Workload, cupti: &Cupti) -> Outcome {
    check(picture, Backend::Cuda, |decoder, file| {
        cupti.take();
        decoder.decode_to_device(file)?;
        let kernels = cupti.take().into_iter().filter(|record| record.kind == Kind::KERNEL);
        Ok(kernels.map(|record| record.microseconds()).sum())
    })
}

fn noise() -> Vec<u8> {
    let sample = |index: u32| BuildHasherDefault::<DefaultHasher>::default().hash_one(index) as u8;
    (0..3 * NOISE_SIDE * NOISE_SIDE).map(sample).collect()
}

fn check(
    picture: &Workload,
    backend: Backend,
    microseconds: impl Fn(&mut Decoder, &[u8]) -> Outcome<f64>,
) -> Outcome {
    let pixels =
        Decoder::new(DecoderOptions::default().backend(Backend::Cpu))?.decode(&picture.files[0])?;
    let options = DecoderOptions::default().backend(backend).threads(1);
    let (mut plain, mut profiled) =
        (Decoder::new(options.clone())?, Decoder::new(options.profile(true))?);
    let mut shares = Vec::new();
    let (noise, format) =
        (noise(), PixelFormat::new(NOISE_SIDE, NOISE_SIDE, 3, 8, false, Layout::Planar));
    let photographs = STEPS.map(|step| ("photograph", Pixels::from(&pixels), step));
    for (name, pixels, step) in
        photographs.into_iter().chain([("noise", Pixels::new(format, &noise)?, NOISE_STEP)])
    {
        let options = EncoderOptions::default().backend(Backend::Cpu).rate(Rate::Step(step));
        let file = Encoder::new(options.refine(true))?.encode(pixels)?;
        let mut runs = Vec::new();
        for _ in 0..RUNS {
            let with = microseconds(&mut plain, &file)?;
            internals::leave_out_refinement(true);
            let without = microseconds(&mut plain, &file);
            internals::leave_out_refinement(false);
            microseconds(&mut profiled, &file)?;
            let report = profiled.report().ok_or("the call has no report")?;
            runs.push([with - without?, report.ht_refine_us as f64, report.ht_cleanup_us as f64]);
        }
        let [saved, refine, cleanup] = [0, 1, 2].map(|at| median(runs.iter().map(|run| run[at])));
        let (error, share) = (refine / saved - 1.0, refine / (refine + cleanup));
        shares.push(share);
        claim(
            error.abs() <= TOLERATED_SHARE,
            format_args!(
                "{backend:?} refinement of {name} at step {step}: {refine:.0} µs \
                 ({:.0}% of HT) for {saved:.0} µs saved, {:+.1}%",
                100.0 * share,
                100.0 * error
            ),
        );
    }
    shares.sort_by(f64::total_cmp);
    let spread = shares[shares.len() - 1] / shares[0];
    claim(spread >= 2.0, format_args!("{backend:?} refinement shares differ {spread:.1}-fold"));
    Ok(())
}
