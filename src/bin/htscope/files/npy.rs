//! NumPy arrays: samples as they are, in the smallest type that holds every channel.

use std::io::{self, Write};

use htscope::{Depth, Error, Result};

use super::fitted::Fitted;
use super::packing::{ByteOrder, bytes_for};
use super::profile_notice;

const MAGIC_AND_VERSION: &[u8] = b"\x93NUMPY\x01\x00";
/// Starts the list of depths, after the header's dictionary.
pub const DEPTHS_COMMENT: &str = " # htscope:depths";
const ALIGNMENT: usize = 64;
/// NumPy refuses long headers.
const MAX_LISTED_DEPTHS: usize = 1024;

pub fn fit(fitted: &mut Fitted) -> Result<()> {
    fitted.are_all_floats("NPY array")?;
    if item_type(&fitted.depths).0 > size_of::<u32>() {
        let feature = "signed channels and unsigned ones of 32 bits in one NPY array";
        return Err(Error::unsupported(feature, "write .pgx"));
    }
    fitted.notices.extend(fitted.icc_profile.map(|_| profile_notice("NPY")));
    Ok(())
}

/// The size in bytes of the smallest item type that holds all these depths, and whether it is signed.
fn item_type(depths: &[Depth]) -> (usize, bool) {
    let signed = depths.iter().any(|depth| depth.signed);
    let bits_needed = depths.iter().map(|depth| depth.bits + u8::from(signed && !depth.signed));
    (bytes_for(bits_needed.max().unwrap_or(1)), signed)
}

pub fn write(out: &mut dyn Write, fitted: &mut Fitted) -> io::Result<()> {
    let mut depths = fitted.depths.clone();
    let ((bytes, signed), float) = (item_type(&depths), depths[0].float);

    let order = if bytes == 1 { '|' } else { '<' };
    let kind = match (float, signed) {
        (true, _) => 'f',
        (_, true) => 'i',
        _ => 'u',
    };
    let shape = match depths.len() {
        1 => format!("{}, {}", fitted.height, fitted.width),
        count => format!("{}, {}, {count}", fitted.height, fitted.width),
    };
    let mut header = format!(
        "{{'descr': '{order}{kind}{bytes}', 'fortran_order': False, 'shape': ({shape}), }}"
    );

    if depths.iter().all(|&depth| depth == depths[0]) {
        depths.truncate(1);
    }
    // NumPy allows no further key in the header's dictionary, so the depths go in a Python comment after
    // it.
    if !float
        && depths != [Depth::new(8 * bytes as u8, signed)]
        && depths.len() <= MAX_LISTED_DEPTHS
    {
        header.push_str(DEPTHS_COMMENT);
        for Depth { bits, signed, .. } in depths {
            header.push_str(&format!(" {}{bits}", if signed { '-' } else { '+' }));
        }
    }

    let prefix = MAGIC_AND_VERSION.len() + size_of::<u16>();
    let length = (prefix + header.len() + 1).next_multiple_of(ALIGNMENT) - prefix;
    out.write_all(MAGIC_AND_VERSION)?;
    out.write_all(&(length as u16).to_le_bytes())?;
    writeln!(out, "{header:0$}", length - 1)?;
    fitted.write_rows(out, bytes, ByteOrder::Little)
}
