//! Encoding.

use std::ffi::c_char;
use std::ptr::{null, null_mut};

use htscope::{DeviceBuffer, Encoded, Encoder, EncoderOptions, Pixels, Result};

use crate::arguments::{borrowed, cleared, label, structs};
use crate::buffer::htscope_buffer;
use crate::format::htscope_format;
use crate::handle::{self, Handle, Outcome};
use crate::options::htscope_options;
use crate::status::{InC, guarded, htscope_status};

/// Encodes HTJ2K, without loss by default. It keeps its threads and memory between calls.
pub struct htscope_encoder(Handle<Encoder>);

/// An encoded file in host memory. It may outlive its encoder.
pub struct htscope_file(Encoded);

unsafe fn handle_of<'a>(encoder: *const htscope_encoder) -> Result<&'a Handle<Encoder>> {
    // SAFETY: the caller vouches for it.
    Ok(&unsafe { borrowed(encoder, "encoder") }?.0)
}

/// `options` may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn htscope_encoder_new(
    options: *const htscope_options,
    encoder: *mut *mut htscope_encoder,
) -> htscope_status {
    guarded(|| {
        // SAFETY: the caller vouches for them.
        let (place, options) = unsafe { (cleared(encoder, 1, "encoder")?, options.as_ref()) };
        let options =
            options.map_or(Ok(EncoderOptions::default()), htscope_options::for_encoder)?;
        place[0] = Box::into_raw(Box::new(htscope_encoder(Handle::new(Encoder::new(options)?))));
        Ok(())
    })
}

/// Null is allowed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn htscope_encoder_free(encoder: *mut htscope_encoder) {
    // SAFETY: the caller vouches for it.
    unsafe { handle::free(encoder) }
}

/// Encodes one image. With two or four components, the last is opacity. `label` names it in the
/// profile, and may be null. After a failure `*file` is null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn htscope_encode(
    encoder: *mut htscope_encoder,
    format: *const htscope_format,
    buffer: *const htscope_buffer,
    label: *const c_char,
    file: *mut *mut htscope_file,
) -> htscope_status {
    let images = Images { formats: format, buffers: buffer, labels: &raw const label, batch: None };
    // SAFETY: the caller vouches for them.
    unsafe { images.run(encoder, file, null_mut()) }
}

/// Encodes `count` images together, which is far faster for small ones. `labels` may be null. One image's
/// failure does not stop the others: its file is null, the first is returned, and `statuses`, unless it is
/// null, gets each image's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn htscope_encode_batch(
    encoder: *mut htscope_encoder,
    formats: *const htscope_format,
    buffers: *const htscope_buffer,
    labels: *const *const c_char,
    count: usize,
    files: *mut *mut htscope_file,
    statuses: *mut htscope_status,
) -> htscope_status {
    // SAFETY: the caller vouches for them.
    unsafe { Images { formats, buffers, labels, batch: Some(count) }.run(encoder, files, statuses) }
}

struct Images {
    formats: *const htscope_format,
    buffers: *const htscope_buffer,
    labels: *const *const c_char,
    /// Without a size, the profile shows a single encode.
    batch: Option<usize>,
}

impl Images {
    unsafe fn run(
        &self,
        encoder: *const htscope_encoder,
        files: *mut *mut htscope_file,
        statuses: *mut htscope_status,
    ) -> htscope_status {
        let count = self.batch.unwrap_or(1);
        // SAFETY: the caller vouches for them.
        unsafe {
            let files = cleared(files, count, "file");
            Handle::run(handle_of(encoder), count, statuses, |codec| self.encode(codec, files?))
        }
    }

    unsafe fn encode(
        &self,
        encoder: &mut Encoder,
        files: &mut [*mut htscope_file],
    ) -> Result<Vec<Outcome>> {
        // SAFETY: the caller vouches for them.
        let (formats, buffers) = unsafe {
            (
                structs(self.formats, files.len(), "format")?,
                structs(self.buffers, files.len(), "buffer")?,
            )
        };
        // SAFETY: as above. Only those of buffers that are on a GPU are used.
        let on_device = Vec::from_iter(buffers.iter().map(|buffer| unsafe { buffer.on_device() }));
        // SAFETY: as above.
        let pixels = Vec::from_iter(
            (0..files.len())
                .map(|at| unsafe { self.pixels(at, formats[at], &buffers[at], &on_device[at]) }),
        );
        let mut encoded = match (&pixels[..], self.batch) {
            ([Ok(only)], None) => vec![encoder.encode(only)],
            _ => encoder.encode_batch(pixels.iter().flatten()),
        }
        .into_iter();
        let settle = |(pixels, place): (Result<Pixels>, &mut *mut htscope_file)| match pixels
            .and_then(|_| encoded.next().expect("each image has a result"))
        {
            Ok(file) => {
                let warnings = file.warnings().iter().map(|warning| warning.worded(&InC)).collect();
                *place = Box::into_raw(Box::new(htscope_file(file)));
                (Ok(()), warnings)
            }
            Err(error) => (Err(error), Vec::new()),
        };
        Ok(pixels.into_iter().zip(files).map(settle).collect())
    }

    unsafe fn pixels<'a>(
        &self,
        index: usize,
        format: htscope_format,
        buffer: &htscope_buffer,
        on_device: &'a DeviceBuffer,
    ) -> Result<Pixels<'a>> {
        let (has_alpha, format) = (matches!(format.components, 2 | 4), format.to_rust()?);
        // SAFETY: the caller vouches for them.
        unsafe {
            let pixels = match buffer.is_on_device()? {
                true => Pixels::on_device(format, on_device)?,
                false => buffer.host_pixels(format)?,
            };
            let name = if self.labels.is_null() {
                null()
            } else {
                self.labels.add(index).read_unaligned()
            };
            Ok(match label(name)? {
                Some(name) => pixels.alpha(has_alpha).label(name),
                None => pixels.alpha(has_alpha),
            })
        }
    }
}

/// As htscope_decoder_message.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn htscope_encoder_message(
    encoder: *mut htscope_encoder,
    image: usize,
) -> *const c_char {
    // SAFETY: the caller vouches for it.
    unsafe { handle_of(encoder) }.map_or(null(), |handle| handle.message(image))
}

/// As htscope_decoder_report.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn htscope_encoder_report(encoder: *mut htscope_encoder) -> *const c_char {
    // SAFETY: the caller vouches for it.
    unsafe { handle_of(encoder) }.map_or(null(), |handle| handle.report(Encoder::report))
}

/// The file's bytes, valid until it is freed. Null for a null file.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn htscope_file_data(file: *const htscope_file) -> *const u8 {
    // SAFETY: the caller vouches for it.
    unsafe { file.as_ref() }.map_or(null(), |file| file.0.as_ptr())
}

/// 0 for a null file.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn htscope_file_length(file: *const htscope_file) -> usize {
    // SAFETY: the caller vouches for it.
    unsafe { file.as_ref() }.map_or(0, |file| file.0.len())
}

/// Null is allowed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn htscope_file_free(file: *mut htscope_file) {
    // SAFETY: the caller vouches for it.
    unsafe { handle::free(file) }
}
