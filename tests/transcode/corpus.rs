//! Every file of the corpus that has Part 1 blocks.

use std::collections::BTreeMap;
use std::path::PathBuf;

use htscope::{TranscodeOptions, inspect};
use serde_json::Value;

use crate::openjph::OpenJph;
use crate::support::{compare, openjpeg};
use crate::{checked, decoded, ht_capabilities};

/// From the start of each codestream to the end of the file.
fn codestreams(file: &[u8]) -> impl Iterator<Item = &[u8]> {
    (0..file.len()).map(|start| &file[start..]).filter(|rest| rest.starts_with(b"\xFF\x4F\xFF\x51"))
}

/// Returns whether OpenJPEG and OpenJPH each gave the source's samples. The second lacks some features.
fn check(input: &[u8], tags: &[&str], openjph: Option<&OpenJph>) -> Result<[bool; 2], String> {
    let output = checked(input, &TranscodeOptions::default())?;
    let has = |tag| tags.contains(&tag);
    assert_eq!(
        ht_capabilities(&output) & 0xF020,
        u16::from(has("roi")) << 12 | u16::from(has("irreversible")) << 5
    );
    // Neither reads HT blocks with an ROI shift.
    if has("roi") {
        return Ok([false; 2]);
    }
    let mut in_openjph = true;
    let pairs = codestreams(input).zip(codestreams(&output));
    for (frame, (source, codestream)) in (0..inspect(input).unwrap().frames).zip(pairs) {
        let expected = decoded(input, frame);
        // A 9/7 wavelet differs between decoders, so OpenJPEG is held to its own samples where it
        // can read the source, which it cannot across DICOM fragments.
        let own = (!has("fragments")).then(|| openjpeg::decode_bytes(source, "j2c")).flatten();
        let actual = openjpeg::decode_bytes(codestream, "j2c").ok_or("OpenJPEG refuses it")?;
        compare(&actual, own.as_ref().unwrap_or(&expected), 0)
            .map_err(|why| format!("in OpenJPEG, {why}"))?;
        // OpenJPH ignores the parameters in tile headers.
        let heterogeneous = ht_capabilities(codestream) & 1 << 11 != 0;
        match openjph.filter(|_| !heterogeneous).and_then(|it| it.decode(codestream, &expected)) {
            Some(Ok(actual)) => compare(&actual, &expected, has("irreversible").into())
                .map_err(|why| format!("in OpenJPH, {why}"))?,
            _ => in_openjph = false,
        }
    }
    Ok([true, in_openjph])
}

#[test]
#[ignore = "needs the corpus, in HTSCOPE_CORPUS"]
fn part1_files_keep_their_samples() {
    let folder = PathBuf::from(std::env::var_os("HTSCOPE_CORPUS").expect("HTSCOPE_CORPUS is set"));
    let manifest: Value =
        serde_json::from_slice(&std::fs::read(folder.join("manifest.json")).unwrap()).unwrap();
    let mut files = BTreeMap::new();
    for case in manifest["cases"].as_array().unwrap() {
        let tags =
            Vec::from_iter(case["tags"].as_array().unwrap().iter().filter_map(Value::as_str));
        if tags.contains(&"part1") {
            files.insert(case["file"].as_str().unwrap(), tags);
        }
    }
    let (openjph, mut agreeing, mut failures) = (OpenJph::find(), [0; 2], Vec::new());
    for (name, tags) in &files {
        match check(&std::fs::read(folder.join(name)).unwrap(), tags, openjph.as_ref()) {
            Ok(agree) => (0..2).for_each(|oracle| agreeing[oracle] += usize::from(agree[oracle])),
            Err(why) => failures.push(format!("{name}: {why}")),
        }
    }
    let (total, [in_openjpeg, in_openjph]) = (files.len(), agreeing);
    println!(
        "{} of {total} files keep their samples; {in_openjpeg} in OpenJPEG too, {in_openjph} in OpenJPH",
        total - failures.len()
    );
    assert!(total > 0 && failures.is_empty(), "{}", failures.join("\n"));
}
