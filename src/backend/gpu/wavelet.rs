//! What the wavelet kernels of both directions read, and how their work is divided among warps.
//! `kernels/jobs.cuh` mirrors the tables.

use bytemuck::{Pod, Zeroable};

use super::copying::copy_past_the_cache;
use crate::backend::use_the_cpu;
use crate::codestream::Rect;
use crate::error::{Error, ErrorKind, Remedy, Result};
use crate::image::{PixelFormat, Placement};
use crate::memory;

const LEAST_STRIP_ROWS: u32 = 4;
/// Strips are made shorter until a launch has about this many warps for each multiprocessor. Taller
/// strips repeat less of the wavelet's work, but give fewer warps.
const WANTED_WARPS_PER_MULTIPROCESSOR: u32 = 16;
/// Strides are multiples of this many coefficients, so that every row starts on a 32-byte sector,
/// even in a narrow plane.
const ROW_ALIGNMENT: u32 = 16;
/// Keeps the kernels' signed coordinates from overflowing.
const MAX_SIDE: u32 = 1 << 29;
/// The most that a tile's layout takes for each band: two wavelet jobs and one for the band itself,
/// in lists that double as they grow.
pub const LAYOUT_BYTES_PER_BAND: u64 = 6 * size_of::<WaveletJob>() as u64;

/// One component's job in a launch. The three jobs of a colour transform follow each other in the
/// table.
///
/// Coordinates are relative to an origin that is a multiple of 4. Indices and addresses are those
/// that the origin would have in its buffer, so they can lie before the buffer's start and wrap
/// around.
#[derive(Debug, Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct WaveletJob {
    pub support: Rect,
    pub window: Rect,
    /// The arena indices of LL, HL, LH and HH. Kernels without a wavelet use only the first.
    pub bands: [u32; 4],
    /// Where the interleaved samples are, which synthesis writes and analysis reads: the address of
    /// the pixels, or an index in the arena.
    pub plane: u64,
    /// The distance between the rows of `plane`. It counts samples, as `sample_stride` does.
    pub plane_stride: u64,
    pub band_stride: u32,
    pub sample_stride: u32,
    pub image: u32,
    pub bit_depth: u8,
    /// 0 if the plane is in the arena.
    pub bytes_per_sample: u8,
    /// 0 for the 9/7 wavelet, 1 for the 5/3, and 2 if that has long coefficients.
    pub reversible: u8,
    /// A [`Sign`].
    pub signed: u8,
    /// Whether HL, LH and HH are integers, two to a word and with half the stride. If so, the 9/7
    /// wavelet multiplies them by `detail_scales` as it reads or writes them.
    pub has_narrow_details: u32,
    pub detail_scales: [f32; 3],
}

/// How a component's samples are interpreted. Only the kernels in `kernels/deep.cu` meet the last two
/// variants.
#[derive(Clone, Copy)]
pub enum Sign {
    Unsigned,
    Signed,
    Floats,
    /// As [`StoreJob::wraps`](crate::plan::StoreJob::wraps) says.
    UnsignedWrapping,
}

impl Sign {
    pub fn of(signed: bool, float: bool) -> Self {
        match (float, signed) {
            (true, _) => Self::Floats,
            (_, true) => Self::Signed,
            _ => Self::Unsigned,
        }
    }
}

/// Maps a launch's warps to jobs: `job` belongs to the warps from `first_warp` up to that of the next
/// entry.
#[derive(Debug, Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct JobStart {
    first_warp: u32,
    job: u32,
}

#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
pub struct WaveletParams {
    pub jobs: u64,
    pub starts: u64,
    pub arena: u64,
    /// When encoding, a fault for each image.
    pub faults: u64,
    pub count: u32,
    pub warps: u32,
    /// The height of a warp's strip. `columns` is its width.
    pub rows: u32,
    pub columns: u32,
}

/// A kind of launch, and the size of the strips that its warps take.
pub trait WaveletStep: Ord + Copy {
    /// A strip's width: a multiple of 4, and at most 120. Each lane of a warp has four columns, and
    /// the outer two lanes hold only margins.
    const STRIP_COLUMNS: u32;
    /// The greatest height of a strip, which has to be a power of two.
    const MOST_STRIP_ROWS: u32;
}

/// A subband or resolution in the arena.
#[derive(Debug, Clone, Copy, Default)]
pub struct Plane {
    /// The arena index that the point (0, 0) would have.
    zero: u32,
    /// The distance between rows, in words.
    pub stride: u32,
    pub width: Width,
}

/// The room that a coefficient takes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Width {
    /// Half a word.
    Narrow,
    #[default]
    Word,
    /// Two words.
    Long,
}

/// Allocates planes in the device memory that holds the coefficients. `len` counts words.
#[derive(Debug, Default)]
pub struct Arena {
    pub len: u64,
}

/// The jobs of a tile or an image.
pub struct Jobs<Step> {
    list: Vec<WaveletJob>,
    /// Kept separately from the large jobs, since one thread has to read the shapes of a whole group.
    shapes: Vec<(Step, Shape)>,
    strip_columns: u32,
}

/// What dividing a job among warps needs: the job's index, its number of strips across, and its
/// number of rows.
type Shape = [u32; 3];

/// The launches of a group: one for each step that any job has, in the steps' order.
pub struct Launches<Step> {
    /// Each step, with the index of its first entry in `starts`, and its parameters without the
    /// addresses.
    list: Vec<(Step, usize, WaveletParams)>,
    pub starts: Vec<JobStart>,
    pub job_count: usize,
}

pub fn too_large() -> Error {
    let remedy = Remedy::new("work on it in parts").or(use_the_cpu());
    Error::new(ErrorKind::Limit, "the image is too large for a GPU", remedy)
}

pub fn check_size(format: &PixelFormat) -> Result<()> {
    if format.width.max(format.height) > MAX_SIDE { Err(too_large()) } else { Ok(()) }
}

pub fn padded_width(area: Rect) -> u32 {
    (area.x1 - (area.x0 & !3)).next_multiple_of(ROW_ALIGNMENT)
}

pub fn origin_of(area: Rect) -> [u32; 2] {
    [area.x0 & !3, area.y0 & !3]
}

pub fn relative(area: Rect, [x, y]: [u32; 2]) -> Rect {
    Rect { x0: area.x0 - x, y0: area.y0 - y, x1: area.x1 - x, y1: area.y1 - y }
}

impl Width {
    pub fn whole(is_long: bool) -> Self {
        if is_long { Self::Long } else { Self::Word }
    }

    pub fn narrowed(self, is_narrow: bool) -> Self {
        if is_narrow { Self::Narrow } else { self }
    }

    /// The number of whole words that this many coefficients take.
    #[inline]
    fn words(self, coefficients: u32) -> u32 {
        (u64::from(coefficients) << self as u32 >> 1) as u32
    }
}

impl Plane {
    #[inline]
    pub fn place(self, [x, y]: [u32; 2]) -> u32 {
        self.zero.wrapping_add(y.wrapping_mul(self.stride)).wrapping_add(self.width.words(x))
    }
}

impl Arena {
    /// Allocates a plane for `area`. `stride` counts coefficients.
    pub fn plane(&mut self, area: Rect, stride: u32, width: Width) -> Plane {
        let plane = Plane { zero: 0, stride: width.words(stride), width };
        let zero = (self.len as u32).wrapping_sub(plane.place([area.x0 & !3, area.y0]));
        self.len += u64::from(plane.stride) * u64::from(area.height());
        Plane { zero, ..plane }
    }
}

impl WaveletJob {
    pub fn with_arena_plane(self, plane: Plane, origin: [u32; 2]) -> Self {
        Self { plane: plane.place(origin).into(), plane_stride: plane.stride.into(), ..self }
    }

    /// Points the job at pixels. `placement` starts at the window's corner. The resulting address is
    /// relative to the start of the pixels' buffer.
    pub fn with_pixels(
        self,
        placement: Placement,
        bytes_per_sample: usize,
        bit_depth: u8,
        sign: Sign,
    ) -> Self {
        let Placement { first, row_stride, sample_stride } = placement;
        let before = (self.window.y0 as usize)
            .wrapping_mul(row_stride)
            .wrapping_add(self.window.x0 as usize * sample_stride);
        Self {
            plane: (first as u64).wrapping_sub(before as u64).wrapping_mul(bytes_per_sample as u64),
            plane_stride: row_stride as u64,
            sample_stride: sample_stride as u32,
            bit_depth,
            bytes_per_sample: bytes_per_sample as u8,
            signed: sign as u8,
            ..self
        }
    }

    /// This job with `arena` added to its arena indices, and `pixels` added to its pixel address.
    pub fn moved(self, arena: u32, pixels: u64) -> Self {
        let plane =
            self.plane.wrapping_add(if self.bytes_per_sample == 0 { arena.into() } else { pixels });
        Self { bands: self.bands.map(|place| place.wrapping_add(arena)), plane, ..self }
    }
}

impl<Step> Default for Launches<Step> {
    fn default() -> Self {
        Self { list: Vec::new(), starts: Vec::new(), job_count: 0 }
    }
}

impl<Step: WaveletStep> Launches<Step> {
    pub fn new<'a>(
        all: impl Iterator<Item = &'a Jobs<Step>> + Clone,
        multiprocessors: u32,
    ) -> Result<Self>
    where
        Step: 'a,
    {
        let mut launches = Self::default();
        // Every list here is allocated at its final size, because with many threads glibc's `realloc`
        // often sleeps on another thread's lock.
        let mut shapes = memory::with_capacity(all.clone().map(|jobs| jobs.shapes.len()).sum())?;
        for jobs in all {
            let first = launches.job_count as u32;
            let moved =
                |&(step, [job, across, down]): &(Step, Shape)| (step, [first + job, across, down]);
            shapes.extend(jobs.shapes.iter().map(moved));
            launches.job_count += jobs.count();
        }
        memory::expect(size_of_val(&shapes[..]) as u64)?;
        shapes.sort_by_key(|&(step, _)| step);
        let steps = shapes.chunk_by(|a, b| a.0 == b.0);
        memory::reserve(&mut launches.starts, shapes.len())?;
        launches.list.reserve(steps.clone().count());
        for jobs in steps {
            let total = |rows| {
                jobs.iter().map(|&(_, [_, across, down])| across * down.div_ceil(rows)).sum::<u32>()
            };
            let is_enough = |rows: u32| {
                total(rows) >= WANTED_WARPS_PER_MULTIPROCESSOR * multiprocessors * rows.min(16) / 16
            };
            let mut rows = Step::MOST_STRIP_ROWS;
            while rows > LEAST_STRIP_ROWS && !is_enough(rows) {
                rows /= 2;
            }
            let (first, mut warps) = (launches.starts.len(), 0);
            for &(_, [job, across, down]) in jobs {
                launches.starts.push(JobStart { first_warp: warps, job });
                warps += across * down.div_ceil(rows);
            }
            launches.list.push((
                jobs[0].0,
                first,
                WaveletParams { count: jobs.len() as u32, warps, rows, ..Default::default() },
            ));
        }
        Ok(launches)
    }

    pub fn count(&self) -> usize {
        self.list.len()
    }

    /// Writes the table of starts at the beginning of `pinned`.
    pub fn write_starts(&self, pinned: &mut [u8]) {
        let starts = bytemuck::cast_slice(&self.starts);
        copy_past_the_cache(&mut pinned[..starts.len()], starts);
    }

    /// Each step with its parameters, which take their addresses from `tables`.
    pub fn iter(
        &self,
        tables: WaveletParams,
    ) -> impl DoubleEndedIterator<Item = (Step, WaveletParams)> {
        self.list.iter().map(move |&(step, first, WaveletParams { count, warps, rows, .. })| {
            let starts = tables.starts + (first * size_of::<JobStart>()) as u64;
            (
                step,
                WaveletParams {
                    starts,
                    count,
                    warps,
                    rows,
                    columns: Step::STRIP_COLUMNS,
                    ..tables
                },
            )
        })
    }
}

impl<Step: WaveletStep> Default for Jobs<Step> {
    fn default() -> Self {
        Self::with_capacity(0)
    }
}

impl<Step: WaveletStep> Jobs<Step> {
    pub fn with_capacity(jobs: usize) -> Self {
        let (list, shapes) = (Vec::with_capacity(jobs), Vec::with_capacity(jobs));
        Self { list, shapes, strip_columns: Step::STRIP_COLUMNS }
    }

    /// Sets the strips' width, for kernels that do not use [`WaveletStep::STRIP_COLUMNS`].
    pub fn in_strips_of(self, strip_columns: u32) -> Self {
        Self { strip_columns, ..self }
    }

    pub fn count(&self) -> usize {
        self.list.len()
    }

    pub fn push(&mut self, step: Step, job: WaveletJob) {
        let Rect { x0, y0, x1, y1 } = job.window;
        let across = (x1 - (x0 & !3)).div_ceil(self.strip_columns);
        self.shapes.push((step, [self.count() as u32, across, y1 - (y0 & !1)]));
        self.list.push(job);
    }

    /// Adds the jobs that read or write the pixels of a group of components. The step `joined` takes
    /// the components together, and the step `alone` takes each by itself.
    pub fn push_group(&mut self, group: &[WaveletJob], joined: Option<Step>, alone: Option<Step>) {
        if let Some(step) = joined {
            self.push(step, group[0]);
            self.list.extend(&group[1..]);
        }
        if let Some(step) = alone {
            group.iter().for_each(|&job| self.push(step, job));
        }
    }

    pub fn as_slice(&self) -> &[WaveletJob] {
        &self.list
    }
}
