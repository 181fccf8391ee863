//! Finds the profiler's lines among other text, and takes them apart.

use std::collections::HashMap;
use std::io::{self, Read};
use std::time::UNIX_EPOCH;

use memchr::memmem;

const FIRST_WORD: &[u8] = b"j2k_profile";
/// No line of the profiler is this long, so anything beyond it was added by a logger and can be cut off.
const LONGEST_LINE: usize = 64 << 10;
const CHUNK: usize = 256 << 10;
/// Keys beyond these bounds are skipped, so that no log can fill the memory with them.
const MOST_KEYS: usize = 512;
const LONGEST_KEY: usize = 64;

#[derive(Clone, Copy, PartialEq, Eq, Debug, Default)]
pub enum Kind {
    #[default]
    Row,
    Summary,
    Failure,
    Job,
    /// A stage of a job on one thread. Only a recording has such lines.
    Step,
}

/// A key by its number in [`Keys`].
pub type KeyId = usize;

macro_rules! known_keys {
    (text: $($text:ident)*; numbers: $($number:ident)*) => {
        /// The keys that are looked up in every line. They have the first numbers.
        #[allow(non_camel_case_types)]
        #[derive(Clone, Copy)]
        pub enum Key { $($text,)* $($number,)* }

        const TEXT_KEYS: usize = [$(stringify!($text)),*].len();
        const KNOWN_KEYS: &[&str] = &[$(stringify!($text),)* $(stringify!($number),)*];
    };
}

known_keys! {
    text: codec op path label started thread kind route_reason;
    numbers: wall_total_us total_us elapsed_us other_us alloc_us cpu_us queue_us page_faults
        pixel_count image_count dispatch_count count
}

/// Gives each key a number when it is first seen.
pub struct Keys {
    names: Vec<String>,
    ids: HashMap<Vec<u8>, KeyId>,
    /// For each key, the key that followed it last time. Rows repeat their order, so this saves most
    /// look-ups.
    successors: Vec<KeyId>,
}

/// One line. Its texts are as they were printed.
#[derive(Default)]
pub struct Line<'a> {
    pub kind: Kind,
    texts: [&'a [u8]; TEXT_KEYS],
    known: [Option<u64>; KNOWN_KEYS.len()],
    pub numbers: &'a [(KeyId, u64)],
}

impl Default for Keys {
    fn default() -> Self {
        let mut keys = Self { names: Vec::new(), ids: HashMap::new(), successors: Vec::new() };
        for name in KNOWN_KEYS {
            keys.id(name.as_bytes());
        }
        keys
    }
}

impl Keys {
    pub fn name(&self, id: KeyId) -> &str {
        &self.names[id]
    }

    pub fn id(&mut self, name: &[u8]) -> Option<KeyId> {
        if let Some(&id) = self.ids.get(name) {
            return Some(id);
        }
        let id = self.names.len();
        (id < MOST_KEYS && name.len() <= LONGEST_KEY).then(|| {
            self.names.push(String::from_utf8_lossy(name).into());
            self.ids.insert(name.into(), id);
            self.successors.push(0);
            id
        })
    }

    /// Takes `KEY=` from the start of `text`. The inner `None` is a key that is skipped.
    fn take(&mut self, text: &mut &[u8], previous: KeyId) -> Option<Option<KeyId>> {
        let expected = self.successors[previous];
        if let Some([b'=', value @ ..]) = text.strip_prefix(self.names[expected].as_bytes()) {
            *text = value;
            return Some(Some(expected));
        }
        let name = take_while(text, |byte| byte.is_ascii_alphanumeric() || byte == b'_');
        *text = text.strip_prefix(b"=").filter(|_| !name.is_empty())?;
        let id = self.id(name);
        self.successors[previous] = id.unwrap_or(0);
        Some(id)
    }

    /// Parses a line. `text` starts with `j2k_profile`, and parsing stops at the first word that is not
    /// `KEY=VALUE`. `numbers` is scratch memory.
    pub fn parse<'a>(
        &mut self,
        text: &'a [u8],
        numbers: &'a mut Vec<(KeyId, u64)>,
    ) -> Option<Line<'a>> {
        let mut text = text.strip_prefix(FIRST_WORD)?;
        let kind = match take_while(&mut text, is_in_value) {
            b"" => Kind::Row,
            b"_summary" => Kind::Summary,
            b"_failure" => Kind::Failure,
            b"_job" => Kind::Job,
            b"_step" => Kind::Step,
            _ => return None,
        };
        let (mut line, mut previous) = (Line { kind, ..Line::default() }, 0);
        numbers.clear();
        while !take_while(&mut text, |byte| matches!(byte, b' ' | b'\t')).is_empty()
            && let Some(id) = self.take(&mut text, previous)
        {
            previous = id.unwrap_or(0);
            match id {
                // Another line has begun, with no line break before it.
                Some(id) if id == Key::codec as usize && !line.texts[id].is_empty() => break,
                Some(id) if id < TEXT_KEYS => line.texts[id] = take_while(&mut text, is_in_value),
                _ => {
                    if let (Some(id), Some(number)) = (id, take_number(&mut text)) {
                        numbers.push((id, number));
                        if let Some(slot) = line.known.get_mut(id) {
                            *slot = Some(number);
                        }
                    }
                }
            }
        }
        line.numbers = numbers;
        // Ordinary text can mention `j2k_profile` too, so a line counts only if it has a `codec` key.
        (!line.text(Key::codec).is_empty()).then_some(line)
    }
}

/// A logger that writes JSON puts a quote or a backslash after the line.
fn is_in_value(byte: u8) -> bool {
    byte > b' ' && byte != b'"' && byte != b'\\'
}

fn take_while<'a>(text: &mut &'a [u8], is_wanted: impl Fn(u8) -> bool) -> &'a [u8] {
    let length = text.iter().position(|&byte| !is_wanted(byte)).unwrap_or(text.len());
    let taken;
    (taken, *text) = text.split_at(length);
    taken
}

/// Takes a value, and gives it if it is a whole number. A bracket or a comma may close the line.
fn take_number(text: &mut &[u8]) -> Option<u64> {
    let digits = take_while(text, |byte| byte.is_ascii_digit());
    let rest = take_while(text, is_in_value);
    if digits.is_empty() || !matches!(rest.first(), None | Some(b'\'' | b',' | b';' | b')' | b']'))
    {
        return None;
    }
    digits
        .iter()
        .try_fold(0u64, |sum, digit| sum.checked_mul(10)?.checked_add((digit - b'0').into()))
}

impl<'a> Line<'a> {
    pub fn text(&self, key: Key) -> &'a [u8] {
        self.texts[key as usize]
    }

    pub fn word(&self, key: Key) -> String {
        String::from_utf8_lossy(self.text(key)).into()
    }

    pub fn number(&self, key: Key) -> Option<u64> {
        self.known[key as usize]
    }

    pub fn started_us(&self) -> Option<u64> {
        clock_us(str::from_utf8(self.text(Key::started)).ok()?)
    }

    /// The line's label, percent-decoded. Empty if it has none.
    pub fn label(&self) -> std::borrow::Cow<'a, str> {
        percent_encoding::percent_decode(self.text(Key::label)).decode_utf8_lossy()
    }
}

/// Microseconds since 1970.
pub fn clock_us(text: &str) -> Option<u64> {
    humantime::parse_rfc3339(text)
        .ok()?
        .duration_since(UNIX_EPOCH)
        .ok()?
        .as_micros()
        .try_into()
        .ok()
}

/// Calls `visit` with the text from each `j2k_profile` to the end of its line.
pub fn scan(mut text: impl Read, mut visit: impl FnMut(&[u8])) -> io::Result<()> {
    let (finder, mut buffer) = (memmem::Finder::new(FIRST_WORD), Vec::new());
    loop {
        let is_last = text.by_ref().take(CHUNK as u64).read_to_end(&mut buffer)? == 0;
        // Keep the buffer's last bytes, in case the chunk ends in the middle of `j2k_profile`.
        let mut kept_from = buffer.len().saturating_sub(FIRST_WORD.len() - 1);
        for start in finder.find_iter(&buffer) {
            let rest = &buffer[start..buffer.len().min(start + LONGEST_LINE)];
            match memchr::memchr2(b'\n', b'\r', rest) {
                Some(length) => visit(&rest[..length]),
                None if is_last || rest.len() == LONGEST_LINE => visit(rest),
                None => {
                    kept_from = start;
                    break;
                }
            }
        }
        if is_last {
            return Ok(());
        }
        buffer.drain(..kept_from);
    }
}
