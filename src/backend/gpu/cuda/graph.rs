//! A list of copies and launches, captured as a CUDA graph.
//!
//! A graph is submitted in one call, so no stall of the host can come between a command and the
//! events that time it.

use std::ptr::null_mut;

use bytemuck::Pod;
use cudarc::driver::sys;

use super::driver::{Current, Device, call};
use super::kernels::{Kernel, Params, WARP};
use super::stream::Stream;
use super::timer::Timer;
use crate::error::Result;
use crate::profile::{Activity, Announcement, DeviceWork};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Operation {
    Upload { host: usize, device: u64, bytes: usize },
    Download { device: u64, host: usize, bytes: usize },
    Launch { kernel: Kernel, blocks: u32, params: Params },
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
            Operation::Upload { .. } => "upload",
            Operation::Download { .. } => "download",
            Operation::Launch { kernel, .. } => kernel.name(),
        }
    }

    pub fn work(&self) -> DeviceWork {
        match self.operation {
            Operation::Upload { bytes, .. } | Operation::Download { bytes, .. } => {
                DeviceWork::Copy { bytes: bytes as u64 }
            }
            Operation::Launch { kernel, blocks, .. } => {
                DeviceWork::Kernel { grid: [blocks, 1, 1], block: [kernel.threads(), 1, 1] }
            }
        }
    }

    /// # Safety
    /// The memory that the command names must stay valid until it has run.
    unsafe fn enqueue(&self, gpu: &Device, stream: sys::CUstream, current: &Current) -> Result<()> {
        let pointer = std::ptr::with_exposed_provenance_mut;
        // SAFETY: the caller vouches for the memory; the driver copies the parameters at once.
        unsafe {
            match self.operation {
                Operation::Upload { host, device, bytes } => {
                    call!(cuMemcpyHtoDAsync_v2(device, pointer(host), bytes, stream))
                }
                Operation::Download { device, host, bytes } => {
                    call!(cuMemcpyDtoHAsync_v2(pointer(host), device, bytes, stream))
                }
                Operation::Launch { kernel, blocks, mut params } => {
                    let (function, threads) =
                        (gpu.kernels.function(kernel, current)?, kernel.threads());
                    let mut arguments = [params.as_mut_ptr().cast()];
                    let arguments = arguments.as_mut_ptr();
                    call!(cuLaunchKernel(
                        function,
                        blocks,
                        1,
                        1,
                        threads,
                        1,
                        1,
                        0,
                        stream,
                        arguments,
                        null_mut()
                    ))
                }
            }
        }
    }
}

/// An executable graph, and the commands that it holds now.
pub struct Graph {
    device: &'static Device,
    executable: sys::CUgraphExec,
    commands: Vec<Command>,
    timed: bool,
}

// SAFETY: the handle may be used from any thread, one at a time.
unsafe impl Send for Graph {}

impl Graph {
    pub fn empty(device: &'static Device) -> Self {
        Self { device, executable: null_mut(), commands: Vec::new(), timed: false }
    }

    /// Whether it can be changed to hold `commands`, which is much cheaper than making a new one.
    pub fn has_shape(&self, commands: &[Command], timed: bool) -> bool {
        self.timed == timed
            && self.commands.iter().map(Command::name).eq(commands.iter().map(Command::name))
    }

    /// Runs `commands`, between the timer's events if there is one. A graph is always given the
    /// same timer.
    ///
    /// # Safety
    /// The memory that the commands name must stay valid until they have run.
    pub unsafe fn launch(
        &mut self,
        commands: &[Command],
        timer: Option<&Timer>,
        stream: &Stream,
        current: &Current,
    ) -> Result<()> {
        // SAFETY: the handles are ours, and the caller vouches for the memory.
        unsafe {
            if self.commands != commands {
                self.commands.clear();
                let graph = self.capture(commands, timer, stream.handle, current)?;
                let installed = self.install(graph);
                sys::cuGraphDestroy(graph);
                installed?;
                self.commands.extend_from_slice(commands);
                self.timed = timer.is_some();
            }
            call!(cuGraphLaunch(self.executable, stream.handle))
        }
    }

    unsafe fn capture(
        &self,
        commands: &[Command],
        timer: Option<&Timer>,
        stream: sys::CUstream,
        current: &Current,
    ) -> Result<sys::CUgraph> {
        let external = sys::CUevent_record_flags::CU_EVENT_RECORD_EXTERNAL as u32;
        // Relaxed, so that other threads of the program may go on allocating meanwhile.
        let mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
        let mut graph = null_mut();
        // SAFETY: as in `launch`. The capture is ended whatever fails in it.
        unsafe {
            let mark = |index: usize| {
                let event = timer.and_then(|timer| timer.event_before(index));
                event
                    .map_or(Ok(()), |it| call!(cuEventRecordWithFlags(it.handle, stream, external)))
            };
            call!(cuStreamBeginCapture_v2(stream, mode))?;
            let enqueued = commands.iter().enumerate().try_for_each(|(index, command)| {
                // Nsight ties a graph's node to the range in which it was captured.
                let _announced = Announcement::of(command.activity);
                if let Some(lead) = timer.and_then(|timer| timer.lead(commands, index)) {
                    lead.enqueue(self.device, stream, current)?;
                }
                mark(index)?;
                command.enqueue(self.device, stream, current)
            });
            let enqueued = enqueued.and_then(|()| mark(commands.len()));
            let outcome = enqueued.and(call!(cuStreamEndCapture(stream, &mut graph)));
            if outcome.is_err() && !graph.is_null() {
                sys::cuGraphDestroy(graph);
            }
            outcome.map(|()| graph)
        }
    }

    unsafe fn install(&mut self, graph: sys::CUgraph) -> Result<()> {
        // SAFETY: both handles are ours; all zeros is a valid result record.
        unsafe {
            if !self.executable.is_null() {
                if call!(cuGraphExecUpdate_v2(self.executable, graph, &mut std::mem::zeroed()))
                    .is_ok()
                {
                    return Ok(());
                }
                sys::cuGraphExecDestroy(std::mem::replace(&mut self.executable, null_mut()));
            }
            call!(cuGraphInstantiateWithFlags(&mut self.executable, graph, 0))
        }
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        if !self.executable.is_null() {
            // SAFETY: the handle is ours.
            self.device.release(|| unsafe { sys::cuGraphExecDestroy(self.executable) });
        }
    }
}
