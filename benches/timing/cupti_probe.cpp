// CUPTI's view of the process, for the timing bench, which loads this as a shared library.
#include <cupti.h>

#include <atomic>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <vector>

namespace {

#if CUPTI_API_VERSION >= 130000
using KernelRecord = CUpti_ActivityKernel10;
#else
using KernelRecord = CUpti_ActivityKernel9;
#endif
// Later versions of the kernel and copy records only add fields.
using CopyRecord = CUpti_ActivityMemcpy5;

enum Kind : uint32_t { KERNEL, COPY, RANGE };

// `Record` in cupti.rs mirrors it.
struct Record {
    uint64_t start, end, bytes;
    uint32_t call;
    Kind kind;
    char name[64];
};

constexpr size_t BUFFER_BYTES = 1 << 20;
constexpr CUpti_ActivityKind KINDS[] = {CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL, CUPTI_ACTIVITY_KIND_MEMCPY,
                                        CUPTI_ACTIVITY_KIND_MARKER};

std::mutex lock;
std::vector<Record> arrived, taken;
std::atomic<uint32_t> stall_us;

void check(CUptiResult result, const char *call) {
    if (result == CUPTI_SUCCESS) return;
    const char *text = "an unknown error";
    cuptiGetResultString(result, &text);
    fprintf(stderr, "%s failed with %s\n", call, text);
    _Exit(1);
}
#define CHECK(call) check(call, #call)

void add(uint64_t start, uint64_t end, uint32_t call, Kind kind, const char *name, uint64_t bytes = 0) {
    Record record{start, end, bytes, call, kind, {}};
    snprintf(record.name, sizeof record.name, "%s", name);
    arrived.push_back(record);
}

void CUPTIAPI give_buffer(uint8_t **buffer, size_t *size, size_t *max_records) {
    *buffer = static_cast<uint8_t *>(aligned_alloc(8, BUFFER_BYTES));
    *size = BUFFER_BYTES;
    *max_records = 0;
}

void CUPTIAPI read_buffer(CUcontext, uint32_t, uint8_t *buffer, size_t, size_t filled) {
    std::lock_guard<std::mutex> held(lock);
    for (CUpti_Activity *next = nullptr; cuptiActivityGetNextRecord(buffer, filled, &next) == CUPTI_SUCCESS;) {
        if (next->kind == CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL) {
            auto kernel = reinterpret_cast<KernelRecord *>(next);
            add(kernel->start, kernel->end, kernel->correlationId, KERNEL, kernel->name);
        } else if (next->kind == CUPTI_ACTIVITY_KIND_MEMCPY) {
            auto copy = reinterpret_cast<CopyRecord *>(next);
            const bool up = copy->copyKind == CUPTI_ACTIVITY_MEMCPY_KIND_HTOD;
            add(copy->start, copy->end, copy->correlationId, COPY, up ? "upload" : "download", copy->bytes);
        } else if (next->kind == CUPTI_ACTIVITY_KIND_MARKER) {
            auto marker = reinterpret_cast<CUpti_ActivityMarker2 *>(next);
            if (marker->name) add(marker->timestamp, marker->timestamp, 0, RANGE, marker->name);
        }
    }
    free(buffer);
}

void CUPTIAPI stall(void *, CUpti_CallbackDomain, CUpti_CallbackId, const void *data) {
    if (static_cast<const CUpti_CallbackData *>(data)->callbackSite != CUPTI_API_ENTER) return;
    const auto end = std::chrono::steady_clock::now() + std::chrono::microseconds(stall_us);
    while (std::chrono::steady_clock::now() < end) {
    }
}

}  // namespace

extern "C" void probe_start() {
    CUpti_SubscriberHandle subscriber;
    CHECK(cuptiSubscribe(&subscriber, stall, nullptr));
    CHECK(cuptiEnableCallback(1, subscriber, CUPTI_CB_DOMAIN_DRIVER_API, CUPTI_DRIVER_TRACE_CBID_cuGraphLaunch));
    CHECK(cuptiActivityRegisterCallbacks(give_buffer, read_buffer));
    for (auto kind : KINDS) CHECK(cuptiActivityEnable(kind));
}

// From now on, the host pauses this long before each graph is launched.
extern "C" void probe_stall(uint32_t microseconds) { stall_us = microseconds; }

// The records since the last call, valid until the next.
extern "C" const Record *probe_take(size_t *count) {
    CHECK(cuptiActivityFlushAll(CUPTI_ACTIVITY_FLAG_FLUSH_FORCED));
    std::lock_guard<std::mutex> held(lock);
    taken.clear();
    taken.swap(arrived);
    *count = taken.size();
    return taken.data();
}
