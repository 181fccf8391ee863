//! The coding parameters in COD, COC, QCD, QCC, RGN and POC, and how they override each other
//! (T.800 A.6).

use serde::{Deserialize, Serialize};

use super::capabilities::PART_2_REMEDY;
use super::marker::{COC, COD, POC, QCC, QCD, RGN, Segment};
use super::progression::{PacketOrder, Progression};
use crate::error::{Error, Result};
use crate::memory;

pub const MAX_LEVELS: usize = 32;
const MAX_BANDS: usize = 3 * MAX_LEVELS + 1;

/// The wavelet of a component.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Wavelet {
    /// The integer 5/3 wavelet, which allows lossless coding.
    #[serde(rename = "5/3")]
    Reversible53,
    /// The floating-point 9/7 wavelet.
    #[serde(rename = "9/7")]
    Irreversible97,
}

/// The coder of a component's code-blocks.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum BlockCoder {
    /// The high-throughput coder of Part 15.
    Ht,
    /// The arithmetic coder of Part 1.
    Classic,
    /// Each block uses one of the two coders.
    Mixed,
}

/// What COD and COC say of a component (T.800 A.6.1, A.6.2).
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Style {
    pub levels: u8,
    pub block_log2: [u8; 2],
    pub block_modes: u8,
    pub wavelet: Wavelet,
    /// The precinct size of each resolution, from the lowest resolution up.
    pub precinct_log2: [[u8; 2]; MAX_LEVELS + 1],
}

/// What QCD and QCC say of a component (T.800 A.6.4, A.6.5).
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Quantisation {
    pub guard_bits: u8,
    /// Whether only the first step is given, and the others are derived from it.
    pub derived: bool,
    pub count: u8,
    /// Five bits of exponent and eleven of mantissa for each subband.
    pub steps: [u16; MAX_BANDS],
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ComponentParams {
    pub style: Style,
    pub quantisation: Quantisation,
    pub roi_shift: u8,
}

/// What COD says of all components together.
#[derive(Debug, Clone, Copy)]
pub struct TileStyle {
    pub order: PacketOrder,
    pub layers: u16,
    pub colour_transform: bool,
    pub header_end_markers: bool,
}

/// The parameters in force in the main header or in a tile.
#[derive(Debug, Clone)]
pub struct Params {
    pub tile: TileStyle,
    pub components: Vec<ComponentParams>,
    /// The progressions that POC lists. If there are none, `tile.order` holds for all packets.
    pub progressions: Vec<Progression>,
}

impl Params {
    /// `end` is the offset at which the main header ends.
    pub fn of_main_header(segments: &[Segment], components: usize, end: usize) -> Result<Self> {
        let find = |marker, name| {
            let found = segments.iter().find(|segment| segment.marker == marker).copied();
            found
                .ok_or_else(|| Error::corrupt(end, format!("the main header has no {name} marker")))
        };
        let (tile, style) = read_cod(find(COD, "COD")?)?;
        let quantisation = Quantisation::read(find(QCD, "QCD")?)?;
        let component = ComponentParams { style, quantisation, roi_shift: 0 };
        let components = memory::filled(component, components)?;
        let mut params = Self { tile, components, progressions: Vec::new() };
        params.apply_specific(segments)?;
        Ok(params)
    }

    /// The parameters of a tile with these segments in its headers. `None` if the segments override
    /// nothing.
    pub fn overridden(&self, segments: &[Segment]) -> Result<Option<Self>> {
        let last = |marker| segments.iter().rfind(|segment| segment.marker == marker).copied();
        if [COD, COC, QCD, QCC, RGN, POC].into_iter().all(|marker| last(marker).is_none()) {
            return Ok(None);
        }
        memory::expect(size_of_val(&self.components[..]) as u64)?;
        let mut params = self.clone();
        if let Some(cod) = last(COD) {
            let (tile, style) = read_cod(cod)?;
            params.tile = tile;
            params.components.iter_mut().for_each(|component| component.style = style);
        }
        if let Some(qcd) = last(QCD) {
            let quantisation = Quantisation::read(qcd)?;
            params.components.iter_mut().for_each(|each| each.quantisation = quantisation);
        }
        if last(POC).is_some() {
            params.progressions.clear();
        }
        params.apply_specific(segments)?;
        Ok(Some(params))
    }

    /// Applies COC, QCC, RGN (T.800 A.6.3) and POC. They take precedence over the COD and QCD of the
    /// same header, wherever they stand in it.
    fn apply_specific(&mut self, segments: &[Segment]) -> Result<()> {
        for mut segment in segments.iter().copied() {
            match segment.marker {
                COC => {
                    let component = self.named_component(&mut segment)?;
                    let flags = segment.u8()?;
                    component.style = Style::read(segment, flags)?;
                }
                QCC => {
                    let component = self.named_component(&mut segment)?;
                    component.quantisation = Quantisation::read(segment)?;
                }
                RGN => {
                    let component = self.named_component(&mut segment)?;
                    if segment.u8()? != 0 {
                        let feature = "a region of interest other than max-shift";
                        return Err(Error::unsupported(feature, PART_2_REMEDY).at(segment.offset));
                    }
                    component.roi_shift = segment.u8()?;
                }
                POC => self.read_poc(segment)?,
                _ => {}
            }
        }
        Ok(())
    }

    /// Reads a POC marker (T.800 A.6.6).
    fn read_poc(&mut self, mut poc: Segment) -> Result<()> {
        while !poc.rest.is_empty() {
            let (first_resolution, first_component) = (poc.u8()?, self.component_index(&mut poc)?);
            let (layer_end, resolution_end) = (poc.u16()?, poc.u8()?);
            let component_end = match self.component_index(&mut poc)? {
                0 => u16::MAX,
                end => end,
            };
            let progression = Progression {
                order: PacketOrder::read(&mut poc)?,
                resolutions: first_resolution..resolution_end,
                components: first_component..component_end,
                layer_end,
            };
            memory::push(&mut self.progressions, progression)?;
        }
        Ok(())
    }

    fn component_index(&self, segment: &mut Segment) -> Result<u16> {
        if self.components.len() <= 256 { segment.u8().map(u16::from) } else { segment.u16() }
    }

    fn named_component(&mut self, segment: &mut Segment) -> Result<&mut ComponentParams> {
        let index = usize::from(self.component_index(segment)?);
        self.components.get_mut(index).ok_or_else(|| segment.fault("names a missing component"))
    }
}

fn read_cod(mut cod: Segment) -> Result<(TileStyle, Style)> {
    let flags = cod.u8()?;
    let (order, layers, transform) = (PacketOrder::read(&mut cod)?, cod.u16()?, cod.u8()?);
    cod.require(layers > 0, "gives no layers")?;
    if flags > 7 || transform > 1 {
        let feature = "this coding style or component transform";
        return Err(Error::unsupported(feature, PART_2_REMEDY).at(cod.offset));
    }
    let (colour_transform, header_end_markers) = (transform == 1, flags & 4 != 0);
    let tile = TileStyle { order, layers, colour_transform, header_end_markers };
    Ok((tile, Style::read(cod, flags)?))
}

impl Style {
    const CAUSAL: u8 = 0x08;
    pub const HT: u8 = 0x40;
    const MIXED: u8 = 0x80;

    fn read(mut segment: Segment, flags: u8) -> Result<Self> {
        let levels = segment.u8()?;
        segment.require(usize::from(levels) <= MAX_LEVELS, "gives over 32 wavelet levels")?;
        let (width, height) = (segment.u8()?, segment.u8()?);
        segment.require(width.saturating_add(height) <= 8, "gives blocks of over 4096 samples")?;
        let block_modes = segment.u8()?;
        let wavelet = match segment.u8()? {
            0 => Wavelet::Irreversible97,
            1 => Wavelet::Reversible53,
            _ => {
                let feature = "a wavelet other than 5/3 and 9/7";
                return Err(Error::unsupported(feature, PART_2_REMEDY).at(segment.offset));
            }
        };
        let mut precinct_log2 = [[15; 2]; MAX_LEVELS + 1];
        if flags & 1 != 0 {
            for (resolution, log2) in precinct_log2[..=levels.into()].iter_mut().enumerate() {
                let packed = segment.u8()?;
                *log2 = [packed & 15, packed >> 4];
                let splits = resolution == 0 || !log2.contains(&0);
                segment.require(splits, "gives precincts too small for their subbands")?;
            }
        }
        Ok(Self {
            levels,
            block_log2: [width + 2, height + 2],
            block_modes,
            wavelet,
            precinct_log2,
        })
    }

    /// The coder that the top two bits of the code-block style select (T.814 A.4).
    pub fn block_coder(&self) -> BlockCoder {
        match (self.block_modes & Self::HT != 0, self.block_modes & Self::MIXED != 0) {
            (false, _) => BlockCoder::Classic,
            (true, false) => BlockCoder::Ht,
            (true, true) => BlockCoder::Mixed,
        }
    }

    /// Whether contexts are vertically causal: they ignore the stripe below (T.800 D.7).
    pub fn causal(&self) -> bool {
        self.block_modes & Self::CAUSAL != 0
    }
}

impl Quantisation {
    /// Builds it from each subband's exponent and mantissa, given in codestream order.
    pub fn new(guard_bits: u8, bands: impl Iterator<Item = (u8, u16)>) -> Self {
        let (mut steps, mut count) = ([0; MAX_BANDS], 0);
        for (step, (exponent, mantissa)) in steps.iter_mut().zip(bands) {
            (*step, count) = (u16::from(exponent) << 11 | mantissa, count + 1);
        }
        Self { guard_bits, derived: false, count, steps }
    }

    /// The largest M_b of any subband.
    pub fn magnitude_bits(&self) -> u8 {
        let largest = self.steps.iter().max().map_or(0, |step| (step >> 11) as u8);
        (self.guard_bits + largest).saturating_sub(1)
    }

    fn read(mut segment: Segment) -> Result<Self> {
        let flags = segment.u8()?;
        let style = flags & 31;
        if style == 3 {
            let feature = "trellis coded quantisation";
            return Err(Error::unsupported(feature, PART_2_REMEDY).at(segment.offset));
        }
        segment.require(style <= 2, "gives an unknown quantisation style")?;
        let mut steps = [0; MAX_BANDS];
        let count = (segment.rest.len() / if style == 0 { 1 } else { 2 }).clamp(1, MAX_BANDS);
        for step in &mut steps[..count] {
            *step = if style == 0 { u16::from(segment.u8()? >> 3) << 11 } else { segment.u16()? };
        }
        Ok(Self { guard_bits: flags >> 5, derived: style == 1, count: count as u8, steps })
    }

    /// The exponent and mantissa of a subband's step (T.800 E.1). `band` counts subbands in
    /// codestream order.
    pub fn step(&self, band: usize) -> Option<(u8, u16)> {
        let (index, finer) = if self.derived { (0, band.saturating_sub(1) / 3) } else { (band, 0) };
        let step = self.steps[..self.count.into()].get(index)?;
        Some((((step >> 11) as u8).checked_sub(finer as u8)?, step & 0x7FF))
    }
}
