//! Bare codestreams: block modes, final passes, layouts, damage and limits.

use htscope::{ErrorKind, PacketOrder, TranscodeOptions, inspect, transcode};
use openjpeg_sys::opj_cparameters_t;

use crate::openjph::OpenJph;
use crate::support::cases::{ht_cases, named, part1_cases};
use crate::support::command::Sandbox;
use crate::support::{backends, check_each, compare, decoder, openjpeg, planes, read, sweeps};
use crate::{checked, decoded, ht_capabilities, on_every_backend, position};

/// One layer, at a compression ratio that cuts the blocks' passes short unless it is 0.
fn part1(name: &str, lossy: bool, ratio: f32, adjust: impl Fn(&mut opj_cparameters_t)) -> Vec<u8> {
    let sandbox = Sandbox::with(&[]);
    let cut = |parameters: &mut opj_cparameters_t| {
        (parameters.tcp_numlayers, parameters.tcp_rates[0]) = (1, ratio);
        adjust(parameters);
    };
    openjpeg::encode_with(&named(name).original(), 2, lossy, &[], cut, &sandbox.path("in.j2c"));
    sandbox.read("in.j2c")
}

fn check_in_openjpeg(input: &[u8], output: &[u8]) -> Result<(), String> {
    let [before, after] = [input, output].map(|file| openjpeg::decode_bytes(file, "j2c").unwrap());
    compare(&after, &before, 0)
}

#[test]
fn every_test_file_keeps_its_samples() {
    check_each([ht_cases(), part1_cases()].concat(), |case| {
        Ok(checked(&read(case), &TranscodeOptions::default()).map(drop)?)
    });
}

#[test]
fn every_mode_keeps_its_samples_wherever_the_passes_end() {
    for modes in sweeps::sampled(0..64, 3) {
        for (lossy, ratio) in
            [(false, 0.0), (false, 3.0 + modes as f32 / 8.0), (true, 9.0 - modes as f32 / 9.0)]
        {
            let input = part1("part1-rgb8", lossy, ratio, |parameters| {
                (parameters.mode, parameters.cblockw_init, parameters.cblockh_init) =
                    (modes, 16, 16);
            });
            let outcome = checked(&input, &TranscodeOptions::default())
                .and_then(|output| check_in_openjpeg(&input, &output));
            assert_eq!(outcome, Ok(()), "modes {modes:#x}, ratio {ratio}");
        }
    }
}

#[test]
fn final_passes_are_read_by_every_backend_and_by_openjph() {
    let (openjph, backends) = (OpenJph::find(), backends());
    for causal in [0, 8] {
        let input = part1("rgb8-lossless", false, 8.0, |parameters| parameters.mode = causal);
        let output = checked(&input, &TranscodeOptions::default()).unwrap();
        let expected = decoded(&input, 0);
        for &backend in &backends {
            assert_eq!(
                compare(&planes(&decoder(backend).decode(&output).unwrap()), &expected, 0),
                Ok(())
            );
        }
        if let Some(openjph) = &openjph {
            assert_eq!(
                compare(&openjph.decode(&output, &expected).unwrap().unwrap(), &expected, 0),
                Ok(())
            );
        }
    }
}

#[test]
fn the_capabilities_say_what_is_used() {
    for (lossy, shift, flags) in
        [(false, 0, 0), (true, 0, 0x20), (false, 11, 0x1000), (true, 5, 0x1020)]
    {
        let input = part1("part1-rgb8", lossy, 3.0, |parameters| {
            (parameters.roi_compno, parameters.roi_shift) = (if shift > 0 { 1 } else { -1 }, shift);
        });
        let output = checked(&input, &TranscodeOptions::default()).unwrap();
        assert_eq!(ht_capabilities(&output) & !31, flags);
    }
}

#[test]
fn complete_and_reversible_files_take_any_layout() {
    let inputs = [
        part1("rgb8-lossless", false, 0.0, |_| {}),
        part1("rgb8-lossless", false, 8.0, |parameters| parameters.cblockw_init = 16),
        read(&named("rgb8-lossy")),
        read(&named("tiles-offset")),
    ];
    let plain = TranscodeOptions::default;
    for input in sweeps::sampled(&inputs, 3) {
        for options in [
            plain().block_size(32, 32).order(PacketOrder::Cprl).tlm(true),
            plain().block_size(1024, 4).plt(true),
            plain().block_size(4, 64).precincts(&[[16, 16], [32, 8]]),
        ] {
            let output = checked(input, &options).unwrap();
            assert_eq!(check_in_openjpeg(input, &output), Ok(()), "{options:?}");
            assert_ne!(output, checked(input, &plain()).unwrap());
            assert_eq!(checked(&output, &plain()).unwrap(), output, "the layout is kept");
        }
    }
}

#[test]
fn a_change_that_would_alter_samples_is_refused_by_name() {
    let input = part1("rgb8-lossless", true, 8.0, |parameters| parameters.cblockw_init = 8);
    let plain = TranscodeOptions::default;
    for (options, flag) in [
        (plain().block_size(64, 64), "--block would alter"),
        (plain().levels(3), "--levels 3"),
        (plain().tile_size(64, 64), "--tile 64x64"),
        (plain().block_size(3, 64), "--block 3x64"),
    ] {
        let error = on_every_backend(&input, &options).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidRequest);
        assert!(error.worded(&crate::support::Flags).contains(flag), "{error}");
    }
    let unchanged = plain().levels(2).tile_size(512, 256).block_size(8, 64);
    assert_eq!(checked(&input, &unchanged).unwrap(), checked(&input, &plain()).unwrap());
}

#[test]
fn layers_merge_with_a_notice_and_comments_stay() {
    let mut input = read(&named("part1-rgb8"));
    let markers = b"\xFF\x64\0\x08\0\x01note\xFF\x63\0\x0Eregistration";
    let sot = position(&input, b"\xFF\x90\0\x0A").unwrap();
    input.splice(sot..sot, *markers);
    let output = transcode(&input, &TranscodeOptions::default()).unwrap();
    assert_eq!(output.notices, ["the quality layers were merged into one"]);
    assert_eq!(inspect(&output.bytes).unwrap().layers, 1);
    assert!(position(&output.bytes, markers).is_some());
}

#[test]
fn threads_change_nothing_and_the_budget_holds() {
    let input = part1("rgb8-lossless", true, 4.0, |_| {});
    let [one, three] =
        [1, 3].map(|count| transcode(&input, &TranscodeOptions::default().threads(count)).unwrap());
    assert_eq!(one, three);
    let tight = TranscodeOptions::default().max_memory(input.len() as u64);
    assert_eq!(on_every_backend(&input, &tight).unwrap_err().kind(), ErrorKind::Limit);
}

#[test]
fn damage_is_refused_or_carried_over_exactly() {
    let (options, mut refused) = (TranscodeOptions::default().threads(1).max_memory(64 << 20), 0);
    let mut decoder = htscope::Decoder::new(
        htscope::DecoderOptions::default().backend(htscope::Backend::Cpu).max_memory(64 << 20),
    )
    .unwrap();
    for name in ["part1-rgb8", "part1-rgb8-lossy", "refined-grey12-signed"] {
        let whole = read(&named(name));
        assert!(transcode(&whole[..whole.len() / 2], &options).is_err());
        let flips =
            (0..whole.len().min(300)).flat_map(|place| [1, 0x14, 0xA0].map(|it| (place, it)));
        for (place, flip) in sweeps::sampled(flips, 4) {
            let mut input = whole.clone();
            input[place] ^= flip;
            match transcode(&input, &options) {
                Ok(output) => assert!(
                    decoder.decode(&output.bytes).ok() == decoder.decode(&input).ok(),
                    "{name} {place} {flip}"
                ),
                Err(_) => refused += 1,
            }
        }
    }
    assert!(refused > 100);
}
