use serde_json::{Value, json};

use crate::support::command::Sandbox;
use crate::support::has_cuda;
use crate::{QUICK, numbers, saved};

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
}

#[test]
fn bad_input_is_named_and_nothing_is_written() {
    let sandbox = Sandbox::with(&["grey12"]);
    let whole = sandbox.read("grey12.j2c");
    sandbox.write("cut.j2c", &whole[..whole.len() / 2]);
    sandbox.run("profile grey12.j2c cut.j2c --json p.json").fails_with("cut.j2c: the file is cut");
    sandbox.run("tune absent.j2c --json p.json").fails_with("absent.j2c: cannot read");
    sandbox.run("profile grey12.j2c --html absent/p.html").fails_with("no such folder");
    sandbox.run("profile grey12.j2c --batch 99999999").fails_with("lower --batch");
    for flags in ["--runs 0", "--block 8x8", "--bpp 1", "--encode --reduce 1", "--json a --html a"]
    {
        assert_eq!(sandbox.run(&format!("profile grey12.j2c {flags}")).status, Some(2), "{flags}");
    }
    let outcome = sandbox.run(&format!("profile grey12.j2c {QUICK} --json grey12.j2c"));
    assert!(outcome.status == Some(1) && outcome.stderr.contains("is an input"), "{outcome:?}");
    assert_eq!((sandbox.list(".").len(), sandbox.read("grey12.j2c")), (2, whole));
}

#[test]
fn tune_measures_every_kind_of_change_and_its_command_runs() {
    let sandbox = Sandbox::with(&["part1-rgb8"]);
    let outcome = sandbox.run("tune part1-rgb8.j2c --time-limit 0.001 --json t.json").succeeds();
    let tuning = saved(&sandbox, "t.json");
    for change in ["HT blocks", "--block", "--tile", "--threads 1", "--batch 4"] {
        let mut attempts = tuning["attempts"].as_array().unwrap().iter();
        let attempt = attempts.find(|it| it["change"].as_str().unwrap().contains(change)).unwrap();
        assert!(attempt["timing"]["file_bytes"].as_u64() > Some(0), "{attempt}");
    }
    let command = tuning["command"].as_str().unwrap();
    assert!(outcome.stdout.contains(command) && outcome.stdout.contains("← best"));
    for step in command.split(" && ") {
        sandbox.run(step.strip_prefix("htscope ").unwrap()).succeeds();
    }
}
