//! Decoding.

use std::ffi::c_char;
use std::ptr::null;

use htscope::{Decoder, DecoderOptions, PixelFormat, Request, Result};

use crate::arguments::{borrowed, bytes, cleared, fill, label, structs};
use crate::buffer::{are_on_device, htscope_buffer};
use crate::format::htscope_format;
use crate::handle::{self, Handle, Outcome};
use crate::options::htscope_options;
use crate::status::{InC, guarded, htscope_status};

/// Decodes HTJ2K and JPEG 2000. It keeps its threads and memory between calls.
pub struct htscope_decoder(Handle<Decoder>);

/// A file, and the part of it to decode.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct htscope_request {
    pub struct_size: usize,
    /// A JPH, JP2 or DICOM file, or a bare codestream.
    pub data: *const u8,
    pub length: usize,
    /// Names the image in the profile. It may be null.
    pub label: *const c_char,
    /// X, Y, width and height, in full-resolution pixels. All 0 for the whole image.
    pub region: [u32; 4],
    /// Halves the width and height this many times.
    pub reduce: u32,
    /// At most this many quality layers. 0 for all.
    pub layers: u32,
    /// A frame of a DICOM file, counted from 0.
    pub frame: u32,
}

impl htscope_request {
    unsafe fn to_rust<'a>(self) -> Result<Request<'a>> {
        // SAFETY: the caller vouches for them.
        let (file, label) =
            unsafe { (bytes(self.data, self.length, "a request's data")?, label(self.label)?) };
        let mut request =
            Request::new(file).frame(self.frame).reduce(self.reduce.try_into().unwrap_or(u8::MAX));
        if self.region != [0; 4] {
            let [x, y, width, height] = self.region;
            request = request.region(x, y, width, height);
        }
        if self.layers > 0 {
            request = request.layers(self.layers.try_into().unwrap_or(u16::MAX));
        }
        Ok(label.map_or(request, |label| request.label(label)))
    }
}

unsafe fn handle_of<'a>(decoder: *const htscope_decoder) -> Result<&'a Handle<Decoder>> {
    // SAFETY: the caller vouches for it.
    Ok(&unsafe { borrowed(decoder, "decoder") }?.0)
}

/// `options` may be null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn htscope_decoder_new(
    options: *const htscope_options,
    decoder: *mut *mut htscope_decoder,
) -> htscope_status {
    guarded(|| {
        // SAFETY: the caller vouches for them.
        let (place, options) = unsafe { (cleared(decoder, 1, "decoder")?, options.as_ref()) };
        let options =
            options.map_or(Ok(DecoderOptions::default()), htscope_options::for_decoder)?;
        place[0] = Box::into_raw(Box::new(htscope_decoder(Handle::new(Decoder::new(options)?))));
        Ok(())
    })
}

/// Null is allowed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn htscope_decoder_free(decoder: *mut htscope_decoder) {
    // SAFETY: the caller vouches for it.
    unsafe { handle::free(decoder) }
}

unsafe fn format_of(
    decoder: *const htscope_decoder,
    request: *const htscope_request,
) -> Result<PixelFormat> {
    // SAFETY: the caller vouches for them.
    unsafe {
        handle_of(decoder)?.take()?.codec.format_of(structs(request, 1, "request")?[0].to_rust()?)
    }
}

/// Says what decoding a request would give, so that a buffer can be made for it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn htscope_decoder_format(
    decoder: *mut htscope_decoder,
    request: *const htscope_request,
    format: *mut htscope_format,
) -> htscope_status {
    // SAFETY: the caller vouches for them.
    guarded(|| unsafe {
        fill(format, "format", |size| Ok(htscope_format::of(&format_of(decoder, request)?, size)))
    })
}

/// The same for one component, as if it were an image. Planar components follow each other.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn htscope_decoder_component(
    decoder: *mut htscope_decoder,
    request: *const htscope_request,
    component: u32,
    format: *mut htscope_format,
) -> htscope_status {
    // SAFETY: the caller vouches for them.
    guarded(|| unsafe {
        fill(format, "format", |size| {
            htscope_format::of_component(&format_of(decoder, request)?, component, size)
        })
    })
}

/// Decodes one image into a buffer, which holds anything after a failure.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn htscope_decode(
    decoder: *mut htscope_decoder,
    request: *const htscope_request,
    buffer: *const htscope_buffer,
) -> htscope_status {
    // SAFETY: the caller vouches for them.
    unsafe {
        Handle::run(handle_of(decoder), 1, std::ptr::null_mut(), |codec| {
            decode(codec, request, buffer, None)
        })
    }
}

/// Decodes `count` images together, which is far faster for small ones. The buffers are all on the host
/// or all on the GPU. One image's failure does not stop the others: the first is returned, and
/// `statuses`, unless it is null, gets each image's.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn htscope_decode_batch(
    decoder: *mut htscope_decoder,
    requests: *const htscope_request,
    buffers: *const htscope_buffer,
    count: usize,
    statuses: *mut htscope_status,
) -> htscope_status {
    // SAFETY: the caller vouches for them.
    unsafe {
        Handle::run(handle_of(decoder), count, statuses, |codec| {
            decode(codec, requests, buffers, Some(count))
        })
    }
}

/// Without a `batch` size, the profile shows a single decode.
unsafe fn decode(
    decoder: &mut Decoder,
    requests: *const htscope_request,
    buffers: *const htscope_buffer,
    batch: Option<usize>,
) -> Result<Vec<Outcome>> {
    let count = batch.unwrap_or(1);
    // SAFETY: the caller vouches for them, and `are_on_device` checks the buffers.
    let results = unsafe {
        let requests = structs(requests, count, "request")?.into_iter().map(|it| it.to_rust());
        let (requests, buffers) =
            (requests.collect::<Result<Vec<_>>>()?, structs(buffers, count, "buffer")?);
        match (are_on_device(&buffers)?, batch) {
            (false, None) => vec![decoder.decode_into(requests[0], buffers[0].on_host())],
            (true, None) => {
                vec![decoder.decode_into_device(requests[0], &mut buffers[0].on_device())]
            }
            (false, Some(_)) => decoder
                .decode_batch_into(requests.into_iter().zip(buffers.iter().map(|it| it.on_host()))),
            (true, Some(_)) => {
                let mut buffers = Vec::from_iter(buffers.iter().map(|it| it.on_device()));
                decoder.decode_batch_into_device(requests.into_iter().zip(&mut buffers))
            }
        }
    };
    let mut outcomes =
        Vec::from_iter(results.into_iter().map(|result| (result.map(drop), Vec::new())));
    for (image, warning) in decoder.warnings() {
        outcomes[*image].1.push(warning.worded(&InC));
    }
    Ok(outcomes)
}

/// The error of an image of the last decode, or else its warnings, a line each. Null if it has neither.
/// The text is valid until the next decode.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn htscope_decoder_message(
    decoder: *mut htscope_decoder,
    image: usize,
) -> *const c_char {
    // SAFETY: the caller vouches for it.
    unsafe { handle_of(decoder) }.map_or(null(), |handle| handle.message(image))
}

/// Where the last decode's time went, as JSON, valid until the next decode. Null unless the option
/// "profile" or a switch such as J2K_PROFILE_STAGES is on.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn htscope_decoder_report(decoder: *mut htscope_decoder) -> *const c_char {
    // SAFETY: the caller vouches for it.
    unsafe { handle_of(decoder) }.map_or(null(), |handle| handle.report(Decoder::report))
}
