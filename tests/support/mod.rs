//! What the integration tests share.

pub mod boxes;
pub mod cases;
pub mod command;
pub mod dicom;
pub mod mutation;
pub mod openjpeg;
pub mod pixels;
pub mod sweeps;

use std::io::Write;
use std::path::PathBuf;

use htscope::{Backend, Decoder, DecoderOptions, Image, Setting, SettingValue, Vocabulary};

use cases::Case;
use pixels::Plane;

/// Words each setting of a message as a flag, so that a test can look for it with its value.
pub struct Flags;

impl Vocabulary for Flags {
    fn name(&self, setting: Setting, value: &SettingValue) -> Option<String> {
        Some(format!("--{} {value}", setting.name()).trim_end().to_owned())
    }
}

pub fn testdata_folder() -> PathBuf {
    let in_source_tree = concat!(env!("CARGO_MANIFEST_DIR"), "/testdata");
    PathBuf::from(std::env::var_os("HTSCOPE_TESTDATA").unwrap_or(in_source_tree.into()))
}

pub fn testdata(case: &Case) -> PathBuf {
    testdata_folder().join(case.file_name())
}

pub fn read(case: &Case) -> Vec<u8> {
    let path = testdata(case);
    std::fs::read(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()))
}

/// Says that the running test leaves something out.
pub fn skip(why: &str) {
    let test = std::thread::current().name().unwrap_or("a test").to_owned();
    // Written directly to stderr, because the harness hides what a passing test prints.
    std::io::stderr().write_all(format!("skipped in {test}: {why}\n").as_bytes()).unwrap();
}

/// Whether there is a CUDA device, real or simulated. Fails if there should be one.
pub fn has_cuda() -> bool {
    let Err(why) = htscope::devices() else { return true };
    for promise in ["HTSCOPE_CUDA_SIM", "HTSCOPE_REQUIRE_CUDA"] {
        assert!(std::env::var_os(promise).is_none(), "{promise} is set, but {why}");
    }
    skip("the CUDA half, for want of a device; scripts/with-cuda-sim supplies one");
    false
}

/// Whether wgpu has an adapter, which may be lavapipe. Fails if there should be one.
pub fn has_wgpu() -> bool {
    let Err(why) = htscope::adapters() else { return true };
    assert!(std::env::var_os("HTSCOPE_REQUIRE_WGPU").is_none(), "wgpu is required, but {why}");
    skip("wgpu, for want of an adapter; Mesa's Vulkan drivers supply one");
    false
}

/// The CPU, then CUDA if there is a device.
pub fn backends() -> Vec<Backend> {
    if has_cuda() { vec![Backend::Cpu, Backend::Cuda] } else { vec![Backend::Cpu] }
}

pub fn decoder(backend: Backend) -> Decoder {
    Decoder::new(DecoderOptions::default().backend(backend)).unwrap()
}

/// The components of a planar image.
pub fn planes(image: &Image) -> Vec<Plane> {
    let components = image.format().components.iter().enumerate();
    components
        .map(|(index, component)| Plane {
            width: component.width,
            height: component.height,
            bit_depth: component.bit_depth,
            signed: component.signed,
            samples: image.plane(index).unwrap().to_i32(),
        })
        .collect()
}

/// Checks the shapes, and that no sample differs by more than `peak`.
pub fn compare(actual: &[Plane], expected: &[Plane], peak: u32) -> Result<(), String> {
    let shapes = |planes: &[Plane]| -> Vec<_> {
        planes
            .iter()
            .map(|plane| (plane.width, plane.height, plane.bit_depth, plane.signed))
            .collect()
    };
    if shapes(actual) != shapes(expected) {
        return Err(format!("the shapes are {:?}, not {:?}", shapes(actual), shapes(expected)));
    }
    for (index, (actual, expected)) in actual.iter().zip(expected).enumerate() {
        let pairs = (0..).zip(actual.samples.iter().zip(&expected.samples));
        let mut wrong = pairs.filter(|(_, (is, should))| is.abs_diff(**should) > peak);
        if let Some((at, (is, should))) = wrong.next() {
            let (x, y, more) = (at % actual.width, at / actual.width, wrong.count());
            return Err(format!(
                "component {index} has {is} for {should} at {x},{y}; {more} more are wrong"
            ));
        }
    }
    Ok(())
}

/// Runs a check on every case, and names all that fail.
pub fn check_each(
    cases: impl IntoIterator<Item = Case>,
    mut check: impl FnMut(&Case) -> Result<(), Box<dyn std::error::Error>>,
) {
    let cases: Vec<_> = cases.into_iter().collect();
    assert!(!cases.is_empty());
    let failure = |case: &Case| check(case).err().map(|why| format!("{}: {why}", case.name));
    let failures: Vec<_> = cases.iter().filter_map(failure).collect();
    assert!(
        failures.is_empty(),
        "{} of {} fail:\n{}",
        failures.len(),
        cases.len(),
        failures.join("\n")
    );
}
