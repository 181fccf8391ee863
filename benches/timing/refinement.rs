//! `ht_refine_us` against the time that leaving out SigProp and MagRef saves.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::time::{Duration, Instant};

use htscope::{
    Backend, Decoder, DecoderOptions, Encoder, EncoderOptions, Layout, PixelFormat, Pixels, Rate,
    Request, internals,
};

use crate::calls::Workload;
use crate::cupti::{Cupti, Record};
use crate::{Outcome, claim, median};

/// The quantisation steps and block sizes to code the photograph with. The coarser the step, the fewer
/// blocks have a second bit-plane to refine, which sets the time on the CPU. On a GPU, smaller blocks
/// shorten each thread's serial passes.
const PHOTOGRAPHS: [(f64, [u32; 2]); 8] = [
    (0.004, [64, 64]),
    (0.04, [64, 64]),
    (0.3, [64, 64]),
    (0.3, [32, 32]),
    (0.3, [32, 16]),
    (0.3, [16, 16]),
    (0.004, [32, 32]),
    (0.004, [16, 16]),
];
/// A step so fine that the cleanup pass finds nearly every sample of noise significant, and SigProp has
/// no work.
const NOISE_STEP: f64 = 0.0001;
const NOISE_SIDE: u32 = 1024;
/// The CPU decodes only this much, because a machine's speed drifts during longer calls.
const CPU_REGION_SIDE: u32 = 768;
const TOLERATED_SHARE: f64 = 0.2;

/// Checks against the wall time of an unprofiled call on one thread.
pub fn on_cpu(picture: &Workload) -> Outcome {
    check(picture, Backend::Cpu, Duration::from_secs(2), |decoder, file| {
        let start = Instant::now();
        let image =
            decoder.decode(Request::new(file).region(0, 0, CPU_REGION_SIDE, CPU_REGION_SIDE))?;
        let elapsed = start.elapsed();
        decoder.recycle(image);
        Ok(elapsed.as_secs_f64() * 1e6)
    })
}

/// Checks against CUPTI's total time for the kernels of an unprofiled call.
pub fn on_gpu(picture: &Workload, cupti: &Cupti) -> Outcome {
    check(picture, Backend::Cuda, Duration::from_millis(400), |decoder, file| {
        cupti.take();
        decoder.decode_to_device(file)?;
        let kernels = cupti.take().into_iter().filter(Record::is_dispatch);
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
    time_per_stream: Duration,
    microseconds: impl Fn(&mut Decoder, &[u8]) -> Outcome<f64>,
) -> Outcome {
    let pixels =
        Decoder::new(DecoderOptions::default().backend(Backend::Cpu))?.decode(&picture.files[0])?;
    let mut decoder =
        Decoder::new(DecoderOptions::default().backend(backend).threads(1).profile(true))?;
    let mut shares = Vec::new();
    let (noise, format) =
        (noise(), PixelFormat::new(NOISE_SIDE, NOISE_SIDE, 3, 8, false, Layout::Planar));
    let photographs =
        PHOTOGRAPHS.into_iter().map(|coding| ("photograph", Pixels::from(&pixels), coding));
    let noise = ("noise", Pixels::new(format, &noise)?, (NOISE_STEP, [64, 64]));
    for (name, pixels, (step, [width, height])) in photographs.chain([noise]) {
        let options = EncoderOptions::default().backend(Backend::Cpu).rate(Rate::Step(step));
        let file = Encoder::new(options.block_size(width, height).refine(true))?.encode(pixels)?;
        let (mut runs, start) = (Vec::new(), Instant::now());
        while runs.len() < 5 || start.elapsed() < time_per_stream {
            internals::suspend_profiling(true);
            let with = microseconds(&mut decoder, &file)?;
            internals::leave_out_refinement(true);
            let without = microseconds(&mut decoder, &file)?;
            internals::leave_out_refinement(false);
            internals::suspend_profiling(false);
            microseconds(&mut decoder, &file)?;
            let report = decoder.report().ok_or("the call has no report")?;
            runs.push([with - without, report.ht_refine_us as f64, report.ht_cleanup_us as f64]);
        }
        let [saved, refine, cleanup] = [0, 1, 2].map(|at| median(runs.iter().map(|run| run[at])));
        let (error, share) = (refine / saved - 1.0, refine / (refine + cleanup));
        let figures = format!(
            "{backend:?} refinement of {name} at step {step} in {width}×{height} blocks: \
             {refine:.0} µs ({:.0}% of HT) for {saved:.0} µs saved, {:+.1}%",
            100.0 * share,
            100.0 * error
        );
        shares.push(share);
        claim(error.abs() <= TOLERATED_SHARE, format_args!("{figures}"));
    }
    shares.sort_by(f64::total_cmp);
    let spread = shares[shares.len() - 1] / shares[0];
    claim(spread >= 2.0, format_args!("{backend:?} refinement shares differ {spread:.1}-fold"));
    Ok(())
}
