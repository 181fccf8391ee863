//! What a transcoder's back end is asked to do, and the output's parameters that follow from that
//! request.

use super::style::asked_style;
use crate::codestream::{
    ComponentParams, MAX_LEVELS, Modes, PacketOrder, Params, Quantisation, Quirks, Rect, Size,
    Style, TileStyle,
};
use crate::error::{Error, Phrase, Result, Setting};

const NEW_TRANSFORM: &str = " would need a new wavelet transform, which can alter samples: ";
pub const RELAYOUT_REMEDY: &str = "leave that option out, or decode the file and encode the pixels";

/// The most pixels along a side of the lowest resolution, in DICOM's progressive syntax.
pub const THUMBNAIL_SIDE: u32 = 64;

/// The layout that the output is to have. An option that is `None` keeps the input's value.
#[derive(Debug, Clone, Default)]
pub struct RecodeRequest {
    pub max_memory: u64,
    pub tlm: Option<bool>,
    pub plt: Option<bool>,
    pub order: Option<PacketOrder>,
    pub levels: Option<u8>,
    pub block_size: Option<[u32; 2]>,
    pub tile_size: Option<[u32; 2]>,
    pub precincts: Option<Vec<[u32; 2]>>,
    /// Whether each resolution starts a tile-part. `order` has to have the resolution outermost.
    pub part_per_resolution: bool,
    /// Transcode only these cells of the tile grid. The output lacks the other tiles, and the input
    /// may lack them too.
    pub tiles: Option<Rect>,
    /// Whether a DICOM header that contradicts its frames' colour transform is corrected.
    pub corrects_dicom: bool,
    /// Whether lossless DICOM files get the progressive transfer syntax wherever that is possible.
    pub prefers_progressive: bool,
}

pub struct Recoded {
    pub bytes: Vec<u8>,
    pub size: Size,
    pub pixel_count: u64,
    pub had_layers: bool,
    pub has_colour_transform: bool,
    pub is_reversible: bool,
    /// The fewest wavelet levels of any component of any tile.
    pub levels: u8,
    /// The input's quirks.
    pub quirks: Quirks,
    pub block_count: u64,
    pub classic_block_count: u64,
}

impl Recoded {
    /// Whether the lowest resolution is as small as DICOM's progressive syntax asks.
    pub fn has_thumbnail(&self) -> bool {
        let lowest = self.size.image.reduced(self.levels);
        lowest.width().min(lowest.height()) <= THUMBNAIL_SIDE
    }
}

impl RecodeRequest {
    /// Refuses what is impossible for any input.
    pub fn check(&self) -> Result<()> {
        self.asked_style(self.levels.unwrap_or(MAX_LEVELS as u8)).map(drop)
    }

    /// This request with the layout of DICOM's progressive syntax (PS3.5 10.18.1). `None` if that
    /// layout conflicts with what was asked for.
    pub fn progressive(&self) -> Option<Self> {
        let (order, tlm) = (Some(PacketOrder::Rpcl), Some(true));
        (self.order.or(order) == order && self.tlm.or(tlm) == tlm).then(|| Self {
            order,
            tlm,
            part_per_resolution: true,
            ..self.clone()
        })
    }

    /// Names the given settings that can move the blocks' edges, for an error message.
    pub fn partition_settings(&self) -> Phrase {
        match (&self.block_size, &self.precincts) {
            (Some(_), Some(_)) => (Setting::Block, " with ", Setting::Precincts).into(),
            (Some(_), None) => Setting::Block.into(),
            (None, _) => Setting::Precincts.into(),
        }
    }

    pub fn tiles_of(&self, size: &Size) -> Rect {
        self.tiles.unwrap_or_else(|| size.tile_grid())
    }

    pub fn check_tiles(&self, size: &Size) -> Result<()> {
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

    /// The output's parameters for one tile. `source` are the tile's parameters in the input, and
    /// `main` those of the input's main header.
    pub fn params(&self, source: &Params, main: &Params) -> Result<Params> {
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
        // Derived steps are written out for every subband, since more decoders read that form.
        let steps = (0..=3 * levels).map_while(|band| source.quantisation.step(band));
        let quantisation = Quantisation::new(source.quantisation.guard_bits, steps);
        ComponentParams { style, quantisation, roi_shift: source.roi_shift }
    }

    /// The style that the layout options stand for. They mean the same as they do to the encoder.
    fn asked_style(&self, levels: u8) -> Result<Style> {
        let precincts = self.precincts.as_deref().unwrap_or_default();
        asked_style(levels, self.block_size.unwrap_or([64, 64]), precincts)
    }
}
