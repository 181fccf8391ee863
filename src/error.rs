//! Errors that name the cause, the byte offset and the remedy.

/// The result of any htscope call.
pub type Result<T> = std::result::Result<T, Error>;

/// Why a call failed. The message ends with what to do about it.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{cause}{}; {remedy}", .offset.map(|at| format!(" (at byte {at})")).unwrap_or_default())]
pub struct Error {
    kind: ErrorKind,
    cause: String,
    offset: Option<u64>,
    remedy: &'static str,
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
    /// The work would pass the memory budget or another limit.
    Limit,
    /// The options or arguments ask for something impossible.
    InvalidRequest,
    /// There is no usable CUDA driver or device.
    CudaUnavailable,
    /// A CUDA call failed.
    Cuda,
    /// A file could not be read or written.
    Io,
}

impl Error {
    /// The class of this error.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The position in the input at which the fault was found.
    pub fn offset(&self) -> Option<u64> {
        self.offset
    }

    #[cold]
    pub(crate) fn new(kind: ErrorKind, cause: impl Into<String>, remedy: &'static str) -> Self {
        Self { kind, cause: cause.into(), offset: None, remedy }
    }

    pub(crate) fn at(self, offset: usize) -> Self {
        Self { offset: Some(offset as u64), ..self }
    }

    #[cfg(feature = "cli")]
    pub(crate) fn prefixed(self, prefix: &str) -> Self {
        Self { cause: format!("{prefix}{}", self.cause), ..self }
    }

    /// `place` completes "the file is cut short in …".
    #[cold]
    pub(crate) fn truncated(offset: usize, place: impl std::fmt::Display) -> Self {
        let cause = format!("the file is cut short in {place}");
        Self::new(ErrorKind::Truncated, cause, "copy or download it again").at(offset)
    }

    #[cold]
    pub(crate) fn corrupt(offset: usize, fault: impl std::fmt::Display) -> Self {
        let cause = format!("the file is damaged: {fault}");
        Self::new(ErrorKind::Corrupt, cause, "get an intact copy, or encode it again").at(offset)
    }

    #[cold]
    pub(crate) fn unsupported(feature: impl std::fmt::Display, remedy: &'static str) -> Self {
        Self::new(ErrorKind::Unsupported, format!("not supported: {feature}"), remedy)
    }

    #[cold]
    pub(crate) fn invalid(cause: impl Into<String>, remedy: &'static str) -> Self {
        Self::new(ErrorKind::InvalidRequest, cause, remedy)
    }
}
