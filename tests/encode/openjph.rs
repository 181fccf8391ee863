//! OpenJPH's `ojph_expand`, as an oracle.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use tiff::decoder::{Decoder, DecodingResult};

use crate::support::pixels::Plane;

const FIRST_SSIZ_OFFSET: usize = 42;

pub struct OpenJph(PathBuf);

impl OpenJph {
    /// Under `OPENJPH_PREFIX`, or else on the path. Says so if there is none.
    pub fn find() -> Option<Self> {
        if let Some(prefix) = std::env::var_os("OPENJPH_PREFIX") {
            let program = PathBuf::from(prefix).join("bin/ojph_expand");
            assert!(program.exists(), "OPENJPH_PREFIX is set, but lacks {}", program.display());
            return Some(Self(program));
        }
        let folders = std::env::var_os("PATH").unwrap_or_default();
        let mut candidates = std::env::split_paths(&folders).map(|path| path.join("ojph_expand"));
        let found = candidates.find(|program| program.exists());
        if found.is_none() {
            crate::support::skip("OpenJPH, for want of ojph_expand; set OPENJPH_PREFIX");
        }
        found.map(Self)
    }

    /// Decodes a bare codestream whose components are shaped as `like`. `None` if the program has
    /// no output format for it.
    pub fn decode(&self, codestream: &[u8], like: &[Plane]) -> Option<Result<Vec<Plane>, String>> {
        let info = htscope::inspect(codestream).unwrap();
        let (first, count) = (&like[0], like.len());
        let is_uniform = like.iter().all(|plane| plane.bit_depth == first.bit_depth);
        let has_one_size = info.components.iter().all(|it| it.subsampling == [1, 1]);
        let extension = match (info.colour_transform, count) {
            _ if !is_uniform => return None,
            (_, 1) => "pgm",
            (false, 3) => "yuv",
            (true, 3) => "ppm",
            (_, 2 | 4) if has_one_size => "tif",
            _ => return None,
        };
        let folder = tempfile::tempdir().unwrap();
        let input = folder.path().join("in.j2c");
        let output = folder.path().join(format!("out.{extension}"));
        // Its writers clip negative samples. Marked as unsigned, they come raised by half their range.
        let mut unsigned = codestream.to_vec();
        (0..count).for_each(|index| unsigned[FIRST_SSIZ_OFFSET + 3 * index] &= 0x7F);
        fs::write(&input, unsigned).unwrap();
        let ran =
            Command::new(&self.0).arg("-i").arg(input).arg("-o").arg(&output).output().unwrap();
        if !ran.status.success() {
            return Some(Err(format!("it fails: {ran:?}")));
        }

        let file = fs::read(&output).unwrap();
        let total: usize = like.iter().map(|plane| plane.samples.len()).sum();
        let samples: Vec<u16> = match (extension, first.bit_depth) {
            ("tif", _) => match Decoder::new(std::io::Cursor::new(file)).unwrap().read_image() {
                Ok(DecodingResult::U8(samples)) => samples.into_iter().map(u16::from).collect(),
                Ok(DecodingResult::U16(samples)) => samples,
                other => panic!("{other:?}"),
            },
            (_, ..=8) => file[file.len() - total..].iter().map(|&byte| byte.into()).collect(),
            _ => {
                let order =
                    if extension == "yuv" { u16::from_le_bytes } else { u16::from_be_bytes };
                file[file.len() - 2 * total..].as_chunks().0.iter().copied().map(order).collect()
            }
        };
        // In a TIFF it moves the samples to the top of their bytes.
        let spare = if extension == "tif" { first.bit_depth.wrapping_neg() % 8 } else { 0 };
        let mut start = 0;
        let planes = like.iter().map(|plane| {
            let length = plane.samples.len();
            let (stride, advance) = if extension == "yuv" { (1, length) } else { (count, 1) };
            let own = samples[start..].iter().step_by(stride).take(length);
            start += advance;
            let samples =
                own.map(|&sample| i32::from(sample >> spare) - plane.sign_offset()).collect();
            Plane { samples, ..*plane }
        });
        Some(Ok(planes.collect()))
    }
}
