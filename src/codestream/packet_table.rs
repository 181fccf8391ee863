//! Where each packet of a tile is, from the PLT markers (T.800 A.7.3).

use std::ops::Range;

use super::divisions::TileDivisions;
use super::params::Params;
use super::progression::Precinct;
use crate::error::Result;
use crate::io::Bytes;
use crate::memory;

#[derive(Debug)]
pub struct PacketTable {
    /// Indexed by the precinct's number.
    precincts: Vec<Option<Precinct>>,
    /// Each packet's file range, ordered by precinct and then by layer.
    places: Vec<Range<usize>>,
    layers: usize,
}

impl PacketTable {
    /// `markers` are the parameters of the PLT markers, in the order of the tile-parts' `bodies`.
    /// Returns `None` unless the markers list every packet, and their lengths fill each body exactly.
    pub fn new(
        markers: &[Bytes],
        bodies: &[Range<usize>],
        geometry: &TileDivisions,
        params: &Params,
    ) -> Result<Option<Self>> {
        let layers = usize::from(params.tile.layers);
        let count = geometry.precinct_count * layers;
        if markers.iter().map(|marker| marker.len()).sum::<usize>() <= count {
            return Ok(None);
        }
        let mut bytes = markers.iter().flat_map(|marker| marker.iter().skip(1));
        let (mut body, mut later_bodies) = (0..0, bodies.iter().filter(|body| !body.is_empty()));
        let mut next_place = || {
            if Range::is_empty(&body) {
                body = later_bodies.next()?.clone();
            }
            let length = read_length(&mut bytes).filter(|&length| length <= body.len())?;
            body.start += length;
            Some(body.start - length..body.start)
        };

        let precincts = memory::filled(None, geometry.precinct_count)?;
        let places = memory::filled(0..0, count)?;
        let (mut table, mut listed) = (Self { precincts, places, layers }, 0);
        geometry.for_each_packet(params, |precinct, layer| {
            if let Some(place) = next_place() {
                table.precincts[precinct.number as usize] = Some(*precinct);
                table.places[precinct.number as usize * layers + usize::from(layer)] = place;
                listed += 1;
            }
            Ok(())
        })?;
        Ok((listed == count && body.is_empty() && later_bodies.next().is_none()).then_some(table))
    }

    /// A precinct, and its packets layer by layer.
    pub fn packets_of(&self, number: usize) -> Option<(&Precinct, &[Range<usize>])> {
        Some((
            self.precincts[number].as_ref()?,
            &self.places[number * self.layers..][..self.layers],
        ))
    }
}

/// Reads one packet length. Each byte holds seven bits, and its top bit says that another byte
/// follows.
fn read_length<'a>(bytes: &mut impl Iterator<Item = &'a u8>) -> Option<usize> {
    let mut length: usize = 0;
    loop {
        let byte = *bytes.next()?;
        length = length.checked_mul(128)? + usize::from(byte & 0x7F);
        if byte < 0x80 {
            return Some(length);
        }
    }
}
