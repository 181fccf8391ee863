//! How to transcode.

use super::common::Common;
use super::options::Backend;
use crate::codestream::PacketOrder;
use crate::container::ContainerKind;
use crate::limits::DEFAULT_MAX_MEMORY;
use crate::plan::RecodeRequest;

/// The settings of [`transcode`](crate::transcode). A coding parameter that is not set keeps its value
/// from the input.
#[derive(Debug, Clone)]
#[must_use]
pub struct TranscodeOptions {
    pub(crate) common: Common,
    pub(super) container: Option<ContainerKind>,
    pub(crate) request: RecodeRequest,
}

impl Default for TranscodeOptions {
    fn default() -> Self {
        let request = RecodeRequest { max_memory: DEFAULT_MAX_MEMORY, ..RecodeRequest::default() };
        Self { common: Common::default(), container: None, request }
    }
}

impl TranscodeOptions {
    /// Where the work runs. [`Backend::Auto`] by default.
    pub fn backend(self, backend: Backend) -> Self {
        Self { common: Common { backend, ..self.common }, ..self }
    }

    /// The GPU, as [`devices`](crate::devices) numbers them. 0 by default.
    pub fn device(self, device: usize) -> Self {
        self.devices(&[device])
    }

    /// Several GPUs, which share the codestreams of each call.
    pub fn devices(self, devices: &[usize]) -> Self {
        Self { common: Common { devices: devices.to_vec(), ..self.common }, ..self }
    }

    /// The most threads to use, the caller's included. 0, the default, is one for each processor.
    pub fn threads(self, threads: usize) -> Self {
        Self { common: Common { threads, ..self.common }, ..self }
    }

    /// Keeps a report of each call, even if no environment variable turns profiling on.
    pub fn profile(self, profile: bool) -> Self {
        Self { common: Common { profile, ..self.common }, ..self }
    }

    /// The bytes that one file's output and working memory may take. 8 GiB by default.
    pub fn max_memory(mut self, max_memory: u64) -> Self {
        (self.common.max_memory, self.request.max_memory) = (max_memory, max_memory);
        self
    }

    /// The output's container: [`ContainerKind::Codestream`] or [`ContainerKind::Jph`]. A DICOM input
    /// can only become DICOM.
    pub fn container(self, container: ContainerKind) -> Self {
        Self { container: Some(container), ..self }
    }

    /// Lists the tiles' lengths in the main header.
    pub fn tlm(self, tlm: bool) -> Self {
        Self { request: RecodeRequest { tlm: Some(tlm), ..self.request }, ..self }
    }

    /// Lists the packets' lengths in each tile's header.
    pub fn plt(self, plt: bool) -> Self {
        Self { request: RecodeRequest { plt: Some(plt), ..self.request }, ..self }
    }

    /// The order of the packets.
    pub fn order(self, order: PacketOrder) -> Self {
        Self { request: RecodeRequest { order: Some(order), ..self.request }, ..self }
    }

    /// Refuses an input with any other number of wavelet levels.
    pub fn levels(self, levels: u8) -> Self {
        Self { request: RecodeRequest { levels: Some(levels), ..self.request }, ..self }
    }

    /// Refuses an input that is tiled in any other way.
    pub fn tile_size(self, width: u32, height: u32) -> Self {
        Self { request: RecodeRequest { tile_size: Some([width, height]), ..self.request }, ..self }
    }

    /// The size of a code-block, as in
    /// [`EncoderOptions::block_size`](crate::EncoderOptions::block_size). Transcoding fails if a new
    /// block would combine 9/7 coefficients that were coded down to different bit-planes.
    pub fn block_size(self, width: u32, height: u32) -> Self {
        Self {
            request: RecodeRequest { block_size: Some([width, height]), ..self.request },
            ..self
        }
    }

    /// The precinct sizes, as in [`EncoderOptions::precincts`](crate::EncoderOptions::precincts).
    /// Precincts limit the size of blocks, so transcoding can fail for the reason given at
    /// [`block_size`](Self::block_size).
    pub fn precincts(self, sizes: &[[u32; 2]]) -> Self {
        Self { request: RecodeRequest { precincts: Some(sizes.to_vec()), ..self.request }, ..self }
    }
}
