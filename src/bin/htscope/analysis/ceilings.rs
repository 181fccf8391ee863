//! Describes the machine and measures its ceilings: the speeds of its memory and of the link to its GPU.

use std::hint::black_box;
use std::sync::{Barrier, Mutex};
use std::time::Instant;

use htscope::Result;

use super::format::{Backend, Ceilings, Gpu, GpuCeilings, Machine, Settings};
use crate::memory;
use crate::threads::{self, cores};

/// Larger than most caches.
const PROBE_BYTES: u64 = 128 << 20;
const LEAST_PROBE_BYTES: u64 = 1 << 20;
const TRIES: usize = 3;

impl Machine {
    /// Describes the machine, including the GPU that the settings `gpu_of` select, if they are given.
    pub(super) fn of_this_process(gpu_of: Option<&Settings>) -> Self {
        let listing = std::fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
        let model = listing.lines().find_map(|line| line.strip_prefix("model name"));
        let device = |is_wgpu| gpu_of.filter(|it| (it.backend == Backend::Wgpu) == is_wgpu);
        let gpu = device(false).and_then(|it| htscope::devices().ok()?.into_iter().nth(it.device));
        let adapter =
            device(true).and_then(|it| htscope::adapters().ok()?.into_iter().nth(it.device));
        Self {
            system: format!("{} {}", std::env::consts::OS, std::env::consts::ARCH),
            processor: model.unwrap_or("unknown").trim_start_matches([' ', '\t', ':']).into(),
            cores: cores(),
            gpu: gpu.map(|gpu| Gpu {
                name: gpu.name,
                multiprocessors: gpu.multiprocessors,
                memory_bytes: gpu.memory_bytes,
            }),
            adapter: adapter.map(|it| format!("{} through {}", it.name, it.api)),
        }
    }
}

/// Whether wgpu has a hardware adapter, since a software one is never worth trying. Hardware adapters
/// come first in the list.
pub fn has_hardware_adapter() -> bool {
    htscope::adapters().is_ok_and(|adapters| adapters[0].is_hardware)
}

pub fn measure(settings: &Settings, machine: &Machine) -> Result<Ceilings> {
    let bytes = (settings.max_memory / 4).clamp(LEAST_PROBE_BYTES, PROBE_BYTES) as usize;
    let gpu =
        machine.gpu.as_ref().map(|_| htscope::probe_device(settings.device, bytes)).transpose()?;
    let threads = threads::count(settings.threads).min(cores());
    Ok(Ceilings {
        host_memory: host_memory(bytes, threads)?,
        gpu: gpu.map(|times| GpuCeilings {
            upload: bytes as f64 / times.upload.as_secs_f64(),
            download: bytes as f64 / times.download.as_secs_f64(),
            memory: bytes as f64 / times.fill.as_secs_f64(),
            launch_ns: times.launch.as_nanos() as f64,
        }),
    })
}

fn host_memory(bytes: usize, threads: usize) -> Result<f64> {
    let (share, together) = (bytes / threads, Barrier::new(threads));
    // Everything that can fail is done first. A thread that returned early would leave the others
    // waiting at the barrier.
    let pool = threads::pool(threads)?;
    let pair = |_| Ok(Mutex::new((memory::zeroed(share)?, memory::zeroed(share)?)));
    let buffers = (0..threads).map(pair).collect::<Result<Vec<_>>>()?;
    let spans = pool.broadcast(|thread| {
        let (source, target) = &mut *buffers[thread.index()].lock().expect("it has one user");
        source.fill(1);
        target.fill(2);
        [(); TRIES].map(|()| {
            together.wait();
            let start = Instant::now();
            black_box(&mut *target).copy_from_slice(black_box(source));
            (start, Instant::now())
        })
    });
    let rates = (0..TRIES).filter_map(|round| {
        let start = spans.iter().map(|it| it[round].0).min()?;
        let end = spans.iter().map(|it| it[round].1).max()?;
        Some(2.0 * (share * threads) as f64 / (end - start).as_secs_f64().max(1e-9))
    });
    Ok(rates.fold(0.0, f64::max))
}
