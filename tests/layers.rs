//! The library's modules use each other in one direction, and back ends stay behind their seam.

#[path = "support/source_paths.rs"]
mod source_paths;

use std::io::Write;
use std::path::{Path, PathBuf};

use source_paths::{NamedPath, paths_in};

/// A module may use those of its own row and of the rows before it.
const LAYERS: [&[&str]; 12] = [
    &["error", "limits", "memory"],
    &["profile"],
    &["runtime"],
    &["io"],
    &["image"],
    &["codestream", "container"],
    &["plan"],
    &["backend"],
    &["engine"],
    &["picture"],
    &["codec"],
    &["slide", "migrate"],
];
/// These may use any layer, and no layer may use them.
const OUTSIDE: [&str; 4] = ["lib", "bin", "fuzzing", "internals"];

fn layer_of(module: &str) -> Option<usize> {
    LAYERS.iter().position(|row| row.contains(&module))
}

fn layer_fault(own_layer: usize, path: &[String]) -> Option<&'static str> {
    let [root, rest @ ..] = path else { return None };
    match rest.first().and_then(|module| layer_of(module)) {
        _ if root != "crate" => None,
        Some(layer) => (layer > own_layer).then_some("is in a later layer"),
        None => Some("is in no layer"),
    }
}

fn names_a_back_end(path: &[String]) -> bool {
    let is_its_module = |name: &String| name == "cpu" || name == "gpu";
    // A path can also start at the module, after `use crate::backend::*`.
    let starts_there = path.len() > 1 && is_its_module(&path[0]);
    starts_there
        || path.windows(2).any(|pair| pair[0] == "backend" && is_its_module(&pair[1]))
        || path.iter().any(|name| ["Cuda", "Cpu", "cudarc"].iter().any(|it| name.starts_with(it)))
}

/// Turns `crate::Name` into the path from which `lib.rs` exports that name.
fn follow_export(path: Vec<String>, exports: &[NamedPath]) -> Vec<String> {
    if let [root, name, rest @ ..] = &path[..]
        && root == "crate"
        && layer_of(name).is_none()
        && let Some(export) = exports.iter().find(|it| it.segments.last() == Some(name))
    {
        return [&path[..1], &export.segments, rest].concat();
    }
    path
}

/// What is wrong in a file, whose name is given from `src`.
fn faults_in(file: &str, text: &str, exports: &[NamedPath]) -> Vec<String> {
    let module: Vec<_> =
        file.trim_end_matches(".rs").split('/').filter(|&name| name != "mod").collect();
    if OUTSIDE.contains(&module[0]) {
        return Vec::new();
    }
    let Some(own_layer) = layer_of(module[0]) else {
        return vec![format!("{file}: the module {} is in no layer", module[0])];
    };
    let is_neutral_gpu_code =
        module.starts_with(&["backend", "gpu"]) && module.get(2) != Some(&"cuda");
    let fault = |NamedPath { segments, line }| {
        let segments = follow_export(segments, exports);
        let why = if module[0] == "engine" && names_a_back_end(&segments) {
            "belongs to one back end"
        } else if is_neutral_gpu_code && segments.iter().any(|it| it == "cuda" || it == "cudarc") {
            "belongs to CUDA"
        } else {
            layer_fault(own_layer, &segments)?
        };
        Some(format!("{file}:{line}: {} {why}", segments.join("::")))
    };
    paths_in(text, &module).into_iter().filter_map(fault).collect()
}

fn exports_of(lib: &str) -> Vec<NamedPath> {
    paths_in(lib, &[]).into_iter().filter(|path| path.segments.len() > 1).collect()
}

fn faults_in_example(file: &str, text: &str) -> Vec<String> {
    let lib = "pub use {backend::gpu::cuda::DeviceImage, codec::Decoder, error::Error};";
    faults_in(file, text, &exports_of(lib))
}

fn rust_files(path: &Path) -> Vec<PathBuf> {
    match path.read_dir() {
        Ok(entries) => entries.flat_map(|entry| rust_files(&entry.unwrap().path())).collect(),
        Err(_) if path.extension().is_some_and(|it| it == "rs") => vec![path.into()],
        Err(_) => Vec::new(),
    }
}

#[test]
fn the_library_keeps_to_its_layers() {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    if !source.is_dir() {
        // Straight to the stream, because the harness hides what a passing test prints.
        let notice = b"skipped the check of the layers: the sources are not on this machine\n";
        return std::io::stderr().write_all(notice).unwrap();
    }
    let exports = exports_of(&std::fs::read_to_string(source.join("lib.rs")).unwrap());
    let check = |file: &PathBuf| {
        let name = file.strip_prefix(&source).unwrap().to_str().unwrap().replace('\\', "/");
        faults_in(&name, &std::fs::read_to_string(file).unwrap(), &exports)
    };
    let faults: Vec<_> = rust_files(&source).iter().flat_map(check).collect();
    assert!(faults.is_empty(), "\n{}", faults.join("\n"));
}

#[test]
fn each_way_around_the_rules_is_caught() {
    let later = "crate::codec::Decoder is in a later layer";
    for (file, text, fault) in [
        ("io.rs", "use crate::codec::Decoder;", later),
        ("io/mod.rs", "use crate::{error::{Error, Result as R}, codec::{Decoder}};", later),
        ("io/mod.rs", "use {std::fmt, crate::codec::Decoder as D};", later),
        ("io/mod.rs", "use super::codec::Decoder;", later),
        ("io/file.rs", "fn f() -> Vec<super::super::codec::Decoder> {}", later),
        ("io/file.rs", "use super::{super::codec::Decoder};", later),
        ("io.rs", "mod tests { use super::super::codec::Decoder; }", later),
        ("io.rs", "mod inner { fn f() {} } use super::codec::Decoder;", later),
        ("io.rs", "macro_rules! m { () => { $crate::codec::Decoder } }", later),
        ("io.rs", "fn f<'a>(_: &'a u8) { ('\"', '\\'', \"//\", crate::codec::Decoder) }", later),
        ("io.rs", "use crate::Decoder;", later),
        ("io.rs", "use crate::Unknown;", "crate::Unknown is in no layer"),
        ("engine/mod.rs", "use crate::DeviceImage;", "one back end"),
        ("io.rs", "use crate::*;", "crate is in no layer"),
        ("io.rs", "use crate as root;", "crate is in no layer"),
        ("io.rs", "use crate::internals::X;", "is in no layer"),
        ("helpers/mod.rs", "", "the module helpers is in no layer"),
        ("engine/mod.rs", "use crate::backend::{Seam, gpu::Slot};", "one back end"),
        ("engine/mod.rs", "use crate::backend::*; type T = cpu::Tools;", "one back end"),
        ("engine/queue.rs", "fn f(_: CudaDecoder) {}", "one back end"),
        ("engine/queue.rs", "use crate::backend::CpuEncoder;", "one back end"),
        ("backend/gpu/mod.rs", "pub use cuda::Device;", "belongs to CUDA"),
        ("backend/gpu/timing.rs", "use super::{cuda, layout};", "belongs to CUDA"),
        ("backend/gpu/timing.rs", "fn f(_: cudarc::driver::sys::CUevent) {}", "belongs to CUDA"),
    ] {
        let faults = faults_in_example(file, text);
        assert!(matches!(&faults[..], [only] if only.contains(fault)), "{text}: {faults:?}");
    }
}

#[test]
fn comments_strings_and_earlier_layers_are_allowed() {
    for (file, text) in [
        ("io.rs", "/// See [`Decoder`](crate::codec::Decoder).\n/* /* */ crate::codec */"),
        ("io.rs", r###"const S: [&str; 2] = ["\" crate::codec", r#"" crate::codec \"#];"###),
        ("io.rs", "pub(crate) use crate::{error::Error, io::X}; pub(super) fn f() {}"),
        ("io.rs", "mod tests { use super::*; use super::codec::Local; }"),
        ("io.rs", "use crate::Error;"),
        ("container/mod.rs", "use crate::codestream::Header;"),
        ("internals.rs", "pub use crate::codec::Decoder;"),
        ("engine/mod.rs", "use crate::backend::Seam; fn f(gpu: bool) {}"),
        ("backend/gpu/mod.rs", "pub mod cuda;"),
        ("backend/gpu/cuda/graph.rs", "use cudarc::driver::sys;"),
    ] {
        assert_eq!(faults_in_example(file, text), [""; 0], "{text}");
    }
}
