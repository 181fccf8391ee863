//! What the device's spans add up to: time by activity, busy time and the verdict.

use super::activity::PerActivity;
use super::details::{Bound, Launch, Verdict};
use super::ledger::whole_micros;
use super::timeline::{DeviceSpan, DeviceWork, Timeline, nanos};

/// Each span's time goes to its activity, less the measured fractions that belong to others.
pub(super) fn nanos_by_activity(spans: &[DeviceSpan]) -> PerActivity {
    let mut times = PerActivity::default();
    for span in spans {
        let whole = nanos(span.duration);
        let mut left = whole;
        for &(activity, fraction) in &span.split {
            // The cast turns a negative or undefined fraction into 0.
            let part = ((whole as f64 * fraction).ceil() as u64).min(left);
            times[activity] += part;
            left -= part;
        }
        times[span.activity] += left;
    }
    times
}

pub(super) fn launches(timeline: &Timeline) -> Vec<Launch> {
    let record = |span: &DeviceSpan| {
        let (grid, block, bytes) = match span.work {
            DeviceWork::Kernel { grid, block } => (Some(grid), Some(block), None),
            DeviceWork::Copy { bytes } => (None, None, Some(bytes)),
        };
        Launch {
            name: span.name.into(),
            stage: span.activity.name().into(),
            stream: span.stream,
            submitted_ns: nanos(span.submitted - timeline.start),
            start_ns: nanos(span.start - timeline.start),
            duration_ns: nanos(span.duration),
            grid,
            block,
            bytes,
        }
    };
    timeline.device.iter().map(record).collect()
}

/// Unions of the device's intervals, over all streams.
#[derive(Clone, Copy)]
pub(super) struct Occupancy {
    pub busy_us: u64,
    pub span_us: u64,
    pub upload_us: u64,
    pub kernel_us: u64,
    pub download_us: u64,
}

impl Occupancy {
    /// `None` when the device did nothing.
    pub fn of(spans: &[DeviceSpan]) -> Option<Self> {
        let mut sorted: Vec<_> = spans.iter().collect();
        sorted.sort_by_key(|span| span.start);
        let first = sorted.first()?.start;
        let last = spans.iter().map(DeviceSpan::end).max()?;
        let union_us = |chosen: fn(&DeviceSpan) -> bool| {
            let (mut covered, mut reached) = (0, first);
            for span in sorted.iter().filter(|span| chosen(span)) {
                covered += nanos(span.end().saturating_duration_since(span.start.max(reached)));
                reached = reached.max(span.end());
            }
            whole_micros(covered)
        };
        Some(Self {
            busy_us: union_us(|_| true),
            span_us: whole_micros(nanos(last - first)),
            upload_us: union_us(|span| !span.is_kernel() && !span.activity.is_download()),
            kernel_us: union_us(DeviceSpan::is_kernel),
            download_us: union_us(|span| !span.is_kernel() && span.activity.is_download()),
        })
    }

    /// Cuts the wall time in three, and names the largest part.
    pub fn verdict(self, wall_us: u64) -> Verdict {
        let kernel_us = self.kernel_us;
        let transfer_only_us = self.busy_us.saturating_sub(kernel_us);
        let gpu_idle_us = wall_us.saturating_sub(self.busy_us);
        let bound = if gpu_idle_us > kernel_us.max(transfer_only_us) {
            Bound::Host
        } else if transfer_only_us > kernel_us {
            Bound::Transfers
        } else {
            Bound::Kernels
        };
        Verdict { bound, kernel_us, transfer_only_us, gpu_idle_us }
    }
}
