// What compiled kernels, the driver and the block scheduler know of each other.
#pragma once

#include <stddef.h>
#include <stdint.h>

#include "result.h"

struct uint3 {
    unsigned x, y, z;
};

// One thread runs at a time in the whole process, so plain globals will do.
extern uint3 threadIdx, blockIdx, blockDim, gridDim;

namespace sim {

constexpr unsigned WARP_LANES = 32;
constexpr unsigned MAX_BLOCK_THREADS = 1024;
// The byte that fills whatever a GPU leaves undefined.
constexpr uint8_t POISON = 0xA5;

struct Kernel {
    const char* name;
    unsigned max_threads;
    size_t params_size;
    void (*run)(const void* params);
};

bool register_kernel(const Kernel& kernel);

template <class Params>
Params params_of(void (*)(Params));

template <auto function>
bool register_kernel(const char* name, unsigned max_threads = MAX_BLOCK_THREADS) {
    using Params = decltype(params_of(function));
    static_assert(sizeof(Params) <= 4096, "a kernel's parameters may take 4 KiB");
    auto run = [](const void* bytes) {
        Params params;
        __builtin_memcpy(&params, bytes, sizeof params);
        function(params);
    };
    return register_kernel({name, max_threads, sizeof(Params), run});
}

// Runs the blocks one after another. A failure is explained on stderr.
Result run_grid(const Kernel& kernel, unsigned blocks, unsigned threads, const void* params);

// As a default argument, `Site::here()` is the caller's place in the source.
struct Site {
    const char* file;
    int line;

    static Site here(const char* file = __builtin_FILE(), int line = __builtin_LINE()) {
        return {file, line};
    }
};

enum class WarpOp : uint8_t { Sync, Shuffle, Ballot };

// Waits for the live lanes of `mask`. Gives the value of lane `source`, or the ballot.
uint64_t meet_warp(WarpOp op, unsigned mask, uint64_t value, unsigned source, Site site);
void meet_block(Site site);
// A clock that advances only while the calling GPU thread runs.
uint64_t thread_clock();
// In place of `%globaltimer`.
uint64_t global_time();
// Ends the launch. Does not return.
void fail_launch(Result result, Site site, const char* fault);

}  // namespace sim
