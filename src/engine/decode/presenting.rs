//! Decoding to pictures. The `picture` module defines the conversion, through [`Presenter`].

use std::sync::Arc;

use super::DecodeJob;
use super::outputs::{Decoded, Destination};
use crate::backend::Session;
use crate::engine::Request;
use crate::error::{Result, Warning};
use crate::image::{Image, Layout, PixelFormat};
use crate::plan::{Selection, Stream};
use crate::profile::Activity;
use crate::runtime::lock;

pub trait Presenter: Sync + std::panic::RefUnwindSafe {
    /// `layout` is the one that the picture is to have.
    fn plan(&self, request: Request, stream: &Stream, layout: Layout) -> Result<PicturePlan>;
}

/// Makes a picture of a planar image. The picture carries its own warnings.
pub type Converter = Arc<dyn Fn(&Image) -> Result<Image> + Send + Sync>;

/// How a request becomes a picture.
pub struct PicturePlan {
    /// What to decode, which can be a little more than was asked for.
    pub selection: Selection,
    pub format: PixelFormat,
    /// `None` if the components are the picture already.
    pub converter: Option<Converter>,
    /// The picture's warnings, if it needs no converter.
    pub warnings: Vec<Warning>,
}

impl DecodeJob<'_> {
    /// Converts the images to pictures and stores their results. Pictures that still have to go to a
    /// GPU are returned instead.
    pub(super) fn present(
        &self,
        images: Vec<(usize, Image, Converter)>,
        Session { workers, recorder }: &mut Session,
    ) -> Vec<(usize, Image)> {
        if images.is_empty() {
            return Vec::new();
        }
        let for_gpu = recorder.region_of(Activity::Store, |region| {
            workers.map(region, &images, 1, |(number, image, convert), laps| {
                let left = convert(image).map_or_else(
                    |error| {
                        self.settle(*number, Err(error));
                        None
                    },
                    |picture| self.deliver(*number, picture),
                );
                laps.lap(Activity::Store);
                left
            })
        });
        let mut spare = lock(&self.engine.spare);
        for (_, image, _) in images {
            spare.recycle(image);
        }
        for_gpu.into_iter().flatten().collect()
    }

    fn deliver(&self, number: usize, mut picture: Image) -> Option<(usize, Image)> {
        lock(&self.entries[number]).warnings.append(&mut picture.warnings);
        let decoded = match &self.destination {
            Destination::NewOnDevice | Destination::DeviceBuffers(_) => {
                return Some((number, picture));
            }
            Destination::NewOnHost => Decoded::Host(picture),
            Destination::HostBuffers(buffers) => {
                let mut buffer = lock(&buffers[number]);
                let buffer = buffer.as_mut().expect("no lane has borrowed it");
                for (run, place) in buffer.pitch.runs(picture.format(), picture.as_bytes()) {
                    buffer.bytes[place..][..run.len()].copy_from_slice(run);
                }
                Decoded::InPlace(picture.format().clone())
            }
        };
        self.settle(number, Ok(decoded));
        None
    }
}
