//! Works out which channels a picture has, and in what order.

use super::depth::Depth;
use super::plane::Plane;
use super::{mappings, warnings};
use crate::error::Warning;
use crate::image::colour::{
    Alpha, ChannelMapping, ChannelRole, ColourDescription, ColourSpace, PaletteColumn,
};

#[derive(Clone, Copy)]
pub struct Channel<'a> {
    pub plane: Plane<'a>,
    /// The number of the plane's component.
    component: usize,
    palette: Option<&'a PaletteColumn>,
    /// The depth of the samples after any palette lookup.
    pub depth: Depth,
}

impl Channel<'_> {
    /// Whether the channel is exactly the component `index`: no palette, no upsampling and no change to
    /// the samples.
    pub fn is_component(&self, index: usize) -> bool {
        let Plane { component, restatement, .. } = self.plane;
        self.component == index
            && self.palette.is_none()
            && component.subsampling == [1, 1]
            && !restatement.changes_samples()
    }

    /// As [`Plane::read`], and then through the palette.
    pub fn read(&self, start: [u32; 2], row: &mut [i32], stride: usize) {
        self.plane.read(start, row, stride);
        if let Some(palette) = self.palette {
            for sample in row.iter_mut().step_by(stride) {
                *sample = palette.entry(*sample);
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

/// Derives a picture's channels from its planes. Anything impossible in the file's description is
/// ignored, with a warning.
pub fn arrange<'a>(
    planes: &[Plane<'a>],
    colour: &'a ColourDescription,
    warnings: &mut Vec<Warning>,
) -> Arrangement<'a> {
    let mappings = mappings::of(colour, planes.len(), warnings);
    let channels = Vec::from_iter(mappings.into_iter().map(|it| channel(it, planes, colour)));
    let mut roles = colour.roles.clone();
    roles.retain(|&(index, _)| index < channels.len());
    let space = space_of(&channels, &roles, colour);
    if is_overruled(&colour.space, &space) {
        warnings.push(warnings::space_guessed(channels.len(), &space));
    }
    // Also drop any role that names a colour which the space lacks.
    if !matches!(space, ColourSpace::Other(_)) {
        roles.retain(
            |role| !matches!(role.1, ChannelRole::Colour(it) if it >= space.colour_count()),
        );
    }
    let defined = order_by_roles(channels.len(), &roles, &space);
    if defined.is_none() || roles.len() < colour.roles.len() {
        warnings.push(warnings::roles_guessed());
    }
    let (order, alpha) = defined
        .or_else(|| order_by_roles(channels.len(), &[], &space))
        .expect("the space has no more colours than there are channels");
    Arrangement { channels: order.into_iter().map(|index| channels[index]).collect(), space, alpha }
}

fn channel<'a>(
    mapping: ChannelMapping,
    planes: &[Plane<'a>],
    colour: &'a ColourDescription,
) -> Channel<'a> {
    let plane = planes[mapping.component];
    let column = mapping.palette_column.map(|column| &colour.palette[column]);
    let depth = match column {
        Some(column) => Depth::new(column.bit_depth, column.signed),
        None => plane.restatement.stated,
    };
    Channel { plane, component: mapping.component, palette: column, depth }
}

/// The stated space if the channels can have it, and otherwise a guess.
fn space_of(
    channels: &[Channel],
    roles: &[(usize, ChannelRole)],
    colour: &ColourDescription,
) -> ColourSpace {
    let count = channels.len();
    let names_three_colours = count >= 3 && roles.iter().any(|it| it.1 == ChannelRole::Colour(2));
    let is_no_colour =
        |role: &&(_, _)| matches!(role.1, ChannelRole::Alpha(_) | ChannelRole::Other);
    let names_a_colour = roles.iter().any(|role| !is_no_colour(&role));
    let leaves_three = !names_a_colour || roles.iter().filter(is_no_colour).count() + 3 <= count;
    let looks_like_colour = names_three_colours || matches!(count, 3 | 4) && leaves_three;
    let is_believed = match &colour.space {
        ColourSpace::Unstated => false,
        // Some writers call everything grey. Further channels of a grey image need a 'cdef' box.
        ColourSpace::Grey => !(names_three_colours || looks_like_colour && roles.is_empty()),
        // Other writers label everything as sRGB, even YUV or grey.
        ColourSpace::Rgb => count >= 3 && (colour.icc_profile.is_some() || !has_chroma(channels)),
        ColourSpace::Other(_) => count > 1,
        stated => count >= stated.colour_count(),
    };
    if is_believed {
        colour.space.clone()
    } else if has_chroma(channels) {
        ColourSpace::Sycc
    } else if looks_like_colour {
        ColourSpace::Rgb
    } else {
        ColourSpace::Grey
    }
}

/// Whether to warn that the stated space was not used. A grey image that is marked as colour is too
/// common to warn about, and a guess of sYCC has its own warning.
fn is_overruled(stated: &ColourSpace, taken: &ColourSpace) -> bool {
    stated != taken
        && !matches!(stated, ColourSpace::Unstated | ColourSpace::Rgb | ColourSpace::Sycc)
}

/// The channels' indices in picture order, and the kind of alpha. `None` if the roles leave too few
/// channels for the colours, or look miswritten.
fn order_by_roles(
    count: usize,
    roles: &[(usize, ChannelRole)],
    space: &ColourSpace,
) -> Option<(Vec<usize>, Option<Alpha>)> {
    let with_role = |wanted| roles.iter().filter(move |role| role.1 == wanted).map(|role| role.0);
    let mut is_listed = vec![false; count];
    roles.iter().for_each(|&(index, _)| is_listed[index] = true);
    let unlisted = (0..count).filter(|&index| !is_listed[index]);

    // A colour that no channel claims goes to the first channel that could be a colour.
    let claimed = Vec::from_iter(
        (0..space.colour_count()).map(|colour| with_role(ChannelRole::Colour(colour)).next()),
    );
    // One channel may stand for several colours, but that is implausible while another channel has no
    // role.
    let is_shared =
        |place: usize| claimed[place].is_some() && claimed[..place].contains(&claimed[place]);
    if (0..claimed.len()).any(is_shared) && unlisted.clone().next().is_some() {
        return None;
    }
    // Detect a writer that numbers the colours from 0 instead of 1, which makes each channel claim the
    // previous colour.
    if let [earlier @ .., None] = &claimed[..]
        && !earlier.is_empty()
        && earlier.iter().zip(1..).all(|(&index, next)| index == Some(next))
        && roles.contains(&(0, ChannelRole::AnyColour))
    {
        return None;
    }
    let mut spare = Vec::from_iter(with_role(ChannelRole::AnyColour).chain(unlisted));
    spare.sort_unstable();
    spare.dedup();
    let mut spare = spare.into_iter().filter(|&index| !claimed.contains(&Some(index)));
    let mut order: Vec<_> =
        claimed.iter().map(|index| index.or_else(|| spare.next())).collect::<Option<_>>()?;

    let stated_alpha = roles.iter().find_map(|&(index, role)| match role {
        ChannelRole::Alpha(alpha) => Some((index, alpha)),
        _ => None,
    });
    let has_one_more = count == order.len() + 1 && !matches!(space, ColourSpace::Other(_));
    let guessed_alpha = spare.next().filter(|_| has_one_more).map(|it| (it, Alpha::Straight));
    let alpha = stated_alpha.or(guessed_alpha);
    order.extend(alpha.map(|(index, _)| index));
    let others = Vec::from_iter((0..count).filter(|index| !order.contains(index)));
    order.extend(others);
    Some((order, alpha.map(|(_, alpha)| alpha)))
}

/// Whether the second and third channels are subsampled in the way that is typical of chroma.
fn has_chroma(channels: &[Channel]) -> bool {
    let ([first, second, third] | [first, second, third, _]) = channels else {
        return false;
    };
    let [luma, cb, cr] = [first, second, third].map(|channel| channel.plane.component.subsampling);
    cb == cr && cb != luma && cb[0] >= luma[0] && cb[1] >= luma[1]
}
