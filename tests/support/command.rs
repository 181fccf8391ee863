//! Runs the `htscope` binary in a folder of its own.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use tempfile::TempDir;

use super::cases;

/// A temporary working folder.
pub struct Sandbox(TempDir);

#[derive(Debug)]
pub struct Outcome {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Sandbox {
    /// Starts with copies of these cases' files.
    pub fn with(case_names: &[&str]) -> Self {
        let sandbox = Self(tempfile::tempdir().unwrap());
        for case in case_names.iter().map(|name| cases::named(name)) {
            sandbox.write(case.file_name(), &super::read(&case));
        }
        sandbox
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: impl AsRef<Path>, content: &[u8]) {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }

    pub fn read(&self, name: impl AsRef<Path>) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    /// The sorted names in a folder, hidden ones too.
    pub fn list(&self, folder: &str) -> Vec<String> {
        let entries = fs::read_dir(self.path(folder)).unwrap();
        let mut names: Vec<_> = entries
            .map(|entry| entry.unwrap().file_name().to_string_lossy().into_owned())
            .collect();
        names.sort();
        names
    }

    /// `arguments` are separated by spaces.
    pub fn command(&self, arguments: &str) -> Command {
        let built = option_env!("CARGO_BIN_EXE_htscope").map(|path| OsStr::new(path).to_owned());
        let mut command = Command::new(std::env::var_os("HTSCOPE_BIN").or(built).unwrap());
        command.current_dir(self.0.path()).args(arguments.split_whitespace());
        command.env_remove("J2K_PROFILE_STAGES").env_remove("J2K_CUDA_TRACE");
        command
    }

    pub fn run(&self, arguments: &str) -> Outcome {
        Outcome::of(&mut self.command(arguments))
    }
}

impl Outcome {
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self {
            status: output.status.code(),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }

    #[track_caller]
    pub fn succeeds(self) -> Self {
        assert_eq!(self.status, Some(0), "{self:?}");
        self
    }

    /// Asserts exit status 1, and that nothing was printed but one error line with these words.
    #[track_caller]
    pub fn fails_with(self, words: &str) {
        assert_eq!((self.status, self.stderr.lines().count()), (Some(1), 1), "{self:?}");
        assert!(self.stderr.starts_with("error: ") && self.stderr.contains(words), "{self:?}");
        assert_eq!(self.stdout, "");
    }
}
