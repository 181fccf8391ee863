//! Finds out whether a codestream's own samples are not yet the picture that its file describes.

use super::input::Bytes;
use crate::PixelFormat;
use crate::container::{Frames, colour_description};
use crate::image::colour::{ChannelRole, ColourDescription, ColourSpace};

/// What a file's boxes or DICOM elements say.
#[derive(Clone, Copy, Default)]
pub struct Headers {
    conversion: Option<&'static str>,
    signed: Option<bool>,
}

impl Headers {
    /// Headers that cannot be read say nothing; the samples do not depend on them.
    pub fn of(file: &Bytes) -> Self {
        let file = file.as_ref();
        let read = Frames::read(file).and_then(|frames| match frames.dicom {
            Some(dicom) => dicom.presentation(file, true).map(|it| (it.colour, it.signed)),
            None => colour_description(file).map(|colour| (colour, None)),
        });
        read.map(|(colour, signed)| Self { conversion: conversion(&colour), signed })
            .unwrap_or_default()
    }

    pub fn unapplied(self, format: &PixelFormat) -> Option<&'static str> {
        let other_sign = self.signed.is_some_and(|signed| signed != format.components[0].signed);
        self.conversion.or(other_sign.then_some("the sign that its DICOM header states"))
    }
}

fn conversion(colour: &ColourDescription) -> Option<&'static str> {
    let is_moved = |&(index, role): &(usize, ChannelRole)| matches!(role, ChannelRole::Colour(place) if place != index);
    let is_mapped = (0..).zip(&colour.mappings).any(|(index, mapping)| mapping.component != index);
    if !colour.palette.is_empty() {
        Some("its palette")
    } else if colour.space == ColourSpace::Sycc {
        Some("the conversion from YCbCr to RGB")
    } else {
        (is_mapped || colour.roles.iter().any(is_moved)).then_some("its order of channels")
    }
}
