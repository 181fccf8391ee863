//! Tells NVTX tools and `tracing` subscribers what a thread is doing, while it does it.

use std::ffi::CString;

use tracing::level_filters::{LevelFilter, STATIC_MAX_LEVEL};
use tracing::span::{EnteredSpan, Span};

use super::activity::Activity;
use super::nvtx;

/// The `tracing` target of all spans and events.
pub(super) const TARGET: &str = "htscope::profile";

/// An NVTX range and a `tracing` span, until it is dropped.
#[must_use]
pub struct Announcement {
    _open: Option<Box<(Option<nvtx::Range>, EnteredSpan)>>,
}

impl Announcement {
    pub(super) const NONE: Self = Self { _open: None };

    /// A whole call, named as its row's `path`.
    #[inline]
    pub fn of_call(path: &str) -> Self {
        if !anyone_listens(LevelFilter::DEBUG) {
            return Self::NONE;
        }
        Self::open(path, tracing::debug_span!(target: TARGET, "operation", path))
    }

    #[inline]
    pub fn of(activity: Activity) -> Self {
        if !anyone_listens(LevelFilter::TRACE) {
            return Self::NONE;
        }
        Self::open(activity.name(), activity.span())
    }

    #[cold]
    fn open(name: &str, span: Span) -> Self {
        let label = nvtx::is_attached().then(|| CString::new(format!("htscope:{name}")).ok());
        let range = label.flatten().and_then(|label| nvtx::Range::push(&label));
        Self { _open: Some(Box::new((range, span.entered()))) }
    }
}

#[inline]
fn anyone_listens(level: LevelFilter) -> bool {
    nvtx::is_attached() || (level <= STATIC_MAX_LEVEL && level <= LevelFilter::current())
}

/// Whether a subscriber takes the event that holds a report's fields.
pub(super) fn reports_are_wanted() -> bool {
    tracing::event_enabled!(target: TARGET, tracing::Level::DEBUG)
}
