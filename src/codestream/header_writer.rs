//! Writes the main header and the tile-part headers (T.800 A.4 to A.7, T.814 A.2 to A.4).

use super::capabilities::Capabilities;
use super::marker::{CAP, COC, COD, COM, NLT, PLT, QCC, QCD, RGN, SIZ, SOC, SOD, SOT, TLM};
use super::non_linearity;
use super::params::{ComponentParams, Params, Style, Wavelet};
use super::size::Size;
use crate::error::{Error, Phrase, Result, Setting};

/// The bit of Pcap that announces Part 15 (T.814 A.3).
const PART_15: u32 = 1 << (32 - 15);
/// Fields of Ccap15. Its other bits stay 0, which says that all blocks are HT, with one HT set each.
const IRREVERSIBLE_HT: u16 = 1 << 5;
const HETEROGENEOUS: u16 = 1 << 11;
const HAS_ROI: u16 = 1 << 12;
const MAX_BOUND: u16 = 31;
/// The Stlm value for TLM entries with a 16-bit tile number and a 32-bit length.
const WIDE_TLM_ENTRIES: u8 = 0x60;
const MAX_PARAMETER_BYTES: usize = u16::MAX as usize - 2;
/// The Rcom value of a comment that is text in ISO 8859-15, as opposed to binary data.
pub const TEXT_COMMENT: [u8; 2] = [0, 1];
const SOT_LENGTH: usize = 12;

fn segment(out: &mut Vec<u8>, marker: u16, parameters: impl FnOnce(&mut Vec<u8>)) {
    out.extend(marker.to_be_bytes());
    let start = out.len();
    out.extend([0, 0]);
    parameters(out);
    let length = (out.len() - start) as u16;
    out[start..start + 2].copy_from_slice(&length.to_be_bytes());
}

/// What a main header says, apart from the tiles' lengths.
pub struct MainHeader<'a> {
    pub size: &'a Size,
    pub params: &'a Params,
    /// The parameters of the tiles that override the main header's.
    pub tile_params: &'a [&'a Params],
    /// Whole marker segments to add.
    pub markers: &'a [u8],
}

impl<'a> MainHeader<'a> {
    pub fn new(size: &'a Size, params: &'a Params) -> Self {
        Self { size, params, tile_params: &[], markers: &[] }
    }

    fn ht_capabilities(&self) -> u16 {
        let all = std::iter::once(&self.params).chain(self.tile_params);
        let (mut flags, mut planes) = (HETEROGENEOUS * u16::from(!self.tile_params.is_empty()), 0);
        for component in all.flat_map(|params| &params.components) {
            let irreversible = !is_reversible(&component.style);
            flags |= IRREVERSIBLE_HT * u16::from(irreversible);
            flags |= HAS_ROI * u16::from(component.roi_shift > 0);
            // An irreversible subband may have more bits than the magnitude bound: its decomposition
            // level minus 1 more (T.814 8.7.3). Without any levels, the bound therefore has to be one
            // bit higher.
            let for_level_0 = u16::from(irreversible && component.style.levels == 0);
            let own = u16::from(component.quantisation.magnitude_bits());
            planes = planes.max(own + u16::from(component.roi_shift) + for_level_0);
        }
        // The field counts bit-planes from 8 in steps of one as far as 27, and then in steps of four.
        let bound = match planes {
            ..=27 => planes.saturating_sub(8),
            _ => 19 + (planes - 27).div_ceil(4),
        };
        flags | bound.min(MAX_BOUND)
    }
}

/// Writes a main header. If `tile_lengths` is given, as a tile number and a length for each
/// tile-part, the header gets TLM markers.
pub fn main_header(header: &MainHeader, tile_lengths: Option<&[(u16, u32)]>) -> Vec<u8> {
    let mut out = Vec::with_capacity(256);
    write_start(header.size, header.ht_capabilities(), &mut out);
    write_params(header.params, None, &mut out);
    for parameters in non_linearity::markers(&header.size.components) {
        segment(&mut out, NLT, |out| out.extend(parameters));
    }
    out.extend(header.markers);
    write_tile_lengths(tile_lengths.unwrap_or_default(), &mut out);
    out
}

/// Writes SOC, SIZ and CAP.
pub(super) fn write_start(size: &Size, ht_capabilities: u16, out: &mut Vec<u8>) {
    out.extend(SOC.to_be_bytes());
    segment(out, SIZ, |out| write_size(size, out));
    segment(out, CAP, |out| {
        out.extend(PART_15.to_be_bytes());
        out.extend(ht_capabilities.to_be_bytes());
    });
}

/// The Ccap15 for a codestream that combines the tiles of two others: the flags of both, and the
/// larger magnitude bound.
pub(super) fn joint_capabilities(first: u16, second: u16) -> u16 {
    (first | second) & !MAX_BOUND | (first & MAX_BOUND).max(second & MAX_BOUND)
}

/// Writes the TLM markers (T.800 A.7.1).
pub(super) fn write_tile_lengths(lengths: &[(u16, u32)], out: &mut Vec<u8>) {
    for (index, lengths) in lengths.chunks((MAX_PARAMETER_BYTES - 2) / 6).enumerate() {
        segment(out, TLM, |out| {
            out.extend([index as u8, WIDE_TLM_ENTRIES]);
            for (tile, length) in lengths {
                out.extend(tile.to_be_bytes());
                out.extend(length.to_be_bytes());
            }
        });
    }
}

/// As many COM segments as the text needs, which is none if it is empty (T.800 A.9.2).
pub fn comment_segments(text: &str) -> Vec<u8> {
    let mut out = Vec::new();
    for piece in text.as_bytes().chunks(MAX_PARAMETER_BYTES - TEXT_COMMENT.len()) {
        segment(&mut out, COM, |out| out.extend(TEXT_COMMENT.iter().chain(piece)));
    }
    out
}

/// Writes the parameters of SIZ (T.800 A.5.1).
fn write_size(size: &Size, out: &mut Vec<u8>) {
    out.extend(Capabilities::to_write(size.components.iter().any(|it| it.float)).to_be_bytes());
    let image = [size.image.x1, size.image.y1, size.image.x0, size.image.y0];
    for value in image.into_iter().chain(size.tile_size).chain(size.tile_origin) {
        out.extend(value.to_be_bytes());
    }
    out.extend((size.components.len() as u16).to_be_bytes());
    for component in &size.components {
        out.push(component.depth_byte());
        out.extend(component.subsampling);
    }
}

/// Writes COD, QCD, and any COC, QCC and RGN (T.800 A.6). They are for the main header, or, if `main`
/// is given, for a tile's header that overrides `main`.
pub fn write_params(params: &Params, main: Option<&Params>, out: &mut Vec<u8>) {
    let first = &params.components[0];
    let name = |index: usize, out: &mut Vec<u8>| {
        out.extend(&(index as u16).to_be_bytes()[usize::from(params.components.len() <= 256)..]);
    };
    segment(out, COD, |out| {
        out.extend([has_precincts(&first.style).into(), params.tile.order as u8]);
        out.extend(params.tile.layers.to_be_bytes());
        out.push(params.tile.colour_transform.into());
        write_style(&first.style, out);
    });
    segment(out, QCD, |out| write_steps(first, out));
    for (index, component) in params.components.iter().enumerate() {
        if component.style != first.style {
            segment(out, COC, |out| {
                name(index, out);
                out.push(has_precincts(&component.style).into());
                write_style(&component.style, out);
            });
        }
        if (component.quantisation, component.style.wavelet)
            != (first.quantisation, first.style.wavelet)
        {
            segment(out, QCC, |out| {
                name(index, out);
                write_steps(component, out);
            });
        }
        if component.roi_shift != main.map_or(0, |main| main.components[index].roi_shift) {
            segment(out, RGN, |out| {
                name(index, out);
                out.extend([0, component.roi_shift]);
            });
        }
    }
}

fn is_reversible(style: &Style) -> bool {
    style.wavelet == Wavelet::Reversible53
}

fn has_precincts(style: &Style) -> bool {
    style.precinct_log2[..=style.levels.into()].iter().any(|&log2| log2 != [15, 15])
}

fn write_style(style: &Style, out: &mut Vec<u8>) {
    let [width, height] = style.block_log2.map(|log2| log2 - 2);
    out.extend([style.levels, width, height, style.block_modes, is_reversible(style).into()]);
    if has_precincts(style) {
        out.extend(style.precinct_log2[..=style.levels.into()].iter().map(|[x, y]| x | y << 4));
    }
}

/// Writes the parameters of QCD or QCC, with a step for every subband (T.800 A.6.4). `quantisation`
/// must not have derived steps.
fn write_steps(ComponentParams { style, quantisation, .. }: &ComponentParams, out: &mut Vec<u8>) {
    let reversible = is_reversible(style);
    out.push(quantisation.guard_bits << 5 | if reversible { 0 } else { 2 });
    for step in &quantisation.steps[..quantisation.count.into()] {
        out.extend(&step.to_be_bytes()[..if reversible { 1 } else { 2 }]);
    }
}

pub fn too_large(tile: usize, what: impl Into<Phrase>) -> Error {
    Error::invalid((format!("tile {tile} has "), what.into()), ("give a smaller ", Setting::Tile))
}

/// Writes a tile-part's header: SOT, `markers`, PLT if there are `packet_lengths`, and SOD
/// (T.800 A.4.2, A.7.3). Returns the header, and the length of the whole tile-part.
pub fn tile_header(
    tile: usize,
    [part, part_count]: [u8; 2],
    markers: &[u8],
    packet_bytes: usize,
    packet_lengths: &[usize],
) -> Result<(Vec<u8>, u32)> {
    let mut plt = Vec::new();
    let (mut rest, mut indices) = (packet_lengths.iter().peekable(), 0..=u8::MAX);
    while rest.peek().is_some() {
        let index = indices
            .next()
            .ok_or_else(|| too_large(tile, ("too many packets for ", Setting::Plt)))?;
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
    let length = u32::try_from(SOT_LENGTH + markers.len() + plt.len() + 2 + packet_bytes)
        .map_err(|_| too_large(tile, "over 4 GiB"))?;
    let mut out = Vec::with_capacity(SOT_LENGTH + markers.len() + plt.len() + 2);
    segment(&mut out, SOT, |out| {
        out.extend((tile as u16).to_be_bytes());
        out.extend(length.to_be_bytes());
        out.extend([part, part_count]);
    });
    out.extend(markers);
    out.extend(plt);
    out.extend(SOD.to_be_bytes());
    Ok((out, length))
}
