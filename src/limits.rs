//! Bounds on memory and work, checked before either is spent.

use std::sync::atomic::{AtomicU64, Ordering};

use crate::error::{Error, ErrorKind, Remedy, Result, Setting};

/// The memory budget of a codec whose options do not set one: 8 GiB.
pub const DEFAULT_MAX_MEMORY: u64 = 8 << 30;

/// The standard allows 38 bits, which no picture format or array type would hold.
pub const MAX_BIT_DEPTH: u8 = 32;
pub const MAX_COMPONENTS: usize = 16384;
pub const MAX_TILES: u64 = 65535;

/// Real profiles stay far below this. A limit is needed because the profile is held in memory even when
/// the file is read by range.
pub const MAX_ICC_PROFILE_BYTES: usize = 128 << 20;

/// Summed over an image's tiles and components.
const MAX_RESOLUTIONS: u64 = 1 << 22;
const MAX_PRECINCTS: u64 = 1 << 22;
const MAX_BLOCKS: u64 = 1 << 25;
/// Bounds the work of reading packet headers. Each layer's packets can visit every block, and each
/// progression can visit every packet.
const MAX_VISITS: u64 = 1 << 29;
/// Each progression also sorts the precincts, which counts as this many visits for each precinct.
const VISITS_PER_SORT: u64 = 16;

/// Upper bounds on the memory that the index, the plan and the job tables need for each resolution,
/// precinct and block.
pub const BYTES_PER_RESOLUTION: u64 = 1024;
const BYTES_PER_PRECINCT: u64 = 48;
pub const BYTES_PER_BLOCK: u64 = 128;

/// Running totals for one image, to which its tiles add from any thread.
#[derive(Debug, Default)]
pub struct WorkLimits {
    max_memory: u64,
    memory: AtomicU64,
    resolutions: AtomicU64,
    precincts: AtomicU64,
    blocks: AtomicU64,
    visits: AtomicU64,
}

impl WorkLimits {
    pub fn new(max_memory: u64) -> Self {
        Self { max_memory, ..Self::default() }
    }

    pub fn add_memory(&self, bytes: u64) -> Result<()> {
        check_memory(add(&self.memory, bytes), self.max_memory)
    }

    pub fn memory(&self) -> u64 {
        self.memory.load(Ordering::Relaxed)
    }

    pub fn add_resolutions(&self, count: u64) -> Result<()> {
        check_count(add(&self.resolutions, count), MAX_RESOLUTIONS, "resolutions in its tiles")?;
        self.add_memory(count * BYTES_PER_RESOLUTION)
    }

    pub fn add_cells(&self, precincts: u64, blocks: u64, layers: u16, runs: usize) -> Result<()> {
        check_count(add(&self.precincts, precincts), MAX_PRECINCTS, "precincts")?;
        check_count(add(&self.blocks, blocks), MAX_BLOCKS, "code-blocks")?;
        let visits = (blocks + precincts * runs as u64).saturating_mul(layers.into());
        let visits = visits.saturating_add(precincts * (runs as u64 - 1) * VISITS_PER_SORT);
        check_count(add(&self.visits, visits), MAX_VISITS, "code-blocks times layers")?;
        self.add_memory(precincts * BYTES_PER_PRECINCT + blocks * BYTES_PER_BLOCK)
    }
}

pub fn check_memory(needed: u64, max_memory: u64) -> Result<()> {
    if needed <= max_memory {
        return Ok(());
    }
    let cause = format!("the image needs at least {needed} bytes, over the budget of {max_memory}");
    let remedy = Remedy::new(("raise ", Setting::MaxMemory))
        .or(("use ", Setting::Reduce))
        .or(("use ", Setting::Region));
    Err(Error::new(ErrorKind::Limit, cause, remedy))
}

fn check_count(count: u64, limit: u64, what: &str) -> Result<()> {
    if count <= limit {
        return Ok(());
    }
    let cause = format!("the image has over {limit} {what}");
    let remedy = "if the file is not damaged, encode it with larger tiles, precincts and blocks";
    Err(Error::new(ErrorKind::Limit, cause, remedy))
}

fn add(total: &AtomicU64, amount: u64) -> u64 {
    let update = |sum: u64| Some(sum.saturating_add(amount));
    let (Ok(before) | Err(before)) =
        total.fetch_update(Ordering::Relaxed, Ordering::Relaxed, update);
    before.saturating_add(amount)
}
