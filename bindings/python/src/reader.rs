//! The thread behind `decode_iter`. It reads files, and passes them through the library's stream.

use std::collections::VecDeque;
use std::sync::mpsc::{self, Receiver, Sender, TryRecvError};

use htscope::{Backend, BatchLimits, Cancellation, DecodeStream, Decoder, DecoderOptions, Layout};
use pyo3::prelude::*;

use crate::batch::{Batch, Decoded, Outcome, readable};
use crate::codec::Codec;
use crate::input::Paths;
use crate::item::{Item, Named};
use crate::resources;

/// The number of batches that are decoded at once. With more, finished batches would wait longer for a
/// slow disk.
const DEPTH: usize = 3;
/// Batches that the consumer has not taken may hold at most this many times the bytes of a full batch.
const FULL_BATCHES_AHEAD: u64 = 4;

/// Images that are decoded together, as far as they fit one batch.
pub struct Group {
    pub images: Vec<Named>,
    pub profiled: bool,
}

/// A batch, which only a thread with the GIL can turn into Python's objects.
pub type Finished =
    Box<dyn FnOnce(Python<'_>, &crate::decoder::Decoder) -> PyResult<Outcome> + Send>;

/// The consumer's ends of the channels. When they are dropped, the thread ends.
pub struct Link {
    pub groups: Sender<Group>,
    /// Says that the oldest batch has been taken, which makes room for another.
    pub taken: Sender<()>,
    /// This channel disconnects once the thread has released everything else.
    pub finished: Receiver<Finished>,
    pub stop: Cancellation,
}

pub struct Reader<T> {
    /// An unprofiled and a profiled stream, since a stream's profiling cannot be changed later.
    streams: [DecodeStream<T>; 2],
    /// The batches in the streams, from the oldest, each with whether it is profiled.
    submitted: VecDeque<(Vec<PyResult<Item>>, bool)>,
    /// The size of each batch that the consumer has not taken, from the oldest.
    untaken: VecDeque<u64>,
    limits: BatchLimits,
    warns_of_unapplied: bool,
    stop: Cancellation,
    groups: Receiver<Group>,
    taken: Receiver<()>,
    finished: Sender<Finished>,
}

/// The consumer has gone.
struct Closed;

impl<T: Decoded> Reader<T> {
    pub fn start(
        decoder: &mut Decoder,
        stream: fn(&Decoder, usize) -> DecodeStream<T>,
        limits: BatchLimits,
        warns_of_unapplied: bool,
    ) -> PyResult<Link> {
        let stop = Cancellation::new();
        let streams = [false, true].map(|profiled| {
            decoder.prepare(profiled, Some(stop.clone()));
            stream(decoder, DEPTH)
        });
        let (groups, taken, finished) = (mpsc::channel(), mpsc::channel(), mpsc::channel());
        let reader = Self {
            streams,
            submitted: VecDeque::new(),
            untaken: VecDeque::new(),
            limits,
            warns_of_unapplied,
            stop: stop.clone(),
            groups: groups.1,
            taken: taken.1,
            finished: finished.0,
        };
        resources::spawn("htscope-reader", || reader.run())?;
        Ok(Link { groups: groups.0, taken: taken.0, finished: finished.1, stop })
    }

    fn run(mut self) -> Result<(), Closed> {
        let (mut paths, stop, sizer) = (Paths::default(), self.stop.clone(), Sizer::new());
        loop {
            let Group { images, profiled } = self.next_group()?;
            let wanted = images.into_iter().take_while(|_| !stop.is_cancelled());
            let opened = wanted.map(|image| sizer.sized(image.open(&mut paths)));
            for batch in self.limits.group(opened.map(|(item, bytes)| ((item, bytes), bytes))) {
                let (items, sizes): (Vec<_>, Vec<u64>) = batch.into_iter().unzip();
                self.make_room(sizes.into_iter().fold(0, u64::saturating_add))?;
                self.submit(items, profiled)?;
            }
        }
    }

    /// Waits for the next group. While there is none, this delivers the batches that have been
    /// submitted.
    fn next_group(&mut self) -> Result<Group, Closed> {
        while !self.submitted.is_empty() {
            match self.groups.try_recv() {
                Ok(group) => return Ok(group),
                Err(TryRecvError::Empty) => self.deliver_oldest()?,
                Err(TryRecvError::Disconnected) => return Err(Closed),
            }
        }
        self.groups.recv().map_err(|_| Closed)
    }

    fn make_room(&mut self, bytes: u64) -> Result<(), Closed> {
        let budget = FULL_BATCHES_AHEAD * self.limits.max_bytes();
        loop {
            self.untaken.drain(..self.taken.try_iter().count());
            let needed = self.untaken.iter().copied().fold(bytes, u64::saturating_add);
            if self.untaken.is_empty() || needed <= budget {
                self.untaken.push_back(bytes);
                return Ok(());
            }
            if self.submitted.is_empty() {
                self.taken.recv().map_err(|_| Closed)?;
                self.untaken.pop_front();
            } else {
                self.deliver_oldest()?;
            }
        }
    }

    fn submit(&mut self, items: Vec<PyResult<Item>>, profiled: bool) -> Result<(), Closed> {
        let requests = readable(&items).map(|(_, item)| item.owned_request());
        let displaced = self.streams[usize::from(profiled)].submit(requests);
        assert!(displaced.is_none(), "a stream is never left full");
        self.submitted.push_back((items, profiled));
        if self.submitted.len() < DEPTH { Ok(()) } else { self.deliver_oldest() }
    }

    fn deliver_oldest(&mut self) -> Result<(), Closed> {
        let (items, profiled) = self.submitted.pop_front().expect("a batch has been submitted");
        let received = self.streams[usize::from(profiled)].receive().expect("it has that batch");
        let (results, report) = (received.results, received.report.filter(|_| profiled));
        let losses = Vec::from_iter(results.iter().flatten().filter_map(T::loss).cloned());
        let mut warnings = Vec::new();
        for (number, image) in results.iter().enumerate() {
            let own = image.iter().flat_map(T::warnings);
            warnings.extend(own.map(|warning| (number, warning.clone())));
        }
        let batch = Batch::new(
            items,
            results,
            &losses,
            &warnings,
            report.as_ref(),
            self.warns_of_unapplied,
        );
        self.finished
            .send(Box::new(|py, decoder| decoder.finish_streamed(py, batch)))
            .map_err(|_| Closed)
    }
}

/// A separate decoder that finds out how much memory an image will take. The stream's own decoder may
/// be busy with a call.
struct Sizer(Decoder);

impl Sizer {
    fn new() -> Self {
        let options = DecoderOptions::default().backend(Backend::Cpu).threads(1);
        Self(Decoder::new(options.layout(Layout::Planar)).expect("these options are possible"))
    }

    fn sized(&self, item: PyResult<Item>) -> (PyResult<Item>, u64) {
        let bytes = item.as_ref().map_or(0, |item| {
            let pixels = self.0.format_of(item.request()).map_or(0, |format| format.byte_len());
            pixels.saturating_add(item.bytes_read)
        });
        (item, bytes)
    }
}
