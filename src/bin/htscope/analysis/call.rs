//! A common view of the decode, encode and transcode reports.

use htscope::{ActivityTime, DecodeReport, EncodeReport, Label, Launch, RanOn, TranscodeReport};

use crate::document::sketch::Slice;

#[derive(Clone)]
pub enum Report {
    Decode(DecodeReport),
    Encode(EncodeReport),
    Transcode(TranscodeReport),
}

pub struct Call<'a> {
    pub on_gpu: bool,
    pub route_reason: &'a str,
    pub label: &'a Option<Label>,
    pub images: u64,
    pub blocks: u64,
    pub coded_bytes: u64,
    pub page_faults: u64,
    pub cpu_us: Option<u64>,
    pub fused: &'a [String],
    pub timing_error: &'a Option<String>,
    pub activities: &'a [ActivityTime],
    pub launches: &'a [Launch],
}

macro_rules! any_kind {
    ($report:expr, $name:ident => $value:expr) => {
        match $report {
            Report::Decode($name) => $value,
            Report::Encode($name) => $value,
            Report::Transcode($name) => $value,
        }
    };
}

impl Report {
    pub fn verb(&self) -> &'static str {
        match self {
            Self::Decode(_) => "decode",
            Self::Encode(_) => "encode",
            Self::Transcode(_) => "transcode",
        }
    }

    pub fn call(&self) -> Call<'_> {
        let coded_bytes = match self {
            Self::Decode(report) => report.payload_bytes,
            Self::Encode(report) => report.codestream_bytes,
            Self::Transcode(report) => report.codestream_bytes,
        };
        any_kind!(self, report => Call {
            on_gpu: report.backend != RanOn::Cpu,
            route_reason: &report.route_reason,
            label: &report.label,
            images: report.image_count,
            blocks: report.block_count,
            coded_bytes,
            page_faults: report.page_faults.unwrap_or(0),
            cpu_us: report.cpu_us,
            fused: &report.fused,
            timing_error: &report.timing_error,
            activities: &report.activities,
            launches: &report.launches,
        })
    }

    /// What each thread and stream did, from the start of the call.
    pub fn timeline(&self) -> Vec<Slice> {
        let slice = |lane, name, start_ns, duration_ns| Slice {
            lane,
            name,
            start_ns,
            duration_ns,
            label: String::new(),
            merged: None,
        };
        let host = any_kind!(self, report => report.host_slices()).into_iter().map(|it| {
            let lane = match it.thread {
                0 => "caller".into(),
                worker => format!("worker {worker}"),
            };
            slice(lane, it.name, it.start_ns, it.duration_ns)
        });
        let device = self.call().launches.iter().map(|it| {
            slice(
                format!("GPU stream {}", it.stream),
                it.stage.to_string(),
                it.start_ns,
                it.duration_ns,
            )
        });
        host.chain(device).collect()
    }

    pub fn trace(&self) -> serde_json::Value {
        let json = any_kind!(self, report => report.chrome_trace());
        serde_json::from_str(&json).expect("a trace is JSON")
    }
}
