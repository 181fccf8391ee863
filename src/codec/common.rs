//! What the codecs share: some options, and how their calls are made.

use std::time::Duration;

use super::options::Backend;
use crate::backend::cpu::Cpu;
use crate::backend::gpu::cuda::Cuda;
use crate::backend::gpu::{Settings, wgpu};
use crate::backend::{self, DecodeLane, GpuApi, Lane, Session, use_the_cpu};
use crate::engine::{Fleet, Gpus, Policy, Route};
use crate::error::{Error, Remedy, Result, Setting};
use crate::limits::DEFAULT_MAX_MEMORY;
use crate::profile::{self, Announcement, JobSpan, JobStage, RanOn, Recorder};
use crate::runtime::{Cancellation, Workers};

#[derive(Debug, Clone)]
pub struct Common {
    pub backend: Backend,
    pub devices: Vec<usize>,
    pub threads: usize,
    pub max_memory: u64,
    pub profile: bool,
    pub unfused: bool,
}

impl Default for Common {
    fn default() -> Self {
        Self {
            backend: Backend::Auto,
            devices: vec![0],
            threads: 0,
            max_memory: DEFAULT_MAX_MEMORY,
            profile: false,
            unfused: false,
        }
    }
}

/// How a codec's calls are made.
#[derive(Clone)]
pub struct Calls {
    pub workers: Workers,
    pub cancellation: Option<Cancellation>,
    pub profile: bool,
    /// How many similar calls are expected to follow the next one.
    pub later: u64,
    /// How long the next call has waited for the codec.
    pub queued: Option<Duration>,
}

impl Common {
    pub fn calls(&self) -> Calls {
        Calls::new(self.threads, self.profile)
    }

    pub fn cpu(&self, calls: &Calls) -> Cpu {
        let Self { max_memory, unfused, .. } = *self;
        Cpu { threads: calls.workers.count(), max_memory, unfused, refine: false }
    }

    /// Makes a decoder's back ends. The GPU starts now if the options ask for CUDA or wgpu explicitly.
    pub fn decoding_fleet(&self, cpu: Cpu) -> Result<Fleet<dyn DecodeLane>> {
        let settings = self.gpu_settings(&cpu);
        match self.backend {
            Backend::Wgpu => self.fleet_with(cpu, wgpu::decoding_api(settings)?),
            _ => self.fleet_with(cpu, Box::new(Cuda(settings))),
        }
    }

    /// Like [`decoding_fleet`](Self::decoding_fleet), for encoding and transcoding, which wgpu cannot
    /// do. `work` names the operation in that error.
    pub fn fleet<L: Lane + ?Sized>(&self, cpu: Cpu, work: &str) -> Result<Fleet<L>>
    where
        Cpu: backend::Backend<L>,
        Cuda: GpuApi<L>,
    {
        if self.backend == Backend::Wgpu {
            let remedy = Remedy::new(use_the_cpu()).or(("use ", Setting::Backend.choice("cuda")));
            return Err(Error::unsupported(format!("{work} on wgpu"), remedy));
        }
        let api = Box::new(Cuda(self.gpu_settings(&cpu)));
        self.fleet_with(cpu, api)
    }

    fn gpu_settings(&self, cpu: &Cpu) -> Settings {
        Settings { max_memory: self.max_memory, unfused: self.unfused, refine: cpu.refine }
    }

    fn fleet_with<L: Lane + ?Sized>(&self, cpu: Cpu, api: Box<dyn GpuApi<L>>) -> Result<Fleet<L>>
    where
        Cpu: backend::Backend<L>,
    {
        let Self { ref devices, max_memory, .. } = *self;
        let is_repeated = |place: usize| devices[..place].contains(&devices[place]);
        if devices.is_empty() || (0..devices.len()).any(is_repeated) {
            let cause = (Setting::Device, " names no GPU, or one twice");
            return Err(Error::invalid(cause, "name each GPU to use once"));
        }
        let policy = match self.backend {
            Backend::Auto => Policy::Auto,
            Backend::Cpu => Policy::Host,
            Backend::Cuda | Backend::Wgpu => Policy::Gpu,
        };
        Fleet::new(Box::new(cpu), Some(Gpus { api, devices: devices.clone() }), policy, max_memory)
    }
}

impl Calls {
    pub fn new(threads: usize, profile: bool) -> Self {
        Self { workers: Workers::new(threads), cancellation: None, profile, later: 0, queued: None }
    }

    fn is_profiled(&self) -> bool {
        self.profile || profile::profile_is_on()
    }

    /// Starts the wall clock of a stream's batch.
    pub fn recorder(&self) -> Recorder {
        Recorder::start(self.is_profiled())
    }

    /// Starts the wall clock of a blocking call.
    pub fn session(&mut self) -> Session {
        Session {
            recorder: Recorder::start_blocking(self.is_profiled(), self.queued.take()),
            workers: self.workers.for_call(self.cancellation.clone()),
        }
    }
}

/// Reports a blocking call to NVTX, `tracing` and the caller's job profile, until the result is
/// dropped.
pub fn begin_call(path: &str) -> (Announcement, JobSpan) {
    (Announcement::of_call(path), JobSpan::in_current_job(JobStage::Codec))
}

/// The back end to report for an encode or a transcode, where the GPU is always CUDA.
pub fn ran_on(route: Route) -> RanOn {
    if route.on_gpu { RanOn::Cuda } else { RanOn::Cpu }
}

/// Defines the methods that all codecs share. The codec needs a field `calls`, and the argument is the
/// path to its fleet.
macro_rules! common_methods {
    ($($fleet:ident).+) => {
        /// Sets the cancellation for later calls, and for the batches of streams that are made later.
        /// `None` removes it.
        pub fn set_cancellation(&mut self, cancellation: Option<$crate::Cancellation>) {
            self.calls.cancellation = cancellation;
        }

        /// Changes the `profile` option, for later calls and for streams that are made later.
        pub fn set_profile(&mut self, profile: bool) {
            self.calls.profile = profile;
        }

        /// Records how long the caller waited for this codec before the next call, for example on a
        /// lock that threads share it through. The call reports this time as `queue_us`.
        pub fn note_queue_time(&mut self, waited: std::time::Duration) {
            self.calls.queued = Some(waited);
        }

        /// Tells the codec to assume that `calls` similar calls will follow each call from now on.
        /// [`Backend::Auto`](crate::Backend) then weighs the cost of starting CUDA against the work of
        /// all those calls. The number holds until it is set again.
        pub fn expect_later_calls(&mut self, calls: usize) {
            self.calls.later = calls as u64;
        }

        /// For a codec with several GPUs, the ones that have failed, each with its error. The remaining
        /// GPUs have taken over their work.
        pub fn failed_devices(&self) -> Vec<(usize, $crate::Error)> {
            self.$($fleet).+.failed_devices()
        }
    };
}
pub(super) use common_methods;

/// The setters of [`Common`], for a struct that has them in the field `common`.
macro_rules! common_setters {
    () => {
        /// The GPU, as [`devices`](crate::devices) numbers them, or [`adapters`](crate::adapters)
        /// for wgpu. 0 by default.
        pub fn device(self, device: usize) -> Self {
            self.devices(&[device])
        }

        /// Several GPUs, which share the images of each call. If a GPU fails after it has started, the
        /// others take over its images, except for images in the caller's own memory on that GPU.
        pub fn devices(mut self, devices: &[usize]) -> Self {
            self.common.devices = devices.to_vec();
            self
        }

        common_setters! {
            /// Where the work runs. [`Backend::Auto`](crate::Backend::Auto) by default.
            backend: $crate::Backend;
            /// The most threads to use, the caller's included. 0, the default, is one for each
            /// processor.
            threads: usize;
            /// The bytes that one image and its working memory may take. 8 GiB by default.
            max_memory: u64;
            /// Keeps a report of each call, even if no environment variable turns profiling on.
            profile: bool;
            /// Runs each stage separately, so that each can be timed. This is slower, and gives the
            /// same output.
            unfused: bool;
        }
    };
    ($($(#[$doc:meta])* $name:ident: $kind:ty;)+) => {
        $($(#[$doc])* pub fn $name(mut self, $name: $kind) -> Self {
            self.common.$name = $name;
            self
        })+
    };
}
pub(super) use common_setters;
