//! The order of a tile's packets (T.800 B.12).

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::geometry::TileGeometry;
use super::marker::Segment;
use super::params::Params;
use crate::error::Result;
use crate::memory;

/// The progression order: how the loops over layer, resolution, component and position are nested.
/// Each variant lists them from the outermost.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
#[non_exhaustive]
pub enum PacketOrder {
    /// Layer, resolution, component, position.
    Lrcp,
    /// Resolution, layer, component, position.
    Rlcp,
    /// Resolution, position, component, layer.
    Rpcl,
    /// Position, component, resolution, layer.
    Pcrl,
    /// Component, position, resolution, layer.
    Cprl,
}

/// A run of packets in one order (T.800 B.12.2). Packets that an earlier run included are left out.
#[derive(Debug, Clone)]
pub struct Progression {
    pub order: PacketOrder,
    pub resolutions: Range<u8>,
    pub components: Range<u16>,
    pub layer_end: u16,
}

#[derive(Debug, Clone, Copy)]
pub struct Precinct {
    /// Its number in the tile.
    pub number: u32,
    /// The index of its resolution in [`TileGeometry::resolutions`].
    pub resolution: u32,
    pub cell: [u32; 2],
    /// Its resolution, counted from the lowest of its component.
    pub level: u8,
    pub component: u16,
    /// Row and column of its corner on the reference grid.
    position: u64,
    next_layer: u16,
}

impl PacketOrder {
    pub(crate) fn read(segment: &mut Segment) -> Result<Self> {
        let orders = [Self::Lrcp, Self::Rlcp, Self::Rpcl, Self::Pcrl, Self::Cprl];
        let order = orders.get(usize::from(segment.u8()?)).copied();
        order.ok_or_else(|| segment.fault("gives an unknown packet order"))
    }

    fn sort_key(self, precinct: &Precinct) -> u128 {
        let (level, component) = (u128::from(precinct.level), u128::from(precinct.component));
        let position = u128::from(precinct.position);
        match self {
            Self::Lrcp | Self::Rlcp => level << 80 | component << 64 | position,
            Self::Rpcl => level << 80 | position << 16 | component,
            Self::Pcrl => position << 24 | component << 8 | level,
            Self::Cprl => component << 72 | position << 8 | level,
        }
    }

    /// Whether two precincts that are neighbours in the sorted list lie within the same loop over
    /// layers, so that their packets alternate.
    fn share_layer_loop(self, first: &Precinct, second: &Precinct) -> bool {
        self == Self::Lrcp || self == Self::Rlcp && first.level == second.level
    }
}

/// Calls `visit` with the precinct and layer of each packet of a tile, in codestream order.
pub fn for_each_packet(
    geometry: &TileGeometry,
    params: &Params,
    mut visit: impl FnMut(&Precinct, u16) -> Result<()>,
) -> Result<()> {
    let whole = [Progression {
        order: params.tile.order,
        resolutions: 0..u8::MAX,
        components: 0..u16::MAX,
        layer_end: params.tile.layers,
    }];
    let mut precincts = list_precincts(geometry)?;
    for run in if params.progressions.is_empty() { &whole } else { &params.progressions[..] } {
        precincts.sort_unstable_by_key(|precinct| run.order.sort_key(precinct));
        for group in precincts.chunk_by_mut(|a, b| run.order.share_layer_loop(a, b)) {
            for layer in 0..run.layer_end.min(params.tile.layers) {
                for precinct in &mut *group {
                    if precinct.next_layer == layer
                        && run.resolutions.contains(&precinct.level)
                        && run.components.contains(&precinct.component)
                    {
                        precinct.next_layer += 1;
                        visit(precinct, layer)?;
                    }
                }
            }
        }
    }
    Ok(())
}

fn list_precincts(geometry: &TileGeometry) -> Result<Vec<Precinct>> {
    let mut precincts = memory::with_capacity(geometry.precinct_count)?;
    let tile_origin = [geometry.area.x0, geometry.area.y0];
    for (index, component) in geometry.components.iter().enumerate() {
        for (level, place) in component.resolutions.clone().enumerate() {
            let resolution = &geometry.resolutions[place];
            let halvings = component.style.levels - level as u8;
            for cell in resolution.precincts.points() {
                let [x, y] = [0, 1].map(|axis| {
                    let corner =
                        u64::from(cell[axis]) << (resolution.precinct_log2[axis] + halvings);
                    (corner * u64::from(component.subsampling[axis])).max(tile_origin[axis].into())
                });
                precincts.push(Precinct {
                    number: precincts.len() as u32,
                    resolution: place as u32,
                    cell,
                    level: level as u8,
                    component: index as u16,
                    position: y << 32 | x,
                    next_layer: 0,
                });
            }
        }
    }
    Ok(precincts)
}
