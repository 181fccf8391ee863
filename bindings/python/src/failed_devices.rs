//! Warns once about each GPU that a codec has stopped using.

use std::collections::BTreeSet;
use std::sync::{Mutex, PoisonError};

use htscope::Error;

use crate::vocabulary::Call;

#[derive(Default)]
pub struct FailedDevices {
    told: Mutex<BTreeSet<usize>>,
}

impl FailedDevices {
    /// A warning for each failed GPU that has not been reported yet.
    pub fn news(&self, failed: Vec<(usize, Error)>, call: Call) -> Vec<String> {
        let is_new = |&(device, _): &(usize, Error)| {
            self.told.lock().unwrap_or_else(PoisonError::into_inner).insert(device)
        };
        let warning = |(device, error): (usize, Error)| {
            format!("GPU {device} has failed, and the others do its work: {}", error.worded(&call))
        };
        failed.into_iter().filter(is_new).map(warning).collect()
    }
}
