//! How to decode.

use super::common::{Common, common_setters};
use crate::engine::DecodeSettings;
use crate::image::Layout;
use crate::picture::AsTheFileSays;

/// Where the work runs.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Backend {
    /// On the GPU if the pixels come from device memory or are to stay there, or if the request is
    /// large enough to repay starting CUDA and copying the pixels. Otherwise on the CPU. The report's
    /// `route_reason` gives the reason for the choice.
    #[default]
    Auto,
    /// On the processor.
    Cpu,
    /// On an NVIDIA GPU. There is no fallback to the CPU.
    Cuda,
    /// On any GPU, through Vulkan, Metal or Direct3D 12. It only decodes, and only HT code-blocks with
    /// integer samples of up to 16 bits. It needs the `wgpu` feature, and [`Auto`](Self::Auto) never
    /// chooses it.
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

    /// The order of the decoded samples in memory. [`Layout::Planar`] by default.
    pub fn layout(self, layout: Layout) -> Self {
        Self { layout, ..self }
    }

    /// Decodes as much as possible of a truncated or damaged file, if its main header is whole. An
    /// image can then be incomplete although its result is `Ok`: see
    /// [`losses`](crate::Decoder::losses).
    pub fn allow_partial(self, allow_partial: bool) -> Self {
        Self { allow_partial, ..self }
    }

    /// Gives each image as its [`Picture`](crate::Picture): with the file's palette, channel order,
    /// upsampling and colours applied. An image that needs any of these steps is converted on the host,
    /// even if its destination is GPU memory.
    pub fn picture(self, picture: bool) -> Self {
        Self { picture, ..self }
    }

    pub(super) fn settings(&self) -> DecodeSettings {
        let Self { layout, allow_partial, picture, .. } = *self;
        let presenter = picture.then_some(&AsTheFileSays as _);
        DecodeSettings { layout, allow_partial, max_memory: self.common.max_memory, presenter }
    }
}
