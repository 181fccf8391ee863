//! What the command reads from pipes and from servers.

#![no_main]
#![allow(dead_code, reason = "the command uses more of its modules")]

#[path = "../../src/bin/htscope/sequence/concatenated.rs"]
mod concatenated;
#[path = "../../src/bin/htscope/remote/content_range.rs"]
mod content_range;
#[path = "../../src/bin/htscope/sequence/y4m.rs"]
mod y4m;

use std::io::BufReader;

const MAX_MEMORY: u64 = 1 << 20;

libfuzzer_sys::fuzz_target!(|stream: &[u8]| {
    // How a pipe happens to cut the bytes must not matter.
    let [files, dripped] = [1 << 16, 3].map(|capacity| {
        let reader = BufReader::with_capacity(capacity, stream);
        Vec::from_iter(concatenated::Concatenated::new(reader, MAX_MEMORY))
    });
    assert!(files == dripped);
    assert!(files.iter().flatten().map(Vec::len).sum::<usize>() <= stream.len());

    if stream.starts_with(y4m::SIGNATURE)
        && let Ok(video) = y4m::Video::open(stream, MAX_MEMORY)
    {
        let comments = [video.note.clone()];
        assert!(y4m::header(&video.format, y4m::note_in(&comments), None).is_ok());
        video.for_each(drop);
    }
    if let Some((part, length)) = str::from_utf8(stream).ok().and_then(content_range::parse) {
        assert!(part.start < part.end && part.end <= length);
    }
});
