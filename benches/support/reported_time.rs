//! A criterion measurement of a time that htscope reports: the device's, or one stage's.

use std::cell::Cell;
use std::time::Duration;

use criterion::measurement::{Measurement, ValueFormatter, WallTime};

thread_local! {
    static TOTAL: Cell<Duration> = const { Cell::new(Duration::ZERO) };
}

/// A clock that advances only by what the benchmark reads from each call's report.
pub struct ReportedTime;

impl ReportedTime {
    pub fn advance(microseconds: u64) {
        TOTAL.set(TOTAL.get() + Duration::from_micros(microseconds));
    }
}

impl Measurement for ReportedTime {
    type Intermediate = Duration;
    type Value = Duration;

    fn start(&self) -> Duration {
        TOTAL.get()
    }

    fn end(&self, start: Duration) -> Duration {
        TOTAL.get() - start
    }

    fn add(&self, first: &Duration, second: &Duration) -> Duration {
        *first + *second
    }

    fn zero(&self) -> Duration {
        Duration::ZERO
    }

    fn to_f64(&self, time: &Duration) -> f64 {
        WallTime.to_f64(time)
    }

    fn formatter(&self) -> &dyn ValueFormatter {
        WallTime.formatter()
    }
}
