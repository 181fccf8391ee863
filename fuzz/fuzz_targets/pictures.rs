//! The command's readers of picture files, and of the TIFF structures that hold EXIF and GeoJP2.

#![no_main]
#![allow(dead_code, unused_imports, reason = "the command uses more of its modules")]

#[path = "../../src/bin/htscope/files/mod.rs"]
mod files;
#[path = "../../src/bin/htscope/job.rs"]
mod job;
#[path = "../../src/bin/htscope/memory/allocation.rs"]
mod memory;
#[path = "../../src/bin/htscope/process_status.rs"]
mod process_status;

use files::{Carried, PictureFormat, View};

const MAX_MEMORY: u64 = 1 << 20;

libfuzzer_sys::fuzz_target!(|file: &[u8]| {
    drop(files::read::raster_format(file));
    let joined = files::read::Joined::new(file, MAX_MEMORY).collect::<Result<Vec<_>, _>>();
    assert!(joined.is_err() || joined.is_ok_and(|files| file.starts_with(&files.concat())));
    let mut as_structures = htscope::Metadata::default();
    (as_structures.exif, as_structures.geotiff) = (Some(file.into()), Some(file.into()));
    let of_picture = files::read::read_raster(file.into(), MAX_MEMORY).map(|it| it.metadata);
    for metadata in of_picture.into_iter().chain([as_structures]) {
        let view = View { corner: [3.0, 5.0], scale: 2.0 };
        Carried::new(metadata, view, PictureFormat::Tiff, &mut Vec::new());
    }
});
