// A kernel's own record of when it ran. Events around it would also time its wait for the GPU.
#pragma once

#include <stdint.h>

// Nanoseconds on the clock that all multiprocessors share.
struct Stamps {
    uint64_t start, end;
};

// Every kernel's parameters begin with this. `stamps` is null unless the launch is timed.
struct Timed {
    volatile Stamps *stamps;
};

#ifdef __CUDACC__
__device__ __forceinline__ uint64_t global_time() {
    uint64_t nanoseconds;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(nanoseconds));
    return nanoseconds;
}
#endif

__device__ __forceinline__ void stamp_start(const Timed &params) {
    if (blockIdx.x != 0 || threadIdx.x != 0) return;
    // Read the clock before the parameters, since reading those takes microseconds while memory is
    // busy.
    const uint64_t now = global_time();
    if (params.stamps) params.stamps->start = now;
}

// Each thread of a kernel makes one first, and its destructor records the end. Every thread block
// writes the end time, so that of the last to finish remains, and neither an atomic nor a reset is
// needed. Only one thread of a block writes, because writes to one address queue up: if each warp
// made one, a kernel of many brief warps would take longer when it is timed.
class Stopwatch {
    const Timed &params;

public:
    __device__ __forceinline__ explicit Stopwatch(const Timed &params) : params(params) { stamp_start(params); }

    __device__ __forceinline__ ~Stopwatch() {
        if (!params.stamps) return;
#ifdef __CUDA_ARCH__
        // Unlike __syncthreads, this may be reached from different returns.
        __barrier_sync(0);
#else
        __syncthreads();
#endif
        if (threadIdx.x == 0) params.stamps->end = global_time();
    }
};
