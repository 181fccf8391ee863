//! Starts the command's own threads. If the system refuses a thread, that is an error and not a panic.

use std::thread::{Builder, Scope, ScopedJoinHandle};

use htscope::{Error, Remedy, Result, Setting};
use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::memory;

const STACK_BYTES: usize = 2 << 20;

pub fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// The threads that `--threads` asks for.
pub fn count(asked: usize) -> usize {
    if asked == 0 { cores() } else { asked }
}

/// A `count` of 0 is one for each core.
pub fn pool(count: usize) -> Result<ThreadPool> {
    let start = |thread: rayon::ThreadBuilder| {
        let builder = builder().map_err(|_| std::io::ErrorKind::OutOfMemory)?;
        builder.spawn(|| thread.run()).map(drop)
    };
    let pool = ThreadPoolBuilder::new().num_threads(count).spawn_handler(start).build();
    let pool = pool.map_err(refusal)?;
    // A thread allocates memory as it starts. Waiting for each one makes it do so now, while there is
    // known to be room.
    pool.broadcast(|_| ());
    Ok(pool)
}

pub fn spawn<'scope, T: Send + 'scope>(
    scope: &'scope Scope<'scope, '_>,
    work: impl FnOnce() -> T + Send + 'scope,
) -> Result<ScopedJoinHandle<'scope, T>> {
    builder()?.spawn_scoped(scope, work).map_err(refusal)
}

/// Checks for free memory first. A thread that gets its stack but cannot allocate anything more aborts
/// the process.
fn builder() -> Result<Builder> {
    memory::check_available(STACK_BYTES as u64)?;
    Ok(Builder::new().stack_size(STACK_BYTES))
}

fn refusal(why: impl std::fmt::Display) -> Error {
    let remedy = Remedy::new(("lower ", Setting::Threads))
        .or("raise the system's limits on threads and memory");
    Error::out_of_memory(format!("cannot start threads: {why}"), remedy)
}
