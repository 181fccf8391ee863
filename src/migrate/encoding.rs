//! Encodes the frames of uncompressed DICOM files.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use super::comparing::{Expected, Pair};
use super::{Input, MigrationOutcome, Migrator, Recoded};
use crate::codec::{Encoder, Source};
use crate::codestream::PacketOrder;
use crate::container::{ColourCoding, DicomRewriter, HtSyntax, NativeFrames};
use crate::engine::Transcoded;
use crate::error::Result;
use crate::image::{Encoded, Pixels};
use crate::plan::THUMBNAIL_SIDE;
use crate::profile::JobStage;

struct Native<'a> {
    header: DicomRewriter<'a>,
    frames: NativeFrames<'a>,
}

impl Native<'_> {
    fn each_frame(&self) -> impl Iterator<Item = &[u8]> {
        self.frames.samples.chunks_exact(self.frames.format.byte_len() as usize)
    }
}

impl Migrator {
    /// The inputs are in explicit little-endian form.
    pub(super) fn encode(&mut self, inputs: &[Input]) -> Vec<Result<Recoded>> {
        let natives = self.in_parallel(JobStage::Unpack, inputs, |input| {
            let header = DicomRewriter::of_native(input.file)?;
            header.check_unsigned()?;
            Result::Ok(Native { frames: NativeFrames::of(&header)?, header })
        });
        let frames = natives.iter().zip(inputs).map(|(native, input)| {
            let native = native.as_ref().map_err(Clone::clone)?;
            let NativeFrames { format, is_ycc, .. } = &native.frames;
            native
                .each_frame()
                .map(|it| Ok(Pixels::new(format.clone(), it)?.ycc(*is_ycc).label(input.label)))
                .collect()
        });
        let coded = Vec::from_iter(self.encode_frames(frames.collect()).into_iter().zip(&natives));
        let syntax = if self.is_progressive { HtSyntax::Progressive } else { HtSyntax::Lossless };
        let transforms = self.options.colour_transform;
        let mut outputs = self.in_parallel(JobStage::Convert, &coded, |(frames, native)| {
            let (frames, native) =
                (frames.as_ref().map_err(Clone::clone)?, native.as_ref().map_err(Clone::clone)?);
            let is_rgb = native.frames.format.components.len() == 3 && !native.frames.is_ycc;
            let colours =
                if is_rgb && transforms { ColourCoding::Reversible } else { ColourCoding::Apart };
            let file = Transcoded::of_dicom(
                native.header.write(frames, syntax, Some(colours))?,
                &native.header,
            );
            Ok(Recoded { file, outcome: MigrationOutcome::Encoded })
        });
        drop(coded);
        let expected = natives.iter().zip(inputs).zip(&outputs).map(|((native, input), output)| {
            let (native, output): (&Native, &Recoded) =
                (native.as_ref().ok()?, output.as_ref().ok()?);
            let source =
                Expected::Samples(&native.frames.format, Vec::from_iter(native.each_frame()));
            Some(Source::for_one_pass(&output.file.bytes[..]).map(|output| Pair {
                source,
                output,
                label: input.label,
            }))
        });
        let verdicts = self.compare(expected.collect());
        super::comparing::apply(verdicts, &mut outputs);
        outputs
    }

    /// Encodes the frames of each file. Frames that need the same number of wavelet levels are encoded
    /// as one batch.
    pub(super) fn encode_frames(
        &mut self,
        files: Vec<Result<Vec<Pixels>>>,
    ) -> Vec<Result<Vec<Encoded>>> {
        let (mut results, mut batches) = (Vec::new(), BTreeMap::<u8, Vec<_>>::new());
        for (number, frames) in files.into_iter().enumerate() {
            results.push(frames.map(|frames| {
                for frame in frames {
                    batches.entry(self.levels_for(&frame)).or_default().push((number, frame));
                }
                Vec::new()
            }));
        }
        for (levels, batch) in batches {
            let (numbers, frames): (Vec<usize>, Vec<Pixels>) = batch.into_iter().unzip();
            let coded = match self.encoder(levels) {
                Ok(encoder) => encoder.encode_batch(frames),
                Err(error) => vec![Err(error); frames.len()],
            };
            for (number, frame) in numbers.into_iter().zip(coded) {
                match (&mut results[number], frame) {
                    (Ok(frames), Ok(frame)) => frames.push(frame),
                    (result @ Ok(_), Err(error)) => *result = Err(error),
                    (Err(_), _) => {}
                }
            }
        }
        results
    }

    fn levels_for(&self, Pixels { format, .. }: &Pixels) -> u8 {
        let needed =
            format.width.max(format.height).div_ceil(THUMBNAIL_SIDE).next_power_of_two().ilog2();
        self.options.levels.max(if self.is_progressive { needed as u8 } else { 0 })
    }

    pub(super) fn encoder(&mut self, levels: u8) -> Result<&mut Encoder> {
        let encoder = match self.encoders.entry(levels) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(place) => {
                let mut options = self.options.clone().levels(levels);
                if self.is_progressive {
                    options = options.order(PacketOrder::Rpcl).tlm(true);
                    options.part_per_resolution = true;
                }
                place.insert(Encoder::new(options)?)
            }
        };
        encoder.set_cancellation(self.cancellation.clone());
        encoder.expect_later_calls(self.later_calls);
        Ok(encoder)
    }
}
