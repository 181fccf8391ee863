//! What decoders and encoders share: taking turns, and the texts of their last call.

use std::ffi::{CString, c_char};
use std::ptr::null;
use std::sync::{Mutex, MutexGuard, TryLockError};

use htscope::{Error, Result};

use crate::status::{self, InC, c_text, guarded, htscope_status};

pub struct Handle<Codec>(Mutex<State<Codec>>);

pub struct State<Codec> {
    pub codec: Codec,
    /// For each image of the last call.
    messages: Vec<Option<CString>>,
    report: Option<CString>,
}

/// An image's result, and its warnings.
pub type Outcome = (Result<()>, Vec<String>);

impl<Codec> Handle<Codec> {
    pub fn new(codec: Codec) -> Self {
        Self(Mutex::new(State { codec, messages: Vec::new(), report: None }))
    }

    pub fn take(&self) -> Result<MutexGuard<'_, State<Codec>>> {
        self.0.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => {
                Error::invalid("another thread is using the handle", "give each thread its own")
            }
            TryLockError::Poisoned(_) => Error::invalid(
                "the handle met a fault in an earlier call",
                "free it, and make a new one",
            ),
        })
    }

    pub fn message(&self, image: usize) -> *const c_char {
        self.take()
            .ok()
            .and_then(|state| Some(state.messages.get(image)?.as_ref()?.as_ptr()))
            .unwrap_or(null())
    }

    /// Most calls' reports are never asked for, so each becomes text only now.
    pub fn report<Report: serde::Serialize>(
        &self,
        of: impl Fn(&Codec) -> Option<&Report>,
    ) -> *const c_char {
        let Ok(mut state) = self.take() else { return null() };
        if state.report.is_none() {
            state.report = of(&state.codec)
                .and_then(|report| serde_json::to_string(report).ok())
                .as_deref()
                .map(c_text);
        }
        state.report.as_deref().map_or(null(), |text| text.as_ptr())
    }

    /// Runs a call on `count` images, and gives the first failure. If the call fails as a whole, every
    /// image has that status.
    pub unsafe fn run(
        handle: Result<&Self>,
        count: usize,
        statuses: *mut htscope_status,
        call: impl FnOnce(&mut Codec) -> Result<Vec<Outcome>>,
    ) -> htscope_status {
        let mut own = Vec::new();
        let status = guarded(|| {
            let mut state = handle?.take()?;
            (state.messages, state.report) = (Vec::new(), None);
            let outcomes = call(&mut state.codec)?;
            for (result, warnings) in &outcomes {
                let text = result
                    .as_ref()
                    .map_or_else(|error| error.worded(&InC), |()| warnings.join("\n"));
                state.messages.push((!text.is_empty()).then(|| c_text(&text)));
                own.push(result.as_ref().map_or_else(status::of, |()| htscope_status::Ok));
            }
            outcomes.into_iter().try_for_each(|(result, _)| result)
        });
        if !statuses.is_null() && crate::arguments::check_count::<htscope_status>(count).is_ok() {
            for index in 0..count {
                // SAFETY: the caller vouches for so many.
                unsafe { statuses.add(index).write_unaligned(*own.get(index).unwrap_or(&status)) };
            }
        }
        status
    }
}

pub unsafe fn free<T>(handle: *mut T) {
    if !handle.is_null() {
        guarded(|| {
            // SAFETY: it came from a `Box`, and the caller gives it up.
            drop(unsafe { Box::from_raw(handle) });
            Ok(())
        });
    }
}
