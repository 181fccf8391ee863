//! Errors and warnings. Their causes and remedies name settings by type, so that each front end (the
//! command, a binding or the Rust API) can word them in its own terms.

mod phrase;
mod setting;
mod warning;

use std::fmt;

pub use phrase::{Phrase, Remedy};
pub(crate) use setting::RustNames;
pub use setting::{Setting, SettingValue, Vocabulary};
pub use warning::{Warning, WarningKind};

/// The result of any htscope call.
pub type Result<T> = std::result::Result<T, Error>;

/// Why a call failed. The message ends with what to do about it.
#[derive(Clone, PartialEq, Eq)]
pub struct Error(Box<Details>);

/// Boxed, because the parsers' inner loops return `Result`s.
#[derive(Clone, PartialEq, Eq)]
struct Details {
    kind: ErrorKind,
    cause: Phrase,
    offset: Option<u64>,
    remedy: Remedy,
    is_out_of_memory: bool,
}

/// The class of an [`Error`], for programs that react to it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// The input is not in a format that htscope reads.
    UnknownFormat,
    /// The input ends before its data does.
    Truncated,
    /// The input breaks the rules of its format.
    Corrupt,
    /// The input is valid, but uses a feature that htscope or the chosen backend lacks.
    Unsupported,
    /// The work would exceed the memory budget or another limit.
    Limit,
    /// The options or arguments ask for something impossible.
    InvalidRequest,
    /// There is no usable CUDA driver or device.
    CudaUnavailable,
    /// A CUDA call failed.
    Cuda,
    /// A file could not be read or written.
    Io,
    /// The caller cancelled the work.
    Cancelled,
    /// wgpu finds no usable adapter, or was left out of this build.
    WgpuUnavailable,
    /// A GPU that is driven through wgpu failed, or its driver rejected a shader.
    Wgpu,
}

impl Error {
    /// The class of this error.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// Whether this is an [`ErrorKind::Limit`] caused by too little memory in the system or on a GPU,
    /// rather than by the memory budget. If so, the same call may succeed later.
    pub fn is_out_of_memory(&self) -> bool {
        self.0.is_out_of_memory
    }

    /// The position in the input at which the fault was found.
    pub fn offset(&self) -> Option<u64> {
        self.0.offset
    }

    /// The message, with settings named as `vocabulary` names them. `Display` uses the names of the
    /// Rust API.
    pub fn worded(&self, vocabulary: &dyn Vocabulary) -> String {
        let Details { cause, offset, remedy, .. } = &*self.0;
        let place = offset.map(|at| format!(" (at byte {at})")).unwrap_or_default();
        let remedy = remedy.worded(vocabulary);
        let remedy = remedy.as_deref().unwrap_or("no option here changes that");
        format!("{}{place}; {remedy}", cause.worded(vocabulary))
    }

    /// The message without its byte offset and its remedy, for a warning to quote.
    pub(crate) fn cause(&self) -> Phrase {
        self.0.cause.clone()
    }

    /// Creates an error, so that an application or a binding can report its own failures in the same
    /// form as the library's.
    #[cold]
    pub fn new(kind: ErrorKind, cause: impl Into<Phrase>, remedy: impl Into<Remedy>) -> Self {
        let (cause, remedy) = (cause.into(), remedy.into());
        Self(Box::new(Details { kind, cause, offset: None, remedy, is_out_of_memory: false }))
    }

    /// An error for which [`is_out_of_memory`](Self::is_out_of_memory) holds.
    #[cold]
    pub fn out_of_memory(cause: impl Into<Phrase>, remedy: impl Into<Remedy>) -> Self {
        let mut error = Self::new(ErrorKind::Limit, cause, remedy);
        error.0.is_out_of_memory = true;
        error
    }

    /// Sets the position in the input at which the fault was found.
    pub fn at(mut self, offset: usize) -> Self {
        self.0.offset = Some(offset as u64);
        self
    }

    /// Starts the message with `prefix`, such as the name of the input.
    pub fn prefixed(mut self, prefix: &str) -> Self {
        self.0.cause = (prefix, self.0.cause).into();
        self
    }

    /// An [`ErrorKind::Truncated`]. `place` completes "the file is cut short in …".
    #[cold]
    pub fn truncated(offset: usize, place: impl fmt::Display) -> Self {
        let cause = format!("the file is cut short in {place}");
        Self::new(ErrorKind::Truncated, cause, "copy or download it again").at(offset)
    }

    /// An [`ErrorKind::Corrupt`]. `fault` completes "the file is damaged: …".
    #[cold]
    pub fn corrupt(offset: usize, fault: impl fmt::Display) -> Self {
        let cause = format!("the file is damaged: {fault}");
        Self::new(ErrorKind::Corrupt, cause, "get an intact copy, or encode it again").at(offset)
    }

    /// An [`ErrorKind::Unsupported`]. `feature` completes "not supported: …".
    #[cold]
    pub fn unsupported(feature: impl fmt::Display, remedy: impl Into<Remedy>) -> Self {
        Self::new(ErrorKind::Unsupported, format!("not supported: {feature}"), remedy)
    }

    /// An [`ErrorKind::InvalidRequest`].
    #[cold]
    pub fn invalid(cause: impl Into<Phrase>, remedy: impl Into<Remedy>) -> Self {
        Self::new(ErrorKind::InvalidRequest, cause, remedy)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.worded(&RustNames))
    }
}

/// This is what `unwrap` and `main` print, so it shows the message and not its parts.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Error");
        fields.field("kind", &self.kind()).field("message", &self.to_string()).finish()
    }
}

impl std::error::Error for Error {}
