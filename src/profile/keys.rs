//! Derives a row's keys from its report's fields, so that each key is spelled once.

use super::details::{RanOn, Residency};
use super::label::Label;

#[derive(serde::Serialize)]
#[serde(untagged)]
pub(super) enum Value {
    Integer(u64),
    Text(String),
}

impl Value {
    pub fn as_field(&self) -> &dyn tracing::Value {
        match self {
            Self::Integer(number) => number,
            Self::Text(text) => text,
        }
    }
}

/// A row's keys in order, without those that were not measured.
pub(super) type Keys = Vec<(&'static str, Value)>;

pub(super) trait RowValue {
    fn row_value(&self) -> Option<Value>;
}

impl RowValue for u64 {
    fn row_value(&self) -> Option<Value> {
        Some(Value::Integer(*self))
    }
}

impl RowValue for String {
    fn row_value(&self) -> Option<Value> {
        Some(Value::Text(self.clone()))
    }
}

impl RowValue for Label {
    fn row_value(&self) -> Option<Value> {
        (!self.as_ref().is_empty()).then(|| Value::Text(self.encoded().to_string()))
    }
}

impl RowValue for Vec<String> {
    fn row_value(&self) -> Option<Value> {
        Some(Value::Text(self.join(",")))
    }
}

impl RowValue for Residency {
    fn row_value(&self) -> Option<Value> {
        Some(Value::Text(format!("{self:?}")))
    }
}

impl RowValue for RanOn {
    fn row_value(&self) -> Option<Value> {
        Some(Value::Text(format!("{self:?}")))
    }
}

impl<T: RowValue> RowValue for Option<T> {
    fn row_value(&self) -> Option<Value> {
        self.as_ref()?.row_value()
    }
}

/// Declares a report. Its row has its own keys, then those of every call, then any `later` ones.
/// Fields that are not in the row follow.
macro_rules! report {
    (
        $(#[$doc:meta])* $name:ident
        row { $($own:tt)* }
        later { $($later:tt)* }
        $($fields:tt)*
    ) => {
        report! {
            @whole $(#[$doc])* $name
            row {
                $($own)*
                /// The label of the image. For a batch, it is that of the costliest image, as estimated
                /// from the images' sizes.
                label: Option<super::Label>,
                /// When the call began, in UTC to the microsecond (RFC 3339).
                started: Option<String>,
                /// `PID/TID` of the thread that made the call.
                thread: Option<String>,
                /// Pixels of the images that succeeded.
                pixel_count: Option<u64>,
                /// Images of the call that failed.
                failed_count: Option<u64>,
                /// Processor time of the threads that worked for the call.
                cpu_us: Option<u64>,
                /// Page faults of the threads that worked for the call.
                page_faults: Option<u64>,
                /// The wait for a shared codec before the call, if the caller has noted one.
                queue_us: Option<u64>,
                $($later)*
            }
            $($fields)*
        }
    };
    (
        @whole $(#[$doc:meta])* $name:ident
        row { $($(#[$key_doc:meta])* $key:ident: $key_type:ty,)* }
        $($(#[$field_doc:meta])* $field:ident: $field_type:ty,)*
    ) => {
        $(#[$doc])*
        #[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
        #[serde(default)]
        #[non_exhaustive]
        pub struct $name {
            $($(#[$key_doc])* pub $key: $key_type,)*
            $($(#[$field_doc])* pub $field: $field_type,)*
            /// The time in which at least one upload was running.
            pub gpu_upload_us: Option<u64>,
            /// The time in which at least one kernel was running.
            pub gpu_kernel_us: Option<u64>,
            /// The time in which at least one download was running.
            pub gpu_download_us: Option<u64>,
            /// What limited the operation, if it used the GPU.
            pub verdict: Option<super::Verdict>,
            /// Host, thread and device time of everything that ran.
            pub activities: Vec<super::ActivityTime>,
            /// Every kernel and copy that was timed.
            pub launches: Vec<super::Launch>,
            #[serde(skip)]
            pub(super) timeline: super::timeline::AttachedTimeline,
        }

        impl $name {
            /// Sends the report to the enabled profile outputs and to `tracing`, as an operation named
            /// `path`. The row's totals are recomputed from its stages.
            pub fn emit(&self, path: &str) {
                if super::profile_is_on() {
                    self.with_operation(path, |operation| {
                        self.send_event(operation.op(), path);
                        operation.emit();
                    });
                }
            }

            fn keys(&self) -> super::keys::Keys {
                use super::keys::RowValue;
                let all = [$((stringify!($key), self.$key.row_value()),)*];
                all.into_iter().filter_map(|(key, value)| Some((key, value?))).collect()
            }

            /// The row as a `tracing` event, in which a key that was not measured has no value.
            fn send_event(&self, op: &str, path: &str) {
                use super::keys::RowValue;
                tracing::debug!(
                    target: super::announce::TARGET,
                    op,
                    path,
                    $($key = self.$key.row_value().as_ref().map(super::keys::Value::as_field),)*
                );
            }
        }
    };
}

pub(super) use report;
