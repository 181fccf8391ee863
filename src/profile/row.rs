//! The `j2k_profile` line, whose form the other lines share.

use std::fmt::Write as _;
use std::io::Write;

use super::keys::Value;

pub(super) fn format(op: &str, path: &str, keys: &[(&str, Value)]) -> String {
    line("j2k_profile", Some(op), path, keys)
}

/// Formats a line like a row, but starting with `first_word`.
pub(super) fn line(
    first_word: &str,
    op: Option<&str>,
    path: &str,
    keys: &[(&str, Value)],
) -> String {
    let mut line = String::with_capacity(1280);
    line.extend([first_word, " codec=j2k"]);
    if let Some(op) = op {
        line.extend([" op=", op]);
    }
    line.extend([" path=", &word(path)]);
    for (key, value) in keys {
        line.extend([" ", key, "="]);
        match value {
            Value::Integer(number) => write!(line, "{number}").expect("a string takes any text"),
            Value::Text(text) => line += &word(text),
        }
    }
    line
}

/// Rows have no quoting, so whatever could end a value or a line becomes `_`.
pub(super) fn word(text: &str) -> String {
    if text.is_empty() {
        return "none".into();
    }
    text.replace(|c: char| c.is_whitespace() || c.is_control() || c == '=', "_")
}

/// Writes the line in one piece, so that output from other threads and processes cannot split it.
pub(super) fn print(mut line: String) {
    line.push('\n');
    // A closed stderr must not fail the operation, and there is nowhere left to say so.
    let _ = std::io::stderr().write_all(line.as_bytes());
}
