//! Allocations whose size an input decides. A shortage of memory is an error.

pub use htscope::check_memory_available as check_available;
use htscope::{Error, Result};

pub const SHORTAGE_REMEDY: &str = "free some memory, or raise the process's limit on it";

pub fn zeroed(length: usize) -> Result<Vec<u8>> {
    check_available(length as u64)?;
    bytemuck::try_zeroed_vec(length).map_err(|()| shortage(length as u64))
}

pub fn copied(bytes: &[u8]) -> Result<Vec<u8>> {
    collected(bytes.iter().copied())
}

pub fn collected<T>(items: impl ExactSizeIterator<Item = T>) -> Result<Vec<T>> {
    let (mut list, count) = (Vec::new(), items.len());
    let bytes = count.saturating_mul(size_of::<T>()) as u64;
    check_available(bytes)?;
    list.try_reserve_exact(count).map_err(|_| shortage(bytes))?;
    list.extend(items);
    Ok(list)
}

fn shortage(bytes: u64) -> Error {
    let cause = format!("the work needs another {bytes} bytes, more than the system can give");
    Error::out_of_memory(cause, SHORTAGE_REMEDY)
}
