//! What a file can lose in transcoding. Its samples never change.

use crate::codestream::Quirk;
use crate::error::{Setting, Warning, WarningKind};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Notice {
    LayersMerged,
    BoxesDropped,
    IndexDropped,
    TrailerDropped,
    IconKept,
    FrameBoxesDropped,
    PreambleCleared,
    NotProgressive,
    OfInput(Quirk),
}

impl Notice {
    pub fn text(self) -> &'static str {
        match self {
            Self::LayersMerged => "the quality layers were merged into one",
            Self::BoxesDropped => {
                "a bare codestream has no place for the colour space, palette and other boxes; .jph keeps them"
            }
            Self::IndexDropped => {
                "the JPIP index boxes were left out, as their offsets no longer hold"
            }
            Self::TrailerDropped => "the bytes after the last box were left out",
            Self::IconKept => "the DICOM icon image was kept as it is, not re-coded",
            Self::FrameBoxesDropped => {
                "the JP2 boxes around the frames were left out, as DICOM allows only codestreams"
            }
            Self::PreambleCleared => {
                "the preamble that made the file a TIFF too was cleared, as its offsets no \
                 longer hold"
            }
            Self::NotProgressive => {
                "the transfer syntax is no longer .202, which needs lossless frames in RPCL order, \
                 with TLM markers and a lowest resolution of at most 64 pixels"
            }
            Self::OfInput(Quirk::CinemaColours) => {
                "an HT codestream has no digital cinema profile, so nothing says any more that \
                 the colours are XYZ"
            }
            Self::OfInput(quirk) => quirk.text(),
        }
    }

    pub fn warning(self) -> Warning {
        let of_kind = |kind| Warning::new(kind, self.text());
        match self {
            Self::LayersMerged | Self::NotProgressive => of_kind(WarningKind::Changed),
            Self::BoxesDropped => {
                let cause =
                    "a bare codestream has no place for the colour space, palette and other boxes";
                let remedy = (Setting::Container.choice("jph"), " keeps them");
                Warning::new(WarningKind::Dropped, cause).with_remedy(remedy)
            }
            Self::IndexDropped
            | Self::TrailerDropped
            | Self::FrameBoxesDropped
            | Self::PreambleCleared
            | Self::OfInput(Quirk::CinemaColours) => of_kind(WarningKind::Dropped),
            Self::OfInput(quirk) => quirk.warning(),
            Self::IconKept => of_kind(WarningKind::Unchanged),
        }
    }
}
