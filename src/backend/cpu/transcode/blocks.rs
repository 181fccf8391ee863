//! Re-codes a subband's blocks, a row at a time, into the same block partition or another.

use crate::backend::cpu::Recoder;
use crate::codestream::{RecodedBlock, Rect};
use crate::error::Result;
use crate::memory;
use crate::plan::{BandPair, COPIES_OF_OUTPUT, Depth, Recoding, block_size};
use crate::profile::{Activity, Laps};

#[derive(Default)]
pub struct CodedRow {
    /// The blocks whose segments are in `bytes`, in the same order, each with its number in the
    /// codestream.
    pub blocks: Vec<(usize, RecodedBlock)>,
    pub bytes: Vec<u8>,
}

/// A coefficient whose magnitude is known down to the bit-plane `plane`. `value` is in units of that
/// bit-plane.
#[derive(Clone, Copy, Default)]
struct Known {
    value: i64,
    plane: u32,
}

/// One thread's working memory.
#[derive(Default)]
pub struct RowCoder {
    recoder: Recoder,
    patch: Vec<Known>,
}

/// The size of a *patch*: the smallest rectangle that consists of whole blocks in both partitions.
fn patch_log2(pair: &BandPair) -> [u8; 2] {
    [0, 1].map(|axis| pair.source.block_log2[axis].max(pair.target.block_log2[axis]))
}

pub fn patches(pair: &BandPair) -> Rect {
    pair.target.extent.cells(patch_log2(pair))
}

pub fn patch_bytes(pair: &BandPair) -> u64 {
    (size_of::<Known>() as u64) << patch_log2(pair).iter().sum::<u8>()
}

impl RowCoder {
    /// Re-codes one row of a subband's patches.
    pub fn code(
        &mut self,
        work: &Recoding,
        pair: &BandPair,
        row: u32,
        laps: &mut Laps,
    ) -> Result<CodedRow> {
        let mut out = CodedRow::default();
        laps.dispatched(if pair.is_classic() { Activity::Classic } else { Activity::HtCleanup });
        for cell in patches(pair).columns().map(|column| [column, row]) {
            let before = out.bytes.len();
            if !pair.keeps_blocks() {
                let area = Rect::cell(cell, patch_log2(pair)).intersect(pair.target.extent);
                self.read_patch(work.file(), pair, area, laps)?;
                self.write_patch(pair, area, &mut out)?;
            } else if let Some(depth) = self.recoder.read(work.file(), pair, cell, laps)? {
                self.write_block(pair, cell, depth, &mut out)?;
            }
            laps.lap(Activity::HtEncode);
            // The output counts against the memory limit as it grows, since a few bytes of Part 1
            // data can become kilobytes of HT.
            work.limits.add_memory(COPIES_OF_OUTPUT * (out.bytes.len() - before) as u64)?;
        }
        out.bytes.shrink_to_fit();
        Ok(out)
    }

    fn write_block(
        &mut self,
        pair: &BandPair,
        cell: [u32; 2],
        depth: Depth,
        out: &mut CodedRow,
    ) -> Result<()> {
        let size = block_size(pair.target.block_area(cell));
        let block = self.recoder.write(pair, size, depth, &mut out.bytes)?;
        memory::push(&mut out.blocks, (pair.block_number(cell), block))
    }

    fn read_patch(
        &mut self,
        file: &[u8],
        pair: &BandPair,
        area: Rect,
        laps: &mut Laps,
    ) -> Result<()> {
        memory::refill(&mut self.patch, Known::default(), area.area() as usize)?;
        for cell in area.cells(pair.source.block_log2).points() {
            let Some(Depth { plane, passes }) = self.recoder.read(file, pair, cell, laps)? else {
                continue;
            };
            let points = pair.source.block_area(cell).points();
            for (point, value) in points.zip(self.recoder.samples()) {
                self.patch[area.index_of(point)] = match passes {
                    2 if value.abs() > 1 => Known { value: value / 2, plane: plane + 1 },
                    _ => Known { value, plane },
                };
            }
        }
        Ok(())
    }

    /// Codes the output blocks of a patch. The coefficients of a block have to end at one bit-plane,
    /// except for zeros, which are the same at any bit-plane.
    fn write_patch(&mut self, pair: &BandPair, area: Rect, out: &mut CodedRow) -> Result<()> {
        for cell in area.cells(pair.target.block_log2).points() {
            let block = pair.target.block_area(cell);
            let known = || {
                let row = |y| &self.patch[area.index_of([block.x0, y])..][..block.width() as usize];
                block.rows().flat_map(row)
            };
            let mut planes = known().filter(|it| it.value != 0).map(|it| it.plane);
            let Some(mut plane) = planes.next() else { continue };
            if planes.all(|other| other == plane) {
                self.recoder.set_samples(pair, known().map(|it| it.value))?;
            } else if pair.is_reversible() {
                plane = 0;
                self.recoder.set_samples(pair, known().map(|it| it.as_integer()))?;
            } else {
                return Err(pair.mixed_planes());
            }
            self.write_block(pair, cell, Depth { plane, passes: 1 }, out)?;
        }
        Ok(())
    }
}

impl Known {
    /// The integer that a decoder reconstructs for the 5/3 wavelet: the midpoint of the possible
    /// values. If that overflows it saturates, to a value that the block coder still refuses.
    fn as_integer(self) -> i64 {
        let doubled = self.value.saturating_mul(2).saturating_add(self.value.signum());
        doubled.saturating_mul(2i64.saturating_pow(self.plane)) / 2
    }
}
