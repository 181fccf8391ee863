//! The simulator's graphs, devices and held-up work behave as `docs/simulator.md` says.

use std::ffi::c_void;
use std::ptr::{null, null_mut};
use std::time::{Duration, Instant};

use cudarc::driver::sys::CUmemorytype::{CU_MEMORYTYPE_DEVICE, CU_MEMORYTYPE_HOST};
use cudarc::driver::sys::CUpointer_attribute::*;
use cudarc::driver::sys::CUresult::*;
use cudarc::driver::sys::{self, CUDA_MEMCPY3D, CUmemorytype};

use crate::profiled::stderr_of;
use crate::raw::{Context, NON_BLOCKING, call, make, ok};
use crate::sim::Sim;

/// One end of a copy: its type of memory, its address and its pitch.
type End = (CUmemorytype, u64, usize);

fn host(bytes: &mut [u8], pitch: usize) -> End {
    (CU_MEMORYTYPE_HOST, bytes.as_mut_ptr() as u64, pitch)
}

fn copy(from: End, to: End, width: usize, rows: usize) -> CUDA_MEMCPY3D {
    CUDA_MEMCPY3D {
        srcXInBytes: 0,
        srcY: 0,
        srcZ: 0,
        srcLOD: 0,
        srcMemoryType: from.0,
        srcHost: from.1 as *const c_void,
        srcDevice: from.1,
        srcArray: null_mut(),
        reserved0: null_mut(),
        srcPitch: from.2,
        srcHeight: rows,
        dstXInBytes: 0,
        dstY: 0,
        dstZ: 0,
        dstLOD: 0,
        dstMemoryType: to.0,
        dstHost: to.1 as *mut c_void,
        dstDevice: to.1,
        dstArray: null_mut(),
        reserved1: null_mut(),
        dstPitch: to.2,
        dstHeight: rows,
        WidthInBytes: width,
        Height: rows,
        Depth: 1,
    }
}

#[test]
fn a_graph_keeps_only_the_order_that_it_was_given() {
    let Some(_sim) = Sim::acquire() else { return };
    let context = Context::enter(0);
    for (dependencies, expected) in [(0, [0xA5, 0xA5, 0, 0xA5, 0xA5]), (1, [5, 6, 0, 7, 8])] {
        let (mut first, mut second, mut output) = ([1, 2, 3, 4], [5_u8, 6, 7, 8], [0; 5]);
        let (graph, address) = (make!(cuGraphCreate(0)), make!(cuMemAlloc_v2(4)));
        let device = |pitch| (CU_MEMORYTYPE_DEVICE, address, pitch);
        let mut up = copy(host(&mut first, 0), device(0), 4, 1);
        let down = copy(device(2), host(&mut output, 3), 2, 2);
        let upload = make!(cuGraphAddMemcpyNode(graph, null(), 0, &up, context.handle));
        let download =
            make!(cuGraphAddMemcpyNode(graph, &upload, dependencies, &down, context.handle));
        let exec = make!(cuGraphInstantiateWithFlags(graph, 0));
        let update =
            |node, to: &_| call!(cuGraphExecMemcpyNodeSetParams(exec, node, to, context.handle));
        up.srcHost = second.as_mut_ptr().cast();
        assert_eq!(update(upload, &up), CUDA_SUCCESS);
        assert_eq!(update(download, &down), CUDA_ERROR_INVALID_VALUE, "it is 2-D");
        ok!(cuGraphDestroy(graph));
        assert_eq!(update(upload, &up), CUDA_ERROR_INVALID_VALUE, "its graph is gone");

        ok!(cuGraphLaunch(exec, null_mut()));
        ok!(cuCtxSynchronize());
        assert_eq!(output, expected);
        ok!(cuGraphExecDestroy(exec));
        ok!(cuMemFree_v2(address));
    }
}

#[test]
fn a_delay_holds_work_up_and_a_hang_counts_early_frees() {
    let Some(sim) = Sim::acquire() else { return };
    let _context = Context::enter(0);
    let stream = make!(cuStreamCreate(NON_BLOCKING));
    let [used, idle] = [(); 2].map(|()| make!(cuMemAlloc_v2(4)));
    let fill = || ok!(cuMemsetD8Async(used, 1, 4, stream));
    sim.inject("delay:600000");
    fill();
    assert_eq!(call!(cuStreamQuery(stream)), CUDA_ERROR_NOT_READY);
    sim.inject("delay:20");
    let start = Instant::now();
    fill();
    ok!(cuStreamSynchronize(stream));
    assert!(start.elapsed() >= Duration::from_millis(20));

    let before = sim.counter("freed_while_in_use");
    sim.inject("hang");
    fill();
    ok!(cuStreamDestroy_v2(stream));
    ok!(cuMemFree_v2(idle));
    assert_eq!(sim.counter("freed_while_in_use"), before);
    ok!(cuMemFree_v2(used));
    assert_eq!(sim.counter("freed_while_in_use"), before + 1);
}

#[test]
fn a_pointer_tells_what_memory_it_is_in() {
    let Some(_sim) = Sim::acquire() else { return };
    let _context = Context::enter(0);
    let mut bytes = [0_u8; 64];
    let start = bytes.as_mut_ptr().cast::<c_void>();
    let inside = start as u64 + 9;
    let attributes = || {
        let (mut kind, mut from, mut size) = (9_u32, 9_u64, 9_usize);
        let mut names = [
            CU_POINTER_ATTRIBUTE_MEMORY_TYPE,
            CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
            CU_POINTER_ATTRIBUTE_RANGE_SIZE,
        ];
        let mut outs = [(&raw mut kind).cast(), (&raw mut from).cast(), (&raw mut size).cast()];
        ok!(cuPointerGetAttributes(3, names.as_mut_ptr(), outs.as_mut_ptr(), inside));
        (call!(cuPointerGetAttribute(outs[0], names[0], inside)), kind, from, size)
    };
    ok!(cuMemHostRegister_v2(start, 64, 0));
    assert_eq!(attributes(), (CUDA_SUCCESS, CU_MEMORYTYPE_HOST as u32, start as u64, 64));
    assert_eq!(call!(cuMemHostRegister_v2(start, 1, 0)), CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED);
    ok!(cuMemHostUnregister(start));
    assert_eq!(attributes(), (CUDA_ERROR_INVALID_VALUE, 0, 0, 0));
}

#[test]
fn devices_share_only_portable_memory() {
    if Sim::acquire().is_none() {
        return;
    }
    stderr_of(&[("HTSCOPE_SIM_DEVICES", &"3"), ("CUDA_VISIBLE_DEVICES", &"2,0")], || {
        let (sim, _first) = (Sim::acquire().unwrap(), Context::enter(0));
        assert_eq!(make!(cuDeviceGetCount()), 2_i32);
        let first_byte_of_uuid = |ordinal| {
            let mut uuid = sys::CUuuid { bytes: [0; 16] };
            ok!(cuDeviceGetUuid_v2(&mut uuid, ordinal));
            uuid.bytes[0]
        };
        assert_eq!([0, 1].map(first_byte_of_uuid), [3, 1]);
        let (stream, foreign) = (make!(cuStreamCreate(NON_BLOCKING)), make!(cuMemAlloc_v2(4)));
        let [private, portable] =
            [0, sys::CU_MEMHOSTALLOC_PORTABLE].map(|flags| make!(cuMemHostAlloc(4, flags)));
        sim.inject("hang@2,cuMemAlloc_v2:1:2@2");

        let second = Context::enter(1);
        let own = make!(cuMemAlloc_v2(4));
        assert_eq!(call!(cuStreamQuery(stream)), CUDA_ERROR_INVALID_HANDLE);
        assert_eq!(call!(cuMemcpyDtoH_v2(portable, foreign, 4)), CUDA_ERROR_INVALID_VALUE);
        assert_eq!(call!(cuMemcpyDtoH_v2(private, own, 4)), CUDA_ERROR_INVALID_VALUE);
        ok!(cuMemcpyDtoH_v2(portable, own, 4));
        drop(second);

        assert_eq!(call!(cuStreamQuery(stream)), CUDA_ERROR_NOT_READY);
        assert_eq!(call!(cuMemAlloc_v2(&mut 0, 4)), CUDA_ERROR_OUT_OF_MEMORY);
        let bytes = ["", "@0", "@1", "@2"].map(|at| sim.counter(&format!("live_device_bytes{at}")));
        assert_eq!(bytes, [8, 4, 0, 4]);
    });
}
