//! A job and its stages, on the threads that ran them.

use std::ops::Range;
use std::time::Instant;

use serde_json::json;

use super::event::{Event, Events, Time, Track, WithKeys};
use super::lanes::{Lanes, Owner};
use crate::profile::job::JobSlice;
use crate::profile::keys::Keys;
use crate::profile::timeline::HostThread;

#[derive(Default)]
pub struct JobTracks(Lanes);

impl JobTracks {
    pub fn draw_stages(&mut self, slices: &[JobSlice], epoch: Instant, events: &mut Events) {
        for JobSlice { name, label, thread, start, end } in slices {
            let owner = Owner::JobThread(thread.number);
            let (track, ts, dur) = self.place(owner, thread, *start..*end, epoch, events);
            let args = label.as_ref().map(|label| json!({ "label": label.encoded().to_string() }));
            events.push(Event { args, ..Event::slice(name, "job_stage", track, ts, dur) });
        }
    }

    pub fn draw_job(
        &mut self,
        (path, keys): (&str, &Keys),
        caller: &HostThread,
        time: Range<Instant>,
        epoch: Instant,
        events: &mut Events,
    ) {
        let (track, ts, dur) = self.place(Owner::Job, caller, time, epoch, events);
        events.push(
            Event::slice(path, "job", track, ts, dur).with(WithKeys { others: json!({}), keys }),
        );
    }

    /// A slice's track, start and duration.
    fn place(
        &mut self,
        owner: Owner,
        thread: &HostThread,
        time: Range<Instant>,
        epoch: Instant,
        events: &mut Events,
    ) -> (Track, Time, Time) {
        let [start, end] =
            [time.start, time.end].map(|it| Time::from_duration(it.duration_since(epoch)));
        (self.0.claim(owner, thread.name.as_deref(), (start, end), events), start, end.since(start))
    }
}
