//! The HTML page. It has no script and fetches nothing; askama escapes all text.

use askama::Template;

use super::format::{Profile, Slice};
use super::statistics::median;
use super::view::{self, size, time};

/// Further workers look like the first ones.
const MOST_WORKERS: usize = 8;
const MOST_DOTS: usize = 400;

#[derive(Template)]
#[template(path = "profile.html")]
struct Page<'a> {
    profile: &'a Profile,
    visible: fn(&str) -> String,
    lanes: Vec<(&'a str, Vec<Bar>)>,
    hidden_workers: usize,
    timeline_length: String,
    /// Places in percent, from the top left corner.
    dots: Vec<[f64; 2]>,
    median_height: f64,
    slowest_shown: String,
    maps: Vec<HeatMap>,
}

struct Bar {
    left: f64,
    width: f64,
    family: &'static str,
    title: String,
}

struct HeatMap {
    caption: String,
    /// Column, row and heat from 0 to 1.
    cells: Vec<(usize, usize, f64)>,
}

/// `visible` spells out control characters in text that came from the user.
pub fn render(profile: &Profile, visible: fn(&str) -> String) -> String {
    let end = |slice: &Slice| slice.start_ns + slice.duration_ns;
    let length = profile.timeline.iter().map(end).fold(1, u64::max) as f64;
    let (lanes, hidden_workers) = lanes(&profile.timeline, length);
    let middle = median(&profile.wall_ns);
    let slowest = profile.wall_ns.iter().copied().fold(1, u64::max) as f64;
    let top = slowest.clamp(1.25 * middle, 3.0 * middle);
    let height = |nanos: f64| 100.0 - 97.0 * (nanos / top).min(1.0);
    let runs = profile.wall_ns.len();
    let dots = profile.wall_ns.iter().enumerate().step_by(runs.div_ceil(MOST_DOTS));
    let dots = dots.map(|(run, &it)| [100.0 * (run as f64 + 0.5) / runs as f64, height(it as f64)]);
    let page = Page {
        profile,
        visible,
        lanes,
        hidden_workers,
        timeline_length: time(length),
        dots: dots.collect(),
        median_height: height(middle),
        slowest_shown: time(top),
        maps: heat_maps(profile),
    };
    page.render().expect("the template only formats plain values")
}

impl Page<'_> {
    fn shown(&self, text: impl AsRef<str>) -> String {
        (self.visible)(text.as_ref())
    }

    fn family(&self, stage: &str) -> &'static str {
        family(stage)
    }
}

/// Stages that share a colour.
fn family(stage: &str) -> &'static str {
    let has = |parts: &[&str]| parts.iter().any(|part| stage.contains(part));
    if has(&["ht_", "classic", "quant"]) {
        "blocks"
    } else if has(&["dwt", "mct", "store", "deinterleave"]) {
        "wavelet"
    } else if has(&["upload", "d2h", "staging"]) {
        "copies"
    } else if has(&["parse", "plan", "flatten", "packetize"]) {
        "headers"
    } else {
        "overhead"
    }
}

/// Also counts the workers that are left out.
fn lanes(slices: &[Slice], length: f64) -> (Vec<(&str, Vec<Bar>)>, usize) {
    let mut names: Vec<_> = slices.iter().map(|slice| slice.lane.as_str()).collect();
    names.sort_by_key(|name| (name.starts_with("GPU"), name.len(), *name));
    names.dedup();
    let mut workers = 0;
    names.retain(|name| {
        workers += usize::from(name.starts_with("worker"));
        !name.starts_with("worker") || workers <= MOST_WORKERS
    });
    let bar = |slice: &Slice| Bar {
        left: 100.0 * slice.start_ns as f64 / length,
        width: 100.0 * slice.duration_ns as f64 / length,
        family: family(&slice.name),
        title: format!("{}: {}", slice.name, time(slice.duration_ns as f64)),
    };
    let bars = |lane| slices.iter().filter(|slice| slice.lane == lane).map(bar).collect();
    (
        names.into_iter().map(|lane| (lane, bars(lane))).collect(),
        workers.saturating_sub(MOST_WORKERS),
    )
}

fn heat_maps(profile: &Profile) -> Vec<HeatMap> {
    let columns = profile.block_costs.columns;
    let maps = profile.block_costs.resolutions.iter().enumerate().map(|(resolution, cells)| {
        let hottest = cells.iter().copied().fold(1, u64::max) as f64;
        let placed =
            |(at, &bytes): (usize, &u64)| (at % columns, at / columns, bytes as f64 / hottest);
        HeatMap {
            caption: format!("Resolution {resolution}: {}", size(cells.iter().sum::<u64>() as f64)),
            cells: cells.iter().enumerate().map(placed).collect(),
        }
    });
    maps.rev().collect()
}
