//! What Linux tells about this process. On other systems nothing is known.

use std::fs::read_to_string;

const STATUS: &str = "/proc/self/status";

/// The most memory that the process has held so far.
pub fn peak_resident_bytes() -> Option<u64> {
    size("VmHWM:")
}

/// A mask in which bit 0 stands for signal 1.
pub fn ignored_signals() -> Option<u64> {
    u64::from_str_radix(&field(STATUS, "SigIgn:")?, 16).ok()
}

pub fn has_loaded_gpu_driver() -> bool {
    let has_one = |maps: String| ["/libcuda.", "/libvulkan."].iter().any(|it| maps.contains(it));
    read_to_string("/proc/self/maps").is_ok_and(has_one)
}

fn size(name: &str) -> Option<u64> {
    Some(field(STATUS, name)?.parse::<u64>().ok()? << 10)
}

/// The first word after `name`, on the line that starts with it.
fn field(path: &str, name: &str) -> Option<String> {
    let text = read_to_string(path).ok()?;
    let value = text.lines().find_map(|line| line.strip_prefix(name))?;
    value.split_whitespace().next().map(str::to_owned)
}
