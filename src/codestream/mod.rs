//! The syntax of a codestream: markers, geometry, progression, packets and the coders' tables.
//!
//! Parsed structures hold offsets into the file and borrow nothing, so they can be kept.

mod annotations;
mod assembly;
mod block;
mod capabilities;
mod classic;
pub mod classic_tables;
mod cxtvlc;
mod divisions;
mod encode_tables;
mod geometry;
mod header;
mod header_bits;
mod header_writer;
pub mod ht_tables;
mod main_params;
mod marker;
mod non_linearity;
mod packet;
mod packet_stream;
mod packet_table;
mod packet_writer;
mod params;
mod progression;
mod quirks;
mod recent;
mod rect;
mod size;
mod splicing;
mod tag_tree;
mod tile;
mod tile_parts;
mod wanted;

pub use annotations::{Annotations, comment_starting};
pub use assembly::{Assembly, TileAssembly, TileLayout};
pub use block::Block;
pub use classic::{Modes, Piece};
pub use divisions::TileDivisions;
pub use encode_tables::{ENCODE_TABLES, EncodeTables, residual_entry};
pub use geometry::{Band, Orientation, TileComponent, TileGeometry};
pub use header::Header;
pub use header_writer::{MainHeader, TEXT_COMMENT, comment_segments, write_params};
pub use packet_writer::{CodedBlock, RecodedBlock, StuffedBits};
pub use params::{
    BlockCoder, ComponentParams, MAX_LEVELS, Params, Quantisation, Style, TileStyle, Wavelet,
};
pub use progression::PacketOrder;
pub use quirks::{Quirk, Quirks};
pub use recent::{Recent, mix};
pub use rect::Rect;
pub use size::{ComponentSize, Size};
pub use splicing::Splicer;
pub use tile::{Lack, Reading, TileIndex, TileReader};
pub use tile_parts::{PartsOfTile, TileParts};
