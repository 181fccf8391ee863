//! How to re-code, and the parameters of the output that follow.

use crate::codec::EncoderOptions;
use crate::codestream::{
    ComponentParams, MAX_LEVELS, Modes, PacketOrder, Params, Quantisation, Size, Style, TileStyle,
};
use crate::container::ContainerKind;
use crate::error::{Error, Phrase, Result, Setting};
use crate::limits::DEFAULT_MAX_MEMORY;

const NEW_TRANSFORM: &str = " would need a new wavelet transform, which can alter samples: ";
pub(super) const RELAYOUT_REMEDY: &str =
    "leave that option out, or decode the file and encode the pixels";

/// The settings of [`transcode`](crate::transcode). What is not set stays as the input has it.
#[derive(Debug, Clone)]
#[must_use]
pub struct TranscodeOptions {
    pub(super) threads: usize,
    pub(super) max_memory: u64,
    pub(super) container: Option<ContainerKind>,
    pub(super) tlm: Option<bool>,
    pub(super) plt: Option<bool>,
    order: Option<PacketOrder>,
    levels: Option<u8>,
    block_size: Option<[u32; 2]>,
    tile_size: Option<[u32; 2]>,
    precincts: Option<Vec<[u32; 2]>>,
}

impl Default for TranscodeOptions {
    fn default() -> Self {
        Self {
            threads: 0,
            max_memory: DEFAULT_MAX_MEMORY,
            container: None,
            tlm: None,
            plt: None,
            order: None,
            levels: None,
            block_size: None,
            tile_size: None,
            precincts: None,
        }
    }
}

impl TranscodeOptions {
    /// The most threads to use, the caller's included. 0, the default, is one for each processor.
    pub fn threads(self, threads: usize) -> Self {
        Self { threads, ..self }
    }

    /// The bytes that the output and the working memory may take. 8 GiB by default.
    pub fn max_memory(self, max_memory: u64) -> Self {
        Self { max_memory, ..self }
    }

    /// [`ContainerKind::Codestream`] or [`ContainerKind::Jph`]; DICOM can only stay DICOM.
    pub fn container(self, container: ContainerKind) -> Self {
        Self { container: Some(container), ..self }
    }

    /// Lists the tiles' lengths in the main header.
    pub fn tlm(self, tlm: bool) -> Self {
        Self { tlm: Some(tlm), ..self }
    }

    /// Lists the packets' lengths in each tile's header.
    pub fn plt(self, plt: bool) -> Self {
        Self { plt: Some(plt), ..self }
    }

    /// The order of the packets.
    pub fn order(self, order: PacketOrder) -> Self {
        Self { order: Some(order), ..self }
    }

    /// Refuses an input with any other number of wavelet levels.
    pub fn levels(self, levels: u8) -> Self {
        Self { levels: Some(levels), ..self }
    }

    /// Refuses an input that is tiled in any other way.
    pub fn tile_size(self, width: u32, height: u32) -> Self {
        Self { tile_size: Some([width, height]), ..self }
    }

    /// As [`EncoderOptions::block_size`]. It is refused if a new block would hold 9/7 coefficients
    /// that are known to different bit-planes.
    pub fn block_size(self, width: u32, height: u32) -> Self {
        Self { block_size: Some([width, height]), ..self }
    }

    /// As [`EncoderOptions::precincts`]. Precincts bound the blocks, so this can be refused as
    /// [`block_size`](Self::block_size) can.
    pub fn precincts(self, sizes: &[[u32; 2]]) -> Self {
        Self { precincts: Some(sizes.to_vec()), ..self }
    }

    /// Refuses what is impossible for any input.
    pub(crate) fn check(&self) -> Result<()> {
        self.asked_style(self.levels.unwrap_or(MAX_LEVELS as u8)).map(drop)
    }

    /// The settings that can move the blocks' edges.
    pub(super) fn partition_settings(&self) -> Phrase {
        match (&self.block_size, &self.precincts) {
            (Some(_), Some(_)) => (Setting::Block, " with ", Setting::Precincts).into(),
            (Some(_), None) => Setting::Block.into(),
            (None, _) => Setting::Precincts.into(),
        }
    }

    pub(super) fn check_tiles(&self, size: &Size) -> Result<()> {
        let Some(asked) = self.tile_size else { return Ok(()) };
        let ends = [size.image.x1, size.image.y1];
        let same = |axis: usize| {
            let whole = ends[axis] - size.tile_origin[axis];
            asked[axis].min(whole) == size.tile_size[axis].min(whole)
        };
        if same(0) && same(1) {
            return Ok(());
        }
        let [width, height] = size.tile_size;
        let cause = (
            Setting::Tile.size(asked),
            NEW_TRANSFORM,
            format!("the file's tiles are {width}x{height}"),
        );
        Err(Error::invalid(cause, RELAYOUT_REMEDY))
    }

    /// The output's parameters for a tile that has `source` in a file that has `main`.
    pub(super) fn params(&self, source: &Params, main: &Params) -> Result<Params> {
        let levels = source.components.iter().map(|each| each.style.levels);
        if let Some(asked) = self.levels
            && let Some(own) = levels.clone().find(|&own| own != asked)
        {
            let cause =
                (Setting::Levels.number(asked), NEW_TRANSFORM, format!("the file has {own}"));
            return Err(Error::invalid(cause, RELAYOUT_REMEDY));
        }
        let asked = self.asked_style(levels.max().unwrap_or(0))?;
        let tile = TileStyle {
            order: self.order.unwrap_or(main.tile.order),
            layers: 1,
            colour_transform: source.tile.colour_transform && source.components.len() >= 3,
            header_end_markers: false,
        };
        let components =
            source.components.iter().map(|each| self.component(each, &asked)).collect();
        Ok(Params { tile, components, progressions: Vec::new() })
    }

    fn component(&self, source: &ComponentParams, asked: &Style) -> ComponentParams {
        let (mut style, levels) = (source.style, usize::from(source.style.levels));
        style.block_modes = Style::HT | style.block_modes & Modes::CAUSAL;
        if self.block_size.is_some() {
            style.block_log2 = asked.block_log2;
        }
        if self.precincts.is_some() {
            style.precinct_log2[..=levels].copy_from_slice(&asked.precinct_log2[..=levels]);
        }
        // Derived steps are written out, which more decoders read.
        let steps = (0..=3 * levels).map_while(|band| source.quantisation.step(band));
        let quantisation = Quantisation::new(source.quantisation.guard_bits, steps);
        ComponentParams { style, quantisation, roi_shift: source.roi_shift }
    }

    /// The layout flags mean what they do to the encoder, which checks them too.
    fn asked_style(&self, levels: u8) -> Result<Style> {
        let mut layout = EncoderOptions::default().levels(levels);
        if let Some([width, height]) = self.block_size {
            layout = layout.block_size(width, height);
        }
        Ok(layout.precincts(self.precincts.as_deref().unwrap_or_default()).structure()?.style)
    }
}
