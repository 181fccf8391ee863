//! Shares out a job's wall time among stages that overlap.
//!
//! A job has three parts that run side by side: input, codec and output. The part that is busy for
//! longest holds up the others, so it is charged with the time in which several parts work. Which part
//! that is becomes known only at the end. Until then, time is totalled separately for each combination
//! of active parts.

use std::time::{Duration, Instant};

use super::JobStage::{self, *};

/// The stages of input, codec and output.
const PARTS: [[JobStage; 2]; 3] = [[Read, Unpack], [Start, Codec], [Convert, Write]];
const STAGES: usize = Other as usize + 1;

/// The wall time of each stage but `Other`, by its number.
pub type Times = [Duration; STAGES];

pub struct Shares {
    /// The number of threads in each stage.
    threads: [u32; STAGES],
    counted_until: Instant,
    /// The times for each combination of active parts, indexed by a bit mask. Every part in a
    /// combination is credited with all of that combination's time.
    times: [Times; 1 << PARTS.len()],
}

impl Shares {
    pub fn new(start: Instant) -> Self {
        Self { threads: [0; STAGES], counted_until: start, times: Default::default() }
    }

    pub fn enter(&mut self, stage: JobStage, now: Instant) {
        self.count_until(now);
        self.threads[stage as usize] += 1;
    }

    pub fn leave(&mut self, stage: JobStage, now: Instant) {
        self.count_until(now);
        self.threads[stage as usize] -= 1;
    }

    /// Counts the time up to `now`. A part's time is split among its stages in proportion to their
    /// threads.
    fn count_until(&mut self, now: Instant) {
        let elapsed = now.saturating_duration_since(self.counted_until);
        self.counted_until += elapsed;
        let threads = PARTS.map(|stages| stages.map(|stage| self.threads[stage as usize]));
        let at_work = || (0..PARTS.len()).filter(|&part| threads[part] != [0, 0]);
        let times = &mut self.times[at_work().map(|part| 1 << part).sum::<usize>()];
        for part in at_work() {
            for (stage, own) in PARTS[part].into_iter().zip(threads[part]) {
                times[stage as usize] += elapsed * own / threads[part].iter().sum();
            }
        }
    }

    pub fn settle(mut self, end: Instant) -> Times {
        self.count_until(end);
        let busy = PARTS.map(|stages| {
            let times = self.times.iter().flat_map(|times| stages.map(|it| times[it as usize]));
            times.sum::<Duration>()
        });
        let mut settled = Times::default();
        for (set, times) in self.times.iter().enumerate() {
            let at_work = (0..PARTS.len()).filter(|part| set >> part & 1 == 1);
            let Some(busiest) = at_work.max_by_key(|&part| busy[part]) else { continue };
            for stage in PARTS[busiest] {
                settled[stage as usize] += times[stage as usize];
            }
        }
        settled
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The milliseconds of start, read, unpack, codec, convert and write.
    fn shared_out(stints: &[(JobStage, u64, u64)]) -> Vec<u128> {
        let zero = Instant::now();
        let (mut shares, at) = (Shares::new(zero), |ms| zero + Duration::from_millis(ms));
        for ms in 0..200 {
            stints.iter().filter(|it| it.1 == ms).for_each(|it| shares.enter(it.0, at(ms)));
            stints.iter().filter(|it| it.2 == ms).for_each(|it| shares.leave(it.0, at(ms)));
        }
        shares.settle(at(200))[..6].iter().map(Duration::as_millis).collect()
    }

    #[test]
    fn the_busiest_part_gets_the_time_in_which_parts_overlap() {
        // The codec works nearly all the time too, but a faster one would save only its first batch.
        let codec = [(Start, 0, 5), (Read, 5, 10), (Codec, 10, 20), (Codec, 20, 90)];
        let writer = [(Other, 0, 150), (Write, 20, 120)];
        assert_eq!(shared_out(&[&codec[..], &writer].concat()), [5, 5, 0, 10, 0, 100]);
        assert_eq!(shared_out(&[(Codec, 0, 100), (Write, 20, 110)]), [0, 0, 0, 100, 0, 10]);
    }

    #[test]
    fn the_stages_of_a_part_are_busy_together_and_share_by_threads() {
        let reader = [(Read, 0, 40), (Unpack, 40, 100), (Codec, 30, 100)];
        assert_eq!(shared_out(&reader), [0, 40, 60, 0, 0, 0]);
        let writers = [(Convert, 0, 80), (Write, 0, 80), (Write, 0, 80), (Write, 0, 80)];
        assert_eq!(shared_out(&writers), [0, 0, 0, 0, 20, 60]);
    }
}
