//! A tile's geometry and packet order, which images with equal main headers share.

use std::ops::Deref;
use std::sync::Arc;

use super::geometry::TileGeometry;
use super::main_params::{Key, MainParams};
use super::params::Params;
use super::progression::{self, Precinct};
use super::recent::Recent;
use crate::error::{Error, Result};
use crate::limits::WorkLimits;

/// These two limits each bound the cached data of a tile to about 20 kB.
const MAX_KEPT_BANDS: usize = 256;
const MAX_LISTED_PACKETS: usize = 512;

thread_local! {
    static RECENT: Recent<TileDivisions> = const { Recent::new() };
}

#[derive(Debug)]
pub struct TileDivisions {
    geometry: TileGeometry,
    /// Whether the first three components are joined by a colour transform.
    pub colour_transform: bool,
    /// The precinct and layer of each packet. Listed only if the divisions are cached and the packets
    /// are few.
    packets: Option<Vec<(Precinct, u16)>>,
    /// The cache key: the main header and the tile's number. `None` if the divisions are not cached.
    kept_for: Option<(Key, usize)>,
}

impl TileDivisions {
    /// Divides a tile, or takes its divisions from the cache. Either way they count against `limits`.
    /// `own_params` is given if the tile's headers override any parameter. `offset` is the file
    /// offset to report if the parameters are inconsistent.
    pub fn of(
        main: &MainParams,
        own_params: Option<&Params>,
        tile: usize,
        offset: usize,
        limits: &WorkLimits,
    ) -> Result<Arc<Self>> {
        let params = own_params.unwrap_or(&main.params);
        let key = main.key.as_ref().filter(|_| own_params.is_none());
        if let Some(key) = key {
            let is_equal =
                |kept: &Self| kept.kept_for.as_ref().is_some_and(|it| (&it.0, it.1) == (key, tile));
            if let Some(kept) = Recent::find(&RECENT, hash_of(key, tile), is_equal) {
                kept.add_to(limits, params)?;
                return Ok(kept);
            }
        }

        let colour_transform = params.tile.colour_transform && params.components.len() >= 3;
        if colour_transform {
            check_colour_transform(main, params, offset)?;
        }
        let resolutions = params.components.iter().map(|each| u64::from(each.style.levels) + 1);
        limits.add_resolutions(resolutions.sum())?;
        let geometry = TileGeometry::new(&main.size, params, tile, offset)?;
        add_cells(&geometry, params, limits)?;
        let mut new = Self { geometry, colour_transform, packets: None, kept_for: None };
        let Some(key) = key.filter(|_| new.bands.len() <= MAX_KEPT_BANDS) else {
            return Ok(Arc::new(new));
        };
        let packet_count = new.precinct_count * usize::from(params.tile.layers);
        if packet_count <= MAX_LISTED_PACKETS {
            let mut packets = Vec::with_capacity(packet_count);
            progression::for_each_packet(&new, params, |&precinct, layer| {
                packets.push((precinct, layer));
                Ok(())
            })?;
            new.packets = Some(packets);
        }
        let new = Arc::new(Self { kept_for: Some((key.clone(), tile)), ..new });
        Recent::keep(&RECENT, hash_of(key, tile), &new);
        Ok(new)
    }

    /// A hash of the main header and the tile, if later images can be given these same divisions.
    pub fn shared_hash(&self) -> Option<u64> {
        self.kept_for.as_ref().map(|(key, tile)| hash_of(key, *tile))
    }

    /// Counts cached divisions against `limits`, just as computing them anew would.
    pub(super) fn add_to(&self, limits: &WorkLimits, params: &Params) -> Result<()> {
        limits.add_resolutions(self.resolutions.len() as u64)?;
        add_cells(self, params, limits)
    }

    /// Calls `visit` with the precinct and layer of each packet, in codestream order.
    pub(super) fn for_each_packet(
        &self,
        params: &Params,
        mut visit: impl FnMut(&Precinct, u16) -> Result<()>,
    ) -> Result<()> {
        match &self.packets {
            Some(listed) => listed.iter().try_for_each(|(precinct, layer)| visit(precinct, *layer)),
            None => progression::for_each_packet(self, params, visit),
        }
    }
}

impl Deref for TileDivisions {
    type Target = TileGeometry;

    fn deref(&self) -> &TileGeometry {
        &self.geometry
    }
}

/// The tiles of one image take consecutive cache slots, so that they do not evict each other.
fn hash_of(key: &Key, tile: usize) -> u64 {
    key.hash.wrapping_add(tile as u64)
}

fn add_cells(geometry: &TileGeometry, params: &Params, limits: &WorkLimits) -> Result<()> {
    let runs = params.progressions.len().max(1);
    limits.add_cells(
        geometry.precinct_count as u64,
        geometry.block_count as u64,
        params.tile.layers,
        runs,
    )
}

fn check_colour_transform(main: &MainParams, params: &Params, offset: usize) -> Result<()> {
    let kind = |index: usize| {
        (main.size.components[index].subsampling, params.components[index].style.wavelet)
    };
    if kind(0) != kind(1) || kind(0) != kind(2) {
        let fault = "the colour transform joins components of different size or wavelet";
        return Err(Error::corrupt(offset, fault));
    }
    Ok(())
}
