//! Errors and warnings are worded by each front, and the library's own text names no front's terms.

use std::path::{Path, PathBuf};

use htscope::{Error, ErrorKind, Remedy, Setting, SettingValue, Vocabulary, Warning, WarningKind};

/// A front that has only these settings, as flags.
struct Only(&'static [Setting]);

impl Vocabulary for Only {
    fn name(&self, setting: Setting, value: &SettingValue) -> Option<String> {
        let flag = format!("--{} {value}", setting.name());
        self.0.contains(&setting).then(|| flag.trim_end().to_owned())
    }
}

#[test]
fn a_remedy_keeps_the_alternatives_that_the_front_has() {
    use Setting::{Backend, MaxMemory, Reduce, Region};
    let remedy = Remedy::new(("raise ", MaxMemory)).or(("use ", Reduce)).or(("use ", Region));
    let error = Error::new(ErrorKind::Limit, "too large", remedy);
    let worded = |settings| error.worded(&Only(settings));
    assert_eq!(
        worded(&[MaxMemory, Reduce, Region]),
        "too large; raise --max_memory, or use --reduce or --region"
    );
    assert_eq!(worded(&[Region]), "too large; use --region");
    assert_eq!(worded(&[Backend]), "too large; no option here changes that");
    assert_eq!(
        error.to_string(),
        "too large; raise max_memory, or use Request::reduce or Request::region"
    );

    let warning = Warning::new(WarningKind::Changed, (Backend.choice("cuda"), " was slow"))
        .with_remedy(("use ", Backend.choice("cpu")));
    assert_eq!(warning.worded(&Only(&[Backend])), "--backend cuda was slow; use --backend cpu");
    assert_eq!(warning.worded(&Only(&[])), "backend cuda was slow");
    assert_eq!(warning.to_string(), "Backend::Cuda was slow; use Backend::Cpu");
}

#[test]
fn a_users_text_is_shown_as_it_is() {
    let name = "--reduce {max_memory} Request::frame.jph: ";
    let error = Error::new(ErrorKind::Io, "unreadable", "try again").prefixed(name);
    assert_eq!(error.worded(&Only(&[])), format!("{name}unreadable; try again"));
}

fn library_sources(folder: &Path, found: &mut Vec<PathBuf>) {
    for entry in std::fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        if path.ends_with("src/bin") {
            continue;
        }
        if path.is_dir() { library_sources(&path, found) } else { found.push(path) }
    }
}

#[test]
fn the_library_spells_out_no_flag() {
    let (folder, mut sources) = (Path::new(env!("CARGO_MANIFEST_DIR")).join("src"), Vec::new());
    if !folder.is_dir() {
        // Straight to the stream, because the harness hides what a passing test prints.
        let notice = b"skipped the search for flags: the sources are not on this machine\n";
        return std::io::Write::write_all(&mut std::io::stderr(), notice).unwrap();
    }
    library_sources(&folder, &mut sources);
    assert!(sources.iter().any(|path| path.ends_with("limits.rs")));
    let has_flag = |line: &&str| {
        let mut after_dashes = line.split("--").skip(1);
        !line.trim_start().starts_with("//")
            && after_dashes.any(|rest| rest.starts_with(|first: char| first.is_ascii_lowercase()))
    };
    let mut offences = Vec::new();
    for path in sources {
        let text = std::fs::read_to_string(&path).unwrap();
        let lines = text.lines().filter(has_flag);
        offences.extend(lines.map(|line| format!("{}: {}", path.display(), line.trim())));
    }
    assert!(offences.is_empty(), "name a `Setting` in place of the flag: {offences:#?}");
}
