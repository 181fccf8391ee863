//! Works out which channels a picture has, and in what order.

use crate::error::{Error, ErrorKind, Result};
use crate::image::colour::{Alpha, ChannelMapping, ChannelRole, ColourDescription, ColourSpace};
use crate::image::{Component, Image, Samples};

/// As many as a codestream can have components.
pub const MAX_CHANNELS: usize = 16384;

/// The range of a channel's samples.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Depth {
    pub bits: u8,
    pub signed: bool,
}

impl Depth {
    pub fn lowest(self) -> i32 {
        if self.signed { -(1 << (self.bits - 1)) } else { 0 }
    }

    pub fn highest(self) -> i32 {
        self.lowest() + self.span()
    }

    pub fn holds(self, value: i32) -> bool {
        (self.lowest()..=self.highest()).contains(&value)
    }

    pub fn span(self) -> i32 {
        (1 << self.bits) - 1
    }

    /// The nearest value at the same fraction of another range.
    pub fn rescale(self, value: i32, to: Self) -> i32 {
        let (level, from_span) = ((value - self.lowest()) as u64, self.span() as u64);
        ((level * to.span() as u64 + from_span / 2) / from_span) as i32 + to.lowest()
    }
}

#[derive(Clone, Copy)]
pub struct Channel<'a> {
    pub samples: Samples<'a>,
    pub component: Component,
    pub palette: Option<&'a [i32]>,
    /// After the palette.
    pub depth: Depth,
    /// As written to the file.
    pub stored: Depth,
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

pub fn arrange<'a>(image: &'a Image, colour: &'a ColourDescription) -> Result<Arrangement<'a>> {
    let channels = map_components(image, colour)?;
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

fn map_components<'a>(image: &'a Image, colour: &'a ColourDescription) -> Result<Vec<Channel<'a>>> {
    let components = &image.format().components;
    let channel = |mapping: ChannelMapping| {
        let component = *components
            .get(mapping.component)
            .ok_or_else(|| mismatch("a component that the image lacks"))?;
        let column = mapping
            .palette_column
            .map(|column| colour.palette.get(column).ok_or_else(|| mismatch("a missing palette")))
            .transpose()?;
        let depth = match column {
            Some(column) => Depth { bits: column.bit_depth, signed: column.signed },
            None => Depth { bits: component.bit_depth, signed: component.signed },
        };
        let samples = super::packing::plane(image, mapping.component);
        let palette = column.map(|column| &column.entries[..]);
        Ok(Channel { samples, component, palette, depth, stored: depth })
    };
    match colour.mappings.len() {
        0 => (0..components.len())
            .map(|component| channel(ChannelMapping { component, palette_column: None }))
            .collect(),
        1..=MAX_CHANNELS => colour.mappings.iter().copied().map(channel).collect(),
        _ => Err(mismatch("too many channels")),
    }
}

/// Whether the second and third channels are subsampled as only chroma is.
fn has_chroma(channels: &[Channel]) -> bool {
    let ([first, second, third] | [first, second, third, _]) = channels else {
        return false;
    };
    let [luma, cb, cr] = [first, second, third].map(|channel| channel.component.subsampling);
    cb == cr && cb != luma && cb[0] >= luma[0] && cb[1] >= luma[1]
}

fn mismatch(what: &str) -> Error {
    let cause = format!("the file is damaged: its colour boxes name {what}");
    Error::new(ErrorKind::Corrupt, cause, "write the components as they are, to .pgx or .raw")
}
