// Copies between pinned memory and the device's. For few bytes, a kernel starts sooner than a copy
// engine does, and it can time itself.
#include "stopwatch.cuh"

constexpr int COPY_THREADS = 256;
// The number of loads that a thread has under way at once, to hide the link's latency.
constexpr uint32_t LOADS = 2;

// `CopyParams` in src/backend/gpu/command.rs mirrors it. Both ends are aligned to 16 bytes.
struct CopyParams : Timed {
    const uint8_t *from;
    uint8_t *to;
    uint64_t bytes;
};

__device__ __forceinline__ void copy(const CopyParams &params) {
    const uint32_t bytes = params.bytes, first = blockIdx.x * COPY_THREADS + threadIdx.x, step = gridDim.x * COPY_THREADS;
    const uint32_t vectors = bytes / sizeof(uint4), tail = vectors * sizeof(uint4) + first;
    // The bytes after the last whole vector are read now, so that they cross the link together with
    // the first vectors.
    const uint8_t tail_byte = tail < bytes ? params.from[tail] : 0;
    const uint4 *from = reinterpret_cast<const uint4 *>(params.from);
    uint4 *to = reinterpret_cast<uint4 *>(params.to);
    for (uint32_t start = first; start < vectors; start += LOADS * step) {
        uint4 loaded[LOADS];
#pragma unroll
        for (uint32_t i = 0; i < LOADS; ++i) {
            if (start + i * step < vectors) loaded[i] = from[start + i * step];
        }
#pragma unroll
        for (uint32_t i = 0; i < LOADS; ++i) {
            if (start + i * step < vectors) to[start + i * step] = loaded[i];
        }
    }
    if (tail < bytes) params.to[tail] = tail_byte;
}

extern "C" __global__ void __launch_bounds__(COPY_THREADS) upload(const CopyParams params) {
    const Stopwatch stopwatch(params);
    copy(params);
}

// This kernel writes its stamps without a `Stopwatch`, because a download is over only when its bytes
// have crossed the link.
extern "C" __global__ void __launch_bounds__(COPY_THREADS) download(const CopyParams params) {
    stamp_start(params);
    copy(params);
    if (!params.stamps) return;
    __syncthreads();
    if (threadIdx.x != 0) return;
    const uint64_t sent = global_time();
    // On a busy link the bytes arrive long after they were sent, and the fence waits for that. The
    // stamp then takes as long again to arrive before the kernel can end, so the wait is counted
    // twice.
    __threadfence_system();
    params.stamps->end = sent + 2 * (global_time() - sent);
}
