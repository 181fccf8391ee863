//! Counters and histograms of all operations, in a file for Prometheus.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use prometheus::{CounterVec, HistogramOpts, HistogramVec, Opts, Registry, TextEncoder};

use super::emit::Operation;
use super::keys::Value;
use super::per_process::PerProcess;
use super::switches::SWITCHES;
use super::{own_file, row, upkeep};

const BUCKET_SECONDS: [f64; 17] = [
    0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5,
    5.0, 10.0, 60.0,
];
/// The keys of a row that are counted, each with its metric's name and help.
const COUNTED: [(&str, &str, &str); 7] = [
    ("image_count", "images_total", "Images that succeeded."),
    ("pixel_count", "pixels_total", "Pixels of the images that succeeded."),
    ("payload_bytes", "payload_bytes_total", "Compressed bytes that were decoded."),
    ("codestream_bytes", "codestream_bytes_total", "Compressed bytes that were written."),
    ("page_faults", "page_faults_total", "Page faults of the threads that worked for the calls."),
    ("cpu_us", "cpu_seconds_total", "Processor time of the threads that worked for the calls."),
    ("gpu_busy_us", "gpu_busy_seconds_total", "Time in which a GPU worked for the calls."),
];
/// The keys of times that are not on the stage track, but count as stages here.
const OTHER_STAGES: [&str; 8] = [
    "alloc_us",
    "staging_us",
    "submit_us",
    "wait_us",
    "other_us",
    "status_d2h_us",
    "output_d2h_us",
    "d2h_us",
];

/// `None` until there is something to count.
static METRICS: PerProcess<Option<Metrics>> = PerProcess::new();

struct Metrics {
    registry: Registry,
    counted: Vec<CounterVec>,
    stages: CounterVec,
    failures: CounterVec,
    calls: HistogramVec,
    queues: HistogramVec,
    is_written: bool,
}

impl Metrics {
    fn new() -> prometheus::Result<Self> {
        let registry = Registry::new_custom(Some("htscope".into()), None)?;
        let counter = |name: &str, help: &str, own_label: Option<&str>| {
            let labels = Vec::from_iter(["op", "path"].into_iter().chain(own_label));
            let counter = CounterVec::new(Opts::new(name, help), &labels)?;
            registry.register(Box::new(counter.clone())).map(|()| counter)
        };
        let histogram = |name: &str, help: &str| {
            let options = HistogramOpts::new(name, help).buckets(BUCKET_SECONDS.into());
            let histogram = HistogramVec::new(options, &["op", "path"])?;
            registry.register(Box::new(histogram.clone())).map(|()| histogram)
        };
        Ok(Self {
            counted: COUNTED
                .iter()
                .map(|(_, name, help)| counter(name, help, None))
                .collect::<Result<_, _>>()?,
            stages: counter("stage_seconds_total", "Time by stage.", Some("stage"))?,
            failures: counter("failures_total", "Images that failed.", Some("kind"))?,
            calls: histogram("call_seconds", "Wall time of the calls.")?,
            queues: histogram("queue_seconds", "Waits for a shared codec before the calls.")?,
            is_written: false,
            registry,
        })
    }
}

fn update(change: impl FnOnce(&Metrics)) {
    if SWITCHES.metrics.is_none() {
        return;
    }
    let mut metrics = METRICS.lock();
    let metrics = metrics.get_or_insert_with(|| {
        upkeep::start();
        Metrics::new().expect("the metrics' names are valid and distinct")
    });
    metrics.is_written = false;
    change(metrics);
}

pub(super) fn add(operation: &Operation) {
    update(|metrics| {
        let (op, path) = (operation.op(), &*row::word(operation.path));
        let seconds = |us: u64| us as f64 / 1e6;
        let add_stage =
            |name, us| metrics.stages.with_label_values(&[op, path, name]).inc_by(seconds(us));
        metrics.calls.with_label_values(&[op, path]).observe(seconds(operation.wall_us));
        operation.stages.iter().for_each(|stage| add_stage(stage.name, stage.us));
        for &(key, ref value) in &operation.keys {
            let &Value::Integer(value) = value else { continue };
            if let Some(place) = COUNTED.iter().position(|counted| counted.0 == key) {
                let amount = if key.ends_with("_us") { seconds(value) } else { value as f64 };
                metrics.counted[place].with_label_values(&[op, path]).inc_by(amount);
            } else if OTHER_STAGES.contains(&key) {
                add_stage(key.trim_end_matches("_us"), value);
            } else if key == "queue_us" {
                metrics.queues.with_label_values(&[op, path]).observe(seconds(value));
            }
        }
    });
}

pub(super) fn add_failure(op: &str, path: &str, kind: &str) {
    update(|metrics| metrics.failures.with_label_values(&[op, &row::word(path), kind]).inc());
}

/// Brings the file up to date. A failure is reported only once, and the next call tries again.
pub(super) fn write() {
    static OUTPUT: PerProcess<(Option<MetricsFile>, bool)> = PerProcess::new();
    let Some(pattern) = &SWITCHES.metrics else { return };
    let (file, has_warned) = &mut *OUTPUT.lock();
    let registry = match &mut *METRICS.lock() {
        Some(metrics) if !metrics.is_written => {
            metrics.is_written = true;
            metrics.registry.clone()
        }
        _ => return,
    };
    let outcome = match file {
        Some(file) => file.replace(&registry),
        None => MetricsFile::claim(pattern).and_then(|new| file.insert(new).replace(&registry)),
    };
    if let Err(error) = outcome {
        METRICS.lock().iter_mut().for_each(|metrics| metrics.is_written = false);
        if !std::mem::replace(has_warned, true) {
            row::print(format!(
                "htscope: warning: cannot write the metrics to {pattern:?}: {error}; \
                 give HTSCOPE_METRICS a file in a folder that can be written"
            ));
        }
    }
}

struct MetricsFile {
    path: PathBuf,
    /// Whether other processes write metrics files too. If so, our series get a `pid` label to tell
    /// them apart.
    is_one_of_several: bool,
    /// The last two versions of the file, whose locks keep other processes out. Another process may
    /// have opened the file just before it was replaced, so the previous version stays locked too.
    last_versions: [Option<File>; 2],
}

impl MetricsFile {
    fn claim(pattern: &Path) -> io::Result<Self> {
        let (path, file) = own_file::claim(pattern)?;
        let is_one_of_several = path != pattern;
        Ok(Self {
            path: path.canonicalize()?,
            is_one_of_several,
            last_versions: [Some(file), None],
        })
    }

    fn replace(&mut self, registry: &Registry) -> io::Result<()> {
        let (pid, mut families) = (std::process::id().to_string(), registry.gather());
        if self.is_one_of_several {
            let mut own = prometheus::proto::LabelPair::default();
            own.set_name("pid".into());
            own.set_value(pid.clone());
            for metric in families.iter_mut().flat_map(|family| family.mut_metric()) {
                let labels = [metric.take_label(), vec![own.clone()]].concat();
                metric.set_label(labels);
            }
        }
        let text = TextEncoder::new().encode_to_string(&families).map_err(io::Error::other)?;
        let temporary = own_file::with_suffix(&self.path, format_args!(".{pid}.part"));
        // A process that was killed may have left this temporary file behind.
        let _ = fs::remove_file(&temporary);
        let mut file = File::create_new(&temporary)?;
        // A file system without locks can still hold the metrics.
        let _ = file.try_lock();
        file.write_all(text.as_bytes())
            .and_then(|()| fs::rename(&temporary, &self.path))
            .inspect_err(|_| _ = fs::remove_file(&temporary))?;
        self.last_versions = [Some(file), self.last_versions[0].take()];
        Ok(())
    }
}
