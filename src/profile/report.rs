//! The typed reports. The order of their fields is the order of the row's keys, which scripts
//! depend on: a new key goes last.

use super::details::{RanOn, Residency};
use super::emit::{Direction, Operation, Stage};
use super::keys::report;

report! {
    /// Where the time of one decode, or one batch, went. The fields have the same names as the keys of
    /// the `j2k_profile` row.
    ///
    /// A GPU stage's time is device time. A CPU stage's time is its share of the wall time.
    /// `None` means not measured.
    DecodeReport
    row {
        /// Reading boxes, markers and packet headers.
        parse_us: u64,
        /// Choosing the blocks and wavelet steps that the request needs.
        plan_us: u64,
        /// Writing the job tables.
        flatten_us: u64,
        /// The sum of `table_upload_us`, `payload_upload_us` and `job_upload_us`.
        h2d_us: u64,
        /// The HT cleanup pass.
        ht_cleanup_us: u64,
        /// The SigProp and MagRef passes; 0 only when no block has them.
        ht_refine_us: u64,
        /// Dequantisation.
        dequant_us: u64,
        /// The inverse wavelet transform.
        idwt_us: u64,
        /// The inverse colour transform.
        mct_us: u64,
        /// Level shift, clamp and output layout.
        store_us: u64,
        /// The sum of the ten stages above.
        total_us: u64,
        /// Code-blocks in the plan.
        block_count: u64,
        /// The compressed bytes of those code-blocks.
        payload_bytes: u64,
        /// Kernel launches or CPU tasks of the ten stages.
        dispatch_count: u64,
        /// Where the pixels were made and left.
        residency: Residency,
        /// The call from start to end.
        wall_total_us: u64,
        /// The same as `total_us`.
        stage_sum_us: u64,
        /// Uploading constant tables, on first use.
        table_upload_us: u64,
        /// Uploading the compressed bytes, or the pixels of a CPU decode.
        payload_upload_us: u64,
        /// Uploading the job tables.
        job_upload_us: u64,
        /// Reading back the blocks' status.
        status_d2h_us: u64,
        /// Reading back the pixels.
        output_d2h_us: u64,
        /// Dispatches that begin with an HT pass.
        ht_dispatch_count: u64,
        /// Dispatches that begin with dequantisation.
        dequant_dispatch_count: u64,
        /// Dispatches that begin with the wavelet transform.
        idwt_dispatch_count: u64,
        /// Dispatches that begin with the colour transform.
        mct_dispatch_count: u64,
        /// Dispatches that only store.
        store_dispatch_count: u64,
        /// Images in the operation.
        image_count: u64,
        /// Stages that ran inside another stage's dispatch.
        fused: Vec<String>,
        /// Why this backend was chosen, in one word.
        route_reason: String,
        /// The time in which the GPU ran at least one kernel or copy.
        gpu_busy_us: Option<u64>,
        /// From the start of the GPU's first work to the end of its last.
        gpu_span_us: Option<u64>,
        /// Host time spent allocating.
        alloc_us: u64,
        /// Host time spent copying into and out of pinned memory.
        staging_us: u64,
        /// Host time spent submitting work to the GPU.
        submit_us: u64,
        /// Host time spent waiting for the GPU.
        wait_us: u64,
        /// Host time spent decoding Part 1 blocks.
        classic_us: u64,
        /// The rest of `wall_total_us`.
        other_us: u64,
        /// The dispatches that decoded Part 1 blocks.
        classic_dispatch_count: u64,
        /// The first fault in device timing, with its remedy. The GPU stages then hold only the
        /// launches that were timed, and the `gpu_*` fields and the verdict are `None`.
        timing_error: Option<String>,
    }
    later {
        /// Decoding Part 1 blocks, on any backend.
        classic_tier1_us: Option<u64>,
        /// The number of Part 1 code-blocks.
        classic_block_count: Option<u64>,
        /// The number of HT code-blocks.
        ht_block_count: Option<u64>,
        /// The HT dispatches that also refine.
        ht_refinement_dispatch_count: Option<u64>,
        /// The HT dispatches that also dequantise.
        fused_dequant_dispatch_count: Option<u64>,
        /// The time in which a read by range was under way. It is part of `parse_us` and `plan_us`.
        read_us: Option<u64>,
        /// The number of byte ranges that were read.
        read_count: Option<u64>,
        /// The total length of the ranges that were read.
        read_bytes: Option<u64>,
    }
    /// The backend that decoded.
    backend: RanOn,
}

report! {
    /// Where the time of one encode, or one batch, went. The fields have the same names as the keys of
    /// the `j2k_profile` row.
    ///
    /// A GPU stage's time is device time. A CPU stage's time is its share of the wall time.
    /// `None` means not measured.
    EncodeReport
    row {
        /// Splitting pixels into components, with the level shift.
        deinterleave_us: u64,
        /// The colour transform.
        mct_us: u64,
        /// The wavelet transform.
        dwt_us: u64,
        /// Quantisation.
        quantize_us: u64,
        /// HT block coding.
        ht_encode_us: u64,
        /// Writing packets and markers, on the host and the device together.
        packetize_us: u64,
        /// The call from start to end.
        total_us: u64,
        /// Bytes of pixels read.
        input_bytes: u64,
        /// Bytes of codestream written.
        codestream_bytes: u64,
        /// Code-blocks coded.
        block_count: u64,
        /// Kernel launches or CPU tasks of the six stages.
        dispatch_count: u64,
        /// The backend that encoded.
        backend: RanOn,
        /// The sum of the six stages.
        stage_sum_us: u64,
        /// All uploads.
        h2d_us: Option<u64>,
        /// All downloads.
        d2h_us: Option<u64>,
        /// Images in the operation.
        image_count: u64,
        /// Stages that ran inside another stage's dispatch.
        fused: Vec<String>,
        /// Why this backend was chosen, in one word.
        route_reason: String,
        /// The time in which the GPU ran at least one kernel or copy.
        gpu_busy_us: Option<u64>,
        /// From the start of the GPU's first work to the end of its last.
        gpu_span_us: Option<u64>,
        /// Host time spent allocating.
        alloc_us: u64,
        /// Host time spent copying into and out of pinned memory.
        staging_us: u64,
        /// Host time spent submitting work to the GPU.
        submit_us: u64,
        /// Host time spent waiting for the GPU.
        wait_us: u64,
        /// The rest of `total_us`.
        other_us: u64,
        /// The first fault in device timing, with its remedy. The GPU stages then hold only the
        /// launches that were timed, and the copy times, `gpu_*` fields and verdict are `None`.
        timing_error: Option<String>,
    }
    later {}
}

report! {
    /// Where the time of one transcode went. The fields have the same names as the keys of the
    /// `j2k_profile` row.
    ///
    /// A GPU stage's time is device time. A CPU stage's time is its share of the wall time.
    /// `None` means not measured.
    TranscodeReport
    row {
        /// Reading markers and packet headers.
        parse_us: u64,
        /// Decoding the input's Part 1 blocks.
        classic_tier1_us: u64,
        /// The cleanup pass of the input's HT blocks.
        ht_cleanup_us: u64,
        /// The SigProp and MagRef passes of the input's HT blocks.
        ht_refine_us: u64,
        /// Coding the output's blocks.
        ht_encode_us: u64,
        /// Writing packets and markers.
        packetize_us: u64,
        /// The sum of the six stages above.
        total_us: u64,
        /// The call from start to end.
        wall_total_us: u64,
        /// The same as `total_us`.
        stage_sum_us: u64,
        /// The length of the input file.
        input_bytes: u64,
        /// The length of the output file.
        codestream_bytes: u64,
        /// The number of code-blocks in the input.
        block_count: u64,
        /// Kernel launches or CPU tasks of the six stages.
        dispatch_count: u64,
        /// The backend that transcoded.
        backend: RanOn,
        /// All uploads.
        h2d_us: Option<u64>,
        /// All downloads.
        d2h_us: Option<u64>,
        /// Codestreams in the operation: one for each frame.
        image_count: u64,
        /// Stages that ran inside another stage's dispatch.
        fused: Vec<String>,
        /// Why this backend was chosen, in one word.
        route_reason: String,
        /// The time in which the GPU ran at least one kernel or copy.
        gpu_busy_us: Option<u64>,
        /// From the start of the GPU's first work to the end of its last.
        gpu_span_us: Option<u64>,
        /// Host time spent allocating.
        alloc_us: u64,
        /// Host time spent copying into and out of pinned memory.
        staging_us: u64,
        /// Host time spent submitting work to the GPU.
        submit_us: u64,
        /// Host time spent waiting for the GPU.
        wait_us: u64,
        /// The rest of `wall_total_us`, such as copying boxes and DICOM elements.
        other_us: u64,
        /// The first fault in device timing, with its remedy.
        timing_error: Option<String>,
    }
    later {
        /// The number of Part 1 code-blocks in the input.
        classic_block_count: u64,
        /// The number of HT code-blocks in the input.
        ht_block_count: u64,
    }
}

impl DecodeReport {
    pub(super) fn with_operation<T>(&self, path: &str, view: impl FnOnce(Operation) -> T) -> T {
        let stages = [
            Stage::new("parse", self.parse_us),
            Stage::new("plan", self.plan_us),
            Stage::new("flatten", self.flatten_us),
            Stage::new("h2d", self.h2d_us),
            Stage::new("ht_cleanup", self.ht_cleanup_us),
            Stage::within_previous("ht_refine", self.ht_refine_us),
            Stage::new("dequant", self.dequant_us),
            Stage::new("idwt", self.idwt_us),
            Stage::new("mct", self.mct_us),
            Stage::new("store", self.store_us),
        ];
        let (up_to_h2d, after_h2d) = stages.split_at(4);
        let classic = (self.classic_block_count > Some(0))
            .then(|| Stage::new("classic_tier1", self.classic_tier1_us.unwrap_or(0)));
        let operation = Operation {
            direction: Direction::Decode,
            backend: self.backend,
            path,
            keys: self.keys(),
            wall_us: self.wall_total_us,
            stages: &[up_to_h2d, classic.as_slice(), after_h2d].concat(),
            timeline: self.timeline.0.as_deref(),
        };
        view(operation.with_sum_of(&stages, &["total_us", "stage_sum_us"]))
    }
}

impl EncodeReport {
    pub(super) fn with_operation<T>(&self, path: &str, view: impl FnOnce(Operation) -> T) -> T {
        let stages = [
            Stage::new("deinterleave", self.deinterleave_us),
            Stage::new("mct", self.mct_us),
            Stage::new("dwt", self.dwt_us),
            Stage::new("quantize", self.quantize_us),
            Stage::new("ht_encode", self.ht_encode_us),
            Stage::new("packetize", self.packetize_us),
        ];
        let operation = Operation {
            direction: Direction::Encode,
            backend: self.backend,
            path,
            keys: self.keys(),
            wall_us: self.total_us,
            stages: &stages,
            timeline: self.timeline.0.as_deref(),
        };
        view(operation.with_sum_of(&stages, &["stage_sum_us"]))
    }
}

impl TranscodeReport {
    pub(super) fn with_operation<T>(&self, path: &str, view: impl FnOnce(Operation) -> T) -> T {
        let stages = [
            Stage::new("parse", self.parse_us),
            Stage::new("classic_tier1", self.classic_tier1_us),
            Stage::new("ht_cleanup", self.ht_cleanup_us),
            Stage::within_previous("ht_refine", self.ht_refine_us),
            Stage::new("ht_encode", self.ht_encode_us),
            Stage::new("packetize", self.packetize_us),
        ];
        let operation = Operation {
            direction: Direction::Transcode,
            backend: self.backend,
            path,
            keys: self.keys(),
            wall_us: self.wall_total_us,
            stages: &stages,
            timeline: self.timeline.0.as_deref(),
        };
        view(operation.with_sum_of(&stages, &["total_us", "stage_sum_us"]))
    }
}
