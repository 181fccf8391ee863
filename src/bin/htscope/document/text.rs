//! A document for the terminal.

use super::figures::time;
use super::{Advice, Body, Cell, Document, Table, shares};
use crate::console::escaped;

const BAR_CELLS: f64 = 20.0;

pub fn render(document: &Document) -> String {
    let opening = [&document.title].into_iter().chain(&document.verdicts);
    let mut text = String::from_iter(opening.map(line));
    for section in &document.sections {
        let body = match &section.body {
            Body::Split(parts) => split(parts),
            Body::Advice(list) => (1..).zip(list).map(advice).collect::<Vec<_>>().join("\n"),
            Body::Table(rows) => table(rows),
            Body::Facts(facts) => {
                facts.iter().map(|(name, value)| line(format!("{name:13}{value}"))).collect()
            }
            Body::Timeline(_) | Body::Runs(_) | Body::HeatMap { .. } => continue,
        };
        let separator = if section.note.is_empty() { "" } else { ". " };
        text += &format!("\n{}{body}", line([&section.heading, separator, &section.note].concat()));
    }
    text
}

fn line(text: impl AsRef<str>) -> String {
    escaped(text.as_ref()) + "\n"
}

fn split(parts: &[(String, f64)]) -> String {
    let rows = shares(parts).map(|(name, nanos, percent)| {
        [name.into(), time(nanos).into(), Cell::Share(percent, name.into())]
    });
    table(&Table::new("part|>time|share", rows))
}

fn advice((number, advice): (usize, &Advice)) -> String {
    let command = advice.command.iter().map(|command| format!("$ {command}"));
    let details = [advice.evidence.clone(), advice.remedy.clone(), advice.outcome()];
    let details = details.into_iter().chain(command).map(|it| line(format!("   {it}")));
    line(format!("{number}. {}", advice.title)) + &String::from_iter(details)
}

pub fn table(table: &Table) -> String {
    let words = |cell: &Cell| match cell {
        Cell::Text(text) => escaped(text),
        Cell::Share(percent, _) => {
            let bar = "█".repeat((percent.min(100.0) / 100.0 * BAR_CELLS).round() as usize);
            format!("{percent:3.0}% {bar}")
        }
    };
    let mut rows = vec![Vec::from_iter(table.columns.iter().map(|it| it.head.to_owned()))];
    rows.extend(table.rows.iter().map(|row| row.iter().map(words).collect()));
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
    let widths = Vec::from_iter((0..table.columns.len()).filter_map(width));
    let set = |row: &Vec<String>| {
        let cells = row.iter().zip(&widths).zip(&table.columns).map(|((cell, width), column)| {
            let padding = " ".repeat(width - cell.chars().count());
            if column.is_number { padding + cell } else { cell.clone() + &padding }
        });
        format!("{}\n", cells.collect::<Vec<_>>().join("  ").trim_end())
    };
    rows.iter().map(set).collect()
}
