//! One codestream to transcode: its blocks as they are, and the layout that they are to have.

use std::ops::Range;

use super::band_pair::BandPair;
use super::block::BlockCoding;
use super::classic::count_classic;
use super::recode::{RecodeRequest, Recoded};
use crate::codestream::{
    Annotations, Assembly, Header, MainHeader, Params, Quirk, Quirks, Reading, RecodedBlock,
    TileAssembly, TileGeometry, TileIndex, TileLayout, TileParts, TileReader, Wavelet,
    write_params,
};
use crate::container::FrameBytes;
use crate::error::Result;
use crate::limits::{WorkLimits, check_memory};
use crate::profile::{Activity, Laps, Region};
use crate::runtime::Workers;

/// A block's new bytes are held three times: by its coder, in the codestream, and in the file around
/// the codestream.
pub const COPIES_OF_OUTPUT: u64 = 3;
const TILES_PER_THREAD: usize = 16;

pub struct Recoding<'a> {
    bytes: FrameBytes<'a>,
    /// The offset in `bytes` at which the codestream ends.
    end: usize,
    header: Header,
    parts: TileParts,
    request: &'a RecodeRequest,
    pub limits: WorkLimits,
    /// The output has to be within the decoder's limits too.
    output_limits: WorkLimits,
    tiles: Vec<Tile>,
}

struct Tile {
    number: usize,
    source: TileIndex,
    had_layers: bool,
    quirks: Quirks,
    annotations: Annotations,
    params: Params,
    geometry: TileGeometry,
}

impl<'a> Recoding<'a> {
    /// Reads the main header of the codestream at `range`. `held` is the memory that is in use
    /// already. Call [`with_tiles`](Self::with_tiles) next.
    pub fn open(
        bytes: FrameBytes<'a>,
        range: Range<usize>,
        request: &'a RecodeRequest,
        held: u64,
    ) -> Result<Self> {
        let end = range.end;
        let (file, max_memory) = (&bytes[..range.end], request.max_memory);
        let header = Header::read_main(file.into(), range)?;
        request.check_tiles(&header.size)?;
        let index_bytes = header.estimate_index(request.tiles_of(&header.size), max_memory)?;
        check_memory(
            held + index_bytes + COPIES_OF_OUTPUT * header.range.len() as u64,
            max_memory,
        )?;
        let mut parts = TileParts::walk(file.into(), &header)?;
        if let Some(damage) = parts.damage.take() {
            return Err(damage);
        }
        let (limits, output_limits) = (WorkLimits::new(max_memory), WorkLimits::new(max_memory));
        limits.add_memory(held)?;
        Ok(Self { bytes, end, header, parts, request, limits, output_limits, tiles: Vec::new() })
    }

    /// Reads the packet headers.
    pub fn with_tiles(self, workers: &Workers, region: &Region, laps: &mut Laps) -> Result<Self> {
        let read = |&tile: &usize, laps: &mut Laps| {
            let tile = workers.go_on().and_then(|()| self.read_tile(tile));
            laps.lap(Activity::Parse);
            tile
        };
        let size = &self.header.size;
        let numbers = self.request.tiles_of(size).points().map(|it| size.tile_grid().index_of(it));
        let tiles = match &Vec::from_iter(numbers)[..] {
            [only] => vec![read(only, laps)?],
            numbers => {
                let tiles = workers.try_map(region, numbers, TILES_PER_THREAD, read);
                laps.skip();
                tiles?
            }
        };
        self.limits.add_memory(self.output_limits.memory())?;
        Ok(Self { tiles, ..self })
    }

    fn read_tile(&self, tile: usize) -> Result<Tile> {
        let (file, header) = (self.file(), &self.header);
        let parts = self.parts.of(tile);
        let mut reader = TileReader::new(file.into(), header, tile, parts, u16::MAX, &self.limits)?;
        reader.check_length(header, None)?;
        let Reading { lack, quirks } = reader.read(file.into(), header, None)?;
        if let Some(lack) = lack {
            return Err(lack.cause);
        }
        let params = self.request.params(reader.params(header), &header.params)?;
        self.output_limits.add_resolutions(reader.geometry.resolutions.len() as u64)?;
        let geometry = TileGeometry::new(&header.size, &params, tile, header.range.start)?;
        self.output_limits.add_cells(
            geometry.precinct_count as u64,
            geometry.block_count as u64,
            1,
            1,
        )?;
        let (had_layers, source) = (reader.params(header).tile.layers > 1, reader.into_index());
        Ok(Tile {
            number: tile,
            had_layers,
            quirks: quirks | Quirk::SurplusPasses.when(has_surplus_passes(&source)),
            source,
            annotations: Annotations::of_tile(file, parts)?,
            params,
            geometry,
        })
    }

    /// The bytes that the blocks' offsets refer to.
    pub fn file(&self) -> &[u8] {
        &self.bytes[..self.end]
    }

    /// The codestream's range in its [file](Self::file).
    pub fn range(&self) -> Range<usize> {
        self.header.range.start..self.end
    }

    /// The number of blocks in the output.
    pub fn block_count(&self) -> usize {
        self.tiles.iter().map(|tile| tile.geometry.block_count).sum()
    }

    pub fn source_block_count(&self) -> usize {
        self.tiles.iter().map(|tile| tile.source.blocks.len()).sum()
    }

    /// The number of pieces in the input's Part 1 blocks.
    pub fn piece_count(&self) -> usize {
        self.tiles.iter().map(|tile| tile.source.pieces.len()).sum()
    }

    pub fn band_pairs(&self) -> impl Iterator<Item = BandPair<'_>> {
        let mut blocks_so_far = 0;
        self.tiles.iter().flat_map(move |tile| {
            let TileIndex { geometry, blocks, pieces, .. } = &tile.source;
            let blocks_before = blocks_so_far;
            blocks_so_far += tile.geometry.block_count;
            geometry.components.iter().flat_map(move |component| {
                let resolutions = geometry.resolutions[component.resolutions.clone()].iter();
                resolutions.flat_map(|it| it.bands.clone()).map(move |band| BandPair {
                    component,
                    source: &geometry.bands[band],
                    target: &tile.geometry.bands[band],
                    coding: BlockCoding::new(component, &geometry.bands[band], 1.0),
                    source_blocks: blocks,
                    pieces,
                    blocks_before,
                    request: self.request,
                })
            })
        })
    }

    /// Wraps `bytes`, the new codestream, with the facts that callers report about it.
    pub fn recoded(&self, bytes: Vec<u8>) -> Recoded {
        let (tiles, quirks) = (&self.tiles, self.header.quirks() | self.parts.quirks);
        let styles = || tiles.iter().flat_map(|tile| &tile.params.components).map(|it| &it.style);
        Recoded {
            bytes,
            size: self.header.size.clone(),
            pixel_count: self.header.size.area_of(self.request.tiles_of(&self.header.size)).area(),
            has_colour_transform: tiles.iter().all(|tile| tile.params.tile.colour_transform),
            had_layers: tiles.iter().any(|tile| tile.had_layers),
            is_reversible: styles().all(|style| style.wavelet == Wavelet::Reversible53),
            levels: styles().map(|style| style.levels).min().unwrap_or(0),
            quirks: tiles.iter().fold(quirks, |all, tile| all | tile.quirks),
            block_count: self.source_block_count() as u64,
            classic_block_count: tiles.iter().map(|tile| count_classic(&tile.source.blocks)).sum(),
        }
    }

    /// Lays out the output codestream. The first tile's parameters go in the main header, so that
    /// tiles which agree with it need none of their own.
    pub fn lay_out(&self, mut blocks: &[RecodedBlock]) -> Result<Assembly> {
        let tiles = &self.tiles;
        let (is_partial, mut tile_params, mut parts) =
            (self.request.tiles.is_some(), Vec::new(), Vec::new());
        // The other tiles are transcoded by separate requests, and all must produce the same main
        // header. So it follows the input's main header, and not the first tile.
        let as_stated =
            is_partial.then(|| self.request.params(&self.header.params, &self.header.params));
        let as_stated = as_stated.transpose()?;
        let main = as_stated.as_ref().unwrap_or(&tiles[0].params);
        for &Tile { number, ref params, ref geometry, ref annotations, .. } in tiles {
            // A tile without samples that the input omits is omitted here too, because OpenJPEG
            // refuses an empty tile.
            if geometry.precinct_count == 0 && self.parts.of(number).is_empty() && !is_partial {
                continue;
            }
            let mut markers = Vec::new();
            if params.components != main.components
                || params.tile.colour_transform != main.tile.colour_transform
            {
                write_params(params, Some(main), &mut markers);
                tile_params.push(params);
            }
            markers.extend(&annotations.markers);
            let (own, later) = blocks.split_at(geometry.block_count);
            let layout = TileLayout {
                plt: self.request.plt.unwrap_or(annotations.lists_lengths),
                part_per_resolution: self.request.part_per_resolution,
            };
            parts.push(TileAssembly::new(number, geometry, params, own, &[], &markers, layout)?);
            blocks = later;
        }
        let Annotations { markers, lists_lengths } =
            Annotations::of_main_header(self.file(), &self.header, &self.parts)?;
        let header = MainHeader {
            size: &self.header.size,
            params: main,
            tile_params: &tile_params,
            markers: &markers,
        };
        Ok(Assembly::new(&header, parts, self.request.tlm.unwrap_or(lists_lengths), |_| Vec::new()))
    }
}

fn has_surplus_passes(TileIndex { geometry, blocks, .. }: &TileIndex) -> bool {
    geometry.components.iter().any(|component| {
        let resolutions = geometry.resolutions[component.resolutions.clone()].iter();
        resolutions.flat_map(|resolution| &geometry.bands[resolution.bands.clone()]).any(|band| {
            let coding = BlockCoding::new(component, band, 1.0);
            let own = &blocks[band.first_block..][..band.blocks.area() as usize];
            own.iter().any(|block| coding.has_surplus_passes(block))
        })
    })
}
