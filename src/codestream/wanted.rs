//! The precincts of a tile that hold the code-blocks of a request (T.800 B.6, B.7).

use super::geometry::{Orientation, TileGeometry};
use super::progression::Precinct;
use super::rect::Rect;

pub struct WantedPrecincts<'a> {
    geometry: &'a TileGeometry,
    /// The wanted precincts of each resolution, as cells of its precinct partition.
    cells: Vec<Rect>,
}

impl<'a> WantedPrecincts<'a> {
    /// `blocks` has the wanted cells of each subband's block partition.
    pub fn new(geometry: &'a TileGeometry, blocks: &[Rect]) -> Self {
        let cells = geometry.resolutions.iter().map(|resolution| {
            let per_band = resolution.bands.clone().map(|place| {
                let band = &geometry.bands[place];
                let halved = u8::from(band.orientation != Orientation::Ll);
                let points = blocks[place].cell_points(band.block_log2).intersect(band.extent);
                points.cells(resolution.precinct_log2.map(|log2| log2 - halved))
            });
            let bounds = per_band.filter(|cells| !cells.is_empty()).reduce(Rect::enclosing);
            bounds.unwrap_or_default().intersect(resolution.precincts)
        });
        Self { geometry, cells: cells.collect() }
    }

    pub fn count(&self) -> usize {
        self.cells.iter().map(|cells| cells.area() as usize).sum()
    }

    /// The wanted precincts' numbers within the tile.
    pub fn numbers(&self) -> impl Iterator<Item = usize> {
        let mut next = 0;
        self.geometry.resolutions.iter().zip(&self.cells).flat_map(move |(resolution, cells)| {
            let first = next;
            next += resolution.precincts.area() as usize;
            cells.points().map(move |cell| first + resolution.precincts.index_of(cell))
        })
    }

    pub fn contains(&self, precinct: &Precinct) -> bool {
        let (cells, [x, y]) = (self.cells[precinct.resolution as usize], precinct.cell);
        cells.columns().contains(&x) && cells.rows().contains(&y)
    }
}
