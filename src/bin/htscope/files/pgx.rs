//! PGX, the format of the JPEG 2000 conformance tests: one file per component.

use std::io::{self, Write};
use std::path::{Path, PathBuf};

use htscope::Component;

use super::Banded;
use super::packing::{ByteOrder, bytes_for, plane, write_plane};

/// `x.pgx` becomes `x_0.pgx`, `x_1.pgx`, ….
pub fn component_path(path: &Path, index: usize) -> PathBuf {
    let mut name = path.file_stem().unwrap_or_default().to_owned();
    name.push(format!("_{index}."));
    name.push(path.extension().unwrap_or_default());
    path.with_file_name(name)
}

pub fn write(out: &mut dyn Write, image: &mut Banded, index: usize) -> io::Result<()> {
    let Component { width, height, bit_depth, signed, .. } = image.format.components[index];
    let sign = if signed { '-' } else { '+' };
    writeln!(out, "PG ML {sign}{bit_depth} {width} {height}")?;
    image
        .for_each(|band| write_plane(out, plane(band, index), bytes_for(bit_depth), ByteOrder::Big))
}
