//! Gives each host thread and GPU stream as many tracks as it needs.
//!
//! Slices on one track must nest. Concurrent operations interleave on a shared worker and use the same
//! stream numbers. So an operation that overlaps an earlier one on a thread or stream gets an extra
//! track, called a lane.

use std::collections::BTreeMap;

use super::event::{Event, Events, Time, Track};

/// With these bounds, memory stays flat in a service that starts a thread for each request.
const MAX_OWNERS: usize = 1024;
const MAX_LANES_PER_OWNER: usize = 256;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Owner {
    Thread(u64),
    Stream(u32),
    Job,
    JobThread(u64),
}

impl Owner {
    fn process(self) -> (u32, &'static str) {
        match self {
            Self::Thread(_) => (2, "Host threads"),
            Self::Stream(_) => (3, "GPU streams"),
            Self::Job | Self::JobThread(_) => (4, "Job"),
        }
    }
}

struct Lane {
    track: Track,
    busy_until: Time,
}

#[derive(Default)]
pub struct Lanes {
    by_owner: BTreeMap<Owner, Vec<Lane>>,
    labelled_pids: Vec<u32>,
    opened: u64,
}

impl Lanes {
    /// Finds a track of `owner` that is free from `start` on, and reserves it until `end`.
    pub fn claim(
        &mut self,
        owner: Owner,
        name: Option<&str>,
        (start, end): (Time, Time),
        events: &mut Events,
    ) -> Track {
        if self.by_owner.len() >= MAX_OWNERS && !self.by_owner.contains_key(&owner) {
            self.by_owner.clear();
        }
        let lanes = self.by_owner.entry(owner).or_default();
        if let Some(lane) = lanes.iter_mut().find(|lane| lane.busy_until <= start) {
            lane.busy_until = end;
            return lane.track;
        }
        if lanes.len() >= MAX_LANES_PER_OWNER {
            lanes.clear();
        }

        let (pid, process) = owner.process();
        self.opened += 1;
        // Viewers take a `tid` that equals a `pid` for that process's main thread.
        let track = Track { pid, tid: 100 + self.opened };
        lanes.push(Lane { track, busy_until: end });
        if !self.labelled_pids.contains(&pid) {
            self.labelled_pids.push(pid);
            events.push(Event::label("process_name", track, process));
        }
        let mut label = match owner {
            Owner::Job => "whole job".into(),
            Owner::Thread(number) | Owner::JobThread(number) => {
                name.map_or_else(|| format!("thread {number}"), String::from)
            }
            Owner::Stream(number) => format!("stream {number}"),
        };
        if lanes.len() > 1 {
            label += &format!(" (lane {})", lanes.len());
        }
        events.push(Event::label("thread_name", track, &label));
        track
    }
}
