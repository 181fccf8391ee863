//! The cost of each label's calls. If there are too many labels, only those with the most time are kept.

use std::cmp::Reverse;
use std::collections::HashMap;

use super::format::LabelCost;

const MOST_BYTES: usize = 8 << 20;
/// About what the table takes for a label, beside its text.
const BYTES_PER_LABEL: usize = 200;
/// The report lists this many labels with the most time, and as many more with the most work per pixel.
const LISTED: usize = 5;
const LEAST_TIMES_MEDIAN: f64 = 1.4;

#[derive(Default)]
pub struct Labels {
    /// Each label's totals, and the least work per pixel of any of its calls. Taking the least ignores a
    /// call that was slow only by chance.
    costs: HashMap<String, (LabelCost, Option<f64>)>,
    bytes: usize,
}

impl Labels {
    /// Adds a call to the totals of `label`. The `label` field of `call` is not used.
    pub fn add(&mut self, label: &str, call: LabelCost, work_per_pixel: Option<f64>) {
        if let Some((cost, least)) = self.costs.get_mut(label) {
            cost.calls += 1;
            cost.images = cost.images.saturating_add(call.images);
            cost.pixels = cost.pixels.saturating_add(call.pixels);
            cost.wall_us = cost.wall_us.saturating_add(call.wall_us);
            *least = least.iter().copied().chain(work_per_pixel).reduce(f64::min);
            return;
        }
        self.costs.insert(label.into(), (call, work_per_pixel));
        self.bytes += label.len() + BYTES_PER_LABEL;
        if self.bytes > MOST_BYTES {
            self.forget_the_cheaper();
        }
    }

    fn forget_the_cheaper(&mut self) {
        let mut all = Vec::from_iter(self.costs.drain());
        let kept = all.len() / 8;
        all.select_nth_unstable_by(kept, |(a, (first, _)), (b, (second, _))| {
            (second.wall_us, a).cmp(&(first.wall_us, b))
        });
        all.truncate(kept);
        self.bytes = all.iter().map(|(label, _)| label.len() + BYTES_PER_LABEL).sum();
        self.costs.extend(all);
    }

    /// Returns the labels to list. `groups` has an entry for each group, in the order in which they were
    /// first seen: its index in the finished report, and its median work per pixel.
    pub fn finish(self, groups: &[(usize, Option<f64>)]) -> Vec<LabelCost> {
        let all = self.costs.into_iter().map(|(label, (cost, least))| {
            let (group, median) = groups[cost.group];
            let times_median = least.zip(median).map(|(least, median)| least / median);
            LabelCost { label, group, times_median, ..cost }
        });
        let mut listed = Vec::from_iter(all);
        listed.sort_by(|a, b| (b.wall_us, &a.label).cmp(&(a.wall_us, &b.label)));
        let mut others = listed.split_off(LISTED.min(listed.len()));
        others.retain(|cost| cost.times_median >= Some(LEAST_TIMES_MEDIAN));
        others.sort_by(|a, b| {
            b.times_median.unwrap_or(0.0).total_cmp(&a.times_median.unwrap_or(0.0))
        });
        listed.extend(others.into_iter().take(LISTED));
        listed.sort_by_key(|cost| Reverse(cost.wall_us));
        listed
    }
}
