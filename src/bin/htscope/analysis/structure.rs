//! How the files are coded, and where in the picture their bytes and their time are.

use htscope::{
    BlockCoder, BlockSurvey, ContainerKind, Result, Source, SurveyedBlock, Wavelet, survey_blocks,
    time_blocks,
};

use super::format::{BlockCosts, BlockTimes, Input, Layout, Settings};

const LARGEST_PRECINCT: [u32; 2] = [1 << 15; 2];
/// The most cells that a map has along the picture's longer side.
const MOST_CELLS: f64 = 32.0;
/// A map with fewer cells than this along either side is too coarse to be worth showing.
const LEAST_CELLS: usize = 6;

pub fn describe(name: &str, file: &[u8]) -> Result<Input> {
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
        bare: info.container == ContainerKind::Codestream,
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
    let resolutions = (0..count).map(|resolution| {
        let own = blocks.iter().filter(|block| block.resolution == resolution);
        spread(own.map(|block| (block, block.bytes)), [columns, rows])
    });
    Ok(BlockCosts { columns, rows, resolutions: resolutions.collect() })
}

/// `None` if the image has too few blocks.
pub fn block_times(name: &str, file: &[u8], settings: &Settings) -> Result<Option<BlockTimes>> {
    let source = Source::for_one_pass(file)?;
    let request = settings.request(&source, settings.frame.unwrap_or(0));
    let BlockSurvey { size, blocks, .. } = time_blocks(request, &settings.decoder_options())?;
    let finest = blocks.iter().map(|block| block.resolution).max();
    let finest = blocks.iter().filter(|block| Some(block.resolution) == finest);
    // Cells are square, and no smaller than the finest blocks.
    let side_of = |block: &SurveyedBlock| {
        let length = |[start, end]: [f64; 2], side: u32| (end - start) * f64::from(side);
        length(block.across, size[0]).max(length(block.down, size[1]))
    };
    let side = finest.map(side_of).fold(f64::from(size[0].max(size[1])) / MOST_CELLS, f64::max);
    let [columns, rows] = size.map(|length| (f64::from(length) / side).round() as usize);
    let timed =
        blocks.iter().map(|block| (block, block.time.unwrap_or_default().as_nanos() as u64));
    Ok((columns.min(rows) >= LEAST_CELLS && !blocks.is_empty()).then(|| BlockTimes {
        name: name.into(),
        columns,
        cells_ns: spread(timed, [columns, rows]),
    }))
}

/// Spreads each block's amount over the cells that it covers. The cells' total equals the blocks' total.
fn spread<'a>(
    blocks: impl Iterator<Item = (&'a SurveyedBlock, u64)>,
    [columns, rows]: [usize; 2],
) -> Vec<u64> {
    let mut cells = vec![0.0; columns * rows];
    for (block, amount) in blocks {
        for (row, down) in overlaps(block.down, rows) {
            for (column, across) in overlaps(block.across, columns) {
                cells[row * columns + column] += amount as f64 * down * across;
            }
        }
    }
    // Rounding each cell by itself would lose all of a small image's bytes.
    let mut sum = 0.0_f64;
    let rounded = cells.into_iter().map(|cell| {
        let before = sum.round();
        sum += cell;
        (sum.round() - before) as u64
    });
    rounded.collect()
}

/// The cells that an interval along one axis of the picture covers, each with the fraction of the
/// interval that lies in it. An interval outside the picture, which only the wavelet's margin needs,
/// goes to the nearest cell.
fn overlaps(stretch: [f64; 2], cells: usize) -> impl Iterator<Item = (usize, f64)> {
    let [mut start, mut end] = stretch.map(|edge| edge.clamp(0.0, 1.0) * cells as f64);
    if end <= start {
        start = start.floor().min(cells as f64 - 1.0);
        end = start + 1.0;
    }
    (start as usize..end.ceil() as usize).map(move |cell| {
        (cell, (end.min(cell as f64 + 1.0) - start.max(cell as f64)) / (end - start))
    })
}
