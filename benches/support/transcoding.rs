//! The transcoding part of the `workloads` bench.

use htscope::{Backend, TranscodeOptions, Transcoded, Transcoder};

use crate::{Outcome, Workload, device_keys, microseconds_per_image};

impl Workload {
    /// Prints the time per image of one batch, from host memory to host memory.
    pub fn transcode_on(&self, backend: Backend) -> Outcome<()> {
        let (images, options) =
            (self.images_per_run, TranscodeOptions::default().threads(self.threads));
        let mut on_cpu = Transcoder::new(options.clone().backend(Backend::Cpu))?;
        let expected = on_cpu.transcode_batch(&self.files).into_iter();
        let expected = expected.collect::<Result<Vec<Transcoded>, _>>()?;
        let mut transcoder = Transcoder::new(options.backend(backend))?;
        let wall = microseconds_per_image(
            &mut transcoder,
            images,
            |transcoder| Ok(transcoder.transcode_batch(self.inputs(images))),
            |_, outputs, _| {
                let mut pairs = outputs.into_iter().zip(expected.iter().cycle());
                let is_right =
                    pairs.all(|(output, expected)| output.is_ok_and(|it| it == *expected));
                if is_right { Ok(()) } else { Err("a file differs from the CPU's".into()) }
            },
        )?;
        let mut line = format!("workload={} backend={backend} transcode_us={wall:.1}", self.name);
        if backend == Backend::Cuda {
            transcoder.set_profile(true);
            line += &device_keys("transcode", ["decode", "encode", "packetize"], images, || {
                transcoder.transcode_batch(self.inputs(images));
                let it = transcoder.report()?;
                let decode = it.classic_tier1_us + it.ht_cleanup_us + it.ht_refine_us;
                Some([it.gpu_busy_us?, it.wall_total_us, decode, it.ht_encode_us, it.packetize_us])
            })?;
        }
        println!("{line}");
        Ok(())
    }
}
