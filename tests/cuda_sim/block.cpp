// Runs a thread block: a fiber for each thread, switching at barriers and warp intrinsics. A warp
// runs as far as it can before the next starts, which brings out a missing __syncthreads.
#include <stdio.h>
#include <string.h>
#include <time.h>

#include "fiber.h"
#include "kernel.h"

uint3 threadIdx, blockIdx, blockDim, gridDim;

extern "C" uint64_t sim_shared_start[], sim_shared_end[];

namespace sim {
namespace {

constexpr uint64_t POISON_WORD = POISON * 0x0101010101010101u;

struct Thread {
    Fiber fiber;
    // The barrier or warp intrinsic that the thread is waiting at.
    Site site;
    WarpOp op;
    unsigned mask, source;
    uint64_t value, result;
    // The thread's clock runs only once the kernel has read it, since keeping it slows every switch.
    bool clocked;
    uint64_t clock, resumed_at;
};

// Bit masks of lanes. `meeting` lanes wait at a warp intrinsic. A live lane that is neither runnable nor
// meeting waits at the block's barrier.
struct Warp {
    unsigned live, runnable, meeting;
};

struct Block {
    const Kernel* kernel;
    const void* params;
    unsigned warp_count, live_count, barrier_count;
    Site barrier_site;
    Result result;
    Fiber launcher;
    Warp warps[MAX_BLOCK_THREADS / WARP_LANES];
    Thread threads[MAX_BLOCK_THREADS];
} block;

unsigned lowest(unsigned lanes) { return __builtin_ctz(lanes); }
unsigned warp_index() { return threadIdx.x / WARP_LANES; }
unsigned lane_bit() { return 1u << threadIdx.x % WARP_LANES; }
Thread& this_thread() { return block.threads[threadIdx.x]; }

bool same_site(Site a, Site b) {
    return a.line == b.line && (a.file == b.file || strcmp(a.file, b.file) == 0);
}

uint64_t ticks() {
#ifdef __x86_64__
    return __builtin_ia32_rdtsc();
#else
    timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000ull + now.tv_nsec;
#endif
}

void advance_clock(Thread& thread) {
    uint64_t now = ticks();
    thread.clock += now > thread.resumed_at ? now - thread.resumed_at : 1;
    thread.resumed_at = now;
}

void fail_at_two_sites(Site one, Site other, const char* fault) {
    char text[512];
    snprintf(text, sizeof text, "%s; the others are at %s:%d", fault, other.file, other.line);
    fail_launch(LAUNCH_FAILED, one, text);
}

// No thread can run, so at least one waits for lanes of its warp that wait for something else.
void fail_deadlocked() {
    unsigned index = 0;
    while (!block.warps[index].meeting) index++;
    const Warp& warp = block.warps[index];
    const Thread* lanes = &block.threads[index * WARP_LANES];
    const Thread& stuck = lanes[lowest(warp.meeting)];
    unsigned absent = stuck.mask & warp.live;
    while (warp.meeting >> lowest(absent) & 1 && lanes[lowest(absent)].mask == stuck.mask) {
        absent &= absent - 1;
    }
    fail_at_two_sites(stuck.site, lanes[lowest(absent)].site,
                      "deadlock: only part of a warp intrinsic's mask reaches it");
}

void run_another() {
    Thread& from = this_thread();
    unsigned index = warp_index();
    for (unsigned tried = 0; !block.warps[index].runnable; tried++) {
        if (tried == block.warp_count) {
            return block.live_count ? fail_deadlocked() : from.fiber.switch_to(block.launcher);
        }
        index = index + 1 == block.warp_count ? 0 : index + 1;
    }
    threadIdx.x = index * WARP_LANES + lowest(block.warps[index].runnable);
    Thread& to = this_thread();
    if (&to == &from) return;
    if (from.clocked) advance_clock(from);
    if (to.clocked) to.resumed_at = ticks();
    from.fiber.switch_to(to.fiber);
}

// Completes the intrinsic that `waiter` is at, if all the live lanes of its mask are there too.
void try_to_release_warp(const Thread& waiter) {
    Warp& warp = block.warps[warp_index()];
    unsigned group = waiter.mask & warp.live;
    if (group & ~warp.meeting) return;
    Thread* lanes = &block.threads[warp_index() * WARP_LANES];
    unsigned ballot = 0;
    for (unsigned left = group; left; left &= left - 1) {
        const Thread& lane = lanes[lowest(left)];
        if (lane.mask != waiter.mask) return;
        // Hardware would pair two shuffles from different lines, but that is hardly ever intended.
        if (lane.op != waiter.op || (lane.op != WarpOp::Sync && !same_site(lane.site, waiter.site))) {
            fail_at_two_sites(waiter.site, lane.site,
                              "only part of a warp intrinsic's mask reaches it");
        }
        ballot |= (lane.value & 1) << lowest(left);
    }
    for (unsigned left = group; left; left &= left - 1) {
        Thread& lane = lanes[lowest(left)];
        uint64_t shuffled = group >> lane.source & 1 ? lanes[lane.source].value : POISON_WORD;
        lane.result = lane.op == WarpOp::Ballot ? ballot : shuffled;
    }
    warp.meeting &= ~group;
    warp.runnable |= group;
}

void try_to_release_block() {
    if (block.barrier_count < block.live_count) return;
    block.barrier_count = 0;
    for (unsigned index = 0; index < block.warp_count; index++) {
        block.warps[index].runnable = block.warps[index].live;
    }
}

void thread_main() {
    block.kernel->run(block.params);
    // Nobody waits for a thread that has returned.
    Warp& warp = block.warps[warp_index()];
    warp.live &= ~lane_bit();
    warp.runnable &= ~lane_bit();
    block.live_count--;
    for (unsigned left = warp.meeting; left; left &= (left - 1) & warp.meeting) {
        try_to_release_warp(block.threads[warp_index() * WARP_LANES + lowest(left)]);
    }
    try_to_release_block();
    run_another();
}

// The range includes AddressSanitizer's red zones, so the writes must not be checked. `volatile` keeps
// the loop from becoming a memset, which would be checked.
__attribute__((no_sanitize_address)) void poison_shared_memory() {
    for (volatile uint64_t* word = sim_shared_start; word < sim_shared_end; word++) {
        *word = POISON_WORD;
    }
}

void run_block() {
    poison_shared_memory();
    block.live_count = blockDim.x;
    block.barrier_count = 0;
    block.warp_count = (blockDim.x + WARP_LANES - 1) / WARP_LANES;
    for (unsigned index = 0; index < block.warp_count; index++) {
        unsigned count = blockDim.x - index * WARP_LANES;
        unsigned lanes = count >= WARP_LANES ? ~0u : (1u << count) - 1;
        block.warps[index] = {lanes, lanes, 0};
    }
    for (unsigned index = 0; index < blockDim.x; index++) {
        block.threads[index].fiber.prepare(thread_main, index);
        block.threads[index].clocked = false;
    }
    threadIdx.x = 0;
    block.launcher.switch_to(block.threads[0].fiber);
}

}  // namespace

Result run_grid(const Kernel& kernel, unsigned blocks, unsigned threads, const void* params) {
    block.kernel = &kernel;
    block.params = params;
    block.result = SUCCESS;
    gridDim = {blocks, 1, 1};
    blockDim = {threads, 1, 1};
    for (blockIdx.x = 0; blockIdx.x < blocks && block.result == SUCCESS; blockIdx.x++) run_block();
    return block.result;
}

uint64_t meet_warp(WarpOp op, unsigned mask, uint64_t value, unsigned source, Site site) {
    if (!(mask & lane_bit())) fail_launch(LAUNCH_FAILED, site, "a lane is not in its own mask");
    Thread& thread = this_thread();
    thread.site = site;
    thread.op = op;
    thread.mask = mask;
    thread.source = source;
    thread.value = value;
    Warp& warp = block.warps[warp_index()];
    warp.runnable &= ~lane_bit();
    warp.meeting |= lane_bit();
    try_to_release_warp(thread);
    run_another();
    return thread.result;
}

void meet_block(Site site) {
    if (block.barrier_count++ == 0) block.barrier_site = site;
    if (!same_site(site, block.barrier_site)) {
        fail_at_two_sites(site, block.barrier_site, "only part of a block reaches __syncthreads");
    }
    this_thread().site = site;
    block.warps[warp_index()].runnable &= ~lane_bit();
    try_to_release_block();
    run_another();
}

uint64_t thread_clock() {
    Thread& thread = this_thread();
    if (!thread.clocked) thread.clock = thread.resumed_at = ticks();
    thread.clocked = true;
    advance_clock(thread);
    return thread.clock;
}

void fail_launch(Result result, Site site, const char* fault) {
    fprintf(stderr, "cuda-sim: %s, block %u, thread %u: %s:%d: %s\n", block.kernel->name,
            blockIdx.x, threadIdx.x, site.file, site.line, fault);
    block.result = result;
    this_thread().fiber.switch_to(block.launcher);
}

}  // namespace sim

// Kernels are compiled with -fsanitize=alignment,shift-exponent, because misaligned accesses and
// oversized shifts pass on a host but behave differently on a GPU. Each handler's first argument begins
// with a file and line.
extern "C" void __ubsan_handle_type_mismatch_v1(void* site, void*) {
    sim::fail_launch(sim::MISALIGNED_ADDRESS, *static_cast<sim::Site*>(site), "misaligned access");
}

extern "C" void __ubsan_handle_shift_out_of_bounds(void* site, void*, void*) {
    sim::fail_launch(sim::LAUNCH_FAILED, *static_cast<sim::Site*>(site),
                     "shift by a negative count, or by the type's width or more");
}
