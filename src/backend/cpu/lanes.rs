//! The processor as a back end. It has one lane, whose steps use all of the codec's threads and
//! are done when they return.

use super::decode::CpuDecoder;
use super::encode::CpuEncoder;
use super::transcode::CodestreamRecoder;
use crate::backend::{
    Backend, Capacity, DecodeLane, EncodeLane, Lane, Session, Target, TranscodeLane,
};
use crate::error::Result;
use crate::plan::ImageWork;

/// The most samples in a group to decode. Its plans take memory, and a larger group would gain
/// nothing.
const DECODED_SAMPLES: u64 = 192 << 20;
/// The samples for each thread in a group to encode or transcode. At this size its wavelet levels
/// stay in cache.
const ENCODED_SAMPLES_PER_THREAD: u64 = 1 << 19;

#[derive(Clone, Copy)]
pub struct Cpu {
    pub threads: usize,
    pub max_memory: u64,
    pub unfused: bool,
    /// Whether encoded blocks get SigProp and MagRef passes.
    pub refine: bool,
}

struct CpuDecodeLane {
    decoder: CpuDecoder,
    outcomes: Vec<Result<()>>,
}

fn one_lane(samples: u64, bytes_per_sample: u64) -> Capacity {
    Capacity {
        lanes: 1,
        lanes_for_large_images: 1,
        least_samples: samples,
        least_images: 1,
        most_samples: samples,
        bytes_per_sample,
        least_prefetched_bytes: usize::MAX,
        memory: u64::MAX,
    }
}

impl Backend<dyn DecodeLane> for Cpu {
    fn capacity(&self) -> Capacity {
        one_lane(DECODED_SAMPLES, 2)
    }

    fn new_lane(&self, _: u32) -> Result<Box<dyn DecodeLane>> {
        let decoder = CpuDecoder::new(self.unfused, self.max_memory);
        Ok(Box::new(CpuDecodeLane { decoder, outcomes: Vec::new() }))
    }
}

impl Backend<dyn EncodeLane> for Cpu {
    fn capacity(&self) -> Capacity {
        one_lane(ENCODED_SAMPLES_PER_THREAD * self.threads as u64, 0)
    }

    fn new_lane(&self, _: u32) -> Result<Box<dyn EncodeLane>> {
        Ok(Box::new(CpuEncoder::new(self.refine)))
    }
}

impl Backend<dyn TranscodeLane> for Cpu {
    fn capacity(&self) -> Capacity {
        one_lane(ENCODED_SAMPLES_PER_THREAD * self.threads as u64, 0)
    }

    fn new_lane(&self, _: u32) -> Result<Box<dyn TranscodeLane>> {
        Ok(Box::new(CodestreamRecoder::default()))
    }
}

impl Lane for CpuDecodeLane {}
impl Lane for CpuEncoder {}

impl DecodeLane for CpuDecodeLane {
    fn start(
        &mut self,
        work: &[ImageWork],
        targets: &mut [Target],
        _: Option<&[usize]>,
        _: usize,
        Session { workers, recorder }: &mut Session,
    ) -> Result<()> {
        let images = targets.iter_mut().map(|target| match target {
            Target::Host(bytes, _) => &mut **bytes,
            Target::Device(_) => unreachable!("a back end without a device is given host memory"),
        });
        self.outcomes = self.decoder.decode(work, images, workers, recorder)?;
        workers.go_on()
    }

    fn finish(
        &mut self,
        _: &[ImageWork],
        _: &mut [Target],
        _: &mut Session,
    ) -> Result<Vec<Result<()>>> {
        Ok(std::mem::take(&mut self.outcomes))
    }
}
