//! Reads the headers of a series' files. pydicom takes many times as long for that as decoding takes.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use pyo3::prelude::*;
use pyo3::types::PyBytes;

/// The lengths to try reading. Most headers end within the first, and all but enhanced ones within the
/// second.
const HEADER_LENGTHS: [usize; 2] = [8 << 10, 128 << 10];
/// The number of files to read between checks for Ctrl-C.
const FILES_AT_ONCE: usize = 64;

type Numbers = Vec<Option<Vec<f64>>>;
type SliceHeader = (Py<PyBytes>, Numbers);

/// Returns two things for each file: a byte string that is equal between files whose `shared` elements
/// are equal, and the numbers in each of the `numeric` elements. A file gives `None` if it has any of
/// the `unusual` elements, or cannot be read in this simple way.
#[pyfunction]
pub fn slice_headers(
    py: Python<'_>,
    paths: Vec<PathBuf>,
    shared: Vec<u32>,
    numeric: Vec<u32>,
    unusual: Vec<u32>,
) -> PyResult<Vec<Option<SliceHeader>>> {
    let tags = [&shared[..], &numeric, &unusual].concat();
    let summarise = |values: Vec<Option<&[u8]>>| {
        let (shared, rest) = values.split_at(shared.len());
        let (numeric, unusual) = rest.split_at(numeric.len());
        let numbers =
            numeric.iter().map(|value| value.map_or(Some(None), |it| numbers(it).map(Some)));
        unusual
            .iter()
            .all(Option::is_none)
            .then_some((joined(shared), numbers.collect::<Option<_>>()?))
    };
    let mut headers = Vec::new();
    for paths in paths.chunks(FILES_AT_ONCE) {
        py.check_signals()?;
        let read = |path: &PathBuf| with_values(path, &tags, summarise);
        let found = py.detach(|| Vec::from_iter(paths.iter().map(read)));
        let to_python =
            |(shared, numbers): (Vec<u8>, _)| (PyBytes::new(py, &shared).unbind(), numbers);
        headers.extend(found.into_iter().map(|header| header.map(to_python)));
    }
    Ok(headers)
}

fn with_values<T>(
    path: &Path,
    tags: &[u32],
    use_values: impl Fn(Vec<Option<&[u8]>>) -> Option<T>,
) -> Option<T> {
    // Opening a pipe would wait for ever.
    let (file, mut start) = (path.is_file().then(|| File::open(path).ok())??, Vec::new());
    for length in HEADER_LENGTHS {
        let more = length - start.len();
        start.reserve_exact(more);
        (&file).take(more as u64).read_to_end(&mut start).ok()?;
        // pydicom refuses a file without the usual preamble.
        start.get(128..)?.strip_prefix(b"DICM")?;
        if let Ok(values) = htscope::dicom_values(&start, tags) {
            return use_values(values);
        }
    }
    None
}

/// Concatenates the values. Each is prefixed with its length plus 1, or with 0 if it is absent.
fn joined(values: &[Option<&[u8]>]) -> Vec<u8> {
    let mut bytes = Vec::new();
    for value in values {
        bytes.extend(value.map_or(0, |value| value.len() as u32 + 1).to_le_bytes());
        bytes.extend(value.unwrap_or_default());
    }
    bytes
}

/// The numbers in a decimal or integer string, or `None` unless all are finite.
fn numbers(value: &[u8]) -> Option<Vec<f64>> {
    let words = std::str::from_utf8(value).ok()?.split('\\');
    words
        .map(|word| word.trim_matches(' ').parse().ok().filter(|it: &f64| it.is_finite()))
        .collect()
}
