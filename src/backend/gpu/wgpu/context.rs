//! The one device of each adapter that all codecs share, and how its faults become errors.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use pollster::block_on;
use wgpu::{Buffer, CommandEncoder, DeviceType, ErrorFilter, Features, MapMode};

use super::adapters::{REQUIRED_FEATURES, adapter, check_process};
use super::info::unavailable;
use super::shaders::Pipelines;
use super::timer::Clock;
use crate::backend::{Signal, WAIT_LIMIT, use_the_cpu};
use crate::error::{Error, ErrorKind, Remedy, Result};
use crate::runtime::lock;

/// Larger submissions gain nothing, and on a slow GPU the system's watchdog could end them.
const MOST_BUFFER_BYTES: u64 = 1 << 30;
const SPIN_LIMIT: Duration = Duration::from_millis(1);
const NAP: Duration = Duration::from_micros(100);
const APPLE: u32 = 0x106B;

/// An adapter's device and compiled shaders. It lasts as long as the process, because compiling
/// shaders is slow. If its device is lost, it is replaced but not dropped, since wgpu would wait for
/// that device and can then panic.
pub struct Context {
    pub index: usize,
    pub kind: DeviceType,
    pub is_apple: bool,
    /// The most that one buffer may hold, if it is to be bound whole.
    pub most_bytes: usize,
    pub device: wgpu::Device,
    pub queue: wgpu::Queue,
    pub pipelines: Pipelines,
    pub clock: Clock,
    health: Arc<Health>,
}

/// What wgpu's callbacks tell of a device.
#[derive(Default)]
struct Health {
    /// Why the device can do no more work, once it has failed.
    fault: OnceLock<String>,
    last_answer: Mutex<Option<Instant>>,
}

/// Tracks the buffers that the host has asked wgpu to map once the GPU is done with them.
pub struct Mappings {
    context: Arc<Context>,
    outstanding: Arc<AtomicUsize>,
}

static STARTED: Mutex<Vec<Arc<Context>>> = Mutex::new(Vec::new());

pub fn failed(cause: impl std::fmt::Display) -> Error {
    let remedy =
        Remedy::new("run again, and update the GPU's driver if it recurs").or(use_the_cpu());
    // wgpu words its errors over several lines.
    let cause = Vec::from_iter(cause.to_string().split_whitespace().map(String::from)).join(" ");
    Error::new(ErrorKind::Wgpu, format!("wgpu failed: {cause}"), remedy)
}

impl Context {
    pub fn get(index: usize) -> Result<Arc<Self>> {
        check_process()?;
        let mut started = lock(&STARTED);
        let serves = |it: &&Arc<Self>| it.index == index && it.health.fault.get().is_none();
        if let Some(context) = started.iter().find(serves) {
            return Ok(context.clone());
        }
        let context = Arc::new(Self::start(index)?);
        started.push(context.clone());
        Ok(context)
    }

    fn start(index: usize) -> Result<Self> {
        let adapter = adapter(index)?;
        let (info, limits) = (adapter.get_info(), adapter.limits());
        let most_bytes = limits.max_storage_buffer_binding_size.min(limits.max_buffer_size);
        let descriptor = wgpu::DeviceDescriptor {
            required_features: REQUIRED_FEATURES | adapter.features() & Features::TIMESTAMP_QUERY,
            required_limits: limits,
            memory_hints: wgpu::MemoryHints::MemoryUsage,
            ..Default::default()
        };
        // wgpu panics here if it cannot allocate its first command buffer.
        let started =
            catch_unwind(AssertUnwindSafe(|| block_on(adapter.request_device(&descriptor))));
        let started = started.map_err(|_| "its driver failed".into());
        let (device, queue) =
            started.and_then(|it| it.map_err(|why| why.to_string())).map_err(|why| {
                let remedy = Remedy::new("update its driver").or(use_the_cpu());
                unavailable(format!("the {} does not start ({why})", info.name), remedy)
            })?;
        let health = Arc::<Health>::default();
        let [lost, uncaught] = [health.clone(), health.clone()];
        device.set_device_lost_callback(move |_, why| {
            lost.fault.get_or_init(|| format!("the device was lost ({why})"));
        });
        // By default wgpu panics at an error that no scope catches.
        device.on_uncaptured_error(Arc::new(move |why| {
            uncaught.fault.get_or_init(|| why.to_string());
        }));
        Ok(Self {
            index,
            kind: info.device_type,
            is_apple: info.backend == wgpu::Backend::Metal || info.vendor == APPLE,
            most_bytes: most_bytes.min(MOST_BUFFER_BYTES) as usize,
            pipelines: Pipelines::default(),
            clock: Clock::new(queue.get_timestamp_period()),
            device,
            queue,
            health,
        })
    }

    /// Runs `calls`, and returns any error that wgpu raises meanwhile. wgpu reports errors to the
    /// thread's error scopes, and not to the caller.
    pub fn checked<T>(&self, calls: impl FnOnce() -> Result<T>) -> Result<T> {
        self.check_health()?;
        let filters = [ErrorFilter::Validation, ErrorFilter::Internal, ErrorFilter::OutOfMemory];
        let [invalid, internal, no_memory] = filters.map(|it| self.device.push_error_scope(it));
        let outcome = calls();
        let [no_memory, internal, invalid] =
            [no_memory, internal, invalid].map(|scope| block_on(scope.pop()));
        self.check_health()?;
        if no_memory.is_some() {
            let remedy = Remedy::new("free some of it, or work on the image in parts");
            return Err(Error::out_of_memory(
                "the GPU has too little free memory",
                remedy.or(use_the_cpu()),
            ));
        }
        internal.or(invalid).map_or(outcome, |why| Err(failed(why)))
    }

    fn check_health(&self) -> Result<()> {
        check_process()?;
        self.health.fault.get().map_or(Ok(()), |fault| Err(failed(fault)))
    }

    /// Runs the callbacks of the work that has ended.
    fn poll(&self) -> Result<()> {
        self.check_health()?;
        // wgpu's own `poll` panics if the device is lost.
        let core = self.device.as_core().expect("every native API has a core");
        if let Err(why) = core.poll(wgpu::wgt::PollType::Poll) {
            self.health.fault.get_or_init(|| why.to_string());
        }
        self.check_health()
    }
}

impl Mappings {
    pub fn new(context: Arc<Context>) -> Self {
        Self { context, outstanding: Arc::default() }
    }

    pub fn are_outstanding(&self) -> bool {
        self.outstanding.load(SeqCst) > 0
    }

    /// Submits the commands, and asks for the `wanted` buffers to be mapped afterwards.
    pub fn submit<'a>(
        &self,
        encoder: CommandEncoder,
        wanted: impl IntoIterator<Item = (&'a Buffer, MapMode)>,
    ) {
        self.context.queue.submit([encoder.finish()]);
        for (buffer, mode) in wanted {
            self.ask_for(buffer, mode);
        }
    }

    /// Asks for a buffer to be mapped. If mapping fails, the error shows at the first access to the
    /// buffer.
    pub fn ask_for(&self, buffer: &Buffer, mode: MapMode) {
        let (outstanding, health) = (self.outstanding.clone(), self.context.health.clone());
        outstanding.fetch_add(1, SeqCst);
        buffer.map_async(mode, .., move |_| {
            *lock(&health.last_answer) = Some(Instant::now());
            outstanding.fetch_sub(1, SeqCst);
        });
    }

    /// Waits until all the buffers are mapped. Returns false if the GPU finishes no work for
    /// [`WAIT_LIMIT`]. An error from `go_on` ends the wait too.
    pub fn wait(&self, go_on: impl Fn() -> Result<()>) -> Result<bool> {
        let start = Instant::now();
        while !self.has_come()? {
            go_on()?;
            if self.is_overdue(start) {
                return Ok(false);
            }
            if start.elapsed() > SPIN_LIMIT {
                std::thread::sleep(NAP);
            }
        }
        Ok(true)
    }
}

impl Signal for Mappings {
    fn has_come(&self) -> Result<bool> {
        match self.are_outstanding() {
            true => self.context.poll()?,
            false => self.context.check_health()?,
        }
        Ok(!self.are_outstanding())
    }

    fn last_answer(&self) -> Option<Instant> {
        *lock(&self.context.health.last_answer)
    }

    fn no_answer(&self) -> Error {
        failed(format!("the GPU has not answered for {} s", WAIT_LIMIT.as_secs()))
    }
}
