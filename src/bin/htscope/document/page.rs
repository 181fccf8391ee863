//! A document as one HTML file that fetches nothing. askama escapes all text.

use askama::Template;
use base64::prelude::{BASE64_STANDARD, Engine};
use sha2::{Digest, Sha256};

use super::figures::time;
use super::sketch::{OTHER_LANES, Slice};
use super::{Advice, Body, Cell, Document, Section, shares};
use crate::analysis::statistics::median;
use crate::console;

/// The script for zooming and quick tooltips. The page's content security policy allows exactly this
/// text, and no other script.
const SCRIPT: &str = include_str!("../../../../templates/page.js");
/// The timeline shows at most this many workers, since further ones look much the same.
const MOST_WORKERS: usize = 8;
const MOST_DOTS: usize = 400;

#[derive(Template)]
#[template(path = "page.html")]
struct Page<'a> {
    document: &'a Document,
    sections: Vec<&'a Section>,
    /// The first piece of advice, which the top of the page shows as a summary.
    first_advice: Option<&'a Advice>,
    script_hash: String,
}

struct Timeline<'a> {
    lanes: Vec<(&'a str, Vec<Bar>)>,
    /// The families of stages that occur, for the legend.
    families: Vec<&'static str>,
    hidden_workers: usize,
    length_ns: f64,
}

/// One slice of a timeline. `left` and `width` are percentages of the timeline's length.
struct Bar {
    left: f64,
    width: f64,
    opacity: f64,
    family: &'static str,
    title: String,
}

struct Scatter {
    /// Each dot's position, in percent from the top left corner.
    dots: Vec<[f64; 2]>,
    median_height: f64,
    top_ns: f64,
}

pub fn render(document: &Document) -> String {
    let mut sections = Vec::from_iter(&document.sections);
    let advice = sections.iter().enumerate().find_map(|(place, section)| match &section.body {
        Body::Advice(list) => Some((place, list.first()?)),
        _ => None,
    });
    // The advice is moved below the last timeline. It is long, and would push the charts off the first
    // screen.
    let last_timeline = sections.iter().rposition(|it| matches!(it.body, Body::Timeline(_)));
    if let Some(moved) = advice
        .zip(last_timeline)
        .and_then(|((from, _), to)| sections.get_mut(from..=to).filter(|it| !it.is_empty()))
    {
        moved.rotate_left(1);
    }
    let script_hash = BASE64_STANDARD.encode(Sha256::digest(SCRIPT));
    let page = Page { document, sections, first_advice: advice.map(|it| it.1), script_hash };
    page.render().expect("the template only formats plain values")
}

impl Page<'_> {
    /// Spells out control characters.
    fn shown(&self, text: impl std::fmt::Display) -> String {
        console::escaped(text)
    }

    fn family(&self, stage: impl AsRef<str>) -> &'static str {
        family(stage.as_ref())
    }

    fn time(&self, nanos: impl std::borrow::Borrow<f64>) -> String {
        time(*nanos.borrow())
    }

    fn parts<'a>(&self, parts: &'a [(String, f64)]) -> Vec<(&'a str, f64, f64)> {
        shares(parts).collect()
    }

    fn timeline<'a>(&self, slices: &'a [Slice]) -> Timeline<'a> {
        let end = |slice: &Slice| slice.start_ns.saturating_add(slice.duration_ns);
        let length_ns = slices.iter().map(end).fold(1, u64::max) as f64;
        let mut names: Vec<_> = slices.iter().map(|slice| slice.lane.as_str()).collect();
        let rank = |name: &str| match name {
            "job" => 0,
            "calls" => 1,
            OTHER_LANES => 4,
            _ if name.starts_with("GPU") => 3,
            _ => 2,
        };
        names.sort_by_key(|it| (rank(it), it.len(), *it));
        names.dedup();
        let mut workers = 0;
        names.retain(|name| {
            workers += usize::from(name.starts_with("worker"));
            !name.starts_with("worker") || workers <= MOST_WORKERS
        });
        let bars = |lane| {
            slices.iter().filter(|it| it.lane == lane).map(|it| bar(it, length_ns)).collect()
        };
        let mut families = Vec::from_iter(slices.iter().map(|slice| family(&slice.name)));
        families.sort_unstable();
        families.dedup();
        Timeline {
            lanes: names.into_iter().map(|lane| (lane, bars(lane))).collect(),
            families,
            hidden_workers: workers.saturating_sub(MOST_WORKERS),
            length_ns,
        }
    }

    fn scatter(&self, runs: &[u64]) -> Scatter {
        let (middle, count) = (median(runs), runs.len());
        let slowest = runs.iter().copied().fold(1, u64::max) as f64;
        let top_ns = slowest.clamp(1.25 * middle, 3.0 * middle);
        let height = |nanos: f64| 100.0 - 97.0 * (nanos / top_ns).min(1.0);
        let shown = runs.iter().enumerate().step_by(count.div_ceil(MOST_DOTS));
        let dot = |(run, &it)| [100.0 * (run as f64 + 0.5) / count as f64, height(it as f64)];
        Scatter { dots: shown.map(dot).collect(), median_height: height(middle), top_ns }
    }

    /// Each cell's column, row, heat from 0 to 1, and time.
    fn heat(&self, columns: &usize, cells: &[u64]) -> Vec<(usize, usize, f64, String)> {
        let hottest = cells.iter().copied().fold(1, u64::max) as f64;
        let placed = |(at, &nanos): (usize, &u64)| {
            (at % columns, at / columns, nanos as f64 / hottest, time(nanos as f64))
        };
        cells.iter().enumerate().map(placed).collect()
    }
}

fn bar(slice: &Slice, length_ns: f64) -> Bar {
    let subject = [slice.name.as_str(), &slice.label].join(" ");
    let [start, duration] = [slice.start_ns, slice.duration_ns].map(|it| time(it as f64));
    let (title, busy) = match slice.merged {
        None => (format!("{}: {duration}, at {start}", subject.trim_end()), 1.0),
        Some(all) => {
            let [busy, longest] = [all.busy_ns, all.longest_ns].map(|it| time(it as f64));
            let (count, subject) = (all.count, subject.trim_end());
            let title =
                format!("{count} that take {busy}, at {start}. Longest: {subject}, {longest}");
            (title, all.busy_ns as f64 / slice.duration_ns.max(1) as f64)
        }
    };
    Bar {
        left: 100.0 * slice.start_ns as f64 / length_ns,
        width: 100.0 * slice.duration_ns as f64 / length_ns,
        opacity: busy.clamp(0.3, 1.0),
        family: family(&slice.name),
        title,
    }
}

/// The family of a stage. The stages of a family share a colour, and its name is both a class in the
/// style sheet and a word in the legend.
fn family(stage: &str) -> &'static str {
    const FAMILIES: [(&str, &[&str]); 8] = [
        ("blocks", &["ht_", "classic", "quant"]),
        ("transforms", &["dwt", "mct", "store", "deinterleave"]),
        ("copies", &["upload", "h2d", "d2h", "staging"]),
        ("headers", &["parse", "plan", "flatten", "packetize"]),
        ("codec", &["code", "in htscope"]),
        ("reading", &["read"]),
        ("converting", &["convert"]),
        ("writing", &["writ"]),
    ];
    let has = |(_, parts): &(_, &[&str])| parts.iter().any(|part| stage.contains(part));
    match FAMILIES.iter().position(has) {
        // A slice that names both a block stage and a transform is a thread's merged short tasks. It
        // covers the whole decode or encode.
        Some(0) if has(&FAMILIES[1]) => "codec",
        Some(family) => FAMILIES[family].0,
        None => "other",
    }
}
