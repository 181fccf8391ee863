//! HTJ2K (JPEG 2000 Part 15) on the GPU and the CPU, with a profiler in every stage.
//!
//! Start with [`Decoder`] or [`Encoder`]. A [`Request`] picks a region, a resolution or a frame, and
//! a [`Source`] keeps a file open for many of them. [`DecodeReport`] says where a call's time went.

/// Runs the README's Rust as a test.
#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;

mod backend;
mod codec;
mod codestream;
mod container;
mod engine;
mod error;
#[cfg(feature = "internals")]
#[doc(hidden)]
pub mod fuzzing;
mod image;
#[cfg(feature = "internals")]
#[doc(hidden)]
pub mod internals;
mod io;
mod limits;
mod memory;
#[cfg(feature = "migrate")]
mod migrate;
mod picture;
mod plan;
mod profile;
mod runtime;
mod slide;

pub use backend::DeviceImage;
pub use backend::gpu::cuda::{
    DeviceInfo, DeviceProbe, PinnedBuffer, ProfilerCapture, devices, probe_device,
};
pub use backend::gpu::wgpu::{AdapterInfo, adapters};
pub use codec::{
    Backend, Bands, BatchLimits, BlockSurvey, Contents, DecodeStream, Decoder, DecoderOptions,
    EncodeStream, Encoder, EncoderOptions, ImageInfo, Rate, Received, Signature, Source,
    SurveyedBlock, TiledFile, TranscodeInput, TranscodeOptions, Transcoder, inspect, survey_blocks,
    time_blocks, transcode,
};
pub use codestream::{BlockCoder, PacketOrder, Wavelet};
pub use container::{ContainerKind, dicom_values};
pub use engine::{OwnedRequest, Request, Transcoded};
pub use error::{
    Error, ErrorKind, Phrase, Remedy, Result, Setting, SettingValue, Vocabulary, Warning,
    WarningKind,
};
pub use image::colour::{Alpha, ColourSpace};
pub use image::{
    Component, DeviceBuffer, Encoded, HostBuffer, Image, Layout, Loss, Metadata, PixelFormat,
    Pixels, SampleType, Samples, Strided,
};
pub use io::{ByRange, FileBytes, FileOptions, ReadRanges, SourceBytes};
pub use limits::DEFAULT_MAX_MEMORY;
pub use memory::{check_memory_available, memory_under_caps};
#[cfg(feature = "migrate")]
pub use migrate::{MigratedFile, MigrationOutcome, Migrator, Trees};
pub use picture::{Conversion, Depth, Picture, Presentation};
pub use profile::{
    ActivityTime, Bound, DecodeReport, EncodeReport, HostSlice, JobProfile, JobReport, JobSpan,
    JobStage, KeySummary, Label, Launch, RanOn, Residency, Summary, TranscodeReport, Verdict,
    flush_profile, gathers_summaries, profile_failure, profile_files, profile_is_on,
    profile_summaries, trace_path,
};
pub use runtime::Cancellation;
pub use slide::{Patch, Slide, SlideLevel};
