//! The copies and kernel launches that a queue runs.

use bytemuck::{Pod, Zeroable};

use super::kernels::{Kernel, Params, WARP};
use crate::image::Rows;
use crate::profile::{Activity, DeviceWork};

/// Above this, a copy engine is faster than a kernel, and leaves the multiprocessors to other work.
const MOST_BYTES_BY_KERNEL: usize = 512 << 10;
/// Enough copying warps to saturate the link between host and device.
const MOST_COPYING_WARPS: usize = 256;
const BYTES_PER_COPYING_THREAD: usize = 16;

/// `kernels/copy.cu` mirrors it.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct CopyParams {
    from: u64,
    to: u64,
    bytes: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Operation {
    Upload {
        host: usize,
        device: u64,
        bytes: usize,
    },
    /// Uploads rows that have no gaps on the host. On the device they lie as `rows` says, counted
    /// from the address `device`.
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

    /// Turns a small copy into a launch of a copying kernel, which starts sooner than a copy engine
    /// and times itself. The host memory has to be pinned by the driver, so that kernels reach it at
    /// the same address.
    pub fn by_kernel_if_small(self) -> Self {
        let (kernel, from, to, bytes) = match self.operation {
            Operation::Upload { host, device, bytes } => {
                (Kernel::Upload, host as u64, device, bytes)
            }
            Operation::Download { device, host, bytes } => {
                (Kernel::Download, device, host as u64, bytes)
            }
            _ => return self,
        };
        let is_aligned = (from | to).is_multiple_of(BYTES_PER_COPYING_THREAD as u64);
        if bytes > MOST_BYTES_BY_KERNEL || !is_aligned {
            return self;
        }
        let warps =
            bytes.div_ceil(BYTES_PER_COPYING_THREAD * WARP as usize).min(MOST_COPYING_WARPS);
        let params = CopyParams { from, to, bytes: bytes as u64 };
        Self::launch(self.activity, kernel, warps as u32, params)
    }

    /// The parameters of a copying kernel. `None` for any other command.
    fn copy_params(&self) -> Option<CopyParams> {
        let Operation::Launch { kernel: Kernel::Upload | Kernel::Download, params, .. } =
            self.operation
        else {
            return None;
        };
        Some(bytemuck::cast([params[1], params[2], params[3]]))
    }

    /// The device address and the host address at which a download ends. `None` for any other
    /// command.
    pub fn end_of_download(&self) -> Option<(u64, usize)> {
        match self.operation {
            Operation::Download { device, host, bytes } => {
                Some((device + bytes as u64, host + bytes))
            }
            Operation::Launch { kernel: Kernel::Download, .. } => {
                self.copy_params().map(|it| (it.from + it.bytes, (it.to + it.bytes) as usize))
            }
            _ => None,
        }
    }

    pub fn is_empty(&self) -> bool {
        use Operation::{Download, Launch, Upload};
        matches!(
            self.operation,
            Upload { bytes: 0, .. } | Download { bytes: 0, .. } | Launch { blocks: 0, .. }
        )
    }

    /// The host address and the device address of a copy. `None` for a launch, even of a copying
    /// kernel.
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

    /// Whether it launches a kernel that does more than copy.
    pub fn is_dispatch(&self) -> bool {
        self.is_launch() && self.copy_params().is_none()
    }

    /// Tells a kernel to write its start and end times to this device address, or nowhere if it is 0.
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
        if let Some(CopyParams { bytes, .. }) = self.copy_params() {
            return DeviceWork::Copy { bytes };
        }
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
