//! The content of an analysis, independent of its output format. [`text`] renders it for the terminal
//! and [`page`] as HTML. Both escape any text that came from a file.

pub mod figures;
pub mod page;
pub mod sketch;
pub mod text;

use sketch::Slice;

#[derive(Default)]
pub struct Document {
    pub title: String,
    /// The answer, in a few sentences.
    pub verdicts: Vec<String>,
    /// On a terminal, these go to stderr.
    pub warnings: Vec<String>,
    pub sections: Vec<Section>,
}

pub struct Section {
    pub heading: String,
    pub note: String,
    pub body: Body,
}

/// The terminal shows no timeline, runs or heat map.
pub enum Body {
    /// A time broken down into named parts, each with its nanoseconds.
    Split(Vec<(String, f64)>),
    Advice(Vec<Advice>),
    Table(Table),
    Facts(Vec<(&'static str, String)>),
    Timeline(Vec<Slice>),
    /// The nanoseconds of each run, in order. There is at least one.
    Runs(Vec<u64>),
    /// Nanoseconds for each cell of a picture, row by row.
    HeatMap {
        columns: usize,
        cells: Vec<u64>,
    },
}

pub struct Advice {
    pub title: String,
    pub evidence: String,
    pub remedy: String,
    /// What the remedy saved, if it was measured.
    pub saving: Option<String>,
    pub command: Option<String>,
}

pub struct Table {
    pub columns: Vec<Column>,
    pub rows: Vec<Vec<Cell>>,
}

pub struct Column {
    pub head: &'static str,
    pub is_number: bool,
    /// Whether a narrow page leaves the column out.
    pub is_extra: bool,
}

pub enum Cell {
    Text(String),
    /// A percentage with a bar, in the colour of a stage.
    Share(f64, String),
}

impl Document {
    /// Adds a section, unless it has nothing to show.
    pub fn add(&mut self, heading: impl Into<String>, note: impl Into<String>, body: Body) {
        let is_empty = match &body {
            Body::Split(parts) => parts.is_empty(),
            Body::Table(table) => table.rows.is_empty(),
            Body::Timeline(slices) => slices.is_empty(),
            _ => false,
        };
        if !is_empty {
            self.sections.push(Section { heading: heading.into(), note: note.into(), body });
        }
    }
}

impl Table {
    /// `heads` has the column headings, separated by `|`. A leading `>` marks a column of numbers, and a
    /// trailing `?` one that a narrow page leaves out. A column that is empty in every row is dropped.
    pub fn new<const N: usize>(
        heads: &'static str,
        rows: impl IntoIterator<Item = [Cell; N]>,
    ) -> Self {
        let rows = Vec::from_iter(rows);
        let is_used: [bool; N] = std::array::from_fn(|column| {
            rows.iter().any(|row| !matches!(&row[column], Cell::Text(text) if text.is_empty()))
        });
        let columns = heads.split('|').map(|head| Column {
            head: head.trim_matches(['>', '?']),
            is_number: head.starts_with('>'),
            is_extra: head.ends_with('?'),
        });
        fn kept<T>(items: impl IntoIterator<Item = T>, is_used: &[bool]) -> Vec<T> {
            items.into_iter().zip(is_used).filter(|it| *it.1).map(|it| it.0).collect()
        }
        Self {
            columns: kept(columns, &is_used),
            rows: rows.into_iter().map(|row| kept(row, &is_used)).collect(),
        }
    }
}

impl<T: Into<String>> From<T> for Cell {
    fn from(text: T) -> Self {
        Self::Text(text.into())
    }
}

impl Advice {
    pub fn outcome(&self) -> String {
        match (&self.saving, &self.command) {
            (Some(saving), _) => format!("That {saving}."),
            (None, Some(_)) => "Unmeasured. This command would confirm it:".into(),
            (None, None) => "Unmeasured.".into(),
        }
    }
}

/// The parts of a split that have any time, with their percentages.
fn shares(parts: &[(String, f64)]) -> impl Iterator<Item = (&str, f64, f64)> {
    let whole: f64 = parts.iter().map(|(_, nanos)| nanos).sum();
    let timed = parts.iter().filter(|(_, nanos)| *nanos > 0.0);
    timed.map(move |(name, nanos)| (name.as_str(), *nanos, 100.0 * nanos / whole))
}
