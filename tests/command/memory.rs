//! What the command does at the edge of `--max-memory`. `scripts/check-resources` measures its peaks.

use std::fs::{File, read_to_string};
use std::os::unix::process::CommandExt;
use std::process::Stdio;

use crate::support::cases::named;
use crate::support::command::{Outcome, Sandbox};
use crate::support::dicom::Dicom;
use crate::support::read;

/// A file that starts like this, and is a hole from there on.
fn write_sparse(sandbox: &Sandbox, name: &str, start: &[u8], length: u64) {
    sandbox.write(name, start);
    File::options().write(true).open(sandbox.path(name)).unwrap().set_len(length).unwrap();
}

/// Runs a command that must fail, and gives its message and the bytes that it read.
fn refusal(sandbox: &Sandbox, line: &str) -> (String, u64) {
    let mut child = sandbox.command(line).stderr(Stdio::piped()).spawn().unwrap();
    let said = std::io::read_to_string(child.stderr.take().unwrap()).unwrap();
    // The counts stay until the child is reaped.
    let counts = read_to_string(format!("/proc/{}/io", child.id())).unwrap();
    assert_eq!(child.wait().unwrap().code(), Some(1), "{said}");
    let bytes = counts.lines().find_map(|line| line.strip_prefix("rchar: ")).unwrap();
    (said, bytes.parse().unwrap())
}

/// A small codestream whose header gives it this width and height.
fn claiming(side: u32) -> Vec<u8> {
    let mut claim = read(&named("grey8"));
    for field in [8, 12, 24, 28] {
        claim[field..][..4].copy_from_slice(&side.to_be_bytes());
    }
    claim
}

#[test]
fn an_image_over_the_budget_is_refused_before_its_file_is_read() {
    let sandbox = Sandbox::with(&[]);
    write_sparse(&sandbox, "bits.pbm", b"P4 16000 16000\n", 32_000_015);
    // Its pixels fit the budget, but not their encoding.
    write_sparse(&sandbox, "bytes.pgm", b"P5 7000 7000 255\n", 49_000_017);
    write_sparse(&sandbox, "large.j2c", &claiming(20_000), 30_000_000);
    // No real image is compressed so far, and in bands it would fill the disk.
    write_sparse(&sandbox, "vast.j2c", &claiming(2_000_000), 30_000_000);
    let lines = [
        "encode bits.pbm -o x.jph",
        "encode bytes.pgm -o x.jph",
        "decode vast.j2c",
        "transcode large.j2c -o x.j2c",
    ];
    for line in lines {
        let (said, bytes) = refusal(&sandbox, &format!("{line} --max-memory 50MB"));
        assert!(said.contains("over the budget of 50000000; raise --max-memory"), "{said}");
        assert!(bytes < 1_000_000, "{line} read {bytes} bytes");
    }
}

#[test]
fn an_image_that_fits_only_without_its_file_decodes_within_the_budget() {
    let sandbox = Sandbox::with(&[]);
    write_sparse(&sandbox, "flat.pgm", b"P5 6000 6000 255\n", 36_000_017);
    sandbox.run("encode flat.pgm -o flat.jph --backend cpu").succeeds();
    let flat = sandbox.read("flat.jph");
    write_sparse(&sandbox, "padded.jph", &[&flat[..], b"\0\0\0\0free"].concat(), 39_000_000);
    let says = |input| {
        let line = format!("decode {input} --backend cpu --threads 2 --max-memory 40MB");
        sandbox.run(&line).succeeds().stderr
    };
    assert_eq!(says("flat.jph flat.jph flat.jph flat.jph"), "");
    for inputs in ["padded.jph", "padded.jph padded.jph"] {
        assert_eq!(says(inputs), "");
    }
}

#[test]
fn a_budget_that_could_not_be_kept_gets_one_warning() {
    // The pixels and their coefficients fit. That noise does not compress shows only afterwards.
    let (sandbox, mut state) = (Sandbox::with(&[]), 1u32);
    let noise = std::iter::repeat_with(|| {
        state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        (state >> 24) as u8
    });
    let header = b"P5 6000 6000 255\n".iter().copied();
    sandbox.write("noise.pgm", &Vec::from_iter(header.chain(noise.take(36_000_000))));
    let line = "encode noise.pgm -o noise.jph --backend cpu --threads 2 --max-memory 84MB";
    let said = sandbox.run(line).succeeds().stderr;
    assert!(said.starts_with("warning: the memory budget of 84000000 bytes"), "{said}");
    assert_eq!(said.lines().count(), 1);
}

#[test]
fn a_series_larger_than_the_budget_is_read_frame_by_frame() {
    let (sandbox, frame) = (Sandbox::with(&["noise-rgb16"]), read(&named("noise-rgb16")));
    let count = 6_000_000 / frame.len();
    sandbox.write("series.dcm", &Dicom::new(&vec![frame; count]).bytes());
    sandbox.run("decode noise-rgb16.j2c -o alone.raw").succeeds();
    sandbox.run("decode series.dcm -o out/ --format raw --backend cpu --max-memory 4M").succeeds();
    let names = sandbox.list("out");
    assert_eq!(names.len(), count);
    assert!(names.iter().all(|it| sandbox.read(format!("out/{it}")) == sandbox.read("alone.raw")));
}

#[test]
fn the_estimate_for_encoding_is_the_pixels_and_the_first_two_low_pass_subbands() {
    let sandbox = Sandbox::with(&[]);
    write_sparse(&sandbox, "flat.pgm", b"P5 33000 33000 255\n", 1_089_000_019);
    for (flags, bytes) in
        [("", 2_450_250_000u64), (" --levels 2", 2_178_000_000), (" --bpp 1", 6_806_250_000)]
    {
        let (said, _) =
            refusal(&sandbox, &format!("encode flat.pgm -o x.jph --max-memory 2GB{flags}"));
        assert!(said.contains(&format!("needs at least {bytes} bytes")), "{said}");
    }
}

#[test]
fn an_image_larger_than_the_address_space_is_an_error() {
    let sandbox = Sandbox::with(&[]);
    let mut claim = read(&named("grey8"));
    for field in [8, 12, 24, 28] {
        claim[field..][..4].copy_from_slice(&84_000u32.to_be_bytes());
    }
    sandbox.write("large.j2c", &claim);
    let mut command = sandbox.command("decode large.j2c -o x.pgm --backend cpu --allow-partial");
    let cap = libc::rlimit { rlim_cur: 6 << 30, rlim_max: 6 << 30 };
    // SAFETY: between fork and exec, the child makes one system call with a value of its own.
    unsafe {
        command.pre_exec(move || match libc::setrlimit(libc::RLIMIT_AS, &cap) {
            0 => Ok(()),
            _ => Err(std::io::Error::last_os_error()),
        })
    };
    let Outcome { status, stderr, .. } = Outcome::of(&mut command);
    assert_eq!(status, Some(1), "{stderr}");
    assert!(stderr.contains("more than the system can give; free some memory"), "{stderr}");
}
