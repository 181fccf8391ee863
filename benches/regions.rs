//! Compares the cost of decoding a small region or a reduced view of an opened image with decoding all
//! of it.
//!
//! Usage: regions FILE...

use std::error::Error;
use std::time::Instant;

use htscope::{Backend, Decoder, DecoderOptions, Request, Source};

type Outcome<T> = Result<T, Box<dyn Error>>;

const SIDE: u32 = 512;
const REGIONS: u32 = 16;
const RUNS: usize = 3;

/// The mean cost of one request.
struct Cost {
    milliseconds: f64,
    blocks: f64,
    uploaded_bytes: f64,
}

/// The fastest of a few runs, each with one call for each request.
fn measure(decoder: &mut Decoder, requests: &[Request], runs: usize) -> Outcome<Cost> {
    let (mut best, mut blocks, mut uploaded) = (f64::INFINITY, 0, 0);
    for _ in 0..runs {
        let start = Instant::now();
        (blocks, uploaded) = (0, 0);
        for &request in requests {
            let image = decoder.decode(request)?;
            decoder.recycle(image);
            let report = decoder.report().ok_or("there is no report")?;
            let uploads = report.launches.iter().filter(|launch| launch.stage.ends_with("upload"));
            uploaded += uploads.filter_map(|launch| launch.bytes).sum::<u64>();
            blocks += report.block_count;
        }
        best = best.min(start.elapsed().as_secs_f64());
    }
    let mean = |total: f64| total / requests.len() as f64;
    Ok(Cost {
        milliseconds: mean(best * 1e3),
        blocks: mean(blocks as f64),
        uploaded_bytes: mean(uploaded as f64),
    })
}

fn compare_parts(path: &str, file: &[u8], backend: Backend) -> Outcome<()> {
    let source = Source::new(file)?;
    let info = source.info()?;
    let mut decoder =
        Decoder::new(DecoderOptions::default().backend(backend).threads(1).profile(true))?;
    let whole = Request::from(&source);
    // Spread over the image, and not aligned with its tiles or blocks.
    let place = |step: u32, full: u32| full.saturating_sub(SIDE) / REGIONS * step + 37 * step % 64;
    let regions: Vec<_> = (0..REGIONS)
        .map(|n| {
            whole.region(place(n, info.width), place(7 * n % REGIONS, info.height), SIDE, SIDE)
        })
        .collect();
    let parts = [
        ("first_region", measure(&mut decoder, &regions[REGIONS as usize / 2..][..1], 1)?),
        ("region", measure(&mut decoder, &regions, RUNS)?),
        ("reduce_3", measure(&mut decoder, &[whole.reduce(3)], RUNS)?),
    ];
    let all = measure(&mut decoder, &[whole], RUNS)?;
    for (name, cost) in parts.iter().map(|(name, cost)| (*name, cost)).chain([("whole", &all)]) {
        let share = |of: fn(&Cost) -> f64| 100.0 * of(cost) / of(&all);
        print!(
            "file={path} backend={backend:?} part={name} ms={:.2} time={:.2}% blocks={:.2}%",
            cost.milliseconds,
            share(|cost| cost.milliseconds),
            share(|cost| cost.blocks)
        );
        match backend {
            Backend::Cuda => println!(" uploaded={:.2}%", share(|cost| cost.uploaded_bytes)),
            _ => println!(),
        }
    }
    Ok(())
}

fn main() -> Outcome<()> {
    let paths: Vec<_> = std::env::args().skip(1).filter(|argument| argument != "--bench").collect();
    if paths.is_empty() {
        eprintln!("skipped: give large images, as docs/formats.md shows");
    }
    for path in &paths {
        let file = std::fs::read(path)?;
        compare_parts(path, &file, Backend::Cpu)?;
        match htscope::devices() {
            Ok(_) => compare_parts(path, &file, Backend::Cuda)?,
            Err(why) => eprintln!("skipped CUDA: {why}"),
        }
    }
    Ok(())
}
