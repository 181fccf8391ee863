//! The `j2k_profile_failure` line.

use std::time::Duration;

use super::details::RanOn;
use super::emit::Direction;
use super::keys::{RowValue, Value};
use super::label::Label;
use super::ledger::whole_micros;
use super::switches::{Lines, SWITCHES};
use super::timeline::nanos;
use super::{metrics, recording, row};
use crate::error::ErrorKind;

/// The images of one call that have failed.
#[derive(Default)]
#[must_use]
pub struct Failures {
    pub(super) images: Vec<(Option<Label>, ErrorKind)>,
    pub(super) wall_time: Duration,
}

impl Failures {
    /// Emits a line for each failed image. `path` is the `path` of the call's row.
    pub fn emit(self, backend: RanOn, path: &str) {
        for (label, kind) in self.images {
            let (op, kind) = (Direction::of_path(path).op(backend), format!("{kind:?}"));
            metrics::add_failure(op, path, &kind);
            let line = || {
                let mut keys = Vec::from_iter(label.row_value().map(|label| ("label", label)));
                keys.push(("kind", Value::Text(kind.clone())));
                keys.push(("wall_total_us", Value::Integer(whole_micros(nanos(self.wall_time)))));
                row::line("j2k_profile_failure", Some(op), path, &keys)
            };
            recording::add(line);
            if SWITCHES.lines == Lines::Rows {
                row::print(line());
            }
        }
    }
}

/// Records in the profile that an image failed outside a codec, for example because its file could not
/// be read. Codecs record their own failures.
///
/// `path` is `decode`, `encode` or `transcode`, and `took` is the time of the step that failed.
pub fn profile_failure(path: &str, label: Option<Label>, kind: ErrorKind, took: Duration) {
    Failures { images: vec![(label, kind)], wall_time: took }.emit(RanOn::Cpu, path);
}
