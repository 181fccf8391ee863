//! Measures how long runnable threads had to wait for a processor. Only Linux reports this.

use std::collections::HashMap;
use std::fs;

use super::format::Crowding;
use crate::document::figures::{counted, percent};
use crate::threads::cores;

/// The CPU counts as crowded if threads waited for this share of the time in which they were runnable.
const CROWDED_SHARE: f64 = 0.3;
const LEAST_WAIT_NS: u64 = 10_000_000;
/// A thread counts as busy if it was runnable for at least this share of the busiest thread's time.
const BUSY_SHARE: f64 = 0.2;
const MOST_THREADS: usize = 100_000;

/// Nanoseconds on a processor, and waiting for one.
type Times = [u64; 2];

#[derive(Default)]
pub struct Watch {
    /// By thread id: the reading from before the watch began, which is subtracted, and the latest
    /// reading.
    threads: HashMap<u32, [Times; 2]>,
    cores: usize,
}

impl Watch {
    /// Starts watching this process. Its earlier times do not count.
    pub fn of_this_process() -> Self {
        let mut watch = Self::default();
        watch.look(std::process::id());
        watch.threads.values_mut().for_each(|[earlier, latest]| *earlier = *latest);
        watch
    }

    /// Reads the times of each thread of `process`. A thread that has ended keeps its last reading.
    pub fn look(&mut self, process: u32) {
        for task in fs::read_dir(format!("/proc/{process}/task")).into_iter().flatten().flatten() {
            let text = fs::read_to_string(task.path().join("schedstat")).unwrap_or_default();
            let mut numbers = text.split(' ').map_while(|number| number.parse().ok());
            let id = task.file_name().to_string_lossy().parse();
            if let (Ok(id), Some(running), Some(waiting)) = (id, numbers.next(), numbers.next())
                && (self.threads.len() < MOST_THREADS || self.threads.contains_key(&id))
            {
                self.threads.entry(id).or_default()[1] = [running, waiting];
            }
        }
        self.cores = self.cores.max(allowed_cores(process).unwrap_or(0));
    }

    pub fn finish(self) -> Option<Crowding> {
        let since = |[earlier, latest]: &[Times; 2]| {
            [0, 1].map(|it| latest[it].saturating_sub(earlier[it]))
        };
        let times = Vec::from_iter(self.threads.values().map(since));
        let wanted = times.iter().map(|[running, waiting]| (running + waiting) as f64);
        let busiest = wanted.clone().fold(0.0, f64::max);
        (busiest > 0.0).then(|| Crowding {
            running_ns: times.iter().map(|it| it[0]).sum(),
            waiting_ns: times.iter().map(|it| it[1]).sum(),
            threads: wanted.filter(|&nanos| nanos >= BUSY_SHARE * busiest).count(),
            // `cores()` also takes a container's CPU quota into account, which the affinity mask does
            // not.
            cores: if self.cores == 0 { cores() } else { self.cores.min(cores()) },
        })
    }
}

/// The share of the time to credit to a crowded CPU when suspects are ranked. It is less than
/// `waiting_share`, because some waiting is normal wherever other programs run.
pub fn stake(waiting_share: f64) -> f64 {
    ((waiting_share - CROWDED_SHARE) / (1.0 - CROWDED_SHARE)).max(0.0).powi(2)
}

fn allowed_cores(process: u32) -> Option<usize> {
    let status = fs::read_to_string(format!("/proc/{process}/status")).ok()?;
    let mask = status.lines().find_map(|line| line.strip_prefix("Cpus_allowed:"))?;
    Some(
        mask.chars()
            .filter_map(|digit| digit.to_digit(16))
            .map(|it| it.count_ones() as usize)
            .sum(),
    )
}

impl Crowding {
    /// The time spent waiting, as a share of the time in which the threads were runnable.
    pub fn waiting_share(&self) -> f64 {
        self.waiting_ns as f64 / (self.running_ns as f64 + self.waiting_ns as f64).max(1.0)
    }

    pub fn is_crowded(&self) -> bool {
        self.waiting_share() >= CROWDED_SHARE && self.waiting_ns >= LEAST_WAIT_NS
    }

    /// Whether the program has so many threads for its cores that this explains most of the waiting.
    pub fn is_own_doing(&self) -> bool {
        let running_share = self.cores as f64 / self.threads.max(1) as f64;
        self.threads > self.cores && 1.0 - self.waiting_share() >= running_share / 2.0
    }

    pub fn evidence(&self) -> String {
        let [threads, cores] = [(self.threads, "busy thread"), (self.cores, "allowed core")]
            .map(|(count, noun)| counted(count as u64, noun));
        let blame = match self.is_own_doing() {
            true => "",
            false => ". Other programs or a quota held them back",
        };
        let share = percent(self.waiting_share());
        format!("{threads} on {cores} waited for a processor {share} of the time{blame}.")
    }
}
