//! Finds the GPUs that wgpu can use.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use pollster::block_on;
use wgpu::{Adapter, Backend, Backends, DeviceType, Features, Instance, InstanceFlags};

use super::info::{AdapterInfo, unavailable};
use crate::backend::use_the_cpu;
use crate::error::{Remedy, Result, Setting};

/// Shaders copy to and from mapped memory. Vulkan, Metal and Direct3D 12 all allow that.
pub const REQUIRED_FEATURES: Features = Features::MAPPABLE_PRIMARY_BUFFERS;

static INSTANCE: OnceLock<Instance> = OnceLock::new();
/// The ID of the process that has loaded the drivers or is doing so, or 0.
static STARTER: AtomicU32 = AtomicU32::new(0);

/// Lists the GPUs that wgpu offers, the likely fastest first. The error says why there is none.
pub fn adapters() -> Result<Vec<AdapterInfo>> {
    Ok(usable()?.iter().enumerate().map(|(index, adapter)| describe(index, adapter)).collect())
}

pub fn adapter(index: usize) -> Result<Adapter> {
    let mut all = usable()?;
    if index >= all.len() {
        let cause = format!("there is no adapter {index}, only {} from 0 on", all.len());
        let remedy = ("choose a ", Setting::Device, " that ", Setting::DeviceList, " lists");
        return Err(unavailable(cause, remedy));
    }
    Ok(all.swap_remove(index))
}

/// Whether this process was forked from one that had loaded the drivers. It then lacks the drivers'
/// threads, and must not call into the drivers.
pub fn is_forked() -> bool {
    let process = std::process::id();
    STARTER.compare_exchange(0, process, SeqCst, SeqCst).is_err_and(|starter| starter != process)
}

pub fn check_process() -> Result<()> {
    if is_forked() {
        let remedy = "start worker processes by spawning, or start wgpu only after the fork";
        return Err(unavailable("it was started before this process was forked", remedy));
    }
    Ok(())
}

fn usable() -> Result<Vec<Adapter>> {
    check_process()?;
    let instance = INSTANCE.get_or_init(|| {
        let mut descriptor = wgpu::InstanceDescriptor::new_without_display_handle();
        // By default a debug build would load the drivers' validation layers.
        descriptor.flags = InstanceFlags::empty();
        Instance::new(descriptor.with_env())
    });
    let mut adapters = block_on(instance.enumerate_adapters(Backends::PRIMARY));
    adapters.retain(|adapter| adapter.features().contains(REQUIRED_FEATURES));
    adapters.sort_by_key(|adapter| match adapter.get_info().device_type {
        DeviceType::DiscreteGpu => 0,
        DeviceType::IntegratedGpu => 1,
        DeviceType::VirtualGpu | DeviceType::Other => 2,
        DeviceType::Cpu => 3,
    });
    if adapters.is_empty() {
        let remedy = "install the GPU's driver, and on Linux the Vulkan loader (libvulkan1)";
        let cause = "it finds no GPU with Vulkan, Metal or Direct3D 12";
        return Err(unavailable(cause, Remedy::new(remedy).or(use_the_cpu())));
    }
    Ok(adapters)
}

fn describe(index: usize, adapter: &Adapter) -> AdapterInfo {
    let wgpu::AdapterInfo { name, backend, device_type, .. } = adapter.get_info();
    let api = match backend {
        Backend::Vulkan => "Vulkan",
        Backend::Metal => "Metal",
        Backend::Dx12 => "Direct3D 12",
        other => other.to_str(),
    };
    AdapterInfo {
        index,
        name,
        api: api.into(),
        is_hardware: device_type != DeviceType::Cpu,
        can_time: adapter.features().contains(Features::TIMESTAMP_QUERY),
    }
}
