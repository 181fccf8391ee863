//! Re-codes one codestream: reads its tiles, has their blocks re-coded, and writes the new one.

mod blocks;

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

pub use self::blocks::COPIES_OF_OUTPUT;
use self::blocks::{BandPair, CodedRow, RowCoder};
use crate::backend::cpu::SourceBand;
use crate::backend::cpu::scratch::grow_states;
use crate::backend::{Session, TranscodeLane};
use crate::codestream::{
    Annotations, Assembly, Header, MainHeader, Params, Quirk, Quirks, Reading, RecodedBlock,
    TileAssembly, TileGeometry, TileIndex, TileLayout, TileParts, TileReader, Wavelet,
    write_params,
};
use crate::error::{Error, Result};
use crate::limits::{WorkLimits, check_memory};
use crate::memory;
use crate::plan::{BlockCoding, RecodeRequest, Recoded, count_classic};
use crate::profile::Activity;

const TILES_PER_THREAD: usize = 16;
/// Each pair of subbands has its own copy of the settings to blame.
const SMALL_BYTES_PER_BAND: u64 = 256;

/// Each thread's working memory, which serves one codestream after another.
#[derive(Default)]
pub struct CodestreamRecoder {
    coders: Vec<RowCoder>,
}

struct Tile {
    source: TileIndex,
    had_layers: bool,
    quirks: Quirks,
    annotations: Annotations,
    params: Params,
    geometry: TileGeometry,
}

/// What the tiles of one codestream have in common.
struct Input<'a> {
    file: &'a [u8],
    header: Header,
    parts: TileParts,
    request: &'a RecodeRequest,
    limits: WorkLimits,
    /// The output has to be within the decoder's limits too.
    output_limits: WorkLimits,
}

impl TranscodeLane for CodestreamRecoder {
    fn recode(
        &mut self,
        file: &[u8],
        range: Range<usize>,
        request: &RecodeRequest,
        held: u64,
        session: &mut Session,
    ) -> Result<Recoded> {
        let Session { workers, recorder } = session;
        let input = recorder.host(Activity::Parse, || Input::open(file, range, request, held))?;
        let numbers = Vec::from_iter(0..input.header.size.tile_grid().area() as usize);
        let tiles = recorder.region_of(Activity::Parse, |region| {
            workers.try_map(region, &numbers, TILES_PER_THREAD, |&tile, laps| {
                let tile = workers.go_on().and_then(|()| input.read_tile(tile));
                laps.lap(Activity::Parse);
                tile
            })
        })?;
        input.limits.add_memory(input.output_limits.memory())?;
        let rows = self.code_rows(&input, &tiles, session)?;
        let styles = || tiles.iter().flat_map(|tile| &tile.params.components).map(|it| &it.style);
        let quirks = input.header.quirks() | input.parts.quirks;
        Ok(Recoded {
            bytes: session.recorder.host(Activity::Packetize, || input.assemble(&tiles, &rows))?,
            size: input.header.size.clone(),
            had_layers: tiles.iter().any(|tile| tile.had_layers),
            is_reversible: styles().all(|style| style.wavelet == Wavelet::Reversible53),
            levels: styles().map(|style| style.levels).min().unwrap_or(0),
            quirks: tiles.iter().fold(quirks, |all, tile| all | tile.quirks),
            block_count: tiles.iter().map(|tile| tile.source.blocks.len() as u64).sum(),
            classic_block_count: tiles.iter().map(|tile| count_classic(&tile.source.blocks)).sum(),
        })
    }
}

impl CodestreamRecoder {
    /// Each row comes with the number of its tile. The error is the same at any thread count.
    fn code_rows(
        &mut self,
        input: &Input,
        tiles: &[Tile],
        Session { workers, recorder }: &mut Session,
    ) -> Result<Vec<(usize, CodedRow)>> {
        let mut pairs = Vec::new();
        for (number, tile) in tiles.iter().enumerate() {
            for pair in input.band_pairs(tile) {
                memory::expect(SMALL_BYTES_PER_BAND)?;
                memory::push(&mut pairs, (number, pair))?;
            }
        }
        let count = pairs.iter().map(|(_, pair)| pair.patches().height() as usize).sum();
        let mut rows = memory::with_capacity(count)?;
        rows.extend(pairs.iter().flat_map(|(tile, pair)| {
            pair.patches().rows().map(move |row| (*tile, pair, row, Ok(CodedRow::default())))
        }));
        let threads = workers.count().min(rows.len());
        let patch_bytes = pairs.iter().map(|(_, pair)| pair.patch_bytes()).max().unwrap_or(0);
        input.limits.add_memory(threads as u64 * patch_bytes)?;
        let (coders, is_short) = (&mut self.coders, AtomicBool::new(false));
        recorder.host(Activity::Alloc, || grow_states(coders, threads))?;
        recorder.fused(Activity::HtEncode);
        recorder.region(|region| {
            workers.run(region, coders, rows.iter_mut(), |(_, pair, row, coded), coder, laps| {
                // An error for each of the other rows could use up what memory is left.
                if !is_short.load(Relaxed) {
                    *coded = workers.go_on().and_then(|()| coder.code(pair, *row, laps));
                    if coded.as_ref().is_err_and(Error::is_out_of_memory) {
                        is_short.store(true, Relaxed);
                    }
                }
            })
        });
        let mut coded_rows = memory::with_capacity(count)?;
        for (tile, .., coded) in rows {
            coded_rows.push((tile, coded?));
        }
        Ok(coded_rows)
    }
}

impl<'a> Input<'a> {
    fn open(
        file: &'a [u8],
        range: Range<usize>,
        request: &'a RecodeRequest,
        held: u64,
    ) -> Result<Self> {
        let (file, max_memory) = (&file[..range.end], request.max_memory);
        let header = Header::read_main(file.into(), range)?;
        request.check_tiles(&header.size)?;
        let index_bytes = header.estimate_index(header.size.tile_grid(), max_memory)?;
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
        Ok(Self { file, header, parts, request, limits, output_limits })
    }

    fn read_tile(&self, tile: usize) -> Result<Tile> {
        let Self { file, header, .. } = self;
        let parts = self.parts.of(tile);
        let mut reader =
            TileReader::new((*file).into(), header, tile, parts, u16::MAX, &self.limits)?;
        reader.check_length(header, None)?;
        let Reading { lack, quirks } = reader.read((*file).into(), header, None)?;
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
            had_layers,
            quirks: quirks | Quirk::SurplusPasses.when(has_surplus_passes(&source)),
            source,
            annotations: Annotations::of_tile(file, parts)?,
            params,
            geometry,
        })
    }

    fn band_pairs(&'a self, tile: &'a Tile) -> impl Iterator<Item = BandPair<'a>> {
        let TileIndex { geometry, blocks, pieces, .. } = &tile.source;
        geometry.components.iter().flat_map(move |component| {
            let resolutions = geometry.resolutions[component.resolutions.clone()].iter();
            resolutions.flat_map(|resolution| resolution.bands.clone()).map(move |band| BandPair {
                source: SourceBand {
                    file: self.file,
                    component,
                    band: &geometry.bands[band],
                    pieces,
                },
                source_blocks: blocks,
                is_classic: !pieces.is_empty(),
                target: &tile.geometry.bands[band],
                settings: self.request.partition_settings(),
                limits: &self.limits,
            })
        })
    }

    fn assemble(&self, tiles: &[Tile], rows: &[(usize, CodedRow)]) -> Result<Vec<u8>> {
        let (mut blocks, mut firsts) = (Vec::new(), Vec::with_capacity(tiles.len()));
        for tile in tiles {
            firsts.push(blocks.len());
            memory::reserve(&mut blocks, tile.geometry.block_count)?;
            blocks.resize(blocks.len() + tile.geometry.block_count, RecodedBlock::default());
        }
        for (tile, row) in rows {
            row.blocks.iter().for_each(|&(number, block)| blocks[firsts[*tile] + number] = block);
        }
        let assembly = self.lay_out(tiles, &blocks)?;
        let (mut out, mut places) =
            (memory::zeroed(assembly.len)?, memory::with_capacity(blocks.len())?);
        places.extend(assembly.block_places());
        assembly.write_headers(&mut out);
        for (tile, row) in rows {
            let mut rest = &row.bytes[..];
            for (number, block) in &row.blocks {
                let (own, later) = rest.split_at(block.lengths.bytes());
                out[places[firsts[*tile] + number]..][..own.len()].copy_from_slice(own);
                rest = later;
            }
        }
        Ok(out)
    }

    /// The first tile's parameters go in the main header, so that tiles which agree need none.
    fn lay_out(&self, tiles: &[Tile], mut blocks: &[RecodedBlock]) -> Result<Assembly> {
        let (main, mut tile_params, mut parts) = (&tiles[0].params, Vec::new(), Vec::new());
        for (number, Tile { params, geometry, annotations, .. }) in tiles.iter().enumerate() {
            // A tile without samples stays out if it was, as OpenJPEG refuses an empty one.
            if geometry.precinct_count == 0 && self.parts.of(number).is_empty() {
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
            parts.push(TileAssembly::new(number, geometry, params, own, &markers, layout)?);
            blocks = later;
        }
        let Annotations { markers, lists_lengths } =
            Annotations::of_main_header(self.file, &self.header, &self.parts)?;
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
