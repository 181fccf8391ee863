//! The library's settings, named as the command line has them.

use crate::{Setting, SettingValue, Vocabulary};

pub struct Flags;

impl Vocabulary for Flags {
    fn name(&self, setting: Setting, value: &SettingValue) -> Option<String> {
        let flag = format!("--{}", setting.name().replace('_', "-"));
        Some(match (setting, value) {
            (Setting::Layout, _) => return None,
            (Setting::DeviceList, _) => "`htscope devices`".into(),
            (Setting::RawComponents, _) => "a .pgx or .raw output".into(),
            (Setting::Container, SettingValue::Choice(kind)) => {
                let extension = match *kind {
                    "dicom" => "dcm",
                    "codestream" => "j2c",
                    other => other,
                };
                format!("a .{extension} output")
            }
            (Setting::Region, SettingValue::Placeholder) => format!("{flag} X,Y,W,H"),
            (_, SettingValue::Unstated | SettingValue::Placeholder) => flag,
            _ => format!("{flag} {value}"),
        })
    }
}
