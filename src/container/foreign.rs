//! Says what a file is when it is not JPEG 2000.

use crate::error::{Error, ErrorKind};

const TIFF: &str = "a TIFF picture";
const SIGNATURES: &[(&[u8], &str)] = &[
    (b"\x89PNG", "a PNG picture"),
    (b"\xFF\xD8\xFF", "a JPEG picture"),
    (b"II*\0", TIFF),
    (b"MM\0*", TIFF),
    (b"II+\0", TIFF),
    (b"MM\0+", TIFF),
    (b"GIF8", "a GIF picture"),
    (b"\xFF\x0A", "a JPEG XL picture"),
    (b"\0\0\0\x0CJXL ", "a JPEG XL picture"),
    (b"P5\n", "a PNM picture"),
    (b"P6\n", "a PNM picture"),
    (b"PG ", "a PGX picture"),
    (b"\x93NUMPY", "a NumPy array"),
    (b"%PDF", "a PDF document"),
    (b"PK\x03\x04", "a ZIP archive"),
    (b"\x1F\x8B", "a gzip archive"),
    (b"version https://git-lfs", "a Git LFS pointer"),
];

/// What a file is, such as "a GIF picture", if its signature is a well-known one.
pub fn foreign_format(file: &[u8]) -> Option<&'static str> {
    SIGNATURES.iter().find(|(magic, _)| file.starts_with(magic)).map(|&(_, what)| what)
}

pub fn is_tiff(file: &[u8]) -> bool {
    foreign_format(file) == Some(TIFF)
}

/// The error for a file that starts with no JPEG 2000 signature.
#[cold]
pub fn refusal(file: &[u8]) -> Error {
    if file.is_empty() {
        let remedy = "copy or download it again";
        return Error::new(ErrorKind::UnknownFormat, "the file is empty", remedy);
    }
    let cause = match foreign_format(file) {
        Some(what) => format!("this is {what}, not a JPEG 2000 file"),
        None => "this is not a JPEG 2000 file".to_owned(),
    };
    Error::new(
        ErrorKind::UnknownFormat,
        cause,
        "give a JPH, JP2 or DICOM file, or a bare codestream",
    )
}
