//! What an NVTX tool sees of the real command. The simulator plays the tool.

use crate::sim::Sim;
use crate::support::command::{Outcome, Sandbox};

/// Each range with those that it lies in, such as `decode/parse`, and the capture's start and stop.
fn seen_by_tool(sandbox: &Sandbox, arguments: &str) -> Vec<String> {
    let mut command = sandbox.command(&format!("{arguments} --threads 1"));
    let stderr = Outcome::of(command.env("NVTX_INJECTION64_PATH", "libcuda.so")).succeeds().stderr;
    let (mut open, mut seen) = (Vec::new(), Vec::new());
    for line in stderr.lines().filter_map(|line| line.strip_prefix("tool: ")) {
        if let Some(name) = line.strip_prefix("push htscope:") {
            open.push(name);
            seen.push(open.join("/"));
        } else if line == "pop" {
            open.pop().expect("a range is open");
        } else {
            seen.push(line.to_owned());
        }
    }
    assert!(open.is_empty(), "{open:?}");
    seen
}

#[test]
fn stages_are_nvtx_ranges_within_their_call() {
    let Some(_sim) = Sim::acquire() else { return };
    let sandbox = Sandbox::with(&["rgb8-tile64"]);
    let decode = "decode rgb8-tile64.j2c -o tile.ppm";
    let encode = "encode tile.ppm -o tile.jph --qstep 0.01";
    for (command, flags, ranges) in [
        (decode, "--backend cpu", "parse plan ht_cleanup idwt"),
        (decode, "--backend cuda", "parse plan flatten submit/ht_cleanup submit/idwt wait"),
        (decode, "--backend cuda --unfused", "submit/dequant submit/mct submit/store"),
        (encode, "--backend cpu", "plan deinterleave packetize"),
        (
            encode,
            "--backend cuda --unfused",
            "submit/mct submit/dwt submit/quantize submit/ht_encode",
        ),
    ] {
        let seen = seen_by_tool(&sandbox, &format!("{command} {flags}"));
        for range in ranges.split(' ').map(|range| format!("{}/{range}", &command[..6])) {
            assert!(seen.contains(&range), "{flags}: {range} is not in {seen:?}");
        }
    }
}

#[test]
fn the_capture_flag_leaves_the_cold_call_out() {
    let Some(_sim) = Sim::acquire() else { return };
    let sandbox = Sandbox::with(&["size-17x15"]);
    for (arguments, call) in [
        ("decode size-17x15.j2c -o tile.pgm", "decode"),
        ("decode .", "decode_batch"),
        ("encode tile.pgm -o tile.jph", "encode"),
        ("encode . -o out", "encode_batch"),
    ] {
        let mut seen =
            seen_by_tool(&sandbox, &format!("{arguments} --backend cuda --capture-runs 2"));
        seen.retain(|range| !range.contains('/'));
        assert_eq!(seen, [call, "start", call, call, "stop"]);
    }
}
