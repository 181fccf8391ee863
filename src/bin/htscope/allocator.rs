//! Settings of glibc's allocator. Other systems' allocators are left as they are.
//!
//! The settings hold for the whole process, so the library, which is a guest in one, must not make
//! them. The only other way to them is an environment variable that is read before `main` starts.

/// Blocks from this size on go back to the system when they are freed.
const LARGE_BLOCK_BYTES: i32 = 1 << 20;
/// glibc's first value for how much freed memory a heap keeps at its end.
const LEAST_KEPT_BYTES: i32 = 128 << 10;
/// A thread's memory comes in heaps of twice this size. With that as padding, none is given back.
const LARGEST_MAPPING_THRESHOLD: i32 = 32 << 20;

enum Parameter {
    MostArenas,
    MappingThreshold,
    TrimThreshold,
    TopPadding,
}

/// At first a heap keeps so little that a short call pays page faults for the same tables each time.
/// It keeps more once a large block has been freed. A fixed setting would stop that adapting.
pub fn keep_small_blocks() {
    let mut block = Vec::<u8>::new();
    if block.try_reserve_exact(LARGE_BLOCK_BYTES as usize).is_ok() {
        std::hint::black_box(&mut block);
    }
}

/// By default each thread reserves 64 MiB of address space, which soon uses up a cap on it.
pub fn share_one_arena() {
    set(Parameter::MostArenas, 1);
}

/// By default each thread keeps freed blocks of up to 32 MiB, out of a memory budget's sight.
pub fn return_large_blocks() {
    set(Parameter::MappingThreshold, LARGE_BLOCK_BYTES);
    set(Parameter::TrimThreshold, LEAST_KEPT_BYTES);
}

/// By default a heap gives back what a batch frees, and the next batch has to wait while the system
/// clears new pages. That takes a tenth of the time, where the codec has all processors.
pub fn keep_a_batch() {
    set(Parameter::MappingThreshold, LARGEST_MAPPING_THRESHOLD);
    set(Parameter::TopPadding, 2 * LARGEST_MAPPING_THRESHOLD);
}

#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[allow(unsafe_code)]
fn set(parameter: Parameter, value: i32) {
    let number = match parameter {
        Parameter::MostArenas => libc::M_ARENA_MAX,
        Parameter::MappingThreshold => libc::M_MMAP_THRESHOLD,
        Parameter::TrimThreshold => libc::M_TRIM_THRESHOLD,
        Parameter::TopPadding => libc::M_TOP_PAD,
    };
    // SAFETY: the call takes two numbers, and holds the allocator's lock while it stores them.
    unsafe { libc::mallopt(number, value) };
}

#[cfg(not(all(target_os = "linux", target_env = "gnu")))]
fn set(_: Parameter, _: i32) {}
