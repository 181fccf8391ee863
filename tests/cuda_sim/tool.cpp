// A stand-in profiler, which prints NVTX ranges and profiler starts and stops. It is active once
// NVTX_INJECTION64_PATH names this library.
#include <stdio.h>

#include "driver.h"

namespace sim {
namespace {

// From NVTX's nvtxTypes.h.
constexpr unsigned CALLBACKS_TABLE = 1, CORE_MODULE = 1, RANGE_PUSH_A = 9, RANGE_POP = 11;
using Function = void (*)();
struct Callbacks {
    size_t size;
    int (*module_table)(unsigned module, Function*** table, unsigned* size);
};

bool attached = false;

int note(const char* what, const char* name = "") {
    if (attached) fprintf(stderr, "tool: %s%s\n", what, name);
    return 0;
}

int push(const char* name) { return note("push ", name); }
int pop() { return note("pop"); }

}  // namespace

SIM_EXPORT int InitializeInjectionNvtx2(const void* (*export_table)(uint32_t)) {
    auto callbacks = static_cast<const Callbacks*>(export_table(CALLBACKS_TABLE));
    Function** table;
    unsigned size;
    if (!callbacks || !callbacks->module_table(CORE_MODULE, &table, &size) || size <= RANGE_POP) return 0;
    *table[RANGE_PUSH_A] = reinterpret_cast<Function>(push);
    *table[RANGE_POP] = reinterpret_cast<Function>(pop);
    return attached = true;
}

SIM_EXPORT Result cuProfilerStart() {
    SIM_ENTER(HealthyContext);
    note("start");
    return SUCCESS;
}

SIM_EXPORT Result cuProfilerStop() {
    SIM_ENTER(HealthyContext);
    note("stop");
    return SUCCESS;
}

}  // namespace sim
