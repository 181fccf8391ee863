//! Comparisons and tunings for the terminal.

use crate::analysis::compare::{Change, Comparison, Verdict};
use crate::analysis::format::Timing;
use crate::analysis::tune::Tuning;
use crate::analysis::view;
use crate::console::escaped;
use crate::document::figures::{size, time};
use crate::document::text::table;
use crate::document::{Cell, Table};

pub fn comparison(comparison: &Comparison, fail_above: Option<f64>) -> String {
    let percent =
        |change: &Change| change.percent().map_or("new".into(), |it| format!("{it:+.1}%"));
    let changes = comparison.stages.iter().chain([&comparison.whole]).chain(&comparison.job);
    let rows = changes.filter(|change| change.old_ns + change.new_ns > 0.0).map(|change| {
        let interval = change.interval.map(|[low, high]| format!("{low:+.1}% to {high:+.1}%"));
        let (old, new) = (time(change.old_ns), time(change.new_ns));
        let (name, basis) = (change.name.clone(), change.basis.into());
        [name, basis, old, new, percent(change), interval.unwrap_or_default()].map(Cell::from)
    });
    let verdict = comparison.verdict.as_ref().zip(fail_above).map(|(verdict, limit)| match verdict {
        Verdict::Regression { stage } => format!(
            "\nRegression above {limit}%, most of all in {}: {}. The whole run: {}.\n",
            escaped(&stage.name),
            percent(stage),
            percent(&comparison.whole)
        ),
        Verdict::Inconclusive { reason } => format!(
            "\nThe result is inconclusive: {reason}. Profile again for longer, or on a quieter machine.\n"
        ),
        Verdict::Pass => format!("\nNo regression above {limit}%.\n"),
    });
    let may_be_noise = comparison.whole.interval.is_none_or(|[low, high]| low < 0.0 && 0.0 < high);
    let remark =
        may_be_noise.then(|| "\nThe change is inconclusive: noise could explain it.\n".into());
    let changes = table(&Table::new("stage|run|>old|>new|>change|95% interval", rows));
    changes + &verdict.or(remark).unwrap_or_default()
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
        [attempt.change.clone(), each, speed, cold, bytes, note].map(Cell::from)
    });
    let skipped = tuning.skipped.chunk_by(|a, b| a.reason == b.reason).map(|alike| {
        let changes = Vec::from_iter(alike.iter().map(|it| it.change.as_str())).join(", ");
        format!("Skipped {changes}: {}.\n", alike[0].reason)
    });
    format!(
        "{}\nEach attempt builds on the best before it.\n\n{}\n{}The fastest once warm:\n$ {}\n",
        escaped(view::machine(&tuning.machine)),
        table(&Table::new("attempt|>per image|>speed|>first run|>size|", rows)),
        String::from_iter(skipped),
        tuning.command
    )
}
