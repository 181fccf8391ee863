//! Where the rows of an image lie in memory that has gaps between them.

use super::{Layout, PixelFormat, Placement};
use crate::error::{Error, Result};

/// The bytes from one row, and from one plane, to the next. `None` leaves no gap.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Pitch {
    pub row: Option<usize>,
    pub plane: Option<usize>,
}

/// The rows of one component, or of all components if they are interleaved. `start`, `pitch` and
/// `len` are in bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Rows {
    pub start: usize,
    pub pitch: usize,
    pub len: usize,
    pub count: usize,
}

impl Rows {
    /// The offset after the last row. It saturates, so that any pitch can be checked against a
    /// buffer.
    fn end(self) -> usize {
        let last = self.count.saturating_sub(1).saturating_mul(self.pitch);
        self.start.saturating_add(last).saturating_add(if self.count > 0 { self.len } else { 0 })
    }
}

impl Pitch {
    pub const PACKED: Self = Self { row: None, plane: None };

    pub fn planes(self, format: &PixelFormat) -> impl Iterator<Item = Rows> {
        let (planes, samples_per_pixel) = match format.layout {
            Layout::Planar => (format.components.len(), 1),
            Layout::Interleaved => (1, format.components.len()),
        };
        let (pixel_bytes, mut next) = (samples_per_pixel * format.bytes_per_sample(), 0);
        format.components[..planes].iter().map(move |component| {
            let (len, count) = (component.width as usize * pixel_bytes, component.height as usize);
            let rows = Rows { start: next, pitch: self.row.unwrap_or(len), len, count };
            next = next.saturating_add(self.plane.unwrap_or(rows.pitch.saturating_mul(count)));
            rows
        })
    }

    /// The placement of each component. The pitch must have passed [`check`](Self::check).
    pub fn placements(self, format: &PixelFormat) -> impl Iterator<Item = Placement> {
        let (bytes, components) = (format.bytes_per_sample(), format.components.len());
        let sample_stride = if format.layout == Layout::Interleaved { components } else { 1 };
        let of_plane = move |rows: Rows| {
            let (start, row_stride) = (rows.start / bytes, rows.pitch / bytes);
            (start..start + sample_stride).map(move |first| Placement {
                first,
                row_stride,
                sample_stride,
            })
        };
        self.planes(format).flat_map(of_plane)
    }

    /// Cuts an image's `packed` bytes into the runs that stay contiguous at this pitch. Each run
    /// comes with its offset in the pitched buffer.
    pub fn runs<'a>(
        self,
        format: &PixelFormat,
        packed: &'a [u8],
    ) -> impl Iterator<Item = (&'a [u8], usize)> {
        Self::PACKED.planes(format).zip(self.planes(format)).flat_map(move |(source, rows)| {
            let plane = &packed[source.start..source.end()];
            let run = if rows.pitch == rows.len { plane.len() } else { rows.len };
            let places = (0..).map(move |row| rows.start + row * rows.pitch);
            plane.chunks(run.max(1)).zip(places)
        })
    }

    /// Checks that an image fits into the `len` bytes at `address`, and that no two samples overlap.
    pub fn check(self, format: &PixelFormat, address: u64, len: usize) -> Result<()> {
        if self != Self::PACKED {
            self.check_gaps(format)?;
        }
        let needed = self.planes(format).map(Rows::end).max().unwrap_or(0);
        if len < needed {
            let cause = format!("the buffer has {len} bytes of the {needed} needed");
            return Err(Error::invalid(cause, "size it by the image's format and the pitches"));
        }
        check_address(address, format)
    }

    fn check_gaps(self, format: &PixelFormat) -> Result<()> {
        let (planes, sample_bytes) =
            (Vec::from_iter(self.planes(format)), format.bytes_per_sample());
        if let Some(pitch) =
            self.row.into_iter().chain(self.plane).find(|it| !it.is_multiple_of(sample_bytes))
        {
            let cause = format!("a pitch of {pitch} bytes splits samples of {sample_bytes}");
            return Err(Error::invalid(cause, "give a multiple of the size of a sample"));
        }
        if let Some(Rows { pitch, len, .. }) = planes.iter().find(|rows| rows.pitch < rows.len) {
            let cause = format!("a row pitch of {pitch} bytes is less than a row of {len}");
            return Err(Error::invalid(cause, "give a larger pitch"));
        }
        let planes_follow = planes.is_sorted_by(|a, b| a.end() <= b.start);
        let rows_alternate = self.row.is_some()
            && planes.is_sorted_by(|a, b| a.start.saturating_add(a.len) <= b.start)
            && planes.last().is_some_and(|last| last.start.saturating_add(last.len) <= last.pitch);
        if !planes_follow && !rows_alternate {
            return Err(Error::invalid("the planes overlap", "give a larger plane pitch"));
        }
        Ok(())
    }
}

pub(super) fn check_address(address: u64, format: &PixelFormat) -> Result<()> {
    if address == 0 || !address.is_multiple_of(format.bytes_per_sample() as u64) {
        let cause = format!("the buffer's address {address:#x} is null or misaligned");
        return Err(Error::invalid(cause, "align it to the size of a sample"));
    }
    Ok(())
}
