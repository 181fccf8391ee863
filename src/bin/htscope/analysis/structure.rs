//! How the files are coded, and where in the picture their bytes are.

use std::borrow::Cow;

use htscope::{BlockCoder, BlockSurvey, Result, Source, Wavelet, survey_blocks};

use super::format::{BlockCosts, Input, Layout, Settings};
use super::workload::{Workload, blame};

const LARGEST_PRECINCT: [u32; 2] = [1 << 15; 2];
/// Along the picture's longer side.
const MOST_CELLS: f64 = 32.0;

pub fn describe_all(workload: &Workload, coded: &[Cow<[u8]>]) -> Result<Vec<Input>> {
    let named = workload.files.iter().map(|(name, _)| name).zip(coded);
    named.map(|(name, file)| describe_one(name, file).map_err(|it| blame(name, it))).collect()
}

fn describe_one(name: &str, file: &[u8]) -> Result<Input> {
    let source = Source::for_one_pass(file)?;
    let (info, tlm, plt) = (source.info()?, source.has_tlm()?, source.has_plt()?);
    let mut precincts = info.precinct_sizes;
    while matches!(precincts[..], [.., before, last] if before == last) {
        precincts.pop();
    }
    if precincts == [LARGEST_PRECINCT] {
        precincts.clear();
    }
    Ok(Input {
        name: name.into(),
        coded_bytes: file.len() as u64,
        frames: info.frames,
        width: info.width,
        height: info.height,
        bit_depths: info.components.iter().map(|component| component.bit_depth).collect(),
        subsampled: info.components.iter().any(|component| component.subsampling != [1, 1]),
        classic_blocks: info.block_coder != BlockCoder::Ht,
        reversible: info.wavelet == Wavelet::Reversible53,
        layers: info.layers,
        layout: Layout {
            levels: info.levels,
            block: info.block_size,
            tile: (info.tiles != [1, 1]).then_some(info.tile_size),
            precincts,
            order: info.order.to_string(),
            tlm,
            plt,
        },
        comments: info.comments,
    })
}

pub fn block_costs(file: &[u8], settings: &Settings) -> Result<BlockCosts> {
    let source = Source::for_one_pass(file)?;
    let request = settings.request(&source, settings.frame.unwrap_or(0));
    let BlockSurvey { size, blocks, .. } = survey_blocks(request, &settings.decoder_options())?;
    let longer = f64::from(size[0].max(size[1]));
    let [columns, rows] = size.map(|side| (f64::from(side) / longer * MOST_CELLS).ceil() as usize);
    let count = blocks.iter().map(|block| block.resolution + 1).max().unwrap_or(0);
    let mut resolutions = vec![vec![0.0; columns * rows]; count];
    for block in blocks {
        for (row, down) in overlaps(block.down, rows) {
            for (column, across) in overlaps(block.across, columns) {
                resolutions[block.resolution][row * columns + column] +=
                    block.bytes as f64 * down * across;
            }
        }
    }
    let rounded = |cells: &Vec<f64>| cells.iter().map(|bytes| bytes.round() as u64).collect();
    Ok(BlockCosts { columns, rows, resolutions: resolutions.iter().map(rounded).collect() })
}

/// The cells that a stretch of the picture covers, and the fraction of the stretch in each.
fn overlaps(stretch: [f64; 2], cells: usize) -> impl Iterator<Item = (usize, f64)> {
    let [start, end] = stretch.map(|edge| edge.clamp(0.0, 1.0) * cells as f64);
    (start as usize..end.ceil() as usize).filter(move |_| end > start).map(move |cell| {
        (cell, (end.min(cell as f64 + 1.0) - start.max(cell as f64)) / (end - start))
    })
}
