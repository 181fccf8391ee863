//! The command on wgpu, with a Vulkan driver that is made to fail, to be small or to misread its clock.

use std::process::Command;
use std::sync::OnceLock;

use tempfile::TempDir;

use crate::support::command::{Outcome, Sandbox};
use crate::support::pixels::Random;
use crate::support::{has_wgpu, sweeps};

const SOURCE: &str = include_str!("../support/vulkan_faults.c");
const INJECTED: &str = "the fault was injected\n";
const DECODE: &str = "decode grey8.j2c -o out.npy --backend wgpu";
/// As Vulkan numbers its errors.
const OUT_OF_DEVICE_MEMORY: i32 = -2;
const DEVICE_LOST: i32 = -4;
const UNKNOWN: i32 = -13;

fn faulty_loader() -> &'static TempDir {
    static FOLDER: OnceLock<TempDir> = OnceLock::new();
    FOLDER.get_or_init(|| {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("faults.c"), SOURCE).unwrap();
        let build = r#"cc -shared -fPIC faults.c -o libvulkan.so.1 \
            -DREAL_LOADER="\"$(cc -print-file-name=libvulkan.so.1)\"""#;
        Outcome::of(Command::new("sh").args(["-c", build]).current_dir(&folder)).succeeds();
        folder
    })
}

/// With rows. `tests/support/vulkan_faults.c` lists the faults.
fn run(sandbox: &Sandbox, arguments: &str, fault: &str) -> Outcome {
    let mut command = sandbox.command(arguments);
    command.env("LD_LIBRARY_PATH", faulty_loader().path()).env("VULKAN_FAULT", fault);
    Outcome::of(command.env("J2K_PROFILE_STAGES", "1"))
}

fn row_value<'a>(outcome: &'a Outcome, key: &str) -> Option<&'a str> {
    let row = outcome.stderr.lines().find(|line| line.starts_with("j2k_profile ")).unwrap();
    row.split(' ').find_map(|pair| pair.strip_prefix(key)?.strip_prefix('='))
}

/// Has the CPU's pixels of `grey8` in `right.npy`.
fn sandbox() -> Sandbox {
    let sandbox = Sandbox::with(&["grey8"]);
    sandbox.run("decode grey8.j2c -o right.npy --backend cpu").succeeds();
    sandbox
}

#[test]
fn a_failing_driver_gives_an_error_or_the_right_pixels() {
    if !has_wgpu() {
        return;
    }
    let sandbox = sandbox();
    for (function, code, words) in [
        ("vkQueueSubmit", DEVICE_LOST, "the device was lost"),
        ("vkGetSemaphoreCounterValue", DEVICE_LOST, "the device was lost"),
        ("vkCreateComputePipelines", UNKNOWN, "was not compiled"),
        ("vkAllocateMemory", OUT_OF_DEVICE_MEMORY, "memory"),
        ("vkCreateBuffer", OUT_OF_DEVICE_MEMORY, "memory"),
        ("vkCreateQueryPool", OUT_OF_DEVICE_MEMORY, "memory"),
        ("vkAllocateDescriptorSets", OUT_OF_DEVICE_MEMORY, "memory"),
    ] {
        let mut injected = 0;
        for call in sweeps::sampled(1..=12, 4) {
            let _ = std::fs::remove_file(sandbox.path("out.npy"));
            let outcome = run(&sandbox, DECODE, &format!("{function} {code} {call}"));
            if !outcome.stderr.contains(INJECTED) {
                break;
            }
            injected += 1;
            match outcome.status {
                Some(0) => assert!(sandbox.read("out.npy") == sandbox.read("right.npy")),
                Some(1) => assert!(
                    outcome.stderr.contains(words) && !sandbox.path("out.npy").exists(),
                    "{outcome:?}"
                ),
                _ => panic!("{function} {call}: {outcome:?}"),
            }
            assert!(!outcome.stderr.contains("panicked"), "{outcome:?}");
        }
        assert!(injected > 0, "{function}");
    }
}

#[test]
fn only_the_shaders_that_a_call_needs_are_compiled() {
    if !has_wgpu() {
        return;
    }
    // The copy, two for the cleanup pass, and the wavelet with and without the store.
    let is_compiled = |number| {
        let fault = format!("vkCreateComputePipelines {UNKNOWN} {number}");
        run(&Sandbox::with(&["grey8"]), DECODE, &fault).stderr.contains(INJECTED)
    };
    assert_eq!([5, 6].map(is_compiled), [true, false]);
}

#[test]
fn without_true_timestamps_a_row_has_an_error_and_no_device_time() {
    if !has_wgpu() {
        return;
    }
    let sandbox = sandbox();
    let mut faults =
        vec![("untimed", "no_timestamp"), ("zeros", "of_zero"), ("swapped", "out_of_order")];
    if sweeps::are_whole() {
        // It takes the 30 s.
        faults.push(("apple 1", "not_back_in_30_s"));
    }
    for (fault, words) in faults {
        let outcome = run(&sandbox, DECODE, fault).succeeds();
        let error = row_value(&outcome, "timing_error").unwrap_or_default();
        assert!(error.contains(words) && error.contains("driver"), "{outcome:?}");
        let keys = ["gpu_busy_us", "idwt_us", "h2d_us", "dispatch_count"];
        assert_eq!(keys.map(|it| row_value(&outcome, it)), [None, Some("0"), Some("0"), Some("5")]);
        assert!(sandbox.read("out.npy") == sandbox.read("right.npy"));
    }
    for fault in ["none", "apple 0"] {
        let outcome = run(&sandbox, DECODE, fault).succeeds();
        assert_eq!(row_value(&outcome, "op"), Some("wgpu_htj2k"));
        assert!(row_value(&outcome, "gpu_busy_us").is_some(), "{outcome:?}");
    }
    for (fault, ending) in [("none", ", can time"), ("untimed", ", cannot time")] {
        let listing = run(&sandbox, "devices", fault).succeeds().stdout;
        let line = listing.lines().find(|line| line.starts_with("wgpu 0")).unwrap();
        assert!(line.contains(", Vulkan, ") && line.ends_with(ending), "{listing}");
    }
}

/// A picture of noise in NumPy's format.
fn noise_npy(shape: [usize; 3]) -> Vec<u8> {
    let [height, width, channels] = shape;
    let header = format!(
        "{{'descr': '|u1', 'fortran_order': False, 'shape': ({height}, {width}, {channels}), }}"
    );
    let mut random = Random(3);
    let samples = (0..height * width * channels).map(|_| random.below(200) as u8);
    let header = format!("\u{1}\0v\0{header:117}\n");
    b"\x93NUMPY".iter().copied().chain(header.bytes()).chain(samples).collect()
}

#[test]
fn images_larger_than_a_binding_are_decoded_in_parts() {
    if !has_wgpu() {
        return;
    }
    let sandbox = Sandbox::with(&[]);
    for (name, shape, coding) in [
        ("colour", [401, 531, 3], ""),
        ("tiled", [401, 531, 3], "--tile 200x150"),
        ("bands", [150, 170, 23], ""),
        ("wide", [9, 70_001, 1], "--levels 2"),
    ] {
        sandbox.write("in.npy", &noise_npy(shape));
        sandbox
            .run(&format!("encode in.npy -o {name}.j2c --backend cpu --block 32x32 {coding}"))
            .succeeds();
    }
    // Together, so that a group has to be cut too.
    let decode = "decode colour.j2c tiled.j2c bands.j2c wide.j2c --format npy";
    sandbox.run(&format!("{decode} -o cpu --backend cpu")).succeeds();
    let outcome =
        run(&sandbox, &format!("{decode} -o wgpu --backend wgpu"), "binding 1500000").succeeds();
    assert!(row_value(&outcome, "ht_dispatch_count").unwrap().parse::<u32>().unwrap() >= 16);
    assert_eq!(sandbox.list("wgpu").len(), 4);
    for name in sandbox.list("cpu") {
        assert!(
            sandbox.read(format!("cpu/{name}")) == sandbox.read(format!("wgpu/{name}")),
            "{name}"
        );
    }

    // The error names the same block as on the CPU, whichever part has it.
    let mut file = sandbox.read("colour.j2c");
    for place in [file.len() / 3, file.len() * 9 / 10] {
        file[place..][..2].copy_from_slice(&[0xFF, 0x8F]);
    }
    sandbox.write("damaged.j2c", &file);
    let expected = sandbox.run("decode damaged.j2c --backend cpu").stderr;
    let outcome = run(&sandbox, "decode damaged.j2c --backend wgpu", "binding 1500000");
    assert!(expected.contains("code-block") && outcome.stderr.contains(&expected), "{outcome:?}");
}

#[test]
fn profile_and_tune_know_wgpu() {
    if !has_wgpu() {
        return;
    }
    let sandbox = Sandbox::with(&["grey8"]);
    let text =
        sandbox.run("profile grey8.j2c --backend wgpu --runs 3 --json p.json").succeeds().stdout;
    assert!(text.contains("wgpu") && text.contains(" through Vulkan"), "{text}");
    sandbox.run("report p.json").succeeds();

    let as_hardware = |arguments| run(&sandbox, arguments, "discrete").succeeds();
    as_hardware("tune grey8.j2c --time-limit 0.02 --json t.json");
    as_hardware("profile grey8.j2c --runs 3 --json p.json");
    for (file, list) in [("t.json", "attempts"), ("p.json", "trials")] {
        let json: serde_json::Value = serde_json::from_slice(&sandbox.read(file)).unwrap();
        let on_wgpu = |it: &serde_json::Value| {
            it["settings"]["backend"] == "wgpu" && it["timing"].is_object()
        };
        assert!(json[list].as_array().unwrap().iter().any(on_wgpu), "{json}");
    }
}
