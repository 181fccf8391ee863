//! Writes the files of `testdata/`. Run it through `scripts/make-testdata`.

pub mod boxes;
pub mod cases;
pub mod dicom;
pub mod openjpeg;
pub mod pixels;

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use cases::Case;
use dicom::{Dicom, Table};
use htscope::{Backend, Encoder, EncoderOptions, Pixels, Rate};
use pixels::Plane;
use tiff::encoder::TiffEncoder;
use tiff::tags::Tag;

const FIRST_SSIZ_OFFSET: usize = 42;

fn main() {
    let arguments: Vec<PathBuf> = std::env::args_os().skip(1).map(PathBuf::from).collect();
    let [encoder, folder] = &arguments[..] else {
        panic!("usage: make-testdata OJPH_COMPRESS FOLDER");
    };
    let cases = [cases::ht_cases(), cases::part1_cases()].concat();
    let mut bytes = 0;
    for case in &cases {
        let path = folder.join(case.file_name());
        if case.is_part1() {
            openjpeg::encode(&case.original(), case.levels, case.qstep.is_some(), &path);
        } else if case.is_refined() {
            fs::write(&path, encode_refined(case)).unwrap();
        } else {
            fs::write(&path, encode_ht(encoder, case)).unwrap();
        }
        bytes += path.metadata().unwrap().len();
    }
    let frames = [(); 3].map(|()| fs::read(folder.join("size-17x15.j2c")).unwrap());
    let series = Dicom { fragment_bytes: 200, table: Table::Basic, ..Dicom::new(&frames) };
    let series = series.described("MONOCHROME2", 8, false).bytes();
    fs::write(folder.join("series.dcm"), &series).unwrap();
    println!("wrote {} files, {} bytes", cases.len() + 1, bytes + series.len() as u64);
}

/// Encodes the case with our own encoder, and checks with OpenJPEG that the codestream holds the
/// picture.
fn encode_refined(case: &Case) -> Vec<u8> {
    let (step, (format, bytes)) = (case.qstep.unwrap(), case.planar());
    let options = EncoderOptions::default().backend(Backend::Cpu).levels(case.levels);
    let mut encoder = Encoder::new(options.rate(Rate::Step(step)).refine(true)).unwrap();
    let file = encoder.encode(Pixels::new(format, &bytes).unwrap()).unwrap().to_vec();
    let decoded = openjpeg::decode_bytes(&file, "j2c").expect("OpenJPEG reads it");
    for (actual, original) in decoded.iter().zip(case.original()) {
        let pairs = actual.samples.iter().zip(&original.samples);
        let squares: f64 = pairs.map(|(a, b)| f64::from(a - b).powi(2)).sum();
        let error = (squares / original.samples.len() as f64).sqrt();
        assert!(error < step * f64::from(1 << original.bit_depth), "{}: {error}", case.name);
    }
    file
}

fn encode_ht(encoder: &Path, case: &Case) -> Vec<u8> {
    let scratch = tempfile::tempdir().unwrap();
    let output = scratch.path().join("out.j2c");
    let (input, mut flags) = write_input(case, scratch.path());
    flags += &match case.qstep {
        Some(step) => format!(" -reversible false -qstep {step}"),
        None => " -reversible true".to_owned(),
    };
    let [x, y] = case.origin;
    flags += &format!(" -num_decomps {} -image_offset {{{x},{y}}} {}", case.levels, case.flags);
    let mut command = Command::new(encoder);
    command.arg("-i").arg(input).arg("-o").arg(&output).args(flags.split_whitespace());
    let finished = command.output().unwrap();
    assert!(finished.status.success(), "{}: {finished:?}", case.name);

    let mut codestream = fs::read(output).unwrap();
    // OpenJPH clips negative input, so signed samples were raised by half their range, which gives the
    // same coded bits. Only the sign flags in SIZ remain to be set.
    for (index, component) in case.components.iter().enumerate() {
        codestream[FIRST_SSIZ_OFFSET + 3 * index] |= u8::from(component.signed) << 7;
    }
    if case.is_boxed() {
        boxes::jph(case, &codestream, &[boxes::enumerated_colours(boxes::SRGB)])
    } else {
        codestream
    }
}

/// Returns a file in a format from which OpenJPH takes this case, and the flags that describe it.
fn write_input(case: &Case, folder: &Path) -> (PathBuf, String) {
    let mut planes = case.original();
    for plane in &mut planes {
        let offset = plane.sign_offset();
        plane.samples.iter_mut().for_each(|sample| *sample += offset);
    }
    let Plane { width, height, bit_depth, .. } = planes[0];
    if planes.iter().any(|plane| (plane.width, plane.bit_depth) != (width, bit_depth)) {
        return write_yuv(case, &planes, folder);
    }
    let interleaved =
        (0..planes[0].samples.len()).flat_map(|at| planes.iter().map(move |p| p.samples[at]));
    let (name, magic) = match planes.len() {
        1 => ("in.pgm", "P5"),
        3 => ("in.ppm", "P6"),
        _ => {
            let path = folder.join("in.tif");
            write_tiff(&path, &planes, &to_bytes(interleaved, bit_depth, u16::to_ne_bytes))
                .unwrap();
            return (path, String::new());
        }
    };
    let header = format!("{magic}\n{width} {height}\n{}\n", (1 << bit_depth) - 1);
    let body = to_bytes(interleaved, bit_depth, u16::to_be_bytes);
    fs::write(folder.join(name), [header.into_bytes(), body].concat()).unwrap();
    (folder.join(name), String::new())
}

fn write_yuv(case: &Case, planes: &[Plane], folder: &Path) -> (PathBuf, String) {
    let bytes =
        |plane: &Plane| to_bytes(plane.samples.iter().copied(), plane.bit_depth, u16::to_le_bytes);
    let path = folder.join("in.yuv");
    fs::write(&path, planes.iter().flat_map(bytes).collect::<Vec<_>>()).unwrap();
    let pair = |[x, y]: [u32; 2]| format!("{{{x},{y}}}");
    let depths: Vec<_> = planes.iter().map(|plane| plane.bit_depth.to_string()).collect();
    let steps: Vec<_> =
        case.components.iter().map(|component| pair(component.subsampling)).collect();
    let flags = format!(
        "-dims {} -num_comps {} -signed false -bit_depth {} -downsamp {}",
        pair(case.size),
        planes.len(),
        depths.join(","),
        steps.join(","),
    );
    (path, flags)
}

fn write_tiff(path: &Path, planes: &[Plane], body: &[u8]) -> tiff::TiffResult<()> {
    let Plane { width, height, bit_depth, .. } = planes[0];
    let mut encoder = TiffEncoder::new(File::create(path)?)?;
    let mut directory = encoder.image_directory()?;
    let offset = directory.write_data(body)?;
    directory.write_tag(Tag::ImageWidth, width)?;
    directory.write_tag(Tag::ImageLength, height)?;
    directory.write_tag(Tag::SamplesPerPixel, planes.len() as u16)?;
    directory.write_tag(Tag::BitsPerSample, &vec![u16::from(bit_depth); planes.len()][..])?;
    directory.write_tag(Tag::PhotometricInterpretation, 1u16)?;
    directory.write_tag(Tag::ExtraSamples, &vec![0u16; planes.len() - 1][..])?;
    directory.write_tag(Tag::StripOffsets, offset as u32)?;
    directory.write_tag(Tag::StripByteCounts, body.len() as u32)?;
    directory.finish()
}

fn to_bytes(
    samples: impl Iterator<Item = i32>,
    bit_depth: u8,
    order: fn(u16) -> [u8; 2],
) -> Vec<u8> {
    if bit_depth <= 8 {
        samples.map(|sample| sample as u8).collect()
    } else {
        samples.flat_map(|sample| order(sample as u16)).collect()
    }
}
