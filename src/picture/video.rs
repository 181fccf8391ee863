//! The comment that marks a codestream as a frame of a Y4M video.

use crate::codestream::comment_starting;
use crate::container::locate;
use crate::error::{ErrorKind, Result};
use crate::image::colour::{ColourDescription, ColourSpace};
use crate::io::Input;

/// The comment starts with this, followed by the video's own parameters. `docs/pipes.md` describes it.
const PREFIX: &str = "htscope:y4m ";

/// Updates `colour` from the comment, if there is one. Nothing else says that a bare codestream holds
/// YCbCr, or that a frame uses the studio range.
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
