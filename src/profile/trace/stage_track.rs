//! The row's stage values laid end to end, on `pid` 1, `tid` 1. Nothing else goes in that `pid`.

use std::time::Duration;

use super::event::{Event, Events, Time, Track};
use crate::profile::emit::Operation;

const TRACK: Track = Track { pid: 1, tid: 1 };

#[derive(Default, Clone, Copy)]
pub struct StageTrack {
    /// Where the last operation ended.
    end_us: Option<u64>,
}

impl StageTrack {
    pub fn draw(&mut self, operation: &Operation, real_start: Duration, events: &mut Events) {
        let mut clock = self.end_us.map_or(0, |end| end.max(real_start.as_micros() as u64));
        for group in operation.stages.chunk_by(|_, next| next.nested) {
            let whole = group.iter().map(|stage| stage.us).fold(0, u64::saturating_add);
            for stage in group {
                let length = if stage.nested { stage.us } else { whole };
                let (ts, dur) = (Time::from_micros(clock), Time::from_micros(length));
                events.push(Event::slice(stage.name, operation.path, TRACK, ts, dur));
            }
            clock = clock.saturating_add(whole);
        }
        self.end_us = Some(clock);
    }
}
