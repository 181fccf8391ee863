//! Warnings about a file that was encoded as requested, but perhaps not as intended.

use super::{EncodeSettings, Quantiser};
use crate::container::ContainerKind;
use crate::error::{Remedy, Setting, Warning, WarningKind};
use crate::image::colour::oversized_profile;
use crate::image::{Metadata, Pixels, Placement, SampleWidth};
use crate::plan::rate::Steps;

/// With this many of the top bits unused, errors are eight times what the caller expects.
const FAR_FEWER_BITS: u8 = 3;

pub fn of(pixels: &Pixels, settings: &EncodeSettings) -> Vec<Warning> {
    let mut warnings = Vec::new();
    if settings.container == ContainerKind::Codestream {
        let would_be_rgb = pixels.grey && pixels.format.components.len() >= 3;
        warnings.extend(would_be_rgb.then(|| needs_boxes("the word that the channels are grey")));
        warnings.extend(pixels.icc_profile.map(|_| needs_boxes("the ICC profile")));
        let has_metadata = pixels.metadata.is_some_and(|it| *it != Metadata::default());
        warnings.extend(has_metadata.then(|| needs_boxes("metadata")));
    } else if pixels.icc_profile.is_some() && pixels.carried_profile().is_none() {
        warnings.push(oversized_profile());
    }
    // A target size needs no warning, since its steps follow the samples and not their depth.
    if matches!(settings.quantiser, Quantiser::Fixed(steps) if steps != Steps::Lossless) {
        warnings.extend(shallow_samples(pixels));
    }
    warnings
}

fn needs_boxes(what: &str) -> Warning {
    Warning::new(WarningKind::Dropped, format!("a bare codestream has no place for {what}"))
        .with_remedy((Setting::Container.choice("jph"), " keeps it"))
}

/// Warns if the samples use far fewer bits than they declare. Samples of up to 8 bits get no warning,
/// since they are then just a dark picture. Samples on a GPU are not checked.
fn shallow_samples(pixels: &Pixels) -> Option<Warning> {
    if pixels.format.sample_width() == SampleWidth::Bits8 {
        return None;
    }
    let bytes = pixels.format.bytes_per_sample();
    // Alpha is mostly opaque, however few bits the colours use.
    let alpha = pixels.alpha.then(|| pixels.colour_count());
    let (mut used, mut declared) = (0, 0);
    for (index, component) in pixels.format.components.iter().enumerate() {
        if Some(index) == alpha || component.sample_count() == 0 {
            continue;
        }
        let (buffer, Placement { first, row_stride, sample_stride }) = pixels.planes()[index];
        let samples = pixels.buffers()[buffer].on_host()?;
        let row_length = (component.width as usize - 1) * sample_stride + 1;
        for y in 0..component.height as usize {
            let row = &samples[bytes * (first + y * row_stride)..][..bytes * row_length];
            let bits = match bytes {
                2 => bits_in_use(row, sample_stride, component.signed, i16::from_ne_bytes),
                _ => bits_in_use(row, sample_stride, component.signed, i32::from_ne_bytes),
            };
            if bits + FAR_FEWER_BITS > component.bit_depth {
                return None;
            }
            (used, declared) = (used.max(bits), declared.max(component.bit_depth));
        }
    }
    (used > 0).then(|| {
        let cause = format!(
            "the samples use only {used} of their {declared} bits, and lossy coding sizes its \
             errors for all {declared}"
        );
        let remedy = Remedy::new(("give ", Setting::BitDepth.number(used)))
            .or(("give a smaller ", Setting::Step))
            .or("code them losslessly");
        Warning::new(WarningKind::Imprecise, cause).with_remedy(remedy)
    })
}

/// The least depth that holds every `stride`th sample, or 0 if they are all 0.
fn bits_in_use<const SIZE: usize, T: Into<i32>>(
    row: &[u8],
    stride: usize,
    signed: bool,
    read: impl Fn([u8; SIZE]) -> T,
) -> u8 {
    // Move the sign to the lowest bit, so that the value's bit length is the least depth that holds the
    // signed sample.
    let add = |all: u32, &bytes: &[u8; SIZE]| {
        let sample: i32 = read(bytes).into();
        all | if signed { sample << 1 ^ sample >> 31 } else { sample } as u32
    };
    let samples = row.as_chunks().0.iter();
    let all = match stride {
        // The compiler vectorises only this loop.
        1 => samples.fold(0, add),
        _ => samples.step_by(stride).fold(0, add),
    };
    (u32::BITS - all.leading_zeros()).min(8 * SIZE as u32) as u8
}
