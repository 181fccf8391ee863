//! Works out whether a file is a log, a trace or a saved analysis, and reads it.

use std::fmt::Write;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;
use flate2::bufread::MultiGzDecoder;
use htscope::{Error, ErrorKind, Result};
use serde_json::Value;

use super::digest::Digest;
use super::format::{FORMAT, Origin, Report, VERSION};
use super::{line, trace};
use crate::analysis::format::Profile;
use crate::analysis::stored;
use crate::console;
use crate::files::io_error;

const GZIP_SIGNATURE: [u8; 2] = [0x1F, 0x8B];
/// Enough of a file to tell what it is.
const START_BYTES: u64 = 64 << 10;

/// An analysis that is complete as it is.
pub enum Saved {
    Profile(Box<Profile>),
    Report(Box<Report>),
}

enum Kind {
    Log,
    Trace,
    Saved,
}

/// Adds a log or a trace to `digest`. `-` is standard input.
pub fn read(path: &Path, digest: &mut Digest, is_one_of_several: bool) -> Result<Option<Saved>> {
    let unreadable = |error: io::Error| io_error("cannot read the file", error);
    let (mut text, mut start) = (open(path).map_err(unreadable)?, Vec::new());
    text.by_ref().take(START_BYTES).read_to_end(&mut start).map_err(unreadable)?;
    let kind = Kind::of(&start);
    let (text, before) = (Cursor::new(start).chain(text), digest.lines());
    let fault = match kind {
        Kind::Saved => return read_saved(text).map(Some),
        Kind::Log => line::scan(text, |line| digest.add_line(line)).err().map(|it| it.to_string()),
        Kind::Trace => trace::read(text, digest, is_one_of_several).err().map(|it| it.to_string()),
    };
    match (fault, digest.lines() > before) {
        (Some(why), true) => console::warning(path, format_args!("only its start was read: {why}")),
        (Some(why), false) => return Err(refusal(format!("the file is damaged: {why}"))),
        (None, false) if is_one_of_several => console::warning(path, NO_LINES),
        _ => {}
    }
    Ok(None)
}

pub const NO_LINES: &str = "there is no j2k_profile line or traced operation in it";

pub fn refusal(cause: String) -> Error {
    let remedy = "run the program with J2K_PROFILE_STAGES=1 and save its stderr, as UTF-8 or as \
        UTF-16 with a byte order mark, or use `htscope record`";
    Error::new(ErrorKind::UnknownFormat, cause, remedy)
}

/// Opens a file, undoes any gzip compression, and converts UTF-16 text to UTF-8.
fn open(path: &Path) -> io::Result<impl Read> {
    let file: Box<dyn Read> =
        if path == Path::new("-") { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
    let mut file = BufReader::new(file);
    let bytes: Box<dyn Read> = match file.fill_buf()?.starts_with(&GZIP_SIGNATURE) {
        true => Box::new(MultiGzDecoder::new(file)),
        false => Box::new(file),
    };
    Ok(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes))
}

impl Kind {
    /// A log may be JSON too, with either one JSON value for each line or one value that holds all
    /// lines.
    fn of(start: &[u8]) -> Self {
        let has = |text: &str| memchr::memmem::find(start, text.as_bytes()).is_some();
        let first_value = serde_json::Deserializer::from_slice(start).into_iter::<Value>().next();
        let is_json =
            first_value.is_some_and(|it| it.map_or_else(|error| error.is_eof(), |_| true));
        if !is_json || has("j2k_profile codec=") {
            Self::Log
        } else if has("\"traceEvents\"") || has("\"otherData\"") || has("\"ph\"") {
            Self::Trace
        } else if has("\"htscope-") || has("\"block_costs\"") || has("\"threads_span_us\"") {
            Self::Saved
        } else {
            Self::Log
        }
    }
}

fn read_saved(text: impl Read) -> Result<Saved> {
    #[derive(serde::Deserialize)]
    struct Head {
        format: String,
        version: u32,
    }
    let mut bytes = Vec::new();
    let outcome = text.take(stored::MAX_BYTES).read_to_end(&mut bytes);
    outcome.map_err(|error| io_error("cannot read the file", error))?;
    match serde_json::from_slice(&bytes) {
        Ok(Head { format, version }) if format == FORMAT && version > VERSION => {
            let feature = format!("a report of version {version}, after {VERSION}");
            Err(Error::unsupported(feature, "update htscope"))
        }
        Ok(Head { format, .. }) if format == FORMAT => {
            serde_json::from_slice(&bytes).map(Saved::Report).map_err(|why| {
                Error::invalid(format!("the report is damaged: {why}"), "make it again")
            })
        }
        _ => stored::read(&bytes).map(|profile| Saved::Profile(profile.into())),
    }
}

/// Adds a saved profile to `digest`, with each warm run as one call.
pub fn add_profile(profile: &Profile, digest: &mut Digest) {
    let (op, images) = (profile.op(), profile.work.images);
    for (run, wall_ns) in profile.wall_ns.iter().enumerate() {
        let mut line = format!("j2k_profile codec=j2k op={op} path=profile image_count={images}");
        let _ = write!(line, " wall_total_us={}", wall_ns / 1000);
        let mut stages = std::collections::BTreeMap::<_, u64>::new();
        for stage in &profile.stages {
            *stages.entry(trace::word(&stage.name)).or_default() += stage.samples_ns[run] / 1000;
        }
        for (name, micros) in stages {
            let _ = write!(line, " {name}_us={micros}");
        }
        digest.add(line.as_bytes(), Origin::Profile, None);
    }
}
