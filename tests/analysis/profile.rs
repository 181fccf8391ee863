use serde_json::{Value, json};

use crate::support::command::{Outcome, Sandbox};
use crate::support::has_cuda;
use crate::{QUICK, lines, numbers, saved};

fn stage<'a>(profile: &'a Value, name: &str) -> &'a Value {
    let stages = profile["stages"].as_array().unwrap();
    stages.iter().find(|stage| stage["name"] == name).unwrap_or_else(|| panic!("no {name}"))
}

#[test]
fn the_host_stages_of_each_run_add_up_on_either_backend() {
    let sandbox = Sandbox::with(&["rgb8-tile64", "grey12"]);
    for backend in ["cpu"].into_iter().chain(has_cuda().then_some("cuda")) {
        let flags = format!("--backend {backend} --batch 1 --max-memory 64M --no-findings");
        let outcome = sandbox.run(&format!("profile . {QUICK} {flags} --json p.json")).succeeds();
        let profile = saved(&sandbox, "p.json");
        assert_eq!((&profile["work"]["calls"], &profile["work"]["images"]), (&json!(2), &json!(2)));
        let mut sums = vec![0; 3];
        for stage in profile["stages"].as_array().unwrap().iter().filter(|it| it["place"] == "host")
        {
            sums.iter_mut().zip(numbers(&stage["samples_ns"])).for_each(|(sum, it)| *sum += it);
        }
        assert_eq!(sums, numbers(&profile["wall_ns"]));
        let on_gpu = backend == "cuda";
        assert_eq!(stage(&profile, "ht_cleanup")["place"] == "device", on_gpu);
        assert_eq!(profile["ceilings"]["gpu"].is_object(), on_gpu);
        assert_eq!(outcome.stdout.contains("ht_decode_"), on_gpu, "{outcome:?}");
    }
}

#[test]
fn a_block_decoder_has_a_throughput_only_if_all_bytes_were_its_own() {
    let sandbox = Sandbox::with(&["part1-rgb8", "grey12"]);
    let bytes_of = |inputs: &str, name| {
        let flags = format!("{QUICK} --backend cpu --no-findings --json p.json");
        sandbox.run(&format!("profile {inputs} {flags}")).succeeds();
        stage(&saved(&sandbox, "p.json"), name)["bytes"].as_u64().unwrap()
    };
    for (file, name) in [("part1-rgb8.j2c", "classic"), ("grey12.j2c", "ht_cleanup")] {
        assert!(bytes_of(file, name) > 0, "{name}");
        assert_eq!(bytes_of("part1-rgb8.j2c grey12.j2c", name), 0, "{name}");
    }
}

#[test]
fn an_encode_is_profiled_with_its_own_flags() {
    let sandbox = Sandbox::with(&["grey12"]);
    sandbox.run("decode grey12.j2c -o grey.pgm").succeeds();
    let flags = "--backend cpu --block 8x8 --qstep 0.01 --plt --batch 2";
    sandbox.run(&format!("profile --encode grey.pgm {QUICK} {flags} --json p.json")).succeeds();
    let profile = saved(&sandbox, "p.json");
    let (input, trial) = (&profile["inputs"][0], &profile["trials"][0]);
    assert_eq!((&input["reversible"], &input["layout"]["plt"]), (&json!(false), &json!(true)));
    assert_eq!((&profile["work"]["images"], &input["layout"]["tlm"]), (&json!(2), &json!(false)));
    assert!(stage(&profile, "ht_encode")["bytes"].as_u64() > Some(0));
    assert_eq!((&trial["cause"], &trial["timing"]["runs"]), (&json!("tiny_blocks"), &json!(3)));
}

#[test]
fn a_remedy_is_tried_on_a_really_transcoded_file() {
    let sandbox = Sandbox::with(&["part1-rgb8"]);
    sandbox.run(&format!("profile part1-rgb8.j2c {QUICK} --json p.json")).succeeds();
    let profile = saved(&sandbox, "p.json");
    let trial = &profile["trials"][0];
    assert_eq!((&trial["cause"], &trial["error"]), (&json!("classic_blocks"), &Value::Null));
    assert_ne!(trial["timing"]["file_bytes"], profile["inputs"][0]["coded_bytes"]);
}

#[test]
fn the_heat_map_puts_the_bytes_where_the_detail_is() {
    let sandbox = Sandbox::with(&[]);
    let mut picture = b"P5 256 256 255\n".to_vec();
    let is_top_right = |at: u32| at / 256 < 64 && at % 256 >= 192;
    let noise = |at: u32| (at.wrapping_mul(at).wrapping_mul(0x9E37_79B9) >> 24) as u8;
    picture.extend((0..256 * 256).map(|at| if is_top_right(at) { noise(at) } else { 128 }));
    sandbox.write("corner.pgm", &picture);
    sandbox
        .run("encode corner.pgm -o corner.j2c --block 16x16 --tile 128x128 --levels 2")
        .succeeds();
    sandbox.run(&format!("profile corner.j2c {QUICK} --no-findings --json p.json")).succeeds();
    let costs = &saved(&sandbox, "p.json")["block_costs"];
    assert_eq!(costs["resolutions"].as_array().unwrap().len(), 3);
    let finest = numbers(&costs["resolutions"][2]);
    let corner: u64 = finest.chunks(32).take(8).flat_map(|row| &row[24..]).sum();
    assert!(corner > 3000 && corner * 10 > finest.iter().sum::<u64>() * 8, "{finest:?}");
    // A finest block stands for 32x32 pixels. Empty blocks take a small fraction of the time.
    let times = &saved(&sandbox, "p.json")["block_times"];
    let cells = numbers(&times["cells_ns"]);
    let hottest = (0..cells.len()).max_by_key(|&cell| cells[cell]).unwrap();
    assert!(times["columns"] == 8 && hottest / 8 < 2 && hottest % 8 >= 6, "{times}");
}

#[test]
fn a_small_image_keeps_all_its_bytes_and_gets_no_heat_map() {
    let sandbox = Sandbox::with(&[]);
    let samples = (0..400u32).map(|at| (at * at / 7) as u8);
    sandbox.write("small.pgm", &Vec::from_iter(b"P5 20 20 255\n".iter().copied().chain(samples)));
    sandbox.run("encode small.pgm -o small.j2c").succeeds();
    sandbox.run(&format!("profile small.j2c {QUICK} --json p.json")).succeeds();
    let profile = saved(&sandbox, "p.json");
    let maps = profile["block_costs"]["resolutions"].as_array().unwrap();
    assert_eq!(profile["work"]["coded_bytes"], maps.iter().flat_map(numbers).sum::<u64>());
    assert_eq!(profile["block_times"], Value::Null);
}

#[test]
fn bad_input_is_named_and_nothing_is_written() {
    let sandbox = Sandbox::with(&["grey12"]);
    let whole = sandbox.read("grey12.j2c");
    sandbox.write("cut.j2c", &whole[..whole.len() / 2]);
    sandbox.run("profile cut.j2c --json p.json").fails_with("cut.j2c: the file is cut");
    sandbox.run("tune absent.j2c --json p.json").fails_with("absent.j2c: cannot read");
    sandbox.run("profile grey12.j2c --html absent/p.html").fails_with("no such folder");
    sandbox.run("profile grey12.j2c --batch 99999999").fails_with("lower --batch");
    let wrong = "--runs 0|--block 8x8|--bpp 1|--encode --reduce 1|--json a --html a|--transcode --bpp 1|\
        --transcode --encode|-o a.jph|-o a/ --format jph|-o a.png --html a.png|-o a.png --pixels device";
    for flags in wrong.split('|') {
        assert_eq!(sandbox.run(&format!("profile grey12.j2c {flags}")).status, Some(2), "{flags}");
    }
    let outcome = sandbox.run(&format!("profile grey12.j2c {QUICK} --json grey12.j2c"));
    assert!(outcome.status == Some(1) && outcome.stderr.contains("is an input"), "{outcome:?}");
    assert_eq!((sandbox.list(".").len(), sandbox.read("grey12.j2c")), (2, whole));
}

#[test]
fn bad_files_are_left_out_and_the_others_are_profiled() {
    let sandbox = Sandbox::with(&["grey12", "rgb8-tile64"]);
    let whole = sandbox.read("grey12.j2c");
    sandbox.write("cut.j2c", &whole[..whole.len() / 2]);
    sandbox.write("text.j2c", b"no image");
    for flags in ["", "--transcode"] {
        let outcome = sandbox.run(&format!("profile . absent.j2c {QUICK} {flags} --json p.json"));
        assert_eq!(
            (outcome.status, outcome.stderr.matches("error: ").count()),
            (Some(1), 3),
            "{outcome:?}"
        );
        let profile = saved(&sandbox, "p.json");
        let count = |list: &str| profile[list].as_array().unwrap().len();
        assert_eq!(["inputs", "file_costs", "failed_files"].map(count), [2, 2, 3]);
        assert!(
            outcome.stdout.contains("Costliest files") && outcome.stdout.contains("./text.j2c")
        );
    }
}

#[test]
fn the_calls_are_batched_and_routed_as_those_of_the_command() {
    let sandbox = Sandbox::with(&["rgb8-tile64"]);
    for number in 0..9 {
        sandbox.write(format!("in/{number}.j2c"), &sandbox.read("rgb8-tile64.j2c"));
    }
    sandbox.run("decode in -o pictures --format pam").succeeds();
    let calls = |line: String| {
        let outcome = Outcome::of(sandbox.command(&line).env("J2K_PROFILE_STAGES", "1")).succeeds();
        let rows = lines(&outcome.stderr, "j2k_profile").into_iter();
        let keys = ["op", "path", "image_count", "route_reason", "label"];
        Vec::from_iter(rows.map(|row| keys.map(|key| row.get(key).map(|it| it.to_string()))))
    };
    // The budget makes room for four of these files with their pixels, and no more.
    let with_pixels = |file| sandbox.read(file).len() + sandbox.read("pictures/0.pam").len();
    let cases = [
        ("decode", "", "in/0.j2c".to_owned(), 1),
        ("decode", "", "in --batch 2".to_owned(), 5),
        ("decode", "", format!("in --max-memory {}", 19 * with_pixels("in/0.j2c")), 3),
        ("encode -o out/", "--encode", "pictures --batch 4".to_owned(), 3),
        ("transcode -o out/", "--transcode", "in --batch 4".to_owned(), 3),
    ];
    for (command, operation, flags, count) in cases {
        let own = calls(format!("{command} {flags}"));
        let profiled = calls(format!("profile {operation} {flags} {QUICK} --no-findings"));
        assert_eq!((own.len(), &own[..]), (count, &profiled[..count]), "{command} {flags}");
    }
}

#[test]
fn with_an_output_the_command_itself_is_timed_and_leaves_only_that() {
    let sandbox = Sandbox::with(&["rgb8-tile64", "part1-rgb8"]);
    sandbox.run("decode rgb8-tile64.j2c -o picture.png").succeeds();
    let cases = [
        ("decode", "", "rgb8-tile64.j2c --reduce 1", "png"),
        ("encode", "--encode", "picture.png --quality 80 --block 32x32", "jph"),
        ("transcode", "--transcode", "part1-rgb8.j2c --block 32x32 --plt", "j2c"),
    ];
    for (command, operation, flags, ending) in cases {
        sandbox.write("out/p.json", b"");
        sandbox.run(&format!("{command} {flags} -o expected.{ending}")).succeeds();
        let outputs = format!("-o out/made.{ending} --json out/p.json");
        let outcome =
            sandbox.run(&format!("profile {operation} {flags} {QUICK} {outputs}")).succeeds();
        let made = sandbox.read(format!("out/made.{ending}"));
        assert_eq!(
            (&made, sandbox.list("out").len()),
            (&sandbox.read(format!("expected.{ending}")), 2)
        );
        let job = &saved(&sandbox, "out/p.json")["job"];
        assert_eq!(
            (numbers(&job["wall_ns"]).len(), &job["line"]["bytes_written"]),
            (3, &json!(made.len()))
        );
        assert!(outcome.stdout.lines().nth(1).unwrap().starts_with("The job takes"), "{outcome:?}");
        std::fs::remove_dir_all(sandbox.path("out")).unwrap();
    }
}

/// The attempts and the skipped changes of a tuning whose command must run.
fn tune(sandbox: &Sandbox, flags: &str) -> (Vec<String>, Vec<String>) {
    let outcome = sandbox.run(&format!("tune {flags} --time-limit 0.001 --json t.json")).succeeds();
    let tuning = saved(sandbox, "t.json");
    let command = tuning["command"].as_str().unwrap();
    assert!(outcome.stdout.contains(command) && outcome.stdout.contains("← best"));
    for step in command.split(" && ") {
        sandbox.run(step.strip_prefix("htscope ").unwrap()).succeeds();
    }
    let attempts = tuning["attempts"].as_array().unwrap().iter();
    let timed = attempts.filter(|it| it["timing"]["file_bytes"].as_u64() > Some(0));
    let skipped = tuning["skipped"].as_array().unwrap().iter();
    (
        timed.map(|it| it["change"].to_string()).collect(),
        skipped.map(|it| format!("{} {}", it["change"], it["reason"])).collect(),
    )
}

#[test]
fn tune_measures_every_kind_of_change_that_could_win() {
    let sandbox = Sandbox::with(&["part1-rgb8"]);
    let has = |list: &[String], words: &str| list.iter().any(|it| it.contains(words));
    let (timed, skipped) =
        tune(&sandbox, "part1-rgb8.j2c --backend cpu --threads 3 --total-time 600");
    assert!(["HT blocks", "--block", "--threads"].iter().all(|it| has(&timed, it)), "{timed:?}");
    assert!(["--batch 4", "--plt"].iter().all(|it| has(&skipped, it)), "{skipped:?}");

    let samples = (0..300 * 40u32).map(|at| (at * at / 7) as u8);
    let picture = Vec::from_iter(b"P5 300 40 255\n".iter().copied().chain(samples));
    (0..5).for_each(|number| sandbox.write(format!("in/{number}.pgm"), &picture));
    sandbox.run("encode in -o coded --tile 16x16").succeeds();
    for flags in ["in --encode", "coded --region 0,0,8,8"] {
        let (timed, _) = tune(&sandbox, &format!("{flags} --total-time 600"));
        assert!(
            ["--block 32", "--tile 256", "--batch 4"].iter().all(|it| has(&timed, it)),
            "{timed:?}"
        );
    }
    let (timed, skipped) = tune(&sandbox, "in --encode --quality 50");
    assert!(!has(&timed, "--tile") && has(&skipped, "lossy"), "{timed:?} {skipped:?}");
    let (timed, skipped) = tune(&sandbox, "in --encode --total-time 0.001");
    assert!(timed.len() == 1 && has(&skipped, "out of time"), "{timed:?} {skipped:?}");
}
