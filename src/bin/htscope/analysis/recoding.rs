//! Re-codes files for a trial, but only where every sample and all metadata survive.

use std::collections::BTreeSet;
use std::sync::Arc;

use htscope::{
    Backend, ContainerKind, Decoder, Error, ErrorKind, Remedy, Result, Setting, TranscodeOptions,
    WarningKind, Wavelet, inspect, transcode,
};
use memchr::memmem::find;

use super::format::{Layout, Operation, Recoding, Settings};
use super::workload::{Content, InputFile, Workload, encode_on_cpu};
use crate::{flags, memory};

const COMMENT_MARKER: [u8; 2] = [0xFF, 0x64];
const REGISTRATION_MARKER: [u8; 2] = [0xFF, 0x63];
const FIRST_TILE_PART: [u8; 4] = [0xFF, 0x90, 0, 10];

pub struct Recoded {
    pub workload: Workload,
    /// The files that could not be re-coded and stay as they are: each one's index, and the reason.
    pub spared: Vec<(usize, Error)>,
    /// What changed, other than the layout.
    pub changes: BTreeSet<String>,
}

/// Re-codes the files as the settings ask, which gives the workload that a decode with them reads.
pub fn recode(workload: &Workload, settings: &Settings) -> Result<Recoded> {
    let mut recoded =
        Recoded { workload: workload.clone(), spared: Vec::new(), changes: BTreeSet::new() };
    if workload.operation != Operation::Decode || !settings.recodes() {
        return Ok(recoded);
    }
    let (mut room, mut container) = (settings.max_memory, None);
    for place in settings.only.clone().unwrap_or_else(|| (0..workload.files.len()).collect()) {
        let file = workload.coded(place, settings)?;
        let made = match (&settings.layout, &settings.transcode) {
            (Some(layout), _) => retile(&file, layout, &mut container, settings),
            (None, recoding) => {
                let options = recoding.clone().unwrap_or_default().options();
                transcode_whole(
                    &file,
                    options.max_memory(settings.max_memory),
                    &mut recoded.changes,
                )
            }
        };
        match made {
            Ok(made) => {
                let bytes = made.len() as u64;
                room = room.checked_sub(bytes).ok_or_else(|| {
                    let cause = "the re-coded files together pass the memory budget";
                    let remedy = Remedy::new("name fewer files").or(("raise ", Setting::MaxMemory));
                    Error::new(ErrorKind::Limit, cause, remedy)
                })?;
                let (path, content) = (workload.files[place].path.clone(), Content::Coded(made));
                recoded.workload.files[place] = Arc::new(InputFile { path, bytes, content });
            }
            Err(error) => recoded.spared.push((place, error)),
        }
    }
    Ok(recoded)
}

fn loss(cause: impl Into<String>) -> Error {
    Error::invalid(cause.into(), "encode it again from its original")
}

fn transcode_whole(
    file: &[u8],
    options: TranscodeOptions,
    changes: &mut BTreeSet<String>,
) -> Result<Vec<u8>> {
    memory::check_for_codec(memory::for_transcoding(file.len() as u64), 0)?;
    // Starting CUDA here would change what `auto` chooses for the calls that are measured.
    let options = options.backend(Backend::Cpu);
    // The transcoder's error advises decoding and encoding again, which would degrade a lossy file
    // further. So it is replaced.
    let made = transcode(file, &options).map_err(|error| match error.kind() {
        ErrorKind::InvalidRequest => loss("another layout would alter its samples"),
        _ => error,
    })?;
    let worded = |kind| {
        let of_kind = made.warnings.iter().filter(move |warning| warning.kind() == kind);
        of_kind.map(|warning| warning.worded(flags::running()))
    };
    if let Some(dropped) = worded(WarningKind::Dropped).next() {
        return Err(loss(format!("transcoding would lose metadata: {dropped}")));
    }
    changes.extend(worded(WarningKind::Changed));
    Ok(made.bytes)
}

/// Changes a file's tiles by decoding it and encoding it again without loss, which keeps nothing but the
/// samples. The suggested command can write only one kind of container, so the first file sets
/// `container` and the others must match it.
fn retile(
    file: &[u8],
    layout: &Layout,
    container: &mut Option<ContainerKind>,
    settings: &Settings,
) -> Result<Vec<u8>> {
    let info = inspect(file)?;
    if info.wavelet != Wavelet::Reversible53 {
        return Err(loss("a lossy file gets other tiles only by losing more"));
    }
    let header = &file[..find(file, &FIRST_TILE_PART).unwrap_or(file.len())];
    let is_plain = matches!(info.container, ContainerKind::Codestream | ContainerKind::Jph)
        && matches!(info.components.len(), 1 | 3)
        && info.components.iter().all(|component| component.subsampling == [1, 1])
        && info.origin == [0, 0]
        && [COMMENT_MARKER, REGISTRATION_MARKER].iter().all(|it| find(header, it).is_none())
        && htscope::Source::for_one_pass(file)?.metadata_kinds().is_empty();
    let lost_metadata = || loss("other tiles would cost the file its metadata or its sampling");
    if !is_plain {
        return Err(lost_metadata());
    }
    if info.levels != layout.levels || container.is_some_and(|it| it != info.container) {
        return Err(Error::invalid("it is not coded like the others", "profile it alone"));
    }
    let mut decoder = Decoder::new(settings.decoder_options().backend(Backend::Cpu))?;
    let bytes = decoder.format_of(file)?.byte_len();
    memory::check_for_codec(bytes.min(settings.max_memory), settings.threads)?;
    let options = layout.encoder_options().container(info.container);
    let made = encode_on_cpu(&decoder.decode(file)?, options.max_memory(settings.max_memory))?;
    if boxes_of(&made) != boxes_of(file) && info.container == ContainerKind::Jph {
        return Err(lost_metadata());
    }
    *container = Some(info.container);
    Ok(made)
}

/// The boxes that come before the codestream box.
fn boxes_of(file: &[u8]) -> &[u8] {
    const LENGTH_FIELD: usize = 4;
    &file[..find(file, b"jp2c").unwrap_or(0).saturating_sub(LENGTH_FIELD)]
}

impl Recoding {
    fn options(&self) -> TranscodeOptions {
        let mut options = TranscodeOptions::default();
        if let Some([width, height]) = self.block {
            options = options.block_size(width, height);
        }
        if let Some(size) = self.precincts {
            options = options.precincts(&[size]);
        }
        if self.index { options.tlm(true).plt(true) } else { options }
    }
}
