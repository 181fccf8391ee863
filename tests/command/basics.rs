//! The command line as a user meets it: statuses, messages, folders and profile rows.

use std::collections::HashMap;

use crate::support::cases::named;
use crate::support::command::{Outcome, Sandbox};
use crate::support::{backends, has_cuda, read};

fn raw_original(name: &str) -> Vec<u8> {
    named(name)
        .original()
        .iter()
        .flat_map(|plane| &plane.samples)
        .map(|&sample| sample as u8)
        .collect()
}

fn backend_names() -> Vec<String> {
    backends().iter().map(|backend| format!("{backend:?}").to_lowercase()).collect()
}

#[test]
fn info_describes_a_file() {
    let sandbox = Sandbox::with(&["rgb8-boxed"]);
    let table = sandbox.run("info rgb8-boxed.jph").succeeds().stdout;
    for words in ["JPH", "53x41", "3 of 53x41, 8-bit unsigned", "reversible 5/3", "RPCL", "OpenJPH"]
    {
        assert!(table.contains(words), "{table}");
    }
    let json = sandbox.run("info rgb8-boxed.jph --json").succeeds().stdout;
    let json: serde_json::Value = serde_json::from_str(&json).unwrap();
    assert_eq!((&json["width"], &json["container"]), (&53.into(), &"jph".into()));
    sandbox.run("info absent.jph").fails_with("absent.jph");
}

#[test]
fn devices_lists_the_cpu_and_says_what_cuda_has() {
    let listing = Sandbox::with(&[]).run("devices").succeeds().stdout;
    assert!(listing.starts_with("cpu"), "{listing}");
    assert!(listing.contains(if has_cuda() { "\ncuda 0 " } else { "none: " }), "{listing}");
}

#[test]
fn bash_completes_commands_and_flags() {
    let sandbox = Sandbox::with(&[]);
    let script = sandbox.run("completions bash").succeeds().stdout;
    let complete = |before: &str, word: &str| {
        let asking = format!(
            "COMP_WORDS=({before} {word}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
             _htscope htscope {word} ${{COMP_WORDS[-2]}}; echo ${{COMPREPLY[*]}}"
        );
        let bash = std::process::Command::new("bash")
            .args(["-c", &format!("{script}\n{asking}")])
            .output();
        String::from_utf8(bash.unwrap().stdout).unwrap()
    };
    assert_eq!(complete("htscope", "tra"), "transcode\n");
    assert_eq!(complete("htscope decode --backend", "cu"), "cuda\n");
    assert!(sandbox.run("completions zsh").succeeds().stdout.starts_with("#compdef htscope"));
}

#[test]
fn bad_input_gives_one_error_and_no_output() {
    let file = read(&named("rgb8-tile64"));
    let sandbox = Sandbox::with(&[]);
    sandbox.write("cut.j2c", &file[..file.len() / 2]);
    sandbox.write("damaged.j2c", &[&file[..8], &[0; 8], &file[16..]].concat());
    sandbox.write("empty.j2c", b"");
    sandbox.write("photo.j2c", b"\x89PNG\r\n\x1A\n");
    sandbox.write("old.png", b"precious");
    let before = sandbox.list(".");
    let cases = [
        ("cut", "cut short"),
        ("damaged", "damaged:"),
        ("empty", "is empty"),
        ("photo", "PNG"),
        ("absent", "cannot read"),
    ];
    for backend in backend_names() {
        for ((input, words), output) in cases.into_iter().zip(["old.png", "new.pgx"].iter().cycle())
        {
            sandbox
                .run(&format!("decode --backend {backend} {input}.j2c -o {output}"))
                .fails_with(words);
        }
    }
    assert_eq!(sandbox.list("."), before);
    assert_eq!(sandbox.read("old.png"), b"precious");
}

#[test]
fn cuda_without_a_device_is_one_error() {
    let sandbox = Sandbox::with(&["grey8", "tiles"]);
    let device = if htscope::devices().is_ok() { 99 } else { 0 };
    for rest in ["grey8.j2c -o out.png", ". -o out"] {
        sandbox.run(&format!("decode --backend cuda --device {device} {rest}")).fails_with("CUDA");
    }
    assert_eq!(sandbox.list("."), ["grey8.j2c", "tiles.j2c"]);
}

#[test]
fn wrong_usage_is_refused_before_any_work() {
    let sandbox = Sandbox::with(&[]);
    for arguments in [
        "",
        "decode",
        "decode absent.j2c -o out.jpeg",
        "decode absent.j2c -o out",
        "decode absent.j2c -o out.png --format tif",
        "decode absent.j2c --format png",
        "decode a.j2c b.j2c -o out.png",
        "decode a/x.j2c b/x.j2c -o out",
        "decode absent.j2c --region 1,2,3",
        "decode absent.j2c --region 0,0,0,4",
        "decode absent.j2c --layers 0",
        "decode absent.j2c --batch 0",
        "decode absent.j2c --max-memory lots",
        "decode absent.j2c --backend metal",
    ] {
        let outcome = sandbox.run(arguments);
        assert_eq!(outcome.status, Some(2), "{arguments}: {outcome:?}");
    }
    assert!(sandbox.list(".").is_empty());
}

#[test]
fn a_folder_is_decoded_around_its_bad_and_foreign_files() {
    let sandbox = Sandbox::with(&[]);
    let good = [
        ("a.j2c", "tiles"),
        ("a.jph", "rgb8-boxed"),
        ("no-extension", "grey8"),
        ("z.1.J2C", "yuv420"),
    ];
    good.iter().for_each(|(file, case)| sandbox.write(format!("in/{file}"), &read(&named(case))));
    sandbox.write("in/cut.j2c", &read(&named("tiles"))[..900]);
    sandbox.write("in/notes.txt", b"notes");
    for backend in backend_names() {
        for batch in [1, 2, 64] {
            let out = format!("out/{backend}{batch}");
            let outcome = sandbox.run(&format!(
                "decode in -o {out} --format RAW --batch {batch} --backend {backend}"
            ));
            let lines: Vec<_> = outcome.stderr.lines().collect();
            assert_eq!((outcome.status, lines.len()), (Some(1), 3), "{outcome:?}");
            assert!(
                lines[0].contains("notes.txt")
                    && lines[1].contains("cut.j2c")
                    && lines[2].contains("1 of 5")
            );
            let written = sandbox.list(&out);
            assert_eq!(written, ["a.j2c.raw", "a.jph.raw", "no-extension.raw", "z.1.raw"]);
            for (file, (_, case)) in written.iter().zip(good) {
                assert!(sandbox.read(format!("{out}/{file}")) == raw_original(case), "{file}");
            }
        }
    }
}

#[test]
fn a_folder_without_images_is_an_error() {
    let sandbox = Sandbox::with(&[]);
    sandbox.write("in/notes.txt", b"notes");
    sandbox.run("decode in -o out").fails_with("no JPEG 2000 file");
    assert_eq!(sandbox.list("."), ["in"]);
}

#[test]
fn outputs_never_replace_inputs_and_are_written_whole_or_not_at_all() {
    let file = read(&named("tiles"));
    let sandbox = Sandbox::with(&["tiles"]);
    sandbox.write("x.raw", &file);
    sandbox.write("y_1.pgx", &file);
    sandbox.write("z_2.pgx/inside", b"");
    let before = sandbox.list(".");
    sandbox.run("decode x.raw -o ./x.raw").fails_with("is an input");
    sandbox.run("decode y_1.pgx -o y.pgx").fails_with("is an input");
    sandbox.run("decode tiles.j2c -o z.pgx").fails_with("z_2.pgx");
    sandbox.run("decode tiles.j2c -o absent/x.png").fails_with("cannot write");
    sandbox.run("decode tiles.j2c -o x.png --max-memory 1K").fails_with("--max-memory");
    assert_eq!(sandbox.list("."), before);
    assert!(sandbox.read("x.raw") == file && sandbox.read("y_1.pgx") == file);
}

#[cfg(unix)]
#[test]
fn outputs_get_the_permissions_and_follow_the_links_that_any_file_would() {
    use std::fs::{Permissions, set_permissions};
    use std::os::unix::fs::{PermissionsExt, symlink};

    let sandbox = Sandbox::with(&["grey8"]);
    let mode = |name| sandbox.path(name).metadata().unwrap().permissions().mode() & 0o777;
    sandbox.run("decode grey8.j2c -o new.raw").succeeds();
    assert_eq!(mode("new.raw"), mode("grey8.j2c"));

    sandbox.write("private.raw", b"old");
    set_permissions(sandbox.path("private.raw"), Permissions::from_mode(0o600)).unwrap();
    symlink("private.raw", sandbox.path("link.raw")).unwrap();
    sandbox.run("decode grey8.j2c -o link.raw").succeeds();
    assert_eq!((mode("private.raw"), sandbox.read("private.raw")), (0o600, raw_original("grey8")));

    symlink("grey8.j2c", sandbox.path("input.raw")).unwrap();
    sandbox.run("decode grey8.j2c -o input.raw").fails_with("is an input");
}

#[cfg(target_os = "linux")]
#[test]
fn odd_names_work_and_control_characters_are_escaped() {
    use std::ffi::OsStr;
    use std::os::unix::ffi::OsStrExt;

    let mut file = read(&named("grey8"));
    let comment = file.windows(7).position(|bytes| bytes == b"OpenJPH").unwrap();
    file[comment..][..6].copy_from_slice(b"\x1B[2J\n\x7F");
    let sandbox = Sandbox::with(&[]);
    let name = OsStr::from_bytes(b"caf\xE9\x1B\n.j2c");
    sandbox.write(name, &file);
    sandbox.run("decode . -o out --format raw").succeeds();
    assert_eq!(sandbox.read(OsStr::from_bytes(b"out/caf\xE9\x1B\n.raw")), raw_original("grey8"));
    for arguments in ["info", "info --json"] {
        let text = Outcome::of(sandbox.command(arguments).arg(name)).succeeds().stdout;
        assert!(text.contains("[2J") && !text.contains(['\x1B', '\x7F']), "{text}");
    }
    Outcome::of(sandbox.command("decode").arg("two\nlines")).fails_with("two\\nlines");
}

#[test]
fn a_closed_pipe_is_no_panic() {
    let sandbox = Sandbox::with(&["grey8"]);
    for (arguments, status) in
        [("info grey8.j2c", 0), ("devices", 0), ("decode absent", 1), ("decode grey8.j2c", 0)]
    {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let mut command = sandbox.command(arguments);
        command.env("J2K_PROFILE_STAGES", "1").stdout(writer.try_clone().unwrap()).stderr(writer);
        assert_eq!(command.status().unwrap().code(), Some(status), "{arguments}");
    }
}

/// The fields of each profile line that a command prints before its job's.
fn profiled(sandbox: &Sandbox, switch: &str, arguments: &str) -> Vec<HashMap<String, String>> {
    let outcome =
        Outcome::of(sandbox.command(arguments).env("J2K_PROFILE_STAGES", switch)).succeeds();
    let fields = |line: &str| {
        assert!(line.starts_with("j2k_profile"), "{line}");
        let pairs = line.split(' ').skip(1).map(|field| field.split_once('=').unwrap());
        pairs.map(|(key, value)| (key.to_owned(), value.to_owned())).collect()
    };
    let mut lines = outcome.stderr.lines();
    assert!(lines.next_back().unwrap().starts_with("j2k_profile_job "), "{outcome:?}");
    lines.map(fields).collect()
}

#[test]
fn one_file_prints_one_row_that_adds_up() {
    let sandbox = Sandbox::with(&["rgb8-lossless"]);
    for backend in backend_names() {
        let rows =
            profiled(&sandbox, "1", &format!("decode --backend {backend} rgb8-lossless.j2c"));
        let [row] = &rows[..] else { panic!("{rows:?}") };
        let number = |key: &str| row[key].parse::<u64>().unwrap();
        let sum = |names: &str, suffix| {
            names.split(' ').map(|name| number(&format!("{name}_{suffix}"))).sum::<u64>()
        };
        assert_eq!((&row["op"], &*row["path"]), (&format!("{backend}_htj2k"), "decode"));
        let stages = "parse plan flatten h2d ht_cleanup ht_refine dequant idwt mct store";
        assert_eq!(number("total_us"), sum(stages, "us"));
        assert_eq!(number("dispatch_count"), sum("ht dequant idwt mct store", "dispatch_count"));
        assert_eq!((number("ht_refine_us"), number("output_d2h_us")), (0, 0));
        assert!(
            (1..=75).contains(&number("block_count")) && number("payload_bytes") > 0,
            "{row:?}"
        );
        assert_eq!(row["residency"], if backend == "cuda" { "CudaResidentDecode" } else { "Host" });
    }
    assert_eq!(sandbox.list("."), ["rgb8-lossless.j2c"]);
}

#[test]
fn a_batch_prints_one_row_and_shares_its_launches() {
    let sandbox = Sandbox::with(&["rgb8-tile64"]);
    let tile = sandbox.read("rgb8-tile64.j2c");
    (0..64).for_each(|index| sandbox.write(format!("in/{index}.j2c"), &tile));
    for backend in backend_names() {
        let decode = |switch, rest| {
            profiled(&sandbox, switch, &format!("decode --backend {backend} {rest}"))
        };
        let rows = decode("1", "in");
        let [batch] = &rows[..] else { panic!("{rows:?}") };
        assert_eq!((&*batch["path"], &*batch["image_count"]), ("decode_batch", "64"));
        if backend == "cuda" {
            let launches =
                |row: &HashMap<String, String>| row["dispatch_count"].parse::<u32>().unwrap();
            assert!(launches(batch) <= 4 * launches(&decode("1", "rgb8-tile64.j2c")[0]));
        }
        let summaries = decode("summary", "in --batch 20");
        let [summary] = &summaries[..] else { panic!("{summaries:?}") };
        assert_eq!((&*summary["count"], &*summary["image_count_sum"]), ("4", "64"));
    }
}

#[test]
fn the_trace_switch_works_alone() {
    let sandbox = Sandbox::with(&["tiles"]);
    for backend in backend_names() {
        let mut command = sandbox.command(&format!("decode --backend {backend} tiles.j2c"));
        assert_eq!(Outcome::of(command.env("J2K_CUDA_TRACE", "trace.json")).succeeds().stderr, "");
        let trace: serde_json::Value = serde_json::from_slice(&sandbox.read("trace.json")).unwrap();
        let events = trace["traceEvents"].as_array().unwrap().iter();
        let stages = events.filter(|event| event["pid"] == 1 && event["ph"] == "X");
        let names: Vec<_> = stages.map(|event| event["name"].as_str().unwrap()).collect();
        assert_eq!(
            names.join(" "),
            "parse plan flatten h2d ht_cleanup ht_refine dequant idwt mct store"
        );
    }
}

#[test]
fn every_instruction_set_decodes_to_the_same_bytes() {
    let sandbox = Sandbox::with(&[]);
    for entry in std::fs::read_dir(crate::support::testdata_folder()).unwrap().map(Result::unwrap) {
        if entry.path().extension().is_some_and(|extension| extension == "j2c") {
            sandbox.write(entry.file_name(), &std::fs::read(entry.path()).unwrap());
        }
    }
    for level in ["plain", "avx2", "avx512"] {
        let arguments = format!("decode --backend cpu . -o {level} --format raw");
        Outcome::of(sandbox.command(&arguments).env("HTSCOPE_CPU", level)).succeeds();
        assert!(sandbox.list(level).len() > 100);
        for name in sandbox.list("plain") {
            let [plain, own] = ["plain", level].map(|out| sandbox.read(format!("{out}/{name}")));
            assert!(plain == own, "{name} with {level}");
        }
    }
}

#[test]
fn auto_starts_cuda_for_a_large_folder_but_not_for_a_small_file() {
    let sandbox = Sandbox::with(&["black-rgb8"]);
    let profiled = |arguments: &str| {
        let mut command = sandbox.command(arguments);
        Outcome::of(command.env("J2K_PROFILE_STAGES", "1").env("LD_DEBUG", "libs"))
            .succeeds()
            .stderr
    };
    let alone = profiled("decode black-rgb8.j2c");
    assert!(alone.contains(" route_reason=small ") && !alone.contains("libcuda"), "{alone}");

    // Only the first batch is large. It is too small by itself, but the folder's length counts.
    let format = htscope::PixelFormat::new(1024, 1024, 1, 8, false, htscope::Layout::Planar);
    let pixels = vec![0; 1 << 20];
    let mut encoder = htscope::Encoder::new(htscope::EncoderOptions::default()).unwrap();
    let file = encoder.encode(htscope::Pixels::new(format, &pixels).unwrap()).unwrap();
    let small = sandbox.read("black-rgb8.j2c");
    std::fs::create_dir(sandbox.path("many")).unwrap();
    for number in 0..260 {
        sandbox.write(format!("many/{number:03}.j2c"), if number < 2 { &file } else { &small });
    }
    let reason = if crate::support::has_cuda() { "large" } else { "no_gpu" };
    assert!(profiled("decode many --batch 2").contains(&format!(" route_reason={reason} ")));
    assert!(profiled("decode many/000.j2c many/001.j2c").contains(" route_reason=cuda_startup "));
}

#[test]
fn a_remedy_names_only_flags_that_its_subcommand_has() {
    let sandbox = Sandbox::with(&["black-rgb8"]);
    sandbox.run("decode black-rgb8.j2c -o black.png").succeeds();
    // The file fits this budget and its pixels do not, so it is the library that refuses.
    let budget = sandbox.read("black-rgb8.j2c").len();
    let for_decoding = "; raise --max-memory, or use --reduce or --region\n";
    for line in ["decode", "profile", "tune"] {
        sandbox
            .run(&format!("{line} black-rgb8.j2c --max-memory {budget}"))
            .fails_with(for_decoding);
    }
    let alone = "; raise --max-memory\n";
    sandbox
        .run(&format!("transcode black-rgb8.j2c -o out.jph --max-memory {budget}"))
        .fails_with(alone);
    // Here the picture can be read, and the encoder has no room to work.
    let budget = named("black-rgb8").original().iter().map(|it| it.samples.len()).sum::<usize>();
    for line in ["encode black.png -o out.jph", "profile --encode black.png"] {
        let outcome = sandbox.run(&format!("{line} --max-memory {budget}"));
        assert!(outcome.stderr.contains("the image needs"), "{outcome:?}");
        outcome.fails_with(alone);
    }
}
