//! Takes one group of codestreams through a transcoding lane.

use super::wrapping::Part;
use super::{Codestream, TranscodeJob};
use crate::backend::{Session, TranscodeLane};
use crate::codestream::{Assembly, RecodedBlock};
use crate::engine::fleet::Place;
use crate::engine::job::Seat;
use crate::error::Result;
use crate::plan::Recoding;
use crate::profile::Activity;

/// A codestream whose packet headers have been read.
struct Read<'a> {
    item: Codestream,
    part: Part<'a>,
    work: Recoding<'a>,
}

impl TranscodeJob<'_> {
    pub(super) async fn recode(
        &self,
        items: &[Codestream],
        seat: &mut Seat<dyn TranscodeLane>,
    ) -> Result<()> {
        let read = self.read(items, seat.place, &mut seat.session);
        seat.session.workers.go_on()?;
        if read.is_empty() {
            return Ok(());
        }
        let work = Vec::from_iter(read.iter().map(|it| &it.work));
        seat.lane.start(&work, seat.neighbours + seat.queued, &mut seat.session)?;
        seat.lane_is_idle().await?;
        let blocks = seat.lane.coded(&work, &mut seat.session)?;
        let files = self.lay_out(&read, blocks, &mut seat.session);
        seat.lane.assemble(&files, &mut seat.session)?;
        seat.lane_is_idle().await?;
        let written = seat.lane.finish(&files, &mut seat.session);

        let finished = files.iter().zip(written).map(|(&(index, _), bytes)| (&read[index], bytes));
        let (finished, Session { workers, recorder }) =
            (Vec::from_iter(finished), &mut seat.session);
        recorder.region_of(Activity::Packetize, |region| {
            let mut threads = vec![(); finished.len()];
            workers.run(region, &mut threads, finished.into_iter(), |(read, bytes), (), laps| {
                let notices = read.part.notices.clone();
                self.settle(read.item, bytes.map(|bytes| (read.work.recoded(bytes), notices)));
                laps.lap(Activity::Packetize);
            });
        });
        Ok(())
    }

    /// Reads the codestreams' packet headers. A codestream that cannot be read gets its error as its
    /// result.
    fn read(
        &self,
        items: &[Codestream],
        place: Place,
        Session { workers, recorder }: &mut Session,
    ) -> Vec<Read<'_>> {
        let bytes_per_sample = self.fleet.station(place).capacity.bytes_per_sample;
        let read = recorder.region_of(Activity::Parse, |region| {
            workers.map(region, items, 1, |&item, laps| {
                let (wrapping, held) = self.files[item.file].wanting(item.part)?;
                let read = wrapping.part(item.part).and_then(|part| {
                    let (bytes, range) = (part.bytes.clone(), part.range.clone());
                    let held =
                        held.saturating_add(item.cost().samples.saturating_mul(bytes_per_sample));
                    let work = Recoding::open(bytes, range, &wrapping.request, held)
                        .and_then(|work| work.with_tiles(workers, region, laps))
                        .map_err(|error| part.in_file(error))?;
                    Ok(Read { item, part, work })
                });
                laps.lap(Activity::Parse);
                read.map_err(|error| self.settle(item, Err(error))).ok()
            })
        });
        read.into_iter().flatten().collect()
    }

    /// Lays out the new codestreams, each paired with its index in `read`. One that has failed gets its
    /// error as its result.
    fn lay_out(
        &self,
        read: &[Read],
        blocks: Vec<Result<Vec<RecodedBlock>>>,
        Session { workers, recorder }: &mut Session,
    ) -> Vec<(usize, Assembly)> {
        let coded = Vec::from_iter(read.iter().zip(blocks));
        let files = recorder.region_of(Activity::Packetize, |region| {
            workers.map(region, &coded, 1, |(Read { item, part, work }, blocks), laps| {
                let file = blocks.as_ref().map_err(Clone::clone).and_then(|it| work.lay_out(it));
                laps.lap(Activity::Packetize);
                file.map_err(|error| self.settle(*item, Err(part.in_file(error)))).ok()
            })
        });
        (0..).zip(files).filter_map(|(index, file)| Some((index, file?))).collect()
    }
}
