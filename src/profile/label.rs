//! The text that says which image a row is about.

use std::ffi::OsStr;
use std::fmt;
use std::sync::Arc;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// The bytes to percent-encode: all but the usual characters of paths, so that no reader of a row can
/// mistake a label for markup.
const ENCODED: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'_').remove(b'-').remove(b':').remove(b'#');

/// Names an image in the profile: any text, or a path.
///
/// A profile row holds the label's exact bytes, percent-encoded. `Display` and serialisation give plain
/// text, with U+FFFD in place of invalid Unicode.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Label(Arc<OsStr>);

impl Label {
    /// Creates a label from text or a path.
    pub fn new(text: impl AsRef<OsStr>) -> Self {
        Self(text.as_ref().into())
    }

    /// The path with `#FRAME` after it, if there is a frame.
    pub fn of_file(path: impl AsRef<OsStr>, frame: Option<u32>) -> Self {
        let mut text = path.as_ref().to_owned();
        if let Some(frame) = frame {
            text.push(format!("#{frame}"));
        }
        Self(text.into())
    }

    pub(super) fn encoded(&self) -> impl fmt::Display {
        percent_encode(self.0.as_encoded_bytes(), ENCODED)
    }
}

impl AsRef<OsStr> for Label {
    fn as_ref(&self) -> &OsStr {
        &self.0
    }
}

impl fmt::Display for Label {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.display().fmt(out)
    }
}

impl Serialize for Label {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Label {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer).map(Self::new)
    }
}
