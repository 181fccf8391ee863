//! Reads a stored profile, in whichever Unicode encoding an editor has saved it.

use htscope::{Error, ErrorKind, Result};
use serde_json::Value;

use super::format::{BlockTimes, FORMAT, Profile, VERSION};
use crate::memory;

/// Roughly the memory needed for each byte of a profile, which is held as text, as JSON values and as a
/// [`Profile`] at once.
const MEMORY_PER_BYTE: u64 = 8;

pub const MAX_BYTES: u64 = 256 << 20;

pub fn read(bytes: &[u8]) -> Result<Profile> {
    memory::check_available(MEMORY_PER_BYTE * bytes.len() as u64)?;
    let text = text_of(bytes).ok_or_else(|| refusal("this is not UTF-8 or UTF-16 text".into()))?;
    let text = text.trim_start_matches('\u{FEFF}');
    let value: Value =
        serde_json::from_str(text).map_err(|why| refusal(format!("this is not JSON: {why}")))?;
    if value["format"] != FORMAT {
        return Err(refusal(match value.get("traceEvents") {
            Some(_) => "this is a Chrome trace, not a profile".into(),
            None => format!("this JSON is not a profile: it lacks \"format\": \"{FORMAT}\""),
        }));
    }
    match value["version"].as_u64() {
        Some(0) | None => return Err(refusal("the profile has no valid \"version\"".into())),
        Some(version) if version > VERSION.into() => {
            let feature = format!("a profile of version {version}, after {VERSION}");
            return Err(Error::unsupported(feature, "update htscope"));
        }
        Some(_) => {}
    }
    // Parsed from the text again, not from `value`, so that an error includes its line number.
    let profile: Profile = serde_json::from_str(text)
        .map_err(|why| refusal(format!("the profile is damaged: {why}")))?;
    let runs = profile.wall_ns.len();
    if runs == 0 || profile.wall_ns.contains(&0) {
        return Err(refusal("the profile's \"wall_ns\" is empty or holds a 0".into()));
    }
    if let Some(field) = unusable_field(&profile) {
        return Err(refusal(format!("the profile's \"{field}\" is empty or has the wrong length")));
    }
    match profile.stages.iter().find(|stage| stage.samples_ns.len() != runs) {
        Some(stage) => {
            let (name, count) = (&stage.name, stage.samples_ns.len());
            Err(refusal(format!("the stage {name} has {count} samples for {runs} runs")))
        }
        None => Ok(profile),
    }
}

fn unusable_field(profile: &Profile) -> Option<&'static str> {
    let Profile { inputs, kernels, job, file_costs, block_times, .. } = profile;
    let is_ragged =
        |map: &BlockTimes| map.columns == 0 || !map.cells_ns.len().is_multiple_of(map.columns);
    let faults = [
        ("inputs", inputs.is_empty()),
        ("kernels", kernels.iter().any(|kernel| kernel.samples_ns.is_empty())),
        ("job", job.as_ref().is_some_and(|job| job.wall_ns.is_empty())),
        ("file_costs", !file_costs.is_empty() && file_costs.len() != inputs.len()),
        ("block_times", block_times.as_ref().is_some_and(is_ragged)),
    ];
    faults.into_iter().find(|(_, is_faulty)| *is_faulty).map(|(field, _)| field)
}

/// The error for a file that is no profile.
pub fn refusal(cause: String) -> Error {
    Error::new(ErrorKind::UnknownFormat, cause, "make one with `htscope profile --json FILE`")
}

/// Decodes UTF-8 or UTF-16. JSON starts with an ASCII character, so UTF-16 can be recognised even
/// without a byte order mark.
fn text_of(bytes: &[u8]) -> Option<String> {
    let unit = match bytes {
        [0xFF, 0xFE, ..] | [1..=0x7F, 0, ..] => u16::from_le_bytes,
        [0xFE, 0xFF, ..] | [0, 1..=0x7F, ..] => u16::from_be_bytes,
        _ => return String::from_utf8(bytes.to_vec()).ok(),
    };
    let (pairs, []) = bytes.as_chunks() else { return None };
    char::decode_utf16(pairs.iter().copied().map(unit)).map(std::result::Result::ok).collect()
}
