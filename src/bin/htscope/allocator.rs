//! Settings of glibc's allocator. Other systems' allocators are left as they are.
//!
//! The settings hold for the whole process. The library runs inside other people's programs, so only the
//! command may change them. The only alternative to `mallopt` is an environment variable, which is read
//! before `main` starts.

/// Blocks from this size on go back to the system when they are freed.
const LARGE_BLOCK_BYTES: i32 = 1 << 20;
/// glibc's default for how much freed memory a heap keeps at its end.
const LEAST_KEPT_BYTES: i32 = 128 << 10;
/// A thread's memory comes in heaps of twice this size. If the top padding is a whole heap, no memory
/// goes back to the system.
const LARGEST_MAPPING_THRESHOLD: i32 = 32 << 20;

enum Parameter {
    MostArenas,
    MappingThreshold,
    TrimThreshold,
    TopPadding,
}

/// Makes the heap keep freed memory, by allocating and freeing one large block. By default a heap keeps
/// so little that a short call pays page faults for the same tables each time, but glibc raises its
/// thresholds once a large block has been freed. Setting them with `mallopt` would turn that adaptation
/// off.
pub fn keep_small_blocks() {
    let mut block = Vec::<u8>::new();
    if block.try_reserve_exact(LARGE_BLOCK_BYTES as usize).is_ok() {
        std::hint::black_box(&mut block);
    }
}

/// Makes all threads share one arena. By default each thread reserves 64 MiB of address space, which
/// soon uses up a limit on the process's address space.
pub fn share_one_arena() {
    set(Parameter::MostArenas, 1);
}

/// Makes large blocks go back to the system when they are freed. By default each thread keeps freed
/// blocks of up to 32 MiB, which the memory budget does not count.
pub fn return_large_blocks() {
    set(Parameter::MappingThreshold, LARGE_BLOCK_BYTES);
    set(Parameter::TrimThreshold, LEAST_KEPT_BYTES);
}

/// Makes the heaps keep the memory that a batch frees. By default they give it back, and the next batch
/// has to wait while the system clears new pages. That takes a tenth of the time when the codec uses all
/// processors.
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
