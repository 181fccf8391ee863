use std::process::Command;

use crate::support::command::{Outcome, Sandbox};
use crate::support::skip;
use crate::{QUICK, saved};

const NAME: &str = "<img src=x>'\"&\u{1b}[2J.j2c";
const COMMENT: &str = "</dd><script>console.error(1)</script>\u{7}\u{9b}\n";

/// Profiles a file whose name and comment are full of markup.
fn profile_awkward_file() -> (Sandbox, Outcome) {
    let sandbox = Sandbox::with(&["rgb8-lossless"]);
    // With enough blocks for a heat map.
    sandbox.run("transcode rgb8-lossless.j2c -o small-blocks.j2c --block 4x4").succeeds();
    let mut file = sandbox.read("small-blocks.j2c");
    let after_size = 4 + usize::from(u16::from_be_bytes([file[4], file[5]]));
    let marker = [0xFF, 0x64, 0, 4 + COMMENT.len() as u8, 0, 1];
    file.splice(after_size..after_size, marker.into_iter().chain(COMMENT.bytes()));
    sandbox.write(NAME, &file);
    let flags = format!("profile {QUICK} --html page.html --trace trace.json");
    let outcome = Outcome::of(sandbox.command(&flags).arg(NAME)).succeeds();
    (sandbox, outcome)
}

/// What Chromium made of a page, and its console's messages. `None` if there is no Chromium.
fn open(sandbox: &Sandbox, page: &str) -> Option<(String, Vec<String>)> {
    let mut command = Command::new(std::env::var_os("CHROMIUM").unwrap_or("chromium".into()));
    let flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-sync \
        --disable-background-networking --disable-component-update --enable-logging=stderr --dump-dom";
    command.args(flags.split_whitespace());
    // Chromium refuses to start as root with its sandbox on.
    #[cfg(unix)]
    command.args(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
    command.arg(format!("--user-data-dir={}", sandbox.path("browser").display()));
    let output = command.arg(sandbox.path(page)).output().ok()?;
    let log = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{log}");
    let messages = log.lines().filter(|line| line.contains(":CONSOLE")).map(String::from);
    Some((String::from_utf8(output.stdout).unwrap(), messages.collect()))
}

#[test]
fn names_and_comments_stay_text_in_the_terminal_and_the_trace() {
    let (sandbox, outcome) = profile_awkward_file();
    assert!(outcome.stdout.contains(r#"Decoding <img src=x>'"&\u{1b}[2J.j2c"#), "{outcome:?}");
    let written =
        ["trace.json", "page.html"].map(|it| String::from_utf8(sandbox.read(it)).unwrap());
    for text in written.iter().chain([&outcome.stdout, &outcome.stderr]) {
        assert!(!text.contains(|it: char| it.is_control() && it != '\n'), "{text:?}");
    }
    let trace = saved(&sandbox, "trace.json");
    let input = &trace["otherData"]["inputs"][0];
    assert_eq!(
        (input["name"].as_str(), input["comments"][0].as_str()),
        (Some(NAME), Some(COMMENT))
    );
    assert!(trace["traceEvents"].as_array().unwrap().iter().any(|it| it["name"] == "ht_cleanup"));
}

#[test]
fn labels_stay_text_in_a_recording_and_in_a_report_of_its_log() {
    let (sandbox, _) = profile_awkward_file();
    sandbox.write(format!("bad{NAME}"), b"");
    let mut record = sandbox.command("record --html r.html --json r.json --");
    record.arg(sandbox.command("").get_program()).args(["decode", NAME, &format!("bad{NAME}")]);
    let recorded = Outcome::of(record.env("J2K_PROFILE_STAGES", "1"));
    sandbox.write("rows.log", recorded.stderr.as_bytes());
    let reported = sandbox.run("report rows.log --html l.html --json l.json").succeeds();
    for name in ["r", "l"] {
        let report = saved(&sandbox, &format!("{name}.json"));
        assert_eq!(report["files"][0]["label"], NAME);
        assert_eq!(report["failures"][0]["labels"][0], format!("bad{NAME}"));
        let page = String::from_utf8(sandbox.read(format!("{name}.html"))).unwrap();
        assert!(!page.contains("<img") && page.matches("img src=x").count() >= 4);
        for text in [&page, &recorded.stderr, &reported.stdout] {
            assert!(!text.contains(|it: char| it.is_control() && it != '\n'), "{text:?}");
        }
    }
}

#[test]
fn chromium_shows_the_page_without_a_message_or_a_request() {
    let (sandbox, _) = profile_awkward_file();
    let Some((document, messages)) = open(&sandbox, "page.html") else {
        return skip("the browser, for want of one; put chromium on PATH, or set CHROMIUM");
    };
    assert_eq!(messages, [""; 0]);
    assert!(document.contains(r#"<h1>Decoding &lt;img src=x&gt;'"&amp;\u{1b}[2J.j2c</h1>"#));
    assert!(document.contains("&lt;script&gt;") && document.matches("<script").count() == 1);
    // Only the page's own script makes the tooltip, so its hash was accepted.
    let parts = ["<rect", "<circle", "ht_cleanup", r#"<div class="tip""#];
    assert!(parts.iter().all(|part| document.contains(part)));

    // The page's policy turns any request into a message. This shows that one would be seen.
    let page = String::from_utf8(sandbox.read("page.html")).unwrap();
    let added = "<body><img src=x.png><script>console.log(6 * 7)</script>";
    sandbox.write("control.html", page.replace("<body>", added).as_bytes());
    let (_, messages) = open(&sandbox, "control.html").unwrap();
    assert!(messages.iter().any(|message| message.contains("x.png")), "{messages:?}");
    assert!(messages.iter().any(|message| message.contains("script-src")), "{messages:?}");
}
