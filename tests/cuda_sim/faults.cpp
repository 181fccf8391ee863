// What tests use to break the driver and to count its objects. docs/simulator.md has the grammar.
#include <stdio.h>
#include <stdlib.h>

#include <sstream>

#include "driver.h"

namespace sim {
namespace {

// Faults are kept by the name of a driver function, or by one of these.
constexpr const char *KERNEL = "kernel", *BACKWARDS = "backwards", *HANG = "hang";

struct Fault {
    uint64_t at_call;
    Result result;
};

struct Faults {
    std::map<std::string, uint64_t> calls;
    std::multimap<std::string, Fault> armed;
    uint64_t fired = 0;
    bool hang = false;

    bool arm_one(const std::string& text) {
        if (text == HANG) return hang = true;
        char name[64];
        unsigned nth = 0;
        int code = LAUNCH_FAILED;
        int fields = sscanf(text.c_str(), "%63[^:]:%u:%d", name, &nth, &code);
        if (fields < 2 || nth == 0 || code <= 0) return false;
        std::string what = name;
        bool known = what == KERNEL || what == BACKWARDS || (what.find("cu") == 0 && fields == 3);
        if (known) armed.insert({what, {calls[what] + nth, Result(code)}});
        return known;
    }

    bool arm(const char* list) {
        std::istringstream items(list);
        for (std::string item; std::getline(items, item, ',');) {
            if (!arm_one(item)) return false;
        }
        return true;
    }
};

Faults& faults() {
    static Faults* const state = [] {
        auto fresh = new Faults;
        const char* list = getenv("HTSCOPE_SIM_FAULTS");
        if (list && !fresh->arm(list)) {
            fputs("cuda-sim: HTSCOPE_SIM_FAULTS is malformed; see docs/simulator.md\n", stderr);
            _Exit(2);
        }
        return fresh;
    }();
    return *state;
}

}  // namespace

Result count_call(const char* function) {
    uint64_t call = ++faults().calls[function];
    for (auto [fault, end] = faults().armed.equal_range(function); fault != end; ++fault) {
        if (fault->second.at_call == call) return faults().fired++, fault->second.result;
    }
    return SUCCESS;
}

Result next_kernel_fault() { return count_call(KERNEL); }
bool next_timestamp_is_backwards() { return count_call(BACKWARDS) != SUCCESS; }
bool device_hangs() { return faults().hang; }

// Gives false if the list is malformed.
SIM_EXPORT bool htscope_sim_inject(const char* list) {
    std::lock_guard<std::mutex> lock(driver().lock);
    return faults().arm(list);
}

SIM_EXPORT void htscope_sim_clear_faults() {
    std::lock_guard<std::mutex> lock(driver().lock);
    faults().armed.clear();
    faults().hang = false;
}

// Gives -1 for an unknown name.
SIM_EXPORT int64_t htscope_sim_counter(const char* c_name) {
    Driver& state = driver();
    std::lock_guard<std::mutex> lock(state.lock);
    std::map<std::string, uint64_t> counters = {
        {"kernel_launches", state.kernel_launches},
        {"faults_fired", faults().fired},
        {"live_contexts", state.context_users},
        {"live_device_bytes", state.device.bytes},
    };
    auto add = [&](const std::string& kind, const auto& objects) {
        counters["live_" + kind] = objects.live.size();
        counters["total_" + kind] = objects.total;
    };
    add("device_allocations", state.device);
    add("pinned_allocations", state.pinned);
    add("events", state.events);
    add("streams", state.streams);
    add("graphs", state.graphs);
    add("graph_execs", state.graph_execs);
    add("modules", state.modules);
    std::string name = c_name;
    if (name.find("cu") == 0) return faults().calls[name];
    return counters.count(name) ? int64_t(counters[name]) : -1;
}

}  // namespace sim
