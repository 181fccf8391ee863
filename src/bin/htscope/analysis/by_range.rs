//! What it costs to read a part of a remote file, and what that would cost with an index.

use std::io;
use std::time::Duration;

use htscope::{Backend, ByRange, DecodeReport, Decoder, ReadRanges, Request, Result, Source};

use super::command::Commands;
use super::format::{Cause, Operation, Profile, Recoding, Settings, Suspect};
use super::leads::SKIPPABLE_PRECINCT;
use super::recoding::recode;
use super::workload::Workload;
use crate::document::figures::{counted, size, time};
use crate::remote::{self, BYTES_PER_ROUND_TRIP, Remote};

/// A copy in memory, which is read in the pieces that a remote file would be.
struct AsIfRemote(Vec<u8>);

impl ReadRanges for AsIfRemote {
    fn length(&self) -> io::Result<u64> {
        Ok(self.0.len() as u64)
    }

    fn read_range(&self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        buffer.copy_from_slice(&self.0[offset as usize..][..buffer.len()]);
        Ok(())
    }

    fn bytes_per_round_trip(&self) -> u64 {
        BYTES_PER_ROUND_TRIP
    }
}

struct Reading {
    count: u64,
    bytes: u64,
    time: Duration,
    /// The share of the call's wall time that was spent reading.
    share: f64,
}

impl Reading {
    /// Measures the reads of one decode, not counting those for the file's first header.
    fn of(file: impl ReadRanges + 'static, settings: &Settings) -> Result<Self> {
        let source = Source::new(ByRange::new(file)?)?;
        let mut decoder = Decoder::new(settings.decoder_options().backend(Backend::Cpu))?;
        decoder.set_profile(true);
        decoder.decode(settings.select(Request::from(&source), settings.frame.unwrap_or(0)))?;
        let key =
            |get: fn(&DecodeReport) -> Option<u64>| decoder.report().and_then(get).unwrap_or(0);
        let micros = key(|it| it.read_us);
        Ok(Self {
            count: key(|it| it.read_count),
            bytes: key(|it| it.read_bytes),
            time: Duration::from_micros(micros),
            share: micros as f64 / key(|it| Some(it.wall_total_us)).max(micros).max(1) as f64,
        })
    }

    fn cost(&self) -> u64 {
        self.bytes + self.count * BYTES_PER_ROUND_TRIP
    }
}

/// Looks at the first input that is an address. Returns a suspect if an index (TLM and PLT markers)
/// would at least halve the cost of reading it.
pub fn suspect(profile: &Profile, workload: &Workload, commands: &Commands) -> Option<Suspect> {
    let settings = &profile.settings;
    let place = workload.files.iter().position(|file| remote::is_address(&file.path))?;
    if profile.operation != Operation::Decode || settings.region.is_none() && settings.reduce == 0 {
        return None;
    }
    let precincts = profile.inputs[place].layout.precincts.is_empty().then_some(SKIPPABLE_PRECINCT);
    let transcode = Some(Recoding { block: None, precincts, index: true });
    let indexed = Settings { transcode, only: Some(vec![place]), ..settings.clone() };
    let copy = recode(workload, &indexed).ok()?.workload.coded(place, settings).ok()?.into_owned();
    let now = Reading::of(Remote::open(&workload.files[place].path).ok()??, settings).ok()?;
    let then = Reading::of(AsIfRemote(copy), settings).ok()?;
    let evidence = format!(
        "The request took {} of {} in all, for {}. With an index it takes {} of {}.",
        counted(now.count, "read"),
        size(now.bytes as f64),
        time(now.time.as_nanos() as f64),
        counted(then.count, "read"),
        size(then.bytes as f64),
    );
    let command = commands.recoding(&indexed).map(|(line, _)| line);
    (2 * then.cost() < now.cost())
        .then(|| Suspect::new(Cause::ReadLayout, now.share, evidence, command))
}
