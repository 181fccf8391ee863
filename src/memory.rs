//! Turns a shortage of memory into an error.
//!
//! Rust ends the process when an ordinary allocation fails. So an allocation whose size the input
//! decides goes through this module, which also leaves some room for the small, ordinary ones.

use std::cell::Cell;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::mpsc;

use bytemuck::Zeroable;

use crate::error::{Error, Remedy, Result, Setting};

/// The memory that is kept free for small allocations and for scratch memory of a fixed size.
const HEADROOM: u64 = 6 << 20;
const HEADROOM_PER_THREAD: u64 = 2 << 20;
/// A thread checks the process's memory caps only after it has asked for this many bytes. The headroom
/// covers what it allocates between checks.
const BYTES_BETWEEN_CHECKS: u64 = 512 << 10;
/// In a process without a memory cap, a request for less than this passes without a trial allocation.
const LEAST_DOUBTFUL_BYTES: u64 = 64 << 20;
/// glibc reserves this much address space for each thread's heap, and briefly twice as much.
const HEAP_PER_THREAD: u64 = 64 << 20;

static STARTED_THREADS: AtomicU64 = AtomicU64::new(0);
/// The bytes that threads are about to allocate, which the system does not count yet.
static CLAIMED: AtomicU64 = AtomicU64::new(0);

thread_local! {
    static UNCHECKED_BYTES: Cell<u64> = const { Cell::new(0) };
}

/// The memory that the process's caps (`ulimit -v` and `ulimit -d`) still allow. `None` if it has
/// neither, and on systems other than Linux.
pub fn memory_under_caps() -> Option<u64> {
    caps::room()
}

/// Fails unless the system could give this many bytes now, and still serve small allocations.
///
/// The codecs check their own allocations. This is for a caller that is about to make a large one, or
/// to call a library that does. On failure, [`Error::is_out_of_memory`] is true.
pub fn check_memory_available(bytes: u64) -> Result<()> {
    // Under a cap, a trial allocation could make another thread's allocation fail, so the free memory
    // is calculated instead.
    let is_available = match caps::room() {
        Some(room) => bytes.saturating_add(CLAIMED.load(SeqCst)).saturating_add(headroom()) <= room,
        None => bytes < LEAST_DOUBTFUL_BYTES || can_allocate(bytes),
    };
    if is_available { Ok(()) } else { Err(shortage(bytes)) }
}

/// Call this before making ordinary allocations of at most `bytes` in total. It is cheap when `bytes`
/// is small.
#[inline]
pub fn expect(bytes: u64) -> Result<()> {
    if is_check_due(bytes) { check_memory_available(bytes) } else { Ok(()) }
}

/// Fresh zero pages cost nothing until they are written.
pub fn zeroed<T: Zeroable>(length: usize) -> Result<Vec<T>> {
    allocate::<T, _>(length, || bytemuck::try_zeroed_vec(length).ok()).inspect(ask_for_huge_pages)
}

pub fn filled<T: Clone>(value: T, length: usize) -> Result<Vec<T>> {
    let mut list = Vec::new();
    refill(&mut list, value, length).map(|()| list)
}

/// Replaces the items with `length` copies of `value`.
pub fn refill<T: Clone>(list: &mut Vec<T>, value: T, length: usize) -> Result<()> {
    list.clear();
    reserve(list, length).map(|()| list.resize(length, value))
}

pub fn copied<T: Clone>(items: &[T]) -> Result<Vec<T>> {
    let mut list = Vec::new();
    append(&mut list, items).map(|()| list)
}

pub fn with_capacity<T>(capacity: usize) -> Result<Vec<T>> {
    let mut list = Vec::new();
    reserve(&mut list, capacity).map(|()| list)
}

/// Makes room for `more` items. A list that has to grow does so by half at least.
#[inline]
pub fn reserve<T>(list: &mut Vec<T>, more: usize) -> Result<()> {
    if list.capacity() - list.len() >= more { Ok(()) } else { grow(list, more) }
}

#[inline]
pub fn push<T>(list: &mut Vec<T>, item: T) -> Result<()> {
    reserve(list, 1).map(|()| list.push(item))
}

pub fn append<T: Clone>(list: &mut Vec<T>, items: &[T]) -> Result<()> {
    reserve(list, items.len()).map(|()| list.extend_from_slice(items))
}

pub fn collect<T>(items: impl IntoIterator<Item = T>) -> Result<Vec<T>> {
    let mut items = items.into_iter();
    let mut list = with_capacity(items.size_hint().0)?;
    items.try_for_each(|item| push(&mut list, item)).map(|()| list)
}

/// Starts an optional thread, and returns whether it started. Under a memory cap, such threads take at
/// most half of the memory that is left.
pub fn start_spare_thread(name: String, work: impl FnOnce() + Send + 'static) -> bool {
    let builder = std::thread::Builder::new().name(name);
    let has_started = match caps::room() {
        None => builder.spawn(work).is_ok(),
        Some(room) if room < (STARTED_THREADS.load(SeqCst) + 3) * HEAP_PER_THREAD => false,
        Some(_) => {
            // A thread reserves its heap on its first allocation. Wait for that, so that later checks
            // count the heap.
            let (has_allocated, first_allocation) = mpsc::channel();
            let outcome = builder.spawn(move || {
                let _ = has_allocated.send(Box::new(0u8));
                work();
            });
            outcome.is_ok() && first_allocation.recv().is_ok()
        }
    };
    STARTED_THREADS.fetch_add(has_started.into(), SeqCst);
    has_started
}

#[inline(never)]
fn grow<T>(list: &mut Vec<T>, more: usize) -> Result<()> {
    let more = more.max(list.capacity() - list.len() + list.capacity() / 2);
    // The allocator may have to copy the list, so all of its new size has to be free.
    allocate::<T, _>(list.len().saturating_add(more), || list.try_reserve_exact(more).ok())?;
    // A list that grows in small steps does not ask for huge pages. `madvise` would split its mapping,
    // and each later step would then have to copy the list.
    if list.capacity() / 2 > list.len() {
        ask_for_huge_pages(list);
    }
    Ok(())
}

/// The first write to ordinary pages takes longer than decoding the samples that fill them.
fn ask_for_huge_pages<T>(list: &Vec<T>) {
    const HUGE_PAGE: usize = 2 << 20;
    let (start, bytes) = (list.as_ptr().cast::<u8>(), list.capacity() * size_of::<T>());
    let skipped = start.addr().wrapping_neg() % HUGE_PAGE;
    let whole_pages = bytes.saturating_sub(skipped) / HUGE_PAGE;
    #[cfg(target_os = "linux")]
    if whole_pages > 0 {
        let first = start.wrapping_add(skipped).cast_mut().cast();
        // SAFETY: the pages belong to the list, and the advice changes nothing that they hold.
        unsafe { libc::madvise(first, whole_pages * HUGE_PAGE, libc::MADV_HUGEPAGE) };
    }
    #[cfg(not(target_os = "linux"))]
    let _ = whole_pages;
}

fn allocate<T, R>(count: usize, attempt: impl FnOnce() -> Option<R>) -> Result<R> {
    let bytes = (count as u64).saturating_mul(size_of::<T>() as u64);
    let outcome = match is_check_due(bytes).then(caps::room).flatten() {
        None => attempt(),
        Some(room) if bytes > room => None,
        Some(_) => {
            // Another thread's allocation is always counted: in `CLAIMED` before it is made, and by
            // `caps::room` afterwards.
            let claimed = CLAIMED.fetch_add(bytes, SeqCst) + bytes;
            let fits = caps::room().is_none_or(|room| claimed + headroom() <= room);
            let outcome = fits.then(attempt).flatten();
            CLAIMED.fetch_sub(bytes, SeqCst);
            outcome
        }
    };
    outcome.ok_or_else(|| shortage(bytes))
}

#[inline]
fn is_check_due(bytes: u64) -> bool {
    let unchecked = UNCHECKED_BYTES.get().saturating_add(bytes);
    let is_due = unchecked >= BYTES_BETWEEN_CHECKS;
    UNCHECKED_BYTES.set(if is_due { 0 } else { unchecked });
    is_due
}

fn headroom() -> u64 {
    HEADROOM + STARTED_THREADS.load(SeqCst) * HEADROOM_PER_THREAD
}

fn can_allocate(bytes: u64) -> bool {
    let mut trial = Vec::<u8>::new();
    let outcome = trial.try_reserve_exact(bytes.try_into().unwrap_or(usize::MAX));
    // The compiler may otherwise remove an allocation that is never used.
    std::hint::black_box(&trial);
    outcome.is_ok()
}

#[cold]
fn shortage(bytes: u64) -> Error {
    // Make this thread's next allocation check the caps. The thread may go on to other images, which
    // must not use up the headroom unchecked.
    UNCHECKED_BYTES.set(BYTES_BETWEEN_CHECKS);
    let needed = bytes.saturating_add(headroom());
    let cause = format!("the work needs another {needed} bytes, more than the system can give");
    let remedy = Remedy::new("free some memory")
        .or("raise the process's limit on it")
        .or(("use ", Setting::Reduce))
        .or(("use ", Setting::Region));
    Error::out_of_memory(cause, remedy)
}

#[cfg(target_os = "linux")]
mod caps {
    use std::io::Read;

    use rustix::process::{Resource, getrlimit};

    /// Each cap, with the field of `/proc/self/statm` that counts the pages it limits.
    const CAPS: [(Resource, usize); 2] = [(Resource::As, 0), (Resource::Data, 5)];

    /// Reads the caps on every call, since a program can change them at any time. Nothing here
    /// allocates.
    pub fn room() -> Option<u64> {
        let room = |(resource, field)| {
            let cap = getrlimit(resource).current?;
            let mut text = [0; 160];
            let length = std::fs::File::open("/proc/self/statm").ok()?.read(&mut text).ok()?;
            let pages = str::from_utf8(&text[..length]).ok()?.split(' ').nth(field)?;
            let used = pages.parse::<u64>().ok()? * rustix::param::page_size() as u64;
            Some(cap.saturating_sub(used))
        };
        CAPS.into_iter().filter_map(room).min()
    }
}

#[cfg(not(target_os = "linux"))]
mod caps {
    pub fn room() -> Option<u64> {
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_no_system_has_is_a_shortage_and_leaves_the_list_as_it_was() {
        let (huge, mut list) = (usize::MAX / 16, vec![7u32]);
        let errors = [
            zeroed::<u32>(huge).unwrap_err(),
            zeroed::<u64>(usize::MAX).unwrap_err(),
            filled(1u32, huge).unwrap_err(),
            reserve(&mut list, huge).unwrap_err(),
            collect(0..huge).unwrap_err(),
            expect(u64::MAX).unwrap_err(),
        ];
        assert!(errors.iter().all(Error::is_out_of_memory));
        assert_eq!(list, [7]);
    }

    #[test]
    fn a_list_that_is_pushed_to_grows_seldom() {
        let (mut list, mut growths) = (Vec::new(), 0);
        for item in 0..100_000 {
            growths += usize::from(list.len() == list.capacity());
            push(&mut list, item).unwrap();
        }
        assert!(growths < 40, "{growths}");
    }
}
