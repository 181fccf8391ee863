//! Splits a stream of concatenated codestreams or JP2-family files into the single files.
//!
//! It follows the lengths that they state (T.800 A.4 and I.4). Damage is left for the decoder to report.

use std::io::{BufRead, Read};

use htscope::{ContainerKind, Error, ErrorKind, Result, Setting, Signature};

const SOC: &[u8] = &[0xFF, 0x4F];
const SOT: [u8; 2] = [0xFF, 0x90];
const SOD: [u8; 2] = [0xFF, 0x93];
const EOC: [u8; 2] = [0xFF, 0xD9];
const SIGNATURE_BOX_HEADER: [u8; 8] = *b"\0\0\0\x0CjP  ";
/// The offset from an SOT marker to the end of its length field. A tile-part's length counts from the
/// marker.
const TILE_PART_LENGTH_END: u64 = 10;
/// Memory is asked for in steps, since a damaged length can be anything.
const LONGEST_STEP: u64 = 16 << 20;

pub struct Concatenated<R> {
    stream: R,
    max_memory: u64,
    /// What has been read of the next file.
    file: Vec<u8>,
    is_first: bool,
    is_dicom: bool,
    has_failed: bool,
}

/// Why a file ends before its lengths say.
enum Stop {
    EndOfStream,
    Failed(Error),
}

type Step<T = ()> = std::result::Result<T, Stop>;

fn unreadable(error: std::io::Error) -> Error {
    Error::new(ErrorKind::Io, format!("cannot read the stream: {error}"), "check what writes it")
}

impl<R: BufRead> Concatenated<R> {
    pub fn new(stream: R, max_memory: u64) -> Self {
        Self {
            stream,
            max_memory,
            file: Vec::new(),
            is_first: true,
            is_dicom: false,
            has_failed: false,
        }
    }

    pub fn is_dicom(&self) -> bool {
        self.is_dicom
    }

    /// Waits until the next file starts or the stream ends.
    pub fn has_ended(&mut self) -> Result<bool> {
        if !self.file.is_empty() {
            return Ok(false);
        }
        // Zeros between files are padding, except for the three that start a signature box.
        let mut zeros = 0;
        loop {
            let ahead = self.stream.fill_buf().map_err(unreadable)?;
            let count = ahead.iter().take_while(|&&byte| byte == 0).count();
            let (next, is_empty) = (ahead.get(count).copied(), ahead.is_empty());
            self.stream.consume(count);
            zeros += count;
            if next == Some(SIGNATURE_BOX_HEADER[3]) {
                self.file.resize(zeros.min(3), 0);
            }
            if next.is_some() || is_empty {
                return Ok(is_empty);
            }
        }
    }

    fn read_file(&mut self) -> Step {
        self.read(SOC.len().saturating_sub(self.file.len()) as u64)?;
        if self.file == SOC {
            return self.read_codestream();
        }
        self.read((SIGNATURE_BOX_HEADER.len() - self.file.len()) as u64)?;
        if self.file == SIGNATURE_BOX_HEADER {
            return self.read_boxes();
        }
        // No other kind of file states where it ends, so it takes the rest of the stream. If it cannot
        // be decoded anyway, only its start is read.
        self.read(htscope::FileOptions::START_BYTES)?;
        let signature = Signature::of(&self.file);
        if signature.could_be_jpeg2000() || signature.other_format() == Some("a TIFF picture") {
            return self.read(u64::MAX);
        }
        self.has_failed = true;
        Ok(())
    }

    /// Reads the rest of a file of boxes, after the header of its signature box.
    fn read_boxes(&mut self) -> Step {
        let mut header = SIGNATURE_BOX_HEADER;
        loop {
            let [a, b, c, d, name @ ..] = header;
            match u32::from_be_bytes([a, b, c, d]) {
                0 if &name == b"jp2c" => {
                    return self.read(SOC.len() as u64).and_then(|()| self.read_codestream());
                }
                0 => return self.read(u64::MAX),
                1 => {
                    let length = u64::from_be_bytes(self.next_bytes()?);
                    self.read(length.saturating_sub(16))?;
                }
                length => self.read(u64::from(length).saturating_sub(8))?,
            }
            header = self.next_bytes()?;
            if header == SIGNATURE_BOX_HEADER {
                return Ok(());
            }
        }
    }

    /// Reads the rest of a codestream, after its SOC marker.
    fn read_codestream(&mut self) -> Step {
        loop {
            match self.next_bytes()? {
                EOC => return Ok(()),
                SOT => {
                    let [_, _, _, _, length @ ..] = self.next_bytes::<8>()?;
                    // A length of 0 means that the tile-part runs to EOC. Its header is then read marker
                    // by marker, like the main header.
                    self.read(
                        u64::from(u32::from_be_bytes(length))
                            .checked_sub(TILE_PART_LENGTH_END)
                            .unwrap_or(2),
                    )?;
                }
                [0xFF, 0x30..=0x3F] => {}
                marker @ [0xFF, 0x40..=0xFE] if marker != SOD => {
                    let length = u16::from_be_bytes(self.next_bytes()?);
                    self.read(u64::from(length).saturating_sub(2))?;
                }
                // Scan for EOC, whose code cannot occur inside packets.
                _ => {
                    while !self.file.ends_with(&EOC) {
                        let ahead =
                            self.stream.fill_buf().map_err(|it| Stop::Failed(unreadable(it)))?;
                        let count = ahead
                            .iter()
                            .position(|&byte| byte == EOC[1])
                            .map_or(ahead.len(), |it| it + 1);
                        self.read(count.max(1) as u64)?;
                    }
                    return Ok(());
                }
            }
        }
    }

    fn next_bytes<const N: usize>(&mut self) -> Step<[u8; N]> {
        self.read(N as u64)?;
        Ok(*self.file.last_chunk().expect("they have just been read"))
    }

    fn read(&mut self, mut count: u64) -> Step {
        while count > 0 {
            let step = count
                .min(LONGEST_STEP)
                .min(self.max_memory.saturating_sub(self.file.len() as u64).saturating_add(1));
            let no_room =
                |_| Error::out_of_memory("there is no memory for the frame", "free some memory");
            self.file.try_reserve(step as usize).map_err(|it| Stop::Failed(no_room(it)))?;
            let read = self.stream.by_ref().take(step).read_to_end(&mut self.file);
            if read.map_err(|it| Stop::Failed(unreadable(it)))? < step as usize {
                return Err(Stop::EndOfStream);
            }
            if self.file.len() as u64 > self.max_memory {
                let cause = format!(
                    "the file is larger than the memory budget of {} bytes",
                    self.max_memory
                );
                return Err(Stop::Failed(Error::new(
                    ErrorKind::Limit,
                    cause,
                    ("raise ", Setting::MaxMemory),
                )));
            }
            count -= step;
        }
        Ok(())
    }
}

impl<R: BufRead> Iterator for Concatenated<R> {
    type Item = Result<Vec<u8>>;

    /// An empty stream has one file, which is empty.
    fn next(&mut self) -> Option<Self::Item> {
        let has_ended = match std::mem::take(&mut self.is_first) {
            true => Ok(false),
            false if self.has_failed => Ok(true),
            false => self.has_ended(),
        };
        let outcome = match has_ended {
            Ok(true) => return None,
            Ok(false) => self.read_file(),
            Err(error) => Err(Stop::Failed(error)),
        };
        let mut file = std::mem::take(&mut self.file);
        if let Err(Stop::Failed(error)) = outcome {
            self.has_failed = true;
            return Some(Err(error));
        }
        // The end of a file of boxes shows only when the next file's signature box has been read. Those
        // bytes are kept for the next file.
        if outcome.is_ok()
            && file.len() > SIGNATURE_BOX_HEADER.len()
            && file.ends_with(&SIGNATURE_BOX_HEADER)
        {
            self.file = file.split_off(file.len() - SIGNATURE_BOX_HEADER.len());
        }
        self.is_dicom = Signature::of(&file).container() == Some(ContainerKind::Dicom);
        Some(Ok(file))
    }
}
