//! Options as names and values, so that later versions can add to them.

use std::ffi::c_char;
use std::str::FromStr;

use htscope::{DecoderOptions, EncoderOptions, Error, Layout, Rate, Result};

use crate::arguments::{borrowed, cleared, text};
use crate::handle;
use crate::status::{guarded, htscope_status};

/// The settings of a decoder or an encoder.
#[derive(Default)]
pub struct htscope_options(Vec<Entry>);

#[derive(Clone)]
struct Entry {
    name: String,
    value: String,
}

/// Makes options that are all at their defaults.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn htscope_options_new(options: *mut *mut htscope_options) -> htscope_status {
    // SAFETY: the caller vouches for it.
    guarded(|| {
        unsafe { cleared(options, 1, "options") }
            .map(|place| place[0] = Box::into_raw(Box::default()))
    })
}

/// Sets an option, replacing its earlier value. A switch is "0" or "1", and a size is like "64x64".
///
/// For both codecs: backend (auto, cpu, cuda), device, threads, max_memory (bytes), profile, unfused.
/// For a decoder: layout (planar, interleaved), picture.
/// For an encoder: one of qstep, quality and bpp; container (codestream, jph), levels, block, tile,
/// order, tlm, plt, colour_transform.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn htscope_options_set(
    options: *mut htscope_options,
    name: *const c_char,
    value: *const c_char,
) -> htscope_status {
    guarded(|| {
        // SAFETY: the caller vouches for them.
        let (name, value) = unsafe {
            borrowed(options, "options")
                .and(text(name, "name"))
                .and_then(|name| Ok((name, text(value, "value")?)))?
        };
        let entry = Entry { name: name.into(), value: value.into() };
        if entry.for_decoder(DecoderOptions::default())?.is_none()
            && entry.for_encoder(EncoderOptions::default())?.is_none()
        {
            return Err(Error::invalid(
                format!("there is no option {name:?}"),
                "htscope.h lists them",
            ));
        }
        // SAFETY: it has been checked, and no other call is using it.
        let entries = unsafe { &mut (*options).0 };
        entries.retain(|earlier| earlier.name != name);
        entries.push(entry);
        Ok(())
    })
}

/// Null is allowed. Codecs that were made with the options do not need them.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn htscope_options_free(options: *mut htscope_options) {
    // SAFETY: the caller vouches for it.
    unsafe { handle::free(options) }
}

impl htscope_options {
    pub fn for_decoder(&self) -> Result<DecoderOptions> {
        let apply = |options, entry: &Entry| {
            entry.for_decoder(options)?.ok_or_else(|| entry.is_not_for("a decoder"))
        };
        self.0.iter().try_fold(DecoderOptions::default(), apply)
    }

    pub fn for_encoder(&self) -> Result<EncoderOptions> {
        if self.0.iter().filter(|entry| matches!(&*entry.name, "qstep" | "quality" | "bpp")).count()
            > 1
        {
            return Err(Error::invalid(
                "more than one of qstep, quality and bpp is set",
                "set one",
            ));
        }
        let apply = |options, entry: &Entry| {
            entry.for_encoder(options)?.ok_or_else(|| entry.is_not_for("an encoder"))
        };
        self.0.iter().try_fold(EncoderOptions::default(), apply)
    }
}

/// Applies an entry, if its name is a common one or among the further arms.
macro_rules! apply {
    ($entry:ident, $options:ident, $($name:literal => $set:expr,)*) => {
        Ok(Some(match &*$entry.name {
            "backend" => $options.backend($entry.value.parse()?),
            "device" => $options.device($entry.number()?),
            "threads" => $options.threads($entry.number()?),
            "max_memory" => $options.max_memory($entry.number()?),
            "profile" => $options.profile($entry.switch()?),
            "unfused" => $options.unfused($entry.switch()?),
            $($name => $set,)*
            _ => return Ok(None),
        }))
    };
}

impl Entry {
    /// `None` if a decoder has no such option.
    fn for_decoder(&self, options: DecoderOptions) -> Result<Option<DecoderOptions>> {
        apply!(self, options,
            "layout" => options.layout(self.one_of([("planar", Layout::Planar), ("interleaved", Layout::Interleaved)])?),
            "picture" => options.picture(self.switch()?),
        )
    }

    fn for_encoder(&self, options: EncoderOptions) -> Result<Option<EncoderOptions>> {
        apply!(self, options,
            "qstep" => options.rate(Rate::Step(self.number()?)),
            "quality" => options.rate(Rate::Quality(self.number()?)),
            "bpp" => options.rate(Rate::BitsPerPixel(self.number()?)),
            "container" => options.container(self.value.parse()?),
            "levels" => options.levels(self.number()?),
            "block" => self.size().map(|(width, height)| options.block_size(width, height))?,
            "tile" => self.size().map(|(width, height)| options.tile_size(width, height))?,
            "order" => options.order(self.value.parse()?),
            "tlm" => options.tlm(self.switch()?),
            "plt" => options.plt(self.switch()?),
            "colour_transform" => options.colour_transform(self.switch()?),
        )
    }

    fn number<T: FromStr>(&self) -> Result<T> {
        self.value.parse().map_err(|_| self.refusal("a number within its range"))
    }

    fn switch(&self) -> Result<bool> {
        self.one_of([("0", false), ("1", true)])
    }

    fn one_of<T>(&self, choices: [(&str, T); 2]) -> Result<T> {
        let expected = format!("{} or {}", choices[0].0, choices[1].0);
        let found = choices.into_iter().find(|(name, _)| *name == self.value);
        found.map(|(_, value)| value).ok_or_else(|| self.refusal(&expected))
    }

    fn size(&self) -> Result<(u32, u32)> {
        let sides = self
            .value
            .split_once('x')
            .and_then(|(width, height)| width.parse().ok().zip(height.parse().ok()));
        sides.ok_or_else(|| self.refusal("a size like 64x64"))
    }

    fn refusal(&self, expected: &str) -> Error {
        Error::invalid(
            format!("the option {} cannot be {:?}", self.name, self.value),
            format!("give {expected}"),
        )
    }

    fn is_not_for(&self, codec: &str) -> Error {
        Error::invalid(
            format!("{codec} has no option {}", self.name),
            "give each codec options of its own",
        )
    }
}
