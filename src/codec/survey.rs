//! Where in the picture each code-block of a request lies, and what it costs.

use std::time::Duration;

use super::options::DecoderOptions;
use crate::backend::{Session, time_each_block};
use crate::engine::{Request, plan_alone};
use crate::error::Result;
use crate::plan::ImageWork;
use crate::profile::Recorder;
use crate::runtime::Workers;

/// The code-blocks that a request needs.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct BlockSurvey {
    /// The width and height of the image that the request would give.
    pub size: [u32; 2],
    /// The blocks of all its tiles and components.
    pub blocks: Vec<SurveyedBlock>,
}

/// The part of the image that a code-block stands for, and its size in the file.
#[derive(Debug, Clone, Copy, PartialEq)]
#[non_exhaustive]
pub struct SurveyedBlock {
    /// The block's resolution level, where 0 is the lowest.
    pub resolution: usize,
    /// Its left and right edges, as fractions of the image's width. They can lie outside the image.
    pub across: [f64; 2],
    /// Its top and bottom edges, as fractions of the image's height.
    pub down: [f64; 2],
    /// Its coded bytes.
    pub bytes: u64,
    /// The time that one CPU thread takes to decode the block. Only [`time_blocks`] sets this.
    pub time: Option<Duration>,
}

/// Lists the code-blocks that a request needs, which shows where in an image the bytes go. It reads the
/// packet headers and decodes nothing.
pub fn survey_blocks(request: Request, options: &DecoderOptions) -> Result<BlockSurvey> {
    plan_alone(request, &options.settings(), &mut session(), survey)
}

/// Like [`survey_blocks`], but also times each block by decoding it twice on the calling thread.
pub fn time_blocks(request: Request, options: &DecoderOptions) -> Result<BlockSurvey> {
    plan_alone(request, &options.settings(), &mut session(), |work| {
        let (mut survey, times) = (survey(work), time_each_block(work, &mut session().recorder));
        for (block, time) in survey.blocks.iter_mut().zip(times) {
            block.time = Some(time);
        }
        survey
    })
}

fn session() -> Session {
    Session { workers: Workers::new(1), recorder: Recorder::start(false) }
}

fn survey(work: &ImageWork) -> BlockSurvey {
    let mut blocks = Vec::new();
    for tile in &work.tiles {
        for (component, (window, _)) in tile.components.iter().zip(&work.plan.outputs) {
            tile.flatten(component.bands.clone(), |band, job| {
                let resolution = (band - component.bands.start).div_ceil(3);
                let scale = 2f64.powi((component.levels.len() + 1 - resolution.max(1)) as i32);
                let edges = |start: u32, length: u16, origin: u32, side: u32| {
                    let edges = [f64::from(start), f64::from(start) + f64::from(length)];
                    edges.map(|edge| (edge * scale - f64::from(origin)) / f64::from(side.max(1)))
                };
                let area = tile.bands[band].area;
                blocks.push(SurveyedBlock {
                    resolution,
                    time: None,
                    across: edges(area.x0 + job.corner[0], job.width, window.x0, window.width()),
                    down: edges(area.y0 + job.corner[1], job.height, window.y0, window.height()),
                    bytes: match tile.classic_job(band, &job) {
                        Some(it) => it.pieces_from_last().map(|it| u64::from(it.length)).sum(),
                        None => job.lengths.iter().copied().map(u64::from).sum(),
                    },
                });
            });
        }
    }
    BlockSurvey { size: [work.plan.format.width, work.plan.format.height], blocks }
}
