//! What each cause is called, and what helps.

use super::format::{Cause, Operation, Suspect};
use crate::document::Advice;

/// A title and a remedy for the cause, worded to suit both the command and programs that use the
/// library.
pub fn wording(cause: Cause) -> (&'static str, &'static str) {
    match cause {
        Cause::SmallBatch => ("Too few blocks to fill the GPU", BATCHES),
        Cause::SmallCalls => ("Calls too small to keep the threads busy", BATCHES),
        Cause::Link => (
            "Bound by the link to the GPU",
            "Encode pixels that are already on the GPU: Pixels::on_device.",
        ),
        Cause::Readback => (
            "Bound by reading the pixels back",
            "Use the pixels on the GPU: Decoder::decode_to_device.",
        ),
        Cause::Parsing => (
            "Bound by parsing",
            "If a file is read more than once, keep it open as a Source, which parses it once.",
        ),
        Cause::StartUp => (
            "Bound by start-up",
            "Use --backend cpu for so short a job, or keep one process for many jobs.",
        ),
        Cause::TinyBlocks => ("Tiny code-blocks", "Code the images with 64x64 blocks."),
        Cause::TinyTiles => ("Tiny tiles", "Code the images with larger tiles."),
        Cause::TinyPrecincts => ("Tiny precincts", "Code the images with larger precincts."),
        Cause::ClassicBlocks => ("Part 1 code-blocks", "Transcode the files to HT once."),
        Cause::Refinement => {
            ("Costly refinement passes", "Transcode the files to one pass for each block.")
        }
        Cause::Layers => (
            "Costly quality layers",
            "If they are always decoded whole, transcode the files to a single layer.",
        ),
        Cause::NoIndex => {
            ("No index for reading a region", "Transcode the files with --tlm and --plt.")
        }
        Cause::ReadLayout => (
            "The file's layout makes reading by range slow",
            "Transcode it with --tlm and --plt, and with --precincts 256x256 if it has none, so that \
             a reader can go straight to the bytes that it needs.",
        ),
        Cause::CpuFallback => (
            "Fell back to the CPU",
            "In a process that makes many calls, ask for the GPU: --backend cuda, or Backend::Cuda.",
        ),
        Cause::IdleGpu => (
            "A GPU is idle",
            "In a process that makes many calls, ask for it: --backend wgpu, or Backend::Wgpu.",
        ),
        Cause::FewThreads => ("Idle cores", "Use every core: --threads 0."),
        Cause::CrowdedCpu => (
            "A crowded or throttled CPU",
            "Run no more threads than allowed cores, over all processes: --threads, or the threads \
             option. Else stop other work, or raise the quota.",
        ),
        Cause::PageFaults => (
            "Page faults in fresh memory",
            "Keep the process and its codec, and reuse the pixels' memory: Decoder::recycle, or out= \
             in Python. The command needs less with a smaller --batch.",
        ),
        Cause::SlowFile => (
            "One file is far slower than the rest",
            "Profile it alone, which names what in its coding is slow and tries a remedy.",
        ),
        Cause::SlowInput => (
            "Bound by reading the input",
            "Copy the files to a local disk, or read several at once. Of pictures, uncompressed \
             TIFF is the quickest to unpack.",
        ),
        Cause::SlowOutput => (
            "Bound by writing the output",
            "Write to a faster disk, and pictures as TIFF, which is not compressed and keeps the \
             samples and the ICC profile.",
        ),
        Cause::Caller => (
            "The time is in the caller's own code",
            "Profile the program itself, as with py-spy or perf, or give its work more processes.",
        ),
        Cause::Queueing => (
            "Threads queue for one codec",
            "Give each thread a codec of its own, or have one thread pass all images in batches.",
        ),
    }
}

const BATCHES: &str = "Give each call many images: --batch, or decode_batch and encode_batch.";

/// Like [`wording`], with a more specific remedy where the operation has one.
pub fn wording_for(cause: Cause, operation: Operation) -> (&'static str, &'static str) {
    match (cause, operation) {
        (Cause::Refinement, Operation::Encode) => (wording(cause).0, "Leave out --refine."),
        _ => wording(cause),
    }
}

impl Suspect {
    pub fn new(cause: Cause, share: f64, evidence: String, command: Option<String>) -> Self {
        let (title, remedy) = wording(cause);
        Self { cause, title: title.into(), evidence, remedy: remedy.into(), command, share }
    }

    pub fn advice(&self) -> Advice {
        let Self { title, evidence, remedy, command, .. } = self.clone();
        Advice { title, evidence, remedy, saving: None, command }
    }
}
