//! The copies and kernel launches that a queue runs.

use bytemuck::Pod;

use super::kernels::{Kernel, Params, WARP};
use crate::image::Rows;
use crate::profile::{Activity, DeviceWork};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Operation {
    Upload {
        host: usize,
        device: u64,
        bytes: usize,
    },
    /// From rows without gaps, to `rows` counted from `device`.
    UploadRows {
        host: usize,
        device: u64,
        rows: Rows,
    },
    Download {
        device: u64,
        host: usize,
        bytes: usize,
    },
    Launch {
        kernel: Kernel,
        blocks: u32,
        params: Params,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Command {
    pub activity: Activity,
    pub operation: Operation,
}

impl Command {
    pub fn upload(activity: Activity, host: usize, device: u64, bytes: usize) -> Self {
        Self { activity, operation: Operation::Upload { host, device, bytes } }
    }

    pub fn upload_rows(activity: Activity, host: usize, device: u64, rows: Rows) -> Self {
        if rows.pitch == rows.len || rows.count <= 1 || rows.len == 0 {
            return Self::upload(activity, host, device + rows.start as u64, rows.len * rows.count);
        }
        Self { activity, operation: Operation::UploadRows { host, device, rows } }
    }

    pub fn download(activity: Activity, device: u64, host: usize, bytes: usize) -> Self {
        Self { activity, operation: Operation::Download { device, host, bytes } }
    }

    /// Launches at least `warps` warps, with the struct that the kernel takes.
    pub fn launch<P: Pod>(activity: Activity, kernel: Kernel, warps: u32, value: P) -> Self {
        let mut params = Params::default();
        bytemuck::cast_slice_mut(&mut params[1..])[..size_of::<P>()]
            .copy_from_slice(bytemuck::bytes_of(&value));
        let blocks = warps.div_ceil(kernel.threads() / WARP);
        Self { activity, operation: Operation::Launch { kernel, blocks, params } }
    }

    pub fn is_empty(&self) -> bool {
        use Operation::{Download, Launch, Upload};
        matches!(
            self.operation,
            Upload { bytes: 0, .. } | Download { bytes: 0, .. } | Launch { blocks: 0, .. }
        )
    }

    /// Of a copy's two ends.
    pub fn copied_addresses(&self) -> Option<[u64; 2]> {
        match self.operation {
            Operation::Upload { host, device, .. }
            | Operation::UploadRows { host, device, .. }
            | Operation::Download { host, device, .. } => Some([host as u64, device]),
            Operation::Launch { .. } => None,
        }
    }

    pub fn is_launch(&self) -> bool {
        matches!(self.operation, Operation::Launch { .. })
    }

    /// Has a kernel write its start and end to this device address, or nowhere if it is 0.
    pub fn stamp_at(&mut self, address: u64) {
        if let Operation::Launch { params, .. } = &mut self.operation {
            params[0] = address;
        }
    }

    pub fn name(&self) -> &'static str {
        match self.operation {
            Operation::Upload { .. } | Operation::UploadRows { .. } => "upload",
            Operation::Download { .. } => "download",
            Operation::Launch { kernel, .. } => kernel.name(),
        }
    }

    pub fn work(&self) -> DeviceWork {
        match self.operation {
            Operation::Upload { bytes, .. } | Operation::Download { bytes, .. } => {
                DeviceWork::Copy { bytes: bytes as u64 }
            }
            Operation::UploadRows { rows, .. } => {
                DeviceWork::Copy { bytes: (rows.len * rows.count) as u64 }
            }
            Operation::Launch { kernel, blocks, .. } => {
                DeviceWork::Kernel { grid: [blocks, 1, 1], block: [kernel.threads(), 1, 1] }
            }
        }
    }
}
