//! The names of option values, which are the same in the command and in every binding.

use std::fmt;
use std::str::FromStr;

use super::Backend;
use crate::codestream::PacketOrder;
use crate::container::ContainerKind;
use crate::error::Error;

macro_rules! names {
    ($($kind:ident, $what:literal: $($variant:ident $name:literal),+;)+) => {$(
        impl $kind {
            /// Every value, for listing the choices. Each is displayed as its name, and parsed from it.
            pub const ALL: &'static [Self] = &[$(Self::$variant),+];

            /// The name of this value in command-line flags and keyword arguments.
            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)+
                }
            }
        }

        impl fmt::Display for $kind {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(self.name())
            }
        }

        /// Takes a name in any letter case.
        impl FromStr for $kind {
            type Err = Error;

            fn from_str(name: &str) -> Result<Self, Error> {
                let known = Self::ALL.iter().find(|it| it.name().eq_ignore_ascii_case(name));
                known.copied().ok_or_else(|| {
                    let cause = format!("{name:?} is not the name of {}", $what);
                    Error::invalid(cause, concat!("give one of:", $(" ", $name),+))
                })
            }
        }
    )+};
}

names! {
    Backend, "a backend": Auto "auto", Cpu "cpu", Cuda "cuda", Wgpu "wgpu";
    PacketOrder, "a packet order": Lrcp "LRCP", Rlcp "RLCP", Rpcl "RPCL", Pcrl "PCRL", Cprl "CPRL";
    ContainerKind, "a container":
        Codestream "codestream", Jp2 "jp2", Jph "jph", Jpx "jpx", Dicom "dicom";
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_parses_in_any_case_and_a_wrong_one_gets_the_list() {
        assert_eq!("rPcl".parse(), Ok(PacketOrder::Rpcl));
        assert_eq!(Backend::Cuda.to_string().parse(), Ok(Backend::Cuda));
        let message = "gpu".parse::<Backend>().unwrap_err().to_string();
        assert!(message.contains("\"gpu\"") && message.contains("auto cpu cuda wgpu"), "{message}");
    }
}
