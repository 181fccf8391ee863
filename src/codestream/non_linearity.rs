//! The NLT marker (T.801 A.3.10). Its type 3 says that a component's samples are floats, as OpenJPH,
//! nvJPEG2000 and OpenEXR write them.

use super::capabilities::PART_2_REMEDY;
use super::marker::{NLT, Segment};
use super::size::ComponentSize;
use crate::error::{Error, Result};

/// The component index that stands for all components without an NLT marker of their own.
const ALL_COMPONENTS: u16 = 0xFFFF;
const NONE: u8 = 0;
const BINARY_COMPLEMENT: u8 = 3;

/// Sets or clears `float` in each component that a header's NLT markers apply to.
pub fn read(header: &[Segment], components: &mut [ComponentSize]) -> Result<()> {
    let markers = || header.iter().copied().filter(|segment| segment.marker == NLT);
    let is_default = |nlt: &Segment| nlt.rest.starts_with(&ALL_COMPONENTS.to_be_bytes());
    // Other types are refused with the other extensions, if the codestream announces Part 2.
    let is_known = |nlt: &Segment| matches!(nlt.rest, [_, _, _, NONE | BINARY_COMPLEMENT, ..]);
    let in_order =
        markers().rfind(is_default).into_iter().chain(markers().filter(|it| !is_default(it)));
    for mut nlt in in_order.filter(is_known) {
        let (index, depth, kind) = (nlt.u16()?, nlt.u8()?, nlt.u8()?);
        let named = match index {
            ALL_COMPONENTS => Some(&mut *components),
            _ => components.get_mut(usize::from(index)).map(std::slice::from_mut),
        };
        for component in named.unwrap_or_default() {
            // Type 3 changes only negative samples, so it has no effect on an unsigned component.
            component.float = kind == BINARY_COMPLEMENT && component.signed;
            if component.float && index != ALL_COMPONENTS && depth != component.depth_byte() {
                return Err(unsupported("that changes the samples' depth", nlt));
            }
        }
    }
    let is_odd = |it: &ComponentSize| it.float && !matches!(it.bit_depth, 16 | 32);
    match markers().next() {
        Some(nlt) if components.iter().any(is_odd) => {
            Err(unsupported("of type 3 on samples that have neither 16 nor 32 bits", nlt))
        }
        _ => Ok(()),
    }
}

/// Refuses a tile's header that gives a component another type of sample than the main header does.
pub fn check_tile(header: &[Segment], components: &[ComponentSize]) -> Result<()> {
    let Some(&nlt) = header.iter().find(|segment| segment.marker == NLT) else { return Ok(()) };
    let mut own = components.to_vec();
    read(header, &mut own)?;
    if own == components { Ok(()) } else { Err(unsupported("that differs from tile to tile", nlt)) }
}

/// The parameters of the NLT markers that a main header needs for these components.
pub fn markers(components: &[ComponentSize]) -> Vec<[u8; 4]> {
    let marker = |index: u16, component: &ComponentSize| {
        let [high, low] = index.to_be_bytes();
        [high, low, component.depth_byte(), BINARY_COMPLEMENT]
    };
    let first = &components[0];
    if components.iter().all(|each| each.float && each.bit_depth == first.bit_depth) {
        return vec![marker(ALL_COMPONENTS, first)];
    }
    (0..).zip(components).filter(|(_, it)| it.float).map(|(index, it)| marker(index, it)).collect()
}

fn unsupported(which: &str, nlt: Segment) -> Error {
    Error::unsupported(format_args!("a non-linear point transform {which}"), PART_2_REMEDY)
        .at(nlt.offset)
}
