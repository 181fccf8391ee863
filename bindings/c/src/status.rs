//! How a call's failure reaches C: as a status, and a message for the thread.

use std::cell::RefCell;
use std::ffi::{CString, c_char};
use std::panic::{AssertUnwindSafe, catch_unwind};

use htscope::{Error, ErrorKind, Result, Setting, SettingValue, Vocabulary};

/// Later versions may add values.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum htscope_status {
    Ok = 0,
    /// An argument or option is null, wrong or impossible.
    InvalidArgument = 1,
    /// The input is not JPEG 2000.
    UnknownFormat = 2,
    /// The input ends before its data does.
    Truncated = 3,
    /// The input breaks the rules of its format.
    Corrupt = 4,
    /// The input is valid, but htscope or the chosen backend lacks a feature for it.
    Unsupported = 5,
    /// The work would pass the option "max_memory", or another limit.
    Limit = 6,
    /// The system or the GPU has too little memory. The same call may succeed later.
    OutOfMemory = 7,
    /// There is no usable driver or GPU.
    GpuUnavailable = 8,
    /// The GPU or its driver failed.
    Gpu = 9,
    /// A fault in htscope itself. A handle that the call used can only be freed.
    Internal = 10,
}

thread_local! {
    static LAST_ERROR: RefCell<CString> = RefCell::default();
}

/// The cause and remedy of this thread's last failed call, in UTF-8, or "". It is valid until the
/// thread's next failed call.
#[unsafe(no_mangle)]
pub extern "C" fn htscope_last_error() -> *const c_char {
    LAST_ERROR.try_with(|last| last.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

/// Names the library's settings as the header and the options do.
pub struct InC;

impl Vocabulary for InC {
    fn name(&self, setting: Setting, value: &SettingValue) -> Option<String> {
        use Setting::*;
        let name = match setting {
            Region | Reduce | Layers | Frame => format!("the request's {}", setting.name()),
            BitDepth => "the format's bit_depth".into(),
            Backend | Device | Threads | MaxMemory | Layout | Container | Levels | Block | Tile
            | Plt | Step | Quality | BitsPerPixel => format!("the option {}", setting.name()),
            RawComponents => return Some("the option picture=0".into()),
            _ => return None,
        };
        Some(match value {
            SettingValue::Choice(choice) => format!("{name}={choice}"),
            SettingValue::Number(number) => format!("{name}={number}"),
            SettingValue::Size([width, height]) => format!("{name}={width}x{height}"),
            _ => name,
        })
    }
}

pub fn of(error: &Error) -> htscope_status {
    match error.kind() {
        _ if error.is_out_of_memory() => htscope_status::OutOfMemory,
        ErrorKind::InvalidRequest => htscope_status::InvalidArgument,
        ErrorKind::UnknownFormat => htscope_status::UnknownFormat,
        ErrorKind::Truncated => htscope_status::Truncated,
        ErrorKind::Corrupt => htscope_status::Corrupt,
        ErrorKind::Unsupported => htscope_status::Unsupported,
        ErrorKind::Limit => htscope_status::Limit,
        ErrorKind::CudaUnavailable | ErrorKind::WgpuUnavailable => htscope_status::GpuUnavailable,
        ErrorKind::Cuda | ErrorKind::Wgpu => htscope_status::Gpu,
        _ => htscope_status::Internal,
    }
}

pub fn c_text(text: &str) -> CString {
    CString::new(text.replace('\0', "\\0")).unwrap_or_default()
}

/// Runs the body of a function that C has called, so that no panic leaves it.
pub fn guarded(body: impl FnOnce() -> Result<()>) -> htscope_status {
    let (status, message) = match catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(())) => return htscope_status::Ok,
        Ok(Err(error)) => (of(&error), error.worded(&InC)),
        Err(_) => (
            htscope_status::Internal,
            "htscope has a fault; report it with the text on stderr".into(),
        ),
    };
    // A thread that is ending has no message any more.
    let _ = LAST_ERROR.try_with(|last| last.replace(c_text(&message)));
    status
}

#[test]
fn a_panic_becomes_a_status() {
    assert_eq!(guarded(|| panic!("on purpose")), htscope_status::Internal);
    assert!(LAST_ERROR.with_borrow(|last| last.to_bytes().starts_with(b"htscope has a fault")));
}
