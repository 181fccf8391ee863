//! One tile's share of a request: its shape, and where the bytes of its code-blocks are.

use std::ops::{Deref, Range};
use std::sync::Arc;

use super::block::BlockJob;
use super::classic::{ClassicJob, count_classic};
use super::shape::TileShape;
use crate::codestream::{Block, Lack, Piece, Quirk, Quirks, Reading, TileIndex};
use crate::error::{Error, Result};

/// What a tile of a partial image lacks.
#[derive(Debug)]
pub struct Shortfall {
    pub cause: Error,
    pub precincts: u64,
    pub blocks: u64,
}

#[derive(Debug)]
pub struct TilePlan {
    pub shape: Arc<TileShape>,
    pub payload_bytes: u64,
    pub has_refinement: bool,
    /// Whether any block is a Part 1 block. The `BlockJob` of such a block says that it has no data,
    /// and [`classic_job`](Self::classic_job) gives its real job.
    pub has_classic: bool,
    pub shortfall: Option<Box<Shortfall>>,
    pub quirks: Quirks,
    /// The block of each block job, in the same order.
    pub(super) blocks: Vec<Block>,
    /// The pieces of the Part 1 blocks' codeword segments.
    pub(super) pieces: Vec<Piece>,
    /// Ranges that hold all of the blocks' bytes, in file order.
    pub(super) bodies: Vec<Range<usize>>,
}

impl Deref for TilePlan {
    type Target = TileShape;

    fn deref(&self) -> &TileShape {
        &self.shape
    }
}

impl TilePlan {
    /// `index` has exactly the blocks that `shape` wants. Missing packets, and blocks whose packet
    /// headers are impossible, are errors. With `allow_partial` they are left out instead, and noted
    /// in `shortfall`.
    pub(super) fn new(
        shape: Arc<TileShape>,
        TileIndex { blocks, pieces, bodies, .. }: TileIndex,
        Reading { lack, quirks }: Reading,
        allow_partial: bool,
    ) -> Result<Self> {
        let shortfall = match lack {
            Some(lack) if !allow_partial => return Err(lack.cause),
            Some(Lack { cause, precincts }) => {
                Some(Box::new(Shortfall { cause, precincts: precincts as u64, blocks: 0 }))
            }
            None => None,
        };
        let mut plan = Self {
            shape,
            payload_bytes: 0,
            has_refinement: false,
            has_classic: false,
            shortfall,
            quirks,
            blocks,
            pieces,
            bodies,
        };
        match plan.survey() {
            Err(_) if allow_partial => plan.drop_impossible_blocks(),
            outcome => outcome?,
        }
        Ok(plan)
    }

    /// Leaves out the data of these block jobs, each given with its band and its fault.
    pub fn drop_blocks<'a>(&mut self, faulty: impl Iterator<Item = (usize, &'a BlockJob, Error)>) {
        for (band, job, cause) in faulty {
            self.drop_block(self.block_number(band, job), cause);
        }
        self.survey().expect("the blocks that are left have passed before");
    }

    pub fn classic_block_count(&self) -> u64 {
        if self.has_classic { count_classic(&self.blocks) } else { 0 }
    }

    /// The number of pieces in all Part 1 blocks.
    pub fn piece_count(&self) -> usize {
        self.pieces.len()
    }

    /// The job to run in place of `job`, if its block is a Part 1 block with data.
    pub fn classic_job(&self, band: usize, job: &BlockJob) -> Option<ClassicJob<'_>> {
        let block = &self.blocks[self.block_number(band, job)];
        let coded = self.bands[band].coding.classic_job(block, &self.pieces).ok()??;
        Some(ClassicJob { size: [job.width, job.height], ..coded })
    }

    /// Calls `emit` with each block job of these bands, row by row, and with the number of its band.
    #[inline]
    pub fn flatten(&self, bands: Range<usize>, mut emit: impl FnMut(usize, BlockJob)) {
        for (number, band) in bands.clone().zip(&self.bands[bands]) {
            let (coding, mut blocks) = (band.coding, self.blocks[band.jobs()].iter());
            for (y, height) in band.rows() {
                for ((x, width), block) in band.columns().zip(&mut blocks) {
                    // `survey` has refused any tile with a block for which this fails.
                    let job = coding.job(block).unwrap_or_default();
                    emit(number, BlockJob { corner: [x, y], width, height, ..job });
                }
            }
        }
    }

    /// Completes all the jobs of a band, which have only their positions and sizes so far. `locate`
    /// turns a file offset into the offset that a job is to have.
    ///
    /// The GPU sits idle until this is done. As a loop of its own it needs few enough values to keep
    /// them in registers, which makes it several times as fast as [`flatten`](Self::flatten).
    #[inline(never)]
    pub fn complete<'a>(
        &self,
        band: usize,
        jobs: impl Iterator<Item = &'a mut BlockJob>,
        locate: impl Fn(u64) -> u64,
    ) {
        let band = &self.bands[band];
        let coding = band.coding;
        for (job, block) in jobs.zip(&self.blocks[band.jobs()]) {
            coding.complete(job, block, &locate);
        }
    }

    /// Checks every block, and sets `payload_bytes`, `has_refinement` and `has_classic`.
    pub(super) fn survey(&mut self) -> Result<()> {
        let (mut payload_bytes, mut has_refinement, mut has_classic) = (0, false, false);
        let mut has_surplus = false;
        for band in &self.bands {
            let (coding, blocks) = (band.coding, &self.blocks[band.jobs()]);
            if let Some((bytes, is_refined)) = coding.survey_if_all_plain(blocks) {
                payload_bytes += bytes;
                has_refinement |= is_refined;
                continue;
            }
            for block in blocks {
                let coded = coding.job(block).map_err(|fault| fault.at(block.offsets[0]))?;
                payload_bytes += coded.lengths.iter().map(|&bytes| u64::from(bytes)).sum::<u64>();
                has_refinement |= coded.passes > 1;
                has_surplus |= coding.has_surplus_passes(block);
            }
        }
        for band in self.bands.iter().filter(|_| !self.pieces.is_empty()) {
            for block in &self.blocks[band.jobs()] {
                has_surplus |= band.coding.has_surplus_passes(block);
                if let Some(job) = band.coding.classic_job(block, &self.pieces)? {
                    payload_bytes +=
                        job.pieces_from_last().map(|it| u64::from(it.length)).sum::<u64>();
                    has_classic = true;
                }
            }
        }
        (self.payload_bytes, self.has_refinement, self.has_classic) =
            (payload_bytes, has_refinement, has_classic);
        self.quirks |= Quirk::SurplusPasses.when(has_surplus);
        Ok(())
    }

    fn drop_impossible_blocks(&mut self) {
        for band in &self.shape.clone().bands {
            for number in band.jobs() {
                let block = &self.blocks[number];
                let as_ht = band.coding.job(block).err().map(|fault| fault.at(block.offsets[0]));
                let as_classic = || band.coding.classic_job(block, &self.pieces).err();
                if let Some(cause) = as_ht.or_else(as_classic) {
                    self.drop_block(number, cause);
                }
            }
        }
        self.survey().expect("the blocks that are left have just passed");
    }

    fn drop_block(&mut self, number: usize, cause: Error) {
        self.blocks[number] = Block::default();
        let first = || Box::new(Shortfall { cause, precincts: 0, blocks: 0 });
        self.shortfall.get_or_insert_with(first).blocks += 1;
    }

    fn block_number(&self, band: usize, job: &BlockJob) -> usize {
        let band = &self.bands[band];
        let corner = [band.area.x0 + job.corner[0], band.area.y0 + job.corner[1]];
        let cell = [0, 1].map(|axis| corner[axis] >> band.block_log2[axis]);
        band.first_job + band.cells.index_of(cell)
    }
}
