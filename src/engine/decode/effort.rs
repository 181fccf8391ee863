//! How much work an image is, for the profile.

use crate::plan::ImageWork;

/// The rough CPU time for each unit of work, in nanoseconds. These costs are used only to rank the
/// images of a batch.
const SAMPLE_COST: u64 = 1;
const HT_BYTE_COST: u64 = 3;
const CLASSIC_BYTE_COST: u64 = 100;
const BLOCK_COST: u64 = 500;
const TILE_COST: u64 = 5000;

#[derive(Default, Clone, Copy)]
pub struct Effort {
    pub pixel_count: u64,
    pub classic_block_count: u64,
    pub estimated_cost: u64,
}

impl Effort {
    pub fn of(ImageWork { plan, tiles, .. }: &ImageWork) -> Self {
        let mut effort = Self {
            pixel_count: u64::from(plan.format.width) * u64::from(plan.format.height),
            classic_block_count: 0,
            estimated_cost: SAMPLE_COST * plan.format.sample_count(),
        };
        for tile in tiles {
            let byte_cost = if tile.has_classic { CLASSIC_BYTE_COST } else { HT_BYTE_COST };
            effort.classic_block_count += tile.classic_block_count();
            effort.estimated_cost +=
                TILE_COST + BLOCK_COST * tile.block_count as u64 + byte_cost * tile.payload_bytes;
        }
        effort
    }
}
