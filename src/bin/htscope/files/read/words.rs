//! The text headers of PNM and PGX: words between white space and `#` comments.

use htscope::{Error, Result};

pub struct Words<'a> {
    file: &'a [u8],
    pub position: usize,
}

impl<'a> Words<'a> {
    pub fn new(file: &'a [u8], position: usize) -> Self {
        Self { file, position }
    }

    /// Skips to the next word, and gives its first byte.
    pub fn peek(&mut self) -> Option<u8> {
        loop {
            self.take_while(|byte| byte.is_ascii_whitespace() || byte == b'\x0B');
            match self.file.get(self.position) {
                Some(b'#') => self.rest_of_line(),
                next => return next.copied(),
            };
        }
    }

    pub fn word(&mut self) -> &'a [u8] {
        self.peek();
        self.take_while(|byte| byte.is_ascii_alphabetic())
    }

    pub fn rest_of_line(&mut self) -> &'a [u8] {
        self.take_while(|byte| byte != b'\n' && byte != b'\r')
    }

    /// `what` names the number in an error.
    pub fn number(&mut self, what: &str) -> Result<u64> {
        self.digits(usize::MAX, what)
    }

    /// A number of at most `limit` digits.
    pub fn digits(&mut self, limit: usize, what: &str) -> Result<u64> {
        if self.peek().is_none() {
            return Err(Error::truncated(self.position, what));
        }
        let rest = &self.file[self.position..];
        let length = rest.iter().take(limit).take_while(|byte| byte.is_ascii_digit()).count();
        let number = str::from_utf8(&rest[..length]).ok().and_then(|text| text.parse().ok());
        let fault = || Error::corrupt(self.position, format_args!("{what} is not a whole number"));
        let number = number.ok_or_else(fault)?;
        self.position += length;
        Ok(number)
    }

    /// Where `length` bytes of binary samples start, after the header's last word.
    ///
    /// The formats allow exactly one byte of white space there, and the first samples may themselves
    /// look like white space. But files written on Windows have CR LF, and some have a space before it.
    /// That longer ending is accepted if exactly `length` bytes follow it, or if the header uses CR LF
    /// too.
    pub fn start_of_samples(mut self, length: u64) -> usize {
        if self.file.get(self.position) == Some(&b'#') {
            self.rest_of_line();
        }
        let (header, strict) = (&self.file[..self.position], self.position + 1);
        self.take_while(|byte| byte == b' ' || byte == b'\t');
        let (lenient, is_habit) = match self.file[self.position..] {
            [b'\r', b'\n', ..] => (self.position + 2, header.windows(2).any(|w| w == b"\r\n")),
            [b'\n', ..] => (self.position + 1, false),
            _ => return strict,
        };
        let left = (self.file.len() - lenient) as u64;
        if left == length || is_habit { lenient } else { strict }
    }

    fn take_while(&mut self, wanted: impl Fn(u8) -> bool) -> &'a [u8] {
        let rest = &self.file[self.position..];
        let length = rest.iter().take_while(|&&byte| wanted(byte)).count();
        self.position += length;
        &rest[..length]
    }
}
