//! Decodes outputs, and compares them with their sources.

use std::hash::{DefaultHasher, Hasher};

use super::{Input, Migrator, Recoded};
use crate::codec::{BatchLimits, Source};
use crate::container::not_exact;
use crate::engine::Request;
use crate::error::{Error, ErrorKind, Result};
use crate::image::{Image, Pitch, PixelFormat};
use crate::profile::{JobStage, Label};

/// A source and an output are decoded side by side, each within this size.
const MOST_BYTES: u64 = 32 << 20;
const MOST_FRAMES: usize = 1024;

pub struct Pair<'a> {
    pub source: Expected<'a>,
    pub output: Source<&'a [u8]>,
    pub label: &'a Label,
}

pub enum Expected<'a> {
    Coded(Box<Source<&'a [u8]>>),
    /// The format of a frame, and the samples of each frame.
    Samples(&'a PixelFormat, Vec<&'a [u8]>),
}

/// One frame of a pair.
struct Frame<'a> {
    /// Its pair's place in the batch.
    number: usize,
    output: Request<'a>,
    source: Against<'a>,
}

#[derive(Clone, Copy)]
enum Against<'a> {
    Decoding(Request<'a>),
    Samples(&'a PixelFormat, &'a [u8]),
}

pub fn batch_limits(max_memory: u64) -> BatchLimits {
    BatchLimits::new((max_memory / 4).min(4 * MOST_BYTES), MOST_FRAMES.try_into().ok())
}

fn differs() -> Error {
    not_exact("this file, whose HTJ2K form did not decode to the same samples")
}

/// Reports damage in an output as a mismatch. It is the codec's fault, and does not mean that the
/// source is damaged.
fn of_output(error: Error) -> Error {
    if matches!(error.kind(), ErrorKind::Corrupt | ErrorKind::Truncated) {
        differs()
    } else {
        error
    }
}

/// Fails the outputs that did not pass.
pub fn apply(verdicts: Vec<Result<()>>, outputs: &mut [Result<Recoded>]) {
    for (verdict, output) in verdicts.into_iter().zip(outputs) {
        if let Err(error) = verdict {
            *output = Err(error);
        }
    }
}

impl Migrator {
    pub(super) fn compare_with_coded(&mut self, inputs: &[Input], outputs: &mut [Result<Recoded>]) {
        let pairs = inputs.iter().zip(&*outputs).map(|(&Input { file, label }, output)| {
            let output =
                Source::for_one_pass(&output.as_ref().ok()?.file.bytes[..]).map_err(of_output);
            Some(Source::for_one_pass(file).and_then(|it| {
                Ok(Pair { source: Expected::Coded(Box::new(it)), output: output?, label })
            }))
        });
        let verdicts = self.compare(pairs.collect());
        apply(verdicts, outputs);
    }

    /// Returns a verdict for each pair. `None` stands for a file that has already failed, and gets
    /// `Ok`.
    pub(super) fn compare(&mut self, pairs: Vec<Option<Result<Pair>>>) -> Vec<Result<()>> {
        let (limits, mut verdicts, mut frames) =
            (batch_limits(self.options.common.max_memory), Vec::new(), Vec::new());
        for (number, pair) in pairs.iter().enumerate() {
            verdicts.push(pair.iter().try_for_each(|pair| {
                for frame in pair.as_ref().map_err(Clone::clone)?.frames(number)? {
                    let bytes = self.decoder.format_of(frame.output)?.byte_len();
                    match frame.source {
                        Against::Decoding(source) if bytes > limits.max_bytes() => {
                            self.compare_in_bands(source, frame.output)?
                        }
                        _ => frames.push((frame, bytes)),
                    }
                }
                Ok(())
            }));
        }
        for batch in limits.group(frames) {
            for (frame, verdict) in batch.iter().zip(self.compare_batch(&batch)) {
                verdicts[frame.number] = verdicts[frame.number].clone().and(verdict);
            }
        }
        verdicts
    }

    fn compare_batch(&mut self, frames: &[Frame]) -> Vec<Result<()>> {
        let sources = frames.iter().filter_map(|frame| match frame.source {
            Against::Decoding(request) => Some(request),
            Against::Samples(..) => None,
        });
        let mut outputs =
            self.decoder.decode_batch(frames.iter().map(|it| it.output).chain(sources));
        let mut sources = outputs.split_off(frames.len()).into_iter();
        let decoded = Vec::from_iter(frames.iter().zip(outputs).map(|(frame, output)| {
            let is_coded = matches!(frame.source, Against::Decoding(_));
            (frame.source, sources.by_ref().take(is_coded.into()).next(), output)
        }));
        let verdicts =
            self.in_parallel(JobStage::Convert, &decoded, |(against, source, output)| {
                let source =
                    source.as_ref().map(|it| it.as_ref().map_err(Clone::clone)).transpose()?;
                let output: &Image = output.as_ref().map_err(|error| of_output(error.clone()))?;
                let is_same = match *against {
                    Against::Samples(format, samples) => {
                        (output.format(), output.as_bytes()) == (format, samples)
                    }
                    Against::Decoding(_) => source == Some(output),
                };
                if is_same { Ok(()) } else { Err(differs()) }
            });
        for image in decoded
            .into_iter()
            .flat_map(|(_, source, output)| source.into_iter().chain([output]))
            .flatten()
        {
            self.decoder.recycle(image);
        }
        verdicts
    }

    /// Compares images that are too large to hold side by side, by hashing them band by band.
    pub(super) fn compare_in_bands(&mut self, source: Request, output: Request) -> Result<()> {
        let is_same = self.digest(source)? == self.digest(output).map_err(of_output)?;
        if is_same { Ok(()) } else { Err(differs()) }
    }

    /// The image's format, and a hash of each component that does not depend on where the bands end.
    fn digest(&mut self, request: Request) -> Result<(PixelFormat, Vec<u64>)> {
        let bands = self.decoder.bands(request)?;
        let format = bands.format().clone();
        let mut hashers = vec![DefaultHasher::new(); format.components.len()];
        for band in bands {
            let band = band?;
            for (hasher, rows) in hashers.iter_mut().zip(Pitch::PACKED.planes(band.format())) {
                let plane = &band.as_bytes()[rows.start..][..rows.len * rows.count];
                plane.chunks(rows.len.max(1)).for_each(|row| hasher.write(row));
            }
        }
        Ok((format, hashers.iter().map(Hasher::finish).collect()))
    }
}

impl Pair<'_> {
    fn frames(&self, number: usize) -> Result<impl Iterator<Item = Frame<'_>>> {
        let count = match &self.source {
            Expected::Coded(source) => source.frames(),
            Expected::Samples(_, frames) => frames.len() as u32,
        };
        if count != self.output.frames() {
            return Err(differs());
        }
        Ok((0..count).map(move |frame| {
            let mut output = Request::from(&self.output).frame(frame).label(self.label);
            let source = match &self.source {
                Expected::Coded(source) => {
                    Against::Decoding(Request::from(&**source).frame(frame).label(self.label))
                }
                Expected::Samples(format, frames) => {
                    output.layout = Some(format.layout);
                    Against::Samples(format, frames[frame as usize])
                }
            };
            Frame { number, output, source }
        }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::codec::{Encoder, EncoderOptions};
    use crate::image::{Layout, Pixels};

    #[test]
    fn one_changed_sample_is_found_in_a_batch_and_in_bands() {
        let format = PixelFormat::new(300, 700, 1, 8, false, Layout::Planar);
        let samples = Vec::from_iter((0..300 * 700).map(|index| (index % 251) as u8));
        let mut changed = samples.clone();
        *changed.last_mut().unwrap() ^= 1;
        let mut encoder = Encoder::new(EncoderOptions::default()).unwrap();
        let files = [&samples, &changed]
            .map(|it| encoder.encode(Pixels::new(format.clone(), it).unwrap()).unwrap());
        let (open, label) =
            (|number: usize| Source::for_one_pass(&files[number][..]).unwrap(), &Label::new(""));
        for max_memory in [1 << 30, 600_000] {
            let mut migrator =
                Migrator::new(EncoderOptions::default().max_memory(max_memory)).unwrap();
            let pairs = [0, 1].into_iter().flat_map(|output| {
                [Expected::Coded(Box::new(open(0))), Expected::Samples(&format, vec![&samples])]
                    .map(|source| Some(Ok(Pair { source, output: open(output), label })))
            });
            assert_eq!(
                migrator.compare(pairs.collect()),
                [Ok(()), Ok(()), Err(differs()), Err(differs())]
            );
        }
    }
}
