//! The command loses nothing in silence: no metadata, no input, no output and no temporary file.

use std::io::{Cursor, Write};

use flate2::write::ZlibEncoder;
use png::chunk::ChunkType;
use tiff::encoder::{Rational, TiffEncoder, colortype};
use tiff::tags::{ResolutionUnit, Tag};

use crate::support::boxes::{GREY, boxed, enumerated_colours, jph};
use crate::support::cases::named;
use crate::support::command::Sandbox;
use crate::support::read;

/// One grey pixel, with these chunks before it and after it.
fn png_with(before: &[(&[u8; 4], &[u8])], after: &[(&[u8; 4], &[u8])]) -> Vec<u8> {
    let mut file = Vec::new();
    let mut writer = png::Encoder::new(&mut file, 1, 1).write_header().unwrap();
    for (name, content) in before {
        writer.write_chunk(ChunkType(**name), content).unwrap();
    }
    writer.write_image_data(&[7]).unwrap();
    for (name, content) in after {
        writer.write_chunk(ChunkType(**name), content).unwrap();
    }
    writer.finish().unwrap();
    file
}

/// What encoding this file prints.
fn encoding_says(file: &[u8], flags: &str) -> String {
    let sandbox = Sandbox::with(&[]);
    sandbox.write("in", file);
    sandbox.run(&format!("encode in -o out.jph --backend cpu {flags}")).succeeds().stderr
}

/// The same for a bare codestream, which has no place for metadata.
fn bare_encoding_says(file: &[u8]) -> String {
    let sandbox = Sandbox::with(&[]);
    sandbox.write("in", file);
    sandbox.run("encode in -o out.j2c --backend cpu").succeeds().stderr
}

fn left_out(input: &str, kinds: &str) -> String {
    format!("notice: {input}: metadata left out: {kinds}; keep the input if you need it\n")
}

#[test]
fn encode_names_the_metadata_of_a_png() {
    let gamma = (b"gAMA", &100_000u32.to_be_bytes()[..]);
    let chunks = [
        ((b"eXIf", &b"MM\0*\0\0\0\x08\0\0"[..]), "EXIF"),
        ((b"iTXt", b"XML:com.adobe.xmp\0\0\0\0\0<x/>"), "XMP"),
        ((b"tEXt", b"Author\0someone"), "text"),
        ((b"pHYs", b"\0\0\x2E\x23\0\0\x2E\x23\x01"), "resolution"),
        (gamma, "gamma"),
        ((b"cICP", b"\x09\x10\0\x01"), "HDR or video colour space"),
    ];
    for (chunk, kind) in chunks {
        let (file, is_kept) =
            (png_with(&[chunk], &[]), ["EXIF", "XMP", "resolution"].contains(&kind));
        assert_eq!(
            encoding_says(&file, ""),
            if is_kept { String::new() } else { left_out("in", kind) }
        );
        assert!(bare_encoding_says(&file).contains(kind), "{kind}");
    }
    let late = [chunks[2].0, chunks[2].0];
    assert_eq!(encoding_says(&png_with(&[gamma], &late), ""), left_out("in", "gamma, text"));
    assert_eq!(encoding_says(&png_with(&[(b"sRGB", &[0]), gamma], &[]), ""), "");
    assert_eq!(encoding_says(b"P5\n# scanned\n1 1 255\na", ""), left_out("in", "comments"));
}

#[test]
fn encode_tells_of_a_profile_that_is_too_large_or_unreadable() {
    let mut deflater = ZlibEncoder::new(b"name\0\0".to_vec(), flate2::Compression::fast());
    deflater.write_all(&vec![0; 5 << 20]).unwrap();
    let chunk = deflater.finish().unwrap();
    let file = png_with(&[(b"iCCP", &chunk)], &[]);
    assert_eq!(encoding_says(&file, ""), "");
    let said = encoding_says(&file, "--max-memory 16M");
    assert!(said.contains("ICC profile was left out: it has over 4194304 bytes"), "{said}");
    let said = encoding_says(&png_with(&[(b"iCCP", b"name\0\0garbage")], &[]), "");
    assert!(said.contains("ICC profile was left out: it cannot be read"), "{said}");
}

#[test]
fn encode_names_the_metadata_of_a_tiff() {
    let tiff = |tag: Option<u16>, unit| {
        let mut file = Cursor::new(Vec::new());
        let mut encoder = TiffEncoder::new(&mut file).unwrap();
        let mut image = encoder.new_image::<colortype::Gray8>(1, 1).unwrap();
        image.resolution(unit, Rational { n: 300, d: 1 });
        if let Some(tag) = tag {
            image.encoder().write_tag(Tag::Unknown(tag), "content").unwrap();
        }
        image.write_data(&[7]).unwrap();
        file.into_inner()
    };
    // This EXIF tag points at no directory.
    let tags = [(34665, "EXIF"), (33723, "IPTC"), (301, "gamma"), (270, "description")];
    for (tag, kind) in tags {
        assert_eq!(encoding_says(&tiff(Some(tag), ResolutionUnit::None), ""), left_out("in", kind));
    }
    for (tag, kind) in [(700, "XMP"), (34735, "GeoTIFF tags"), (33432, "EXIF")] {
        let described = tiff(Some(tag), ResolutionUnit::Inch);
        assert_eq!(encoding_says(&described, ""), "");
        let said = bare_encoding_says(&described);
        assert!(said.contains("resolution") && said.contains(kind), "{said}");
    }
    assert_eq!(encoding_says(&tiff(None, ResolutionUnit::None), ""), "");
}

#[test]
fn decode_names_what_its_output_lacks() {
    let (sandbox, case) = (Sandbox::with(&[]), named("grey8"));
    let resolution = boxed(b"res ", &boxed(b"resc", &[0, 1, 0, 1, 0, 1, 0, 1, 4, 4]));
    let xmp = 0xBE7ACFCB_97A9_42E8_9C71_999491E3AFACu128.to_be_bytes();
    let file = jph(&case, &read(&case), &[enumerated_colours(GREY), resolution]);
    sandbox.write("in.jph", &[file, boxed(b"xml ", b"<a/>"), boxed(b"uuid", &xmp)].concat());
    let profile = [&[2, 0, 0][..], &[0; 16], b"GRAY", &[0; 112]].concat();
    sandbox.write("icc.jph", &jph(&case, &read(&case), &[boxed(b"colr", &profile)]));
    for format in ["png", "tif", "pgm", "npy", "pgx", "raw"] {
        let says = |input| sandbox.run(&format!("decode {input} -o x.{format}")).succeeds().stderr;
        let keeps_profile = matches!(format, "png" | "tif");
        // The XMP is empty, so nothing of it can be carried.
        let lost = if keeps_profile { "XML, XMP" } else { "resolution, XML, XMP" };
        assert_eq!(says("in.jph"), left_out("in.jph", lost));
        assert_eq!(says("icc.jph").contains("no place for the ICC profile"), !keeps_profile);
    }
    assert_eq!(sandbox.run("decode in.jph").succeeds().stderr, "");
}

#[test]
fn a_stale_pgx_file_gets_a_warning_and_stays() {
    let sandbox = Sandbox::with(&["rgba16", "tiles"]);
    assert_eq!(sandbox.run("decode rgba16.j2c -o x.pgx").succeeds().stderr, "");
    let stale = sandbox.read("x_3.pgx");
    let said = sandbox.run("decode tiles.j2c -o x.pgx").succeeds().stderr;
    assert!(said.starts_with("warning: x_3.pgx: ") && said.lines().count() == 1, "{said}");
    assert!(sandbox.read("x_3.pgx") == stale);
    assert_eq!(sandbox.run("decode rgba16.j2c -o x.pgx").succeeds().stderr, "");
}

#[cfg(unix)]
mod unix {
    use std::os::unix::fs::symlink;
    use std::os::unix::process::{CommandExt, ExitStatusExt};

    use super::*;
    use crate::support::command::Outcome;

    const ONCE: &str = "--runs 1 --no-findings --backend cpu --max-memory 16M";

    #[test]
    fn a_trace_never_replaces_an_input_or_an_output() {
        let sandbox = Sandbox::with(&["grey8"]);
        sandbox.run("decode grey8.j2c -o x.pgx").succeeds();
        symlink("grey8.j2c", sandbox.path("soft")).unwrap();
        symlink("new.png", sandbox.path("dangling")).unwrap();
        symlink(".", sandbox.path("here")).unwrap();
        std::fs::hard_link(sandbox.path("grey8.j2c"), sandbox.path("hard")).unwrap();
        let before = (sandbox.list("."), sandbox.read("x_0.pgx"));
        let traced = |line, trace| Outcome::of(sandbox.command(line).env("J2K_CUDA_TRACE", trace));
        let lines =
            ["decode grey8.j2c", "transcode grey8.j2c -o y.jph", "profile soft", "tune grey8.j2c"];
        for line in lines {
            for trace in ["grey8.j2c", " ./grey8.j2c ", "here/grey8.j2c", "soft", "hard"] {
                traced(line, trace).fails_with("would replace the input");
            }
        }
        traced("encode x.pgx -o y.jph", "x_0.pgx").fails_with("would replace the input");
        for (line, trace) in [
            ("decode grey8.j2c -o new.png", "dangling"),
            ("decode grey8.j2c -o out/", "here/out/grey8.png"),
            ("encode x.pgx -o y.jph", "./y.jph"),
            ("profile grey8.j2c --html new.png", "dangling"),
        ] {
            traced(line, trace).fails_with("would replace the output");
        }
        assert!((sandbox.list("."), sandbox.read("x_0.pgx")) == before);
        assert!(sandbox.read("grey8.j2c") == read(&named("grey8")));
        traced("decode grey8.j2c -o z.pgx", "z_0.pgx").fails_with("is the trace");
    }

    #[test]
    fn reports_never_replace_an_input_or_each_other() {
        let sandbox = Sandbox::with(&["grey8"]);
        symlink("grey8.j2c", sandbox.path("soft")).unwrap();
        symlink("a", sandbox.path("dangling")).unwrap();
        std::fs::create_dir(sandbox.path("out")).unwrap();
        symlink("b.png", sandbox.path("out/grey8.png")).unwrap();
        sandbox.write("b.j2c", &sandbox.read("grey8.j2c"));
        let before = sandbox.list(".");
        for flag in ["--json", "--html", "--trace"] {
            sandbox.run(&format!("profile grey8.j2c {flag} soft {ONCE}")).fails_with("is an input");
        }
        sandbox.run("tune grey8.j2c --json ./grey8.j2c").fails_with("is an input");
        for line in [
            "profile grey8.j2c --json a --html ./a",
            "profile grey8.j2c --json a --trace out/../a",
            "profile grey8.j2c --html dangling --trace a",
            "decode grey8.j2c b.j2c -o out",
        ] {
            let outcome = sandbox.run(line);
            assert!(outcome.status == Some(2) && outcome.stderr.contains("twice"), "{outcome:?}");
        }
        assert_eq!(sandbox.list("."), before);
    }

    #[test]
    fn a_link_is_written_through_even_if_its_target_is_absent() {
        let sandbox = Sandbox::with(&["grey8"]);
        sandbox.run("decode grey8.j2c -o plain.raw").succeeds();
        std::fs::create_dir(sandbox.path("sub")).unwrap();
        let links = [
            ("first.raw", "sub/second"),
            ("sub/second", "target"),
            ("folder", "sub/new"),
            ("loop.raw", "loop.raw"),
            ("lost.raw", "absent/x"),
        ];
        links.iter().for_each(|(link, target)| symlink(target, sandbox.path(link)).unwrap());
        sandbox.run("decode grey8.j2c -o first.raw").succeeds();
        sandbox.run("decode grey8.j2c -o folder/ --format raw").succeeds();
        for written in ["sub/target", "sub/new/grey8.raw"] {
            assert!(sandbox.read(written) == sandbox.read("plain.raw"));
        }
        sandbox.run("decode grey8.j2c -o loop.raw").fails_with("cannot write");
        sandbox.run("decode grey8.j2c -o lost.raw").fails_with("cannot write");
        assert!(links.iter().all(|(link, _)| sandbox.path(link).is_symlink()));
    }

    /// Sends a signal while the command is stopped with a temporary file open.
    fn interrupted(sandbox: &Sandbox, signal: i32, action: libc::sighandler_t) -> Option<i32> {
        let mut command = sandbox.command("decode in -o out --backend cpu --threads 2");
        // SAFETY: the call allocates nothing and takes no lock.
        unsafe {
            command.pre_exec(move || {
                libc::signal(signal, action);
                Ok(())
            });
        }
        let mut child = command.spawn().unwrap();
        let id = child.id() as i32;
        // SAFETY: the child has not been reaped, so the id is still its own.
        let send = |signal| assert_eq!(unsafe { libc::kill(id, signal) }, 0);
        let has_part = || sandbox.list("out").iter().any(|name| name.ends_with(".part"));
        loop {
            send(libc::SIGSTOP);
            let mut status = 0;
            // SAFETY: `status` outlives the call.
            unsafe { libc::waitpid(id, &mut status, libc::WUNTRACED) };
            assert!(libc::WIFSTOPPED(status), "it ended before a temporary file was seen");
            let is_writing = has_part();
            if is_writing {
                send(signal);
            }
            send(libc::SIGCONT);
            if is_writing {
                break;
            }
            std::thread::sleep(std::time::Duration::from_millis(1));
        }
        let status = child.wait().unwrap();
        assert!(!has_part() && status.code().is_none_or(|code| code == 0), "{status}");
        status.signal()
    }

    #[test]
    fn a_signal_leaves_no_temporary_file_and_stays_the_exit_status() {
        let sandbox = Sandbox::with(&[]);
        sandbox.write("flat.pgm", &[&b"P5 2000 2000 255\n"[..], &vec![9; 4_000_000]].concat());
        std::fs::create_dir(sandbox.path("out")).unwrap();
        sandbox.run("encode flat.pgm -o flat.jph --backend cpu").succeeds();
        (0..12).for_each(|it| sandbox.write(format!("in/{it}.jph"), &sandbox.read("flat.jph")));
        for signal in [libc::SIGINT, libc::SIGTERM] {
            assert_eq!(interrupted(&sandbox, signal, libc::SIG_DFL), Some(signal));
        }
        assert!(sandbox.list("out").len() < 12);
        // Only Linux tells which signals a process ignores.
        if cfg!(target_os = "linux") {
            assert_eq!(interrupted(&sandbox, libc::SIGINT, libc::SIG_IGN), None);
            assert_eq!(sandbox.list("out").len(), 12);
        }
    }
}
