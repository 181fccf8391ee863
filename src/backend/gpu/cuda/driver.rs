//! CUDA as a [`Driver`].

use std::ptr::with_exposed_provenance_mut;

use cudarc::driver::sys::{self, CUevent_flags, CUpointer_attribute as Attribute, CUresult};

use super::context::{Context, Current};
use super::graph::Graphs;
use super::handles::{DeviceMemory, Event, PinnedMemory, Stream};
use super::library::{self, Code, NOT_READY, SUCCESS, call, check};
use crate::backend::gpu::driver::{CopyTarget, Driver, Node, Properties};
use crate::backend::gpu::kernels::Kernel;
use crate::error::Result;
use crate::runtime::lock;

/// What the default stream answers while a stream that it would wait for is capturing.
const CAPTURE_IMPLICIT: Code = CUresult::CUDA_ERROR_STREAM_CAPTURE_IMPLICIT as Code;

impl Driver for &'static Context {
    type Entered = Current;
    type Memory = DeviceMemory;
    type Pinned = PinnedMemory;
    type Stream = Stream;
    type Event = Event;
    type Programs = Graphs;

    fn properties(self) -> Properties {
        self.properties
    }

    fn enter(self) -> Result<Current> {
        Context::enter(self)
    }

    fn allocate(self, bytes: usize) -> Result<(DeviceMemory, u64)> {
        let memory = DeviceMemory::new(self, bytes)?;
        let address = memory.address;
        Ok((memory, address))
    }

    fn allocate_pinned(self, bytes: usize) -> Result<PinnedMemory> {
        PinnedMemory::new(self, bytes)
    }

    fn is_pinned(self, bytes: &[u8]) -> bool {
        let Ok(_current) = self.enter() else { return false };
        let (address, mut kind, mut start, mut len) =
            (bytes.as_ptr().addr() as u64, 0u32, 0u64, 0usize);
        let which = [
            Attribute::CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
            Attribute::CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
            Attribute::CU_POINTER_ATTRIBUTE_RANGE_SIZE,
        ];
        let values = [(&raw mut kind).cast(), (&raw mut start).cast(), (&raw mut len).cast()];
        // SAFETY: each value has its attribute's type. For unknown memory they are set to zeros.
        let code =
            unsafe { library::cuPointerGetAttributes(3, which.as_ptr(), values.as_ptr(), address) };
        code == SUCCESS
            && kind == sys::CUmemorytype::CU_MEMORYTYPE_HOST as u32
            && start <= address
            && address + bytes.len() as u64 <= start + len as u64
    }

    fn load(self, kernel: Kernel) -> Result<()> {
        self.kernels.function(kernel, &self.enter()?).map(drop)
    }

    fn new_stream(self) -> Result<Stream> {
        Stream::new(self)
    }

    unsafe fn launch(
        self,
        nodes: &[Node<Event>],
        graphs: &mut Graphs,
        stream: &Stream,
    ) -> Result<()> {
        // SAFETY: the caller vouches for the memory.
        unsafe { graphs.launch(self, nodes, stream) }
    }

    fn is_idle(self, stream: &Stream) -> Result<bool> {
        let _current = self.enter()?;
        // SAFETY: the stream is ours.
        match unsafe { library::cuStreamQuery(stream.handle) } {
            NOT_READY => Ok(false),
            code => check("work on the GPU", code).map(|()| true),
        }
    }

    unsafe fn copy(self, source: u64, target: CopyTarget, after: &[Event]) -> Result<()> {
        let _current = self.enter()?;
        let spare = lock(&self.copy_streams).pop();
        let stream = spare.map_or_else(|| Stream::new(self), Ok)?;
        after.iter().try_for_each(|event| self.follow(&stream, event))?;
        // SAFETY: the caller vouches for both sides, and the copy is waited for.
        unsafe {
            match target {
                CopyTarget::Host(bytes) => {
                    let (start, len) = (bytes.as_mut_ptr().cast(), bytes.len());
                    call!(cuMemcpyDtoHAsync_v2(start, source, len, stream.handle))?
                }
                CopyTarget::Device { address, bytes } => {
                    call!(cuMemcpyDtoDAsync_v2(address, source, bytes, stream.handle))?
                }
            }
            call!(cuStreamSynchronize(stream.handle))?;
        }
        lock(&self.copy_streams).push(stream);
        Ok(())
    }

    fn new_timed_event(self) -> Result<Event> {
        Event::new(self, CUevent_flags::CU_EVENT_DEFAULT)
    }

    fn record(self, event: &Event, stream: &Stream) -> Result<()> {
        let _current = self.enter()?;
        // SAFETY: both handles are ours.
        unsafe { call!(cuEventRecord(event.handle, stream.handle)) }
    }

    fn follow(self, stream: &Stream, event: &Event) -> Result<()> {
        let _current = self.enter()?;
        // SAFETY: both handles are ours.
        unsafe { call!(cuStreamWaitEvent(stream.handle, event.handle, 0)) }
    }

    fn has_happened(self, event: &Event) -> bool {
        // SAFETY: the event is ours.
        self.enter().is_ok_and(|_current| unsafe { library::cuEventQuery(event.handle) } == SUCCESS)
    }

    fn elapsed(self, earlier: &Event, later: &Event) -> Result<f64> {
        let (_current, mut milliseconds) = (self.enter()?, 0.0);
        // SAFETY: both events are ours.
        unsafe {
            if library::has_quick_elapsed_time() {
                call!(cuEventElapsedTime_v2(&mut milliseconds, earlier.handle, later.handle))?;
            } else {
                call!(cuEventElapsedTime(&mut milliseconds, earlier.handle, later.handle))?;
            }
        }
        Ok(milliseconds.into())
    }

    unsafe fn mark(self, stream: usize) -> Result<Option<Event>> {
        let (_current, stream) = (self.enter()?, with_exposed_provenance_mut(stream));
        let is_capturing = || {
            let mut status = 0;
            // SAFETY: the caller vouches for the stream, and asking spoils no capture.
            match unsafe { library::cuStreamIsCapturing(stream, &mut status) } {
                CAPTURE_IMPLICIT => Ok(true),
                code => check("cuStreamIsCapturing", code).map(|()| status != 0),
            }
        };
        let event = Event::new(self, CUevent_flags::CU_EVENT_DISABLE_TIMING)?;
        if is_capturing()? {
            return Ok(None);
        }
        // SAFETY: the event is ours, and the caller vouches for the stream.
        unsafe { call!(cuEventRecord(event.handle, stream))? };
        // If a capture has begun meanwhile, the event has become part of it, and using the event
        // would spoil the capture.
        Ok((!is_capturing()?).then_some(event))
    }
}
