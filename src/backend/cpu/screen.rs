//! Decodes code-blocks one by one: to find those that fail, so that any back end can leave them out,
//! or to time each.

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use super::classic::ClassicDecoder;
use super::ht::{BlockContext, BlockDecoder, Failure};
use super::scratch::grow_states;
use crate::error::Error;
use crate::plan::{BlockJob, ImageWork, TilePlan};
use crate::profile::{Activity, Laps, Recorder};
use crate::runtime::Workers;

#[derive(Default)]
struct Trial {
    ht: BlockDecoder,
    classic: ClassicDecoder,
    /// The elements have 64 bits, which gives room and alignment for coefficients of either width.
    samples: Vec<u64>,
}

/// Tries to decode each block of the image, and removes those that fail from its plan.
pub fn drop_faulty_blocks(
    work: &mut ImageWork,
    workers: &Workers,
    recorder: &mut Recorder,
) -> Result<(), Error> {
    let context = BlockContext::of(&work.file);
    let tiles = work.tiles.iter().enumerate();
    let bands: Vec<_> = tiles
        .flat_map(|(tile, plan)| (0..plan.bands.len()).map(move |band| (tile, band)))
        .collect();
    let mut trials = Vec::<Trial>::new();
    grow_states(&mut trials, workers.count())?;
    let faulty = Mutex::new(Vec::new());
    recorder.region(|region| {
        workers.run(region, &mut trials, bands.into_iter(), |(tile, band), trial, laps| {
            work.tiles[tile].flatten(band..band + 1, |_, job| {
                if !workers.is_cancelled()
                    && let Err(failure) = trial.decode(context, &work.tiles[tile], band, &job, laps)
                {
                    faulty
                        .lock()
                        .unwrap_or_else(PoisonError::into_inner)
                        .push((tile, failure, band, job));
                }
            });
        });
    });
    let mut faulty = faulty.into_inner().unwrap_or_else(PoisonError::into_inner);
    faulty.sort_unstable_by_key(|&(tile, failure, ..)| (tile, failure));
    for of_tile in faulty.chunk_by(|a, b| a.0 == b.0) {
        let blocks = of_tile.iter().map(|(_, (offset, fault), band, job)| {
            (*band, job, work.origin.in_frame(fault.at(*offset)))
        });
        work.tiles[of_tile[0].0].drop_blocks(blocks);
    }
    Ok(())
}

/// Times the decoding of each block on this thread, in the order of the tiles and their bands. Each
/// time is the shorter of two tries, since the system may interrupt one.
pub fn time_each_block(work: &ImageWork, recorder: &mut Recorder) -> Vec<Duration> {
    let context = BlockContext::of(&work.file);
    let (mut trial, mut times) = (Trial::default(), Vec::new());
    recorder.region(|region| {
        let mut laps = region.laps();
        for tile in &work.tiles {
            for component in &tile.components {
                tile.flatten(component.bands.clone(), |band, job| {
                    let mut try_once = || {
                        let start = Instant::now();
                        // A block that fails is timed like any other.
                        let _ = trial.decode(context, tile, band, &job, &mut laps);
                        start.elapsed()
                    };
                    times.push(try_once().min(try_once()));
                });
            }
        }
    });
    times
}

impl Trial {
    fn decode(
        &mut self,
        context: BlockContext,
        tile: &TilePlan,
        band: usize,
        job: &BlockJob,
        laps: &mut Laps,
    ) -> Result<(), Failure> {
        if let Some(coded) = tile.classic_job(band, job) {
            let outcome = self.classic.quantised(context.file, &coded).map(drop);
            laps.lap(Activity::Classic);
            return outcome.map_err(|fault| (coded.offset, fault));
        }
        self.samples.resize(usize::from(job.width) * usize::from(job.height), 0);
        let context = BlockContext { is_long: tile.bands[band].coding.is_long(), ..context };
        self.ht.decode_one(context, job, bytemuck::cast_slice_mut(&mut self.samples), laps)
    }
}
