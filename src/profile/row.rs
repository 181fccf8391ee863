//! The `j2k_profile` line.

use std::io::Write;

use super::keys::Value;

pub(super) fn format(op: &str, path: &str, keys: &[(&str, Value)]) -> String {
    let mut line = String::with_capacity(1024);
    line.extend(["j2k_profile codec=j2k op=", op, " path=", &word(path)]);
    for (key, value) in keys {
        let value = match value {
            Value::Integer(number) => number.to_string(),
            Value::Text(text) => word(text),
        };
        line.extend([" ", key, "=", &value]);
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

/// Writes the line in one piece, so that those of other threads and processes cannot cut it.
pub(super) fn print(mut line: String) {
    line.push('\n');
    // A closed stderr must not fail the operation, and there is nowhere left to say so.
    let _ = std::io::stderr().write_all(line.as_bytes());
}
