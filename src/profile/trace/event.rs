//! Events in the Chrome trace format.

use std::time::Duration;

use serde::{Serialize, Serializer};
use serde_json::Value;

use crate::profile::keys::Keys;

/// A time in eighths of a microsecond. Those are exact as binary fractions, so a viewer that adds
/// `ts` and `dur` in floating point cannot push a slice past its parent's end.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Time(u128);

impl Time {
    const PER_MICROSECOND: u128 = 8;

    pub fn from_micros(micros: u64) -> Self {
        Self(u128::from(micros) * Self::PER_MICROSECOND)
    }

    pub fn from_duration(duration: Duration) -> Self {
        Self(duration.as_nanos() * Self::PER_MICROSECOND / 1000)
    }

    pub fn since(self, earlier: Self) -> Self {
        Self(self.0.saturating_sub(earlier.0))
    }
}

impl Serialize for Time {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if self.0.is_multiple_of(Self::PER_MICROSECOND) {
            serializer.serialize_u128(self.0 / Self::PER_MICROSECOND)
        } else {
            serializer.serialize_f64(self.0 as f64 / Self::PER_MICROSECOND as f64)
        }
    }
}

#[derive(Clone, Copy, Default, Serialize)]
pub struct Track {
    pub pid: u32,
    pub tid: u64,
}

#[derive(Default, Serialize)]
pub struct Event<'a, Arguments = Value> {
    pub name: &'a str,
    pub cat: &'a str,
    pub ph: &'static str,
    #[serde(flatten)]
    pub track: Track,
    pub ts: Time,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dur: Option<Time>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bp: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub args: Option<Arguments>,
}

/// Event arguments that hold `others`, followed by the keys of a profile line.
#[derive(Serialize)]
pub struct WithKeys<'a> {
    #[serde(flatten)]
    pub others: Value,
    #[serde(flatten, serialize_with = "as_map")]
    pub keys: &'a Keys,
}

fn as_map<S: Serializer>(keys: &Keys, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_map(keys.iter().map(|(key, value)| (key, value)))
}

impl<'a> Event<'a> {
    pub fn slice(name: &'a str, cat: &'a str, track: Track, ts: Time, dur: Time) -> Self {
        Self { name, cat, ph: "X", track, ts, dur: Some(dur), ..Self::default() }
    }

    pub fn with<Arguments>(self, args: Arguments) -> Event<'a, Arguments> {
        let Self { name, cat, ph, track, ts, dur, id, bp, .. } = self;
        Event { name, cat, ph, track, ts, dur, id, bp, args: Some(args) }
    }

    /// `kind` is `process_name` or `thread_name`.
    pub fn label(kind: &'static str, track: Track, label: &str) -> Self {
        let args = serde_json::json!({ "name": label });
        Self { name: kind, cat: "__metadata", ph: "M", track, ..Self::default() }.with(args)
    }

    /// An arrow between the slices that enclose two moments.
    pub fn arrow(id: u64, from: (Track, Time), to: (Track, Time)) -> [Self; 2] {
        let point = |ph, bp, (track, ts)| Self {
            name: "submit",
            cat: "flow",
            ph,
            track,
            ts,
            id: Some(id),
            bp,
            ..Self::default()
        };
        [point("s", None, from), point("f", Some("e"), to)]
    }
}

/// One operation's events, one to a line, with commas between them.
pub struct Events(Vec<u8>);

impl Default for Events {
    /// Reserves room for the events of one image.
    fn default() -> Self {
        Self(Vec::with_capacity(8 << 10))
    }
}

impl Events {
    pub fn push(&mut self, event: Event<impl Serialize>) {
        if !self.0.is_empty() {
            self.0.extend(b",\n");
        }
        serde_json::to_writer(&mut self.0, &event).expect("events have only string keys");
    }

    pub fn into_json(self) -> Vec<u8> {
        self.0
    }
}
