//! The figures of the `j2k_profile_job` line.

use std::time::Duration;

use super::JobStage::{self, *};
use super::shares::Times;
use crate::profile::keys::{Keys, RowValue};
use crate::profile::ledger::whole_micros;
use crate::profile::system::Usage;

macro_rules! job_report {
    ($($(#[$doc:meta])* $key:ident: $kind:ty,)*) => {
        /// Where the time of a whole job went. The fields have the same names as the keys of the
        /// `j2k_profile_job` line.
        ///
        /// The six stages add up to `wall_total_us`. `None` means not measured.
        #[derive(Clone, Debug, Default, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
        #[serde(default)]
        #[non_exhaustive]
        pub struct JobReport {
            $($(#[$doc])* pub $key: $kind,)*
        }

        impl JobReport {
            pub(super) fn keys(&self) -> Keys {
                let all = [$((stringify!($key), self.$key.row_value()),)*];
                all.into_iter().filter_map(|(key, value)| Some((key, value?))).collect()
            }
        }
    };
}

job_report! {
    /// The job from start to end.
    wall_total_us: u64,
    /// Setting up and closing down.
    start_us: u64,
    /// Reading the inputs.
    read_us: u64,
    /// The calls of codecs.
    codec_us: u64,
    /// Unpacking the inputs, and converting the results.
    convert_us: u64,
    /// Writing the outputs.
    write_us: u64,
    /// The time in which no thread was in any of those stages.
    other_us: u64,
    /// Processor time of the whole process.
    cpu_us: Option<u64>,
    /// Page faults of the whole process.
    page_faults: Option<u64>,
    /// The peak resident memory of the process since it started.
    peak_rss_bytes: Option<u64>,
    /// The number of input files.
    file_count: u64,
    /// The number of images that failed.
    failed_count: u64,
    /// Bytes read from the inputs.
    bytes_read: u64,
    /// Bytes written to the outputs.
    bytes_written: u64,
    /// The largest of the six stages, named as its key without `_us`.
    bound: String,
}

impl JobReport {
    pub(super) fn set_times(&mut self, wall_time: Duration, times: Times) {
        // Rounding down keeps the stages within the whole.
        let micros = |stage: JobStage| times[stage as usize].as_micros() as u64;
        self.wall_total_us = wall_time.as_micros() as u64;
        [self.start_us, self.read_us, self.codec_us, self.write_us] =
            [Start, Read, Codec, Write].map(micros);
        self.convert_us = micros(Unpack) + micros(Convert);
        let named = [
            (Start, self.start_us),
            (Read, self.read_us),
            (Codec, self.codec_us),
            (Convert, self.convert_us),
            (Write, self.write_us),
        ];
        self.other_us = self.wall_total_us.saturating_sub(named.iter().map(|&(_, us)| us).sum());
        let larger =
            |one: (JobStage, u64), other: (_, _)| if other.1 > one.1 { other } else { one };
        self.bound = named.into_iter().fold((Other, self.other_us), larger).0.name().into();
    }

    pub(super) fn set_usage(&mut self, usage: Option<Usage>, peak_rss_bytes: Option<u64>) {
        self.cpu_us = usage.map(|usage| whole_micros(usage.cpu_ns));
        self.page_faults = usage.map(|usage| usage.page_faults);
        self.peak_rss_bytes = peak_rss_bytes;
    }
}
