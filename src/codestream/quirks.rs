//! Irregularities that leave a codestream's samples decodable, but that its user should be warned of.

use std::ops::{BitOr, BitOrAssign};

use crate::error::{Setting, Warning, WarningKind};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Quirk {
    AbsentLayers,
    SurplusPasses,
    BytesAfterPackets,
    BytesBetweenTileParts,
    OverlongTilePart,
    FurtherCodestreams,
    CinemaColours,
}

/// A set of quirks. Each is reported once for an image, however many tiles or blocks have it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Quirks(u8);

impl Quirk {
    const ALL: [Self; 7] = [
        Self::AbsentLayers,
        Self::SurplusPasses,
        Self::BytesAfterPackets,
        Self::BytesBetweenTileParts,
        Self::OverlongTilePart,
        Self::FurtherCodestreams,
        Self::CinemaColours,
    ];

    /// The set of this quirk alone, or the empty set.
    pub fn when(self, applies: bool) -> Quirks {
        Quirks(u8::from(applies) << self as u8)
    }

    pub fn text(self) -> &'static str {
        match self {
            Self::AbsentLayers => {
                "the codestream ends without the last quality layers that its header announces, \
                 so the image may be coarser than was meant"
            }
            Self::SurplusPasses => {
                "a code-block has more coding passes than its bit-planes allow, and the surplus \
                 was ignored"
            }
            Self::BytesAfterPackets => "bytes after a tile's last packet were ignored",
            Self::BytesBetweenTileParts => "bytes that belong to no tile-part were ignored",
            Self::OverlongTilePart => {
                "the last tile-part states a length that reaches past the end of the codestream"
            }
            Self::FurtherCodestreams => {
                "the file holds further codestreams, and only the first was read"
            }
            Self::CinemaColours => {
                "the codestream has a digital cinema profile, whose colours are XYZ; they were \
                 not converted to RGB"
            }
        }
    }

    pub fn warning(self) -> Warning {
        match self {
            Self::FurtherCodestreams => Warning::new(WarningKind::Dropped, self.text())
                .with_remedy((
                    "if they are frames that follow each other, add ",
                    Setting::Sequence,
                )),
            Self::CinemaColours => Warning::new(WarningKind::Unchanged, self.text()),
            _ => Warning::new(WarningKind::Irregular, self.text())
                .with_remedy("if the image looks wrong, the file is damaged: get an intact copy"),
        }
    }
}

impl Quirks {
    pub fn iter(self) -> impl Iterator<Item = Quirk> {
        Quirk::ALL.into_iter().filter(move |&quirk| self.has(quirk))
    }

    pub fn has(self, quirk: Quirk) -> bool {
        self.0 & quirk.when(true).0 != 0
    }
}

impl BitOr for Quirks {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitOrAssign for Quirks {
    fn bitor_assign(&mut self, other: Self) {
        *self = *self | other;
    }
}
