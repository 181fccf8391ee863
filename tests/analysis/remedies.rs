//! A remedy touches only the files that have its cause, and loses nothing.

use htscope::{Decoder, DecoderOptions, Encoder, EncoderOptions, Pixels, Rate, Source};
use serde_json::{Value, json};

use crate::support::command::Sandbox;
use crate::{QUICK, causes, saved};

/// Enough of a header for a restricted profile of RGB.
fn icc_profile() -> Vec<u8> {
    let mut profile = vec![0; 132];
    profile[3] = 132;
    profile[12..24].copy_from_slice(b"mntrRGB XYZ ");
    profile[36..40].copy_from_slice(b"acsp");
    profile
}

fn trial<'a>(profile: &'a Value, cause: &str) -> &'a Value {
    profile["trials"].as_array().unwrap().iter().find(|trial| trial["cause"] == cause).unwrap()
}

#[test]
fn files_that_would_lose_a_bit_or_their_profile_are_spared() {
    let sandbox = Sandbox::with(&["rgb8-lossless"]);
    let mut decoder = Decoder::new(DecoderOptions::default()).unwrap();
    let (image, icc) = (decoder.decode(&sandbox.read("rgb8-lossless.j2c")).unwrap(), icc_profile());
    let options = EncoderOptions::default().container(htscope::ContainerKind::Jph);
    let files = [
        ("0-lossy-tiles", options.clone().tile_size(16, 16).rate(Rate::Quality(50)), false),
        ("1-master-tiles", options.clone().tile_size(16, 16), true),
        ("2-plain-tiles", options.clone().tile_size(16, 16), false),
        ("3-master-blocks", options.clone().block_size(4, 4), true),
        ("4-sound", options, true),
    ];
    for (name, options, has_profile) in files {
        let pixels = Pixels::from(&image);
        let pixels = if has_profile { pixels.icc_profile(&icc) } else { pixels };
        sandbox.write(
            format!("in/{name}.jph"),
            &Encoder::new(options).unwrap().encode(pixels).unwrap(),
        );
    }
    let outcome =
        sandbox.run(&format!("profile in {QUICK} --backend cpu --json p.json")).succeeds();
    let profile = saved(&sandbox, "p.json");
    let [tiles, blocks] = ["tiny_tiles", "tiny_blocks"].map(|cause| trial(&profile, cause));
    assert_eq!(
        [&tiles["settings"]["only"], &blocks["settings"]["only"]],
        [&json!([2]), &json!([3])]
    );
    let spared = [0, 1].map(|place| tiles["spared"][place]["error"].as_str().unwrap());
    assert!(spared[0].contains("losing more") && spared[1].contains("metadata"), "{spared:?}");
    assert!(causes(&profile["suspects"]).contains(&"tiny_tiles"));
    assert!(outcome.stdout.contains("That is true of in/0-lossy-tiles.jph and 1 more"));

    // These are the commands of the two findings, whether or not this machine's timings gave them.
    let steps = [
        "transcode in/3-master-blocks.jph -o recoded/ --block 64x64",
        "decode in/2-plain-tiles.jph -o recoded-pixels/ --format npy",
        "encode recoded-pixels/ -o recoded/ --levels 5 --block 64x64 --tile 1024x1024",
        "profile in --backend cpu --replaced-by recoded/",
    ];
    for finding in profile["findings"].as_array().unwrap() {
        let mut own = finding["command"].as_str().unwrap().split(" && ");
        assert!(own.all(|step| steps.contains(&&step["htscope ".len()..])), "{finding}");
    }
    steps[..3].iter().for_each(|step| drop(sandbox.run(step).succeeds()));
    sandbox.run(&format!("{} {QUICK} --no-findings --json q.json", steps[3])).succeeds();
    let remedied = saved(&sandbox, "q.json");
    for (place, name) in [(2, "recoded/2-plain-tiles.jph"), (3, "recoded/3-master-blocks.jph")] {
        let file = sandbox.read(name);
        assert_eq!(remedied["inputs"][place]["name"], name);
        assert!(decoder.decode(&file).unwrap().as_bytes() == image.as_bytes());
        let presentation = Source::new(&file[..]).unwrap().presentation(0).unwrap();
        assert_eq!(presentation.icc_profile(), (place == 3).then_some(&icc[..]));
        let tried = if place == 2 { tiles } else { blocks };
        let others =
            profile["inputs"].as_array().unwrap().iter().enumerate().filter(|it| it.0 != place);
        let bytes: u64 = others.map(|(_, it)| it["coded_bytes"].as_u64().unwrap()).sum();
        assert_eq!(tried["timing"]["file_bytes"], bytes + file.len() as u64);
    }
    assert_eq!(remedied["inputs"][4]["name"], "in/4-sound.jph");
}
