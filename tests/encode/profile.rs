//! Rows, summaries and traces of the real command: of encoding, and of decoding refined files.

use serde_json::Value;

use crate::backend_names;
use crate::support::cases::refined_cases;
use crate::support::command::{Outcome, Sandbox};

const STAGES: [&str; 6] = ["deinterleave", "mct", "dwt", "quantize", "ht_encode", "packetize"];

#[derive(Debug)]
struct Row(Vec<(String, String)>);

impl Row {
    fn text(&self, key: &str) -> &str {
        &self.0.iter().find(|field| field.0 == key).unwrap_or_else(|| panic!("{key}: {self:?}")).1
    }

    fn number(&self, key: &str) -> u64 {
        self.text(key).parse().unwrap()
    }
}

/// The one profile line before the job's, and the stage track as names, starts and durations.
fn profiled(sandbox: &Sandbox, switch: &str, arguments: &str) -> (Row, Vec<(String, u64, u64)>) {
    let mut command = sandbox.command(arguments);
    command.env("J2K_PROFILE_STAGES", switch).env("J2K_CUDA_TRACE", "trace.json");
    let stderr = Outcome::of(&mut command).succeeds().stderr;
    let [line, job] = stderr.lines().collect::<Vec<_>>()[..] else { panic!("{stderr}") };
    assert!(line.starts_with("j2k_profile") && job.starts_with("j2k_profile_job "), "{stderr}");
    let fields = line.split_whitespace().skip(1).map(|field| field.split_once('=').unwrap());
    let row = Row(fields.map(|(key, value)| (key.to_owned(), value.to_owned())).collect());

    let trace: Value = serde_json::from_slice(&sandbox.read("trace.json")).unwrap();
    let events = trace["traceEvents"].as_array().unwrap().iter().filter(|it| it["ph"] == "X");
    let (track, timeline): (Vec<_>, Vec<_>) = events.partition(|event| event["pid"] == 1);
    assert!(!timeline.is_empty() && track.iter().all(|event| event["cat"] == row.text("path")));
    let stage = |event: &Value| {
        let name = event["name"].as_str().unwrap().to_owned();
        (name, event["ts"].as_u64().unwrap(), event["dur"].as_u64().unwrap())
    };
    (row, track.into_iter().map(stage).collect())
}

#[test]
fn one_file_prints_one_row_that_adds_up_and_matches_its_trace() {
    let sandbox = Sandbox::with(&["rgb8-lossless"]);
    sandbox.run("decode rgb8-lossless.j2c -o in.png").succeeds();
    for backend in backend_names() {
        for loss in ["", "--qstep 0.02", "--bpp 1"] {
            let arguments = format!("encode --backend {backend} in.png -o out.j2c {loss}");
            let (row, track) = profiled(&sandbox, "1", &arguments);
            let keys: Vec<_> = row.0.iter().map(|field| &*field.0).take(15).collect();
            assert_eq!(
                keys.join(" "),
                "codec op path deinterleave_us mct_us dwt_us quantize_us ht_encode_us packetize_us \
                 total_us input_bytes codestream_bytes block_count dispatch_count backend"
            );
            assert_eq!(
                (row.text("op"), row.text("path")),
                (&*format!("{backend}_htj2k_encode"), "encode")
            );
            assert_eq!(row.text("backend").to_lowercase(), backend);
            assert_eq!(
                ["input_bytes", "codestream_bytes", "image_count"].map(|key| row.number(key)),
                [256 * 256 * 3, sandbox.read("out.j2c").len() as u64, 1]
            );
            assert!(row.number("block_count") >= 75 && row.number("dispatch_count") > 0, "{row:?}");

            let mut clock = 0;
            assert_eq!(track.len(), STAGES.len());
            for (stage, event) in STAGES.into_iter().zip(track) {
                let time = row.number(&format!("{stage}_us"));
                assert_eq!(event, (stage.to_owned(), clock, time));
                let is_fused = row.text("fused").split(',').any(|name| name == stage);
                let is_idle = stage == "quantize" && loss.is_empty();
                assert!(time > 0 || is_fused || is_idle, "{stage}: {row:?}");
                clock += time;
            }
            assert_eq!(row.number("stage_sum_us"), clock);
            if backend == "cpu" {
                let outside = ["alloc_us", "staging_us", "submit_us", "wait_us", "other_us"];
                let outside: u64 = outside.map(|key| row.number(key)).iter().sum();
                assert_eq!(clock + outside, row.number("total_us"));
            }
        }
    }
}

#[test]
fn a_batch_prints_one_row_and_shares_its_launches() {
    let sandbox = Sandbox::with(&["rgb8-tile64"]);
    sandbox.run("decode rgb8-tile64.j2c -o tile.ppm").succeeds();
    (0..32).for_each(|index| sandbox.write(format!("in/{index}.ppm"), &sandbox.read("tile.ppm")));
    for backend in backend_names() {
        let encode = |switch, rest| {
            profiled(&sandbox, switch, &format!("encode --backend {backend} {rest}"))
        };
        let (batch, single) = (encode("1", "in -o out").0, encode("1", "tile.ppm -o tile.jph").0);
        assert_eq!((batch.text("path"), batch.number("image_count")), ("encode_batch", 32));
        assert_eq!(batch.number("block_count"), 32 * single.number("block_count"));
        assert!(
            backend == "cpu"
                || batch.number("dispatch_count") <= 4 * single.number("dispatch_count")
        );
        let (summary, track) = encode("summary", "in -o out --batch 10");
        assert_eq!((summary.number("count"), summary.number("image_count_sum")), (4, 32));
        assert_eq!(track.len(), 4 * STAGES.len());
    }
}

#[test]
fn refinement_is_timed_and_lies_inside_cleanup_in_the_trace() {
    let case = &refined_cases()[0];
    let sandbox = Sandbox::with(&[&case.name]);
    for backend in backend_names() {
        let (row, track) =
            profiled(&sandbox, "1", &format!("decode --backend {backend} {}", case.file_name()));
        let (cleanup, refine) = (row.number("ht_cleanup_us"), row.number("ht_refine_us"));
        assert!(cleanup > 0 && refine > 0, "{row:?}");
        let start = track[3].1 + track[3].2;
        assert_eq!(track[4], ("ht_cleanup".to_owned(), start, cleanup + refine));
        assert_eq!(track[5], ("ht_refine".to_owned(), start, refine));
        assert_eq!((&*track[6].0, track[6].1), ("dequant", start + cleanup + refine));
        assert_eq!(track[9].1 + track[9].2, row.number("total_us"));
    }
}
