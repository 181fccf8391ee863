//! Profiles, comparisons and tunings for the terminal.

use crate::analysis::compare::{Change, Comparison};
use crate::analysis::format::{Profile, Timing};
use crate::analysis::tune::Tuning;
use crate::analysis::view::{self, size, time};
use crate::console::escaped;

const BAR_CELLS: f64 = 20.0;

/// `heads` are separated by `|`, and start with `>` over a column that is aligned to the right.
fn table<const N: usize>(heads: &str, rows: impl IntoIterator<Item = [String; N]>) -> String {
    let heads: Vec<_> = heads.split('|').collect();
    let head = std::array::from_fn(|column| heads[column].trim_start_matches('>').to_owned());
    let rows: Vec<_> = [head].into_iter().chain(rows).map(|row| row.map(escaped)).collect();
    let widths: [usize; N] = std::array::from_fn(|column| {
        rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0)
    });
    let line = |row: &[String; N]| {
        let cells = row.iter().zip(widths).zip(&heads).map(|((cell, width), head)| {
            if head.starts_with('>') { format!("{cell:>width$}") } else { format!("{cell:width$}") }
        });
        format!("{}\n", cells.collect::<Vec<_>>().join("  ").trim_end())
    };
    rows.iter().map(line).collect()
}

pub fn profile(profile: &Profile) -> String {
    let mut text = format!("{}\n{}\n\n", escaped(profile.title()), profile.verdict());
    for (name, value) in profile.facts() {
        text += &format!("{name:13}{}\n", escaped(value));
    }
    let stages = profile.stage_rows().into_iter().map(|row| {
        let bar = "█".repeat((row.share.min(100.0) / 100.0 * BAR_CELLS).round() as usize);
        let ceiling = row.ceiling.map(|(percent, name)| format!("{percent:3.0}% of {name}"));
        let (share, ceiling) = (format!("{:3.0}% {bar}", row.share), ceiling.unwrap_or_default());
        let place = row.place.into();
        [row.name, place, row.median, row.spread, share, row.throughput, row.dispatches, ceiling]
    });
    text += "\n";
    text += &table("stage|on|>median|>spread|share|>throughput|>dispatches|ceiling", stages);
    if !profile.kernels.is_empty() {
        text += "\n";
        text += &table("kernel|>median|>spread|>launches|>thread blocks", profile.kernel_rows());
    }
    for (number, finding) in (1..).zip(&profile.findings) {
        let (title, evidence, remedy) = (&finding.title, &finding.evidence, &finding.remedy);
        let (saving, command) = (view::saving(finding), &finding.command);
        text += &format!(
            "\n{number}. {title}\n   {evidence}\n   {remedy}\n   That {saving}.\n   $ {command}\n"
        );
    }
    if profile.findings.is_empty() {
        text += &format!("\n{}\n", profile.without_findings());
    }
    text
}

pub fn comparison(comparison: &Comparison, fail_above: Option<f64>) -> String {
    let percent =
        |change: &Change| change.percent().map_or("new".into(), |it| format!("{it:+.1}%"));
    let changes = comparison.stages.iter().chain([&comparison.whole]);
    let rows = changes.filter(|change| change.old_ns + change.new_ns > 0.0).map(|change| {
        let interval = change.interval.map(|[low, high]| format!("{low:+.1}% to {high:+.1}%"));
        let (old, new) = (time(change.old_ns), time(change.new_ns));
        [
            change.name.clone(),
            change.basis.into(),
            old,
            new,
            percent(change),
            interval.unwrap_or_default(),
        ]
    });
    let verdict = fail_above.map(|limit| match comparison.regression(limit) {
        Some(stage) => format!(
            "\nRegression above {limit}%, most of all in {}: {}. The whole run: {}.\n",
            escaped(&stage.name),
            percent(stage),
            percent(&comparison.whole)
        ),
        None => format!("\nNo regression above {limit}%.\n"),
    });
    table("stage|run|>old|>new|>change|95% interval", rows) + &verdict.unwrap_or_default()
}

pub fn tuning(tuning: &Tuning) -> String {
    let per_image = |timing: &Timing| timing.quartiles_per_image()[1];
    let given = tuning.attempts[0].timing.as_ref().map_or(f64::NAN, per_image);
    let rows = tuning.attempts.iter().enumerate().map(|(place, attempt)| {
        let [each, speed, cold, bytes] =
            attempt.timing.as_ref().map_or_else(Default::default, |it| {
                let speed = format!("{:.2}x", given / per_image(it));
                [time(per_image(it)), speed, time(it.cold_ns as f64), size(it.file_bytes as f64)]
            });
        let best = (place == tuning.best).then(|| "← best".into());
        let note = best.or(attempt.error.clone()).unwrap_or_default();
        [attempt.change.clone(), each, speed, cold, bytes, note]
    });
    format!(
        "{}\nEach attempt builds on the best before it.\n\n{}\nThe fastest once warm:\n$ {}\n",
        escaped(view::machine(&tuning.machine)),
        table("attempt|>per image|>speed|>first run|>size|", rows),
        tuning.command
    )
}
