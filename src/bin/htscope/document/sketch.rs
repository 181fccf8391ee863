//! A timeline that stays within a fixed size however much happened, by merging short neighbouring
//! slices.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use serde::{Deserialize, Serialize};

const MOST_SLICES: usize = 4000;
const MOST_LANES: usize = 40;
/// A longer text is cut to its last bytes, since a path has the file's name at its end.
const LONGEST_TEXT: usize = 200;
pub const OTHER_LANES: &str = "others";

/// One bar of a timeline. It is part of the stored profile and report, so its fields must not change.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Slice {
    pub lane: String,
    pub name: String,
    pub start_ns: u64,
    pub duration_ns: u64,
    /// The file or image that was being worked on.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub label: String,
    /// Set if several slices were merged into this one. The name and the label are then those of the
    /// longest.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub merged: Option<Merged>,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Merged {
    pub count: u64,
    pub busy_ns: u64,
    pub longest_ns: u64,
}

struct Span<Text> {
    name: Text,
    label: Text,
    start_ns: u64,
    end_ns: u64,
    totals: Merged,
}

#[derive(Default)]
pub struct Sketch {
    lanes: Vec<String>,
    /// Slices of a lane merge if their starts differ only in this many low bits.
    grain: u32,
    spans: BTreeMap<(usize, u64), Span<String>>,
}

impl Span<String> {
    fn absorb(&mut self, other: &Span<impl AsRef<str>>) {
        let (own, added) = (&mut self.totals, other.totals);
        if added.longest_ns > own.longest_ns {
            own.longest_ns = added.longest_ns;
            other.name.as_ref().clone_into(&mut self.name);
            other.label.as_ref().clone_into(&mut self.label);
        }
        own.count += added.count;
        own.busy_ns = own.busy_ns.saturating_add(added.busy_ns);
        self.start_ns = self.start_ns.min(other.start_ns);
        self.end_ns = self.end_ns.max(other.end_ns);
    }
}

fn shortened(text: &str) -> &str {
    let start = (text.len().saturating_sub(LONGEST_TEXT)..).find(|&at| text.is_char_boundary(at));
    &text[start.unwrap_or(0)..]
}

impl Sketch {
    pub fn add(&mut self, lane: &str, name: &str, label: &str, start_ns: u64, duration_ns: u64) {
        let [lane, name, label] = [lane, name, label].map(shortened);
        let totals = Merged { count: 1, busy_ns: duration_ns, longest_ns: duration_ns };
        let end_ns = start_ns.saturating_add(duration_ns);
        let cell = (self.lane(lane), start_ns >> self.grain);
        self.put(cell, Span { name, label, start_ns, end_ns, totals });
        while self.spans.len() > MOST_SLICES {
            self.grain += 1;
            for ((lane, place), span) in std::mem::take(&mut self.spans) {
                self.put((lane, place / 2), span);
            }
        }
    }

    fn lane(&mut self, name: &str) -> usize {
        if let Some(known) = self.lanes.iter().position(|lane| lane == name) {
            return known;
        }
        if self.lanes.len() < MOST_LANES {
            self.lanes.push(name.into());
            return self.lanes.len() - 1;
        }
        MOST_LANES
    }

    fn put(&mut self, cell: (usize, u64), span: Span<impl AsRef<str> + Into<String>>) {
        match self.spans.entry(cell) {
            Entry::Occupied(mut taken) => taken.get_mut().absorb(&span),
            Entry::Vacant(free) => {
                let Span { name, label, start_ns, end_ns, totals } = span;
                free.insert(Span {
                    name: name.into(),
                    label: label.into(),
                    start_ns,
                    end_ns,
                    totals,
                });
            }
        }
    }

    pub fn start_ns(&self) -> Option<u64> {
        self.spans.values().map(|span| span.start_ns).min()
    }

    /// Times count from `origin_ns`.
    pub fn into_slices(self, origin_ns: u64) -> Vec<Slice> {
        let slices = self.spans.into_iter().map(|((lane, _), span)| Slice {
            lane: self.lanes.get(lane).map_or(OTHER_LANES, String::as_str).into(),
            name: span.name,
            start_ns: span.start_ns.saturating_sub(origin_ns),
            duration_ns: span.end_ns - span.start_ns,
            label: span.label,
            merged: (span.totals.count > 1).then_some(span.totals),
        });
        slices.collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn merging_keeps_every_nanosecond_and_the_longest_label() {
        let mut sketch = Sketch::default();
        for call in (0..50_000).rev() {
            let (label, nanos) = if call == 777 { ("slow", 90) } else { ("usual", 10) };
            sketch.add(&format!("thread {}", call % 100), "decode", label, 100 * call, nanos);
        }
        let slices = sketch.into_slices(0);
        let busy = slices.iter().map(|it| it.merged.map_or(it.duration_ns, |it| it.busy_ns));
        assert_eq!(busy.sum::<u64>(), 500_080);
        assert_eq!(slices.iter().filter(|it| it.label == "slow").count(), 1);
        assert!(slices.len() <= MOST_SLICES && slices.iter().any(|it| it.lane == OTHER_LANES));
    }
}
