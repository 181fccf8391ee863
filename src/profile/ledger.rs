//! An operation's raw measurements, and how they become whole microseconds.

use std::sync::Arc;
use std::time::Instant;

use super::account::Account;
use super::activity::{Activity, ActivitySet, PerActivity};
use super::branches::{Branches, Turns};
use super::call::Call;
use super::details::{ActivityTime, RanOn};
use super::device_time::{self, Occupancy};
use super::timeline::{Timeline, nanos};

/// Rounds to the nearest, but not down to 0, which in a row means that the stage did not run.
pub(super) fn whole_micros(nanos: u64) -> u64 {
    (nanos.saturating_add(500) / 1000).max(u64::from(nanos > 0))
}

pub(super) struct Ledger {
    pub timeline: Timeline,
    /// Shares of the operation's wall time.
    pub host_ns: PerActivity,
    pub thread_ns: PerActivity,
    pub dispatches: PerActivity,
    /// For each activity, the dispatches that ran it and are counted under another.
    pub shared_dispatches: PerActivity,
    pub fused: ActivitySet,
    pub account: Arc<Account>,
    /// `None` in the ledger of a branch.
    pub call: Option<Call>,
    pub timing_error: Option<String>,
    pub turns: Turns,
    pub branches: Vec<Branches>,
    pub ended: Option<Instant>,
}

/// The figures that every report is made of.
pub(super) struct Balance {
    /// Host and device time together.
    pub us: PerActivity,
    pub host_us: PerActivity,
    pub wall_us: u64,
    pub other_us: u64,
    pub activities: Vec<ActivityTime>,
    pub gpu: Option<Occupancy>,
}

impl Ledger {
    pub fn on(timeline: Timeline, account: Arc<Account>, call: Option<Call>) -> Self {
        Self {
            timeline,
            host_ns: PerActivity::default(),
            thread_ns: PerActivity::default(),
            dispatches: PerActivity::default(),
            shared_dispatches: PerActivity::default(),
            fused: ActivitySet::default(),
            account,
            call,
            timing_error: None,
            turns: Turns::default(),
            branches: Vec::new(),
            ended: None,
        }
    }

    /// Stops the clock. Host time is reported for the `on_host` activities, and also for the
    /// `on_backend` ones if the back end is the CPU. Host time in any other activity goes to
    /// `other_us`, so that it is never mistaken for device time.
    pub fn close(
        &mut self,
        backend: RanOn,
        on_host: &[Activity],
        on_backend: &[Activity],
    ) -> Balance {
        if let Some(call) = &mut self.call {
            call.callers_shift = None;
        }
        self.timeline.end = self.ended.unwrap_or_else(Instant::now);
        self.merge_branches();
        let mut host_us = PerActivity::default();
        let on_cpu = if backend == RanOn::Cpu { on_backend } else { &[] };
        for &activity in on_host.iter().chain(on_cpu) {
            host_us[activity] = whole_micros(self.host_ns[activity]);
        }
        let measured_wall_us = nanos(self.timeline.end - self.timeline.start).div_ceil(1000);
        fit_within(&mut host_us, measured_wall_us);
        let wall_us = measured_wall_us.max(host_us.total());

        let device_ns = device_time::nanos_by_activity(&self.timeline.device);
        let mut us = device_ns.map(whole_micros);
        us.add(&host_us);
        let ran = |&&activity: &&Activity| {
            self.host_ns[activity] > 0 || device_ns[activity] > 0 || self.dispatches[activity] > 0
        };
        let activities = Activity::ALL.iter().filter(ran).map(|&activity| ActivityTime {
            name: activity.name().into(),
            host_ns: self.host_ns[activity],
            thread_ns: self.thread_ns[activity],
            device_ns: device_ns[activity],
            dispatch_count: self.dispatches[activity],
        });
        Balance {
            us,
            host_us,
            wall_us,
            other_us: wall_us - host_us.total(),
            activities: activities.collect(),
            gpu: Occupancy::of(&self.timeline.device).filter(|_| self.timing_error.is_none()),
        }
    }
}

/// Rounding can make the parts add up to a few microseconds more than the whole. This takes the excess
/// from the largest parts.
fn fit_within(parts: &mut PerActivity, whole: u64) {
    while parts.total() > whole {
        match Activity::ALL.iter().copied().max_by_key(|&activity| parts[activity]) {
            Some(largest) if parts[largest] > 1 => parts[largest] -= 1,
            _ => return,
        }
    }
}
