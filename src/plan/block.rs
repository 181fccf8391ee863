//! The job for one code-block, and the faults that decoding it can find.

use bytemuck::{Pod, Zeroable};

use super::classic::{self, ClassicJob};
use crate::codestream::{Band, Block, Modes, Orientation, Piece, TileComponent, Wavelet};
use crate::error::{Error, Result};

/// The limit on a quad's exponent bound U. Twice a magnitude plus its midpoint has to fit in an
/// `i32`.
const MAX_EXPONENT: i32 = 30;
/// The limit on U for long (64-bit) coefficients. Samples of 32 bits need 37, and the buffers of the
/// block coders have room for this many bits a sample.
pub const MAX_LONG_EXPONENT: i32 = 48;
/// Keeps `scale × 2^plane` finite.
const MAX_FLOAT_PLANE: i32 = 60;

#[cfg(feature = "internals")]
pub static REFINEMENT_LEFT_OUT: std::sync::atomic::AtomicBool =
    std::sync::atomic::AtomicBool::new(false);

/// The job for one HT code-block. `kernels/jobs.cuh` mirrors it.
///
/// The block decoder gives each sample as a sign and a value that the code calls `t`: twice its
/// magnitude plus the reconstruction midpoint, in units of the lowest coded bit-plane. The
/// coefficient is `(t << plane) >> 1` for the 5/3 wavelet, and `t × scale × 2^plane` for the 9/7
/// (T.800 E.1).
#[derive(Debug, Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct BlockJob {
    /// The offsets of the cleanup segment, and of the refinement segment's two pieces.
    pub offsets: [u64; 3],
    pub lengths: [u16; 3],
    /// 0 for a block without data, 1 for cleanup, 2 with SigProp, 3 with MagRef too.
    pub passes: u8,
    /// The largest exponent bound U that a quad may have.
    pub max_exponent: u8,
    /// The block's top left corner, relative to the area of its band job.
    pub corner: [u32; 2],
    pub width: u16,
    pub height: u16,
    pub scale: f32,
    pub plane: u8,
    /// If this is not 0, a `t` of `2 << roi_shift` or more is in the region of interest, and stands
    /// for `t >> roi_shift | 1` at plane 0 (T.800 H.1).
    pub roi_shift: u8,
    pub reversible: u8,
    pub causal: u8,
    /// How a GPU back end stores the coefficients. The back end sets it, and the plan leaves it
    /// alone.
    pub storage: u32,
}

/// What the blocks of a subband have in common.
#[derive(Debug, Clone, Copy)]
pub struct BlockCoding {
    /// The subband's bit-planes: M_b plus the ROI shift.
    planes: i32,
    roi_shift: i32,
    /// A plain block's last bit-plane has to be below this. It is 0 with a region of interest, so
    /// that no block there is plain.
    plain_planes: u32,
    /// The limit on the exponent bound U that the coefficients' type sets.
    most_bits: i32,
    scale: f32,
    reversible: bool,
    causal: bool,
    modes: Modes,
    orientation: Orientation,
}

/// The fields of a [`BlockJob`] that follow from its block's bit-planes.
#[derive(Default)]
struct Depth {
    passes: u8,
    max_exponent: u8,
    plane: u8,
    roi_shift: u8,
}

impl BlockCoding {
    pub fn new(component: &TileComponent, band: &Band, gain: f64) -> Self {
        let reversible = component.style.wavelet == Wavelet::Reversible53;
        let most_bits = if component.is_long { MAX_LONG_EXPONENT } else { MAX_EXPONENT };
        let valid_planes = if reversible { most_bits } else { MAX_FLOAT_PLANE + 1 };
        Self {
            most_bits,
            plain_planes: if component.roi_shift == 0 { valid_planes as u32 } else { 0 },
            planes: i32::from(band.magnitude_bits) + i32::from(component.roi_shift),
            roi_shift: component.roi_shift.into(),
            scale: (band.step * gain / 2.0) as f32,
            reversible,
            causal: component.style.causal(),
            modes: Modes(component.style.block_modes),
            orientation: band.orientation,
        }
    }

    /// Whether its coefficients have 64 bits.
    pub fn is_long(&self) -> bool {
        self.most_bits == MAX_LONG_EXPONENT
    }

    /// Returns `None` unless the subband's coefficients can be stored in 16 bits, whatever an HT
    /// block's bytes are: a damaged block's magnitudes can reach 2^M_b. The stored value is the
    /// coefficient for the 5/3 wavelet, and `t << plane` for the 9/7. The result is the factor that
    /// turns the latter into a coefficient.
    pub fn scale_if_narrow(&self) -> Option<f32> {
        let most_planes = if self.reversible { 14 } else { 13 };
        (self.roi_shift == 0 && self.planes <= most_planes && !self.is_long()).then_some(self.scale)
    }

    /// Sums the bytes of these blocks and finds whether any is refined, without making their jobs.
    /// Returns `None` unless every block is [plain](Self::plain_depth) or has no data.
    #[inline]
    pub(super) fn survey_if_all_plain(&self, blocks: &[Block]) -> Option<(u64, bool)> {
        let (mut bytes, mut is_refined) = (0, false);
        for block in blocks.iter().filter(|block| block.set_passes > 0) {
            is_refined |= self.plain_depth(block)?.passes > 1;
            bytes += u64::from(block.lengths[0]) + u64::from(block.lengths[1]);
        }
        Some((bytes, is_refined))
    }

    /// Makes a block's job, complete except for its position and size.
    #[inline(always)]
    pub fn job(&self, block: &Block) -> std::result::Result<BlockJob, BlockFault> {
        let has_data = block.set_passes > 0;
        let depth = match has_data {
            true => self.plain_depth(block).map_or_else(|| self.depth(block), Ok)?,
            false => Depth::default(),
        };
        // Choosing field by field lets the compiler write a job straight into its row of a table.
        let [first, second, third] = block.offsets;
        let if_data = |offset| if has_data { offset } else { 0 };
        Ok(BlockJob {
            offsets: [if_data(first), if_data(second), if_data(third)],
            lengths: if has_data { block.lengths } else { [0; 3] },
            passes: depth.passes,
            max_exponent: depth.max_exponent,
            scale: if has_data { self.scale } else { 0.0 },
            plane: depth.plane,
            roi_shift: depth.roi_shift,
            reversible: (has_data & self.reversible).into(),
            causal: (has_data & self.causal).into(),
            ..BlockJob::default()
        })
    }

    /// Fills in a job that has only its position and size, with the fields that [`job`](Self::job)
    /// would give. The block has to be valid.
    #[inline(always)]
    pub(super) fn complete(&self, job: &mut BlockJob, block: &Block, locate: impl Fn(u64) -> u64) {
        if block.set_passes == 0 {
            return;
        }
        let Some(Depth { passes, max_exponent, plane, .. }) = self.plain_depth(block) else {
            return self.complete_unusual(job, block, locate);
        };
        (job.offsets[0], job.lengths) = (locate(block.offsets[0]), block.lengths);
        if passes > 1 {
            job.offsets[1] = locate(block.offsets[1]);
        }
        (job.passes, job.max_exponent, job.plane) = (passes, max_exponent, plane);
        (job.scale, job.reversible) = (self.scale, self.reversible.into());
        job.causal = self.causal.into();
    }

    #[inline(never)]
    fn complete_unusual(&self, job: &mut BlockJob, block: &Block, locate: impl Fn(u64) -> u64) {
        let coded = self.job(block).unwrap_or_default();
        let offsets = std::array::from_fn(|piece| match coded.lengths[piece] {
            0 => 0,
            _ => locate(coded.offsets[piece]),
        });
        let BlockJob { corner, width, height, storage, .. } = *job;
        *job = BlockJob { offsets, corner, width, height, storage, ..coded };
    }

    /// A faster [`depth`](Self::depth) for a block that is valid and *plain*: it has no region of
    /// interest, and any refinement segment is in one piece. Returns `None` for other blocks.
    #[inline(always)]
    fn plain_depth(&self, block: &Block) -> Option<Depth> {
        let ([cleanup, refinement, later], skipped) = (block.lengths, skipped_planes(block));
        let refined = refinement > 0 && decodes_refinement();
        let plane = self.planes - 1 - skipped - i32::from(refined);
        let shifted = if self.reversible { plane } else { 0 };
        let max_exponent = (skipped + 2).min(self.most_bits - i32::from(refined) - shifted);
        let passes = if refined { block.set_passes } else { 1 };
        let is_valid = (plane as u32) < self.plain_planes && max_exponent >= 1 && cleanup >= 2;
        let (max_exponent, plane) = (max_exponent as u8, plane as u8);
        (is_valid && later == 0).then_some(Depth { passes, max_exponent, plane, roi_shift: 0 })
    }

    /// The depth of any HT block that has data, or the fault that makes the block impossible.
    #[inline(never)]
    fn depth(&self, block: &Block) -> std::result::Result<Depth, BlockFault> {
        let skipped = skipped_planes(block);
        let cleanup_plane = self.planes - 1 - skipped;
        let refined = block.lengths[1..] != [0, 0] && cleanup_plane > 0 && decodes_refinement();
        let lowest = cleanup_plane - i32::from(refined);
        let (plane, roi_shift) = self.plane_and_shift(lowest, self.most_bits);
        let shifted = if self.reversible && roi_shift == 0 { plane } else { 0 };
        let max_exponent = (skipped + 2).min(self.most_bits - i32::from(refined) - shifted);
        let max_plane = if self.reversible { self.most_bits } else { MAX_FLOAT_PLANE };
        if cleanup_plane < 0 || max_exponent < 1 || plane > max_plane {
            return Err(BlockFault::Exponent);
        }
        if block.lengths[0] < 2 {
            return Err(BlockFault::SuffixLength);
        }
        Ok(Depth {
            passes: if refined { block.set_passes } else { 1 },
            max_exponent: max_exponent as u8,
            plane: plane as u8,
            roi_shift: roi_shift as u8,
        })
    }

    /// Whether the block has passes below its last bit-plane. Its job leaves them out.
    pub fn has_surplus_passes(&self, block: &Block) -> bool {
        let available = self.planes - skipped_planes(block);
        match block.classic() {
            Some(data) => data.passes > classic::passes_in(available),
            None => block.set_passes > 0 && block.lengths[1..] != [0, 0] && available == 1,
        }
    }

    /// The job for a Part 1 block that has data, without its size.
    pub fn classic_job<'a>(
        &self,
        block: &Block,
        tile_pieces: &'a [Piece],
    ) -> Result<Option<ClassicJob<'a>>> {
        let Some(data) = block.classic() else { return Ok(None) };
        let available = self.planes - i32::from(block.zero_planes);
        if available == 0 {
            return Ok(None);
        }
        let passes = data.passes.min(classic::passes_in(available.max(1)));
        let coded = classic::planes_of(passes);
        let lowest = available - coded as i32;
        let (plane, roi_shift) = self.plane_and_shift(lowest, classic::MAX_PLANES as i32);
        let too_large = self.reversible && available - self.roi_shift > self.most_bits;
        if lowest < 0 || coded > classic::MAX_PLANES || plane > MAX_FLOAT_PLANE || too_large {
            return Err(BlockFault::Exponent.at(data.offset));
        }
        Ok(Some(ClassicJob {
            offset: data.offset,
            passes,
            size: [0; 2],
            modes: self.modes,
            orientation: self.orientation,
            scale: self.scale,
            plane: plane as u8,
            roi_shift: roi_shift as u8,
            reversible: self.reversible,
            is_long: self.is_long(),
            last_piece: data.last_piece,
            tile_pieces,
        }))
    }

    /// The `plane` and `roi_shift` for a job whose last pass codes the bit-plane `lowest`.
    #[inline]
    fn plane_and_shift(&self, lowest: i32, max_shift: i32) -> (i32, i32) {
        // At or above the ROI shift, every significant sample is in the region of interest.
        match lowest - self.roi_shift {
            above @ 0.. => (above, 0),
            below => (lowest, (-below).min(max_shift)),
        }
    }
}

#[inline(always)]
fn decodes_refinement() -> bool {
    #[cfg(feature = "internals")]
    return !REFINEMENT_LEFT_OUT.load(std::sync::atomic::Ordering::Relaxed);
    #[cfg(not(feature = "internals"))]
    true
}

#[inline(always)]
fn skipped_planes(block: &Block) -> i32 {
    i32::from(block.zero_planes) + i32::from(block.earlier_sets)
}

impl BlockJob {
    /// What `t` is multiplied by, for the 9/7 wavelet.
    pub fn float_factor(&self) -> f32 {
        self.scale * f32::from_bits((127 + u32::from(self.plane)) << 23)
    }
}

/// Why a block's bytes cannot be decoded. The numbers are those of `kernels/jobs.cuh`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum BlockFault {
    SuffixLength = 1,
    VlcOverrun = 2,
    Stuffing = 3,
    MagSgnOverrun = 4,
    Exponent = 5,
    /// A wrong segmentation symbol in a Part 1 block. It needs no number, since that kernel reports
    /// no other fault.
    SegmentMark,
}

impl BlockFault {
    pub fn from_code(code: u32) -> Self {
        match code {
            1 => Self::SuffixLength,
            2 => Self::VlcOverrun,
            3 => Self::Stuffing,
            4 => Self::MagSgnOverrun,
            _ => Self::Exponent,
        }
    }

    /// The error for the block whose cleanup segment is at `offset` in the file.
    #[cold]
    pub fn at(self, offset: u64) -> Error {
        let fault = match self {
            Self::SuffixLength => "a code-block has an impossible MEL and VLC length",
            Self::VlcOverrun => "a code-block runs out of VLC bits",
            Self::Stuffing => "a code-block holds a marker code",
            Self::MagSgnOverrun => "a code-block runs out of MagSgn bits",
            Self::SegmentMark => "a code-block has a wrong segmentation symbol",
            Self::Exponent => {
                "a code-block has more bit-planes than its subband allows, or over 30 \
                 (48 for samples of over 24 bits)"
            }
        };
        Error::corrupt(offset as usize, fault)
    }
}
