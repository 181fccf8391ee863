//! DLPack's capsules, in both of their forms.

use std::ffi::{CStr, c_void};
use std::ptr::NonNull;

use dlpack_ffi::{
    DLDataType, DLDataTypeCode, DLDevice, DLDeviceType, DLManagedTensor, DLManagedTensorVersioned,
    DLPACK_FLAG_BITMASK_IS_COPIED, DLPACK_FLAG_BITMASK_READ_ONLY, DLPackVersion, DLTensor,
};
use pyo3::exceptions::{PyBufferError, PyTypeError};
use pyo3::ffi;
use pyo3::prelude::*;
use pyo3::types::{PyCapsule, PyDict};

use crate::arrays::View;

pub const VERSION: DLPackVersion = DLPackVersion { major: 1, minor: 0 };
/// How the protocol names CUDA's legacy default stream.
pub const DEFAULT_STREAM: usize = 1;
/// What a consumer passes if it will not name its stream.
pub const UNNAMED_STREAM: isize = -1;

trait Managed: Sized {
    /// The capsule's name. A consumer that takes the tensor renames the capsule.
    const NAME: &CStr;

    /// The older form has no place for `flags`.
    fn new(dl_tensor: DLTensor, flags: u64) -> Self;
}

impl Managed for DLManagedTensor {
    const NAME: &CStr = c"dltensor";

    fn new(dl_tensor: DLTensor, _: u64) -> Self {
        Self { dl_tensor, manager_ctx: std::ptr::null_mut(), deleter: Some(delete) }
    }
}

impl Managed for DLManagedTensorVersioned {
    const NAME: &CStr = c"dltensor_versioned";

    fn new(dl_tensor: DLTensor, flags: u64) -> Self {
        let manager_ctx = std::ptr::null_mut();
        Self { version: VERSION, manager_ctx, deleter: Some(delete), flags, dl_tensor }
    }
}

/// A tensor and what it points to. The tensor comes first, so their addresses are the same.
#[repr(C)]
struct Export<M> {
    managed: M,
    shape_and_strides: Vec<i64>,
    owner: Box<dyn Send>,
}

/// Consumers call this on any thread, with or without the GIL.
unsafe extern "C" fn delete<M: Managed>(managed: *mut M) {
    // SAFETY: it came from `capsule`, and the protocol deletes a tensor once.
    drop(unsafe { Box::from_raw(managed.cast::<Export<M>>()) });
}

unsafe extern "C" fn delete_untaken<M: Managed>(capsule: *mut ffi::PyObject) {
    // SAFETY: Python passes the capsule that it is freeing. With its first name, it owns the tensor.
    unsafe {
        if ffi::PyCapsule_IsValid(capsule, M::NAME.as_ptr()) == 1 {
            delete::<M>(ffi::PyCapsule_GetPointer(capsule, M::NAME.as_ptr()).cast());
        }
    }
}

fn capsule<M: Managed>(
    py: Python<'_>,
    managed: M,
    shape_and_strides: Vec<i64>,
    owner: Box<dyn Send>,
) -> PyResult<Bound<'_, PyCapsule>> {
    let export = Box::leak(Box::new(Export { managed, shape_and_strides, owner }));
    let (pointer, destructor) = (NonNull::from(export).cast(), delete_untaken::<M>);
    // SAFETY: the pointer stays valid until the destructor or a consumer deletes it.
    unsafe { PyCapsule::new_with_pointer_and_destructor(py, pointer, M::NAME, Some(destructor)) }
}

/// The memory of an image that is exported.
pub struct Memory {
    pub kind: DLDeviceType,
    pub device: usize,
    pub address: u64,
    /// Whether it was made for this consumer alone.
    pub is_copy: bool,
    /// Keeps the memory alive, and is dropped when the consumer is done with the tensor.
    pub owner: Box<dyn Send>,
}

pub fn export<'py>(
    py: Python<'py>,
    memory: Memory,
    view @ View { offset, sample, .. }: &View,
    versioned: bool,
) -> PyResult<Bound<'py, PyCapsule>> {
    let shape = view.shape();
    let strides = (1..=shape.len()).map(|inner| shape[inner..].iter().product());
    let mut numbers = Vec::from_iter(shape.iter().copied().chain(strides).map(|it| it as i64));
    let code = match (sample.is_float, sample.signed) {
        (true, _) => DLDataTypeCode::kDLFloat,
        (false, true) => DLDataTypeCode::kDLInt,
        (false, false) => DLDataTypeCode::kDLUInt,
    };
    let first_number = numbers.as_mut_ptr();
    let tensor = DLTensor {
        data: (memory.address + *offset as u64) as *mut c_void,
        device: DLDevice { device_type: memory.kind, device_id: memory.device as i32 },
        ndim: shape.len() as i32,
        dtype: DLDataType { code: code.0 as u8, bits: 8 * sample.bytes as u8, lanes: 1 },
        shape: first_number,
        strides: first_number.wrapping_add(shape.len()),
        byte_offset: 0,
    };
    let flags = if memory.is_copy { DLPACK_FLAG_BITMASK_IS_COPIED.into() } else { 0 };
    match versioned {
        true => capsule(py, DLManagedTensorVersioned::new(tensor, flags), numbers, memory.owner),
        false => capsule(py, DLManagedTensor::new(tensor, flags), numbers, memory.owner),
    }
}

/// Another library's array in CUDA memory.
pub struct Import<'py> {
    /// The capsule is never marked as taken, so dropping it releases the tensor.
    pub capsule: Bound<'py, PyCapsule>,
    pub device: usize,
    pub address: u64,
    pub shape: Vec<i64>,
    /// In samples. `None` if the array is contiguous.
    pub strides: Option<Vec<i64>>,
    pub type_name: String,
    /// Also true if the tensor is a copy, since writes to a copy would not reach the array.
    pub read_only: bool,
}

/// Imports an array through DLPack. The array's library makes the default stream wait for the work that
/// the library has queued.
pub fn import<'py>(array: &Bound<'py, PyAny>) -> PyResult<Import<'py>> {
    let (py, keywords) = (array.py(), PyDict::new(array.py()));
    keywords.set_item("stream", DEFAULT_STREAM)?;
    keywords.set_item("max_version", (VERSION.major, VERSION.minor))?;
    let ask = || array.call_method("__dlpack__", (), Some(&keywords));
    let answer = match ask() {
        Err(error) if error.is_instance_of::<PyTypeError>(py) => {
            keywords.del_item("max_version").and_then(|()| ask())
        }
        answer => answer,
    };
    let capsule = answer?.cast_into::<PyCapsule>()?;
    let (versioned, plain) = (Some(DLManagedTensorVersioned::NAME), Some(DLManagedTensor::NAME));
    // SAFETY: a capsule of either name holds that structure, whose version field never moves.
    let (tensor, flags) = unsafe {
        if capsule.is_valid_checked(versioned) {
            let managed = capsule.pointer_checked(versioned)?.cast::<DLManagedTensorVersioned>();
            if managed.cast::<DLPackVersion>().read().major != VERSION.major {
                return Err(PyBufferError::new_err("the array has a DLPack version other than 1"));
            }
            (managed.as_ref().dl_tensor, managed.as_ref().flags)
        } else {
            (capsule.pointer_checked(plain)?.cast::<DLManagedTensor>().as_ref().dl_tensor, 0)
        }
    };
    if ![DLDeviceType::kDLCUDA, DLDeviceType::kDLCUDAManaged].contains(&tensor.device.device_type) {
        return Err(PyBufferError::new_err("the array is not in CUDA memory"));
    }
    let numbers = |first: *mut i64| {
        // SAFETY: a shape or strides that are not null have a number for each dimension.
        (!first.is_null())
            .then(|| unsafe { std::slice::from_raw_parts(first, tensor.ndim as usize) })
    };
    Ok(Import {
        device: tensor.device.device_id as usize,
        address: tensor.data as u64 + tensor.byte_offset,
        shape: numbers(tensor.shape).unwrap_or_default().to_vec(),
        strides: numbers(tensor.strides).map(<[i64]>::to_vec),
        type_name: type_name(tensor.dtype),
        read_only: flags & u64::from(DLPACK_FLAG_BITMASK_READ_ONLY | DLPACK_FLAG_BITMASK_IS_COPIED)
            != 0,
        capsule,
    })
}

fn type_name(DLDataType { code, bits, lanes }: DLDataType) -> String {
    match (DLDataTypeCode(code.into()), lanes) {
        (DLDataTypeCode::kDLInt, 1) => format!("int{bits}"),
        (DLDataTypeCode::kDLUInt, 1) => format!("uint{bits}"),
        (DLDataTypeCode::kDLFloat, 1) => format!("float{bits}"),
        (DLDataTypeCode::kDLBool, 1) => "bool".to_owned(),
        _ => format!("DLPack's type {code} of {lanes} x {bits} bits"),
    }
}
