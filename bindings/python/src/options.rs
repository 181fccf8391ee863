//! Keyword arguments as options. They have the names of the command line's flags.

use htscope::{
    Backend, ContainerKind, DEFAULT_MAX_MEMORY, DecoderOptions, EncoderOptions, Layout,
    PacketOrder, Rate, TranscodeOptions,
};
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::PyDict;

const WRITTEN_CONTAINERS: &[ContainerKind] = &[ContainerKind::Codestream, ContainerKind::Jph];

/// How an image's samples are spread over arrays.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Arrangement {
    Interleaved,
    Planar,
    /// A list with an array for each component.
    Components,
}

pub struct Decoding {
    pub options: DecoderOptions,
    pub arrangement: Arrangement,
    pub max_memory: u64,
    /// Whether to warn if a file asks for a conversion, such as a palette, that is not applied.
    pub warns_of_unapplied: bool,
}

/// What the encoder needs to know beyond an array's own shape and type.
#[derive(Clone, Copy)]
pub struct Reading {
    pub arrangement: Option<Arrangement>,
    pub bit_depth: Option<u8>,
}

pub struct Keyword<'py> {
    pub name: &'py str,
    pub value: &'py Bound<'py, PyAny>,
}

impl<'py> Keyword<'py> {
    pub fn get<T: FromPyObjectOwned<'py>>(&self, expected: &str) -> PyResult<T> {
        self.value.extract().map_err(|error: T::Error| {
            let message =
                format!("{}={:?} is not possible; give {expected}", self.name, self.value);
            match Into::<PyErr>::into(error).is_instance_of::<PyTypeError>(self.value.py()) {
                true => PyTypeError::new_err(message),
                false => PyValueError::new_err(message),
            }
        })
    }

    pub fn count<T: FromPyObjectOwned<'py>>(&self) -> PyResult<T> {
        let largest = u64::MAX >> (64 - 8 * size_of::<T>());
        self.get(&format!("a whole number from 0 to {largest}"))
    }

    fn flag(&self) -> PyResult<bool> {
        self.get("True or False")
    }

    fn size(&self) -> PyResult<[u32; 2]> {
        self.get("(width, height)")
    }

    fn sizes(&self) -> PyResult<Vec<[u32; 2]>> {
        self.get("a list of (width, height)")
    }

    fn one_of<T: Copy>(&self, choices: &[(&str, T)]) -> PyResult<T> {
        let names = Vec::from_iter(choices.iter().map(|(name, _)| format!("'{name}'"))).join(", ");
        let given: String = self.get(&format!("one of {names}"))?;
        let chosen = choices.iter().find(|(name, _)| *name == given);
        chosen.map(|&(_, choice)| choice).ok_or_else(|| {
            let Self { name, value } = self;
            PyValueError::new_err(format!("{name}={value:?} is not possible; give one of {names}"))
        })
    }

    /// One of `choices`, by the library's name for it.
    fn named<T: Copy>(&self, choices: &[T], name: fn(T) -> &'static str) -> PyResult<T> {
        self.one_of(&Vec::from_iter(choices.iter().map(|&choice| (name(choice), choice))))
    }

    fn devices(&self) -> PyResult<Vec<usize>> {
        let expected = "a GPU's number, or a list of them";
        let numbers: Vec<u16> = match self.value.len() {
            Ok(1..) => self.get(expected)?,
            _ => vec![self.get(expected)?],
        };
        Ok(numbers.into_iter().map(usize::from).collect())
    }

    fn arrangement(&self) -> PyResult<Arrangement> {
        use Arrangement::{Components, Interleaved, Planar};
        self.one_of(&[("interleaved", Interleaved), ("planar", Planar), ("components", Components)])
    }

    fn unknown<T>(&self) -> PyResult<T> {
        Err(PyTypeError::new_err(format!("unexpected keyword argument '{}'", self.name)))
    }
}

/// Folds the given keywords into options. A keyword whose value is `None` keeps its default.
fn apply<O: Default>(
    given: &Bound<'_, PyDict>,
    mut set: impl FnMut(O, &Keyword) -> PyResult<O>,
) -> PyResult<O> {
    given
        .iter()
        .filter(|(_, value)| !value.is_none())
        .try_fold(O::default(), |options, (name, value)| {
            set(options, &Keyword { name: name.extract()?, value: &value })
        })
}

/// The options have these setters in common, but no trait.
macro_rules! set {
    (how_to_run, $options:ident, $keyword:ident) => {
        match $keyword.name {
            "unfused" => $options.unfused($keyword.flag()?),
            _ => set!(resources, $options, $keyword),
        }
    };
    (resources, $options:ident, $keyword:ident) => {
        match $keyword.name {
            "backend" => $options.backend($keyword.named(Backend::ALL, Backend::name)?),
            "device" => $options.devices(&$keyword.devices()?),
            "threads" => $options.threads($keyword.count::<u16>()?.into()),
            "max_memory" => $options.max_memory($keyword.count()?),
            _ => $keyword.unknown()?,
        }
    };
    (structure, $options:ident, $keyword:ident, else $rest:ident) => {
        match $keyword.name {
            "container" => {
                $options.container($keyword.named(WRITTEN_CONTAINERS, ContainerKind::name)?)
            }
            "levels" => $options.levels($keyword.count()?),
            "block" => $keyword.size().map(|[width, height]| $options.block_size(width, height))?,
            "tile" => $keyword.size().map(|[width, height]| $options.tile_size(width, height))?,
            "precincts" => $options.precincts(&$keyword.sizes()?),
            "order" => $options.order($keyword.named(PacketOrder::ALL, PacketOrder::name)?),
            "tlm" => $options.tlm($keyword.flag()?),
            "plt" => $options.plt($keyword.flag()?),
            _ => set!($rest, $options, $keyword),
        }
    };
}

pub fn decoder(given: &Bound<'_, PyDict>) -> PyResult<Decoding> {
    let (mut arrangement, mut max_memory) = (Arrangement::Interleaved, DEFAULT_MAX_MEMORY);
    let mut is_picture = false;
    let options = apply(given, |options: DecoderOptions, keyword| {
        Ok(match keyword.name {
            "layout" => {
                keyword.arrangement().map(|chosen| arrangement = chosen).and(Ok(options))?
            }
            "max_memory" => {
                max_memory = keyword.count()?;
                options.max_memory(max_memory)
            }
            "picture" => {
                is_picture = keyword.flag()?;
                options.picture(is_picture)
            }
            "allow_partial" => options.allow_partial(keyword.flag()?),
            _ => set!(how_to_run, options, keyword),
        })
    })?;
    let interleaved = arrangement == Arrangement::Interleaved;
    let options = options.layout(if interleaved { Layout::Interleaved } else { Layout::Planar });
    let warns_of_unapplied = !is_picture && arrangement != Arrangement::Components;
    Ok(Decoding { options, arrangement, max_memory, warns_of_unapplied })
}

pub fn encoder(given: &Bound<'_, PyDict>) -> PyResult<(EncoderOptions, Reading)> {
    let (mut reading, mut rates) = (Reading { arrangement: None, bit_depth: None }, Vec::new());
    let options = apply(given, |options: EncoderOptions, keyword| {
        match keyword.name {
            "layout" => reading.arrangement = Some(keyword.arrangement()?),
            "bit_depth" => reading.bit_depth = Some(keyword.get("1 to 32")?),
            "qstep" => rates.push(Rate::Step(keyword.get("0.00001 to 0.5")?)),
            "quality" => rates.push(Rate::Quality(keyword.get("a whole number from 1 to 100")?)),
            "bpp" => rates.push(Rate::BitsPerPixel(keyword.get("a number above 0")?)),
            "irreversible" => return Ok(options.irreversible(keyword.flag()?)),
            "colour_transform" => return Ok(options.colour_transform(keyword.flag()?)),
            _ => return Ok(set!(structure, options, keyword, else how_to_run)),
        }
        Ok(options)
    })?;
    match rates[..] {
        [] => Ok((options, reading)),
        [rate] => Ok((options.rate(rate), reading)),
        _ => Err(PyValueError::new_err("give only one of qstep, quality and bpp")),
    }
}

pub fn transcoder(given: &Bound<'_, PyDict>) -> PyResult<TranscodeOptions> {
    apply(given, |options: TranscodeOptions, keyword| {
        Ok(set!(structure, options, keyword, else resources))
    })
}

/// Returns the options, and whether the progressive transfer syntax is wanted.
pub fn migrator(given: &Bound<'_, PyDict>) -> PyResult<(EncoderOptions, bool)> {
    let mut is_progressive = false;
    let options = apply(given, |options: EncoderOptions, keyword| match keyword.name {
        "progressive" => keyword.flag().map(|flag| is_progressive = flag).and(Ok(options)),
        _ => Ok(set!(how_to_run, options, keyword)),
    })?;
    Ok((options, is_progressive))
}
