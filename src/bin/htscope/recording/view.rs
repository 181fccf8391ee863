//! A report's figures in words.

use super::format::{Clock, Figures, Group, Origin, Report, total};
use crate::analysis::format::Suspect;
use crate::document::figures::{counted, micros, per_pixel, percent, size};
use crate::document::{Body, Cell, Document, Table};

/// A job line's six times, and what people call them.
pub const JOB_PARTS: [(&str, &str); 6] = [
    ("start_us", "start-up"),
    ("read_us", "reading"),
    ("codec_us", "codec"),
    ("convert_us", "converting"),
    ("write_us", "writing"),
    ("other_us", "other"),
];
pub const JOB_NOTE: &str =
    "Where stages overlap, each instant counts for the one that the job waited for.";
pub const GPU_STAGES_NOTE: &str =
    "The GPU's stages run beside the host's, and add up the time of streams that overlap.";
/// Fewer calls than this show no trend.
const LEAST_CALLS_OVER_TIME: u64 = 20;

impl Report {
    pub fn document(&self) -> Document {
        let (title, warnings) = (self.title.clone(), self.warnings.clone());
        let mut document =
            Document { title, warnings, verdicts: self.verdicts(), ..Document::default() };
        if self.is_of_jobs() {
            let parts = JOB_PARTS.map(|(key, name)| (name.into(), 1e3 * total(&self.jobs, key)));
            document.add("The job's time", JOB_NOTE, Body::Split(parts.into()));
        } else {
            let parts = self.parts().into_iter().map(|(name, us)| (name.into(), 1e3 * us as f64));
            document.add("The program's time", "", Body::Split(parts.collect()));
        }
        let note = match self.suspects.is_empty() {
            true => "None of the known causes of slowness shows.",
            false => "",
        };
        if !self.groups.is_empty() || !self.suspects.is_empty() {
            document.add(
                "Suspects",
                note,
                Body::Advice(self.suspects.iter().map(Suspect::advice).collect()),
            );
        }
        document.add("Failures", "", Body::Table(self.failure_table()));
        let note = match self.files.iter().any(|file| file.images > file.calls) {
            true => "A batch has the label of its costliest image, and counts whole.",
            false => "",
        };
        document.add("Costliest files", note, Body::Table(self.file_table()));
        let note = "The calls of each thread, which is named by process and thread number.";
        document.add("Timeline", note, Body::Timeline(self.timeline.clone()));
        for group in &self.groups {
            let name = format!("{} {}", group.op, group.path);
            document.add(
                format!("Stages of {name}"),
                group.totals(),
                Body::Table(group.stage_table()),
            );
            if group.periods.len() > 1 && group.count >= LEAST_CALLS_OVER_TIME {
                document.add(
                    format!("Wall time of {name}, over time"),
                    "",
                    Body::Table(group.period_table()),
                );
            }
        }
        document.add("Slowest calls", "", Body::Table(self.call_table()));
        document
    }

    /// Breaks the program's time down into the parts inside and outside its calls.
    fn parts(&self) -> Vec<(&'static str, u64)> {
        let Some(clock) = &self.clock else { return Vec::new() };
        let mut parts = vec![
            ("in htscope", clock.inside_us),
            ("between calls", clock.span_us.saturating_sub(clock.inside_us)),
        ];
        if let Some(program) = &self.program {
            let before = clock.first_us.saturating_sub(program.started_us);
            parts.insert(0, ("before the first call", before));
            let after = program.wall_us.saturating_sub(before).saturating_sub(clock.span_us);
            parts.push(("after the last call", after));
        }
        parts
    }

    fn verdicts(&self) -> Vec<String> {
        let calls = self.groups.iter().map(|group| group.count).fold(0, u64::saturating_add);
        let in_jobs = total(&self.jobs, "wall_total_us") as u64;
        let inside = self.clock.as_ref().map_or(0, |clock| clock.inside_us).max(in_jobs);
        let whole = match (&self.program, &self.clock) {
            (Some(program), _) => Some((program.wall_us, "that the program ran")),
            (None, Some(clock)) if !self.is_of_jobs() => {
                Some((clock.span_us, "from the first call to the last"))
            }
            _ => None,
        };
        let outside = whole.map(|(whole, of_what)| {
            let outside = whole.saturating_sub(inside);
            let share = percent(outside as f64 / whole.max(1) as f64);
            format!("{share} of the {} {of_what} was outside htscope.", micros(whole))
        });
        let waiting = match &self.clock {
            _ if self.is_of_jobs() => Some(self.job_verdict()),
            Some(clock) if calls > 1 => Some(self.who_waited(clock)),
            _ => None,
        };
        let callers = self.clock.as_ref().map(|clock| {
            let [threads, processes] = [(clock.threads, "thread"), (clock.processes, "process")]
                .map(|(count, noun)| counted(count as u64, noun));
            format!(", from {threads} of {processes}")
        });
        let failed = self.failures.iter().map(|it| it.count).fold(0, u64::saturating_add);
        let failed = [&self.groups, &self.jobs]
            .map(|it| total(it, "failed_count") as u64)
            .into_iter()
            .fold(failed, u64::max);
        let totals = format!(
            "{} took {}{}.{}",
            counted(calls, "call"),
            micros(self.calls_us() as u64),
            callers.unwrap_or_default(),
            if failed > 0 {
                format!(" {} failed.", counted(failed, "image"))
            } else {
                String::new()
            }
        );
        let opening = Vec::from_iter(outside.into_iter().chain(waiting)).join(" ");
        [opening, totals].into_iter().filter(|text| !text.is_empty()).collect()
    }

    fn who_waited(&self, clock: &Clock) -> String {
        let (between, queue) = (clock.callers_share(), total(&self.groups, "queue_us"));
        let queueing = (1.0 - between) * queue / (queue + self.calls_us()).max(1.0);
        if between >= 0.5 {
            format!(
                "The codec waited for its caller, which spent {} of its time between calls.",
                percent(between)
            )
        } else if queueing >= 0.2 {
            format!(
                "The callers waited for the codec, and for each other {} of the time.",
                percent(queueing)
            )
        } else {
            format!(
                "The caller waited for the codec, and spent {} of its time in calls.",
                percent(1.0 - between)
            )
        }
    }

    fn job_verdict(&self) -> String {
        let sum = |key| total(&self.jobs, key);
        let count = self.jobs.iter().map(|job| job.count).fold(0, u64::saturating_add);
        let largest = JOB_PARTS.iter().max_by(|a, b| sum(a.0).total_cmp(&sum(b.0)));
        let (key, name) = largest.expect("a job has parts");
        format!(
            "{} read {}, wrote {} and took {}, {} of it for {name}. {}",
            counted(count, "job"),
            size(sum("bytes_read")),
            size(sum("bytes_written")),
            micros(sum("wall_total_us") as u64),
            percent(sum(key) / sum("wall_total_us").max(1.0)),
            if *key == "codec_us" {
                "It waited for the codec."
            } else {
                "The codec waited for that."
            },
        )
    }

    fn failure_table(&self) -> Table {
        let rows = self
            .failures
            .iter()
            .map(|it| [it.kind.clone(), it.count.to_string(), it.labels.join(", ")]);
        Table::new("kind|>images|first labels", rows.map(|row| row.map(Cell::from)))
    }

    fn file_table(&self) -> Table {
        let rows = self.files.iter().map(|file| {
            let each = (file.pixels > 0)
                .then(|| per_pixel(1e3 * file.wall_us as f64 / file.pixels as f64));
            [
                file.label.clone().into(),
                micros(file.wall_us).into(),
                Cell::Share(100.0 * file.wall_us as f64 / self.calls_us().max(1.0), "codec".into()),
                file.calls.to_string().into(),
                file.images.to_string().into(),
                each.unwrap_or_default().into(),
                file.times_median.map(|times| format!("{times:.1}x")).unwrap_or_default().into(),
            ]
        });
        Table::new("label|>time|share of calls|>calls?|>images?|>per pixel|>work, to median?", rows)
    }

    fn call_table(&self) -> Table {
        let rows = self.slowest.iter().cloned().map(|call| {
            let [wall, images] = [micros(call.wall_us), call.images.to_string()];
            [call.label, wall, call.path, images, call.longest_stage, call.started, call.thread]
        });
        let heads = "label|>wall|path?|>images?|longest stage|started?|thread?";
        Table::new(heads, rows.map(|row| row.map(Cell::from)))
    }
}

impl Group {
    fn totals(&self) -> String {
        let origin = match self.origin {
            Origin::Rows => "",
            Origin::Summaries => ", from summaries",
            Origin::Trace => ", from a trace",
            Origin::Profile => ", each a run of a profile",
        };
        let mut text = counted(self.count, "call") + origin;
        for (key, noun) in [("image_count", "image"), ("page_faults", "page fault")] {
            text.extend(self.keys.get(key).map(|it| format!(", {}", counted(it.sum, noun))));
        }
        for (key, name) in [("cpu_us", "processor time"), ("queue_us", "queueing")] {
            let figures = self.keys.get(key).filter(|figures| figures.sum > 0);
            text.extend(figures.map(|it| format!(", {} of {name}", micros(it.sum))));
        }
        if self.is_on_gpu() { format!("{text}. {GPU_STAGES_NOTE}") } else { text + "." }
    }

    fn stage_table(&self) -> Table {
        let wall = self.wall();
        let row = |(name, figures): (&str, Figures)| {
            let [avg, p50, p99] = [figures.avg, figures.p50, figures.p99]
                .map(|it| it.map(micros).unwrap_or_default().into());
            let share = 100.0 * figures.sum as f64 / wall.sum.max(1) as f64;
            [
                name.into(),
                micros(figures.sum).into(),
                Cell::Share(share, name.into()),
                avg,
                p50,
                p99,
            ]
        };
        let rows = [("wall", wall)].into_iter().chain(self.stages()).map(row);
        Table::new("stage|>total|share|>mean?|>p50?|>p99", rows)
    }

    fn period_table(&self) -> Table {
        let rows = self.periods.iter().map(|period| {
            let [p50, p99, longest] = [period.p50, period.p99, period.longest].map(micros);
            [period.from.clone(), period.count.to_string(), p50, p99, longest].map(Cell::from)
        });
        Table::new("from|>calls|>p50|>p99|>longest?", rows)
    }
}
