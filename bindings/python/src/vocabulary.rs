//! The library's settings, named as Python's functions have them.

use htscope::{Setting, SettingValue, Vocabulary};
use pyo3::prelude::*;

/// A family of Python functions that take the same keywords.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Call {
    Decode,
    Encode,
    Transcode,
    Slide,
    Migrate,
    /// A function that takes none of the settings, except perhaps a device.
    Other,
}

impl Call {
    fn has(self, setting: Setting) -> bool {
        use Setting::*;
        match setting {
            Device | DeviceList => true,
            Backend | Threads | MaxMemory => self != Self::Other,
            Batch | Layout => matches!(self, Self::Decode | Self::Encode),
            Region => matches!(self, Self::Decode | Self::Slide),
            Reduce | Layers | Frame | RawComponents => self == Self::Decode,
            Level => self == Self::Slide,
            Step | Quality | BitsPerPixel | BitDepth => self == Self::Encode,
            Container | Levels | Block | Tile | Precincts | Plt => {
                matches!(self, Self::Encode | Self::Transcode)
            }
            _ => false,
        }
    }
}

/// The vocabulary of a [`Call`], without the keywords that the Python function which the user called
/// does not take.
pub struct AsCalled<'py>(pub Python<'py>, pub Call);

impl Vocabulary for AsCalled<'_> {
    fn name(&self, setting: Setting, value: &SettingValue) -> Option<String> {
        let Self(py, call) = self;
        let words = call.name(setting, value)?;
        let keyword = if setting == Setting::RawComponents { Setting::Layout } else { setting };
        let ask = || {
            let keywords = py.import("htscope._keywords")?;
            keywords.call_method1("as_the_caller_has", (keyword.name(), &words))?.extract()
        };
        ask().unwrap_or_else(|_: PyErr| Some(words.clone()))
    }
}

impl Vocabulary for Call {
    fn name(&self, setting: Setting, value: &SettingValue) -> Option<String> {
        use SettingValue::{Choice, Number, Placeholder, Size};
        let keyword = setting.name();
        self.has(setting).then(|| match (setting, value) {
            (Setting::DeviceList, _) => "htscope.devices()".into(),
            (Setting::Batch, _) => "the batch's size".into(),
            // An array has planes of one size, so planes of several sizes need a list of arrays.
            (Setting::Layout, Choice("planar")) | (Setting::RawComponents, _) => {
                r#"layout="components""#.into()
            }
            // DICOM stays DICOM by default, and has no name of its own.
            (Setting::Container, Choice("dicom")) => "container=None".into(),
            (Setting::Region, Placeholder) => "region=(x, y, width, height)".into(),
            (_, Placeholder) => format!("{keyword}=N"),
            (_, Choice(choice)) => format!(r#"{keyword}="{choice}""#),
            (Setting::BitDepth, Number(number)) => format!("{keyword}={number}"),
            (_, Number(number)) => format!("{keyword} {number}"),
            (_, Size([width, height])) => format!("{keyword}=({width}, {height})"),
            _ => keyword.into(),
        })
    }
}
