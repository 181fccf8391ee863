//! The `info` and `devices` commands.

use std::path::Path;

use htscope::{
    AdapterInfo, BlockCoder, Component, ContainerKind, ErrorKind, ImageInfo, JobStage, Wavelet,
    inspect,
};

use super::arguments::Common;
use super::job::JOB;
use super::{Failure, console, flags, inputs};

pub fn info(path: &Path, json: bool, common: &Common) -> Result<(), Failure> {
    let info = inputs::open(path, true, common.max_memory).and_then(|file| inspect(&file));
    JOB.count_files(1, info.is_err().into());
    let info = info.map_err(|error| {
        console::file_error(path, &error);
        Failure::Reported
    })?;
    Ok(console::print(&if json { as_json(&info) } else { as_table(path, &info) })?)
}

pub fn devices() -> Result<(), Failure> {
    let threads = crate::threads::cores();
    let mut text = format!("cpu     {threads} threads\n");
    match JOB.during(JobStage::Start, htscope::devices) {
        Ok(devices) => {
            for device in devices {
                let [major, minor] = device.compute_capability;
                text += &format!(
                    "cuda {}  {}, {:.1} GiB, {} multiprocessors, compute capability {major}.{minor}\n",
                    device.index,
                    console::escaped(&device.name),
                    device.memory_bytes as f64 / f64::from(1 << 30),
                    device.multiprocessors,
                );
            }
        }
        Err(why) if why.kind() == ErrorKind::CudaUnavailable => {
            text += &format!("cuda    none: {}\n", why.worded(flags::running()));
        }
        Err(error) => return Err(error.into()),
    }
    match JOB.during(JobStage::Start, htscope::adapters) {
        Ok(adapters) => text.extend(adapters.iter().map(adapter_line)),
        Err(why) => text += &format!("wgpu    none: {}\n", why.worded(flags::running())),
    }
    Ok(console::print(&text)?)
}

fn adapter_line(adapter: &AdapterInfo) -> String {
    format!(
        "wgpu {}  {}, {}, {}, {}\n",
        adapter.index,
        console::escaped(&adapter.name),
        adapter.api,
        if adapter.is_hardware { "hardware" } else { "software" },
        if adapter.can_time { "can time" } else { "cannot time" },
    )
}

fn as_json(info: &ImageInfo) -> String {
    let json = serde_json::to_string_pretty(info).expect("the description is plain data");
    console::printable_json(&json)
}

fn as_table(path: &Path, info: &ImageInfo) -> String {
    let container = match info.container {
        ContainerKind::Codestream => "bare codestream",
        ContainerKind::Jp2 => "JP2",
        ContainerKind::Jph => "JPH",
        ContainerKind::Jpx => "JPX",
        ContainerKind::Dicom => "DICOM",
        other => other.name(),
    };
    let coder = match info.block_coder {
        BlockCoder::Ht => "HT (Part 15)",
        BlockCoder::Classic => "classic (Part 1)",
        BlockCoder::Mixed => "mixed HT and classic",
        other => &format!("{other:?}"),
    };
    let wavelet = match info.wavelet {
        Wavelet::Reversible53 => "reversible 5/3",
        Wavelet::Irreversible97 => "irreversible 9/7",
        other => &format!("{other:?}"),
    };
    let pixels = f64::from(info.width) * f64::from(info.height);
    let bits_per_pixel = info.codestream_bytes as f64 * 8.0 / pixels;
    let mut precincts: Vec<_> = info.precinct_sizes.iter().copied().map(dimensions).collect();
    if precincts.iter().all(|size| *size == precincts[0]) {
        precincts.truncate(1);
    }

    let mut rows = vec![("file", path.display().to_string()), ("container", container.to_owned())];
    rows.extend(info.transfer_syntax.clone().map(|uid| ("transfer syntax", uid)));
    if info.container == ContainerKind::Dicom {
        rows.push(("frames", info.frames.to_string()));
    }
    rows.extend([
        ("size", dimensions([info.width, info.height])),
        ("origin", format!("{},{}", info.origin[0], info.origin[1])),
    ]);
    rows.extend(info.components.chunk_by(|a, b| a == b).map(|run| ("components", components(run))));
    rows.extend([
        ("tiles", format!("{} of {}", dimensions(info.tiles), dimensions(info.tile_size))),
        ("block coder", coder.to_owned()),
        ("blocks", dimensions(info.block_size)),
        ("wavelet", wavelet.to_owned()),
        ("levels", info.levels.to_string()),
        ("colour transform", if info.colour_transform { "yes" } else { "no" }.to_owned()),
        ("precincts", precincts.join(", ")),
        ("layers", info.layers.to_string()),
        ("packet order", info.order.to_string()),
        (
            "codestream",
            format!("{} bytes, {bits_per_pixel:.3} bits per pixel", info.codestream_bytes),
        ),
    ]);
    rows.extend(info.comments.iter().map(|comment| ("comment", comment.clone())));
    rows.iter().map(|(name, value)| format!("{name:18}{}\n", console::escaped(value))).collect()
}

/// Describes a run of equal components.
fn components(run: &[Component]) -> String {
    let Component { width, height, bit_depth, signed, subsampling, .. } = run[0];
    let sign = if signed { "signed" } else { "unsigned" };
    let mut text = format!("{} of {width}x{height}, {bit_depth}-bit {sign}", run.len());
    if subsampling != [1, 1] {
        text += &format!(", subsampled {}", dimensions(subsampling.map(u32::from)));
    }
    text
}

fn dimensions([across, down]: [u32; 2]) -> String {
    format!("{across}x{down}")
}
