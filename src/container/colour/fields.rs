//! The big-endian fields of a box.

/// The unread part of a box. Each method gives `None` if the box ends first.
pub struct Fields<'a>(pub &'a [u8]);

impl<'a> Fields<'a> {
    pub fn bytes(&mut self, count: usize) -> Option<&'a [u8]> {
        self.0.split_off(..count)
    }

    /// Reads a number of up to eight bytes.
    pub fn number(&mut self, bytes: usize) -> Option<u64> {
        Some(self.bytes(bytes)?.iter().fold(0, |value, &byte| value << 8 | u64::from(byte)))
    }

    pub fn index(&mut self, bytes: usize) -> Option<usize> {
        self.number(bytes).map(|number| number as usize)
    }
}
