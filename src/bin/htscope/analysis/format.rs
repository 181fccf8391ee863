//! The stored profile. Every later release must read it: never rename or remove a field, and give
//! a new one a default. It shares no type with the codec, so that the codec is free to change.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::document::sketch::Slice;

pub const FORMAT: &str = "htscope-profile";
/// Raised only when a field changes its meaning.
pub const VERSION: u32 = 1;

macro_rules! records {
    ($($item:item)*) => {
        $(#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)] $item)*
    };
}

macro_rules! words {
    ($($item:item)*) => {
        $(#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
        #[serde(rename_all = "snake_case")]
        $item)*
    };
}

pub(crate) use {records, words};

words! {
    pub enum Operation { Decode, Encode, Transcode }
    pub enum Backend { Auto, Cpu, Cuda, Wgpu }
    pub enum Place { Host, Device }

    pub enum Cause {
        SmallBatch, Link, Readback, Parsing, StartUp, TinyBlocks, TinyTiles, TinyPrecincts,
        ClassicBlocks, Refinement, Layers, NoIndex, CpuFallback, FewThreads, SmallCalls, CrowdedCpu,
        PageFaults, SlowFile, SlowInput, SlowOutput, Caller, Queueing, IdleGpu, ReadLayout,
    }
}

records! {
    /// A run is one pass over all the images, in one call or several.
    pub struct Profile {
        pub format: String,
        pub version: u32,
        pub htscope: String,
        pub operation: Operation,
        pub machine: Machine,
        pub settings: Settings,
        pub inputs: Vec<Input>,
        pub work: Work,
        pub cold: Cold,
        /// The wall time of each warm run, in order.
        pub wall_ns: Vec<u64>,
        pub stages: Vec<Stage>,
        pub kernels: Vec<Kernel>,
        pub ceilings: Ceilings,
        /// `None` if no remedies were to be tried.
        pub trials: Option<Vec<Trial>>,
        pub findings: Vec<Finding>,
        /// The timeline of the first call of a typical run.
        pub timeline: Vec<Slice>,
        /// Where the coded bytes lie in the first image.
        pub block_costs: BlockCosts,
        /// The timing of the whole command, if an output was named.
        #[serde(default)]
        pub job: Option<Job>,
        /// One for each input, if there are several.
        #[serde(default)]
        pub file_costs: Vec<FileCost>,
        /// The files that failed. They are not listed in `inputs`.
        #[serde(default)]
        pub failed_files: Vec<FailedFile>,
        /// Causes for which no remedy was measured.
        #[serde(default)]
        pub suspects: Vec<Suspect>,
        /// How long threads waited for a processor, over all warm runs.
        #[serde(default)]
        pub crowding: Option<Crowding>,
        /// The timeline of all calls of a typical run.
        #[serde(default)]
        pub run_timeline: Vec<Slice>,
        #[serde(default)]
        pub block_times: Option<BlockTimes>,
    }

    /// Runs of the command, each in a process of its own.
    pub struct Job {
        pub wall_ns: Vec<u64>,
        /// The extension of the command's outputs; empty if each output has the same kind as its input.
        pub format: String,
        /// The integer keys of a typical run's job line.
        pub line: BTreeMap<String, u64>,
        pub timeline: Vec<Slice>,
        /// The first error that the command printed.
        pub error: Option<String>,
    }

    /// The cost of a file's images, each timed in a call of its own.
    #[derive(Default)]
    pub struct FileCost {
        /// On the CPU, the time of all threads together.
        pub time_ns: u64,
        pub pixels: u64,
        pub has_refinement: bool,
    }

    pub struct FailedFile {
        pub name: String,
        pub error: String,
    }

    pub struct Suspect {
        pub cause: Cause,
        pub title: String,
        pub evidence: String,
        pub remedy: String,
        /// A POSIX shell line that would confirm the cause.
        pub command: Option<String>,
        /// An estimate of the share of the time that the cause costs, from 0 to 1.
        pub share: f64,
    }

    /// How long threads ran, and waited for a processor. The times are summed over threads.
    pub struct Crowding {
        pub running_ns: u64,
        /// Ready to run, but without a processor.
        pub waiting_ns: u64,
        /// The number of threads that were busy.
        pub threads: usize,
        pub cores: usize,
    }

    /// The CPU time for decoding the code-blocks, spread over a grid of cells that covers the picture.
    pub struct BlockTimes {
        pub name: String,
        pub columns: usize,
        /// Row by row.
        pub cells_ns: Vec<u64>,
    }

    pub struct Machine {
        pub system: String,
        pub processor: String,
        pub cores: usize,
        /// The CUDA device that was used.
        pub gpu: Option<Gpu>,
        /// The wgpu adapter that was used, with its API.
        #[serde(default)]
        pub adapter: Option<String>,
    }

    pub struct Gpu {
        pub name: String,
        pub multiprocessors: u32,
        pub memory_bytes: u64,
    }

    pub struct Settings {
        pub backend: Backend,
        pub device: usize,
        /// 0 is one per core.
        pub threads: usize,
        /// `None` chooses the batch size from the size of the images.
        pub batch: Option<usize>,
        pub max_memory: u64,
        pub unfused: bool,
        /// Where decoded pixels end, or where pixels to encode start.
        pub pixels: Place,
        pub keep_open: bool,
        /// Whether the cold run is the one that matters.
        pub cold: bool,
        pub reduce: u8,
        pub region: Option<[u32; 4]>,
        pub layers: Option<u16>,
        pub frame: Option<u32>,
        pub qstep: Option<f64>,
        pub quality: Option<u8>,
        pub bpp: Option<f64>,
        pub refine: bool,
        /// The layout that an encode writes. In a decode, the files are first decoded and re-encoded
        /// with it.
        pub layout: Option<Layout>,
        /// How files to decode are first transcoded, if there is no `layout`.
        pub transcode: Option<Recoding>,
        /// The indices in `inputs` of the files that are re-coded first. `None` means all of them.
        #[serde(default)]
        pub only: Option<Vec<usize>>,
        /// The extension of a job's outputs, if it is given separately from their path, as by
        /// `--format`.
        #[serde(default)]
        pub format: Option<String>,
    }

    /// The changes that a transcode makes. Anything that is not set stays as it is in each file.
    #[derive(Default)]
    pub struct Recoding {
        pub block: Option<[u32; 2]>,
        pub precincts: Option<[u32; 2]>,
        /// Whether to write TLM and PLT markers.
        pub index: bool,
    }

    pub struct Layout {
        pub levels: u8,
        pub block: [u32; 2],
        /// `None` for one tile.
        pub tile: Option<[u32; 2]>,
        /// Precinct sizes, from the lowest resolution up; empty if all have the largest possible size.
        pub precincts: Vec<[u32; 2]>,
        pub order: String,
        pub tlm: bool,
        pub plt: bool,
    }

    /// A file that was decoded, or a picture and the codestream that was made of it.
    pub struct Input {
        pub name: String,
        pub coded_bytes: u64,
        pub frames: u32,
        pub width: u32,
        pub height: u32,
        pub bit_depths: Vec<u8>,
        #[serde(default)]
        pub subsampled: bool,
        /// Whether the file is a bare codestream, with no container.
        #[serde(default)]
        pub bare: bool,
        pub classic_blocks: bool,
        pub reversible: bool,
        pub layers: u16,
        pub layout: Layout,
        pub comments: Vec<String>,
    }

    /// The totals of one run.
    #[derive(Default)]
    pub struct Work {
        pub on_gpu: bool,
        pub route_reason: String,
        pub calls: u64,
        pub images: u64,
        pub blocks: u64,
        pub coded_bytes: u64,
        pub pixel_bytes: u64,
        pub fused: Vec<String>,
        pub timing_error: Option<String>,
    }

    pub struct Cold {
        pub read_ns: u64,
        /// The time to create the codec, which starts a GPU if one was asked for.
        pub start_ns: u64,
        pub first_run_ns: u64,
        /// The part of the first run spent allocating, loading kernels, or starting CUDA because `auto`
        /// chose it.
        pub alloc_ns: u64,
        /// The part of `read_ns` in which pictures were being unpacked.
        #[serde(default)]
        pub unpack_ns: u64,
        /// The page faults of the first run.
        #[serde(default)]
        pub page_faults: u64,
    }

    pub struct Stage {
        pub name: String,
        pub place: Place,
        pub dispatches: u64,
        /// The fewest bytes that the stage must read and write in a run; 0 if bytes do not explain its
        /// time.
        pub bytes: u64,
        /// The stage's time in each warm run. For a host stage, this is its share of the wall time.
        pub samples_ns: Vec<u64>,
        /// The time of all threads together, averaged over the runs.
        pub thread_ns: u64,
    }

    pub struct Kernel {
        pub name: String,
        pub launches: u64,
        pub thread_blocks: u64,
        pub samples_ns: Vec<u64>,
    }

    /// Speeds in bytes per second. A memory's speed counts both the bytes read and the bytes written.
    pub struct Ceilings {
        pub host_memory: f64,
        pub gpu: Option<GpuCeilings>,
    }

    pub struct GpuCeilings {
        pub upload: f64,
        pub download: f64,
        pub memory: f64,
        /// The time that one more empty kernel adds to a stream.
        pub launch_ns: f64,
    }

    pub struct Trial {
        pub cause: Cause,
        pub evidence: String,
        pub settings: Settings,
        /// `None` if the trial failed.
        pub timing: Option<Timing>,
        pub error: Option<String>,
        /// Whether the timing is of the job, and not of warm runs.
        #[serde(default)]
        pub of_job: bool,
        /// What re-coding changed, other than the layout.
        #[serde(default)]
        pub changes: Vec<String>,
        /// Files that have the cause, but were left alone because re-coding them would lose something.
        #[serde(default)]
        pub spared: Vec<FailedFile>,
    }

    pub struct Timing {
        pub images: u64,
        pub file_bytes: u64,
        pub runs: usize,
        /// The quartiles of the warm runs' wall times.
        pub quartiles_ns: [f64; 3],
        /// The time to create the codec and make the first run.
        pub cold_ns: u64,
    }

    pub struct Finding {
        pub cause: Cause,
        pub title: String,
        pub evidence: String,
        pub remedy: String,
        /// A POSIX shell line that applies the remedy and measures again.
        pub command: String,
        /// The time before the remedy. Like `after_ns`, it is for as many images as the profile's run
        /// has.
        pub before_ns: f64,
        pub after_ns: f64,
        /// Whether the two times are of the whole job, and not of warm runs.
        #[serde(default)]
        pub of_job: bool,
    }

    pub struct BlockCosts {
        pub columns: usize,
        pub rows: usize,
        /// For each resolution, from the lowest: the coded bytes that fall on each cell of the picture,
        /// row by row.
        pub resolutions: Vec<Vec<u64>>,
    }
}

impl Settings {
    /// The layout that a file with the layout `own` has once these settings are applied.
    fn layout_of(&self, own: &Layout) -> Layout {
        let mut layout = self.layout.as_ref().unwrap_or(own).clone();
        if let Some(recoding) = &self.transcode {
            layout.block = recoding.block.unwrap_or(layout.block);
            layout.precincts = recoding.precincts.map_or(layout.precincts, |size| vec![size]);
        }
        layout
    }

    pub fn recodes(&self) -> bool {
        self.layout.is_some() || self.transcode.is_some()
    }

    /// Sets up a re-coding that applies `change` to files with the layout `own`. It uses the transcoder
    /// where that can make the change, and the encoder otherwise.
    pub fn recode(&mut self, operation: Operation, own: &Layout, change: impl FnOnce(&mut Layout)) {
        let mut layout = self.layout_of(own);
        change(&mut layout);
        if operation == Operation::Encode || layout.tile != own.tile {
            (self.layout, self.transcode) = (Some(layout), None);
            return;
        }
        self.layout = None;
        self.transcode = Some(Recoding {
            block: Some(layout.block).filter(|&block| block != own.block),
            precincts: layout
                .precincts
                .last()
                .copied()
                .filter(|_| layout.precincts != own.precincts),
            index: [layout.tlm, layout.plt] != [own.tlm, own.plt],
        });
    }
}

impl Profile {
    /// The operation's name, as in the `op` key of a profile row.
    pub fn op(&self) -> String {
        let ending = match self.operation {
            Operation::Decode => "",
            Operation::Encode => "_encode",
            Operation::Transcode => "_transcode",
        };
        let backend = htscope::Backend::from(self.settings.backend_used(self.work.on_gpu));
        format!("{backend}_htj2k{ending}")
    }
}

impl Settings {
    /// The backend that did the work, which is never `Auto`.
    pub fn backend_used(&self, on_gpu: bool) -> Backend {
        match (self.backend, on_gpu) {
            (_, false) => Backend::Cpu,
            (Backend::Wgpu, true) => Backend::Wgpu,
            (_, true) => Backend::Cuda,
        }
    }
}

impl Job {
    pub fn key(&self, key: &str) -> u64 {
        self.line.get(key).copied().unwrap_or(0)
    }
}

impl Finding {
    pub fn saving_ns(&self) -> f64 {
        self.before_ns - self.after_ns
    }
}

impl Timing {
    pub fn quartiles_per_image(&self) -> [f64; 3] {
        self.quartiles_ns.map(|time| time / self.images as f64)
    }
}
