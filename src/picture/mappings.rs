//! Which component, and which column of the palette, makes each channel.

use super::warnings;
use crate::error::Warning;
use crate::image::colour::{ChannelMapping, ColourDescription, ColourSpace};

/// The file's own mappings if they make sense for an image with this many components. Otherwise one
/// component goes through every column of the palette, and the others are channels as they are.
pub fn of(
    colour: &ColourDescription,
    components: usize,
    warnings: &mut Vec<Warning>,
) -> Vec<ChannelMapping> {
    let ColourDescription { mappings, palette, .. } = colour;
    if are_sound(colour, components) {
        return mappings.clone();
    }
    warnings.extend((!mappings.is_empty() || !palette.is_empty()).then(warnings::mapping_guessed));
    let first_lookup = mappings.iter().find(|it| it.palette_column.is_some());
    let indices = first_lookup.map(|it| it.component).filter(|&it| it < components).unwrap_or(0);
    let looked_up = (0..palette.len())
        .map(|column| ChannelMapping { component: indices, palette_column: Some(column) });
    let others = (0..components).filter(|&component| palette.is_empty() || component != indices);
    looked_up
        .chain(others.map(|component| ChannelMapping { component, palette_column: None }))
        .collect()
}

fn are_sound(colour: &ColourDescription, components: usize) -> bool {
    let ColourDescription { mappings, palette, space, .. } = colour;
    let exists = |it: &ChannelMapping| {
        it.component < components && it.palette_column.is_none_or(|column| column < palette.len())
    };
    if mappings.is_empty() || !mappings.iter().all(exists) {
        return false;
    }
    // The remaining checks tell a box that was filled in wrongly from one that leaves something out on
    // purpose.
    let mut sorted = Vec::from_iter(mappings.iter().map(|it| (it.component, it.palette_column)));
    sorted.sort_unstable();
    let pairs = || sorted.windows(2).map(|pair| (pair[0], pair[1]));
    let shows_indices = pairs().any(|((component, column), next)| {
        component == next.0 && column.is_none() && next.1.is_some()
    });
    let is_used = |column| mappings.iter().any(|it| it.palette_column == Some(column));
    let uses_all = match palette.len() {
        0 => 1 + pairs().filter(|(one, next)| one.0 != next.0).count() == components,
        columns => (0..columns).all(is_used),
    };
    if uses_all {
        // A channel of raw palette indices is plausible only if a 'cdef' box gives every channel a
        // role.
        return !shows_indices || colour.roles.len() == mappings.len();
    }
    let colours = match space {
        ColourSpace::Unstated => palette.len(),
        stated => stated.colour_count(),
    };
    !shows_indices && pairs().all(|(one, next)| one != next) && mappings.len() >= colours
}
