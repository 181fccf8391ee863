//! Re-codes a group's codestreams. Their rows of blocks are shared out among all threads.

mod blocks;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use self::blocks::{CodedRow, RowCoder, patch_bytes, patches};
use crate::backend::cpu::scratch::grow_states;
use crate::backend::{Lane, Session, TranscodeLane};
use crate::codestream::{Assembly, RecodedBlock};
use crate::error::{Error, Result};
use crate::memory;
use crate::plan::Recoding;
use crate::profile::Activity;

#[derive(Default)]
pub struct CodestreamRecoder {
    /// Each thread's working memory, which serves one group after another.
    coders: Vec<RowCoder>,
    /// The coded rows, or the error, of each codestream of the group.
    rows: Vec<Result<Vec<CodedRow>>>,
}

impl Lane for CodestreamRecoder {
    fn reset(&mut self) {
        self.rows.clear();
    }
}

impl TranscodeLane for CodestreamRecoder {
    /// A faulty codestream gets the error of its first faulty row, so the error does not depend on
    /// the number of threads.
    fn start(
        &mut self,
        work: &[&Recoding],
        _: usize,
        Session { workers, recorder }: &mut Session,
    ) -> Result<()> {
        let mut pairs = Vec::new();
        for (index, work) in work.iter().enumerate() {
            let (mut most_bytes, mut count) = (0, 0);
            for pair in work.band_pairs() {
                most_bytes = most_bytes.max(patch_bytes(&pair));
                count += patches(&pair).height() as usize;
                memory::push(&mut pairs, (index, pair))?;
            }
            let patches = work.limits.add_memory(workers.count().min(count) as u64 * most_bytes);
            self.rows.push(patches.and_then(|()| memory::with_capacity(count)));
        }
        pairs.retain(|&(index, _)| self.rows[index].is_ok());
        let count = pairs.iter().map(|(_, pair)| patches(pair).height() as usize).sum();
        let mut rows = memory::with_capacity(count)?;
        rows.extend(pairs.iter().flat_map(|(index, pair)| {
            patches(pair).rows().map(move |row| (*index, pair, row, Ok(CodedRow::default())))
        }));
        let (coders, is_short) = (&mut self.coders, AtomicBool::new(false));
        recorder.host(Activity::Alloc, || grow_states(coders, workers.count().min(count)))?;
        recorder.fused(Activity::HtEncode);
        recorder.region(|region| {
            workers.run(
                region,
                coders,
                rows.iter_mut(),
                |(index, pair, row, coded), coder, laps| {
                    // Once memory is short, skip the remaining rows. Even an error for each could use
                    // up what is left.
                    if !is_short.load(Relaxed) {
                        *coded = workers
                            .go_on()
                            .and_then(|()| coder.code(work[*index], pair, *row, laps));
                        if coded.as_ref().is_err_and(Error::is_out_of_memory) {
                            is_short.store(true, Relaxed);
                        }
                    }
                },
            )
        });
        for (index, .., coded) in rows {
            match (coded, &mut self.rows[index]) {
                (Err(error), _) if error.is_out_of_memory() => return Err(error),
                (Err(error), own @ Ok(_)) => *own = Err(error),
                (Ok(row), Ok(own)) => own.push(row),
                (_, Err(_)) => {}
            }
        }
        Ok(())
    }

    fn coded(
        &mut self,
        work: &[&Recoding],
        session: &mut Session,
    ) -> Result<Vec<Result<Vec<RecodedBlock>>>> {
        let blocks = |(work, rows): (&&Recoding, &Result<Vec<CodedRow>>)| {
            let mut blocks = memory::filled(RecodedBlock::default(), work.block_count())?;
            for row in rows.as_ref().map_err(Error::clone)? {
                row.blocks.iter().for_each(|&(number, block)| blocks[number] = block);
            }
            Ok(blocks)
        };
        let all = || work.iter().zip(&self.rows).map(blocks).collect();
        Ok(session.recorder.host(Activity::Packetize, all))
    }

    fn finish(
        &mut self,
        files: &[(usize, Assembly)],
        Session { workers, recorder }: &mut Session,
    ) -> Vec<Result<Vec<u8>>> {
        let rows = std::mem::take(&mut self.rows);
        recorder.region_of(Activity::Packetize, |region| {
            workers.map(region, files, 1, |(index, file), laps| {
                let bytes = write(file, rows[*index].as_deref().unwrap_or_default());
                laps.lap(Activity::Packetize);
                bytes
            })
        })
    }
}

fn write(file: &Assembly, rows: &[CodedRow]) -> Result<Vec<u8>> {
    let mut places = memory::with_capacity(file.block_places().count())?;
    places.extend(file.block_places());
    let mut out = memory::zeroed(file.len)?;
    file.write_headers(&mut out);
    for row in rows {
        let mut rest = &row.bytes[..];
        for (number, block) in &row.blocks {
            let (own, later) = rest.split_at(block.lengths.bytes());
            out[places[*number]..][..own.len()].copy_from_slice(own);
            rest = later;
        }
    }
    Ok(out)
}
