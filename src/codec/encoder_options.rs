//! How to encode.

use super::common::{Common, common_setters};
use crate::codestream::PacketOrder;
use crate::container::ContainerKind;
use crate::engine::{EncodeSettings, Quantiser};
use crate::error::{Result, Setting};
use crate::image::PixelFormat;
use crate::limits::check_memory;
use crate::plan::rate::Steps;
use crate::plan::{Structure, asked_style, encoding_memory, require};

/// How much of the image is kept.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
#[non_exhaustive]
pub enum Rate {
    /// Keeps every sample exactly.
    #[default]
    Lossless,
    /// A quantisation step from 0.00001 to 0.5, as a fraction of the samples' range. Each subband
    /// divides it by its synthesis norm, as in OpenJPH.
    Step(f64),
    /// A quality from 1 to 100, with visual weighting: the JPEG committee's Qfactor.
    Quality(u8),
    /// A target size: the whole file has at most this many bits for each pixel. The image is coded
    /// losslessly if that fits.
    BitsPerPixel(f64),
}

/// The settings of an [`Encoder`](crate::Encoder).
#[derive(Debug, Clone)]
#[must_use]
pub struct EncoderOptions {
    pub(crate) common: Common,
    pub(crate) rate: Rate,
    refine: bool,
    irreversible: bool,
    pub(super) container: ContainerKind,
    pub(crate) levels: u8,
    pub(crate) part_per_resolution: bool,
    block_size: [u32; 2],
    pub(super) tile_size: Option<[u32; 2]>,
    precincts: Vec<[u32; 2]>,
    order: PacketOrder,
    tlm: bool,
    plt: bool,
    pub(crate) colour_transform: bool,
}

impl Default for EncoderOptions {
    fn default() -> Self {
        Self {
            common: Common::default(),
            rate: Rate::Lossless,
            refine: false,
            irreversible: false,
            part_per_resolution: false,
            container: ContainerKind::Codestream,
            levels: 5,
            block_size: [64, 64],
            tile_size: None,
            precincts: Vec::new(),
            order: PacketOrder::Rpcl,
            tlm: false,
            plt: false,
            colour_transform: true,
        }
    }
}

macro_rules! setters {
    ($($(#[$doc:meta])* $name:ident: $kind:ty;)*) => {
        $($(#[$doc])* pub fn $name(self, $name: $kind) -> Self { Self { $name, ..self } })*
    };
}

impl EncoderOptions {
    common_setters!();

    setters! {
        /// How much of the image is kept. [`Rate::Lossless`] by default.
        rate: Rate;
        /// Adds SigProp and MagRef passes to every block of two or more bit-planes. Needs
        /// [`Rate::Step`] or [`Rate::Quality`].
        refine: bool;
        /// Meets a [`Rate::BitsPerPixel`] with the 9/7 wavelet even where lossless coding would fit, so
        /// that all frames of a sequence use the same wavelet.
        irreversible: bool;
        /// [`ContainerKind::Codestream`], the default, or [`ContainerKind::Jph`].
        container: ContainerKind;
        /// Wavelet levels, up to 32. 5 by default.
        levels: u8;
        /// The order of the packets. [`PacketOrder::Rpcl`] by default.
        order: PacketOrder;
        /// Lists the tiles' lengths in the main header, so that readers can skip tiles.
        tlm: bool;
        /// Lists the packets' lengths in each tile's header, so that readers can skip packets.
        plt: bool;
        /// Codes the first three components as luma and chroma if they have the same sample type and
        /// subsampling. On by default.
        colour_transform: bool;
    }

    /// The size of a code-block. Each side is a power of two from 4 to 1024, and a block has at most
    /// 4096 samples. 64×64 by default.
    pub fn block_size(self, width: u32, height: u32) -> Self {
        Self { block_size: [width, height], ..self }
    }

    /// Divides the image into tiles of this size. By default the image is one tile.
    pub fn tile_size(self, width: u32, height: u32) -> Self {
        Self { tile_size: Some([width, height]), ..self }
    }

    /// The precinct width and height for each resolution, starting with the lowest. The last pair also
    /// applies to any remaining resolutions. Sides are powers of two up to 32,768, which is the
    /// default.
    pub fn precincts(self, sizes: &[[u32; 2]]) -> Self {
        Self { precincts: sizes.to_vec(), ..self }
    }

    /// The working memory for encoding an image of this format. Encoding also needs the pixels, and
    /// twice the size of the output file.
    ///
    /// Fails if the working memory and the pixels together exceed the budget, so a caller can refuse an
    /// image before reading it.
    pub fn working_memory(&self, format: &PixelFormat) -> Result<u64> {
        let EncodeSettings { structure, quantiser, .. } = self.settings()?;
        let bytes = encoding_memory(format, structure.style.levels, quantiser.goal());
        check_memory(bytes.saturating_add(format.byte_len()), self.common.max_memory)
            .map(|()| bytes)
    }

    /// Checks the options, and converts them to the engine's settings.
    pub(super) fn settings(&self) -> Result<EncodeSettings> {
        self.check_rate()?;
        let style = asked_style(self.levels, self.block_size, &self.precincts)?;
        require(
            self.tile_size.is_none_or(|size| !size.contains(&0)),
            (Setting::Tile, " with a side of 0"),
            "give at least 1x1",
        )?;
        let known = matches!(self.container, ContainerKind::Codestream | ContainerKind::Jph);
        require(
            known,
            format!("the container {:?}", self.container),
            "write JPH or a bare codestream",
        )?;
        let quantiser = match self.rate {
            Rate::Lossless => Quantiser::Fixed(Steps::Lossless),
            Rate::Step(step) => Quantiser::Fixed(Steps::Base(step)),
            Rate::Quality(quality) => Quantiser::Fixed(Steps::Quality(quality)),
            Rate::BitsPerPixel(bits) => Quantiser::Target(bits),
        };
        let Self { tile_size, order, colour_transform, tlm, plt, part_per_resolution, .. } = *self;
        let structure =
            Structure { style, tile_size, order, colour_transform, tlm, plt, part_per_resolution };
        let Self { container, refine, irreversible, .. } = *self;
        Ok(EncodeSettings { structure, container, quantiser, refine, irreversible })
    }

    fn check_rate(&self) -> Result<()> {
        match self.rate {
            Rate::Lossless => require(
                !self.irreversible,
                "lossless coding with the irreversible wavelet",
                ("add ", Setting::BitsPerPixel),
            )?,
            Rate::Step(step) => require(
                (0.00001..=0.5).contains(&step),
                Setting::Step.number(step),
                "give 0.00001 to 0.5",
            )?,
            Rate::Quality(quality) => require(
                (1..=100).contains(&quality),
                Setting::Quality.number(quality),
                "give 1 to 100",
            )?,
            Rate::BitsPerPixel(bits) => require(
                bits > 0.0 && bits.is_finite(),
                Setting::BitsPerPixel.number(bits),
                "give a number above 0",
            )?,
        }
        if self.refine {
            let remedy = "add one of them: SigProp cannot code an isolated 1, so it loses a little";
            let has_steps = matches!(self.rate, Rate::Step(_) | Rate::Quality(_));
            let alone = (Setting::Refine, " without ", Setting::Step, " or ", Setting::Quality);
            require(has_steps, alone, remedy)?;
        }
        Ok(())
    }
}
