//! What time can be spent on: the stages of both pipelines, and the host's work around them.

use std::num::NonZero;
use std::ops::{Index, IndexMut};

macro_rules! activities {
    ($($variant:ident $name:literal,)*) => {
        /// A stage, or host work outside the stages. In pipeline order.
        #[derive(Clone, Copy, PartialEq, Eq, Debug)]
        pub enum Activity {
            $($variant,)*
        }

        impl Activity {
            pub(super) const ALL: &[Self] = &[$(Self::$variant,)*];

            pub(super) fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }

            /// A span's name has to be a literal.
            pub(super) fn span(self) -> tracing::Span {
                match self {
                    $(Self::$variant => tracing::trace_span!(target: super::announce::TARGET, $name),)*
                }
            }
        }
    };
}

activities! {
    Parse "parse",
    Plan "plan",
    Flatten "flatten",
    TableUpload "table_upload",
    PayloadUpload "payload_upload",
    JobUpload "job_upload",
    HtCleanup "ht_cleanup",
    HtRefine "ht_refine",
    Dequant "dequant",
    Idwt "idwt",
    Deinterleave "deinterleave",
    Mct "mct",
    Store "store",
    Dwt "dwt",
    Quantize "quantize",
    HtEncode "ht_encode",
    Packetize "packetize",
    StatusD2h "status_d2h",
    OutputD2h "output_d2h",
    Alloc "alloc",
    Staging "staging",
    Submit "submit",
    Wait "wait",
    Classic "classic",
}

impl Activity {
    pub fn is_download(self) -> bool {
        matches!(self, Self::StatusD2h | Self::OutputD2h)
    }
}

/// One value for each activity.
#[derive(Clone, Copy, Default, Debug)]
pub(super) struct PerActivity([u64; Activity::ALL.len()]);

impl PerActivity {
    pub fn total(&self) -> u64 {
        self.0.iter().sum()
    }

    pub fn sum_of(&self, activities: &[Activity]) -> u64 {
        activities.iter().map(|&activity| self[activity]).sum()
    }

    pub fn add(&mut self, other: &Self) {
        self.0.iter_mut().zip(other.0).for_each(|(sum, value)| *sum += value);
    }

    pub fn map(&self, convert: impl Fn(u64) -> u64) -> Self {
        Self(self.0.map(convert))
    }
}

impl Index<Activity> for PerActivity {
    type Output = u64;

    #[inline]
    fn index(&self, activity: Activity) -> &u64 {
        &self.0[activity as usize]
    }
}

impl IndexMut<Activity> for PerActivity {
    #[inline]
    fn index_mut(&mut self, activity: Activity) -> &mut u64 {
        &mut self.0[activity as usize]
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq, Debug)]
pub(super) struct ActivitySet(u32);

impl ActivitySet {
    pub fn of(activity: Activity) -> Self {
        Self(1 << activity as u32)
    }

    pub fn union(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }

    pub fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub fn iter(self) -> impl Iterator<Item = Activity> {
        set_bits(self.0).map(|index| Activity::ALL[index])
    }

    pub fn names(self) -> impl Iterator<Item = &'static str> {
        self.iter().map(Activity::name)
    }
}

pub(super) fn set_bits(mut bits: u32) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lowest = NonZero::new(bits)?.trailing_zeros();
        bits &= bits - 1;
        Some(lowest as usize)
    })
}

impl FromIterator<Activity> for ActivitySet {
    fn from_iter<I: IntoIterator<Item = Activity>>(activities: I) -> Self {
        activities.into_iter().map(Self::of).fold(Self::default(), Self::union)
    }
}
