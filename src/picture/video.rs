//! The note that a codestream has if it was a frame of a Y4M video.

use crate::codestream::comment_starting;
use crate::container::locate;
use crate::error::{ErrorKind, Result};
use crate::image::colour::{ColourDescription, ColourSpace};
use crate::io::Input;

/// The video's own parameters follow it. `docs/pipes.md` describes the note.
const PREFIX: &str = "htscope:y4m ";

/// Nothing else says that a bare codestream has YCbCr, or that any has the studio's range.
pub fn describe(file: Input, colour: &mut ColourDescription) -> Result<()> {
    let codestream = match locate(file) {
        Err(error) if error.kind() == ErrorKind::Io => return Err(error),
        Err(_) => return Ok(()),
        Ok(located) => located.codestream,
    };
    let Some(note) = comment_starting(file, codestream.start, PREFIX)? else { return Ok(()) };
    let has = |start: &[u8]| note.split(|&byte| byte == b' ').any(|word| word.starts_with(start));
    if !has(b"Cmono") && matches!(colour.space, ColourSpace::Unstated | ColourSpace::Sycc) {
        colour.space = ColourSpace::Sycc;
        colour.ycc.has_studio_range = !has(b"XCOLORRANGE=FULL");
    }
    Ok(())
}
