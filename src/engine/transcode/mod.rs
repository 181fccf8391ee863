//! Transcoding as a job. Groups re-code the files' codestreams, and the group that finishes a file's
//! last codestream writes the boxes or DICOM elements around them again.

mod file;
mod in_tiles;
mod notice;
mod steps;
mod wrapping;

use std::sync::OnceLock;

pub use self::file::Extent;
use self::file::{Done, File};
pub use self::in_tiles::transcode_in_tiles;
use self::wrapping::Wrapping;
use super::cutting::Cost;
use super::fleet::{Fleet, Place};
use super::job::{Group, Job, Seat};
use super::route::{Route, Work};
use crate::backend::{Session, TranscodeLane};
use crate::codestream::Header;
use crate::container::ContainerKind;
use crate::error::{Error, Result, Warning};
use crate::image::DEEP_SAMPLE_WEIGHT;
use crate::memory;
use crate::plan::{COPIES_OF_OUTPUT, RecodeRequest};
use crate::profile::Activity;

const FILES_PER_THREAD: usize = 32;

/// An HTJ2K file that decodes to the same samples as the one it was made from.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Transcoded {
    /// The whole file.
    pub bytes: Vec<u8>,
    /// Warnings about what the input had and this file lacks or holds in another form.
    pub warnings: Vec<Warning>,
    /// The same as `warnings`, as plain text.
    pub notices: Vec<&'static str>,
}

pub struct TranscodeJob<'a> {
    fleet: &'a Fleet<dyn TranscodeLane>,
    /// Each file, with the container that its output is to have.
    inputs: &'a [(&'a [u8], Option<ContainerKind>)],
    request: &'a RecodeRequest,
    /// How many similar calls are expected to follow and share the cost of starting a GPU.
    later_calls: u64,
    route: OnceLock<Route>,
    files: Vec<File<'a>>,
}

/// One of a file's codestreams, and what its main header says of the work.
#[derive(Clone, Copy)]
pub struct Codestream {
    file: usize,
    part: usize,
    samples: u64,
    /// How many times the usual memory each sample takes.
    weight: u64,
    classic_bytes: u64,
    /// The memory for its index and its output.
    more_bytes: u64,
}

impl<'a> TranscodeJob<'a> {
    pub fn new(
        fleet: &'a Fleet<dyn TranscodeLane>,
        inputs: &'a [(&'a [u8], Option<ContainerKind>)],
        request: &'a RecodeRequest,
        later_calls: u64,
    ) -> Self {
        let files = inputs.iter().map(|_| File::default()).collect();
        Self { fleet, inputs, request, later_calls, route: OnceLock::new(), files }
    }

    pub fn finish(self) -> (Vec<Result<(Transcoded, Extent)>>, Route) {
        let route = self.route.into_inner().unwrap_or(Route::NO_GPU);
        (self.files.into_iter().map(File::finish).collect(), route)
    }

    fn settle(&self, Codestream { file, part, .. }: Codestream, result: Result<Done>) {
        match result {
            Ok(done) => self.files[file].add(part, done),
            Err(error) => self.files[file].fail(part, error),
        }
    }

    /// Finds a file's codestreams, up to the first fault. That fault becomes the file's error.
    fn codestreams_of(&self, file: usize) -> Vec<Codestream> {
        let ((bytes, wanted), mut found) = (self.inputs[file], Vec::new());
        let wrapping = Wrapping::new(bytes, self.request, wanted);
        let outcome = wrapping.and_then(|it| self.files[file].open(it)).and_then(|wrapping| {
            (0..wrapping.part_count())
                .try_for_each(|part| memory::push(&mut found, self.weigh(wrapping, file, part)?))
        });
        if let Err(error) = outcome {
            self.files[file].fail(found.len(), error);
        }
        found
    }

    fn weigh(&self, wrapping: &Wrapping, file: usize, part: usize) -> Result<Codestream> {
        let own = wrapping.part(part)?;
        let read = || {
            let header = Header::read_main(own.bytes[..own.range.end].into(), own.range.clone())?;
            wrapping.request.check_tiles(&header.size)?;
            let tiles = self.request.tiles_of(&header.size);
            let index = header.estimate_index(tiles, self.request.max_memory)?;
            let bytes = header.range.len() as u64;
            Ok(Codestream {
                file,
                part,
                samples: header.size.samples_in(header.size.area_of(tiles)),
                weight: if header.size.needs_long_coefficients() { DEEP_SAMPLE_WEIGHT } else { 1 },
                classic_bytes: if header.announces_classic() { bytes } else { 0 },
                more_bytes: index + COPIES_OF_OUTPUT * bytes,
            })
        };
        read().map_err(|error| own.in_file(error))
    }

    /// Chooses the back end, and starts the GPUs if they are chosen.
    fn place(&self, all: &[Codestream], session: &mut Session) -> Result<Vec<Place>> {
        let fleet = self.fleet;
        let work =
            all.iter().map(|it| Work { samples: it.samples, classic_bytes: it.classic_bytes });
        let wanted = fleet.choose(false, Work::equivalent_samples(work), self.later_calls);
        let route = fleet.prepare(wanted, false, &mut session.recorder)?;
        let place = |item: &Codestream| {
            if fleet.runs_on_gpu(route, item.cost()) { Place::AnyGpu } else { Place::Host }
        };
        let places = Vec::from_iter(all.iter().map(place));
        let ran = [Place::Host, Place::AnyGpu].map(|place| places.contains(&place));
        self.route.get_or_init(|| route.as_it_ran(ran[0], ran[1]));
        Ok(places)
    }
}

impl Codestream {
    fn cost(&self) -> Cost {
        Cost { samples: self.samples.saturating_mul(self.weight), more_bytes: self.more_bytes }
    }
}

impl Job for TranscodeJob<'_> {
    type Lane = dyn TranscodeLane;
    type Item = Codestream;

    fn begin(&self, session: &mut Session) -> Vec<Group<Codestream>> {
        let numbers = Vec::from_iter(0..self.files.len());
        let found = session.recorder.region_of(Activity::Parse, |region| {
            session.workers.map(region, &numbers, FILES_PER_THREAD, |&file, laps| {
                let found = self.codestreams_of(file);
                laps.lap(Activity::Parse);
                found
            })
        });
        let all = found.concat();
        match self.place(&all, session) {
            Ok(places) => {
                self.fleet.cut_by_place(places.into_iter().zip(all), usize::MAX, Codestream::cost)
            }
            Err(error) => {
                self.fail(&all, &error, false);
                Vec::new()
            }
        }
    }

    async fn run(
        &self,
        items: &[Codestream],
        seat: &mut Seat<dyn TranscodeLane>,
    ) -> Result<Vec<Group<Codestream>>> {
        self.recode(items, seat).await.map(|()| Vec::new())
    }

    fn fail(&self, items: &[Codestream], error: &Error, _: bool) {
        items.iter().for_each(|&item| self.settle(item, Err(error.clone())));
    }
}
