//! The levels of a slide that is a series of DICOM instances.

use std::sync::Arc;

use super::tiles::{Instance, Places, Tiles};
use super::{Facts, File, not_a_slide};
use crate::container::{Dicom, Frames, SlideInstance};
use crate::error::{Error, ErrorKind, Result, Warning, WarningKind};
use crate::image::colour::ColourSpace;
use crate::image::{Layout, PixelFormat};
use crate::picture::Presentation;

/// An instance, with its place among the slide's files.
type Member = (usize, SlideInstance);

pub fn read(files: &[File]) -> Result<(Vec<Tiles>, Facts)> {
    let mut members = Vec::new();
    for (number, file) in files.iter().enumerate() {
        members.extend(
            SlideInstance::read(file.as_input())?.filter(|it| it.is_level).map(|it| (number, it)),
        );
    }
    if members.is_empty() {
        return Err(not_a_slide("this is no level of a slide"));
    }
    if members.iter().any(|(_, it)| it.series != members[0].1.series) {
        return Err(Error::invalid(
            "the files are of several slides",
            "name one file of the slide that you want",
        ));
    }
    members.sort_by_key(|(_, it)| {
        (std::cmp::Reverse(it.size), it.concatenation.clone(), it.first_frame)
    });
    let (mut levels, mut warnings) = (Vec::new(), Vec::new());
    let mut warn = |warning| {
        if !warnings.contains(&warning) {
            warnings.push(warning);
        }
    };
    for of_size in members.chunk_by(|a, b| a.1.size == b.1.size) {
        let first = &of_size[0].1;
        let is_part = |(_, it): &&Member| {
            !it.concatenation.is_empty() && it.concatenation == first.concatenation
        };
        let own = &of_size[..of_size.iter().take_while(is_part).count().max(1)];
        if own.len() < of_size.len() || first.has_further_planes {
            let cause =
                "the slide has several focal planes or optical paths, of which only one is read";
            warn(Warning::new(WarningKind::Dropped, cause));
        }
        match level(files, own) {
            Err(error) if error.kind() == ErrorKind::Unsupported && !levels.is_empty() => {
                warn(Warning::new(WarningKind::Dropped, ("a level was left out: ", error.cause())));
            }
            outcome => levels.push(outcome?),
        }
    }

    let (file, base) = &members[0];
    let stated = &levels[0].presentations[0];
    let (space, channels) = match stated.colour_space() {
        ColourSpace::Grey => (ColourSpace::Grey, 1),
        _ => (ColourSpace::Rgb, 3),
    };
    let facts = Facts {
        pixel: PixelFormat::new(1, 1, channels, base.bit_depth, false, Layout::Planar),
        presentation: Presentation::from(space)
            .with_icc_profile(base.icc_profile(files[*file].as_input())?),
        microns_per_pixel: base.microns_per_pixel,
        warnings,
    };
    Ok((levels, facts))
}

fn level(files: &[File], members: &[Member]) -> Result<Tiles> {
    let (first_file, first) = &members[0];
    let (mut instances, mut frames) = (Vec::new(), 0);
    for (file, member) in members {
        if !member.is_tiled_full {
            return Err(Error::unsupported(
                "a DICOM slide that is not TILED_FULL",
                "read it with OpenSlide or wsidicom",
            ));
        }
        let Frames { dicom } = Frames::read(files[*file].as_input())?;
        let dicom: Dicom = dicom.ok_or_else(|| not_a_slide("this is no level of a slide"))?;
        if u64::from(member.first_frame) != frames {
            break;
        }
        let first_frame = std::mem::replace(
            &mut frames,
            u64::from(member.first_frame) + dicom.frame_count() as u64,
        );
        instances.push(Instance { file: *file, first_frame, dicom });
    }
    let [across, down] =
        [0, 1].map(|axis| u64::from(first.size[axis].div_ceil(first.tile_size[axis])));
    if frames < across * down {
        let cause = format!(
            "the level of {}x{} has {frames} of its {} tiles",
            first.size[0],
            first.size[1],
            across * down
        );
        return Err(Error::new(ErrorKind::Truncated, cause, "give all the files of the slide"));
    }
    let presentation = |has_transform| {
        let stated =
            instances[0].dicom.presentation(files[*first_file].as_input(), has_transform)?;
        Result::Ok(Arc::new(Presentation::as_stated(stated).with_icc_profile(None)))
    };
    let presentations = [presentation(false)?, presentation(true)?];
    Ok(Tiles {
        size: first.size,
        tile_size: first.tile_size,
        places: Places::Dicom(instances),
        presentations,
    })
}
