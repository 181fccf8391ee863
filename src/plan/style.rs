//! The coding style that the caller's layout options stand for.

use crate::codestream::{MAX_LEVELS, Style, Wavelet};
use crate::error::{Error, Phrase, Remedy, Result, Setting};

/// Makes a style with HT blocks and the 5/3 wavelet. Fails if the standard does not allow the
/// options.
pub fn asked_style(levels: u8, block_size: [u32; 2], precincts: &[[u32; 2]]) -> Result<Style> {
    require(usize::from(levels) <= MAX_LEVELS, Setting::Levels.number(levels), "give 0 to 32")?;
    let [width, height] = block_size;
    let sides = block_size.iter().all(|side| side.is_power_of_two() && (4..=1024).contains(side));
    let remedy = "give powers of two from 4 to 1024 whose product is at most 4096";
    require(sides && width * height <= 4096, Setting::Block.size(block_size), remedy)?;

    let count = precincts.len();
    let too_many = (Setting::Precincts, format!(" with {count} sizes for {levels} levels"));
    require(
        count <= usize::from(levels) + 1,
        too_many,
        ("give at most one more than ", Setting::Levels),
    )?;
    let mut precinct_log2 = [[15; 2]; MAX_LEVELS + 1];
    for (resolution, log2) in precinct_log2[..=levels.into()].iter_mut().enumerate() {
        let Some(&size) = precincts.get(resolution).or(precincts.last()) else {
            break;
        };
        let least = if resolution == 0 { 1 } else { 2 };
        let sides =
            size.iter().all(|side| side.is_power_of_two() && (least..=1 << 15).contains(side));
        require(sides, Setting::Precincts.size(size), "give powers of two from 2 to 32768")?;
        *log2 = size.map(|side| side.ilog2() as u8);
    }
    let block_log2 = block_size.map(|side| side.ilog2() as u8);
    Ok(Style {
        levels,
        block_log2,
        block_modes: Style::HT,
        wavelet: Wavelet::Reversible53,
        precinct_log2,
    })
}

/// Fails with "`what` is not possible" unless `holds` is true.
pub fn require(holds: bool, what: impl Into<Phrase>, remedy: impl Into<Remedy>) -> Result<()> {
    if holds { Ok(()) } else { Err(Error::invalid((what, " is not possible"), remedy)) }
}
