// What tests use to break the driver and to count its objects. docs/simulator.md has the grammar.
#include <stdio.h>
#include <stdlib.h>

#include <sstream>

#include "driver.h"

namespace sim {
namespace {

// Faults are keyed by the name of a driver function, or by one of these names.
constexpr const char *KERNEL = "kernel", *BACKWARDS = "backwards", *HANG = "hang", *DELAY = "delay";
constexpr const char* FIRED = "faults_fired";

struct Fault {
    uint64_t at_call;
    Result result;
};

// The suffix that limits a fault or a counter to one device.
std::string suffix_of(const Device& device) { return "@" + std::to_string(device.number); }

// A name, and the suffix that limits it to a device. An empty suffix stands for every device.
struct Scoped {
    std::string name, suffix;

    explicit Scoped(const std::string& text)
        : name(text.substr(0, text.find('@'))), suffix(text.substr(name.size())) {}

    std::vector<const Device*> devices() const {
        std::vector<const Device*> chosen;
        for (const Device& device : driver().devices) {
            if (suffix.empty() || suffix == suffix_of(device)) chosen.push_back(&device);
        }
        return chosen;
    }
};

struct Faults {
    // A call is counted under its bare name, and again with its device's suffix.
    std::map<std::string, uint64_t> calls;
    std::multimap<std::string, Fault> armed;
    std::set<const Device*> hung;
    std::map<const Device*, unsigned> delays_ms;

    bool arm_one(const Scoped& fault) {
        auto devices = fault.devices();
        if (devices.empty()) return false;
        if (fault.name == HANG) return hung.insert(devices.begin(), devices.end()), true;
        char name[64];
        unsigned number = 0;
        int code = LAUNCH_FAILED;
        int fields = sscanf(fault.name.c_str(), "%63[^:]:%u:%d", name, &number, &code);
        if (fields < 2 || number == 0 || code <= 0) return false;
        std::string what = name, key = what + fault.suffix;
        if (what == DELAY && fields == 2) {
            for (const Device* device : devices) delays_ms[device] = number;
            return true;
        }
        bool known = what == KERNEL || what == BACKWARDS || (what.find("cu") == 0 && fields == 3);
        if (known) armed.insert({key, {calls[key] + number, Result(code)}});
        return known;
    }

    Result count(const std::string& key) {
        uint64_t call = ++calls[key];
        for (auto [fault, end] = armed.equal_range(key); fault != end; ++fault) {
            if (fault->second.at_call == call) return fault->second.result;
        }
        return SUCCESS;
    }

    bool arm(const char* list) {
        std::istringstream items(list);
        for (std::string item; std::getline(items, item, ',');) {
            if (!arm_one(Scoped(item))) return false;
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

std::map<std::string, uint64_t> counters_of(const Device& device) {
    std::map<std::string, uint64_t> counters = {
        {"kernel_launches", device.kernel_launches},
        {"copying_launches", device.copying_launches},
        {"freed_while_in_use", device.freed_while_in_use},
        {"live_contexts", device.context_users},
        {"live_device_bytes", device.memory.bytes},
    };
    auto add = [&](const std::string& kind, const auto& objects) {
        counters["live_" + kind] = objects.live.size();
        counters["total_" + kind] = objects.total;
    };
    add("device_allocations", device.memory);
    add("pinned_allocations", device.pinned);
    add("registrations", device.registered);
    add("events", device.events);
    add("streams", device.streams);
    add("graphs", device.graphs);
    add("graph_execs", device.graph_execs);
    add("modules", device.modules);
    return counters;
}

}  // namespace

Result count_call(const char* function, const Device* device) {
    Result anywhere = faults().count(function);
    Result here = device ? faults().count(function + suffix_of(*device)) : SUCCESS;
    Result result = here ? here : anywhere;
    if (result) count_call(FIRED, device);
    return result;
}

Result next_kernel_fault(const Device& device) { return count_call(KERNEL, &device); }
bool next_timestamp_is_backwards(const Device& device) { return count_call(BACKWARDS, &device); }
bool hangs(const Device& device) { return faults().hung.count(&device); }

std::chrono::milliseconds delay_of(const Device& device) {
    return std::chrono::milliseconds(faults().delays_ms[&device]);
}

// Gives false if the list is malformed.
SIM_EXPORT bool htscope_sim_inject(const char* list) {
    std::lock_guard<std::mutex> lock(driver().lock);
    return faults().arm(list);
}

SIM_EXPORT void htscope_sim_clear_faults() {
    std::lock_guard<std::mutex> lock(driver().lock);
    faults().armed.clear();
    faults().hung.clear();
    faults().delays_ms.clear();
}

// Gives -1 for an unknown name.
SIM_EXPORT int64_t htscope_sim_counter(const char* text) {
    std::lock_guard<std::mutex> lock(driver().lock);
    Scoped counter(text);
    if (counter.devices().empty()) return -1;
    if (counter.name.find("cu") == 0 || counter.name == FIRED) return faults().calls[text];
    int64_t sum = 0;
    for (const Device* device : counter.devices()) {
        auto counters = counters_of(*device);
        if (!counters.count(counter.name)) return -1;
        sum += counters[counter.name];
    }
    return sum;
}

}  // namespace sim
