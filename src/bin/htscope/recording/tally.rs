//! The sums and percentiles of one group of operations, in bounded memory.

use std::collections::BTreeMap;
use std::time::{Duration, UNIX_EPOCH};

use hdrhistogram::Histogram;

use super::format::{Figures, Group, Origin, Period};
use super::line::{Key, KeyId, Keys, Line};

/// As in the library's summaries, so that the figures are the same.
const SIGNIFICANT_DIGITS: u8 = 3;
const LONGEST_US: u64 = 1 << 40;
const MOST_PERIODS: u64 = 12;
/// This is 1/64 s, so that repeated doubling gives whole seconds.
const SHORTEST_PERIOD_US: u64 = 15_625;
const LEAST_CALLS_IN_PERIOD: u64 = 10;
const MOST_ROUTES: usize = 16;
/// A smaller time is not a date, but the time since a trace began.
const EARLIEST_CLOCK_TIME_US: u64 = 1_000_000_000_000_000;
/// The end of the year 9999.
const LAST_CLOCK_TIME_US: u64 = 253_402_300_799_000_000;

pub struct Tally {
    /// Its `keys` and `periods` are filled in at the end.
    pub group: Group,
    keys: Vec<Option<KeyTally>>,
    by_clock: Periods,
    by_order: Periods,
    /// Each call's work per pixel, in picoseconds.
    work_per_pixel: Distribution,
}

#[derive(Default)]
struct KeyTally {
    sum: u64,
    count: u64,
    times: Option<Distribution>,
    /// The p50 and p99 that a summary line gave, if only one line had the key. The percentiles of
    /// several summaries cannot be merged.
    given: Option<[Option<u64>; 2]>,
}

struct Distribution {
    histogram: Histogram<u32>,
    largest: u64,
}

struct Periods {
    length: u64,
    /// The wall times in each period, keyed by the period's start divided by `length`.
    walls: BTreeMap<u64, Distribution>,
}

impl Distribution {
    fn new(digits: u8) -> Self {
        Self { histogram: Histogram::new(digits).expect("it takes up to five digits"), largest: 0 }
    }

    fn add(&mut self, value: u64) {
        self.largest = self.largest.max(value);
        // The histogram grows on demand, so recording cannot fail.
        let _ = self.histogram.record(value.min(LONGEST_US));
    }

    /// The histogram returns the top of a bucket, which can exceed every recorded value. So the result
    /// is capped at the largest one.
    fn quantile(&self, quantile: f64) -> u64 {
        self.histogram.value_at_quantile(quantile).min(self.largest)
    }
}

impl Periods {
    fn new(length: u64) -> Self {
        Self { length, walls: BTreeMap::new() }
    }

    fn add(&mut self, place: u64, wall_us: u64) {
        let new = || Distribution::new(2);
        self.walls.entry(place / self.length).or_insert_with(new).add(wall_us);
        while let (Some(first), Some(last)) = (self.walls.keys().next(), self.walls.keys().last())
            && last - first >= MOST_PERIODS
        {
            self.length *= 2;
            for (start, half) in std::mem::take(&mut self.walls) {
                let whole = self.walls.entry(start / 2).or_insert_with(new);
                whole.largest = whole.largest.max(half.largest);
                let _ = whole.histogram.add(half.histogram);
            }
        }
    }

    fn count(&self) -> u64 {
        self.walls.values().map(|walls| walls.histogram.len()).sum()
    }

    fn finish(&self, name: impl Fn(u64) -> String) -> Vec<Period> {
        let periods = self.walls.iter().map(|(start, walls)| Period {
            from: name(start * self.length),
            count: walls.histogram.len(),
            p50: walls.quantile(0.5),
            p99: walls.quantile(0.99),
            longest: walls.largest,
        });
        periods.collect()
    }
}

fn moment(micros: u64) -> String {
    if micros < EARLIEST_CLOCK_TIME_US {
        return format!("{:.3} s", micros as f64 / 1e6);
    }
    humantime::format_rfc3339_millis(
        UNIX_EPOCH + Duration::from_micros(micros.min(LAST_CLOCK_TIME_US)),
    )
    .to_string()
}

impl Tally {
    pub fn new([codec, op, path]: [String; 3], origin: Origin) -> Self {
        let (count, keys, routes, periods, example) = Default::default();
        Self {
            group: Group { codec, op, path, origin, count, keys, routes, periods, example },
            keys: Vec::new(),
            by_clock: Periods::new(SHORTEST_PERIOD_US),
            by_order: Periods::new(LEAST_CALLS_IN_PERIOD),
            work_per_pixel: Distribution::new(2),
        }
    }

    fn key(&mut self, id: KeyId, new: impl FnOnce() -> KeyTally) -> &mut KeyTally {
        if self.keys.len() <= id {
            self.keys.resize_with(id + 1, || None);
        }
        self.keys[id].get_or_insert_with(new)
    }

    /// `histograms_left` bounds the memory of all groups together.
    pub fn add_row(&mut self, line: &Line, keys: &Keys, histograms_left: &mut usize) {
        self.group.count += 1;
        for &(id, value) in line.numbers {
            let key = self.key(id, || {
                let is_kept = keys.name(id).ends_with("_us") && *histograms_left > 0;
                *histograms_left -= usize::from(is_kept);
                let times = is_kept.then(|| Distribution::new(SIGNIFICANT_DIGITS));
                KeyTally { times, ..KeyTally::default() }
            });
            key.sum = key.sum.saturating_add(value);
            key.count += 1;
            if let Some(times) = &mut key.times {
                times.add(value);
            }
        }
        let routes = &mut self.group.routes;
        if let Ok(route @ [_, ..]) = str::from_utf8(line.text(Key::route_reason)).map(str::as_bytes)
        {
            match routes.iter_mut().find(|(known, _)| known.as_bytes() == route) {
                Some((_, count)) => *count += 1,
                None => routes.extend(
                    (routes.len() < MOST_ROUTES).then(|| (line.word(Key::route_reason), 1)),
                ),
            }
        }
    }

    /// Adds a call's timing. Call it after [`add_row`](Self::add_row) for the same line.
    pub fn add_timing(&mut self, wall_us: u64, start_us: Option<u64>, work_per_pixel: Option<f64>) {
        self.by_order.add(self.group.count - 1, wall_us);
        if let Some(start_us) = start_us {
            self.by_clock.add(start_us, wall_us);
        }
        if let Some(micros) = work_per_pixel {
            self.work_per_pixel.add((1e6 * micros) as u64);
        }
    }

    pub fn add_summary(&mut self, line: &Line, keys: &mut Keys) {
        let count = line.number(Key::count).unwrap_or(0);
        self.group.count = self.group.count.saturating_add(count);
        for &(id, value) in line.numbers {
            let Some(name) = keys.name(id).strip_suffix("_sum").map(str::to_owned) else {
                continue;
            };
            let given = ["_p50", "_p99"].map(|ending| {
                let is_it = |id| keys.name(id).strip_suffix(ending) == Some(&name);
                line.numbers.iter().find(|(id, _)| is_it(*id)).map(|(_, value)| *value)
            });
            let Some(id) = keys.id(name.as_bytes()) else { continue };
            let key = self.key(id, KeyTally::default);
            key.given = (key.count == 0).then_some(given);
            key.sum = key.sum.saturating_add(value);
            key.count = key.count.saturating_add(count);
        }
    }

    /// In microseconds.
    pub fn median_work_per_pixel(&self) -> Option<f64> {
        let picoseconds = self.work_per_pixel.quantile(0.5);
        (picoseconds > 0).then(|| picoseconds as f64 / 1e6)
    }

    pub fn finish(self, keys: &Keys) -> Group {
        let figures = self.keys.iter().enumerate().filter_map(|(id, key)| {
            let (key, name) = (key.as_ref()?, keys.name(id));
            let measured = [0.5, 0.99].map(|at| key.times.as_ref().map(|it| it.quantile(at)));
            let [p50, p99] = key.given.unwrap_or(measured);
            let avg = key.sum.checked_div(key.count).filter(|_| name.ends_with("_us"));
            Some((name.to_owned(), Figures { sum: key.sum, avg, p50, p99 }))
        });
        let periods = match self.by_clock.count() == self.group.count {
            true => self.by_clock.finish(moment),
            false => self.by_order.finish(|calls| format!("call {}", calls + 1)),
        };
        Group { keys: figures.collect(), periods, ..self.group }
    }
}
