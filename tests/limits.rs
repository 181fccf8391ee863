//! Small headers that claim much work, and batches that are larger than the memory for them.

pub mod support;

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

use htscope::{Backend, Decoder, DecoderOptions, ErrorKind};

use support::cases::named;
use support::{backends, decoder, read};

/// Counts the bytes that each thread asks for, and never takes any off.
struct Counting;

thread_local! {
    static ASKED: Cell<usize> = const { Cell::new(0) };
}

// SAFETY: it hands every call on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        ASKED.set(ASKED.get() + layout.size());
        // SAFETY: the caller's promises are the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        // SAFETY: the memory came from the system's allocator.
        unsafe { System.dealloc(memory, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// A grey codestream of five levels whose only tile-part has one empty packet.
fn claim(size: [u32; 2], tile: u32, precinct_log2: u8, layers: u16) -> Vec<u8> {
    let grid = [size[0], size[1], 0, 0, tile, tile, 0, 0].map(u32::to_be_bytes);
    [
        &b"\xFF\x4F\xFF\x51\0\x29\x40\0"[..],
        grid.as_flattened(),
        b"\0\x01\x07\x01\x01\xFF\x52\0\x12\x01\0",
        &layers.to_be_bytes(),
        b"\0\x05\x04\x04\x40\x01",
        &[precinct_log2 * 0x11; 6],
        b"\xFF\x5C\0\x13\x20",
        &[0x50; 16],
        b"\xFF\x90\0\x0A\0\0\0\0\0\x0F\0\x01\xFF\x93\0\xFF\xD9",
    ]
    .concat()
}

#[test]
fn small_headers_cannot_buy_much_work() {
    let claims = [
        ("2^31 squared", claim([1 << 31; 2], 1 << 31, 15, 1), "budget"),
        ("65,535 tiles of tiny precincts", claim([255 * 64, 257 * 64], 64, 1, 1), "precincts"),
        ("one tile of tiny precincts", claim([8192; 2], 8192, 1, 1), "precincts"),
        ("65,535 layers", claim([16384; 2], 16384, 15, u16::MAX), "layers"),
    ];
    for allow_partial in [false, true] {
        let mut decoder =
            Decoder::new(DecoderOptions::default().threads(1).allow_partial(allow_partial))
                .unwrap();
        for (what, file, words) in &claims {
            let before = ASKED.get();
            let error = decoder.decode(file).unwrap_err();
            assert!(
                error.kind() == ErrorKind::Limit && error.to_string().contains(words),
                "{what}: {error}"
            );
            assert!(ASKED.get() - before < 100_000, "{what}");
        }
    }
}

#[test]
fn a_tile_with_fewer_bytes_than_precincts_is_refused_before_they_are_listed() {
    let mut decoder = Decoder::new(DecoderOptions::default().threads(1)).unwrap();
    let before = ASKED.get();
    let error = decoder.decode(&claim([3400; 2], 3400, 1, 1)).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Truncated, "{error}");
    assert!(ASKED.get() - before < 100_000);
}

#[test]
fn a_batch_larger_than_the_budget_is_split() {
    let files = vec![read(&named("rgb8-lossless")); 12];
    let expected = decoder(Backend::Cpu).decode(&files[0]).unwrap();
    for backend in backends() {
        let within =
            |bytes| Decoder::new(DecoderOptions::default().backend(backend).max_memory(bytes));
        for image in within(1_700_000).unwrap().decode_batch(&files) {
            assert!(image.unwrap() == expected);
        }
        assert_eq!(
            within(100_000).unwrap().decode(&files[0]).unwrap_err().kind(),
            ErrorKind::Limit
        );
    }
}

#[cfg(feature = "cli")]
#[test]
fn a_batch_is_split_when_the_device_runs_out_of_memory() {
    if std::env::var_os("HTSCOPE_CUDA_SIM").is_none() {
        return support::skip("it needs scripts/with-cuda-sim");
    }
    let sandbox =
        support::command::Sandbox::with(&["rgb8-lossless", "rgb8-lossy", "tiles", "grey8"]);
    sandbox.run("decode --backend cpu . -o pictures --format png").succeeds();
    for (job, format) in [("decode .", "raw"), ("encode pictures", "j2c")] {
        sandbox.run(&format!("{job} --backend cpu -o cpu-{format} --format {format}")).succeeds();
        // The first allocation is that of the code tables.
        for (variable, value) in [
            ("HTSCOPE_SIM_FAULTS", "cuMemAlloc_v2:2:2,cuMemAlloc_v2:3:2"),
            ("HTSCOPE_SIM_MEMORY", "16000000"),
        ] {
            let folder = format!("{variable}-{format}");
            let mut command =
                sandbox.command(&format!("{job} --backend cuda -o {folder} --format {format}"));
            support::command::Outcome::of(command.env(variable, value)).succeeds();
            for name in sandbox.list(&format!("cpu-{format}")) {
                let expected = sandbox.read(format!("cpu-{format}/{name}"));
                assert!(sandbox.read(format!("{folder}/{name}")) == expected);
            }
        }
    }
}
