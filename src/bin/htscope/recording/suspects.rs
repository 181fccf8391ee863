//! Rules that find possible causes of slowness in a program's log. No remedy is measured here.

use std::path::{Path, PathBuf};

use super::format::{Group, LabelCost, Report, total};
use crate::analysis::command::names;
use crate::analysis::crowding::stake;
use crate::analysis::format::{Cause, Crowding, Suspect};
use crate::document::figures::{counted, micros, percent, rate, size};

/// About what it takes to map and clear a page.
pub const PAGE_FAULT_US: f64 = 1.0;
/// The share of the time that a cause must take to be worth naming.
const LEAST_SHARE: f64 = 0.2;
const LEAST_SHARE_OF_A_FILE: f64 = 0.02;
/// A file counts as slow if it takes as long as this many typical files of its size.
const SLOW_FILE_WORTH: f64 = 5.0;
/// The batches of one job normally differ in work per pixel by less than this factor.
const SLOW_BATCH: f64 = 1.4;
/// A shorter time is not worth anybody's attention, whatever its share.
const LEAST_US: f64 = 1000.0;
/// A call is small on the CPU up to this many pixels, since waking threads then costs more than it
/// saves. On a GPU it is small below `SMALL_CALL_BLOCKS` code-blocks.
const SMALL_CALL_PIXELS: u64 = 128 * 128;
const SMALL_CALL_BLOCKS: u64 = 2000;
const MANY_CALLS: u64 = 100;
/// With TLM and PLT markers, an image takes fewer reads than this, and fewer than `SPARE_BYTES` of bytes
/// that it does not need.
const MANY_READS: u64 = 24;
const SPARE_BYTES: u64 = 2 << 20;

struct Inquiry<'a> {
    report: &'a Report,
    /// The share of the program's time that the calls took. `share_per_us` is the share that one
    /// microsecond of a call stands for.
    codec_share: f64,
    share_per_us: f64,
    suspects: Vec<Suspect>,
}

/// The report's suspects, the likeliest first.
pub fn suspects(report: &Report) -> Vec<Suspect> {
    let in_calls_us = report.calls_us() + total(&report.groups, "queue_us");
    let codec_share = match &report.clock {
        _ if report.is_of_jobs() => {
            total(&report.jobs, "codec_us") / total(&report.jobs, "wall_total_us").max(1.0)
        }
        Some(clock) => 1.0 - clock.callers_share(),
        None => 1.0,
    };
    let share_per_us = codec_share / in_calls_us.max(1.0);
    let mut inquiry = Inquiry { report, codec_share, share_per_us, suspects: Vec::new() };
    if report.is_of_jobs() {
        report.jobs.iter().for_each(|job| inquiry.job(job));
    } else {
        inquiry.callers();
    }
    report.files.iter().for_each(|file| inquiry.file(file));
    inquiry.processors();
    for group in &report.groups {
        inquiry.calls(group);
        inquiry.ranges(group);
        inquiry.stages(group);
    }
    let mut suspects = inquiry.suspects;
    suspects.sort_by(|a, b| b.share.total_cmp(&a.share));
    let mut named = Vec::new();
    suspects.retain(|suspect| {
        named.push(suspect.cause);
        let most = if suspect.cause == Cause::SlowFile { 3 } else { 1 };
        named.iter().filter(|&&cause| cause == suspect.cause).count() <= most
    });
    suspects
}

/// A command line that profiles the file that `label` names, with the operation and backend of `group`.
/// `None` for a slide, which that command does not take.
fn command(group: Option<&Group>, label: &str, flags: &str) -> Option<String> {
    if group.is_some_and(is_of_slides) {
        return None;
    }
    let (path, frame) = match label.rsplit_once('#') {
        Some((path, frame)) if frame.parse::<u32>().is_ok() => (path, format!("--frame {frame}")),
        _ => (label, String::new()),
    };
    let input = if path.is_empty() { "FILE".into() } else { names(&[PathBuf::from(path)]) };
    let op = group.map_or("", |group| &group.op);
    let (operation, frame) = match op.rsplit('_').next() {
        Some("encode") => ("--encode", ""),
        Some("transcode") => ("--transcode", ""),
        _ => ("", &*frame),
    };
    let backend = match op.split('_').next() {
        Some("cuda") => "--backend cuda",
        Some("wgpu") => "--backend wgpu",
        _ => "",
    };
    let words = ["htscope profile", &input, operation, frame, backend, flags];
    Some(Vec::from_iter(words.into_iter().filter(|word| !word.is_empty())).join(" "))
}

fn is_of_slides(group: &Group) -> bool {
    let extension = Path::new(&group.example).extension().unwrap_or_default();
    !group.op.ends_with("encode")
        && ["svs", "tif", "tiff"].iter().any(|known| extension.eq_ignore_ascii_case(known))
}

/// The folder of one of a group's files, or its only file.
fn folder_of(group: &Group) -> &str {
    let folder = Path::new(&group.example).parent().and_then(Path::to_str);
    let has_several = group.count > 1 || group.sum("image_count") > 1;
    folder.filter(|it| has_several && !it.is_empty()).unwrap_or(&group.example)
}

impl Inquiry<'_> {
    fn suspect(&mut self, cause: Cause, share: f64, evidence: String, command: Option<String>) {
        self.suspects.push(Suspect::new(cause, share, evidence, command));
    }

    /// A command line that profiles the files of the costliest group.
    fn usual_command(&self, flags: &str) -> Option<String> {
        let group = self.report.groups.first();
        command(group, group.map_or("", folder_of), flags)
    }

    fn job(&mut self, job: &Group) {
        let whole = total(&self.report.jobs, "wall_total_us").max(1.0);
        let [start, read, convert, write] =
            ["start_us", "read_us", "convert_us", "write_us"].map(|key| job.sum(key));
        // An encode converts what it has read, and a decode what it will write.
        let (input, output) = match job.path.contains("encode") {
            true => (read.saturating_add(convert), write),
            false => (read, write.saturating_add(convert)),
        };
        let moving = |verb: &str, us: u64, bytes: &str| {
            let speed = rate(job.sum(bytes) as f64 * 1e6 / us.max(1) as f64);
            format!("The job waited {} for {verb}, at {speed}", micros(us))
        };
        let parts = [
            (Cause::SlowInput, input, moving("reading", input, "bytes_read"), "-o profiled/"),
            (Cause::SlowOutput, output, moving("writing", output, "bytes_written"), "-o profiled/"),
            (Cause::StartUp, start, format!("Starting took {}", micros(start)), "--cold"),
        ];
        for (cause, us, evidence, flags) in parts {
            let share = us as f64 / whole;
            if share >= LEAST_SHARE && us as f64 >= 10.0 * LEAST_US {
                let evidence = format!("{evidence}: {} of its time.", percent(share));
                self.suspect(cause, share, evidence, self.usual_command(flags));
            }
        }
    }

    fn callers(&mut self) {
        let Some(clock) = &self.report.clock else { return };
        let share = clock.callers_share();
        if share >= 0.5 {
            let evidence = format!(
                "The calling {} spent {} of the time between the first call and the last outside \
                 htscope, so a faster codec would save {} at most.",
                if clock.threads == 1 { "thread" } else { "threads" },
                percent(share),
                percent(1.0 - share)
            );
            self.suspect(Cause::Caller, share, evidence, self.usual_command(""));
        }
    }

    fn file(&mut self, file: &LabelCost) {
        let group = &self.report.groups[file.group];
        let Some(times) = file.times_median.filter(|&times| times >= SLOW_BATCH) else { return };
        let batch = file.images as f64 / file.calls as f64;
        // Assume that the batch's other images are typical, and charge all the excess to this file.
        let worth = 1.0 + (times - 1.0) * batch;
        let excess_us = file.wall_us as f64 * (1.0 - 1.0 / times);
        let share = excess_us * self.share_per_us;
        let is_weighty = excess_us >= LEAST_US.max(LEAST_SHARE_OF_A_FILE * group.wall().sum as f64);
        if worth >= SLOW_FILE_WORTH && is_weighty {
            let subject = if batch > 1.0 { "The batch of " } else { "" };
            let evidence = format!(
                "{subject}{} took {} in {}: {times:.1} times the usual work for each pixel.",
                file.label,
                micros(file.wall_us),
                counted(file.calls, "call"),
            );
            self.suspect(Cause::SlowFile, share, evidence, command(Some(group), &file.label, ""));
        }
    }

    fn processors(&mut self) {
        let crowding = self.report.program.as_ref().and_then(|program| program.crowding.as_ref());
        let on_cpu = self.report.groups.iter().filter(|it| it.is_on_cpu() && it.sum("cpu_us") > 0);
        let (cpu, wall) = on_cpu.fold((0.0, 0.0), |(cpu, wall), group| {
            (cpu + group.sum("cpu_us") as f64, wall + group.wall().sum as f64)
        });
        // A call that never waits has at least as much processor time as wall time, even on one thread.
        let stalled = 1.0 - cpu / wall.max(1.0);
        // In a job, the codec and the writers each have a thread for every core and are meant to
        // overlap, so more waiting is normal.
        let least_share = if self.report.is_of_jobs() { 0.6 } else { 0.0 };
        let is_crowded = |it: &Crowding| it.is_crowded() && it.waiting_share() >= least_share;
        let (share, evidence) = match crowding {
            Some(crowding) if is_crowded(crowding) => {
                (crowding.waiting_share(), crowding.evidence())
            }
            None if stalled >= least_share.max(0.3) && wall >= 10.0 * LEAST_US => {
                let share = percent(1.0 - stalled);
                (stalled, format!("Calls on the CPU had a processor for {share} of their time."))
            }
            _ => return,
        };
        let flags = crowding
            .filter(|it| it.is_own_doing())
            .map(|it| format!("--threads {}", it.threads))
            .unwrap_or_default();
        self.suspect(
            Cause::CrowdedCpu,
            stake(share) * self.codec_share,
            evidence,
            self.usual_command(&flags),
        );
    }

    fn calls(&mut self, group: &Group) {
        let (wall, count) = (group.wall().sum as f64, group.count.max(1));
        let line = |flags| command(Some(group), folder_of(group), flags);
        let queue = group.sum("queue_us");
        if queue as f64 >= LEAST_US.max(LEAST_SHARE * (wall + queue as f64)) {
            let evidence = format!(
                "Calls waited {} for a codec that another thread was using, and worked for {}.",
                micros(queue),
                micros(group.wall().sum)
            );
            let share = queue as f64 * self.share_per_us;
            self.suspect(Cause::Queueing, share, evidence, line(""));
        }

        let faults = group.sum("page_faults");
        let faulting = faults as f64 * PAGE_FAULT_US / group.sum("cpu_us").max(1) as f64;
        if faulting >= LEAST_SHARE && wall >= 10.0 * LEAST_US && group.is_on_cpu() {
            let share = faulting.min(1.0);
            let evidence = format!(
                "A call had {} page faults on average, which may be {} of its processor time.",
                faults / count,
                percent(share)
            );
            self.suspect(
                Cause::PageFaults,
                share * wall * self.share_per_us,
                evidence,
                line("--cold"),
            );
        }

        let (pixels, blocks) = (group.sum("pixel_count") / count, group.sum("block_count") / count);
        let (cause, is_small) = match group.is_on_cpu() {
            true => (Cause::SmallCalls, (1..=SMALL_CALL_PIXELS).contains(&pixels)),
            false => {
                (Cause::SmallBatch, group.is_on_gpu() && (1..SMALL_CALL_BLOCKS).contains(&blocks))
            }
        };
        if is_small && count >= MANY_CALLS {
            let evidence = format!("Each of {count} calls had about {blocks} code-blocks.");
            // How much batching would save is not known. The lowest share ranks it behind causes whose
            // time is known.
            let share = LEAST_SHARE * wall * self.share_per_us;
            self.suspect(cause, share, evidence, line("--batch 1"));
        }

        if let Some(calls) = group.routes.get("cuda_startup").filter(|_| wall >= 1e6) {
            let evidence = format!(
                "{} stayed on the CPU to spare starting CUDA, and all took {}.",
                counted(*calls, "call"),
                micros(group.wall().sum)
            );
            self.suspect(
                Cause::CpuFallback,
                LEAST_SHARE * wall * self.share_per_us,
                evidence,
                line(""),
            );
        }
    }

    fn ranges(&mut self, group: &Group) {
        let [us, count, bytes, coded, images] =
            ["read_us", "read_count", "read_bytes", "payload_bytes", "image_count"]
                .map(|key| group.sum(key));
        let is_wasteful = count / images.max(1) >= MANY_READS
            || bytes.saturating_sub(coded.saturating_mul(4)) / images.max(1) >= SPARE_BYTES;
        if is_wasteful && us as f64 >= LEAST_US.max(LEAST_SHARE * group.wall().sum as f64) {
            let evidence = format!(
                "An image took {} of {} in all, for {} that were decoded. That is {} of the calls' time.",
                counted(count / images.max(1), "read"),
                size((bytes / images.max(1)) as f64),
                size((coded / images.max(1)) as f64),
                percent(us as f64 / group.wall().sum.max(us) as f64)
            );
            let line = command(Some(group), &group.example, "");
            // A `SlowInput` suspect is about this same time, so it is replaced and its share is taken
            // over.
            let earlier = self.suspects.extract_if(.., |it| it.cause == Cause::SlowInput);
            let share = earlier.fold(us as f64 * self.share_per_us, |_, it| it.share);
            self.suspect(Cause::ReadLayout, share, evidence, line);
        }
    }

    fn stages(&mut self, group: &Group) {
        if group.op.ends_with("transcode") {
            return;
        }
        let copying = match group.op.ends_with("encode") {
            true => (Cause::Link, "Uploading the pixels takes", &["h2d", "staging"][..], 0.3, ""),
            false => (
                Cause::Readback,
                "Reading the pixels back takes",
                &["output_d2h"][..],
                0.3,
                "--pixels host",
            ),
        };
        let rules = [
            (
                Cause::ClassicBlocks,
                "Part 1 blocks take",
                &["classic", "classic_tier1"][..],
                0.2,
                "",
            ),
            (Cause::Refinement, "SigProp and MagRef passes take", &["ht_refine"], 0.2, ""),
            (Cause::Parsing, "Reading headers takes", &["parse"], 0.3, ""),
            (Cause::StartUp, "Starting and allocating take", &["alloc"], 0.5, "--cold"),
            copying,
        ];
        let (stages, wall) = (group.stages(), group.wall().sum.max(1) as f64);
        for (cause, subject, names, least, flags) in rules {
            let named = stages.iter().filter(|(name, _)| names.contains(name));
            // Parsing includes the wait for a file that is read by range.
            let waited = if cause == Cause::Parsing { group.sum("read_us") as f64 } else { 0.0 };
            let us = named.map(|(_, figures)| figures.sum as f64).sum::<f64>().min(wall) - waited;
            if us >= LEAST_US.max(least * wall) {
                let evidence = format!("{subject} {} of the calls' time.", percent(us / wall));
                // If only one file has the cause, it will be the costliest file, so the command names
                // that one.
                let costliest =
                    self.report.files.iter().find(|it| self.report.groups[it.group] == *group);
                let label = costliest.map_or(&group.example, |file| &file.label);
                let share = us * self.share_per_us;
                if !self.a_slow_file_explains(share) {
                    self.suspect(cause, share, evidence, command(Some(group), label, flags));
                }
            }
        }
    }

    fn a_slow_file_explains(&self, share: f64) -> bool {
        let files = self.suspects.iter().filter(|suspect| suspect.cause == Cause::SlowFile);
        files.map(|suspect| suspect.share).sum::<f64>() >= share / 2.0
    }
}
