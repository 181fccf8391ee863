// Primary contexts, what a call needs before it may start, and the names of errors.
#include <stdio.h>

#include "driver.h"

namespace sim {
namespace {

// A plain array, because a thread_local vector could be destroyed before the thread's other destructors
// have made their last driver calls.
constexpr unsigned MAX_CONTEXT_DEPTH = 64;
thread_local Device* context_stack[MAX_CONTEXT_DEPTH];
thread_local unsigned context_depth = 0;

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

Handle new_handle() {
    static Handle last = 0x1000;
    return last += 16;
}

Result refuse(Result result, const char* why) {
    fprintf(stderr, "cuda-sim: %s\n", why);
    return result;
}

bool has_context() { return context_depth > 0; }

Device& current() { return *context_stack[context_depth - 1]; }

Result admit(const char* function, Need need) {
    SIM_TRY(count_call(function, has_context() ? &current() : nullptr));
    if (need >= Need::Init && driver().visible.empty()) return NOT_INITIALIZED;
    if (need >= Need::Context && (!has_context() || current().context_users == 0)) {
        return refuse(INVALID_CONTEXT, (std::string(function) + " has no current context").c_str());
    }
    return need == Need::HealthyContext ? current().sticky : SUCCESS;
}

Result admit_to_device(const char* function, int ordinal) {
    const auto& visible = driver().visible;
    bool exists = ordinal >= 0 && size_t(ordinal) < visible.size();
    SIM_TRY(count_call(function, exists ? visible[ordinal] : nullptr));
    if (visible.empty()) return NOT_INITIALIZED;
    return exists ? SUCCESS : INVALID_DEVICE;
}

SIM_EXPORT Result cuGetErrorName(int code, const char** name) {
    const char* text;
    return describe(code, name, &text);
}

SIM_EXPORT Result cuGetErrorString(int code, const char** text) {
    const char* name;
    return describe(code, &name, text);
}

SIM_EXPORT Result cuDevicePrimaryCtxRetain(Handle* context, int ordinal) {
    SIM_ENTER_DEVICE(ordinal);
    SIM_TRY(give(context, device.context));
    device.context_users++;
    return SUCCESS;
}

// The last release of a real context frees what is left in it. Here those objects stay, to count as
// leaks.
SIM_EXPORT Result cuDevicePrimaryCtxRelease_v2(int ordinal) {
    SIM_ENTER_DEVICE(ordinal);
    if (device.context_users == 0) return refuse(INVALID_CONTEXT, "released but not retained");
    if (--device.context_users == 0) {
        finish_all_streams(device);
        device.sticky = SUCCESS;
    }
    return SUCCESS;
}

SIM_EXPORT Result cuCtxPushCurrent_v2(Handle context) {
    SIM_ENTER(Init);
    if (context_depth == MAX_CONTEXT_DEPTH) return refuse(OUT_OF_MEMORY, "pushes are never popped");
    for (Device* device : driver().visible) {
        if (device->context != context || device->context_users == 0) continue;
        context_stack[context_depth++] = device;
        return SUCCESS;
    }
    return INVALID_CONTEXT;
}

SIM_EXPORT Result cuCtxPopCurrent_v2(Handle* context) {
    SIM_ENTER(Init);
    if (!has_context()) return INVALID_CONTEXT;
    if (context) *context = current().context;
    context_depth--;
    return SUCCESS;
}

SIM_EXPORT Result cuCtxSynchronize() {
    SIM_ENTER(HealthyContext);
    SIM_TRY(forbid_device_wait_during_capture());
    SIM_TRY(forbid_during_capture());
    return wait_for_device(current());
}

}  // namespace sim
