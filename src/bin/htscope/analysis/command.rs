//! Builds the command lines that apply a set of settings. Each file name is quoted to be one shell word.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use htscope::DEFAULT_MAX_MEMORY;

use super::format::{Backend, Input, Layout, Operation, Place, Recoding, Settings};

/// More files than this are written as a shell pattern, if a pattern matches exactly those files.
const MOST_NAMES: usize = 8;

/// What the user typed, beyond the settings.
#[derive(Clone, Default)]
pub struct Invocation {
    /// The files and folders as they were named.
    pub arguments: Vec<PathBuf>,
    /// The files that `arguments` expand to, whether or not they could be read.
    pub listed: Vec<PathBuf>,
    pub output: Option<PathBuf>,
    pub replaced_by: Option<PathBuf>,
    /// The layout flags that were typed, for use in a transcode's command line.
    pub layout_flags: Vec<String>,
}

/// Builds the command lines for one workload.
pub struct Commands<'a> {
    pub operation: Operation,
    pub invocation: &'a Invocation,
    pub inputs: &'a [Input],
    /// One for each input.
    pub paths: Vec<PathBuf>,
}

impl Invocation {
    pub fn names_several(&self) -> bool {
        self.arguments.len() > 1 || self.arguments.iter().any(|path| path.is_dir())
    }

    /// The output path and the `--format` value for these settings. A file's extension sets its format,
    /// so a single output file gets another extension instead of the flag.
    pub fn output_for(&self, settings: &Settings) -> Option<(PathBuf, Option<String>)> {
        let output = self.output.clone()?;
        let is_folder = self.names_several()
            || output.is_dir()
            || output.extension().is_none()
            || output.to_string_lossy().ends_with(std::path::is_separator);
        Some(match &settings.format {
            Some(format) if !is_folder => (output.with_extension(format), None),
            format => (output, format.clone()),
        })
    }
}

impl Commands<'_> {
    fn verb(&self) -> &'static str {
        match self.operation {
            Operation::Decode => "decode",
            Operation::Encode => "encode",
            Operation::Transcode => "transcode",
        }
    }

    /// The flags that `profile` shares with the operation's own command, except for the output.
    fn flags(&self, settings: &Settings) -> Vec<String> {
        let coding = match self.operation {
            Operation::Decode => Vec::new(),
            Operation::Transcode => self.invocation.layout_flags.clone(),
            Operation::Encode => {
                let layout = settings.layout.as_ref().unwrap_or(&self.inputs[0].layout);
                [rate_flags(settings), layout_flags(layout)].concat()
            }
        };
        [coding, flags(settings)].concat()
    }

    /// The arguments of the `decode`, `encode` or `transcode` command that is being profiled.
    pub fn job(&self, settings: &Settings, output: &Path, format: Option<&str>) -> Vec<OsString> {
        let flags = self.flags(settings).join(" ");
        let mut words = Vec::from_iter(
            [self.verb()].into_iter().chain(flags.split_whitespace()).map(OsString::from),
        );
        words.push(["--output=".as_ref(), output.as_os_str()].into_iter().collect());
        words.extend(format.map(|format| format!("--format={format}").into()));
        words.push("--".into());
        let Invocation { arguments, listed, replaced_by, .. } = self.invocation;
        // A later run must not take the outputs of an earlier one for inputs.
        let is_output = |path: &PathBuf| {
            path.is_dir() && same_file::is_same_file(path, output).unwrap_or(false)
        };
        let by_name = replaced_by.is_some() || arguments.iter().any(is_output);
        words.extend(if by_name { listed } else { arguments }.iter().map(OsString::from));
        words
    }

    /// A line that applies the settings and profiles again.
    pub fn profile(&self, settings: &Settings) -> String {
        let (mut inputs, mut words) = (names(&self.invocation.arguments), Vec::new());
        let mut replaced_by = self.invocation.replaced_by.clone();
        if let Some((line, folder)) = self.recoding(settings) {
            words.push(format!("{line} &&"));
            match self.recodes_all(settings) {
                true => (inputs, replaced_by) = (quoted(&folder), None),
                false => replaced_by = Some(folder),
            }
        }
        words.push(self.profile_of(&inputs, settings));
        words.extend(replaced_by.map(|folder| format!("--replaced-by {}", quoted(&folder))));
        if let Some((output, format)) = self.invocation.output_for(settings) {
            words.push(format!("-o {}", quoted(&output)));
            words.extend(format.map(|format| format!("--format {format}")));
        }
        words.join(" ")
    }

    /// A line that profiles only the file at index `place`, and writes nothing.
    pub fn profile_alone(&self, place: usize, settings: &Settings) -> String {
        self.profile_of(&quoted(&self.paths[place]), &Settings { batch: None, ..settings.clone() })
    }

    fn profile_of(&self, inputs: &str, settings: &Settings) -> String {
        let mut words = vec!["htscope profile".to_owned()];
        let decodes = self.operation == Operation::Decode;
        words.extend((!decodes).then(|| format!("--{}", self.verb())));
        words.push(inputs.into());
        words.extend(self.flags(settings));
        let stays_on_device = decodes && matches!(settings.backend, Backend::Cuda | Backend::Wgpu);
        match settings.pixels {
            _ if self.invocation.output.is_some() => {}
            Place::Host if stays_on_device => words.push("--pixels host".into()),
            Place::Device if !stays_on_device => words.push("--pixels device".into()),
            _ => {}
        }
        words.extend(settings.keep_open.then(|| "--keep-open".into()));
        words.extend(settings.cold.then(|| "--cold".into()));
        words.join(" ")
    }

    /// A line that does the work itself with these settings, without profiling.
    pub fn work(&self, settings: &Settings) -> String {
        let (verb, inputs) = (self.verb(), names(&self.invocation.arguments));
        let start = match self.recoding(settings) {
            Some((line, folder)) => format!("{line} && htscope {verb} {}", quoted(&folder)),
            None if self.operation == Operation::Decode => format!("htscope {verb} {inputs}"),
            None => format!("htscope {verb} {inputs} -o {}", quoted(&new_folder("encoded"))),
        };
        [vec![start], self.flags(settings)].concat().join(" ")
    }

    fn recodes_all(&self, settings: &Settings) -> bool {
        let count = settings.only.as_ref().map_or(self.paths.len(), Vec::len);
        count >= self.invocation.listed.len()
    }

    /// The line that re-codes the files which the settings name, and the folder that it fills.
    pub(super) fn recoding(&self, settings: &Settings) -> Option<(String, PathBuf)> {
        if self.operation != Operation::Decode || !settings.recodes() {
            return None;
        }
        let Invocation { arguments, replaced_by, .. } = self.invocation;
        let places = settings.only.clone().unwrap_or_else(|| (0..self.paths.len()).collect());
        let files = match self.recodes_all(settings) && replaced_by.is_none() {
            true => names(arguments),
            false => self.names_of(&places),
        };
        // Reusing the `--replaced-by` folder keeps the earlier replacements in use. That is not possible
        // if a file to re-code is in the folder, since it would overwrite itself.
        let is_free =
            |folder: &PathBuf| places.iter().all(|&it| !self.paths[it].starts_with(folder));
        let folder = replaced_by.clone().filter(is_free).unwrap_or_else(|| new_folder("recoded"));
        let target = quoted(&folder);
        let words = match (&settings.layout, &settings.transcode) {
            (Some(layout), _) => {
                let pixels = quoted(&new_folder("recoded-pixels"));
                let decode = format!("htscope decode {files} -o {pixels} --format npy");
                let bare = if self.inputs[places[0]].bare { " --format j2c" } else { "" };
                let encode = format!("{decode} && htscope encode {pixels} -o {target}{bare}");
                [vec![encode], layout_flags(layout)].concat()
            }
            (None, recoding) => {
                let Recoding { block, precincts, index } = recoding.clone()?;
                let words = [
                    Some(format!("htscope transcode {files} -o {target}")),
                    block.map(|[width, height]| format!("--block {width}x{height}")),
                    precincts.map(|[width, height]| format!("--precincts {width}x{height}")),
                    index.then(|| "--tlm --plt".into()),
                ];
                words.into_iter().flatten().collect()
            }
        };
        Some((words.join(" "), folder))
    }

    fn names_of(&self, places: &[usize]) -> String {
        let paths = Vec::from_iter(places.iter().map(|&place| self.paths[place].clone()));
        // A pattern is safe only in a folder that was named as an argument, because only there do we
        // know which other files it would match.
        let pattern = |path: &PathBuf| {
            let folder = path
                .parent()
                .filter(|it| self.invocation.arguments.iter().any(|named| named == it))?;
            let is_hidden = path.file_name()?.as_encoded_bytes().starts_with(b".");
            let extension =
                path.extension()?.to_str().filter(|it| it.starts_with('j') && !is_hidden)?;
            Some(format!("{}*.{}", quoted(&folder.join("")), quoted(extension.as_ref())))
        };
        let Some(patterns) = paths.iter().map(pattern).collect::<Option<BTreeSet<_>>>() else {
            return names(&paths);
        };
        let listed = self.invocation.listed.iter().filter_map(pattern);
        let names_just_them = listed.filter(|it| patterns.contains(it)).count() == paths.len()
            && self.invocation.replaced_by.is_none();
        match paths.len() > MOST_NAMES && names_just_them {
            true => Vec::from_iter(patterns).join(" "),
            false => names(&paths),
        }
    }
}

/// A folder name that does not exist yet, so that no file is overwritten and no older file is mistaken
/// for a new output.
fn new_folder(name: &str) -> PathBuf {
    let numbered = (2..).map(|number| format!("{name}-{number}"));
    let mut names = [name.to_owned()].into_iter().chain(numbered);
    let free = names.find(|name| Path::new(name).symlink_metadata().is_err());
    format!("{}/", free.expect("the numbers do not end")).into()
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

pub fn names(inputs: &[PathBuf]) -> String {
    inputs.iter().map(|path| quoted(path)).collect::<Vec<_>>().join(" ")
}

fn quoted(path: &Path) -> String {
    let path = crate::remote::shown(path);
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
