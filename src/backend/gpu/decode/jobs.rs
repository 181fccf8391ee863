//! The tables and parameters that the decoding kernels read. `kernels/jobs.cuh` mirrors them.

use bytemuck::{Pod, Zeroable};

use crate::backend::gpu::command::{Command, Operation};
use crate::backend::gpu::driver::Properties;
use crate::backend::gpu::kernels::{Kernel, WARP};
use crate::error::Result;
use crate::plan::{BlockFault, BlockJob};
use crate::profile::{Activity, Recorder};

/// The unit of scratch memory, in bytes. It holds the 16-bit words of eight quads, or the refinement
/// bits of 16×4 samples.
pub const SCRATCH_UNIT: usize = 16;
const NO_FAULT: u64 = u64::MAX;
/// The warps of `ht_decode_quads` to aim for: one for each of a multiprocessor's schedulers.
const SERIAL_WARPS_PER_MULTIPROCESSOR: u32 = 4;
/// This many warps of `ht_refine_samples` run at once on a multiprocessor. Starting further warps
/// would take longer than much of their work.
const REFINING_WARPS_PER_MULTIPROCESSOR: u32 = 40;
/// The shared memory of one thread block of `ht_decode_quads`. It limits how many run on a
/// multiprocessor at once.
const QUAD_SHARED_BYTES: u32 = 34_560;

/// How a block's coefficients lie in the arena.
#[derive(Clone, Copy)]
pub enum Storage {
    /// One coefficient in each word.
    Wide,
    /// Two coefficients in each word, and for the 9/7 wavelet not yet scaled. That halves the memory
    /// traffic of the block decoder, and of the wavelet's input.
    Narrow,
    /// Like `Narrow`, but the block's first column is in the upper half of its word.
    NarrowFromOdd,
    /// Two words for each coefficient.
    Long,
}

/// An image's first faulty HT block and its first faulty Part 1 block. Each is [`NO_FAULT`] if there
/// is none.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Statuses {
    /// The HT block's offset in the payload × 8 + the fault's code.
    ht: u64,
    /// The Part 1 block's offset in the file.
    classic: u64,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct DeviceBlock {
    /// The block's job, with offsets into the group's payload in place of file offsets.
    pub job: BlockJob,
    /// The index of the block's first coefficient in the arena, and the distance between its rows,
    /// both in words.
    pub target: u32,
    pub stride: u32,
    /// The offset of the block's scratch memory, in units of [`SCRATCH_UNIT`].
    pub scratch: u32,
    pub image: u32,
}

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct BlockParams {
    pub blocks: u64,
    pub payload: u64,
    pub tables: u64,
    pub scratch: u64,
    pub arena: u64,
    /// Where the [`Results`] go.
    pub results: u64,
    pub count: u32,
    /// The number of blocks that each warp of `ht_decode_quads` takes. With few blocks, spreading
    /// them over more warps finishes sooner.
    pub blocks_per_warp: u32,
    pub has_refinement: u32,
    /// Whether dequantisation is left to its own kernel.
    pub unfused: u16,
    /// Whether a separate kernel, `ht_refine_samples`, adds the refinement bits to narrow blocks.
    /// That is done for small blocks, where adding the bits is much of refinement's time and so has
    /// to be timed separately.
    pub refines_apart: u16,
}

/// The clock cycles of `ht_decode_quads`, counted only if any block is refined: up to the end of the
/// cleanup pass, and in all. Each has the slowest warp's count, and then the sum over all warps.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
struct Cycles {
    cleanup: [u64; 2],
    all: [u64; 2],
}

/// What the kernels tell the host: their cycles, and then each image's statuses.
pub struct Results<'a> {
    cycles: Cycles,
    statuses: &'a [u8],
}

impl BlockParams {
    /// The launches that decode the HT blocks. This sets `blocks_per_warp`, whatever value it had.
    pub fn commands(
        self,
        has_long: bool,
        device: Properties,
        recorder: &mut Recorder,
    ) -> [Command; 5] {
        let (count, serial_warps) =
            (self.count, SERIAL_WARPS_PER_MULTIPROCESSOR * device.multiprocessors);
        let params = Self { blocks_per_warp: count.div_ceil(serial_warps).clamp(1, WARP), ..self };
        if self.unfused == 0 && count > 0 {
            recorder.fused_in_a_dispatch(Activity::Dequant);
        }
        if self.has_refinement != 0 {
            recorder.fused_in_a_dispatch(Activity::HtRefine);
        }
        let to_refine = if self.refines_apart != 0 { count } else { 0 };
        let refining_warps = (REFINING_WARPS_PER_MULTIPROCESSOR * device.multiprocessors)
            .clamp(to_refine.div_ceil(WARP), to_refine);
        let quad_warps = count.div_ceil(params.blocks_per_warp);
        let (quads, long_warps) =
            if has_long { (Kernel::DecodeLongQuads, count) } else { (Kernel::DecodeQuads, 0) };
        [
            Command::launch(Activity::HtCleanup, quads, quad_warps, params),
            Command::launch(Activity::HtCleanup, Kernel::DecodeLongSamples, long_warps, params),
            Command::launch(Activity::HtCleanup, Kernel::DecodeSamples, count, params),
            Command::launch(Activity::HtRefine, Kernel::RefineSamples, refining_warps, params),
            Command::launch(
                Activity::Dequant,
                Kernel::Dequantise,
                count * u32::from(self.unfused),
                params,
            ),
        ]
    }
}

impl<'a> Results<'a> {
    pub fn len(images: usize) -> usize {
        size_of::<Cycles>() + images * size_of::<Statuses>()
    }

    /// Initialises the results in `bytes` for the kernels: no cycles, and no faults.
    pub fn clear(bytes: &mut [u8]) {
        let (cycles, statuses) = bytes.split_at_mut(size_of::<Cycles>());
        cycles.fill(0);
        bytemuck::cast_slice_mut(statuses).fill(NO_FAULT);
    }

    pub fn of(bytes: &'a [u8]) -> Self {
        let (cycles, statuses) = bytes.split_at(size_of::<Cycles>());
        Self { cycles: bytemuck::pod_read_unaligned(cycles), statuses }
    }

    /// Returns a function that gives the fractions of a command's time that belong to other
    /// activities.
    pub fn split(&self, device: Properties) -> impl Fn(&Command) -> Vec<(Activity, f64)> + use<> {
        let share = self.cycles.refinement_share(device);
        move |command| match (command.operation, share) {
            (
                Operation::Launch { kernel: Kernel::DecodeQuads | Kernel::DecodeLongQuads, .. },
                Some(share),
            ) => {
                vec![(Activity::HtRefine, share)]
            }
            _ => Vec::new(),
        }
    }

    /// An image's first fault, if it has one. `file_offset` turns an offset in the payload into a
    /// file offset.
    pub fn outcome(&self, image: usize, file_offset: impl Fn(u64) -> u64) -> Result<()> {
        let own = &self.statuses[image * size_of::<Statuses>()..][..size_of::<Statuses>()];
        let Statuses { ht, classic } = bytemuck::pod_read_unaligned(own);
        let ht =
            (ht != NO_FAULT).then(|| (file_offset(ht >> 3), BlockFault::from_code(ht as u32 & 7)));
        let classic = (classic != NO_FAULT).then_some((classic, BlockFault::SegmentMark));
        ht.into_iter().chain(classic).min().map_or(Ok(()), |(offset, fault)| Err(fault.at(offset)))
    }
}

impl Cycles {
    /// The fraction of the kernel's time that SigProp and MagRef add.
    fn refinement_share(self, device: Properties) -> Option<f64> {
        let blocks_at_once =
            device.multiprocessors * (device.shared_memory_bytes / QUAD_SHARED_BYTES).max(1);
        let warps_at_once = u64::from(blocks_at_once * Kernel::DecodeQuads.threads() / WARP);
        // The slowest warp sets the time, unless there are so many that they have to queue.
        let [cleanup, all] =
            [self.cleanup, self.all].map(|[slowest, sum]| slowest.max(sum / warps_at_once));
        // Count at least one cycle, since a time of 0 in a profile's row means that no block is
        // refined.
        (all > 0).then(|| all.saturating_sub(cleanup).max(1) as f64 / all as f64)
    }
}

/// The scratch units of a block of this size.
pub fn scratch_units(width: u32, height: u32, refined: bool) -> u32 {
    width.div_ceil(16) * (height.div_ceil(2) + if refined { height.div_ceil(4) } else { 0 })
}
