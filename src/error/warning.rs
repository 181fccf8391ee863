//! Warnings from calls that succeeded.

use std::fmt;

use super::{Phrase, Remedy, RustNames, Vocabulary};

/// Something that was left out, changed or assumed, although the call succeeded.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Warning {
    kind: WarningKind,
    cause: Phrase,
    remedy: Option<Remedy>,
}

/// The class of a [`Warning`], for programs that react to it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum WarningKind {
    /// The output lacks something that the input had.
    Dropped,
    /// The output holds something in another form than the input did.
    Changed,
    /// A part of the input was copied to the output without being processed like the rest.
    Unchanged,
    /// The input does not say something, so it was guessed.
    Assumed,
    /// Two parts of the input disagree, and one of them was followed.
    Contradiction,
    /// The input has its lowest value as white, and the output has it as black.
    Inverted,
    /// The input breaks a rule of its format. Some encoders write such files, but the cause could also
    /// be damage.
    Irregular,
    /// The options suit the input badly, so the output is worse than they suggest.
    Imprecise,
}

impl Warning {
    /// A warning without a remedy.
    pub fn new(kind: WarningKind, cause: impl Into<Phrase>) -> Self {
        Self { kind, cause: cause.into(), remedy: None }
    }

    /// Adds what the user can do about it.
    pub fn with_remedy(self, remedy: impl Into<Remedy>) -> Self {
        Self { remedy: Some(remedy.into()), ..self }
    }

    /// The class of this warning.
    pub fn kind(&self) -> WarningKind {
        self.kind
    }

    /// The message, with settings named as `vocabulary` names them. `Display` uses the names of the
    /// Rust API.
    pub fn worded(&self, vocabulary: &dyn Vocabulary) -> String {
        let cause = self.cause.worded(vocabulary);
        match self.remedy.as_ref().and_then(|remedy| remedy.worded(vocabulary)) {
            Some(remedy) => format!("{cause}; {remedy}"),
            None => cause,
        }
    }
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.worded(&RustNames))
    }
}
