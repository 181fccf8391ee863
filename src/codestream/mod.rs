//! The syntax of a codestream: markers, geometry, progression, packets and the HT code tables.
//!
//! Parsed structures hold offsets into the file and borrow nothing, so they can be kept.

mod block;
mod classic;
mod cxtvlc;
mod geometry;
mod header;
mod header_bits;
pub mod ht_tables;
mod marker;
mod packet;
mod params;
mod progression;
mod rect;
mod size;
mod tag_tree;
mod tile;

pub use block::Block;
pub use classic::{Modes, Piece};
pub use geometry::{Band, Orientation, TileComponent};
pub use header::Header;
pub use params::{BlockCoder, Wavelet};
pub use progression::PacketOrder;
pub use rect::Rect;
pub use size::Size;
pub use tile::TileIndex;
