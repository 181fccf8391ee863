//! Gives an image the sign, depth and polarity that its DICOM header states.

use crate::container::Presentation;
use crate::image::{Component, Image};

/// `None` if the image is as the header says already. `warn` is told where the two disagree.
pub fn as_presented(
    image: &Image,
    header: &Presentation,
    mut warn: impl FnMut(String),
) -> Option<Image> {
    let mut format = image.format().clone();
    for component in &mut format.components {
        component.bit_depth = header.bit_depth.unwrap_or(component.bit_depth);
        component.signed = header.signed.unwrap_or(component.signed);
    }
    let pairs = || image.format().components.iter().zip(&format.components);
    match pairs().find(|(coded, stated)| coded != stated) {
        Some((coded, stated)) => warn(format!(
            "the DICOM header says {} and the codestream {}; the picture follows the header",
            sample_type(stated),
            sample_type(coded)
        )),
        None if !header.lowest_is_white => return None,
        None => {}
    }

    let (mut presented, mut clipped) = (Image::reusing(format.clone(), Vec::new()), false);
    let mut places = presented.as_bytes_mut().chunks_exact_mut(format.bytes_per_sample());
    for (index, (coded, stated)) in pairs().enumerate() {
        let lowest = if stated.signed { -(1 << (stated.bit_depth - 1)) } else { 0 };
        let highest = lowest + (1 << stated.bit_depth) - 1;
        for (sample, place) in image.plane(index)?.to_i32().into_iter().zip(&mut places) {
            let meant = with_stated_sign(sample, coded, stated);
            let kept = meant.clamp(lowest, highest);
            clipped |= kept != meant;
            match (if header.lowest_is_white { lowest + highest - kept } else { kept }, place) {
                (shown, [byte]) => *byte = shown as u8,
                (shown, word) => word.copy_from_slice(&(shown as u16).to_ne_bytes()),
            }
        }
    }
    if clipped {
        warn("samples beyond the DICOM header's range were clipped; .pgx keeps them".to_owned());
    }
    Some(presented)
}

/// A writer that gets the sign wrong codes the right bits as the wrong type.
fn with_stated_sign(sample: i32, coded: &Component, stated: &Component) -> i32 {
    let unused = i32::BITS - u32::from(coded.bit_depth.min(stated.bit_depth));
    match (coded.signed, stated.signed) {
        (false, true) => sample << unused >> unused,
        // With bits to spare, no unsigned sample has turned negative.
        (true, false) if coded.bit_depth <= stated.bit_depth => {
            ((sample as u32) << unused >> unused) as i32
        }
        _ => sample,
    }
}

fn sample_type(component: &Component) -> String {
    format!("{}-bit {}", component.bit_depth, if component.signed { "signed" } else { "unsigned" })
}
