//! The `info` and `devices` commands.

use std::path::Path;

use htscope::{
    AdapterInfo, BlockCoder, ByRange, Component, ContainerKind, Contents, ErrorKind, ImageInfo,
    JobStage, Signature, Slide, SlideLevel, Source, SourceBytes, Wavelet,
};
use serde::Serialize;

use super::arguments::Common;
use super::job::JOB;
use super::remote::{self, Remote};
use super::{Failure, console, flags, inputs};
use crate::files::read::is_tiff;

/// A DICOM file can be both an image and a slide. In the JSON, `slide` is beside the image's keys.
#[derive(Serialize, Default)]
struct Description {
    #[serde(flatten)]
    image: Option<ImageDescription>,
    #[serde(skip_serializing_if = "Option::is_none")]
    slide: Option<SlideDescription>,
}

#[derive(Serialize)]
struct ImageDescription {
    #[serde(flatten)]
    info: ImageInfo,
    #[serde(flatten)]
    contents: Contents,
}

#[derive(Serialize)]
struct SlideDescription {
    levels: Vec<SlideLevel>,
    microns_per_pixel: Option<[f64; 2]>,
    icc_profile_bytes: Option<u64>,
}

type Row = (&'static str, String);

pub fn info(path: &Path, json: bool, common: &Common) -> Result<(), Failure> {
    let found = describe(path, common.max_memory);
    JOB.count_files(1, found.is_err().into());
    let found = found.map_err(|error| {
        console::file_error(path, &error);
        Failure::Reported
    })?;
    let text = match json {
        true => console::printable_json(
            &serde_json::to_string_pretty(&found).expect("it is plain data"),
        ),
        false => as_table(path, &found),
    };
    Ok(console::print(&text)?)
}

fn describe(path: &Path, max_memory: u64) -> htscope::Result<Description> {
    if let Some(remote) = Remote::open(path)? {
        let start = remote.start().map_err(inputs::read_error)?;
        return describe_file(path, &start, ByRange::new(remote.clone())?, || {
            Slide::new([ByRange::new(remote)?])
        });
    }
    if path.is_dir() {
        return Ok(Description {
            image: None,
            slide: Some(describe_slide(path, &Slide::open(path)?)),
        });
    }
    let file = inputs::open(path, true, max_memory)?;
    let open_slide =
        || if path.is_file() { Slide::open(path) } else { Slide::new([file.as_ref().to_vec()]) };
    describe_file(path, file.as_ref(), file.as_ref(), open_slide)
}

fn describe_file(
    path: &Path,
    start: &[u8],
    file: impl SourceBytes,
    open_slide: impl FnOnce() -> htscope::Result<Slide>,
) -> htscope::Result<Description> {
    if is_tiff(start) && Signature::of(start).container().is_none() {
        return Ok(Description { image: None, slide: Some(describe_slide(path, &open_slide()?)) });
    }
    let source = Source::for_one_pass(file)?;
    let image = ImageDescription { info: source.info()?, contents: source.contents()? };
    let slide = match (image.info.container == ContainerKind::Dicom).then(open_slide) {
        Some(Ok(slide)) => Some(describe_slide(path, &slide)),
        Some(Err(why)) if why.kind() != ErrorKind::UnknownFormat => {
            console::warning(
                path,
                format_args!("its slide cannot be read: {}", why.worded(flags::running())),
            );
            None
        }
        _ => None,
    };
    Ok(Description { image: Some(image), slide })
}

fn describe_slide(path: &Path, slide: &Slide) -> SlideDescription {
    for warning in slide.warnings() {
        console::warning(path, warning.worded(flags::running()));
    }
    let icc_profile_bytes = slide.presentation().icc_profile().map(|it| it.len() as u64);
    SlideDescription {
        levels: slide.levels().into(),
        microns_per_pixel: slide.microns_per_pixel(),
        icc_profile_bytes,
    }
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

fn as_table(path: &Path, Description { image, slide }: &Description) -> String {
    let mut rows = vec![("file", remote::shown(path).display().to_string())];
    rows.extend(image.iter().flat_map(image_rows));
    rows.extend(slide.iter().flat_map(slide_rows));
    rows.iter().map(|(name, value)| format!("{name:18}{}\n", console::escaped(value))).collect()
}

fn slide_rows(
    SlideDescription { levels, microns_per_pixel, icc_profile_bytes }: &SlideDescription,
) -> Vec<Row> {
    let level = |(number, level): (usize, &SlideLevel)| {
        let (size, tiles) = (dimensions([level.width, level.height]), dimensions(level.tile_size));
        (
            "slide level",
            format!("{number}: {size} in tiles of {tiles}, downsampled {:.4}", level.downsample),
        )
    };
    let mut rows = Vec::from_iter(levels.iter().enumerate().map(level));
    rows.extend(
        microns_per_pixel
            .map(|[across, down]| ("slide pixel", format!("{across:.4} x {down:.4} µm"))),
    );
    rows.extend(icc_profile_bytes.map(|bytes| ("slide ICC profile", format!("{bytes} bytes"))));
    rows
}

fn image_rows(ImageDescription { info, contents }: &ImageDescription) -> Vec<Row> {
    let yes_or_no = |holds| if holds { "yes" } else { "no" }.to_owned();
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

    let mut rows = vec![("container", container.to_owned())];
    rows.extend((!contents.boxes.is_empty()).then(|| ("boxes", contents.boxes.join(", "))));
    rows.extend(contents.icc_profile_bytes.map(|bytes| ("ICC profile", format!("{bytes} bytes"))));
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
        ("colour transform", yes_or_no(info.colour_transform)),
        ("precincts", precincts.join(", ")),
        ("layers", info.layers.to_string()),
        ("packet order", info.order.to_string()),
        ("TLM", yes_or_no(contents.tlm)),
        ("PLT", yes_or_no(contents.plt)),
        ("profile", contents.profile.clone()),
        (
            "codestream",
            format!("{} bytes, {bits_per_pixel:.3} bits per pixel", info.codestream_bytes),
        ),
    ]);
    rows.extend(info.comments.iter().map(|comment| ("comment", comment.clone())));
    rows
}

/// Describes a run of equal components.
fn components(run: &[Component]) -> String {
    let Component { width, height, bit_depth, signed, float, subsampling, .. } = run[0];
    let sign = match (float, signed) {
        (true, _) => "float",
        (_, true) => "signed",
        _ => "unsigned",
    };
    let mut text = format!("{} of {width}x{height}, {bit_depth}-bit {sign}", run.len());
    if subsampling != [1, 1] {
        text += &format!(", subsampled {}", dimensions(subsampling.map(u32::from)));
    }
    text
}

fn dimensions([across, down]: [u32; 2]) -> String {
    format!("{across}x{down}")
}
