//! Writes the main header and the tile-part headers.

use super::marker::{COD, QCC, QCD, SIZ, SOC, SOD, SOT};
use super::params::{Params, Quantisation, Wavelet};
use super::size::Size;
use crate::error::{Error, Result};

const CAP: u16 = 0xFF50;
const TLM: u16 = 0xFF55;
const PLT: u16 = 0xFF58;

/// The Rsiz bit that points to CAP, and CAP's bit for Part 15.
const HAS_CAPABILITIES: u16 = 0x4000;
const PART_15: u32 = 1 << (32 - 15);
const IRREVERSIBLE_HT: u16 = 1 << 5;
/// TLM entries with a 16-bit tile number and a 32-bit length.
const WIDE_TLM_ENTRIES: u8 = 0x60;
const MAX_PARAMETER_BYTES: usize = u16::MAX as usize - 2;
const SOT_LENGTH: usize = 12;

fn segment(out: &mut Vec<u8>, marker: u16, parameters: impl FnOnce(&mut Vec<u8>)) {
    out.extend(marker.to_be_bytes());
    let start = out.len();
    out.extend([0, 0]);
    parameters(out);
    let length = (out.len() - start) as u16;
    out[start..start + 2].copy_from_slice(&length.to_be_bytes());
}

/// All components have the first one's style. With `tile_lengths`, it has TLM markers.
pub fn main_header(size: &Size, params: &Params, tile_lengths: Option<&[u32]>) -> Vec<u8> {
    let first = &params.components[0];
    let reversible = first.style.wavelet == Wavelet::Reversible53;
    let mut out = Vec::with_capacity(256);
    out.extend(SOC.to_be_bytes());
    segment(&mut out, SIZ, |out| write_size(size, out));
    segment(&mut out, CAP, |out| {
        let planes = params.components.iter().map(|each| each.quantisation.magnitude_bits()).max();
        // An irreversible subband may have the bound's bits plus its level, less one.
        let for_level_0 = u16::from(!reversible && first.style.levels == 0);
        // The bound counts up from 8 one by one as far as 27, and then by fours.
        let bound = match u16::from(planes.unwrap_or(0)) + for_level_0 {
            planes @ ..=27 => planes.saturating_sub(8),
            planes => 19 + (planes - 27).div_ceil(4),
        };
        out.extend(PART_15.to_be_bytes());
        out.extend((bound | if reversible { 0 } else { IRREVERSIBLE_HT }).to_be_bytes());
    });
    segment(&mut out, COD, |out| {
        let style = &first.style;
        let precincts = &style.precinct_log2[..=style.levels.into()];
        let has_precincts = precincts.iter().any(|&log2| log2 != [15, 15]);
        out.extend([has_precincts.into(), params.tile.order as u8]);
        out.extend(params.tile.layers.to_be_bytes());
        out.extend([params.tile.colour_transform.into(), style.levels]);
        out.extend([
            style.block_log2[0] - 2,
            style.block_log2[1] - 2,
            style.block_modes,
            reversible.into(),
        ]);
        out.extend(precincts.iter().filter(|_| has_precincts).map(|[x, y]| x | y << 4));
    });
    segment(&mut out, QCD, |out| write_steps(&first.quantisation, reversible, out));
    for (index, component) in params.components.iter().enumerate() {
        if component.quantisation != first.quantisation {
            segment(&mut out, QCC, |out| {
                out.extend(
                    &(index as u16).to_be_bytes()[usize::from(params.components.len() <= 256)..],
                );
                write_steps(&component.quantisation, reversible, out);
            });
        }
    }
    let per_segment = (MAX_PARAMETER_BYTES - 2) / 6;
    for (index, lengths) in tile_lengths.unwrap_or_default().chunks(per_segment).enumerate() {
        segment(&mut out, TLM, |out| {
            out.extend([index as u8, WIDE_TLM_ENTRIES]);
            for (tile, length) in (index * per_segment..).zip(lengths) {
                out.extend((tile as u16).to_be_bytes());
                out.extend(length.to_be_bytes());
            }
        });
    }
    out
}

fn write_size(size: &Size, out: &mut Vec<u8>) {
    out.extend(HAS_CAPABILITIES.to_be_bytes());
    let image = [size.image.x1, size.image.y1, size.image.x0, size.image.y0];
    for value in image.into_iter().chain(size.tile_size).chain(size.tile_origin) {
        out.extend(value.to_be_bytes());
    }
    out.extend((size.components.len() as u16).to_be_bytes());
    for component in &size.components {
        out.push((component.bit_depth - 1) | u8::from(component.signed) << 7);
        out.extend(component.subsampling);
    }
}

fn write_steps(quantisation: &Quantisation, reversible: bool, out: &mut Vec<u8>) {
    out.push(quantisation.guard_bits << 5 | if reversible { 0 } else { 2 });
    for step in &quantisation.steps[..quantisation.count.into()] {
        out.extend(&step.to_be_bytes()[..if reversible { 1 } else { 2 }]);
    }
}

/// The header of a tile's only part, with PLT markers for any `packet_lengths`, and the length
/// of the whole part.
pub fn tile_header(
    tile: usize,
    packet_bytes: usize,
    packet_lengths: &[usize],
) -> Result<(Vec<u8>, u32)> {
    let too_large =
        |what| Error::invalid(format!("tile {tile} has {what}"), "give a smaller --tile");
    let mut plt = Vec::new();
    let (mut rest, mut indices) = (packet_lengths.iter().peekable(), 0..=u8::MAX);
    while rest.peek().is_some() {
        let index = indices.next().ok_or_else(|| too_large("too many packets for --plt"))?;
        segment(&mut plt, PLT, |out| {
            let end = out.len() + MAX_PARAMETER_BYTES;
            out.push(index);
            let sevens = |length: usize| length.max(1).ilog2() as usize / 7 + 1;
            while let Some(&length) = rest.next_if(|&&length| out.len() + sevens(length) <= end) {
                let byte =
                    |place: usize| (length >> (7 * place)) as u8 & 0x7F | u8::from(place > 0) << 7;
                out.extend((0..sevens(length)).rev().map(byte));
            }
        });
    }
    let length = u32::try_from(SOT_LENGTH + plt.len() + 2 + packet_bytes)
        .map_err(|_| too_large("over 4 GiB"))?;
    let mut out = Vec::with_capacity(SOT_LENGTH + plt.len() + 2);
    segment(&mut out, SOT, |out| {
        out.extend((tile as u16).to_be_bytes());
        out.extend(length.to_be_bytes());
        out.extend([0, 1]);
    });
    out.extend(plt);
    out.extend(SOD.to_be_bytes());
    Ok((out, length))
}
