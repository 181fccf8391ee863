//! Measures how much of the time had a call in progress. It uses fixed memory, and takes calls in any
//! order.

use std::collections::{HashMap, HashSet};

use super::format::Clock;

/// The time from the first call to the last is sampled at evenly spaced instants: at most this many, and
/// at least half as many unless the time is short.
const INSTANTS: u64 = 1 << 20;
const MOST_THREADS: usize = 20_000;
const LONGEST_THREAD_NAME: usize = 64;

pub struct Coverage {
    whole: Option<Stretch>,
    /// The instants are `1 << tick` microseconds apart.
    tick: u32,
    /// A bit for each instant, set if the instant lay in a call. The bits form a ring, so that the span
    /// can grow at either end.
    covered: Vec<u64>,
    threads: HashMap<Vec<u8>, Thread>,
}

#[derive(Clone, Copy)]
struct Stretch {
    start: u64,
    end: u64,
}

struct Thread {
    span: Stretch,
    inside: u64,
}

impl Stretch {
    fn joined(self, other: Self) -> Self {
        Self { start: self.start.min(other.start), end: self.end.max(other.end) }
    }

    fn length(self) -> u64 {
        self.end - self.start
    }

    /// The numbers of the instants within this stretch of time.
    fn instants(self, tick: u32) -> std::ops::Range<u64> {
        self.start.div_ceil(1 << tick)..self.end.div_ceil(1 << tick)
    }
}

impl Default for Coverage {
    fn default() -> Self {
        let covered = vec![0; (INSTANTS / 64) as usize];
        Self { whole: None, tick: 0, covered, threads: HashMap::new() }
    }
}

fn word_of(instant: u64) -> usize {
    (instant % INSTANTS / 64) as usize
}

impl Coverage {
    /// `thread` is `PID/TID`.
    pub fn add(&mut self, thread: &[u8], start: u64, length: u64) {
        let call = Stretch { start, end: start.saturating_add(length) };
        let before = self.whole.unwrap_or(Stretch { start, end: start });
        let whole = *self.whole.insert(before.joined(call));
        while whole.length() >> self.tick >= INSTANTS - 1 {
            self.keep_every_other_instant(before);
        }
        let mut instants = call.instants(self.tick);
        while !instants.is_empty() {
            let first_bit = instants.start % 64;
            let count = (64 - first_bit).min(instants.end - instants.start);
            self.covered[word_of(instants.start)] |= u64::MAX >> (64 - count) << first_bit;
            instants.start += count;
        }

        let thread = &thread[..thread.len().min(LONGEST_THREAD_NAME)];
        if let Some(known) = self.threads.get_mut(thread) {
            known.span = known.span.joined(call);
            known.inside = known.inside.saturating_add(length);
        } else if self.threads.len() < MOST_THREADS {
            self.threads.insert(thread.into(), Thread { span: call, inside: length });
        }
    }

    fn keep_every_other_instant(&mut self, span: Stretch) {
        let finer = std::mem::replace(&mut self.covered, vec![0; (INSTANTS / 64) as usize]);
        self.tick += 1;
        for instant in span.instants(self.tick) {
            let bit = finer[word_of(2 * instant)] >> (2 * instant % 64) & 1;
            self.covered[word_of(instant)] |= bit << (instant % 64);
        }
    }

    pub fn finish(self) -> Option<Clock> {
        let whole = self.whole?;
        let covered: u64 = self.covered.iter().map(|word| u64::from(word.count_ones())).sum();
        let processes = self.threads.keys().map(|name| name.split(|&byte| byte == b'/').next());
        let sum =
            |of: fn(&Thread) -> u64| self.threads.values().map(of).fold(0, u64::saturating_add);
        Some(Clock {
            first_us: whole.start,
            span_us: whole.length(),
            inside_us: covered.saturating_mul(1 << self.tick).min(whole.length()),
            processes: HashSet::<_>::from_iter(processes).len(),
            threads: self.threads.len(),
            threads_span_us: sum(|thread| thread.span.length()),
            // A stream's batches overlap, so a thread's calls can add up to more than its span.
            threads_inside_us: sum(|thread| thread.inside.min(thread.span.length())),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn overlaps_count_once_in_whatever_order_the_calls_come() {
        for period in [100, 1_000_003] {
            let mut coverage = Coverage::default();
            let start = |call: u64| 1_790_000_000_000_000 + call * period;
            (0..5000).rev().for_each(|it| coverage.add(b"1/1", start(it), period / 5));
            (0..5000).for_each(|it| coverage.add(b"2/2", start(it) + period / 10, period / 5));
            let clock = coverage.finish().unwrap();
            let share = clock.inside_us as f64 / clock.span_us as f64;
            assert!((share - 0.3).abs() < 0.001 && clock.processes == 2, "{clock:?}");
            assert!((clock.callers_share() - 0.8).abs() < 0.001, "{clock:?}");
        }
    }
}
