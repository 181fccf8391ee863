//! How to decode.

use super::common::{Common, common_setters};
use crate::engine::DecodeSettings;
use crate::image::Layout;
use crate::picture::AsTheFileSays;

/// Where the work runs.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Backend {
    /// On the GPU if the pixels are or stay there, or if the request is large enough to repay
    /// starting CUDA and copying them back. The report's `route_reason` says which.
    #[default]
    Auto,
    /// On the processor.
    Cpu,
    /// On an NVIDIA GPU, or not at all.
    Cuda,
    /// On any GPU, through Vulkan, Metal or Direct3D 12. It only decodes, and only HT code-blocks.
    /// It needs the `wgpu` feature, and [`Auto`](Self::Auto) never chooses it.
    Wgpu,
}

/// The settings of a [`Decoder`](crate::Decoder).
#[derive(Debug, Clone)]
#[must_use]
pub struct DecoderOptions {
    pub(crate) common: Common,
    layout: Layout,
    allow_partial: bool,
    picture: bool,
}

impl Default for DecoderOptions {
    fn default() -> Self {
        Self {
            common: Common::default(),
            layout: Layout::Planar,
            allow_partial: false,
            picture: false,
        }
    }
}

impl DecoderOptions {
    common_setters!();

    /// [`Layout::Planar`] by default.
    pub fn layout(self, layout: Layout) -> Self {
        Self { layout, ..self }
    }

    /// Decodes what there is of a cut or damaged file, if its main header is whole. An image can
    /// then be incomplete although its result is `Ok`: see [`losses`](crate::Decoder::losses).
    pub fn allow_partial(self, allow_partial: bool) -> Self {
        Self { allow_partial, ..self }
    }

    /// Gives each image as its [`Picture`](crate::Picture): with the file's palette, channel order,
    /// upsampling and colours applied. One that needs any of that is converted on the host, also on its
    /// way to a GPU's memory.
    pub fn picture(self, picture: bool) -> Self {
        Self { picture, ..self }
    }

    pub(super) fn settings(&self) -> DecodeSettings {
        let Self { layout, allow_partial, picture, .. } = *self;
        let presenter = picture.then_some(&AsTheFileSays as _);
        DecodeSettings { layout, allow_partial, max_memory: self.common.max_memory, presenter }
    }
}
