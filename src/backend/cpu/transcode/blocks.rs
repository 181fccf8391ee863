//! Re-codes a subband's blocks, a row at a time, into the same block partition or another.

use crate::backend::cpu::{Depth, Recoder, SourceBand, too_deep};
use crate::codestream::{Band, Block, RecodedBlock, Rect, Wavelet};
use crate::error::{Error, Phrase, Result};
use crate::limits::WorkLimits;
use crate::memory;
use crate::plan::RELAYOUT_REMEDY;
use crate::profile::{Activity, Laps};

/// A block's bytes are held by its row, by the codestream and by the file around that.
pub const COPIES_OF_OUTPUT: u64 = 3;

/// A subband as it is read and as it is written.
pub struct BandPair<'a> {
    pub source: SourceBand<'a>,
    pub source_blocks: &'a [Block],
    /// Whether the tile has blocks of Part 1.
    pub is_classic: bool,
    pub target: &'a Band,
    /// To blame if the new partition would alter samples.
    pub settings: Phrase,
    pub limits: &'a WorkLimits,
}

#[derive(Default)]
pub struct CodedRow {
    /// The blocks in `bytes`, in turn, each with its number in the tile.
    pub blocks: Vec<(usize, RecodedBlock)>,
    pub bytes: Vec<u8>,
}

/// A coefficient whose magnitude is known down to `plane`, in units of that.
#[derive(Clone, Copy, Default)]
struct Known {
    value: i32,
    plane: u32,
}

/// One thread's working memory.
#[derive(Default)]
pub struct RowCoder {
    recoder: Recoder,
    patch: Vec<Known>,
}

impl BandPair<'_> {
    /// A patch is the least rectangle of whole blocks in both partitions.
    pub fn patch_log2(&self) -> [u8; 2] {
        [0, 1].map(|axis| self.source.band.block_log2[axis].max(self.target.block_log2[axis]))
    }

    pub fn patches(&self) -> Rect {
        self.target.extent.cells(self.patch_log2())
    }

    pub fn patch_bytes(&self) -> u64 {
        (size_of::<Known>() as u64) << self.patch_log2().iter().sum::<u8>()
    }
}

fn dimensions(area: Rect) -> [u16; 2] {
    [area.width() as u16, area.height() as u16]
}

impl RowCoder {
    /// `row` counts patches.
    pub fn code(&mut self, pair: &BandPair, row: u32, laps: &mut Laps) -> Result<CodedRow> {
        let mut out = CodedRow::default();
        laps.dispatched(if pair.is_classic { Activity::Classic } else { Activity::HtCleanup });
        for cell in pair.patches().columns().map(|column| [column, row]) {
            let before = out.bytes.len();
            if pair.source.band.block_log2 != pair.target.block_log2 {
                let area = Rect::cell(cell, pair.patch_log2()).intersect(pair.target.extent);
                self.read_patch(pair, area, laps)?;
                self.write_patch(pair, area, &mut out)?;
            } else if let Some(depth) = self.read_block(pair, cell, laps)? {
                self.write_block(pair, cell, depth, &mut out)?;
            }
            laps.lap(Activity::HtEncode);
            // A few bytes of Part 1 can stand for kilobytes of HT.
            pair.limits.add_memory(COPIES_OF_OUTPUT * (out.bytes.len() - before) as u64)?;
        }
        out.bytes.shrink_to_fit();
        Ok(out)
    }

    fn read_block(
        &mut self,
        pair: &BandPair,
        cell: [u32; 2],
        laps: &mut Laps,
    ) -> Result<Option<Depth>> {
        let band = pair.source.band;
        let block = &pair.source_blocks[band.block_number(cell)];
        self.recoder.read(&pair.source, block, dimensions(band.block_area(cell)), laps)
    }

    fn write_block(
        &mut self,
        pair: &BandPair,
        cell: [u32; 2],
        depth: Depth,
        out: &mut CodedRow,
    ) -> Result<()> {
        let size = dimensions(pair.target.block_area(cell));
        let block = self.recoder.write(&pair.source, size, depth, &mut out.bytes)?;
        memory::push(&mut out.blocks, (pair.target.block_number(cell), block))
    }

    fn read_patch(&mut self, pair: &BandPair, area: Rect, laps: &mut Laps) -> Result<()> {
        memory::refill(&mut self.patch, Known::default(), area.area() as usize)?;
        for cell in area.cells(pair.source.band.block_log2).points() {
            let Some(Depth { plane, passes }) = self.read_block(pair, cell, laps)? else {
                continue;
            };
            let points = pair.source.band.block_area(cell).points();
            for (point, &value) in points.zip(&self.recoder.samples) {
                self.patch[area.index_of(point)] = match passes {
                    2 if value.abs() > 1 => Known { value: value / 2, plane: plane + 1 },
                    _ => Known { value, plane },
                };
            }
        }
        Ok(())
    }

    /// A zero is the same at any bit-plane, so only the others have to agree on one.
    fn write_patch(&mut self, pair: &BandPair, area: Rect, out: &mut CodedRow) -> Result<()> {
        for cell in area.cells(pair.target.block_log2).points() {
            let block = pair.target.block_area(cell);
            let known = || {
                let row = |y| &self.patch[area.index_of([block.x0, y])..][..block.width() as usize];
                block.rows().flat_map(row)
            };
            let mut planes = known().filter(|it| it.value != 0).map(|it| it.plane);
            let Some(mut plane) = planes.next() else { continue };
            self.recoder.samples.clear();
            if planes.all(|other| other == plane) {
                self.recoder.samples.extend(known().map(|it| it.value));
            } else if pair.source.component.style.wavelet == Wavelet::Reversible53 {
                plane = 0;
                for coefficient in known() {
                    self.recoder.samples.push(coefficient.as_integer().ok_or_else(too_deep)?);
                }
            } else {
                let effect = " would alter samples: a new code-block would hold coefficients that end at different bit-planes";
                let cause = (pair.settings.clone(), effect);
                return Err(Error::invalid(cause, RELAYOUT_REMEDY));
            }
            self.write_block(pair, cell, Depth { plane, passes: 1 }, out)?;
        }
        Ok(())
    }
}

impl Known {
    /// What a decoder makes of it for the 5/3 wavelet: the middle of what it can be.
    fn as_integer(self) -> Option<i32> {
        if self.value == 0 {
            return Some(0);
        }
        let doubled = 2 * i64::from(self.value) + i64::from(self.value.signum());
        i32::try_from(doubled.checked_mul(2i64.checked_pow(self.plane)?)? / 2).ok()
    }
}
