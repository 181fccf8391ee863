//! Turns a shortage of memory into an error, and says when the process has passed its budget.

mod allocation;

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use htscope::{Result, memory_under_caps};

pub use self::allocation::{SHORTAGE_REMEDY, check_available, collected, copied, zeroed};
use crate::arguments::Common;
use crate::{console, process_status, threads};

/// What the program itself, its stacks and its buffers may take beyond the budget.
const ALLOWANCE: u64 = 32_000_000;

/// What a codec takes beside its images: its buffers, and for each thread a stack and scratch memory.
const CODEC_BYTES: u64 = 16 << 20;
const CODEC_BYTES_PER_THREAD: u64 = 3 << 20;

static MOST_HELD: AtomicU64 = AtomicU64::new(0);

/// If the system caps the process's memory, fails unless there is room for a codec call whose images
/// take `bytes`. Checking first keeps a series of runs from failing midway.
pub fn check_for_codec(bytes: u64, threads: usize) -> Result<()> {
    match memory_under_caps() {
        Some(_) => check_available(bytes.saturating_add(codec_bytes(threads))),
        None => Ok(()),
    }
}

/// The budget for files and images: `--max-memory`, or less if a cap on the process's memory leaves
/// less.
pub fn budget_under_caps(common: &Common) -> u64 {
    let room = memory_under_caps().unwrap_or(u64::MAX);
    // The codec's overhead is subtracted twice: once for what it takes, and once for the room that it
    // requires to stay free.
    common.max_memory.min(room.saturating_sub(2 * codec_bytes(common.threads.into())))
}

/// The memory needed to transcode a file. The output is about as long as the file, and is held three
/// times while it is put together.
pub fn for_transcoding(file_bytes: u64) -> u64 {
    file_bytes.saturating_mul(3)
}

fn codec_bytes(threads: usize) -> u64 {
    CODEC_BYTES + threads::count(threads) as u64 * CODEC_BYTES_PER_THREAD
}

/// Notes that the process holds at least this much. The figure is used when its memory cannot be
/// measured.
pub fn note_held(bytes: u64) {
    MOST_HELD.fetch_max(bytes, Ordering::Relaxed);
}

/// Warns, once a run, if the process has held more than the budget allows.
pub fn warn_if_over(max_memory: u64) {
    static HAS_WARNED: AtomicBool = AtomicBool::new(false);
    let is_over = |bytes: &u64| *bytes > max_memory.saturating_add(ALLOWANCE);
    // A measurement includes the GPU driver's own memory, which the budget does not cover.
    let measured = process_status::peak_resident_bytes()
        .filter(|peak| is_over(peak) && !process_status::has_loaded_gpu_driver());
    let peak = measured.unwrap_or_else(|| MOST_HELD.load(Ordering::Relaxed));
    if is_over(&peak) && !HAS_WARNED.swap(true, Ordering::Relaxed) {
        console::general_warning(format_args!(
            "the memory budget of {max_memory} bytes could not be kept: the work took {peak}; \
             raise --max-memory"
        ));
    }
}
