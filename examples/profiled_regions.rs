//! Decodes a file's four quarters as one batch, on the GPU if there is one, and shows where the
//! time went.
//!
//! Usage: cargo run --example profiled_regions FILE

use htscope::{Decoder, DecoderOptions, Request, Source};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let path = std::env::args_os().nth(1).ok_or("name a JPEG 2000 file")?;
    let source = Source::new(std::fs::read(path)?)?;
    let info = source.info()?;
    let (width, height) = (info.width / 2, info.height / 2);
    let quarters = [(0, 0), (width, 0), (0, height), (width, height)]
        .map(|(x, y)| Request::from(&source).region(x, y, width, height));

    let mut decoder = Decoder::new(DecoderOptions::default().profile(true))?;
    if htscope::devices().is_ok() {
        for image in decoder.decode_batch_to_device(quarters) {
            println!("a quarter is on the GPU at {:#x}", image?.device_ptr());
        }
    } else {
        for image in decoder.decode_batch(quarters) {
            println!("a quarter has {} bytes", image?.as_bytes().len());
        }
    }

    let report = decoder.report().ok_or("nothing was decoded")?;
    println!("{} µs on {:?} ({})", report.wall_total_us, report.backend, report.route_reason);
    for stage in &report.activities {
        println!(
            "{:>16} {:>10} ns host {:>10} ns device",
            stage.name, stage.host_ns, stage.device_ns
        );
    }
    Ok(())
}
