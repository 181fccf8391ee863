//! The C interface. `include/htscope.h` is generated from these sources, with their comments.
//!
//! Every function's safety rests on what the top of that header asks of the caller.
#![allow(non_camel_case_types, clippy::missing_safety_doc)]

mod arguments;
mod buffer;
mod decoder;
mod encoder;
mod format;
mod handle;
mod options;
mod status;

use std::ffi::c_char;

/// The library's version, as in "0.1.0".
#[unsafe(no_mangle)]
pub extern "C" fn htscope_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}

/// Prints the summaries of J2K_PROFILE_STAGES=summary and starts them afresh, and brings the file of
/// HTSCOPE_METRICS up to date. A normal exit does the same.
#[unsafe(no_mangle)]
pub extern "C" fn htscope_flush_profile() -> status::htscope_status {
    status::guarded(|| {
        htscope::flush_profile();
        Ok(())
    })
}
