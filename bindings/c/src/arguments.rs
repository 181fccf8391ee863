//! Checks the caller's pointers and structs. A pointer that is not null is taken to be valid.

use std::ffi::{CStr, OsStr, c_char};

use htscope::{Error, Result};

/// More than any version's structs will have. A larger size was never set.
const MOST_STRUCT_BYTES: usize = 1024;

fn check<T>(pointer: *const T, name: &str) -> Result<()> {
    match pointer.is_null() || !pointer.is_aligned() {
        true => {
            Err(Error::invalid(format!("`{name}` is null or misaligned"), "give a valid pointer"))
        }
        false => Ok(()),
    }
}

pub unsafe fn borrowed<'a, T>(pointer: *const T, name: &str) -> Result<&'a T> {
    // SAFETY: as the module says.
    check(pointer, name).map(|()| unsafe { &*pointer })
}

/// Makes `count` places for new handles null, so that a call which fails leaves nothing to free.
pub unsafe fn cleared<'a, T>(
    first: *mut *mut T,
    count: usize,
    name: &str,
) -> Result<&'a mut [*mut T]> {
    if count == 0 {
        return Ok(&mut []);
    }
    check(first, name)?;
    check_count::<*mut T>(count)?;
    // SAFETY: as the module says.
    unsafe {
        first.write_bytes(0, count);
        Ok(std::slice::from_raw_parts_mut(first, count))
    }
}

pub fn check_count<T>(count: usize) -> Result<()> {
    match count.checked_mul(size_of::<T>()).map(isize::try_from) {
        Some(Ok(_)) => Ok(()),
        _ => Err(Error::invalid(
            format!("no memory has a length of {count}"),
            "give the true length",
        )),
    }
}

pub unsafe fn bytes<'a>(data: *const u8, length: usize, name: &str) -> Result<&'a [u8]> {
    check(data, name).and(check_count::<u8>(length))?;
    // SAFETY: as the module says.
    Ok(unsafe { std::slice::from_raw_parts(data, length) })
}

pub unsafe fn text<'a>(pointer: *const c_char, name: &str) -> Result<&'a str> {
    check(pointer, name)?;
    // SAFETY: as the module says.
    let text = unsafe { CStr::from_ptr(pointer) }.to_str();
    text.map_err(|_| Error::invalid(format!("`{name}` is not UTF-8"), "give it as UTF-8"))
}

/// On Unix it may be any bytes, as a path may.
pub unsafe fn label<'a>(pointer: *const c_char) -> Result<Option<&'a OsStr>> {
    if pointer.is_null() {
        return Ok(None);
    }
    // SAFETY: as the module says.
    #[cfg(unix)]
    return Ok(Some(std::os::unix::ffi::OsStrExt::from_bytes(
        unsafe { CStr::from_ptr(pointer) }.to_bytes(),
    )));
    // SAFETY: as the module says.
    #[cfg(not(unix))]
    unsafe { text(pointer, "label") }.map(|text| Some(text.as_ref()))
}

/// The size that a struct which starts with `struct_size` says it has.
unsafe fn stated_size<T>(pointer: *const T, name: &str) -> Result<usize> {
    check(pointer, name)?;
    // SAFETY: as the module says.
    let size = unsafe { pointer.cast::<usize>().read() };
    if (size_of::<T>()..=MOST_STRUCT_BYTES).contains(&size) && size.is_multiple_of(align_of::<T>())
    {
        return Ok(size);
    }
    Err(Error::invalid(
        format!("the struct_size of `{name}` is {size}"),
        "set it to the struct's sizeof",
    ))
}

/// Copies an array of such structs, which may be those of a later header.
pub unsafe fn structs<T: Copy>(first: *const T, count: usize, name: &str) -> Result<Vec<T>> {
    if count == 0 {
        return Ok(Vec::new());
    }
    check_count::<[u8; MOST_STRUCT_BYTES]>(count)?;
    // SAFETY: as the module says. Each is read only if those before it were right.
    let read = |stride: usize, index: usize| unsafe {
        let own = first.byte_add(index * stride);
        if stated_size(own, name)? != stride {
            return Err(Error::invalid(
                format!("the struct_size of `{name}` varies"),
                "set it in each struct",
            ));
        }
        if bytes(own.add(1).cast(), stride - size_of::<T>(), name)?.iter().any(|&byte| byte != 0) {
            return Err(Error::unsupported(
                format!("a field of a later version in `{name}`"),
                "upgrade the library",
            ));
        }
        Ok(own.read())
    };
    // SAFETY: as above.
    let stride = unsafe { stated_size(first, name) }?;
    (0..count).map(|index| read(stride, index)).collect()
}

/// Fills the caller's struct with `make`'s, which gets the `struct_size` to keep. Fields of a later
/// header become 0.
pub unsafe fn fill<T>(
    target: *mut T,
    name: &str,
    make: impl FnOnce(usize) -> Result<T>,
) -> Result<()> {
    // SAFETY: as the module says.
    unsafe {
        let size = stated_size(target, name)?;
        let value = make(size)?;
        target.cast::<u8>().write_bytes(0, size);
        target.write(value);
    }
    Ok(())
}
