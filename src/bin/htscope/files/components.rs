//! A codestream's own components, one after another with no header.

use std::io::{self, SeekFrom};

use super::packing::{ByteOrder, plane, write_plane};
use super::{Banded, Out};

/// Each sample takes one, two or four bytes, in little-endian order.
pub fn write_raw(out: &mut dyn Out, image: &mut Banded) -> io::Result<()> {
    let (bytes, mut end) = (image.format.bytes_per_sample(), out.stream_position()?);
    // For each component, the offset in the file at which its next band goes.
    let mut places = Vec::from_iter(image.format.components.iter().map(|component| {
        let length = u64::from(component.width) * u64::from(component.height) * bytes as u64;
        end += length;
        end - length
    }));
    image.for_each(|band| {
        for (index, place) in places.iter_mut().enumerate() {
            out.seek(SeekFrom::Start(*place))?;
            write_plane(out, plane(band, index), bytes, ByteOrder::Little)?;
            *place = out.stream_position()?;
        }
        Ok(())
    })
}
