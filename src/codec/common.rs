//! The options that the decoder and the encoder share.

use super::options::Backend;
use crate::limits::DEFAULT_MAX_MEMORY;

#[derive(Debug, Clone, Copy)]
pub struct Common {
    pub backend: Backend,
    pub device: usize,
    pub threads: usize,
    pub max_memory: u64,
    pub profile: bool,
    pub unfused: bool,
}

impl Default for Common {
    fn default() -> Self {
        Self {
            backend: Backend::Auto,
            device: 0,
            threads: 0,
            max_memory: DEFAULT_MAX_MEMORY,
            profile: false,
            unfused: false,
        }
    }
}

/// Their setters, for a struct that has them in the field `common`.
macro_rules! common_setters {
    () => {
        common_setters! {
            /// [`Backend::Auto`](crate::Backend::Auto) by default.
            backend: $crate::Backend;
            /// The GPU, as [`devices`](crate::devices) numbers them. 0 by default.
            device: usize;
            /// The most threads to use, the caller's included. 0, the default, is one for each
            /// processor.
            threads: usize;
            /// The bytes that one image and its working memory may take. 8 GiB by default.
            max_memory: u64;
            /// Keeps a report of each call, whatever the environment says.
            profile: bool;
            /// Runs each stage on its own, so that each has its own time. Slower, with the same
            /// output.
            unfused: bool;
        }
    };
    ($($(#[$doc:meta])* $name:ident: $kind:ty;)+) => {
        $($(#[$doc])* pub fn $name(mut self, $name: $kind) -> Self {
            self.common.$name = $name;
            self
        })+
    };
}
pub(super) use common_setters;
