//! What Rsiz announces: a profile, or extensions of Part 2 (T.800 A.5.1, T.801 A.2).

use super::marker::{COC, COD, NLT, Segment};
use crate::error::{Error, Result};

pub const PART_2_REMEDY: &str = "encode the image again without extensions of JPEG 2000 Part 2";

const PART_2: u16 = 0x8000;
const NON_LINEARITY: u16 = 0x0200;
/// The cinema profiles: 2K and 4K, their scalable forms, and long-term storage.
const CINEMA_PROFILES: std::ops::RangeInclusive<u16> = 3..=7;
/// The bit of Rsiz that HT codestreams set, in addition to any profile (T.814 A.2).
const HAS_CAP_MARKER: u16 = 0x4000;

#[derive(Debug, Clone, Copy)]
pub struct Capabilities(u16);

impl Capabilities {
    /// Reads Rsiz. A SIZ marker that is too short announces nothing here, and is refused when its
    /// sizes are read.
    pub fn of(mut siz: Segment) -> Self {
        Self(siz.u16().unwrap_or(0))
    }

    /// Rsiz for an HT codestream.
    pub fn to_write(has_floats: bool) -> u16 {
        HAS_CAP_MARKER | if has_floats { PART_2 | NON_LINEARITY } else { 0 }
    }

    /// The profile that the codestream claims to keep to (T.800 table A.10).
    pub fn profile(self) -> String {
        let name = match self.0 & !HAS_CAP_MARKER {
            0 => "unrestricted",
            1 => "profile 0",
            2 => "profile 1",
            3 => "2K digital cinema",
            4 => "4K digital cinema",
            5 => "scalable 2K digital cinema",
            6 => "scalable 4K digital cinema",
            7 => "long-term storage",
            0x0100..=0x03FF => "broadcast",
            0x0400..=0x09FF => "IMF",
            PART_2.. => "Part 2",
            _ => "unknown",
        };
        format!("{name} (Rsiz {:04X})", self.0)
    }

    pub fn is_cinema(self) -> bool {
        CINEMA_PROFILES.contains(&(self.0 & !HAS_CAP_MARKER))
    }

    /// Refuses a header that uses an extension of Part 2. Some writers announce Part 2 without using
    /// any of it, so the announcement alone is accepted. Extensions that appear as new values in COD,
    /// QCD and RGN are refused where those markers are read.
    pub fn check<'a>(
        self,
        component_count: usize,
        mut header: impl Iterator<Item = Segment<'a>>,
    ) -> Result<()> {
        if self.0 & PART_2 == 0 {
            return Ok(());
        }
        header.try_for_each(|segment| match extension_in(segment, component_count) {
            Some(name) => {
                let feature = format_args!("extensions of JPEG 2000 Part 2, here {name}");
                Err(Error::unsupported(feature, PART_2_REMEDY).at(segment.offset))
            }
            None => Ok(()),
        })
    }
}

fn extension_in(segment: Segment, component_count: usize) -> Option<&'static str> {
    // With over 256 components, the index that starts a COC has a second byte (T.800 A.6.2).
    let skipped = usize::from(segment.marker == COC && component_count > 256);
    Some(match (segment.marker, segment.rest.get(skipped..)?) {
        (0xFF5A | 0xFF5B, _) => "quantisation by precinct",
        (0xFF70, _) => "a variable DC offset",
        (0xFF71, _) => "visual masking",
        (0xFF72 | 0xFF73, _) => "an arbitrary decomposition",
        (0xFF74 | 0xFF75 | 0xFF77 | 0xFF78, _) => "a multiple component transform",
        // NLT type 0 changes nothing, and type 3 marks floats.
        (NLT, [_, _, _, 0 | 3, ..]) => return None,
        (NLT, [_, _, _, 1, ..]) => "a non-linear point transform of type 1, a gamma curve",
        (NLT, [_, _, _, 2, ..]) => "a non-linear point transform of type 2, a look-up table",
        (NLT, _) => "a non-linear point transform of an unknown type",
        (COD, [flags, _, _, _, _, style @ ..]) if asks_for_overlap(*flags, style) => OVERLAP,
        (COC, [_, flags, style @ ..]) if asks_for_overlap(*flags, style) => OVERLAP,
        _ => return None,
    })
}

const OVERLAP: &str = "single sample overlap";

/// Whether a coding style has the extra field that Part 2 adds for single sample overlap, with any
/// bit set in it.
fn asks_for_overlap(flags: u8, style: &[u8]) -> bool {
    let [levels, _, _, _, _, rest @ ..] = style else { return false };
    let precinct_bytes = usize::from(flags & 1) * (usize::from(*levels) + 1);
    rest.len() > precinct_bytes && rest.iter().take(2).any(|&byte| byte != 0)
}
