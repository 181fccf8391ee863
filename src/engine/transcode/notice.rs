//! What transcoding can cost a file, other than its samples.

use crate::error::{Setting, Warning, WarningKind};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Notice {
    LayersMerged,
    BoxesDropped,
    IndexDropped,
    IconKept,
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
            Self::IconKept => "the DICOM icon image was kept as it is, not re-coded",
        }
    }

    pub fn warning(self) -> Warning {
        let of_kind = |kind| Warning::new(kind, self.text());
        match self {
            Self::LayersMerged => of_kind(WarningKind::Changed),
            Self::BoxesDropped => {
                let cause =
                    "a bare codestream has no place for the colour space, palette and other boxes";
                let remedy = (Setting::Container.choice("jph"), " keeps them");
                Warning::new(WarningKind::Dropped, cause).with_remedy(remedy)
            }
            Self::IndexDropped => of_kind(WarningKind::Dropped),
            Self::IconKept => of_kind(WarningKind::Unchanged),
        }
    }
}
