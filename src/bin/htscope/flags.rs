//! Words the library's messages with the flags of the subcommand that is running.

use std::sync::OnceLock;

use clap::parser::ValueSource;
use clap::{Arg, ArgGroup, ArgMatches, Command};
use htscope::{Setting, SettingValue, Vocabulary};

use super::profiling::ENCODE_ONLY_GROUPS;

static RUNNING: OnceLock<Flags> = OnceLock::new();

/// The flags that could be added to a command line.
pub struct Flags {
    available: Vec<Arg>,
    given: Vec<String>,
}

/// The vocabulary of this process's subcommand. Before one is known, it has no flags.
pub fn running() -> &'static Flags {
    static NONE: Flags = Flags { available: Vec::new(), given: Vec::new() };
    RUNNING.get().unwrap_or(&NONE)
}

impl Flags {
    /// Takes the flags from clap's own description, so that they cannot go out of date. `command` must
    /// be the one that gave `matches`.
    pub fn of(command: &Command, matches: &ArgMatches) -> Self {
        let (name, matches) = matches.subcommand().expect("clap demands a subcommand");
        let subcommand = command.find_subcommand(name).expect("clap has matched it");
        let (given, absent): (Vec<_>, Vec<_>) = subcommand.get_arguments().partition(|flag| {
            matches.value_source(flag.get_id().as_str()) == Some(ValueSource::CommandLine)
        });
        // `profile` has the flags of both decoding and encoding, but takes only one set at a time.
        let conflicts = given.iter().flat_map(|flag| subcommand.get_arg_conflicts_with(flag));
        let mut refused = Vec::from_iter(conflicts.map(Arg::get_id));
        if absent.iter().any(|flag| flag.get_id() == "encode") {
            let transcodes = given.iter().any(|flag| flag.get_id() == "transcode");
            let unusable = &ENCODE_ONLY_GROUPS[usize::from(transcodes)..];
            let groups = subcommand.get_groups();
            let groups = groups.filter(|it| unusable.contains(&it.get_id().as_str()));
            refused.extend(groups.flat_map(ArgGroup::get_args));
        }
        let flags = subcommand.get_arguments().filter(|flag| !refused.contains(&flag.get_id()));
        let given = given.iter().map(|flag| flag.get_id().to_string()).collect();
        Self { available: flags.cloned().collect(), given }
    }

    /// Whether the flag was typed, as opposed to having its default value.
    pub fn was_given(&self, id: &str) -> bool {
        self.given.iter().any(|given| given == id)
    }

    pub fn make_running(self) {
        RUNNING.get_or_init(|| self);
    }

    fn flag(&self, name: &str) -> Option<&Arg> {
        self.available.iter().find(|flag| flag.get_long() == Some(name))
    }

    /// Advises an output with one of these extensions, if the subcommand can write them all.
    fn output(&self, extensions: &[&str]) -> Option<String> {
        let formats = self.flag("format")?.get_possible_values();
        let is_written = |extension: &&str| formats.iter().any(|it| it.get_name() == *extension);
        extensions.iter().all(is_written).then(|| format!("a .{} output", extensions.join(" or .")))
    }
}

impl Vocabulary for Flags {
    fn name(&self, setting: Setting, value: &SettingValue) -> Option<String> {
        match (setting, value) {
            (Setting::DeviceList, _) => Some("`htscope devices`".into()),
            (Setting::RawComponents, _) => self.output(&["pgx", "raw"]),
            (Setting::Container, SettingValue::Choice("dicom")) => self.output(&["dcm"]),
            (Setting::Container, SettingValue::Choice("codestream")) => self.output(&["j2c"]),
            (Setting::Container, SettingValue::Choice(kind)) => self.output(&[kind]),
            _ => {
                let name = setting.name().replace('_', "-");
                let flag = self.flag(&name)?;
                let value = match (value, flag.get_value_names()) {
                    (SettingValue::Placeholder, Some([placeholder])) => placeholder.to_string(),
                    _ => value.to_string(),
                };
                Some(format!("--{name} {value}").trim_end().to_owned())
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use clap::CommandFactory;
    use clap::error::ErrorKind;

    use super::*;
    use crate::arguments::Arguments;

    /// The shortest line of each subcommand, and the settings that it has beyond the common ones.
    const LINES: [(&str, &str); 15] = [
        ("info in", ""),
        ("devices", ""),
        ("completions bash", ""),
        ("compare old new", ""),
        ("migrate old new", ""),
        ("decode in", "region reduce layers frame level sequence raw_components"),
        ("record", ""),
        ("report in", ""),
        ("tune in", "region reduce layers frame"),
        ("tune in --encode", "levels block tile precincts plt qstep quality bpp refine"),
        ("profile in --transcode", "levels block tile precincts plt"),
        ("transcode in -o out", "levels block tile precincts plt sequence"),
        ("encode in -o out", "levels block tile precincts plt qstep quality bpp refine sequence"),
        ("profile in --encode", "levels block tile precincts plt qstep quality bpp refine"),
        ("profile in", "region reduce layers frame"),
    ];
    const COMMON: &str = "backend device devices threads max_memory batch";

    fn parse(line: &str) -> Result<Flags, clap::Error> {
        let mut command = Arguments::command();
        let program = if line.starts_with("record") { " -- true" } else { "" };
        let matches =
            command.try_get_matches_from_mut(format!("htscope {line}{program}").split(' '))?;
        Ok(Flags::of(&command, &matches))
    }

    #[test]
    fn each_subcommand_names_the_settings_that_it_has_and_no_other() {
        for subcommand in Arguments::command().get_subcommands().map(Command::get_name) {
            assert!(LINES.iter().any(|(line, _)| line.starts_with(subcommand)), "{subcommand}");
        }
        for (line, own) in LINES {
            let flags = parse(line).unwrap();
            for &setting in Setting::ALL {
                let is_expected =
                    COMMON.split(' ').chain(own.split(' ')).any(|it| it == setting.name());
                let words = flags.name(setting, &SettingValue::Unstated);
                assert_eq!(words.is_some(), is_expected, "{line}: {setting:?}");
            }
        }
    }

    #[test]
    fn every_flag_that_is_advised_can_be_added_to_the_line() {
        for (line, _) in LINES {
            let flags = parse(line).unwrap();
            let words =
                Setting::ALL.iter().filter_map(|&it| flags.name(it, &SettingValue::Unstated));
            for flag in words.filter(|words| words.starts_with("--")) {
                let values = ["", " 1", " cpu", " 8x8", " 0,0,1,1"];
                let parses = |value| parse(&format!("{line} {flag}{value}")).is_ok();
                assert!(values.into_iter().any(parses), "{line} {flag}");
            }
        }
        let refusal = parse("profile in --encode --reduce 1").err().map(|error| error.kind());
        assert_eq!(refusal, Some(ErrorKind::ArgumentConflict));
    }

    /// The subcommands that can print a source file's texts, by the start of its path. The first match
    /// counts, and a file with no match belongs to all subcommands. Where names are separated by spaces,
    /// each of those subcommands must have a flag. Where they are separated by `|`, one of them is
    /// enough.
    const PRINTERS: [(&str, &str); 14] = [
        ("analysis/command.rs", "profile|decode|encode|transcode"),
        ("analysis/stored.rs", "compare"),
        ("analysis/compare.rs", "compare"),
        ("analysis/tune.rs", "tune|encode"),
        ("analysis/", "profile"),
        ("arguments.rs", "decode|encode"),
        ("decode/", "decode"),
        ("encode/source.rs", "encode profile"),
        ("encode/", "encode"),
        ("files/mod.rs", "decode"),
        ("outlets.rs", "decode encode transcode"),
        ("outputs.rs", "decode encode transcode"),
        ("recording/suspects.rs", "profile"),
        ("transcode/", "transcode"),
    ];

    /// The flags in a text that the subcommands `printers` lack. A flag that follows the name of another
    /// subcommand is checked against that subcommand.
    fn foreign_flags(text: &str, printers: &str, root: &Command) -> Vec<String> {
        let has = |name: &str, flag: &str| {
            root.find_subcommand(name).unwrap().get_arguments().any(|it| {
                it.get_long().is_some_and(|long| flag == format!("--{long}"))
                    || it.get_short().is_some_and(|short| flag == format!("-{short}"))
            })
        };
        let (mut printers, mut previous, mut foreign) = (printers.to_owned(), "", Vec::new());
        for word in text.split(|it: char| !it.is_ascii_alphanumeric() && it != '-') {
            let is_long =
                word.strip_prefix("--").is_some_and(|it| it.starts_with(char::is_lowercase));
            let is_had = |printer: &str| printer.split('|').any(|name| has(name, word));
            if previous == "htscope" && root.find_subcommand(word).is_some() || word == "Transcode"
            {
                printers = word.to_lowercase();
            } else if (is_long || word == "-o") && !printers.split(' ').all(is_had) {
                foreign.push(word.to_owned());
            }
            previous = word;
        }
        foreign
    }

    #[test]
    fn literal_texts_name_only_flags_of_the_subcommands_that_print_them() {
        let mut root = Arguments::command();
        root.build();
        let names = root.get_subcommands().map(Command::get_name).filter(|&name| name != "help");
        let all = Vec::from_iter(names).join(" ");
        assert_eq!(foreign_flags("use --reduce or --bpp", "encode", &root), ["--reduce"]);
        assert_eq!(foreign_flags("-o, or `htscope profile --runs`", &all, &root), ["-o"]);

        let sources = Path::new(env!("CARGO_MANIFEST_DIR")).join("src/bin/htscope");
        if !sources.is_dir() {
            // Written directly to stderr, because the harness hides what a passing test prints.
            let notice = b"skipped the search for flags: the sources are not on this machine\n";
            return std::io::Write::write_all(&mut std::io::stderr(), notice).unwrap();
        }
        let (mut paths, mut offences, mut files) = (vec![sources.clone()], Vec::new(), 0);
        while let Some(path) = paths.pop() {
            if path.is_dir() {
                paths.extend(path.read_dir().unwrap().map(|entry| entry.unwrap().path()));
            } else if !path.ends_with("tests.rs") {
                let name = path.strip_prefix(&sources).unwrap();
                let known = PRINTERS.iter().find(|(start, _)| name.starts_with(start));
                let printers = known.map_or(&*all, |(_, printers)| printers);
                let text = std::fs::read_to_string(&path).unwrap();
                let code = text.lines().take_while(|&line| line != "mod tests {");
                let code = code.filter(|line| !line.trim_start().starts_with("//"));
                for piece in code.flat_map(|line| line.split('"')) {
                    let flags = foreign_flags(piece, printers, &root);
                    offences.extend(flags.iter().map(|flag| format!("{}: {flag}", name.display())));
                }
                files += 1;
            }
        }
        assert!(files > PRINTERS.len() && offences.is_empty(), "{offences:#?}");
    }

    #[test]
    fn values_and_outputs_are_written_as_the_line_takes_them() {
        let name = |line, setting, value| parse(line).unwrap().name(setting, &value);
        let region = name("decode in", Setting::Region, SettingValue::Placeholder);
        assert_eq!(region.as_deref(), Some("--region X,Y,W,H"));
        let dicom = |line| name(line, Setting::Container, SettingValue::Choice("dicom"));
        assert_eq!(dicom("transcode in -o out").as_deref(), Some("a .dcm output"));
        assert_eq!(dicom("encode in -o out").as_deref(), Some("a .dcm output"));
        assert_eq!(dicom("decode in"), None);
    }
}
