use std::io::Write;

use serde_json::{Value, json};

use crate::support::command::{Outcome, Sandbox};
use crate::support::testdata_folder;
use crate::{causes, saved};

/// A call on the CPU, of which all but 10 µs are the HT cleanup. Later keys replace earlier ones.
fn row(thread: u64, start_us: u64, wall_us: u64, keys: &str) -> String {
    let (seconds, micros, cleanup) = (start_us / 1_000_000, start_us % 1_000_000, wall_us - 10);
    let own = format!(
        "ht_cleanup_us={cleanup} total_us={cleanup} block_count=70 wall_total_us={wall_us} \
         image_count=1 other_us=10 label=in/{start_us}.j2c started=2026-03-01T10:00:{seconds:02}.{micros:06}Z \
         thread=7/{thread} pixel_count=65536 cpu_us={wall_us} page_faults=0"
    );
    let is_replaced = |pair: &&str| keys.contains(&pair[..=pair.find('=').unwrap()]);
    let pairs = own.split(' ').filter(|pair| !is_replaced(pair)).chain(keys.split_whitespace());
    format!("j2k_profile codec=j2k op=cpu_htj2k path=decode {}\n", Vec::from_iter(pairs).join(" "))
}

/// 500 calls of a millisecond, one after another.
fn calls(each: impl Fn(u64) -> String) -> String {
    (0..500).map(each).collect()
}

fn report(log: impl AsRef<[u8]>) -> (Value, Outcome) {
    let sandbox = Sandbox::with(&[]);
    sandbox.write("a.log", log.as_ref());
    let outcome = sandbox.run("report a.log --json r.json --html r.html").succeeds();
    (saved(&sandbox, "r.json"), outcome)
}

#[test]
fn each_cause_that_a_log_can_show_comes_first() {
    let job = |times: &str| {
        let line = format!("j2k_profile_job codec=j2k path=decode wall_total_us=5000000 {times}");
        calls(|it| row(1, 1000 * it, 1000, "")) + &line + " codec_us=500000 other_us=0 cpu_us=1\n"
    };
    let cases = [
        ("slow_file", calls(|it| row(1, 1000 * it, if it == 499 { 30_000 } else { 1000 }, ""))),
        ("caller", calls(|it| row(it % 4, 2500 * it, 1000, ""))),
        ("queueing", calls(|it| row(it % 4, 3000 + 1000 * it, 1000, "queue_us=3000"))),
        ("crowded_cpu", calls(|it| row(1, 1000 * it, 1000, "cpu_us=250"))),
        ("page_faults", calls(|it| row(1, 1000 * it, 1000, "page_faults=500"))),
        ("small_calls", calls(|it| row(1, 1000 * it, 1000, "pixel_count=1024"))),
        ("slow_output", job("write_us=4500000")),
        ("slow_input", job("read_us=4500000")),
    ];
    for (cause, log) in cases {
        let (report, outcome) = report(log);
        assert_eq!(causes(&report["suspects"]), [cause]);
        assert!(
            outcome
                .stdout
                .contains("Unmeasured. This command would confirm it:\n   $ htscope profile in")
        );
        assert_eq!(
            outcome.stdout.contains("The codec waited for its caller, which spent 90%"),
            cause == "caller"
        );
        assert_eq!(
            outcome.stdout.contains("$ htscope profile in/499000.j2c\n"),
            cause == "slow_file"
        );
    }
    assert_eq!(report(calls(|it| row(1, 1000 * it, 1000, ""))).0["suspects"], json!([]));
}

#[test]
fn percentiles_are_given_over_time_and_the_slowest_calls_are_named() {
    let (report, _) =
        report(calls(|it| row(1, 16_000 * it, if it < 250 { 100 } else { 200 + it % 50 }, "")));
    let periods = report["groups"][0]["periods"].as_array().unwrap();
    assert_eq!(periods.iter().map(|it| it["count"].as_u64().unwrap()).sum::<u64>(), 500);
    assert_eq!(
        (&periods[0]["from"], &periods[0]["p99"]),
        (&json!("2026-03-01T10:00:00.000Z"), &json!(100))
    );
    assert_eq!((periods.len(), &periods[7]["longest"]), (8, &json!(249)));
    assert_eq!(
        (&report["slowest"][0]["label"], &report["slowest"][0]["wall_us"]),
        (&json!("in/4784000.j2c"), &json!(249))
    );
}

#[test]
fn a_log_gives_the_same_report_however_it_was_saved() {
    // Long enough for rows to lie across the pieces in which it is read.
    let failure = "j2k_profile_failure codec=j2k op=cpu_htj2k path=decode label=a%20b kind=Corrupt wall_total_us=5\n";
    let plain =
        String::from_iter((0..3000).map(|it| row(it % 3, 700 * it, 100 + it, ""))) + failure;
    let each =
        |change: fn(&str) -> String| String::from_iter(plain.lines().map(change)).into_bytes();
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    gzip.write_all(plain.as_bytes()).unwrap();
    let forms = [
        each(|it| format!("Mar  1 10:00:00 host app[7]: {it}\r\nabout j2k_profile rows\r\n")),
        each(|it| format!("[worker 1] \x1b[32m{it}\x1b[0m\r")),
        each(|it| format!("{}\n", json!({ "log": format!("{it}\n"), "stream": "stderr" }))),
        each(|it| format!("level=info msg=\"{it}\" total_us=1\n")),
        each(|it| format!("b'{it}'")),
        [b"\xFF\x00caf\xE9 ", &vec![b'x'; 1 << 20][..], plain.trim_end().as_bytes()].concat(),
        "\u{FEFF}".encode_utf16().chain(plain.encode_utf16()).flat_map(u16::to_le_bytes).collect(),
        gzip.finish().unwrap(),
    ];
    let expected = report(&plain).0;
    assert_eq!(expected["failures"], json!([{ "kind": "Corrupt", "count": 1, "labels": ["a b"] }]));
    for (number, form) in forms.into_iter().enumerate() {
        assert!(report(form).0 == expected, "form {number}");
    }
    let (report, outcome) = report(plain.clone() + &plain[..100]);
    assert!(report["groups"] == expected["groups"] && outcome.stderr.contains("left out 1 line"));
}

#[test]
fn the_rows_and_traces_of_j2k_cuda_are_read() {
    let keys =
        "parse_us=1 ht_cleanup_us=50 ht_refine_us=50 total_us=101 block_count=3 dispatch_count=2";
    let lines = ["plan", "decode"]
        .map(|it| format!("j2k_profile codec=j2k op=cuda_htj2k path={it} {keys}\n"));
    let (of_log, outcome) = report(lines.concat().repeat(40));
    let group = &of_log["groups"][0];
    assert_eq!((&group["count"], &group["keys"]["total_us"]["sum"]), (&json!(40), &json!(4040)));
    assert_eq!(
        (&of_log["groups"][1], &group["periods"][1]["from"]),
        (&Value::Null, &json!("call 11"))
    );
    assert!(outcome.stderr.contains("again as refinement") && outcome.stderr.contains("path=plan"));

    let events = [("parse", 1), ("ht_cleanup", 11), ("ht_refine", 6)].repeat(2).into_iter();
    let events = events.map(|(name, dur)| json!({ "name": name, "cat": "decode", "ph": "X", "pid": 1, "tid": 1, "ts": 0, "dur": dur }));
    let (of_trace, _) = report(json!({ "traceEvents": Vec::from_iter(events) }).to_string());
    let sums = ["ht_cleanup_us", "total_us"].map(|key| &of_trace["groups"][0]["keys"][key]["sum"]);
    assert_eq!(sums, [10, 24]);
}

#[test]
fn a_trace_gives_the_figures_of_its_rows_even_if_it_is_cut() {
    let sandbox = Sandbox::with(&["grey12", "part1-rgb8"]);
    let mut decode = sandbox.command("decode . --batch 1 -o out");
    let outcome =
        Outcome::of(decode.env("J2K_PROFILE_STAGES", "1").env("J2K_CUDA_TRACE", "t.json"));
    sandbox.write("rows.log", outcome.succeeds().stderr.as_bytes());
    let trace = sandbox.read("t.json");
    sandbox.write("cut.json", &trace[..trace.len() - 20]);
    let [of_rows, of_trace, of_cut] = ["rows.log", "t.json", "cut.json"].map(|name| {
        let outcome = sandbox.run(&format!("report {name} --json r.json")).succeeds();
        assert_eq!(outcome.stderr.contains("only its start was read"), name == "cut.json");
        saved(&sandbox, "r.json")
    });
    for place in ["/groups/0/keys", "/jobs/0/keys", "/clock", "/slowest/0/label"] {
        assert!(
            of_rows.pointer(place).is_some() && of_rows.pointer(place) == of_trace.pointer(place),
            "{place}"
        );
    }
    assert_eq!(of_cut["groups"], of_trace["groups"]);
    let resaved =
        String::from_utf8(trace).unwrap().replace("\"image_count\":1,", "\"image_count\":1.0,");
    assert!(resaved.contains(":1.0,") && report(&resaved).0["groups"] == of_trace["groups"]);
    assert!(report(resaved.replace("Z\"", "+05:30\"")).1.stderr.contains("not placed in time"));
    assert!(of_trace["timeline"].as_array().unwrap().iter().any(|it| it["name"] == "write"));
}

#[test]
fn a_profile_of_the_first_version_opens_whole() {
    fn is_within(part: &Value, whole: &Value) -> bool {
        match part {
            Value::Object(fields) => fields.iter().all(|(key, it)| is_within(it, &whole[key])),
            Value::Array(items) => {
                items.iter().enumerate().all(|(at, it)| is_within(it, &whole[at]))
            }
            Value::Number(number) => {
                (number.as_f64().unwrap() / whole.as_f64().unwrap() - 1.0).abs() < 1e-12
                    || part == whole
            }
            _ => part == whole,
        }
    }
    let file = std::fs::read(testdata_folder().join("profiles/version-1.json")).unwrap();
    let (opened, outcome) = report(&file);
    assert!(is_within(&serde_json::from_slice(&file).unwrap(), &opened));
    assert!(outcome.stdout.contains("ht_cleanup") && outcome.stdout.contains("Kernels"));

    let sandbox = Sandbox::with(&[]);
    sandbox.write("p.json", &file);
    sandbox.write("a.log", row(1, 0, 100, "").as_bytes());
    sandbox.run("report p.json a.log --json r.json").succeeds();
    let runs = opened["wall_ns"].as_array().unwrap().len();
    assert_eq!([0, 1].map(|it| saved(&sandbox, "r.json")["groups"][it]["count"].take()), [runs, 1]);
}

#[test]
fn other_files_are_refused_and_absurd_figures_do_no_harm() {
    let sandbox = Sandbox::with(&["grey12"]);
    sandbox.run("report grey12.j2c --json r.json").fails_with("J2K_PROFILE_STAGES=1");
    sandbox.run("report absent.log").fails_with("absent.log: cannot read");
    sandbox.run("report . --html r.html").fails_with("name a file");
    sandbox.run("report grey12.j2c --json grey12.j2c").fails_with("is an input");
    assert_eq!(sandbox.list("."), ["grey12.j2c"]);

    let most = u64::MAX;
    let huge = format!(
        "queue_us={most} pixel_count={most} image_count={most} started=9999-12-31T23:59:59Z"
    );
    let kinds = (0..100)
        .map(|it| format!("j2k_profile codec=j2k op={it} path=p total_us=0 k{it}_us={most}\n"));
    let rows = [row(1, 0, most, &huge), row(1, 0, most, "started=1970-01-01T00:00:00Z")];
    let (report, outcome) = report(rows.concat().repeat(20) + &String::from_iter(kinds));
    assert_eq!(report["groups"][0]["keys"]["wall_total_us"]["sum"], most);
    assert!(outcome.stderr.contains("left out 69 lines"), "{outcome:?}");
}
