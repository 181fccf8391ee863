//! The committed PTX has to be that of the committed sources.

use std::path::Path;

use sha2::{Digest, Sha256};

#[test]
fn the_ptx_was_built_from_these_sources() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    if !root.join("kernels").is_dir() {
        eprintln!("skipped: the sources are not on this machine");
        return;
    }
    let recorded = std::fs::read_to_string(root.join("kernels/ptx/SHA256SUMS")).unwrap();
    for line in recorded.lines() {
        let (hash, name) = line.split_once("  ").unwrap();
        let digest = Sha256::digest(std::fs::read(root.join(name)).unwrap());
        let actual: String = digest.iter().map(|byte| format!("{byte:02x}")).collect();
        assert_eq!(actual, hash, "{name} has changed: run scripts/build-kernels");
    }
    for entry in std::fs::read_dir(root.join("kernels")).unwrap().map(Result::unwrap) {
        let name = format!("  kernels/{}\n", entry.file_name().to_string_lossy());
        assert!(
            entry.path().is_dir() || recorded.contains(&name),
            "{name} is new: run scripts/build-kernels"
        );
    }
}
