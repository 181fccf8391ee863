//! Makes each kind of report from a ledger.

use std::sync::Arc;

use super::activity::Activity::{self, *};
use super::call::Call;
use super::device_time;
use super::ledger::{Balance, Ledger, whole_micros};
use super::recorder::{DecodeFacts, EncodeFacts, TranscodeFacts};
use super::report::{DecodeReport, EncodeReport, TranscodeReport};
use super::timeline::{AttachedTimeline, nanos};

const UPLOADS: &[Activity] = &[TableUpload, PayloadUpload, JobUpload];
const DOWNLOADS: &[Activity] = &[StatusD2h, OutputD2h];
const DECODE_HOST: &[Activity] = &[Parse, Plan, Flatten, Alloc, Staging, Submit, Wait, Classic];
const DECODE_BACKEND: &[Activity] = &[HtCleanup, HtRefine, Dequant, Idwt, Mct, Store];
const ENCODE_HOST: &[Activity] = &[Packetize, Alloc, Staging, Submit, Wait];
const ENCODE_BACKEND: &[Activity] = &[Deinterleave, Mct, Dwt, Quantize, HtEncode];
const TRANSCODE_HOST: &[Activity] = &[Parse, Packetize, Alloc, Staging, Submit, Wait];
const TRANSCODE_BACKEND: &[Activity] = &[Classic, HtCleanup, HtRefine, HtEncode];

/// Builds a report from the given fields and the fields that every kind of report has.
macro_rules! report_of {
    ($ledger:ident, $balance:ident, $facts:ident, $name:ident { $($own:tt)* }) => {{
        let (call, usage, gpu) = ($ledger.call.as_ref(), $ledger.account.total(), $balance.gpu);
        $name {
            $($own)*
            backend: $facts.backend,
            route_reason: $facts.route_reason.into(),
            image_count: $facts.image_count,
            block_count: $facts.block_count,
            fused: $ledger.fused.names().map(String::from).collect(),
            alloc_us: $balance.us[Alloc],
            staging_us: $balance.us[Staging],
            submit_us: $balance.us[Submit],
            wait_us: $balance.us[Wait],
            other_us: $balance.other_us,
            timing_error: $ledger.timing_error,
            label: call.and_then(|call| call.label.clone()),
            started: call.map(Call::started),
            thread: call.map(Call::thread),
            pixel_count: call.map(|call| call.pixel_count),
            failed_count: call.map(|call| call.failures.len() as u64),
            cpu_us: usage.map(|usage| whole_micros(usage.cpu_ns)),
            page_faults: usage.map(|usage| usage.page_faults),
            queue_us: call.and_then(|call| call.queued).map(|time| whole_micros(nanos(time))),
            gpu_busy_us: gpu.map(|gpu| gpu.busy_us),
            gpu_span_us: gpu.map(|gpu| gpu.span_us),
            gpu_upload_us: gpu.map(|gpu| gpu.upload_us),
            gpu_kernel_us: gpu.map(|gpu| gpu.kernel_us),
            gpu_download_us: gpu.map(|gpu| gpu.download_us),
            verdict: gpu.map(|gpu| gpu.verdict($balance.wall_us)),
            activities: $balance.activities,
            launches: device_time::launches(&$ledger.timeline),
            timeline: AttachedTimeline(Some(Arc::new($ledger.timeline))),
        }
    }};
}

impl Ledger {
    pub fn into_decode_report(mut self, facts: DecodeFacts) -> DecodeReport {
        let balance = self.close(facts.backend, DECODE_HOST, DECODE_BACKEND);
        let (Balance { us, host_us, wall_us, .. }, dispatches) = (&balance, self.dispatches);
        let total_us =
            us.sum_of(&[Parse, Plan, Flatten]) + us.sum_of(UPLOADS) + us.sum_of(DECODE_BACKEND);
        report_of!(
            self,
            balance,
            facts,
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
                payload_bytes: facts.payload_bytes,
                dispatch_count: dispatches.sum_of(DECODE_BACKEND),
                residency: facts.residency,
                wall_total_us: *wall_us,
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
                classic_us: host_us[Classic],
                classic_dispatch_count: dispatches[Classic],
                classic_tier1_us: Some(us[Classic]),
                read_us: facts.reads.map(|reads| reads.time.as_micros() as u64),
                read_count: facts.reads.map(|reads| reads.count),
                read_bytes: facts.reads.map(|reads| reads.bytes),
                classic_block_count: Some(facts.classic_block_count),
                ht_block_count: Some(facts.block_count - facts.classic_block_count),
                ht_refinement_dispatch_count: Some(self.shared_dispatches[HtRefine]),
                fused_dequant_dispatch_count: Some(self.shared_dispatches[Dequant]),
            }
        )
    }

    pub fn into_encode_report(mut self, facts: EncodeFacts) -> EncodeReport {
        let balance = self.close(facts.backend, ENCODE_HOST, ENCODE_BACKEND);
        let Balance { us, wall_us, gpu, .. } = &balance;
        report_of!(
            self,
            balance,
            facts,
            EncodeReport {
                deinterleave_us: us[Deinterleave],
                mct_us: us[Mct],
                dwt_us: us[Dwt],
                quantize_us: us[Quantize],
                ht_encode_us: us[HtEncode],
                packetize_us: us[Packetize],
                total_us: *wall_us,
                input_bytes: facts.input_bytes,
                codestream_bytes: facts.codestream_bytes,
                dispatch_count: self.dispatches.sum_of(ENCODE_BACKEND) + self.dispatches[Packetize],
                stage_sum_us: us.sum_of(ENCODE_BACKEND) + us[Packetize],
                h2d_us: gpu.map(|_| us.sum_of(UPLOADS)),
                d2h_us: gpu.map(|_| us.sum_of(DOWNLOADS)),
            }
        )
    }

    pub fn into_transcode_report(mut self, facts: TranscodeFacts) -> TranscodeReport {
        let balance = self.close(facts.backend, TRANSCODE_HOST, TRANSCODE_BACKEND);
        let Balance { us, wall_us, gpu, .. } = &balance;
        let stage_sum_us = us.sum_of(&[Parse, Packetize]) + us.sum_of(TRANSCODE_BACKEND);
        report_of!(
            self,
            balance,
            facts,
            TranscodeReport {
                parse_us: us[Parse],
                classic_tier1_us: us[Classic],
                ht_cleanup_us: us[HtCleanup],
                ht_refine_us: us[HtRefine],
                ht_encode_us: us[HtEncode],
                packetize_us: us[Packetize],
                total_us: stage_sum_us,
                wall_total_us: *wall_us,
                stage_sum_us,
                input_bytes: facts.input_bytes,
                codestream_bytes: facts.codestream_bytes,
                dispatch_count: self.dispatches.sum_of(TRANSCODE_BACKEND)
                    + self.dispatches[Packetize],
                h2d_us: gpu.map(|_| us.sum_of(UPLOADS)),
                d2h_us: gpu.map(|_| us.sum_of(DOWNLOADS)),
                classic_block_count: facts.classic_block_count,
                ht_block_count: facts.block_count - facts.classic_block_count,
            }
        )
    }
}
