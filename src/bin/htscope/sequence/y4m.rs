//! YUV4MPEG2, the uncompressed video that ffmpeg reads and writes through pipes.

use std::io::{BufRead, Read};

use htscope::{Error, ErrorKind, Image, Layout, PixelFormat, Result, Setting};

pub const SIGNATURE: &[u8] = b"YUV4MPEG2 ";
pub const FRAME_START: &[u8] = b"FRAME\n";
/// Starts the note: the codestream comment in which each frame keeps its video's parameters. The library
/// has the same prefix.
const NOTE_PREFIX: &str = "htscope:y4m ";
const LONGEST_LINE: u64 = 4096;
const DEPTHS: [u8; 6] = [8, 9, 10, 12, 14, 16];
/// Each sampling's name, number of components and chroma subsampling. For frames without a note, the
/// first one that fits is written.
const SAMPLINGS: [(&str, usize, [u8; 2]); 9] = [
    ("mono", 1, [1, 1]),
    ("420jpeg", 3, [2, 2]),
    ("420", 3, [2, 2]),
    ("420mpeg2", 3, [2, 2]),
    ("420paldv", 3, [2, 2]),
    ("422", 3, [2, 1]),
    ("444", 3, [1, 1]),
    ("411", 3, [4, 1]),
    ("444alpha", 4, [1, 1]),
];

/// An iterator over a video's frames, which reads them as they come. It ends after an error.
pub struct Video<R> {
    /// `None` once the video has ended.
    stream: Option<R>,
    pub format: PixelFormat,
    /// The comment for each frame's codestream, with all of the video's parameters except its size.
    pub note: String,
    /// Whether a frame has had parameters of its own, which are not kept.
    pub had_frame_parameters: bool,
}

/// The values of the `C` parameter, each with the format that it stands for.
fn colour_spaces(width: u32, height: u32) -> impl Iterator<Item = (String, PixelFormat)> {
    let all = SAMPLINGS.into_iter().flat_map(|sampling| DEPTHS.map(|bits| (sampling, bits)));
    all.filter_map(move |((name, count, subsampling), bits)| {
        let name = match (name, bits) {
            (_, 8) => name.to_owned(),
            ("mono", _) => format!("mono{bits}"),
            ("420" | "422" | "444", _) => format!("{name}p{bits}"),
            _ => return None,
        };
        let format = PixelFormat::new(width, height, count, bits, false, Layout::Planar);
        Some((
            name,
            (1..count.min(3)).fold(format, |it, chroma| it.subsampled(chroma, subsampling)),
        ))
    })
}

fn damaged(fault: &str) -> Error {
    Error::new(ErrorKind::Corrupt, format!("the video is damaged: {fault}"), "write it again")
}

fn read_error(error: std::io::Error) -> Error {
    match error.kind() {
        std::io::ErrorKind::UnexpectedEof => {
            Error::new(ErrorKind::Truncated, "the video is cut short", "write it again")
        }
        _ => Error::new(
            ErrorKind::Io,
            format!("cannot read the video: {error}"),
            "check what writes it",
        ),
    }
}

/// Reads a header line. The result is empty at the end of the stream.
fn read_line(stream: &mut impl BufRead) -> Result<String> {
    let mut line = Vec::new();
    stream.take(LONGEST_LINE).read_until(b'\n', &mut line).map_err(read_error)?;
    match line.last() {
        None | Some(b'\n') => Ok(String::from_utf8_lossy(&line).into()),
        _ if line.len() as u64 == LONGEST_LINE => Err(damaged("a header has no end")),
        _ => Err(read_error(std::io::ErrorKind::UnexpectedEof.into())),
    }
}

/// The parameters in a header or a note, except for the width and height.
fn parameters(text: &str) -> impl Iterator<Item = &str> {
    let words = text.split_ascii_whitespace();
    words.filter(|word| {
        !word.starts_with(['W', 'H']) && word.bytes().all(|it| it.is_ascii_graphic())
    })
}

impl<R: BufRead> Video<R> {
    /// The stream starts with the [`SIGNATURE`].
    pub fn open(mut stream: R, max_memory: u64) -> Result<Self> {
        let line = read_line(&mut stream)?;
        let line = line.split_once(' ').unwrap_or_default().1;
        let value = |key| line.split_ascii_whitespace().find_map(|word| word.strip_prefix(key));
        let side = |key| {
            value(key)
                .and_then(|it| it.parse().ok())
                .filter(|&it| it > 0)
                .ok_or_else(|| damaged("it states no size"))
        };
        let name = value('C').unwrap_or("420jpeg");
        let (_, format) = colour_spaces(side('W')?, side('H')?)
            .find(|(known, _)| known == name)
            .ok_or_else(|| {
                Error::unsupported(
                    format_args!("Y4M with the colour space {name:.20}"),
                    "convert it, as with -pix_fmt yuv444p",
                )
            })?;
        if format.byte_len() > max_memory {
            let cause = format!(
                "a frame needs {} bytes, over the budget of {max_memory}",
                format.byte_len()
            );
            return Err(Error::new(ErrorKind::Limit, cause, ("raise ", Setting::MaxMemory)));
        }
        if stream.fill_buf().map_err(read_error)?.is_empty() {
            return Err(Error::new(
                ErrorKind::Truncated,
                "the video has no frame",
                "write it again",
            ));
        }
        let note = format!("{NOTE_PREFIX}{}", Vec::from_iter(parameters(line)).join(" "));
        Ok(Self { stream: Some(stream), format, note, had_frame_parameters: false })
    }

    /// Waits until the next frame starts or the stream ends.
    pub fn has_ended(&mut self) -> bool {
        self.stream.as_mut().is_none_or(|stream| stream.fill_buf().is_ok_and(<[u8]>::is_empty))
    }

    fn read_frame(&mut self, stream: &mut R) -> Result<Option<Image>> {
        match read_line(stream)?.as_bytes() {
            [] => return Ok(None),
            FRAME_START => {}
            line if line.starts_with(b"FRAME ") => self.had_frame_parameters = true,
            _ => return Err(damaged("a frame does not start with FRAME")),
        }
        let mut image = Image::new(self.format.clone())?;
        stream.read_exact(image.as_bytes_mut()).map_err(read_error)?;
        if cfg!(target_endian = "big") && self.format.bytes_per_sample() == 2 {
            image.as_bytes_mut().chunks_exact_mut(2).for_each(<[u8]>::reverse);
        }
        Ok(Some(image))
    }
}

impl<R: BufRead> Iterator for Video<R> {
    type Item = Result<Image>;

    fn next(&mut self) -> Option<Self::Item> {
        let mut stream = self.stream.take()?;
        let frame = self.read_frame(&mut stream).transpose()?;
        self.stream = frame.is_ok().then_some(stream);
        Some(frame)
    }
}

/// The note among a codestream's comments, without its prefix.
pub fn note_in(comments: &[String]) -> Option<&str> {
    comments.iter().find_map(|comment| comment.strip_prefix(NOTE_PREFIX))
}

/// The header line of a video whose frames have this format. `rate` overrides the frame rate in the
/// note.
pub fn header(format: &PixelFormat, note: Option<&str>, rate: Option<[u32; 2]>) -> Result<String> {
    let PixelFormat { width, height, ref components, .. } = *format;
    let mut words = Vec::from_iter(parameters(note.unwrap_or("F25:1 Ip A0:0")).map(String::from));
    let fitting =
        Vec::from_iter(colour_spaces(width, height).filter(|(_, it)| it.components == *components));
    let Some((first_name, _)) = fitting.first() else {
        let what = "Y4M of these components, which need one depth, no sign, and chroma as in 4:2:0, 4:2:2 or 4:4:4";
        return Err(Error::unsupported(what, "write .raw or pictures"));
    };
    if !words
        .iter()
        .any(|word| fitting.iter().any(|(name, _)| word.strip_prefix('C') == Some(name)))
    {
        words.retain(|word| !word.starts_with('C'));
        words.push(format!("C{first_name}"));
    }
    if let Some([frames, seconds]) = rate {
        words.retain(|word| !word.starts_with('F'));
        words.insert(0, format!("F{frames}:{seconds}"));
    }
    Ok(format!("YUV4MPEG2 W{width} H{height} {}\n", words.join(" ")))
}
