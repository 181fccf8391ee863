//! Encodes a picture that is too large to hold: it is read in windows, and written tile by tile.

use std::io;

use htscope::{
    ContainerKind, Depth, Encoder, Error, ErrorKind, JobStage, Label, PixelFormat, Pixels, Remedy,
    Result, Setting, TiledFile,
};

use super::Pipeline;
use super::coding::{Coded, Output};
use crate::files::read::{Raster, Window, Windows};
use crate::files::{Notice, Out};
use crate::job::{JOB, step};
use crate::{inputs, memory};

/// A window may take the budget divided by this. Unpacking can hold two copies of it.
const WINDOWS_IN_BUDGET: u64 = 4;
/// The tiles of one call may take the budget divided by this. They are held as a copy of the samples, as
/// coefficients, and twice as coded bytes.
const CALLS_IN_BUDGET: u64 = 24;
/// Larger calls are no faster.
const AMPLE_CALL_BYTES: u64 = 64 << 20;

pub(super) fn encode(
    mut windows: Windows,
    index: usize,
    label: &Label,
    encoder: &mut Encoder,
    pipeline: &Pipeline,
) -> Result<Coded> {
    let target = pipeline.outlets.target(
        index,
        None,
        pipeline.arguments.sequence && pipeline.is_one_file,
        true,
    )?;
    let (PixelFormat { width, height, .. }, mut outcome) = (windows.format.clone(), None);
    let mut write = |out: &mut dyn Out| {
        let mut file = encoder.encode_in_tiles(width, height, out)?;
        let notices = add_all(&mut windows, &mut file, label, pipeline)?;
        outcome = Some((file.finish()?, notices));
        Result::Ok(())
    };
    let piece = step(JobStage::Write, label, || {
        pipeline.outlets.write(&target, |out| write(out).map_err(io::Error::other))
    })?;
    JOB.count_bytes(inputs::length(&pipeline.inputs[index]), 0);
    let (warnings, notices) = outcome.expect("the file has been written");
    Ok(Coded { output: Output::Written(piece, warnings), frame: None, notices })
}

fn add_all(
    windows: &mut Windows,
    file: &mut TiledFile<&mut dyn Out>,
    label: &Label,
    pipeline: &Pipeline,
) -> Result<Vec<Notice>> {
    let (whole, max_memory) = (windows.format.clone(), pipeline.max_memory);
    let [width, height] = [whole.width, whole.height].map(|it| it as usize);
    let [tile_width, tile_height] =
        pipeline.arguments.layout.tile.expect("it has been asked for").map(|it| it as usize);
    let column_bytes =
        (tile_height.min(height) * whole.components.len() * whole.bytes_per_sample()) as u64;
    let columns_in =
        |bytes: u64| ((bytes / column_bytes) as usize / tile_width).max(1) * tile_width;
    let window_width =
        if windows.is_sequential() { width } else { columns_in(max_memory / WINDOWS_IN_BUDGET) };
    let needed = 2 * column_bytes.saturating_mul(window_width.min(width) as u64);
    if needed > max_memory {
        let cause = format!(
            "the tiles that have to be read at once need {needed} bytes, over the budget of {max_memory}"
        );
        return Err(Error::new(
            ErrorKind::Limit,
            cause,
            Remedy::new(("give a smaller ", Setting::Tile)).or(("raise ", Setting::MaxMemory)),
        ));
    }
    let call_width = columns_in((max_memory / CALLS_IN_BUDGET).min(AMPLE_CALL_BYTES));
    let mut first: Option<(Vec<Depth>, Vec<Notice>)> = None;
    for (top, left) in (0..height)
        .step_by(tile_height)
        .flat_map(|top| (0..width).step_by(window_width).map(move |left| (top, left)))
    {
        let window = Window {
            corner: [left, top],
            size: [window_width.min(width - left), tile_height.min(height - top)],
        };
        let mut raster = JOB.during(JobStage::Unpack, || windows.read(window, max_memory))?;
        if pipeline.container == ContainerKind::Codestream {
            raster.fit_to_codestream();
        }
        let depths = Vec::from_iter(raster.image.format().components.iter().map(Depth::of));
        if first.get_or_insert_with(|| (depths.clone(), std::mem::take(&mut raster.notices))).0
            != depths
        {
            let cause = "only some of the samples keep to the depth that the file records, which shows too late in parts";
            return Err(Error::new(
                ErrorKind::Limit,
                cause,
                ("correct the file, or raise ", Setting::MaxMemory),
            ));
        }
        for start in (0..window.size[0]).step_by(call_width) {
            let (mut format, samples) =
                JOB.during(JobStage::Unpack, || columns_of(&raster, start, call_width))?;
            format.origin = [left + start, top].map(|it| it as u32);
            file.add(raster.described(Pixels::new(format, &samples)?).label(label))?;
        }
    }
    Ok(first.map(|(_, notices)| notices).unwrap_or_default())
}

/// Copies at most `count` columns of the raster, from column `start` on.
fn columns_of(raster: &Raster, start: usize, count: usize) -> Result<(PixelFormat, Vec<u8>)> {
    let mut format = raster.image.format().clone();
    let pixel_bytes = format.components.len() * format.bytes_per_sample();
    let (line, count) =
        (format.width as usize * pixel_bytes, count.min(format.width as usize - start));
    format.width = count as u32;
    format.components.iter_mut().for_each(|component| component.width = count as u32);
    let mut samples = memory::zeroed(format.byte_len() as usize)?;
    for (to, from) in
        samples.chunks_mut(count * pixel_bytes).zip(raster.image.as_bytes().chunks(line))
    {
        to.copy_from_slice(&from[start * pixel_bytes..][..to.len()]);
    }
    Ok((format, samples))
}
