//! Works out which channels a picture has, and in what order.

use super::depth::Depth;
use super::plane::Plane;
use crate::error::{Error, ErrorKind, Result, Setting};
use crate::image::colour::{Alpha, ChannelMapping, ChannelRole, ColourDescription, ColourSpace};
use crate::limits::MAX_COMPONENTS;

#[derive(Clone, Copy)]
pub struct Channel<'a> {
    pub plane: Plane<'a>,
    palette: Option<&'a [i32]>,
    /// After the palette.
    pub depth: Depth,
}

impl Channel<'_> {
    /// As [`Plane::read`], and then through the palette.
    pub fn read(&self, start: [u32; 2], row: &mut [i32], stride: usize) {
        self.plane.read(start, row, stride);
        if let Some(palette) = self.palette {
            for sample in row.iter_mut().step_by(stride) {
                *sample = palette[(*sample).clamp(0, palette.len() as i32 - 1) as usize];
            }
        }
    }
}

/// Channels in picture order: the colours, then alpha, then any others.
pub struct Arrangement<'a> {
    pub channels: Vec<Channel<'a>>,
    /// Never `Unstated`.
    pub space: ColourSpace,
    pub alpha: Option<Alpha>,
}

pub fn colour_count(space: &ColourSpace) -> usize {
    match space {
        ColourSpace::Rgb | ColourSpace::Sycc => 3,
        ColourSpace::Cmyk => 4,
        ColourSpace::Grey | ColourSpace::Unstated | ColourSpace::Other(_) => 1,
    }
}

pub fn arrange<'a>(planes: &[Plane<'a>], colour: &'a ColourDescription) -> Result<Arrangement<'a>> {
    let channels = map_components(planes, colour)?;
    let names_three_colours = colour.roles.iter().any(|role| role.1 == ChannelRole::Colour(2));
    // Some writers call everything sRGB, be it YUV or grey.
    let space = match &colour.space {
        ColourSpace::Unstated | ColourSpace::Rgb
            if colour.icc_profile.is_none() && has_chroma(&channels) =>
        {
            ColourSpace::Sycc
        }
        ColourSpace::Rgb | ColourSpace::Sycc if channels.len() < 3 => ColourSpace::Grey,
        ColourSpace::Unstated if names_three_colours || matches!(channels.len(), 3 | 4) => {
            ColourSpace::Rgb
        }
        ColourSpace::Unstated => ColourSpace::Grey,
        stated => stated.clone(),
    };
    let colours = colour_count(&space);
    if channels.len() < colours || colour.roles.iter().any(|role| role.0 >= channels.len()) {
        return Err(mismatch("a channel that the image lacks"));
    }
    if colour.roles.is_empty() {
        let one_more = channels.len() == colours + 1 && !matches!(space, ColourSpace::Other(_));
        return Ok(Arrangement { channels, space, alpha: one_more.then_some(Alpha::Straight) });
    }

    let mut order = Vec::new();
    let mut undefined = vec![true; channels.len()];
    colour.roles.iter().for_each(|&(index, _)| undefined[index] = false);
    for wanted in 0..colours {
        let defined = colour.roles.iter().find(|role| role.1 == ChannelRole::Colour(wanted));
        let index = defined.map(|role| role.0).or_else(|| undefined.iter().position(|&is| is));
        let index = index.ok_or_else(|| mismatch("too few colour channels"))?;
        undefined[index] = false;
        order.push(index);
    }
    let alpha = colour.roles.iter().find_map(|&(index, role)| match role {
        ChannelRole::Alpha(alpha) => Some((index, alpha)),
        _ => None,
    });
    order.extend(alpha.map(|(index, _)| index));
    let others: Vec<_> = (0..channels.len()).filter(|index| !order.contains(index)).collect();
    let channels = order.iter().chain(&others).map(|&index| channels[index]).collect();
    Ok(Arrangement { channels, space, alpha: alpha.map(|(_, alpha)| alpha) })
}

fn map_components<'a>(
    planes: &[Plane<'a>],
    colour: &'a ColourDescription,
) -> Result<Vec<Channel<'a>>> {
    let channel = |mapping: ChannelMapping| {
        let plane = *planes
            .get(mapping.component)
            .ok_or_else(|| mismatch("a component that the image lacks"))?;
        let column = mapping
            .palette_column
            .map(|column| colour.palette.get(column).ok_or_else(|| mismatch("a missing palette")))
            .transpose()?;
        let depth = match column {
            Some(column) => Depth { bits: column.bit_depth, signed: column.signed },
            None => plane.restatement.stated,
        };
        let palette = column.map(|column| &column.entries[..]);
        Ok(Channel { plane, palette, depth })
    };
    match colour.mappings.len() {
        0 => (0..planes.len())
            .map(|component| channel(ChannelMapping { component, palette_column: None }))
            .collect(),
        1..=MAX_COMPONENTS => colour.mappings.iter().copied().map(channel).collect(),
        _ => Err(mismatch("too many channels")),
    }
}

/// Whether the second and third channels are subsampled as only chroma is.
fn has_chroma(channels: &[Channel]) -> bool {
    let ([first, second, third] | [first, second, third, _]) = channels else {
        return false;
    };
    let [luma, cb, cr] = [first, second, third].map(|channel| channel.plane.component.subsampling);
    cb == cr && cb != luma && cb[0] >= luma[0] && cb[1] >= luma[1]
}

fn mismatch(what: &str) -> Error {
    let cause = format!("the file is damaged: its colour boxes name {what}");
    Error::new(
        ErrorKind::Corrupt,
        cause,
        ("take the components as they are, with ", Setting::RawComponents),
    )
}
