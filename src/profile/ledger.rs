//! An operation's raw measurements, and how they become a report in whole microseconds.

use std::sync::Arc;
use std::time::Instant;

use super::activity::Activity::{self, *};
use super::activity::{ActivitySet, PerActivity};
use super::branches::{Branches, Turns};
use super::details::{ActivityTime, RanOn};
use super::device_time::{self, Occupancy};
use super::recorder::{DecodeFacts, EncodeFacts};
use super::report::{DecodeReport, EncodeReport};
use super::timeline::{AttachedTimeline, Timeline, nanos};

const UPLOADS: &[Activity] = &[TableUpload, PayloadUpload, JobUpload];
const DOWNLOADS: &[Activity] = &[StatusD2h, OutputD2h];
const DECODE_HOST: &[Activity] = &[Parse, Plan, Flatten, Alloc, Staging, Submit, Wait, Classic];
const DECODE_BACKEND: &[Activity] = &[HtCleanup, HtRefine, Dequant, Idwt, Mct, Store];
const ENCODE_HOST: &[Activity] = &[Packetize, Alloc, Staging, Submit, Wait];
const ENCODE_BACKEND: &[Activity] = &[Deinterleave, Mct, Dwt, Quantize, HtEncode];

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
    pub fused: ActivitySet,
    pub timing_error: Option<String>,
    pub turns: Turns,
    pub branches: Vec<Branches>,
    pub ended: Option<Instant>,
}

/// The figures that both reports are made of.
struct Balance {
    /// Host and device time together.
    us: PerActivity,
    wall_us: u64,
    other_us: u64,
    activities: Vec<ActivityTime>,
    gpu: Option<Occupancy>,
}

impl Ledger {
    pub fn on(timeline: Timeline) -> Self {
        Self {
            timeline,
            host_ns: PerActivity::default(),
            thread_ns: PerActivity::default(),
            dispatches: PerActivity::default(),
            fused: ActivitySet::default(),
            timing_error: None,
            turns: Turns::default(),
            branches: Vec::new(),
            ended: None,
        }
    }

    /// Stops the clock. Host time counts for the `on_host` activities, and on the CPU for the
    /// `on_backend` ones. Any other lands in `other_us`, so that it never passes for device time.
    fn close(&mut self, backend: RanOn, on_host: &[Activity], on_backend: &[Activity]) -> Balance {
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
            wall_us,
            other_us: wall_us - host_us.total(),
            activities: activities.collect(),
            gpu: Occupancy::of(&self.timeline.device).filter(|_| self.timing_error.is_none()),
        }
    }

    pub fn into_decode_report(mut self, facts: DecodeFacts) -> DecodeReport {
        let Balance { us, wall_us, other_us, activities, gpu } =
            self.close(facts.backend, DECODE_HOST, DECODE_BACKEND);
        let dispatches = self.dispatches;
        let total_us =
            us.sum_of(&[Parse, Plan, Flatten]) + us.sum_of(UPLOADS) + us.sum_of(DECODE_BACKEND);
        DecodeReport {
            parse_us: us[Parse],
            plan_us: us[Plan],
            flatten_us: us[Flatten],
            h2d_us: us.sum_of(UPLOADS),
            ht_cleanup_us: us[HtCleanup],
            ht_refine_us: us[HtRefine],
            dequant_us: us[Dequant],
            idwt_us: us[Idwt],
            mct_us: us[Mct],
            store_us: us[Store],
            total_us,
            block_count: facts.block_count,
            payload_bytes: facts.payload_bytes,
            dispatch_count: dispatches.sum_of(DECODE_BACKEND),
            residency: facts.residency,
            wall_total_us: wall_us,
            stage_sum_us: total_us,
            table_upload_us: us[TableUpload],
            payload_upload_us: us[PayloadUpload],
            job_upload_us: us[JobUpload],
            status_d2h_us: us[StatusD2h],
            output_d2h_us: us[OutputD2h],
            ht_dispatch_count: dispatches.sum_of(&[HtCleanup, HtRefine]),
            dequant_dispatch_count: dispatches[Dequant],
            idwt_dispatch_count: dispatches[Idwt],
            mct_dispatch_count: dispatches[Mct],
            store_dispatch_count: dispatches[Store],
            image_count: facts.image_count,
            fused: self.fused.names().map(String::from).collect(),
            route_reason: facts.route_reason.into(),
            gpu_busy_us: gpu.map(|gpu| gpu.busy_us),
            gpu_span_us: gpu.map(|gpu| gpu.span_us),
            alloc_us: us[Alloc],
            staging_us: us[Staging],
            submit_us: us[Submit],
            wait_us: us[Wait],
            classic_us: us[Classic],
            other_us,
            classic_dispatch_count: dispatches[Classic],
            timing_error: self.timing_error,
            backend: facts.backend,
            gpu_upload_us: gpu.map(|gpu| gpu.upload_us),
            gpu_kernel_us: gpu.map(|gpu| gpu.kernel_us),
            gpu_download_us: gpu.map(|gpu| gpu.download_us),
            verdict: gpu.map(|gpu| gpu.verdict(wall_us)),
            activities,
            launches: device_time::launches(&self.timeline),
            timeline: AttachedTimeline(Some(Arc::new(self.timeline))),
        }
    }

    pub fn into_encode_report(mut self, facts: EncodeFacts) -> EncodeReport {
        let Balance { us, wall_us, other_us, activities, gpu } =
            self.close(facts.backend, ENCODE_HOST, ENCODE_BACKEND);
        EncodeReport {
            deinterleave_us: us[Deinterleave],
            mct_us: us[Mct],
            dwt_us: us[Dwt],
            quantize_us: us[Quantize],
            ht_encode_us: us[HtEncode],
            packetize_us: us[Packetize],
            total_us: wall_us,
            input_bytes: facts.input_bytes,
            codestream_bytes: facts.codestream_bytes,
            block_count: facts.block_count,
            dispatch_count: self.dispatches.sum_of(ENCODE_BACKEND) + self.dispatches[Packetize],
            backend: facts.backend,
            stage_sum_us: us.sum_of(ENCODE_BACKEND) + us[Packetize],
            h2d_us: gpu.map(|_| us.sum_of(UPLOADS)),
            d2h_us: gpu.map(|_| us.sum_of(DOWNLOADS)),
            image_count: facts.image_count,
            fused: self.fused.names().map(String::from).collect(),
            route_reason: facts.route_reason.into(),
            gpu_busy_us: gpu.map(|gpu| gpu.busy_us),
            gpu_span_us: gpu.map(|gpu| gpu.span_us),
            alloc_us: us[Alloc],
            staging_us: us[Staging],
            submit_us: us[Submit],
            wait_us: us[Wait],
            other_us,
            timing_error: self.timing_error,
            gpu_upload_us: gpu.map(|gpu| gpu.upload_us),
            gpu_kernel_us: gpu.map(|gpu| gpu.kernel_us),
            gpu_download_us: gpu.map(|gpu| gpu.download_us),
            verdict: gpu.map(|gpu| gpu.verdict(wall_us)),
            activities,
            launches: device_time::launches(&self.timeline),
            timeline: AttachedTimeline(Some(Arc::new(self.timeline))),
        }
    }
}

/// Rounding can lift the parts a few microseconds over the whole. The largest give them back.
fn fit_within(parts: &mut PerActivity, whole: u64) {
    while parts.total() > whole {
        match Activity::ALL.iter().copied().max_by_key(|&activity| parts[activity]) {
            Some(largest) if parts[largest] > 1 => parts[largest] -= 1,
            _ => return,
        }
    }
}
