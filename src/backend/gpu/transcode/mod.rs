//! Re-codes one group of codestreams at a time on a GPU, in two submissions as when encoding. The
//! first decodes the blocks and codes them again, so their samples never leave the device.

mod jobs;
mod tables;

use std::ops::Range;
use std::sync::Arc;

use bytemuck::{Pod, cast_slice, cast_slice_mut};

use self::jobs::{BOTH_TABLES, BothTables, RegroupParams};
use self::tables::{Coded, Tables};
use super::Gpu;
use super::command::Command;
use super::copying::{copy_past_the_cache, side_by_side, write_table};
use super::decode::jobs::{BlockParams, Results, SCRATCH_UNIT};
use super::driver::Driver;
use super::encode::jobs::{EncodeParams, GatherParams, NO_PLACE, SLOT_UNIT};
use super::kernels::Kernel;
use super::memory::{Mirror, Places};
use super::payload::Payload;
use super::queue::{Part, Queue};
use super::timer::with_stamps;
use super::wavelet::too_large;
use crate::backend::{Lane, Session, Signal, TranscodeLane};
use crate::codestream::{Assembly, RecodedBlock};
use crate::error::Result;
use crate::memory;
use crate::plan::Recoding;
use crate::profile::{Activity, Recorder};

/// The most kernels in one submission: three for HT blocks, two for Part 1 blocks, one to regroup and
/// two to encode.
const KERNELS: usize = 8;
const CODESTREAMS_PER_THREAD: usize = 4;
/// Output memory is prepared in advance only for a codestream of this size or more. The memory for a
/// smaller one has usually been used before, so its pages exist already.
const LEAST_BYTES_MADE_READY: usize = 1 << 20;

pub struct GpuTranscodeLane<D: Driver> {
    gpu: Gpu<D>,
    queue: Queue<D>,
    payload: Payload<D>,
    /// The results, the job tables, and the kernels' working memory.
    buffers: Mirror<D>,
    /// The new codestreams, one after the other.
    files: Mirror<D>,
    /// For each codestream, the memory that it will be copied to.
    ready: Vec<Vec<u8>>,
    tables: Tables,
    offsets: Offsets,
}

/// Byte offsets that are the same in the pinned buffer and in the device's.
#[derive(Default)]
struct Offsets {
    /// The encoder's fault word, and then the blocks' lengths. The fault is not read, since the host
    /// checks `largest` itself.
    lengths: usize,
    largest: usize,
    planes: usize,
    /// The decoder's results and the kernels' stamps. Everything up to the end of this range is
    /// downloaded.
    results: Range<usize>,
    ht: usize,
    regroup: usize,
    depths: usize,
    encode: usize,
    /// The table of the blocks' offsets in the files. Everything from `results` up to this table is
    /// uploaded.
    places: usize,
    /// The pinned buffer ends here.
    records: usize,
    /// The decoders' working memory, and once they are done the encoder's slots.
    scratch: usize,
    arena: usize,
    end: usize,
}

impl Offsets {
    fn new(tables: &mut Tables) -> Result<Self> {
        if tables.arena.len.max(tables.slot_units).max(tables.ht_scratch_units) > u32::MAX.into() {
            return Err(too_large());
        }
        let (mut places, blocks, word) = (Places::default(), tables.encode.len(), size_of::<u32>());
        let (lengths, largest) =
            (places.take((1 + blocks) * word), places.take(tables.largest_words() * word));
        let planes = places.take(tables.regroup.len() * word);
        let results_len = with_stamps(Results::len(tables.codestreams.len()), KERNELS);
        let results = places.take(results_len);
        tables.classic.place(&mut places);
        let ht_scratch = tables.ht_scratch_units as usize * SCRATCH_UNIT;
        // One more unit, because `gather_blocks` reads a word past a slot's end.
        let slots = (tables.slot_units as usize + 1) * SLOT_UNIT;
        Ok(Self {
            lengths,
            largest,
            planes,
            results: results..results + results_len,
            ht: places.take(size_of_val(&tables.ht[..])),
            regroup: places.take(size_of_val(&tables.regroup[..])),
            depths: places.take(size_of_val(&tables.depths[..])),
            encode: places.take(size_of_val(&tables.encode[..])),
            places: places.take(blocks * size_of::<u64>()),
            records: places.take(2 * blocks * SLOT_UNIT),
            scratch: places.take(ht_scratch.max(tables.classic.scratch_bytes()).max(slots)),
            arena: places.take(tables.arena.len as usize * word),
            end: places.len,
        })
    }
}

impl<D: Driver> GpuTranscodeLane<D> {
    pub(super) fn new(gpu: Gpu<D>, number: u32) -> Result<Self> {
        let (queue, payload) = (Queue::new(&gpu, number)?, Payload::new(gpu.driver));
        let [buffers, files] = [(); 2].map(|()| Mirror::empty(gpu.driver));
        let (ready, tables, offsets) = Default::default();
        Ok(Self { gpu, queue, payload, buffers, files, ready, tables, offsets })
    }

    fn write_tables(&mut self) {
        let (tables, offsets, pinned) =
            (&self.tables, &self.offsets, self.buffers.host.bytes_mut());
        Results::clear(&mut pinned[offsets.results.clone()]);
        tables.classic.write(pinned, 0);
        for (offset, table) in [
            (offsets.ht, cast_slice(&tables.ht)),
            (offsets.regroup, cast_slice(&tables.regroup)),
            (offsets.depths, cast_slice(&tables.depths)),
            (offsets.encode, cast_slice(&tables.encode)),
        ] {
            copy_past_the_cache(&mut pinned[offset..][..table.len()], table);
        }
    }

    /// The commands that follow the payload's uploads.
    fn commands(&self, constants: u64, recorder: &mut Recorder) -> Vec<Command> {
        let Self { buffers, tables, offsets, .. } = self;
        let decode = BlockParams {
            blocks: buffers.address(offsets.ht),
            payload: self.payload.address(),
            tables: constants,
            scratch: buffers.address(offsets.scratch),
            arena: buffers.address(offsets.arena),
            results: buffers.address(offsets.results.start),
            count: tables.ht.len() as u32,
            has_refinement: tables.has_refinement.into(),
            ..BlockParams::default()
        };
        let regroup = RegroupParams {
            jobs: buffers.address(offsets.regroup),
            depths: buffers.address(offsets.depths),
            arena: decode.arena,
            planes: buffers.address(offsets.planes),
            count: tables.regroup.len() as u64,
        };
        let encode = EncodeParams {
            bands: buffers.address(offsets.encode),
            tables: constants + std::mem::offset_of!(BothTables, encode) as u64,
            arena: decode.arena,
            slots: buffers.address(offsets.scratch),
            records: buffers.address(offsets.records),
            results: buffers.address(offsets.lengths),
            largest: buffers.address(offsets.largest),
            band_count: tables.encode.len() as u32,
            block_count: tables.encode.len() as u32,
            image_count: 1,
            quantised: 0,
            has_refinement: tables.encodes_refinement.into(),
        };
        let coder =
            if tables.encodes_refinement { Kernel::EncodeRefined } else { Kernel::EncodeBlocks };
        let mut commands =
            vec![buffers.upload(Activity::JobUpload, offsets.results.start..offsets.places)];
        commands.extend(decode.commands(tables.has_long, self.gpu.driver.properties(), recorder));
        commands.extend(tables.classic.commands(buffers.address(0), decode));
        commands.extend([
            Command::launch(Activity::HtEncode, Kernel::Regroup, regroup.count as u32, regroup),
            Command::launch(Activity::HtEncode, coder, encode.block_count, encode),
            Command::launch(
                Activity::HtEncode,
                Kernel::EncodeLong,
                encode.block_count * u32::from(tables.has_long),
                encode,
            ),
            buffers.download(Activity::StatusD2h, offsets.lengths..offsets.results.end),
        ]);
        commands
    }

    fn downloaded<T: Pod>(&self, offset: usize, count: usize) -> &[T] {
        cast_slice(&self.buffers.host.bytes()[offset..][..count * size_of::<T>()])
    }
}

impl<D: Driver> Lane for GpuTranscodeLane<D> {
    fn pending(&self) -> Option<Arc<dyn Signal>> {
        self.queue.pending()
    }

    fn reset(&mut self) {
        self.queue.reset();
        (self.ready, self.tables) = Default::default();
    }
}

impl<D: Driver> TranscodeLane for GpuTranscodeLane<D> {
    fn start(&mut self, work: &[&Recoding], rivals: usize, session: &mut Session) -> Result<()> {
        let (_entered, recorder) = (self.gpu.driver.enter()?, &mut session.recorder);
        let constants = self.queue.tables(bytemuck::bytes_of(&BOTH_TABLES), recorder)?;
        let pieces = side_by_side(work.iter().map(|work| &work.file()[work.range()]));
        self.offsets = recorder.host(Activity::Parse, || {
            self.tables = Tables::new(work)?;
            work.iter().zip(&pieces).for_each(|(work, &(_, place))| self.tables.add(work, place));
            let multiprocessors = self.gpu.driver.properties().multiprocessors;
            self.tables.classic.share_out(multiprocessors, 1 + rivals)?;
            Offsets::new(&mut self.tables)
        })?;
        recorder.host(Activity::Alloc, || {
            self.buffers.host.reserve(self.offsets.records)?;
            self.buffers.device.reserve(self.offsets.end)
        })?;
        recorder.host(Activity::Staging, || self.write_tables());
        let mut commands = self.payload.stage(&self.gpu, &pieces, session)?;
        commands.extend(self.commands(constants, &mut session.recorder));
        // SAFETY: no step touches the lane's buffers while it is pending. The files outlive the
        // group. If its call gives up on the GPU, they are only read, and the driver does not let
        // pinned memory go while a copy names it.
        unsafe { self.queue.submit(Part::Main, commands, &mut session.recorder)? };
        let Session { workers, recorder } = session;
        let is_large = |work: &&Recoding| work.range().len() >= LEAST_BYTES_MADE_READY;
        let per_thread = if work.iter().any(is_large) { 1 } else { usize::MAX };
        self.ready = recorder.region_of(Activity::Alloc, |region| {
            workers.map(region, work, per_thread, |work, laps| {
                let output = is_large(work).then(|| memory_for_output(work.range().len()));
                laps.lap(Activity::Alloc);
                output.unwrap_or_default()
            })
        });
        Ok(())
    }

    fn coded(
        &mut self,
        work: &[&Recoding],
        Session { workers, recorder }: &mut Session,
    ) -> Result<Vec<Result<Vec<RecodedBlock>>>> {
        let results = Results::of(&self.buffers.host.bytes()[self.offsets.results.clone()]);
        // SAFETY: the download went into the lane's own buffer.
        unsafe { self.queue.report(recorder, results.split(self.gpu.driver.properties())) };
        let (tables, offsets) = (&self.tables, &self.offsets);
        let coded = Coded {
            lengths: self.downloaded(offsets.lengths + size_of::<u32>(), tables.encode.len()),
            largest: self.downloaded(offsets.largest, tables.largest_words()),
            planes: self.downloaded(offsets.planes, tables.regroup.len()),
        };
        let blocks = |index: usize| {
            let placed = &tables.codestreams[index];
            placed.fault.clone()?;
            results.outcome(index, |place| place.wrapping_sub(placed.payload))?;
            tables.blocks(index, work[index], &coded)
        };
        let indexes = Vec::from_iter(0..work.len());
        Ok(recorder.region_of(Activity::Packetize, |region| {
            workers.map(region, &indexes, CODESTREAMS_PER_THREAD, |&index, laps| {
                let blocks = blocks(index);
                laps.lap(Activity::Packetize);
                blocks
            })
        }))
    }

    fn assemble(&mut self, files: &[(usize, Assembly)], session: &mut Session) -> Result<()> {
        let Self { gpu, buffers, tables, offsets, .. } = self;
        let (_entered, recorder) = (gpu.driver.enter()?, &mut session.recorder);
        let bytes = with_stamps(files.iter().map(|(_, file)| file.len).sum(), 1);
        recorder.host(Activity::Alloc, || {
            self.files.host.reserve(bytes).and_then(|()| self.files.device.reserve(bytes))
        })?;
        let count = tables.encode.len();
        let table = &mut buffers.host.bytes_mut()[offsets.places..][..count * size_of::<u64>()];
        recorder.host(Activity::Packetize, || {
            let most_blocks = files.iter().map(|(_, file)| file.block_places().count()).max();
            let (mut start, mut places) = (0, memory::with_capacity(most_blocks.unwrap_or(0))?);
            write_table(cast_slice_mut(table), &mut Vec::new(), |rows| {
                for (index, file) in files {
                    places.clear();
                    places.extend(file.block_places());
                    rows.resize(tables.codestreams[*index].targets.start, NO_PLACE);
                    rows.extend(tables.block_numbers(*index).map(|it| (start + places[it]) as u64));
                    start += file.len;
                }
                rows.resize(count, NO_PLACE);
            })
        })?;
        let gather = GatherParams {
            records: buffers.address(offsets.records),
            slots: buffers.address(offsets.scratch),
            places: (buffers.host.address() + offsets.places) as u64,
            files: self.files.address(0),
            block_count: count as u32,
            has_refinement: tables.encodes_refinement.into(),
        };
        let commands = [
            Command::launch(Activity::Packetize, Kernel::GatherBlocks, gather.block_count, gather),
            self.files.download(Activity::OutputD2h, 0..bytes),
        ];
        // SAFETY: no step touches the lane's buffers while it is pending.
        unsafe { self.queue.submit(Part::Main, commands, recorder) }
    }

    fn finish(
        &mut self,
        files: &[(usize, Assembly)],
        Session { workers, recorder }: &mut Session,
    ) -> Vec<Result<Vec<u8>>> {
        // SAFETY: the download went into the lane's own buffer.
        unsafe { self.queue.report(recorder, |_| Vec::new()) };
        let mut rest = self.files.host.bytes();
        let mut outputs = Vec::from_iter(files.iter().map(|_| Ok(Vec::new())));
        let tasks = files.iter().zip(&mut outputs).map(|((index, file), output)| {
            let blocks = rest.split_off(..file.len).unwrap_or_default();
            (file, blocks, std::mem::take(&mut self.ready[*index]), output)
        });
        recorder.region_of(Activity::Packetize, |region| {
            let mut threads = vec![(); files.len()];
            workers.run(
                region,
                &mut threads,
                tasks,
                |(file, blocks, mut bytes, output), (), laps| {
                    *output = memory::append(&mut bytes, blocks).map(|()| {
                        file.write_headers(&mut bytes);
                        bytes.shrink_to_fit();
                        bytes
                    });
                    laps.lap(Activity::Packetize);
                },
            )
        });
        outputs
    }
}

/// An empty list whose pages have been touched already. The page faults take several times as long as
/// the later copy, and here they overlap the GPU's work. Few codestreams grow by more than an eighth.
fn memory_for_output(input_bytes: usize) -> Vec<u8> {
    let mut output = memory::filled(1, input_bytes + input_bytes / 8).unwrap_or_default();
    std::hint::black_box(&mut output).clear();
    output
}
