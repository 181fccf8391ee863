//! Finds the paths that Rust source text names, outside its comments and strings.

pub struct NamedPath {
    /// Starts with `crate` if the text starts it with `crate`, `self::` or `super`.
    pub segments: Vec<String>,
    pub line: usize,
}

/// A word, `::` or one other character, and its line.
type Token<'a> = (&'a str, usize);

/// Every path in the file of `module`. A lone name is a path too, and a group in braces gives one
/// for each of its members.
pub fn paths_in(text: &str, module: &[&str]) -> Vec<NamedPath> {
    let tokens = tokens(text);
    let (mut rest, mut paths) = (&tokens[..], Vec::new());
    // For each open brace, the name of the inline module that it starts, if it starts one.
    let mut scopes = Vec::new();
    while let Some(&(token, _)) = rest.first() {
        match rest {
            [("mod", _), (name, _), ("{", _), after @ ..] => {
                scopes.push(Some(*name));
                rest = after;
            }
            [("mod", _), _, after @ ..] | [("pub", _), ("(", _), _, (")", _), after @ ..] => {
                rest = after;
            }
            _ if token.starts_with(is_in_word) => {
                let inline = scopes.iter().flatten();
                let here: Vec<_> = ["crate"].iter().chain(module).chain(inline).copied().collect();
                read_path(&mut rest, &here, Vec::new(), &mut paths);
            }
            _ => {
                match token {
                    "{" => scopes.push(None),
                    "}" => drop(scopes.pop()),
                    _ => {}
                }
                rest = &rest[1..];
            }
        }
    }
    paths
}

/// Reads the rest of a path that starts with `segments`, in the module `here`.
fn read_path<'a>(
    rest: &mut &[Token<'a>],
    here: &[&'a str],
    mut segments: Vec<&'a str>,
    paths: &mut Vec<NamedPath>,
) {
    let line = rest[0].1;
    while let [(name, _), after @ ..] = *rest {
        if *name == "{" {
            return read_group(rest, here, &segments, paths);
        }
        if !name.starts_with(is_in_word) {
            break;
        }
        let goes_on = matches!(after, [("::", _), ..]);
        if segments.is_empty() && (*name == "super" || (*name == "self" && goes_on)) {
            segments = here.to_vec();
        }
        match *name {
            "self" => {}
            "super" => drop(segments.pop()),
            name => segments.push(name),
        }
        *rest = &after[usize::from(goes_on)..];
        if !goes_on {
            break;
        }
    }
    paths.push(NamedPath { segments: segments.into_iter().map(String::from).collect(), line });
}

/// Reads from an opening brace to its closing one.
fn read_group<'a>(
    rest: &mut &[Token<'a>],
    here: &[&'a str],
    prefix: &[&'a str],
    paths: &mut Vec<NamedPath>,
) {
    while let [(token, _), after @ ..] = *rest {
        *rest = after;
        match (*token, after) {
            ("}", _) => return,
            ("{" | ",", [(next, _), ..]) if *next != "}" => {
                read_path(rest, here, prefix.to_vec(), paths);
            }
            _ => {}
        }
    }
}

fn is_in_word(letter: char) -> bool {
    letter.is_alphanumeric() || letter == '_'
}

fn tokens(mut text: &str) -> Vec<Token<'_>> {
    let (mut tokens, mut line) = (Vec::new(), 1);
    while let Some(first) = text.chars().next() {
        let ignored = comment_length(text).or_else(|| literal_length(text));
        let length = ignored.unwrap_or_else(|| match first {
            _ if text.starts_with("::") => 2,
            _ if is_in_word(first) => text.find(|it| !is_in_word(it)).unwrap_or(text.len()),
            _ => first.len_utf8(),
        });
        let (piece, after) = text.split_at(length);
        if ignored.is_none() && !first.is_whitespace() {
            tokens.push((piece, line));
        }
        (text, line) = (after, line + piece.matches('\n').count());
    }
    tokens
}

fn comment_length(text: &str) -> Option<usize> {
    if text.starts_with("//") {
        return Some(text.find('\n').unwrap_or(text.len()));
    }
    let mut rest = text.strip_prefix("/*")?;
    while !rest.starts_with("*/") {
        let first = rest.chars().next().expect("a comment ends");
        rest = &rest[comment_length_if_nested(rest).unwrap_or(first.len_utf8())..];
    }
    Some(text.len() - rest.len() + 2)
}

fn comment_length_if_nested(text: &str) -> Option<usize> {
    if text.starts_with("/*") { comment_length(text) } else { None }
}

/// The length of the string or character that `text` starts with. A lifetime is neither.
fn literal_length(text: &str) -> Option<usize> {
    if let Some(raw) = text.strip_prefix(['b', 'c']).unwrap_or(text).strip_prefix('r') {
        let quoted = raw.trim_start_matches('#');
        let end = format!("\"{}", &raw[..raw.len() - quoted.len()]);
        let body = quoted.strip_prefix('"')?;
        return Some(text.len() - body.len() + body.find(&end)? + end.len());
    }
    let mut letters = text.char_indices();
    let (_, quote) = letters.next()?;
    let is_character =
        text.starts_with("'\\") || (quote == '\'' && text.chars().nth(2) == Some('\''));
    if quote != '"' && !is_character {
        return None;
    }
    loop {
        match letters.next()? {
            (_, '\\') => drop(letters.next()),
            (place, letter) if letter == quote => return Some(place + 1),
            _ => {}
        }
    }
}
