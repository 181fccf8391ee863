//! Reads a Chrome trace an event at a time, and makes a line of each operation.

use std::fmt::{self, Write};
use std::io::{BufReader, Read};

use serde::Deserialize;
use serde::de::{DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

use super::digest::Digest;
use super::format::Origin;
use super::line::clock_us;

const STAGE_TRACK: u64 = 1;
/// No operation has this many stages.
const MOST_STAGES: usize = 32;
const WITHOUT_CLOCK: &str = "a trace without clock times starts at 0, so its calls are not placed among those of other files";

#[derive(Default, Deserialize)]
#[serde(default)]
struct Event {
    name: String,
    cat: String,
    ph: String,
    pid: Value,
    tid: Value,
    ts: f64,
    dur: f64,
    args: Option<Map<String, Value>>,
}

struct Reader<'a> {
    digest: &'a mut Digest,
    /// The events of the latest operation on the stage track. If the trace also has an event for the
    /// operation as a whole, that comes later.
    stages: Vec<Event>,
    is_one_of_several: bool,
    /// The clock time at which the trace starts, once an operation's `started` has revealed it.
    zero_us: Option<u64>,
}

/// What was read before an error stays in `digest`.
pub fn read(
    text: impl Read,
    digest: &mut Digest,
    is_one_of_several: bool,
) -> serde_json::Result<()> {
    let mut reader = Reader { digest, stages: Vec::new(), is_one_of_several, zero_us: None };
    (&mut reader).deserialize(&mut serde_json::Deserializer::from_reader(BufReader::new(text)))?;
    reader.add_from_stage_track(None);
    Ok(())
}

/// Replaces the characters that would end a value in a profile line.
pub fn word(text: &str) -> String {
    text.replace(|it: char| it.is_whitespace() || it.is_control() || "\"\\".contains(it), "_")
}

/// Reads a whole number, even if a tool has rewritten 5 as 5.0.
fn whole(number: &Value) -> u64 {
    number.as_u64().or(number.as_f64().map(|it| it as u64)).unwrap_or(0)
}

impl Reader<'_> {
    fn take(&mut self, event: Event) {
        let has = |key| event.args.as_ref().is_some_and(|args| args.contains_key(key));
        if event.ph != "X" {
        } else if whole(&event.pid) == STAGE_TRACK {
            if self.stages.len() == MOST_STAGES
                || self.stages.iter().any(|it| it.name == event.name)
            {
                self.add_from_stage_track(None);
            }
            self.stages.push(event);
        } else if event.cat == "operation" && has("total_us") {
            self.stages.clear();
            let started = event.args.as_ref().and_then(|args| args.get("started")?.as_str());
            self.zero_us =
                started.and_then(clock_us).and_then(|it| it.checked_sub(event.ts as u64));
            self.add_from_arguments("j2k_profile", &event);
        } else if event.cat == "operation" {
            self.add_from_stage_track(Some(&event));
        } else if event.cat == "job" && has("wall_total_us") {
            self.add_from_arguments("j2k_profile_job", &event);
        } else if event.cat == "job_stage" && event.name != "codec" {
            self.add_step(&event);
        }
    }

    fn add_from_arguments(&mut self, first_word: &str, event: &Event) {
        let mut line = format!("{first_word} codec=j2k path={}", word(&event.name));
        for (key, value) in event.args.iter().flatten().filter(|(key, _)| *key != "operation") {
            let _ = match value {
                Value::String(text) => write!(line, " {}={}", word(key), word(text)),
                other => write!(line, " {}={}", word(key), whole(other)),
            };
        }
        self.digest.add(line.as_bytes(), Origin::Trace, None);
    }

    fn add_step(&mut self, event: &Event) {
        let label = event.args.as_ref().and_then(|args| args.get("label")?.as_str());
        let line = format!(
            "j2k_profile_step codec=j2k path={} thread=job/{} wall_total_us={} label={}",
            word(&event.name),
            whole(&event.tid),
            event.dur as u64,
            word(label.unwrap_or_default())
        );
        let start_us = self.zero_us.map(|zero| zero.saturating_add(event.ts as u64));
        self.digest.add(line.as_bytes(), Origin::Trace, start_us);
    }

    /// Builds a line from the collected stage events. That is needed for j2k-cuda's traces, and for
    /// those of htscope whose `call` event has no timing keys.
    fn add_from_stage_track(&mut self, call: Option<&Event>) {
        let stages = std::mem::take(&mut self.stages);
        let Some(first) = stages.first() else { return };
        let op = call.and_then(|call| call.args.as_ref()?.get("op")?.as_str()).unwrap_or("htj2k");
        let mut line = format!("j2k_profile codec=j2k op={} path={}", word(op), word(&first.cat));
        let refine = stages.iter().find(|it| it.name == "ht_refine").map_or(0.0, |it| it.dur);
        let mut total = 0u64;
        for stage in &stages {
            // The cleanup's slice covers the refinement too.
            let own = (stage.dur - if stage.name == "ht_cleanup" { refine } else { 0.0 }) as u64;
            total = total.saturating_add(own);
            let _ = write!(line, " {}_us={own}", word(&stage.name));
        }
        let _ = write!(line, " total_us={total}");
        if let Some(call) = call {
            let thread = whole(&call.tid);
            let _ =
                write!(line, " wall_total_us={} thread=trace/{thread}", call.dur.round() as u64);
        }
        if call.is_some() && self.is_one_of_several {
            self.digest.note(WITHOUT_CLOCK);
        }
        let start_us = call.filter(|_| !self.is_one_of_several).map(|call| call.ts as u64);
        self.digest.add(line.as_bytes(), Origin::Trace, start_us);
    }
}

impl<'de> DeserializeSeed<'de> for &mut Reader<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

/// A trace is an object with `traceEvents`, or a bare list of events.
impl<'de> Visitor<'de> for &mut Reader<'_> {
    type Value = ();

    fn expecting(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str("a list of events")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<(), A::Error> {
        while let Some(key) = fields.next_key::<String>()? {
            match key.as_str() {
                "traceEvents" => fields.next_value_seed(&mut *self)?,
                _ => drop(fields.next_value::<IgnoredAny>()?),
            }
        }
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut events: A) -> Result<(), A::Error> {
        while let Some(event) = events.next_element()? {
            self.take(event);
        }
        Ok(())
    }
}
