//! The description of an adapter, which builds with and without wgpu both need.

use serde::{Deserialize, Serialize};

use crate::error::{Error, ErrorKind, Remedy};

/// A GPU that wgpu offers, through one API. A GPU with two APIs is two adapters.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct AdapterInfo {
    /// The number by which options choose it.
    pub index: usize,
    /// The model.
    pub name: String,
    /// `Vulkan`, `Metal` or `Direct3D 12`.
    pub api: String,
    /// False for a driver that imitates a GPU on the processor, which is far slower than
    /// [`Backend::Cpu`](crate::Backend::Cpu).
    pub is_hardware: bool,
    /// Whether it has timestamp queries. Without them, reports have no device times.
    pub can_time: bool,
}

pub fn unavailable(cause: impl std::fmt::Display, remedy: impl Into<Remedy>) -> Error {
    Error::new(ErrorKind::WgpuUnavailable, format!("wgpu is not available: {cause}"), remedy)
}
