use serde_json::{Value, json};

use crate::support::command::Sandbox;
use crate::support::testdata_folder;
use crate::{numbers, saved};

const GATE: &str = "compare old.json new.json --fail-above 10";

/// Holds a profile of the format's first version as `old.json`.
fn with_sample() -> (Sandbox, Value) {
    let sample = std::fs::read(testdata_folder().join("profiles/version-1.json")).unwrap();
    let sandbox = Sandbox::with(&[]);
    sandbox.write("old.json", &sample);
    (sandbox, serde_json::from_slice(&sample).unwrap())
}

fn write_new(sandbox: &Sandbox, profile: &Value) {
    sandbox.write("new.json", profile.to_string().as_bytes());
}

#[test]
fn a_resaved_profile_is_the_same_profile() {
    let (sandbox, sample) = with_sample();
    // This also sorts the keys.
    let text = serde_json::to_string_pretty(&sample).unwrap().replace('\n', "\r\n");
    for text in [format!("\u{FEFF}{text}"), text] {
        let wide = |bytes: fn(u16) -> [u8; 2]| text.encode_utf16().flat_map(bytes).collect();
        for bytes in [text.as_bytes().to_vec(), wide(u16::to_le_bytes), wide(u16::to_be_bytes)] {
            sandbox.write("new.json", &bytes);
            let outcome = sandbox.run(GATE).succeeds();
            assert!(outcome.stdout.contains("No regression") && !outcome.stderr.contains("differ"));
        }
    }
}

#[test]
fn a_slower_stage_fails_the_gate_by_name() {
    let (sandbox, mut profile) = with_sample();
    let mut stages = profile["stages"].as_array_mut().unwrap().iter_mut();
    let samples = &mut stages.find(|it| it["name"] == "ht_cleanup").unwrap()["samples_ns"];
    let old = numbers(samples);
    *samples = old.iter().map(|nanos| nanos + nanos / 4).collect();
    let walls = numbers(&profile["wall_ns"]).into_iter().zip(old);
    profile["wall_ns"] = walls.map(|(wall, stage)| wall + stage / 4).collect();
    write_new(&sandbox, &profile);
    let outcome = sandbox.run(GATE);
    assert_eq!(outcome.status, Some(4), "{outcome:?}");
    assert!(outcome.stdout.contains("most of all in ht_cleanup (GPU): +25.0%"), "{outcome:?}");
    sandbox.run("compare old.json new.json").succeeds();
    sandbox.run("compare old.json new.json --fail-above 30").succeeds();
    sandbox.run("compare new.json old.json --fail-above 10").succeeds();
}

#[test]
fn neither_bursts_of_other_work_nor_one_lucky_run_decide() {
    let (sandbox, sample) = with_sample();
    let status = |old: fn(u64) -> u64, new: fn(u64) -> u64| {
        for (name, nanos) in [("old.json", old), ("new.json", new)] {
            let mut profile = sample.clone();
            profile["wall_ns"] = (0..200).map(nanos).collect();
            (profile["stages"], profile["kernels"]) = (json!([]), json!([]));
            sandbox.write(name, profile.to_string().as_bytes());
        }
        sandbox.run(GATE).status
    };
    let steady = |run| 10_000 + run % 7 * 10;
    let bursts = |run| if run % 4 == 0 { 10_000 + run } else { 15_000 };
    let lucky = |run| if run == 50 { 8_000 } else { 10_000 + run % 7 * 10 };
    let slower = |run| 12_500 + run % 7 * 10;
    let slower_but_lucky = |run| if run == 50 { 10_000 } else { 12_500 + run % 7 * 10 };
    assert_eq!([status(steady, bursts), status(lucky, steady)], [Some(0); 2]);
    assert_eq!([status(bursts, slower), status(steady, slower_but_lucky)], [Some(4); 2]);
}

#[test]
fn what_noise_could_explain_is_inconclusive() {
    let (sandbox, mut sample) = with_sample();
    (sample["stages"], sample["kernels"], sample["work"]["on_gpu"]) =
        (json!([]), json!([]), json!(false));
    let write = |name, nanos: fn(u64) -> u64, [running, waiting]: [u64; 2]| {
        let mut profile = sample.clone();
        profile["wall_ns"] = (0..200).map(nanos).collect();
        profile["crowding"] =
            json!({ "running_ns": running, "waiting_ns": waiting, "threads": 1, "cores": 1 });
        sandbox.write(name, profile.to_string().as_bytes());
    };
    write("old.json", |run| 10_000 + run % 7, [2000, 0]);
    let verdict = |nanos, crowding| {
        write("new.json", nanos, crowding);
        let outcome = sandbox.run(&format!("{GATE} --json c.json"));
        let result = saved(&sandbox, "c.json")["verdict"]["result"].as_str().unwrap().to_owned();
        assert_eq!(outcome.stdout.contains("inconclusive"), result == "inconclusive");
        (result, outcome.status.unwrap())
    };
    let (slower, drifting) = (|run| 13_000 + run % 7, |run| 10_000 + 40 * run);
    assert_eq!(verdict(|run| 10_010 + run % 7, [2000, 0]), ("pass".into(), 0));
    assert_eq!(verdict(drifting, [2000, 0]), ("inconclusive".into(), 0));
    assert_eq!(verdict(slower, [2000, 600]), ("inconclusive".into(), 0));
    assert_eq!(verdict(slower, [2600, 600]), ("regression".into(), 4));
    assert_eq!(
        saved(&sandbox, "c.json")["whole"]["new_ns"].as_f64().map(|it| it as u64 / 100),
        Some(130)
    );
}

#[test]
fn other_machines_inputs_and_settings_are_warned_of() {
    let (sandbox, sample) = with_sample();
    let places = [
        ("/machine/cores", "machines differ"),
        ("/inputs/0/width", "inputs differ"),
        ("/settings/threads", "settings differ"),
    ];
    for (place, words) in places {
        let mut profile = sample.clone();
        *profile.pointer_mut(place).unwrap() = json!(3);
        write_new(&sandbox, &profile);
        assert!(sandbox.run(GATE).succeeds().stderr.contains(words), "{place}");
    }
}

#[test]
fn anything_else_is_refused_with_its_fault() {
    let (sandbox, sample) = with_sample();
    let texts: [(&[u8], _); 4] = [
        (b"", "not JSON"),
        (b"\xFF\x4F\xFF\x51", "not UTF-8"),
        (b"[1, 2]", "not a profile"),
        (br#"{"traceEvents": []}"#, "a Chrome trace"),
    ];
    for (text, words) in texts {
        sandbox.write("new.json", text);
        sandbox.run(GATE).fails_with(words);
    }
    let faults = [
        ("/version", json!(2), "update htscope"),
        ("/wall_ns", json!([]), "\"wall_ns\" is empty"),
        ("/machine", json!({}), "missing field `system`"),
        ("/stages/0/samples_ns", json!([1]), "has 1 samples for"),
    ];
    for (place, value, words) in faults {
        let mut profile = sample.clone();
        *profile.pointer_mut(place).unwrap() = value;
        write_new(&sandbox, &profile);
        sandbox.run(GATE).fails_with(words);
    }
}
