//! Seeded random pictures and layouts, decoded by ourselves, OpenJPEG and OpenJPH.

use htscope::{Backend, Encoder, EncoderOptions, PacketOrder, Pixels, Rate, inspect};

use crate::input::Arrangement;
use crate::openjph::OpenJph;
use crate::support::cases::{Case, case};
use crate::support::pixels::{Pattern, Plane, Random};
use crate::support::{backends, check_each, compare, openjpeg, sweeps};
use crate::{decode, encode, mean_squared_error, on};

const EXTREMES: [Pattern; 4] =
    [Pattern::Black, Pattern::White, Pattern::Checkerboard, Pattern::Noise];
pub const ORDERS: [PacketOrder; 5] =
    [PacketOrder::Lrcp, PacketOrder::Rlcp, PacketOrder::Rpcl, PacketOrder::Pcrl, PacketOrder::Cprl];

#[derive(Debug)]
pub struct Trial {
    pub case: Case,
    arrangement: Arrangement,
    pub options: EncoderOptions,
}

fn one_of<T: Copy>(random: &mut Random, choices: &[T]) -> T {
    choices[random.below(choices.len() as u32) as usize]
}

impl Trial {
    pub fn new(seed: u64) -> Self {
        let random = &mut Random(seed);
        let size = [(); 2].map(|()| {
            let most = one_of(random, &[1, 3, 9, 40, 40, 150, 150]);
            1 + random.below(most)
        });
        let (count, bits) = (one_of(random, &[1, 1, 2, 3, 3, 3, 4, 5]), 1 + (seed % 16) as u8);
        let mut case = case(format!("seed {seed}"), size, count, bits);
        case.pattern =
            if random.below(3) == 0 { Pattern::Scene } else { one_of(random, &EXTREMES) };
        case.levels = random.below(8) as u8;
        let (signed, is_mixed) = (random.below(3) == 0, random.below(8) == 0);
        let chroma = one_of(random, &[[1, 1], [1, 1], [1, 1], [1, 1], [2, 2], [2, 1], [1, 4]]);
        for (index, component) in case.components.iter_mut().enumerate() {
            component.signed = signed;
            if is_mixed {
                (component.bit_depth, component.signed) =
                    (1 + random.below(16) as u8, random.below(2) == 0);
            }
            if matches!(index, 1 | 2) {
                component.subsampling = chroma;
            }
        }

        let across = 2 + random.below(9);
        let down = 2 + random.below(11 - across);
        let mut options = EncoderOptions::default()
            .levels(case.levels)
            .order(one_of(random, &ORDERS))
            .tlm(random.below(3) == 0)
            .plt(random.below(3) == 0)
            .colour_transform(random.below(5) > 0);
        if random.below(3) > 0 {
            options = options.block_size(1 << across, 1 << down);
        }
        if random.below(3) == 0 {
            let [width, height] = size.map(|length| length / 8 + 1 + random.below(length));
            options = options.tile_size(width, height);
        }
        if random.below(3) == 0 {
            let sizes = 0..=random.below(u32::from(case.levels) + 1);
            let sizes: Vec<_> = sizes.map(|_| [(); 2].map(|()| 2 << random.below(7))).collect();
            options = options.precincts(&sizes);
        }
        let arrangement = one_of(random, &Arrangement::ALL);
        Self { case, arrangement, options }
    }

    fn encode(&self, backend: Backend, rate: Rate, refine: bool) -> Result<Vec<u8>, String> {
        let options = self.options.clone().backend(backend).rate(rate).refine(refine);
        let encode = |pixels: Pixels| Encoder::new(options)?.encode(pixels);
        let file = self.arrangement.with_pixels(&self.case, encode);
        file.map(|file| file.to_vec()).map_err(|error| format!("on {backend:?}: {error}"))
    }
}

/// Runs a check on every trial. `HTSCOPE_TRIALS` sets their number.
fn check_trials(first_seed: u64, mut check: impl FnMut(&Trial, u64) -> Result<(), String>) {
    let count = sweeps::random_cases("HTSCOPE_TRIALS", 60, 200);
    let seeds = first_seed..first_seed + count;
    let mut trials = seeds.clone().map(|seed| (Trial::new(seed), seed));
    check_each(seeds.map(|seed| Trial::new(seed).case), |_| {
        let (trial, seed) = trials.next().unwrap();
        Ok(check(&trial, seed).map_err(|why| format!("{why}\n    in {trial:?}"))?)
    });
}

/// The other decoders, and how many files OpenJPH was given.
struct Oracles {
    openjph: Option<OpenJph>,
    files: usize,
    files_for_openjph: usize,
}

impl Oracles {
    fn new() -> Self {
        Self { openjph: OpenJph::find(), files: 0, files_for_openjph: 0 }
    }

    fn agree(&mut self, file: &[u8], ours: &[Plane], is_lossless: bool) -> Result<(), String> {
        // The corpus's tolerances. At 16 bits, OpenJPEG's own 9/7 is a few units off.
        let deepest = ours.iter().map(|plane| plane.bit_depth).max().unwrap();
        let (peak, openjpeg_peak) = match deepest {
            _ if is_lossless => (0, 0),
            ..=8 => (1, 1),
            9..=12 => (2, 2),
            _ => (4, 6),
        };
        self.files += 1;
        let theirs = openjpeg::decode_bytes(file, "j2c").ok_or("OpenJPEG refuses it")?;
        compare(&theirs, ours, openjpeg_peak).map_err(|why| format!("in OpenJPEG, {why}"))?;
        if let Some(theirs) = self.openjph.as_ref().and_then(|it| it.decode(file, ours)) {
            self.files_for_openjph += 1;
            let compared = theirs.and_then(|theirs| compare(&theirs, ours, peak));
            compared.map_err(|why| format!("in OpenJPH, {why}"))?;
        }
        Ok(())
    }

    fn finish(self) {
        assert!(self.openjph.is_none() || 2 * self.files_for_openjph > self.files);
    }
}

/// The mean squared error, in steps. A dead zone of a step each way in every band gives under 1.
fn squared_error_in_steps(decoded: &[Plane], original: &[Plane], step: f64) -> f64 {
    let of_plane = |(decoded, original): (&Plane, &Plane)| {
        let error =
            mean_squared_error(std::slice::from_ref(decoded), std::slice::from_ref(original));
        // Rounding to whole samples adds up to half a unit.
        error / (step * f64::from(1 << original.bit_depth) + 0.5).powi(2)
    };
    decoded.iter().zip(original).map(of_plane).fold(0.0, f64::max)
}

#[test]
fn lossless_files_decode_exactly_everywhere_and_are_the_same_on_both_backends() {
    let (mut oracles, backends) = (Oracles::new(), backends());
    check_trials(0, |trial, _| {
        let file = trial.encode(Backend::Cpu, Rate::Lossless, false)?;
        let original = trial.case.original();
        compare(&decode(&file), &original, 0)?;
        for &backend in &backends[1..] {
            if trial.encode(backend, Rate::Lossless, false)? != file {
                return Err(format!("the bytes differ on {backend:?}"));
            }
        }
        oracles.agree(&file, &original, true)
    });
    oracles.finish();
}

#[test]
fn lossy_files_decode_alike_everywhere_and_stay_near_the_original() {
    let (mut oracles, backends) = (Oracles::new(), backends());
    check_trials(1 << 20, |trial, seed| {
        let step = one_of(&mut Random(!seed), &[0.00001, 0.0003, 0.004, 0.02, 0.1, 0.5]);
        let (original, mut checked) = (trial.case.original(), Vec::new());
        let with = |refine| backends.iter().map(move |&backend| (backend, refine));
        for (backend, refine) in with(false).chain(with(true)) {
            let file = trial.encode(backend, Rate::Step(step), refine)?;
            if file == checked {
                continue;
            }
            let context = |why| format!("step {step} on {backend:?}, refine {refine}: {why}");
            let ours = decode(&file);
            // The colour transform can put three components' errors into one, and so can the
            // mirroring of a tile that is smaller than the wavelet.
            let error = squared_error_in_steps(&ours, &original, step);
            if error > 16.0 {
                return Err(context(format!("the squared error is {error} steps")));
            }
            oracles.agree(&file, &ours, false).map_err(context)?;
            checked = file;
        }
        Ok(())
    });
    oracles.finish();
}

#[test]
fn extreme_pictures_fill_whole_blocks_at_every_level() {
    let (mut oracles, backends) = (Oracles::new(), backends());
    let cases = EXTREMES.iter().flat_map(|&pattern| {
        [(1, 1), (3, 8), (1, 16), (3, 16)].map(|(count, bits)| Case {
            pattern,
            ..case(format!("{pattern:?}, {count} of {bits} bits"), [131, 130], count, bits)
        })
    });
    check_each(cases, |case| {
        for (&backend, levels) in backends.iter().flat_map(|it| [(it, 0), (it, 1), (it, 8)]) {
            let file = encode(case, on(backend).levels(levels));
            assert_eq!(inspect(&file)?.levels, levels);
            let checked = compare(&decode(&file), &case.original(), 0)
                .and_then(|()| oracles.agree(&file, &case.original(), true));
            checked.map_err(|why| format!("{levels} levels on {backend:?}: {why}"))?;
        }
        Ok(())
    });
    oracles.finish();
}

#[test]
fn bright_and_dark_areas_clamp_and_never_wrap() {
    let mut oracles = Oracles::new();
    let cases =
        [(1, 8), (3, 8), (3, 12), (1, 16), (3, 16)].into_iter().flat_map(|(count, bits)| {
            [Pattern::White, Pattern::Black, Pattern::Squares].map(|pattern| Case {
                pattern,
                ..case(format!("{pattern:?}, {count} of {bits} bits"), [97, 83], count, bits)
            })
        });
    let backends = backends();
    check_each(cases, |case| {
        let rates = [Rate::Step(0.00001), Rate::Step(0.03), Rate::Quality(90), Rate::Quality(100)];
        for (&backend, rate) in backends.iter().flat_map(|it| rates.map(|rate| (it, rate))) {
            let file = encode(case, on(backend).rate(rate));
            let ours = decode(&file);
            // A sample that wrapped would be off by nearly the whole range.
            let checked = compare(&ours, &case.original(), 1 << (case.components[0].bit_depth - 2))
                .and_then(|()| oracles.agree(&file, &ours, false));
            checked.map_err(|why| format!("{rate:?} on {backend:?}: {why}"))?;
        }
        Ok(())
    });
    oracles.finish();
}
