//! Decodes an image that is too large to hold, a band of rows at a time.

use super::{Backend, Decoder};
use crate::codestream::Rect;
use crate::engine::Request;
use crate::error::{ErrorKind, Result};
use crate::image::{Image, PixelFormat};
use crate::plan::{FileIndex, wanted_area};

/// A band's pixels may take the budget divided by this. Its coded bytes and its index need room too.
const BANDS_IN_BUDGET: u64 = 4;
/// The divisor on a GPU, which also holds every coefficient.
const BANDS_IN_GPU_BUDGET: u64 = 16;
/// While bands are decoded, the cache of a file that is read by range may take the budget divided by
/// this.
const CACHES_IN_BUDGET: u64 = 8;
/// A band larger than this is no faster, unless it avoids decoding one row of tiles in several parts.
const AMPLE_BYTES: u64 = 256 << 20;

/// An iterator over the bands of an image from the top down, made by [`Decoder::bands`]. It ends after
/// an error.
///
/// Each band has the full width of the request. Each also starts on a row of every subsampled
/// component, so the [`Picture`](crate::Picture)s of the bands join up to the picture of the whole.
pub struct Bands<'a> {
    decoder: &'a mut Decoder,
    request: Request<'a>,
    /// A separate index, so that finished tiles can be dropped from it.
    index: FileIndex,
    format: PixelFormat,
    /// The area that is still to be decoded, on the reference grid.
    rest: Rect,
    /// The band height to aim for, on the reference grid.
    rows: u64,
}

impl Decoder {
    /// Decodes a request band by band, each within the memory budget.
    ///
    /// If the file itself is also too large for memory, read it [by range](crate::ByRange).
    ///
    /// ```
    /// use htscope::{Decoder, DecoderOptions};
    ///
    /// let file = std::fs::read("testdata/rgb8-tile64.j2c")?;
    /// let mut decoder = Decoder::new(DecoderOptions::default())?;
    /// let bands = decoder.bands(&file)?;
    /// let mut rows_left = bands.format().height;
    /// for band in bands {
    ///     rows_left -= band?.format().height;
    /// }
    /// assert_eq!(rows_left, 0);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn bands<'a>(&'a mut self, request: impl Into<Request<'a>>) -> Result<Bands<'a>> {
        let request = request.into();
        let index = FileIndex::keeping(request.file())?;
        let format = self.format_of(request.using(&index))?;
        let size = &request.using(&index).stream()?.header.size;
        let rest = wanted_area(size.image, request.selection().region)?;
        let common = self.common();
        let parts = match common.backend {
            Backend::Cuda | Backend::Wgpu => BANDS_IN_GPU_BUDGET,
            Backend::Auto | Backend::Cpu => BANDS_IN_BUDGET,
        };
        let row_bytes = format.byte_len().div_ceil(rest.height().into());
        let ample_rows = (AMPLE_BYTES / row_bytes).max(size.tile_size[1].into());
        let rows = (common.max_memory / parts / row_bytes).min(ample_rows);
        request.file().keep_at_most(common.max_memory / CACHES_IN_BUDGET);
        Ok(Bands { decoder: self, request, index, format, rest, rows })
    }
}

impl Bands<'_> {
    /// The format of the whole result: all bands together.
    pub fn format(&self) -> &PixelFormat {
        &self.format
    }

    fn decode_next(&mut self) -> Result<Image> {
        let request = self.request.using(&self.index);
        let stream = request.stream()?;
        let (size, Rect { x0, y0, y1, .. }) = (&stream.header.size, self.rest);
        // A band has to start at a row of every component.
        let steps = size.components.iter().map(|each| u64::from(each.subsampling[1]));
        let unit = steps.fold(1, least_common_multiple) << request.selection().reduce;
        let [top, tiles_top, tile_height] =
            [y0, size.tile_origin[1], size.tile_size[1]].map(u64::from);
        let least = (top.next_multiple_of(unit) + unit).min(y1.into()) as u32;
        loop {
            let aim = top + self.rows;
            let tiles_edge = Some(aim - (aim - tiles_top) % tile_height).filter(|&edge| edge > top);
            let aim =
                if aim >= y1.into() { y1.into() } else { tiles_edge.unwrap_or(aim) / unit * unit };
            let end = (aim as u32).max(least);
            let (x, y) = (x0 - size.image.x0, y0 - size.image.y0);
            match self.decoder.decode(request.region(x, y, self.rest.width(), end - y0)) {
                Err(error) if error.kind() == ErrorKind::Limit && end > least => {
                    self.rows = u64::from(end - y0) / 2;
                }
                band => {
                    self.rest.y0 = end;
                    let done = (end - size.tile_origin[1]) / size.tile_size[1];
                    stream.forget_tiles_before((done * size.tile_grid().width()) as usize);
                    return band;
                }
            }
        }
    }
}

/// The result is capped at 2³¹, which is beyond any real image's height.
fn least_common_multiple(first: u64, second: u64) -> u64 {
    let multiple = (1..=second).map(|times| first * times).find(|it| it % second == 0);
    multiple.unwrap_or(first).min(1 << 31)
}

impl Iterator for Bands<'_> {
    type Item = Result<Image>;

    fn next(&mut self) -> Option<Self::Item> {
        (!self.rest.is_empty())
            .then(|| self.decode_next().inspect_err(|_| self.rest.y0 = self.rest.y1))
    }
}

impl Drop for Bands<'_> {
    fn drop(&mut self) {
        self.request.file().keep_at_most(u64::MAX);
    }
}

impl std::fmt::Debug for Bands<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Bands").field("format", &self.format).finish_non_exhaustive()
    }
}
