//! Parts of one operation that run side by side, each with a recorder of its own.

use std::ops::Range;
use std::time::Instant;

use super::account::Shift;
use super::activity::{Activity, ActivitySet};
use super::ledger::Ledger;
use super::recorder::Recorder;
use super::region::share;
use super::timeline::{HostSpan, SpanKind, nanos};

/// When a branch had a thread, and when it waited for a device.
#[derive(Default)]
pub(super) struct Turns {
    working: Vec<Range<Instant>>,
    waiting: Vec<Range<Instant>>,
    since: Option<Instant>,
    shift: Option<Shift>,
}

/// The ledgers of branches that ran at the same time.
pub(super) type Branches = Vec<Box<Ledger>>;

impl Recorder {
    /// A recorder for a part of the operation. The thread that runs the part has to call
    /// [`work`](Self::work) first.
    pub fn branch(&self) -> Self {
        let branch =
            |whole: &Ledger| Ledger::on(whole.timeline.branch(), whole.account.clone(), None);
        Self(self.0.as_deref().map(branch).map(Box::new))
    }

    /// Notes that a thread starts or resumes the branch. Any time since [`pause`](Self::pause) counts
    /// as waiting for a device.
    pub fn work(&mut self) {
        self.turn(|turns| &mut turns.waiting);
        if let Some(ledger) = &mut self.0 {
            ledger.turns.shift = ledger.account.begin_shift();
        }
    }

    /// The thread leaves the branch.
    pub fn pause(&mut self) {
        if let Some(ledger) = &mut self.0 {
            ledger.turns.shift = None;
        }
        self.turn(|turns| &mut turns.working);
    }

    fn turn(&mut self, ended: fn(&mut Turns) -> &mut Vec<Range<Instant>>) {
        if let Some(ledger) = &mut self.0 {
            let now = Instant::now();
            if let Some(since) = ledger.turns.since.replace(now) {
                ended(&mut ledger.turns).push(since..now);
            }
        }
    }

    /// Adds paused branches to this recorder. The wall time in which any branch worked is divided among
    /// activities in proportion to the branches' own times. The operation counts as waiting only while
    /// no branch worked.
    pub fn join(&mut self, branches: Vec<Self>) {
        if let Some(ledger) = &mut self.0 {
            ledger.branches.push(branches.into_iter().filter_map(|branch| branch.0).collect());
        }
    }
}

impl Ledger {
    /// Adds up the branches that were joined. That takes a while, so it is left until the clock has
    /// stopped.
    pub fn merge_branches(&mut self) {
        for mut branches in std::mem::take(&mut self.branches) {
            branches.iter_mut().for_each(|branch| branch.merge_branches());
            self.merge(branches);
        }
    }

    fn merge(&mut self, branches: Branches) {
        let turns = || branches.iter().map(|branch| &branch.turns);
        let all_work: u64 = turns().map(|turns| length(&turns.working)).sum();
        let working = union(turns().flat_map(|turns| &turns.working));
        let waiting = without(union(turns().flat_map(|turns| &turns.waiting)), &working);
        let wall_work = length(&working);
        for mut branch in branches {
            self.host_ns.add(&branch.host_ns.map(|own| share(own, wall_work, all_work)));
            self.thread_ns.add(&branch.thread_ns);
            self.dispatches.add(&branch.dispatches);
            self.shared_dispatches.add(&branch.shared_dispatches);
            self.fused = self.fused.union(branch.fused);
            self.timing_error = self.timing_error.take().or(branch.timing_error);
            self.timeline.host.append(&mut branch.timeline.host);
            self.timeline.device.append(&mut branch.timeline.device);
        }
        self.host_ns[Activity::Wait] += length(&waiting);
        self.thread_ns[Activity::Wait] += length(&waiting);
        let timeline = &mut self.timeline;
        timeline.host.extend(waiting.into_iter().map(|Range { start, end }| HostSpan {
            thread: timeline.caller.clone(),
            kind: SpanKind::Work(ActivitySet::of(Activity::Wait)),
            start,
            end,
        }));
        timeline.host.sort_by_key(|span| span.start);
        timeline.device.sort_by_key(|span| span.submitted);
    }
}

fn length(stretches: &[Range<Instant>]) -> u64 {
    stretches.iter().map(|stretch| nanos(stretch.end - stretch.start)).sum()
}

/// The time that any of the stretches covers, as sorted, disjoint stretches.
fn union<'a>(stretches: impl Iterator<Item = &'a Range<Instant>>) -> Vec<Range<Instant>> {
    let mut joined = Vec::from_iter(stretches.cloned());
    joined.sort_unstable_by_key(|stretch| stretch.start);
    joined.dedup_by(|next, last| {
        let touches = next.start <= last.end;
        if touches {
            last.end = last.end.max(next.end);
        }
        touches
    });
    joined
}

/// Subtracts `holes` from `stretches`. Both lists must be sorted and disjoint.
fn without(stretches: Vec<Range<Instant>>, holes: &[Range<Instant>]) -> Vec<Range<Instant>> {
    let mut rest = Vec::new();
    for Range { mut start, end } in stretches {
        let later_holes = &holes[holes.partition_point(|hole| hole.end <= start)..];
        for hole in later_holes.iter().take_while(|hole| hole.start < end) {
            rest.push(start..hole.start);
            start = hole.end;
        }
        rest.push(start..end);
    }
    rest.retain(|stretch| !stretch.is_empty());
    rest
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn time_in_which_branches_overlap_counts_once() {
        let (mut whole, zero) = (Recorder::start(true), Instant::now());
        let at = |[start, end]: [u64; 2]| {
            zero + Duration::from_nanos(start)..zero + Duration::from_nanos(end)
        };
        let branch = |activity, working: &[[u64; 2]], waiting| {
            let mut branch = whole.branch();
            let ledger = branch.0.as_mut().unwrap();
            ledger.turns.working.extend(working.iter().copied().map(at));
            ledger.turns.waiting.push(at(waiting));
            ledger.host_ns[activity] = length(&ledger.turns.working);
            branch
        };
        let branches = vec![
            branch(Activity::Parse, &[[0, 400], [900, 1100]], [400, 900]),
            branch(Activity::Staging, &[[0, 100], [100, 600]], [600, 1500]),
        ];
        whole.join(branches);
        let mut ledger = whole.0.unwrap();
        ledger.merge_branches();
        let host_ns = ledger.host_ns;
        let times = [Activity::Parse, Activity::Staging, Activity::Wait].map(|it| host_ns[it]);
        assert_eq!(times, [400, 400, 300 + 400]);
    }
}
