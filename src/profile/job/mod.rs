//! The profile of a whole job: the time around the codec's calls, as well as in them.

mod report;
mod shares;

use std::cell::RefCell;
use std::marker::PhantomData;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

pub use self::report::JobReport;
use self::shares::Shares;
use super::label::Label;
use super::switches::{Lines, SWITCHES};
use super::system::{self, Usage};
use super::timeline::{self, HostThread};
use super::{recording, row, trace};

/// Slices go into the trace after each call of a codec, or when this many have accumulated.
const MOST_KEPT_SLICES: usize = 1 << 14;

/// What a thread of a job is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum JobStage {
    /// Setting up, and closing down. The library counts the start of a GPU here automatically.
    Start,
    /// Reading an input.
    Read,
    /// Turning an input into pixels. It counts in `convert_us`.
    Unpack,
    /// A call of a codec. The library counts its calls here automatically.
    Codec,
    /// Converting a result to the form that is wanted.
    Convert,
    /// Writing an output.
    Write,
    /// Waiting, or anything else.
    Other,
}

/// Times a job that reads, codes and writes many images, on any number of threads.
///
/// Clones refer to the same job. The default value records nothing, and neither does a job that was
/// started without profiling.
///
/// ```
/// use htscope::{Decoder, DecoderOptions, JobProfile, JobStage};
///
/// let job = JobProfile::start(true);
/// let _at_work = job.enter(JobStage::Other, None);
/// let file = job.during(JobStage::Read, || std::fs::read("testdata/rgb8-lossless.j2c"))?;
/// Decoder::new(DecoderOptions::default())?.decode(&file)?;
/// assert!(job.finish("thumbnails").is_some_and(|report| report.codec_us > 0));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Default)]
pub struct JobProfile(Option<Arc<Job>>);

/// Keeps its thread in a stage until it is dropped. The thread's previous stage then resumes.
#[must_use]
pub struct JobSpan {
    /// `None` if nothing is recorded. Otherwise the stage that the thread was in, if any.
    interrupted: Option<Option<Stint>>,
    stays_on_its_thread: PhantomData<*const ()>,
}

struct Job {
    /// Keeps the trace's clock from starting later than the job.
    _origin: Arc<Instant>,
    start: Instant,
    caller: HostThread,
    usage_before: Option<Usage>,
    /// `None` once the job has finished.
    books: Mutex<Option<Books>>,
}

struct Books {
    shares: Shares,
    slices: Vec<JobSlice>,
    /// Holds the counts of files and bytes so far.
    report: JobReport,
}

/// One thread's stay in a stage.
struct Stint {
    job: Arc<Job>,
    stage: JobStage,
    label: Option<Label>,
    since: Instant,
}

pub(super) struct JobSlice {
    pub name: &'static str,
    pub label: Option<Label>,
    pub thread: HostThread,
    pub start: Instant,
    pub end: Instant,
}

thread_local! {
    static STINT: RefCell<Option<Stint>> = const { RefCell::new(None) };
}

impl JobProfile {
    /// Starts the wall clock, if the job is `wanted` or the [profile is on](crate::profile_is_on).
    pub fn start(wanted: bool) -> Self {
        Self::new(wanted, system::process_usage)
    }

    /// Starts the profile of a job that is the whole work of its process, if the
    /// [profile is on](crate::profile_is_on). The job's processor time and page faults include those of
    /// loading the program.
    pub fn start_for_process() -> Self {
        Self::new(false, || Some(Usage::default()))
    }

    fn new(wanted: bool, usage_before: fn() -> Option<Usage>) -> Self {
        Self((wanted || super::profile_is_on()).then(|| {
            let (origin, start) = timeline::origin_and_now();
            let (shares, slices, report) = (Shares::new(start), Vec::new(), JobReport::default());
            Arc::new(Job {
                _origin: origin,
                start,
                caller: HostThread::current(),
                usage_before: usage_before(),
                books: Mutex::new(Some(Books { shares, slices, report })),
            })
        }))
    }

    /// The job whose stage this thread is currently in. Outside any job, the result records nothing.
    pub fn current() -> Self {
        let job = STINT.try_with(|stint| stint.borrow().as_ref().map(|stint| stint.job.clone()));
        Self(job.ok().flatten())
    }

    /// Puts this thread into a stage. The trace shows the label.
    pub fn enter(&self, stage: JobStage, label: Option<&Label>) -> JobSpan {
        let interrupted = self.0.clone().filter(|job| !is_in(job, stage, label)).map(|job| {
            switch_to(Some(Stint { since: job.start, job, stage, label: label.cloned() }))
        });
        JobSpan { interrupted, stays_on_its_thread: PhantomData }
    }

    /// Does `work` in a stage.
    pub fn during<T>(&self, stage: JobStage, work: impl FnOnce() -> T) -> T {
        let _span = self.enter(stage, None);
        work()
    }

    /// Adds to `file_count` and `failed_count`.
    pub fn count_files(&self, files: u64, failed_images: u64) {
        self.with_books(|Books { report, .. }| {
            report.file_count += files;
            report.failed_count += failed_images;
        });
    }

    /// Adds to `bytes_read` and `bytes_written`.
    pub fn count_bytes(&self, read: u64, written: u64) {
        self.with_books(|Books { report, .. }| {
            report.bytes_read += read;
            report.bytes_written += written;
        });
    }

    /// Stops the clock, and sends the job's line and trace slices to the enabled profile outputs, under
    /// the name `path`. Returns `None` if nothing was recorded, or if the job has already finished.
    pub fn finish(&self, path: &str) -> Option<JobReport> {
        let job = self.0.as_ref()?;
        let Books { shares, slices, mut report } = job.books().take()?;
        let end = Instant::now();
        report.set_times(end - job.start, shares.settle(end));
        let usage = system::process_usage().zip(job.usage_before).map(|(now, then)| now - then);
        report.set_usage(usage, system::peak_resident_bytes());
        let keys = report.keys();
        trace::append_job_slices(&slices);
        trace::append_job(path, &job.caller, job.start..end, &keys);
        let line = || row::line("j2k_profile_job", None, path, &keys);
        recording::add(line);
        if SWITCHES.lines != Lines::Off {
            row::print(line());
        }
        Some(report)
    }

    fn with_books(&self, change: impl FnOnce(&mut Books)) {
        if let Some(job) = &self.0
            && let Some(books) = &mut *job.books()
        {
            change(books);
        }
    }
}

impl Job {
    fn books(&self) -> MutexGuard<'_, Option<Books>> {
        self.books.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Whether this thread is already in the stage, so that entering it again would only split its slice.
fn is_in(job: &Arc<Job>, stage: JobStage, label: Option<&Label>) -> bool {
    let is_same = |stint: &Stint| {
        let has_label = label.is_none() || label == stint.label.as_ref();
        Arc::ptr_eq(&stint.job, job) && stint.stage == stage && has_label
    };
    STINT.try_with(|stint| stint.borrow().as_ref().is_some_and(is_same)).unwrap_or(false)
}

/// Ends this thread's stint and begins another. Returns the one that has ended.
fn switch_to(mut next: Option<Stint>) -> Option<Stint> {
    let switch = |current: &RefCell<Option<Stint>>| {
        let (last, now) = (current.take(), Instant::now());
        if let Some(next) = &mut next {
            next.begin(now);
        }
        if let Some(last) = &last {
            last.end(now);
        }
        current.replace(next);
        last
    };
    // A thread that is ending records nothing.
    STINT.try_with(switch).ok().flatten()
}

impl Stint {
    fn begin(&mut self, now: Instant) {
        self.since = now;
        if let Some(books) = &mut *self.job.books() {
            books.shares.enter(self.stage, now);
        }
    }

    fn end(&self, now: Instant) {
        // Codec calls need no step line, since they have rows of their own.
        if !matches!(self.stage, JobStage::Codec | JobStage::Other) {
            recording::add_step(self.stage.name(), self.label.as_ref(), now - self.since);
        }
        let mut guard = self.job.books();
        let Some(Books { shares, slices, .. }) = &mut *guard else { return };
        shares.leave(self.stage, now);
        if self.stage != JobStage::Other && is_traced(now - self.since) {
            let (name, label, thread) =
                (self.stage.name(), self.label.clone(), HostThread::current());
            slices.push(JobSlice { name, label, thread, start: self.since, end: now });
        }
        if self.stage == JobStage::Codec && trace::is_open() || slices.len() >= MOST_KEPT_SLICES {
            let slices = std::mem::take(slices);
            drop(guard);
            trace::append_job_slices(&slices);
        }
    }
}

fn is_traced(duration: Duration) -> bool {
    SWITCHES.trace.is_some() && SWITCHES.is_slow_enough(duration)
}

impl JobStage {
    fn name(self) -> &'static str {
        match self {
            Self::Start => "start",
            Self::Read => "read",
            Self::Codec => "codec",
            Self::Unpack | Self::Convert => "convert",
            Self::Write => "write",
            Self::Other => "other",
        }
    }
}

impl JobSpan {
    /// Enters a stage of the calling thread's job, if it has one. The library uses this for the stages
    /// that it counts automatically.
    pub(crate) fn in_current_job(stage: JobStage) -> Self {
        JobProfile::current().enter(stage, None)
    }
}

impl Drop for JobSpan {
    fn drop(&mut self) {
        if let Some(interrupted) = self.interrupted.take() {
            switch_to(interrupted);
        }
    }
}

impl std::fmt::Debug for JobProfile {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_struct("JobProfile").field("is_on", &self.0.is_some()).finish()
    }
}

impl std::fmt::Debug for JobSpan {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_struct("JobSpan").finish_non_exhaustive()
    }
}
