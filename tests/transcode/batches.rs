//! Many files in one call, on every back end.

use htscope::{Backend, ContainerKind, RanOn, TranscodeInput, TranscodeOptions, Transcoder};

use crate::on_every_backend;
use crate::support::cases::{ht_cases, named, part1_cases, refined_cases};
use crate::support::pixels::Random;
use crate::support::{backends, read};

fn transcoder(backend: Backend) -> Transcoder {
    Transcoder::new(TranscodeOptions::default().backend(backend).profile(true)).unwrap()
}

#[test]
fn each_file_of_a_batch_is_as_it_would_be_alone() {
    let cases = [&part1_cases()[..], &ht_cases()[..4], &refined_cases()[..2]].concat();
    let mut files = Vec::from_iter(cases.iter().map(read));
    files.insert(2, files[0][..files[0].len() / 2].to_vec());
    files.insert(5, b"no such format".to_vec());
    let mut alone = transcoder(Backend::Cpu);
    let expected = Vec::from_iter(files.iter().map(|file| alone.transcode(file).ok()));
    assert_eq!(expected.iter().flatten().count(), cases.len());
    for backend in backends() {
        let mut transcoder = transcoder(backend);
        // The second call finds the first one's bytes in its buffers.
        for skipped in [0, 3] {
            let outputs = transcoder.transcode_batch(&files[skipped..]).into_iter();
            assert!(outputs.map(Result::ok).eq(expected[skipped..].iter().cloned()), "{backend}");
        }
        let (report, written) = (transcoder.report().unwrap(), expected[3..].iter().flatten());
        assert_eq!(report.backend == RanOn::Cuda, backend == Backend::Cuda);
        assert_eq!(report.codestream_bytes, written.map(|it| it.bytes.len() as u64).sum::<u64>());
        assert!(report.classic_tier1_us > 0 && report.ht_encode_us > 0, "{report:?}");
        assert!(
            transcoder.transcode_batch(&files[..0]).is_empty() && transcoder.report().is_none()
        );
    }
}

#[test]
fn a_file_can_have_its_own_container() {
    let file = read(&named("part1-rgb8"));
    let inputs = [(&file).into(), TranscodeInput::new(&file).container(ContainerKind::Jph)];
    let outputs = transcoder(Backend::Cpu).transcode_batch(inputs).into_iter();
    let kinds = outputs.map(|output| htscope::inspect(&output.unwrap().bytes).unwrap().container);
    assert!(kinds.eq([ContainerKind::Codestream, ContainerKind::Jph]));
}

#[test]
fn damaged_blocks_fare_alike_on_every_backend() {
    let (mut random, mut carried_over) = (Random(15), 0);
    for name in ["part1-rgb8", "part1-rgb8-lossy", "refined-grey12-signed"] {
        for _ in 0..8 {
            let mut file = read(&named(name));
            for _ in 0..4 {
                let place = file.len() / 2 + random.below(file.len() as u32 / 2 - 2) as usize;
                file[place] ^= 1 << random.below(8);
            }
            carried_over +=
                u32::from(on_every_backend(&file, &TranscodeOptions::default()).is_ok());
        }
    }
    assert!((1..24).contains(&carried_over), "{carried_over}");
}
