//! What an encoder's back end is asked to do.

use std::borrow::Cow;
use std::ops::Deref;
use std::sync::Arc;

use super::shape::K;
use crate::codestream::{
    Band, ComponentParams, ComponentSize, Orientation, PacketOrder, Params, Quantisation, Rect,
    Size, Style, TileComponent, TileGeometry, TileStyle, Wavelet,
};
use crate::error::{Error, Result, Setting};
use crate::image::{PixelFormat, Pixels, Plane};
use crate::limits::{MAX_TILES, WorkLimits};

/// The bins cover magnitudes from 2^-8 up, eight to an octave. The first bin also counts all smaller
/// magnitudes.
pub const HISTOGRAM_BINS: usize = 256;
const FIRST_BIN_BITS: u32 = (127 - 8) << 3;

/// How many quads have their largest scaled coefficient in each bin.
pub type Histogram = [u32; HISTOGRAM_BINS];

/// The bin that a magnitude falls in. `kernels/ht_encode.cu` computes the same.
#[inline(always)]
pub fn histogram_bin(magnitude: f32) -> u8 {
    (magnitude.to_bits() >> 20).saturating_sub(FIRST_BIN_BITS).min(HISTOGRAM_BINS as u32 - 1) as u8
}

/// The base-2 logarithm of the magnitude at which a bin starts.
pub fn histogram_bin_start(bin: usize) -> f64 {
    f64::from(f32::from_bits((bin as u32 + FIRST_BIN_BITS) << 20)).log2()
}

/// How images are divided and their packets ordered.
#[derive(Debug, Clone)]
pub struct Structure {
    pub style: Style,
    pub tile_size: Option<[u32; 2]>,
    pub order: PacketOrder,
    pub colour_transform: bool,
    pub tlm: bool,
    pub plt: bool,
    /// Whether each resolution starts a tile-part. `order` has to have the resolution outermost.
    pub part_per_resolution: bool,
}

/// A way of choosing an image's quantisation.
pub trait StepSizes {
    fn wavelet(&self) -> Wavelet;

    /// `channel` is 0, 1 or 2 for Y, Cb or Cr, and `None` for a component that is none of them.
    fn quantisation(
        &self,
        component: &ComponentSize,
        channel: Option<usize>,
        levels: u8,
    ) -> Quantisation;
}

/// Everything that follows from an image's format and the encoder's options. Images of one format
/// share one plan.
#[derive(Clone)]
pub struct EncodePlan {
    pub size: Size,
    pub params: Params,
    pub tiles: Vec<TileGeometry>,
    /// Whether the first three components are coded as luma and chroma.
    is_ycc: bool,
}

/// One image, ready for a back end.
pub struct EncodeWork<'a> {
    pub pixels: &'a Pixels<'a>,
    /// Where each component lies in the buffers of `pixels`.
    pub planes: &'a [Plane],
    pub plan: Cow<'a, Arc<EncodePlan>>,
    /// A back end may give up once the blocks have more bytes than this.
    pub byte_limit: u64,
}

/// Why an image's blocks were not coded. The numbers are those of `kernels/jobs.cuh`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum EncodeFault {
    OverLimit = 1,
    Magnitude = 2,
    SampleRange = 3,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Goal {
    /// Transform the pixels and code the blocks.
    Code,
    /// Transform the pixels, count the histograms, and keep the coefficients so that they can be
    /// coded later with any steps.
    Measure,
}

impl EncodeFault {
    pub fn from_code(code: u32) -> Option<Self> {
        [Self::OverLimit, Self::Magnitude, Self::SampleRange]
            .into_iter()
            .find(|&fault| fault as u32 == code)
    }

    pub fn error(self) -> Error {
        match self {
            Self::SampleRange => Error::invalid(
                "a sample lies outside the range of its bit depth and sign",
                "declare the depth and sign that the samples really have",
            ),
            _ => Error::unsupported(
                "a wavelet coefficient beyond its subband's range",
                ("give fewer ", Setting::Levels),
            ),
        }
    }
}

impl EncodePlan {
    pub fn new(
        format: &PixelFormat,
        is_ycc: bool,
        structure: &Structure,
        steps: &dyn StepSizes,
        goal: Goal,
        max_memory: u64,
    ) -> Result<Self> {
        if format.has_floats() && steps.wavelet() != Wavelet::Reversible53 {
            // Lossy coding would perturb the floats' bit patterns. Near 0 the errors would be tiny,
            // but large values could turn into NaNs.
            let remedy = "code them without loss, or scale them to integers first";
            return Err(Error::unsupported("lossy coding of floating-point samples", remedy));
        }
        let PixelFormat { width, height, origin: [x0, y0], ref components, .. } = *format;
        let image = Rect { x0, y0, x1: x0 + width, y1: y0 + height };
        let tile_size = structure.tile_size.unwrap_or([image.x1, image.y1]);
        let components = Vec::from_iter(components.iter().map(ComponentSize::of));
        let colour_transform = structure.colour_transform
            && !is_ycc
            && matches!(components[..], [a, b, c, ..] if a == b && a == c);
        let size = Size {
            image,
            tile_origin: [x0 - x0 % tile_size[0], y0 - y0 % tile_size[1]],
            tile_size,
            components,
        };
        let tiles = size.tile_grid().area();
        check_tile_count(&size)?;

        let tile = TileStyle {
            order: structure.order,
            layers: 1,
            colour_transform,
            header_end_markers: false,
        };
        let params = Params { tile, components: Vec::new(), progressions: Vec::new() };
        let is_ycc = is_ycc || colour_transform || format.has_subsampled_chroma();
        let mut plan = Self { size, params, tiles: Vec::new(), is_ycc };
        let limits = WorkLimits::new(max_memory);
        limits.add_memory(format.byte_len())?;
        limits.add_memory(encoding_memory(format, structure.style.levels, goal))?;
        limits.add_resolutions(
            tiles * plan.size.components.len() as u64 * (u64::from(structure.style.levels) + 1),
        )?;
        plan.set_steps(structure.style, steps)?;
        plan.tiles.iter().try_for_each(|tile| {
            limits.add_cells(tile.precinct_count as u64, tile.block_count as u64, 1, 1)
        })?;
        Ok(plan)
    }

    pub fn set_steps(&mut self, style: Style, steps: &dyn StepSizes) -> Result<()> {
        let style = Style { wavelet: steps.wavelet(), ..style };
        let component = |(index, component)| {
            let channel = (self.is_ycc && index < 3).then_some(index);
            ComponentParams {
                style,
                quantisation: steps.quantisation(component, channel, style.levels),
                roi_shift: 0,
            }
        };
        self.params.components = self.size.components.iter().enumerate().map(component).collect();
        let tiles = 0..self.size.tile_grid().area() as usize;
        self.tiles = tiles
            .map(|tile| TileGeometry::new(&self.size, &self.params, tile, 0))
            .collect::<Result<_>>()?;
        Ok(())
    }

    pub fn is_reversible(&self) -> bool {
        self.params.components[0].style.wavelet == Wavelet::Reversible53
    }

    /// Whether its coefficients have 64 bits.
    pub fn is_long(&self) -> bool {
        self.tiles[0].components[0].is_long
    }

    pub fn levels(&self) -> usize {
        self.params.components[0].style.levels.into()
    }

    pub fn block_count(&self) -> usize {
        self.tiles.iter().map(|tile| tile.block_count).sum()
    }

    /// The components that are transformed together: those of the colour transform, or one alone.
    pub fn groups(&self) -> impl Iterator<Item = std::ops::Range<usize>> + use<> {
        let joined = 3 * usize::from(self.params.tile.colour_transform);
        let alone = (joined..self.size.components.len()).map(|index| index..index + 1);
        (joined > 0).then_some(0..joined).into_iter().chain(alone)
    }
}

impl Deref for EncodeWork<'_> {
    type Target = EncodePlan;

    fn deref(&self) -> &EncodePlan {
        &self.plan
    }
}

impl EncodeWork<'_> {
    /// The offset of a tile-component's first sample in its buffer, counted in samples.
    pub fn first_sample(&self, component: usize, extent: Rect) -> usize {
        let whole = self.size.components[component].window(self.size.image, 0);
        let (_, placement) = self.planes[component];
        placement.first
            + (extent.y0 - whole.y0) as usize * placement.row_stride
            + (extent.x0 - whole.x0) as usize * placement.sample_stride
    }
}

pub fn check_tile_count(size: &Size) -> Result<()> {
    match size.tile_grid().area() {
        ..=MAX_TILES => Ok(()),
        tiles => Err(Error::invalid(
            (Setting::Tile, format!(" gives {tiles} tiles, over the 65,535 allowed")),
            ("give a larger ", Setting::Tile),
        )),
    }
}

/// The memory that encoding takes besides the pixels and the coded bytes. The coded bytes cannot be
/// counted before coding.
pub fn encoding_memory(format: &PixelFormat, levels: u8, goal: Goal) -> u64 {
    let is_long =
        format.components.iter().any(|it| ComponentSize::of(it).needs_long_coefficients());
    let all = format.sample_count().saturating_mul(if is_long { 8 } else { 4 });
    // The levels alternate between two buffers for their low-pass subbands. The last level needs
    // none, since its low-pass subband is coded at once.
    let low_pass = [(1, all / 4), (2, all / 16)].into_iter().filter(|&(level, _)| level < levels);
    let kept = if goal == Goal::Measure { all } else { 0 };
    low_pass.fold(kept, |sum, (_, bytes)| sum.saturating_add(bytes))
}

/// The factor that quantises a 9/7 coefficient. It includes the wavelet's scaling, since the back
/// ends do only the lifting steps. `resolution` counts from the lowest.
pub fn quantiser_scale(component: &TileComponent, resolution: usize, band: &Band) -> f32 {
    let levels_above = i32::from(component.style.levels) - resolution as i32;
    let gain = K.powi(2 * (levels_above - i32::from(band.orientation == Orientation::Hh)));
    (1.0 / (band.step * gain)) as f32
}
