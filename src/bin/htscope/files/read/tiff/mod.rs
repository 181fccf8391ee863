//! TIFF and BigTIFF, of one page.

mod chunks;
mod colour;
mod compression;
mod directory;
mod metadata;
mod page;
mod samples;

use htscope::{Depth, Result};

use super::raster::{Raster, Shape};
use super::windows::{Viewed, Window, only_whole};
use chunks::Chunk;
use compression::{ByteCoding, Compression};
pub use directory::Directory;
pub use page::Page;

/// For reading in windows, a compressed strip or tile may take at most the budget divided by this. It
/// can only be decompressed from its start.
const CHUNKS_IN_BUDGET: u64 = 8;
const SAVE_PLAINLY: &str = "save it as grey or RGB, uncompressed or with LZW, Deflate or ZSTD";

pub fn shape(file: &[u8]) -> Result<Shape> {
    let page = Page::read(file)?;
    Ok(colour::final_shape(&page))
}

pub fn read(file: Vec<u8>, _: Option<[u32; 2]>, max_memory: u64) -> Result<Raster> {
    let mut page = Page::read(&file)?;
    let whole = Window {
        corner: [0, 0],
        size: [page.shape.width, page.shape.height].map(|it| it as usize),
    };
    let raster = samples::read(&mut &file[..], &page, whole, max_memory)?;
    drop(file);
    upright(interpreted(raster, &mut page, max_memory)?, page.orientation, max_memory)
}

pub fn page_for_windows(file: &[u8], max_memory: u64) -> Result<Page> {
    let page = Page::read(file)?;
    if (2..=8).contains(&page.orientation) {
        return Err(only_whole("a TIFF that has to be turned upright"));
    }
    let is_large =
        |chunk: Chunk| chunk.length.is_none_or(|it| it as u64 > max_memory / CHUNKS_IN_BUDGET);
    if page.compression != Compression::Bytes(ByteCoding::None)
        && page.chunks.present().any(is_large)
    {
        return Err(only_whole("a TIFF whose compressed strips are so large"));
    }
    Ok(page)
}

pub(super) fn read_window(
    file: &mut dyn Viewed,
    page: &mut Page,
    window: Window,
    max_memory: u64,
) -> Result<Raster> {
    interpreted(samples::read(file, page, window, max_memory)?, page, max_memory)
}

fn interpreted(mut raster: Raster, page: &mut Page, max_memory: u64) -> Result<Raster> {
    page.describe(&mut raster);
    let raster = narrowed(raster, page.recorded_depth, max_memory)?;
    colour::as_grey_or_rgb(raster, page, max_memory)
}

/// Takes the depth that the range tags give, if the samples keep to it.
fn narrowed(raster: Raster, depth: Option<Depth>, max_memory: u64) -> Result<Raster> {
    match depth {
        Some(depth) if raster.all(|sample, _| depth.holds(sample)) => {
            let mut shape = raster.shape();
            shape.depths.fill(depth);
            raster.remade(&shape, max_memory, raster.sampler())
        }
        _ => Ok(raster),
    }
}

/// Applies the Orientation tag, for which JPEG 2000 has no place.
fn upright(mut raster: Raster, orientation: u16, max_memory: u64) -> Result<Raster> {
    if !(2..=8).contains(&orientation) {
        return Ok(raster);
    }
    raster.notices.push("the picture was turned upright, as its Orientation tag says".into());
    let mut shape = raster.shape();
    let (stored_width, stored_height) = (shape.width as usize, shape.height as usize);
    let is_transposed = orientation >= 5;
    if is_transposed {
        (shape.width, shape.height) = (shape.height, shape.width);
    }
    let (width, sample) = (shape.width as usize, raster.sampler());
    raster.remade(&shape, max_memory, |pixel, channel| {
        let (x, y) = (pixel % width, pixel / width);
        let (column, row) = if is_transposed { (y, x) } else { (x, y) };
        let column =
            if matches!(orientation, 2 | 3 | 7 | 8) { stored_width - 1 - column } else { column };
        let row = if matches!(orientation, 3 | 4 | 6 | 7) { stored_height - 1 - row } else { row };
        sample(row * stored_width + column, channel)
    })
}
