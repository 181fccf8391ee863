//! Shell lines that apply some settings. A file's name is always one word of them.

use std::path::{Path, PathBuf};

use htscope::DEFAULT_MAX_MEMORY;

use super::format::{Backend, Layout, Operation, Place, Profile, Recoding, Settings};

const RECODED: &str = "recoded/";
const PIXELS: &str = "recoded-pixels/";

/// Measures again with `settings`.
pub fn profile_command(profile: &Profile, settings: &Settings, inputs: &[PathBuf]) -> String {
    let mut words = match profile.operation {
        Operation::Decode => decode_words("profile", settings, inputs),
        Operation::Encode => {
            let layout = settings.layout.as_ref().unwrap_or(&profile.inputs[0].layout);
            let mut words = vec!["htscope profile --encode".into(), names(inputs)];
            words.extend([rate_flags(settings), layout_flags(layout), flags(settings)].concat());
            words
        }
    };
    let stays_on_device =
        profile.operation == Operation::Decode && settings.backend == Backend::Cuda;
    match settings.pixels {
        Place::Host if stays_on_device => words.push("--pixels host".into()),
        Place::Device if !stays_on_device => words.push("--pixels device".into()),
        _ => {}
    }
    words.extend(settings.keep_open.then(|| "--keep-open".into()));
    words.extend(settings.cold.then(|| "--cold".into()));
    words.join(" ")
}

pub fn decode_command(settings: &Settings, inputs: &[PathBuf]) -> String {
    decode_words("decode", settings, inputs).join(" ")
}

fn decode_words(command: &str, settings: &Settings, inputs: &[PathBuf]) -> Vec<String> {
    let inputs = names(inputs);
    let mut words = match (&settings.layout, &settings.transcode) {
        (Some(layout), _) => {
            let decode = format!("htscope decode {inputs} -o {PIXELS} --format npy");
            let encode = format!("{decode} && htscope encode {PIXELS} -o {RECODED}");
            [vec![encode], rate_flags(settings), layout_flags(layout)].concat()
        }
        (None, Some(Recoding { block, precincts, index })) => {
            let words = [
                Some(format!("htscope transcode {inputs} -o {RECODED}")),
                block.map(|[width, height]| format!("--block {width}x{height}")),
                precincts.map(|[width, height]| format!("--precincts {width}x{height}")),
                index.then(|| "--tlm --plt".into()),
            ];
            words.into_iter().flatten().collect()
        }
        (None, None) => {
            return [vec![format!("htscope {command} {inputs}")], flags(settings)].concat();
        }
    };
    words.push(format!("&& htscope {command} {RECODED}"));
    words.extend(flags(settings));
    words
}

fn flags(settings: &Settings) -> Vec<String> {
    let Settings { backend, device, threads, max_memory, reduce, .. } = *settings;
    let flags = [
        (backend != Backend::Auto)
            .then(|| format!("--backend {}", htscope::Backend::from(backend))),
        (device != 0).then(|| format!("--device {device}")),
        (threads != 0).then(|| format!("--threads {threads}")),
        settings.batch.map(|batch| format!("--batch {batch}")),
        (max_memory != DEFAULT_MAX_MEMORY).then(|| format!("--max-memory {max_memory}")),
        settings.unfused.then(|| "--unfused".into()),
        (reduce != 0).then(|| format!("--reduce {reduce}")),
        settings.region.map(|[x, y, width, height]| format!("--region {x},{y},{width},{height}")),
        settings.layers.map(|layers| format!("--layers {layers}")),
        settings.frame.map(|frame| format!("--frame {frame}")),
    ];
    flags.into_iter().flatten().collect()
}

fn rate_flags(settings: &Settings) -> Vec<String> {
    let flags = [
        settings.qstep.map(|step| format!("--qstep {step}")),
        settings.quality.map(|quality| format!("--quality {quality}")),
        settings.bpp.map(|bits| format!("--bpp {bits}")),
        settings.refine.then(|| "--refine".into()),
    ];
    flags.into_iter().flatten().collect()
}

fn layout_flags(layout: &Layout) -> Vec<String> {
    let size = |[width, height]: [u32; 2]| format!("{width}x{height}");
    let precincts: Vec<_> = layout.precincts.iter().copied().map(size).collect();
    let flags = [
        Some(format!("--levels {} --block {}", layout.levels, size(layout.block))),
        layout.tile.map(|tile| format!("--tile {}", size(tile))),
        (!precincts.is_empty()).then(|| format!("--precincts {}", precincts.join(","))),
        (layout.order != "RPCL").then(|| format!("--order {}", layout.order)),
        layout.tlm.then(|| "--tlm".into()),
        layout.plt.then(|| "--plt".into()),
    ];
    flags.into_iter().flatten().collect()
}

fn names(inputs: &[PathBuf]) -> String {
    inputs.iter().map(|path| quoted(path)).collect::<Vec<_>>().join(" ")
}

fn quoted(path: &Path) -> String {
    let bytes = path.as_os_str().as_encoded_bytes();
    let guard = if bytes.starts_with(b"-") { "./" } else { "" };
    let is_printable = |it: char| it.is_alphanumeric() || it.is_ascii_graphic() || it == ' ';
    let word = match path.to_str() {
        Some(text) if text.chars().all(|it| it.is_alphanumeric() || "/._-+".contains(it)) => {
            text.into()
        }
        Some(text) if text.chars().all(is_printable) => {
            format!("'{}'", text.replace('\'', r"'\''"))
        }
        _ => format!("$'{}'", bytes.escape_ascii()),
    };
    format!("{guard}{word}")
}
