//! Gathers any number of the profiler's lines into a report, in bounded memory.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::coverage::Coverage;
use super::format::{
    Call, FORMAT, Failures, Group, LabelCost, Origin, Program, Report, VERSION, stage_of,
};
use super::labels::Labels;
use super::line::{Key, KeyId, Keys, Kind, Line};
use super::suspects::{PAGE_FAULT_US, suspects};
use super::tally::Tally;
use crate::document::figures::counted;
use crate::document::sketch::Sketch;

const MOST_GROUPS: usize = 32;
/// One histogram takes at most 128 kB.
const MOST_HISTOGRAMS: usize = 400;
const SLOWEST_CALLS: usize = 5;
const MOST_FAILURE_KINDS: usize = 32;
const LABELS_OF_FAILURES: usize = 5;

const OVERCOUNTED: &str = "j2k-cuda counts a fused kernel as cleanup and again as refinement, and \
    its rows may have no wall time";
const NOT_UTC: &str = "some calls are not placed in time: their `started` is not RFC 3339 in UTC";
const PLAN_ROWS: &str =
    "j2k-cuda's rows with path=plan were set aside: its decode rows repeat them";

#[derive(Default)]
pub struct Digest {
    keys: Keys,
    numbers: Vec<(KeyId, u64)>,
    totals: Totals,
}

#[derive(Default)]
struct Totals {
    /// Each group's tally, after a flag that says whether the group is of job lines.
    tallies: Vec<(bool, Tally)>,
    histograms: Histograms,
    coverage: Coverage,
    sketch: Sketch,
    labels: Labels,
    slowest: Vec<Call>,
    failures: Vec<Failures>,
    lines: u64,
    damaged: u64,
    ungrouped: u64,
    notes: BTreeSet<&'static str>,
}

/// How many more histograms may be made.
struct Histograms(usize);

impl Default for Histograms {
    fn default() -> Self {
        Self(MOST_HISTOGRAMS)
    }
}

impl Digest {
    /// `text` starts with `j2k_profile`.
    pub fn add_line(&mut self, text: &[u8]) {
        self.add(text, Origin::Rows, None);
    }

    /// Like [`add_line`](Self::add_line), for a line that may have been built from a trace or a saved
    /// profile. `start_us` stands in for a missing `started` key.
    pub fn add(&mut self, text: &[u8], origin: Origin, start_us: Option<u64>) {
        let Some(line) = self.keys.parse(text, &mut self.numbers) else { return };
        let totals = &mut self.totals;
        totals.lines += 1;
        match line.kind {
            Kind::Failure => totals.add_failure(&line),
            Kind::Step => {
                if let Some(start_us) = line.started_us().or(start_us) {
                    draw(&mut totals.sketch, &line, start_us);
                }
            }
            // Such a line only says that a trace could not be written.
            _ if line.text(Key::op).ends_with(b"_trace") => {}
            _ if line.text(Key::path) == b"plan" => drop(totals.notes.insert(PLAN_ROWS)),
            _ if origin == Origin::Rows && is_damaged(&line) => totals.damaged += 1,
            Kind::Summary => {
                if let Some(group) = totals.group(&line, Origin::Summaries) {
                    totals.tallies[group].1.add_summary(&line, &mut self.keys);
                }
            }
            Kind::Row | Kind::Job => {
                let Some(group) = totals.group(&line, origin) else { return };
                totals.tallies[group].1.add_row(&line, &self.keys, &mut totals.histograms.0);
                if line.kind == Kind::Row {
                    totals.add_call(&line, group, line.started_us().or(start_us), &self.keys);
                }
            }
        }
    }

    pub fn note(&mut self, warning: &'static str) {
        self.totals.notes.insert(warning);
    }

    /// How many of the profiler's lines there have been.
    pub fn lines(&self) -> u64 {
        self.totals.lines
    }

    pub fn finish(self, title: String, program: Option<Program>) -> Report {
        let Totals { tallies, coverage, sketch, labels, slowest, mut failures, .. } = self.totals;
        let mut warnings = Vec::from_iter(self.totals.notes.into_iter().map(String::from));
        let left_out = [
            (self.totals.damaged, "cut or mixed with other text"),
            (self.totals.ungrouped, "of yet another op and path, after the first 32"),
        ];
        for (count, why) in left_out.into_iter().filter(|(count, _)| *count > 0) {
            warnings.push(format!("left out {}: {why}", counted(count, "line")));
        }
        let mut places = Vec::from_iter(tallies.iter().map(|it| (0, it.1.median_work_per_pixel())));
        let finished =
            tallies.into_iter().map(|(is_job, tally)| (is_job, tally.finish(&self.keys)));
        let mut finished = Vec::from_iter(finished.enumerate());
        finished.sort_by_key(|(_, (_, group))| Reverse(group.wall().sum));
        let [mut jobs, mut groups]: [Vec<Group>; 2] = Default::default();
        for (first_seen, (is_job, group)) in finished {
            places[first_seen].0 = groups.len();
            if is_job { jobs.push(group) } else { groups.push(group) }
        }
        failures.sort_by_key(|failures| Reverse(failures.count));
        let clock = coverage.finish();
        let origin_us =
            program.as_ref().map(|it| it.started_us).or(sketch.start_ns().map(|it| it / 1000));
        let mut report = Report {
            format: FORMAT.into(),
            version: VERSION,
            htscope: env!("CARGO_PKG_VERSION").into(),
            title,
            program,
            clock,
            jobs,
            groups,
            slowest,
            files: labels.finish(&places),
            failures,
            suspects: Vec::new(),
            timeline: sketch.into_slices(origin_us.unwrap_or(0).saturating_mul(1000)),
            warnings,
        };
        report.suspects = suspects(&report);
        report
    }
}

fn wall_us(line: &Line) -> Option<u64> {
    [Key::wall_total_us, Key::total_us, Key::elapsed_us].into_iter().find_map(|it| line.number(it))
}

fn draw(sketch: &mut Sketch, line: &Line, start_us: u64) {
    let [lane, name] = [Key::thread, Key::path].map(|key| String::from_utf8_lossy(line.text(key)));
    let [start_ns, length_ns] =
        [start_us, wall_us(line).unwrap_or(0)].map(|it| it.saturating_mul(1000));
    sketch.add(&lane, &name, &line.label(), start_ns, length_ns);
}

/// Whether a key is missing that every whole line of its kind has.
fn is_damaged(line: &Line) -> bool {
    let lacks = |key| line.number(key).is_none();
    match line.kind {
        Kind::Summary => lacks(Key::count),
        Kind::Job => lacks(Key::other_us),
        _ if line.text(Key::op).starts_with(b"cpu_htj2k") || !lacks(Key::image_count) => {
            lacks(Key::other_us)
        }
        _ if line.text(Key::op) == b"cuda_htj2k" => lacks(Key::dispatch_count),
        _ => wall_us(line).is_none(),
    }
}

/// An estimate of the call's time per pixel once warm, in microseconds. On the CPU it is processor time,
/// which other programs do not lengthen.
fn work_per_pixel(line: &Line, wall_us: u64) -> Option<f64> {
    let number = |key| line.number(key).unwrap_or(0) as f64;
    let work = match line.number(Key::cpu_us).filter(|_| line.text(Key::op).starts_with(b"cpu")) {
        Some(cpu_us) => {
            (cpu_us as f64 - PAGE_FAULT_US * number(Key::page_faults)).max(cpu_us as f64 / 4.0)
        }
        None => wall_us as f64 - number(Key::alloc_us),
    };
    (number(Key::pixel_count) > 0.0).then(|| work.max(0.0) / number(Key::pixel_count))
}

impl Totals {
    fn group(&mut self, line: &Line, origin: Origin) -> Option<usize> {
        const NAMES: [Key; 3] = [Key::codec, Key::op, Key::path];
        let (is_job, names) = (line.kind == Kind::Job, NAMES.map(|key| line.text(key)));
        let names = names.map(String::from_utf8_lossy);
        let known = self.tallies.iter().position(|(of_jobs, Tally { group, .. })| {
            (*of_jobs, group.origin) == (is_job, origin)
                && [&*group.codec, &group.op, &group.path] == [&*names[0], &names[1], &names[2]]
        });
        if known.is_none() {
            if self.tallies.len() == MOST_GROUPS {
                self.ungrouped += 1;
                return None;
            }
            self.tallies.push((is_job, Tally::new(names.map(String::from), origin)));
        }
        known.or(Some(self.tallies.len() - 1))
    }

    fn add_call(&mut self, line: &Line, group: usize, start_us: Option<u64>, keys: &Keys) {
        let (wall_us, label) = (wall_us(line).unwrap_or(0), line.label());
        let (work, tally) = (work_per_pixel(line, wall_us), &mut self.tallies[group].1);
        let images = line.number(Key::image_count).unwrap_or(1);
        tally.add_timing(wall_us, start_us, work);
        if tally.group.origin == Origin::Rows
            && tally.group.op == "cuda_htj2k"
            && line.number(Key::image_count).is_none()
        {
            self.notes.insert(OVERCOUNTED);
        }
        if start_us.is_none() && !line.text(Key::started).is_empty() {
            self.notes.insert(NOT_UTC);
        }
        if !label.is_empty() {
            if tally.group.example.is_empty() {
                tally.group.example = label.to_string();
            }
            let pixels = line.number(Key::pixel_count).unwrap_or(0);
            let call = LabelCost { group, calls: 1, images, pixels, wall_us, ..Default::default() };
            self.labels.add(&label, call, work);
        }
        if let Some(start_us) = start_us {
            // The time that a caller queues for the codec also counts as time in htscope.
            let queue_us = line.number(Key::queue_us).unwrap_or(0).min(start_us);
            let thread = line.text(Key::thread);
            self.coverage.add(thread, start_us - queue_us, wall_us.saturating_add(queue_us));
            draw(&mut self.sketch, line, start_us);
        }
        let place = self.slowest.partition_point(|call| call.wall_us >= wall_us);
        if place < SLOWEST_CALLS {
            let stages =
                line.numbers.iter().filter_map(|&(id, us)| Some((us, stage_of(keys.name(id))?)));
            let longest = stages.filter(|(_, name)| *name != "wait").max();
            let [op, path, started, thread] =
                [Key::op, Key::path, Key::started, Key::thread].map(|key| line.word(key));
            let (label, longest_stage) = (label.into(), longest.unwrap_or_default().1.into());
            let call = Call { wall_us, op, path, label, started, thread, images, longest_stage };
            self.slowest.insert(place, call);
            self.slowest.truncate(SLOWEST_CALLS);
        }
    }

    fn add_failure(&mut self, line: &Line) {
        let mut kind = line.word(Key::kind);
        if self.failures.len() >= MOST_FAILURE_KINDS
            && self.failures.iter().all(|it| it.kind != kind)
        {
            kind = "others".into();
        }
        let place = self.failures.iter().position(|it| it.kind == kind).unwrap_or_else(|| {
            self.failures.push(Failures { kind, count: 0, labels: Vec::new() });
            self.failures.len() - 1
        });
        let (Failures { count, labels, .. }, label) =
            (&mut self.failures[place], line.label().into());
        *count += 1;
        if labels.len() < LABELS_OF_FAILURES
            && !labels.contains(&label)
            && !String::is_empty(&label)
        {
            labels.push(label);
        }
    }
}
