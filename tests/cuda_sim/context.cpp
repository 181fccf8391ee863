// Start-up, the one device, its primary context, and the names of errors.
#include <stdio.h>
#include <stdlib.h>

#include "driver.h"

namespace sim {
namespace {

constexpr Handle PRIMARY_CONTEXT = 0x100;

// There is one context, so a depth is the whole stack.
thread_local unsigned context_depth = 0;

Result check_device(int device) { return device == 0 ? SUCCESS : INVALID_DEVICE; }

template <class T, class Value>
Result give(T* out, Value value) {
    if (!out) return INVALID_VALUE;
    *out = value;
    return SUCCESS;
}

Result describe(int code, const char** name, const char** text) {
    switch (code) {
        case SUCCESS:
            return *name = "CUDA_SUCCESS", *text = "no error", SUCCESS;
#define SIM_CASE(id, number, words) \
    case number:                    \
        return *name = "CUDA_ERROR_" #id, *text = words, SUCCESS;
            SIM_RESULTS(SIM_CASE)
    }
    return *name = *text = nullptr, INVALID_VALUE;
}

}  // namespace

Driver& driver() {
    // Never destroyed: other threads may still call in while the process exits.
    static Driver* const state = new Driver;
    return *state;
}

Handle new_handle() {
    static Handle last = 0x1000;
    return last += 16;
}

Result refuse(Result result, const char* why) {
    fprintf(stderr, "cuda-sim: %s\n", why);
    return result;
}

Result admit(const char* function, Need need) {
    SIM_TRY(count_call(function));
    if (need >= Need::Init && !driver().initialised) return NOT_INITIALIZED;
    if (need >= Need::Context && (context_depth == 0 || driver().context_users == 0)) {
        return refuse(INVALID_CONTEXT, (std::string(function) + " has no current context").c_str());
    }
    return need == Need::HealthyContext ? driver().sticky : SUCCESS;
}

SIM_EXPORT Result cuInit(unsigned flags) {
    SIM_ENTER(Nothing);
    if (flags != 0) return INVALID_VALUE;
    const char* visible = getenv("CUDA_VISIBLE_DEVICES");
    if (visible && visible[0] != '0') return NO_DEVICE;
    driver().initialised = true;
    return SUCCESS;
}

SIM_EXPORT Result cuDriverGetVersion(int* version) {
    SIM_ENTER(Nothing);
    return give(version, 12040);
}

SIM_EXPORT Result cuGetErrorName(int code, const char** name) {
    const char* text;
    return describe(code, name, &text);
}

SIM_EXPORT Result cuGetErrorString(int code, const char** text) {
    const char* name;
    return describe(code, &name, text);
}

SIM_EXPORT Result cuDeviceGetCount(int* count) {
    SIM_ENTER(Init);
    return give(count, 1);
}

SIM_EXPORT Result cuDeviceGet(int* device, int ordinal) {
    SIM_ENTER(Init);
    SIM_TRY(check_device(ordinal));
    return give(device, ordinal);
}

SIM_EXPORT Result cuDeviceGetName(char* name, int size, int device) {
    SIM_ENTER(Init);
    SIM_TRY(check_device(device));
    if (!name || size <= 0) return INVALID_VALUE;
    snprintf(name, size, "htscope CUDA simulator");
    return SUCCESS;
}

SIM_EXPORT Result cuDeviceTotalMem_v2(size_t* bytes, int device) {
    SIM_ENTER(Init);
    SIM_TRY(check_device(device));
    return give(bytes, device_capacity());
}

SIM_EXPORT Result cuDeviceGetAttribute(int* value, int attribute, int device) {
    enum { BLOCK_THREADS = 1, WARP_SIZE = 10, MULTIPROCESSORS = 16, MAJOR = 75, MINOR = 76 };
    enum { MULTIPROCESSOR_SHARED_BYTES = 81 };
    SIM_ENTER(Init);
    SIM_TRY(check_device(device));
    switch (attribute) {
        case BLOCK_THREADS: return give(value, MAX_BLOCK_THREADS);
        case WARP_SIZE: return give(value, WARP_LANES);
        case MULTIPROCESSORS: return give(value, 4);
        case MAJOR: return give(value, 7);
        case MINOR: return give(value, 5);
        case MULTIPROCESSOR_SHARED_BYTES: return give(value, 64 << 10);
    }
    return refuse(INVALID_VALUE, "this device attribute is not simulated");
}

SIM_EXPORT Result cuDevicePrimaryCtxRetain(Handle* context, int device) {
    SIM_ENTER(Init);
    SIM_TRY(check_device(device));
    SIM_TRY(give(context, PRIMARY_CONTEXT));
    driver().context_users++;
    return SUCCESS;
}

// The last release of a real context frees what is left in it. Here that stays, to count as a leak.
SIM_EXPORT Result cuDevicePrimaryCtxRelease_v2(int device) {
    SIM_ENTER(Init);
    SIM_TRY(check_device(device));
    if (driver().context_users == 0) return refuse(INVALID_CONTEXT, "released but not retained");
    if (--driver().context_users == 0) {
        finish_all_streams();
        driver().sticky = SUCCESS;
    }
    return SUCCESS;
}

SIM_EXPORT Result cuCtxPushCurrent_v2(Handle context) {
    SIM_ENTER(Init);
    if (context != PRIMARY_CONTEXT || driver().context_users == 0) return INVALID_CONTEXT;
    context_depth++;
    return SUCCESS;
}

SIM_EXPORT Result cuCtxPopCurrent_v2(Handle* context) {
    SIM_ENTER(Init);
    if (context_depth == 0) return INVALID_CONTEXT;
    context_depth--;
    if (context) *context = PRIMARY_CONTEXT;
    return SUCCESS;
}

SIM_EXPORT Result cuCtxSynchronize() {
    SIM_ENTER(HealthyContext);
    SIM_TRY(forbid_during_capture());
    if (device_hangs()) return endless_wait();
    finish_all_streams();
    return driver().sticky;
}

}  // namespace sim
