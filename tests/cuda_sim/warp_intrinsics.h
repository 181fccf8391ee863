// Barriers, shuffles and votes.
#pragma once

#include "kernel.h"

constexpr int warpSize = sim::WARP_LANES;

namespace sim {

// `pick` takes a lane's place in its group of `width` and the group's first lane. It gives the
// lane to read, or -1 to keep the lane's own value.
template <class T, class Pick>
inline T shuffle(unsigned mask, T value, int width, Site site, Pick pick) {
    static_assert(sizeof(T) == 4 || sizeof(T) == 8);
    if (width < 1 || width > warpSize || (width & (width - 1)) != 0) {
        fail_launch(LAUNCH_FAILED, site, "a shuffle's width is not a power of two up to 32");
    }
    int lane = threadIdx.x % WARP_LANES, place = lane & (width - 1);
    int picked = pick(place, lane - place);
    unsigned source = picked < 0 ? lane : picked;
    uint64_t bits = 0;
    __builtin_memcpy(&bits, &value, sizeof value);
    bits = meet_warp(WarpOp::Shuffle, mask, bits, source, site);
    __builtin_memcpy(&value, &bits, sizeof value);
    return value;
}

}  // namespace sim

#define SIM_SITE sim::Site site = sim::Site::here()

inline void __syncthreads(SIM_SITE) { sim::meet_block(site); }

inline void __threadfence_system() { __atomic_thread_fence(__ATOMIC_SEQ_CST); }

inline void __syncwarp(unsigned mask = ~0u, SIM_SITE) {
    sim::meet_warp(sim::WarpOp::Sync, mask, 0, 0, site);
}

// The unary plus promotes narrow integers, as CUDA's overloads do. The hardware reads only the low
// five bits of a lane or a distance.
template <class T>
inline auto __shfl_sync(unsigned mask, T value, int lane, int width = warpSize, SIM_SITE) {
    auto pick = [=](int, int first) { return first + (lane & (width - 1)); };
    return sim::shuffle(mask, +value, width, site, pick);
}

template <class T>
inline auto __shfl_up_sync(unsigned mask, T value, unsigned by, int width = warpSize, SIM_SITE) {
    int step = by & 31;
    auto pick = [=](int place, int first) { return place >= step ? first + place - step : -1; };
    return sim::shuffle(mask, +value, width, site, pick);
}

template <class T>
inline auto __shfl_down_sync(unsigned mask, T value, unsigned by, int width = warpSize, SIM_SITE) {
    int step = by & 31;
    auto pick = [=](int place, int first) {
        return place + step < width ? first + place + step : -1;
    };
    return sim::shuffle(mask, +value, width, site, pick);
}

// A lane may read from an earlier group, but not from a later one.
template <class T>
inline auto __shfl_xor_sync(unsigned mask, T value, int flip, int width = warpSize, SIM_SITE) {
    auto pick = [=](int place, int first) {
        int other = (first + place) ^ (flip & 31);
        return other < first + width ? other : -1;
    };
    return sim::shuffle(mask, +value, width, site, pick);
}

inline unsigned __ballot_sync(unsigned mask, int vote, SIM_SITE) {
    return sim::meet_warp(sim::WarpOp::Ballot, mask, vote != 0, 0, site);
}

inline int __any_sync(unsigned mask, int vote, SIM_SITE) {
    return __ballot_sync(mask, vote, site) != 0;
}

inline int __all_sync(unsigned mask, int vote, SIM_SITE) {
    return __ballot_sync(mask, !vote, site) == 0;
}

#undef SIM_SITE
