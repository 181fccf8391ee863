//! Formats numbers for people to read.

/// Three significant digits, in the largest of the units that fits.
fn scaled(mut value: f64, units: &[&str]) -> String {
    let mut unit = 0;
    while value >= 999.5 && unit + 1 < units.len() {
        (value, unit) = (value / 1000.0, unit + 1);
    }
    let decimals =
        if unit == 0 { 0 } else { usize::from(value < 99.95) + usize::from(value < 9.995) };
    format!("{value:.decimals$} {}", units[unit])
}

pub fn time(nanos: f64) -> String {
    scaled(nanos, &["ns", "µs", "ms", "s"])
}

/// A time that is known in whole microseconds.
pub fn micros(micros: u64) -> String {
    scaled(micros as f64, &["µs", "ms", "s"])
}

pub fn per_pixel(nanos: f64) -> String {
    scaled(1000.0 * nanos, &["ps", "ns", "µs", "ms"])
}

pub fn size(bytes: f64) -> String {
    scaled(bytes, &["B", "kB", "MB", "GB"])
}

pub fn rate(bytes_per_second: f64) -> String {
    format!("{}/s", size(bytes_per_second))
}

/// `share` is from 0 to 1.
pub fn percent(share: f64) -> String {
    format!("{:.0}%", 100.0 * share)
}

pub fn counted(count: u64, noun: &str) -> String {
    let ending = match count {
        1 => "",
        _ if noun.ends_with('s') => "es",
        _ => "s",
    };
    format!("{count} {noun}{ending}")
}

/// The first name, and how many follow it.
pub fn and_more(first: &str, count: usize) -> String {
    if count > 1 { format!("{first} and {} more", count - 1) } else { first.into() }
}
