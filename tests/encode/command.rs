//! `htscope encode` as a user meets it.

use htscope::{ContainerKind, PacketOrder, Wavelet, inspect};

use crate::support::cases::named;
use crate::support::command::Sandbox;
use crate::support::compare;
use crate::{backend_names, decode};

/// With `in.png`, the picture of the case `rgb8-tile64`.
fn with_picture() -> Sandbox {
    let sandbox = Sandbox::with(&["rgb8-tile64"]);
    sandbox.run("decode rgb8-tile64.j2c -o in.png").succeeds();
    sandbox
}

#[test]
fn the_extension_chooses_the_container_in_any_case() {
    let sandbox = with_picture();
    for name in ["a.jph", "b.JPH", "c.j2c", "d.J2K", "e.jhc"] {
        assert_eq!(sandbox.run(&format!("encode in.png -o {name}")).succeeds().stderr, "");
        let is_boxed = inspect(&sandbox.read(name)).unwrap().container == ContainerKind::Jph;
        assert_eq!(is_boxed, name.to_lowercase().ends_with("jph"));
        compare(&decode(&sandbox.read(name)), &named("rgb8-tile64").original(), 0).unwrap();
    }
}

#[test]
fn every_flag_reaches_the_file() {
    let sandbox = with_picture();
    let flags =
        "--qstep 0.01 --levels 3 --block 32x8 --tile 40X50 --precincts 16x8,32x32 --order cprl";
    sandbox.run(&format!("encode in.png -o out.j2c {flags}")).succeeds();
    let plain = sandbox.read("out.j2c");
    let info = inspect(&plain).unwrap();
    assert_eq!(
        (info.wavelet, info.levels, info.order),
        (Wavelet::Irreversible97, 3, PacketOrder::Cprl)
    );
    assert_eq!((info.block_size, info.tile_size), ([32, 8], [40, 50]));
    assert_eq!(info.precinct_sizes, [[16, 8], [32, 32], [32, 32], [32, 32]]);
    for (flag, marker) in [("--tlm", b"\xFF\x55"), ("--plt", b"\xFF\x58")] {
        sandbox.run(&format!("encode in.png -o out.j2c {flags} {flag}")).succeeds();
        let has_marker = |file: &[u8]| {
            let first_body = file.windows(2).position(|pair| pair == b"\xFF\x93").unwrap();
            file[..first_body].windows(2).any(|pair| pair == marker)
        };
        assert!(has_marker(&sandbox.read("out.j2c")) && !has_marker(&plain), "{flag}");
    }
    sandbox.run(&format!("encode in.png -o out.j2c {flags} --refine")).succeeds();
    assert!(sandbox.read("out.j2c") != plain);
}

#[test]
fn impossible_options_are_refused_before_any_work_and_name_the_flag() {
    let sandbox = Sandbox::with(&[]);
    for flags in [
        "--qstep 0",
        "--qstep 0.6",
        "--qstep -1",
        "--qstep nan",
        "--qstep 0.1 --quality 9",
        "--quality 0",
        "--quality 101",
        "--bpp 0",
        "--bpp -2",
        "--bpp inf",
        "--bpp 1 --qstep 0.1",
        "--levels 33",
        "--levels -1",
        "--block 64",
        "--block 2x64",
        "--block 48x48",
        "--block 128x64",
        "--block 2048x2",
        "--tile 0x16",
        "--precincts 100x128",
        "--precincts 65536x65536",
        "--precincts 64x64,1x1",
        "--precincts 64x64,",
        "--order RPLC",
        "--refine",
        "--refine --bpp 1",
        "--format png",
    ] {
        let outcome = sandbox.run(&format!("encode absent.png -o out/ {flags}"));
        let flag = flags.split(' ').next().unwrap();
        let message = outcome.stderr.lines().next().unwrap_or_default();
        assert!(outcome.status == Some(2) && message.contains(flag), "{flags}: {outcome:?}");
    }
    for rest in [
        "a.png",
        "a.png -o a.png",
        "a.png -o a.jp2",
        "a.png b.png -o a.jph",
        "a/x.png b/x.png -o out",
    ] {
        assert_eq!(sandbox.run(&format!("encode {rest}")).status, Some(2), "{rest}");
    }
    assert!(sandbox.list(".").is_empty());
}

#[test]
fn a_size_target_says_when_lossless_fits_and_when_nothing_does() {
    let sandbox = with_picture();
    let said =
        |bpp| sandbox.run(&format!("encode in.png -o out.jph --bpp {bpp}")).succeeds().stderr;
    assert!(said(30).starts_with("notice: ") && said(30).contains("lossless"));
    assert_eq!(said(2), "");
    assert!(sandbox.read("out.jph").len() <= 64 * 64 * 2 / 8);
    sandbox.run("encode in.png -o tiny.jph --bpp 0.01").fails_with("--bpp");
    assert!(!sandbox.path("tiny.jph").exists());
}

#[test]
fn a_failure_leaves_the_output_as_it_was() {
    let sandbox = with_picture();
    sandbox.write("cut.png", &sandbox.read("in.png")[..2000]);
    sandbox.write("empty.png", b"");
    sandbox.write("photo.png", b"\xFF\xD8\xFF\xE0");
    sandbox.write("huge.pgm", b"P2 2000000000 2000000000 255 0");
    sandbox.write("png.jph", &sandbox.read("in.png"));
    sandbox.write("old.jph", b"precious");
    let before = sandbox.list(".");
    for backend in backend_names() {
        for (rest, words) in [
            ("cut.png", "cut short"),
            ("empty.png", "is empty"),
            ("photo.png", "a JPEG picture"),
            ("absent.png", "cannot read"),
            ("rgb8-tile64.j2c", "JPEG 2000 already"),
            ("huge.pgm", "--max-memory"),
            ("in.png --max-memory 12K", "--max-memory"),
            ("in.png --bpp 0.001", "--bpp"),
        ] {
            sandbox.run(&format!("encode --backend {backend} -o old.jph {rest}")).fails_with(words);
        }
    }
    sandbox.run("encode in.png -o old.jph --backend cuda --device 99").fails_with("CUDA");
    sandbox.run("encode png.jph -o ./png.jph").fails_with("is an input");
    sandbox.run("encode in.png -o absent/x.jph").fails_with("cannot write");
    assert_eq!((sandbox.list("."), sandbox.read("old.jph")), (before, b"precious".to_vec()));
}

/// A limit on the file's size stops the write half way: by a signal, or else by an error.
#[cfg(unix)]
#[test]
fn an_interrupted_write_leaves_the_output_as_it_was() {
    use std::os::unix::process::CommandExt;

    let sandbox = with_picture();
    sandbox.write("old.jph", b"precious");
    let before = sandbox.list(".");
    for (action, status) in [(libc::SIG_IGN, Some(1)), (libc::SIG_DFL, None)] {
        let mut command = sandbox.command("encode --backend cpu in.png -o old.jph");
        // SAFETY: these calls allocate nothing and take no lock.
        unsafe {
            command.pre_exec(move || {
                libc::signal(libc::SIGXFSZ, action);
                libc::setrlimit(libc::RLIMIT_CORE, &libc::rlimit { rlim_cur: 0, rlim_max: 0 });
                libc::setrlimit(libc::RLIMIT_FSIZE, &libc::rlimit { rlim_cur: 999, rlim_max: 999 });
                Ok(())
            });
        }
        assert_eq!(command.output().unwrap().status.code(), status);
        assert_eq!(sandbox.read("old.jph"), b"precious");
        assert!(status.is_none() || sandbox.list(".") == before);
    }
}

#[test]
fn a_folder_is_encoded_around_its_bad_and_foreign_files() {
    let good =
        [("a.png", "tiles"), ("a.tif", "rgba16"), ("b.npy", "grey12-signed"), ("c.pgm", "grey5")];
    let sandbox = Sandbox::with(&good.map(|(_, case)| case));
    sandbox.write("in/notes.txt", b"notes");
    for (file, case) in good {
        sandbox.run(&format!("decode {case}.j2c -o in/{file}")).succeeds();
    }
    sandbox.write("in/bad.png", &sandbox.read("in/a.png")[..900]);
    std::fs::rename(sandbox.path("in/c.pgm"), sandbox.path("in/c")).unwrap();
    for backend in backend_names() {
        for (batch, format) in [(1, "jph"), (2, "j2c"), (64, "jph")] {
            let out = format!("out/{backend}{batch}");
            let flag = if format == "jph" { "" } else { "--format J2C" };
            let outcome = sandbox
                .run(&format!("encode in -o {out} {flag} --batch {batch} --backend {backend}"));
            let lines: Vec<_> = outcome.stderr.lines().collect();
            assert_eq!((outcome.status, lines.len()), (Some(1), 3), "{outcome:?}");
            assert!(
                lines[0].contains("notes.txt")
                    && lines[1].contains("bad.png")
                    && lines[2].contains("1 of 5")
            );
            let written = sandbox.list(&out);
            assert_eq!(
                written,
                ["a.png", "a.tif", "b", "c"].map(|stem| format!("{stem}.{format}"))
            );
            for (file, (_, case)) in written.iter().zip(good) {
                compare(
                    &decode(&sandbox.read(format!("{out}/{file}"))),
                    &named(case).original(),
                    0,
                )
                .unwrap();
            }
        }
    }
}
