//! The encoding half of the `workloads` bench.

use std::sync::Arc;

use htscope::{
    Backend, DeviceImage, Encoded, Encoder, EncoderOptions, ImageInfo, Pixels, Rate, inspect,
};

use crate::loss::{decibels_worse, mean_squared_error};
use crate::{DEPTH, Outcome, STREAMED, Workload, device_keys, microseconds_per_image};

/// How far a lossy file's PSNR may be from that of the file that one CPU thread writes.
const MOST_DECIBELS: f64 = 0.01;

impl Workload {
    fn encoder(&self, backend: Backend, profile: bool) -> Outcome<Encoder> {
        Ok(Encoder::new(self.coding()?.backend(backend).threads(self.threads).profile(profile))?)
    }

    /// Encoder options with the same block and tile sizes as the workload's files.
    fn coding(&self) -> Outcome<EncoderOptions> {
        let ImageInfo { block_size: [width, height], tile_size, .. } = inspect(&self.files[0])?;
        let options = EncoderOptions::default().rate(self.rate).block_size(width, height);
        Ok(options.tile_size(tile_size[0], tile_size[1]))
    }

    /// Checks the first file of each picture by decoding it. Later files of that picture must have the
    /// same bytes.
    fn verify_files(&self, files: &[Encoded]) -> Outcome<()> {
        let mut decoder = self.decoder(Backend::Cpu, false)?;
        let mut plain = Encoder::new(self.coding()?.backend(Backend::Cpu).threads(1))?;
        for (number, file) in files.iter().enumerate() {
            let is_right = match self.expected.get(number) {
                None => file[..] == files[number % self.expected.len()][..],
                Some(original) if self.rate == Rate::Lossless => {
                    decoder.decode(&file[..])? == *original
                }
                Some(original) => {
                    let reference = decoder.decode(&plain.encode(original)?[..])?;
                    let [error, reference] = [decoder.decode(&file[..])?, reference]
                        .map(|image| mean_squared_error(&image, original));
                    decibels_worse(error, reference).abs() <= MOST_DECIBELS
                }
            };
            if !is_right {
                return Err(format!("encoded image {number} has wrong pixels").into());
            }
        }
        Ok(())
    }

    /// Returns `key=value` text with the time and the size per image, for `batch` images in each call.
    fn time_encoding(&self, backend: Backend, inputs: &[Pixels], batch: usize) -> Outcome<String> {
        let run = |encoder: &mut Encoder| {
            let calls =
                inputs.chunks(batch).flat_map(|it| encoder.encode_batch(it.iter().cloned()));
            Ok(calls.collect::<Result<Vec<_>, _>>()?)
        };
        let mut bytes = 0;
        let check = |_: &mut Encoder, files: Vec<Encoded>, last| {
            bytes = files.iter().map(|file| file.len()).sum::<usize>() / files.len();
            if last { self.verify_files(&files) } else { Ok(()) }
        };
        let wall =
            microseconds_per_image(&mut self.encoder(backend, false)?, inputs.len(), run, check)?;
        Ok(format!(" encode_us={wall:.2} encoded_bytes={bytes}"))
    }

    pub fn encode_on_cpu(&self) -> Outcome<String> {
        let images = self.expected.iter().cycle().take(self.images_per_run);
        let inputs: Vec<_> = images.map(Pixels::from).collect();
        self.time_encoding(Backend::Cpu, &inputs, inputs.len())
    }

    fn surfaces(&self, images: usize) -> Outcome<Vec<DeviceImage>> {
        let mut decoder = self.decoder(Backend::Cuda, false)?;
        let surfaces = decoder.decode_batch_to_device(self.inputs(images));
        Ok(surfaces.into_iter().collect::<Result<_, _>>()?)
    }

    /// Returns `key=value` text with the time per image, from a stream's first submission to its last
    /// result.
    pub fn stream_encoding(&self) -> Outcome<String> {
        let inputs = Vec::from_iter(self.surfaces(self.images_per_run)?.into_iter().map(Arc::new));
        let wall = microseconds_per_image(
            &mut self.encoder(Backend::Cuda, false)?.stream(DEPTH),
            inputs.len(),
            |stream| {
                let submit = |batch: &[Arc<DeviceImage>]| stream.submit(batch.iter().cloned());
                let early = Vec::from_iter(inputs.chunks(STREAMED).filter_map(submit));
                let batches = early.into_iter().chain(std::iter::from_fn(|| stream.receive()));
                Ok(batches.flat_map(|batch| batch.results).collect::<Result<Vec<_>, _>>()?)
            },
            |_, files, last| if last { self.verify_files(&files) } else { Ok(()) },
        )?;
        Ok(format!(" encode_streamed_us={wall:.2}"))
    }

    pub fn encode_on_gpu(&self, images: usize, batch: usize) -> Outcome<String> {
        let surfaces = self.surfaces(images)?;
        let inputs: Vec<_> = surfaces.iter().map(Pixels::from).collect();
        let keys = self.time_encoding(Backend::Cuda, &inputs, batch)?;

        let mut encoder = self.encoder(Backend::Cuda, true)?;
        let device_times = device_keys("encode", ["download", "blocks", "wavelet"], batch, || {
            encoder.encode_batch(&surfaces[..batch]);
            let report = encoder.report()?;
            Some([
                report.gpu_busy_us?,
                report.total_us,
                report.d2h_us?,
                report.ht_encode_us,
                report.dwt_us,
            ])
        })?;
        Ok(keys + &device_times)
    }
}
