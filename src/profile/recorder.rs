//! The one place that an operation's stages write to.

use std::ffi::OsStr;
use std::time::{Duration, Instant};

use super::account::Account;
use super::activity::{Activity, ActivitySet};
use super::announce::Announcement;
use super::call::Call;
use super::details::{RanOn, Residency};
use super::failure::Failures;
use super::label::Label;
use super::ledger::Ledger;
use super::region::Region;
use super::report::{DecodeReport, EncodeReport, TranscodeReport};
use super::timeline::{DeviceSpan, HostSpan, HostThread, SpanKind, Timeline, nanos};
use crate::error::ErrorKind;

/// What only the decoder knows about a finished operation.
#[derive(Clone, Copy, Debug)]
pub struct DecodeFacts {
    pub backend: RanOn,
    pub residency: Residency,
    pub route_reason: &'static str,
    pub image_count: u64,
    pub block_count: u64,
    pub classic_block_count: u64,
    pub payload_bytes: u64,
    pub reads: Option<Reads>,
}

/// A call's reads by range.
#[derive(Clone, Copy, Debug, Default)]
pub struct Reads {
    /// The time in which at least one read was under way.
    pub time: Duration,
    pub count: u64,
    pub bytes: u64,
}

/// What only the encoder knows about a finished operation.
#[derive(Clone, Copy, Debug)]
pub struct EncodeFacts {
    pub backend: RanOn,
    pub route_reason: &'static str,
    pub image_count: u64,
    pub block_count: u64,
    pub input_bytes: u64,
    pub codestream_bytes: u64,
}

/// What only the transcoder knows about a finished operation.
#[derive(Clone, Copy, Debug)]
pub struct TranscodeFacts {
    pub backend: RanOn,
    pub route_reason: &'static str,
    pub image_count: u64,
    pub block_count: u64,
    pub classic_block_count: u64,
    pub input_bytes: u64,
    pub codestream_bytes: u64,
}

/// Records one operation. A disabled one times, allocates and records nothing.
pub struct Recorder(pub(super) Option<Box<Ledger>>);

impl Recorder {
    /// Starts the wall clock.
    pub fn start(enabled: bool) -> Self {
        #[cfg(feature = "internals")]
        let enabled = enabled && !super::SUSPENDED.get();
        let ledger = || Ledger::on(Timeline::start(), Account::open(), Some(Call::begin()));
        Self(enabled.then(|| Box::new(ledger())))
    }

    /// As [`start`](Self::start), for a call that keeps this thread until it ends. `queued` is how long
    /// the call waited for its codec.
    pub fn start_blocking(enabled: bool, queued: Option<Duration>) -> Self {
        let mut recorder = Self::start(enabled);
        if let Some(Ledger { call: Some(call), account, .. }) = recorder.0.as_deref_mut() {
            (call.queued, call.callers_shift) = (queued, account.begin_shift());
        }
        recorder
    }

    pub fn enabled(&self) -> bool {
        self.0.is_some()
    }

    /// Times `work` on the calling thread.
    pub fn host<T>(&mut self, activity: Activity, work: impl FnOnce() -> T) -> T {
        let _announced = Announcement::of(activity);
        let start = self.enabled().then(Instant::now);
        let result = work();
        if let (Some(ledger), Some(start)) = (&mut self.0, start) {
            let end = Instant::now();
            super::count_hook(super::Hook::Stage);
            ledger.host_ns[activity] += nanos(end - start);
            ledger.thread_ns[activity] += nanos(end - start);
            let kind = SpanKind::Work(ActivitySet::of(activity));
            ledger.timeline.host.push(HostSpan { thread: HostThread::current(), kind, start, end });
        }
        result
    }

    /// Times `work`, and splits its wall time among activities in proportion to its threads' laps.
    pub fn region<T>(&mut self, work: impl FnOnce(&Region) -> T) -> T {
        let Some(ledger) = &mut self.0 else { return work(&Region::DISABLED) };
        super::count_hook(super::Hook::Region);
        Region::measure(ledger, work)
    }

    /// A [`region`](Self::region) without dispatches, which NVTX and `tracing` show as `activity`.
    pub fn region_of<T>(&mut self, activity: Activity, work: impl FnOnce(&Region) -> T) -> T {
        let _announced = Announcement::of(activity);
        self.region(work)
    }

    /// Notes that this stage ran inside another's dispatch.
    pub fn fused(&mut self, activity: Activity) {
        if let Some(ledger) = &mut self.0 {
            ledger.fused = ledger.fused.union(ActivitySet::of(activity));
        }
    }

    /// As [`fused`](Self::fused), and counts that one dispatch.
    pub fn fused_in_a_dispatch(&mut self, activity: Activity) {
        self.fused(activity);
        self.note_dispatch_with(activity);
    }

    /// Counts a dispatch of the block decoder that runs this stage, alone or with others.
    pub fn note_dispatch_with(&mut self, activity: Activity) {
        if let Some(ledger) = &mut self.0 {
            ledger.shared_dispatches[activity] += 1;
        }
    }

    /// Notes an image that has succeeded. The one with the highest `cost` gives the row its label.
    pub fn image(&mut self, label: Option<&OsStr>, pixel_count: u64, cost: u64) {
        if let Some(Ledger { call: Some(call), .. }) = self.0.as_deref_mut() {
            call.add_image(label, pixel_count, cost);
        }
    }

    pub fn failed_image(&mut self, label: Option<&OsStr>, kind: ErrorKind) {
        if let Some(Ledger { call: Some(call), .. }) = self.0.as_deref_mut() {
            call.failures.push((label.map(Label::new), kind));
        }
    }

    /// The failed images, with the wall time so far. They get their own profile lines even if the call
    /// has no report.
    pub fn failures(&self) -> Failures {
        let Some(Ledger { call: Some(call), timeline, ended, .. }) = self.0.as_deref() else {
            return Failures::default();
        };
        let wall_time = ended.unwrap_or_else(Instant::now) - timeline.start;
        Failures { images: call.failures.clone(), wall_time }
    }

    /// Records a copy, or a kernel, which counts one dispatch under its activity.
    pub fn device(&mut self, span: DeviceSpan) {
        if let Some(ledger) = &mut self.0 {
            ledger.dispatches[span.activity] += u64::from(span.is_kernel());
            ledger.timeline.device.push(span);
        }
    }

    /// Counts a kernel whose timing failed.
    pub fn untimed_launch(&mut self, activity: Activity) {
        if let Some(ledger) = &mut self.0 {
            ledger.dispatches[activity] += 1;
        }
    }

    /// Keeps the first timing fault. The message should end with a remedy.
    pub fn timing_error(&mut self, message: String) {
        if let Some(ledger) = &mut self.0 {
            ledger.timing_error.get_or_insert(message);
        }
    }

    /// Sets the operation's end time, for a report that is made later than that.
    pub fn ended_at(&mut self, end: Instant) {
        if let Some(ledger) = &mut self.0 {
            ledger.ended = Some(end);
        }
    }

    /// Stops the wall clock. Gives `None` when disabled, and emits nothing.
    pub fn finish_decode(self, facts: DecodeFacts) -> Option<DecodeReport> {
        self.0.map(|ledger| ledger.into_decode_report(facts))
    }

    /// Stops the wall clock. Gives `None` when disabled, and emits nothing.
    pub fn finish_encode(self, facts: EncodeFacts) -> Option<EncodeReport> {
        self.0.map(|ledger| ledger.into_encode_report(facts))
    }

    /// Stops the wall clock. Gives `None` when disabled, and emits nothing.
    pub fn finish_transcode(self, facts: TranscodeFacts) -> Option<TranscodeReport> {
        self.0.map(|ledger| ledger.into_transcode_report(facts))
    }
}
