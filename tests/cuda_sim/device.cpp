// Start-up, and the devices: how many there are, which are visible, and what each says of itself.
#include <stdio.h>
#include <stdlib.h>

#include <algorithm>
#include <array>
#include <sstream>

#include "driver.h"

namespace sim {
namespace {

constexpr unsigned long MAX_DEVICES = 64;

using Uuid = std::array<unsigned char, 16>;

Uuid uuid_of(const Device& device) {
    Uuid uuid = {0, 'h', 't', 's', 'c', 'o', 'p', 'e', '-', 's', 'i', 'm', '-', 'g', 'p', 'u'};
    uuid[0] = device.number + 1;
    return uuid;
}

// As nvidia-smi prints it.
std::string uuid_text(const Device& device) {
    std::string text = "GPU";
    Uuid uuid = uuid_of(device);
    for (size_t index = 0; index < uuid.size(); index++) {
        bool starts_group = index == 0 || index == 4 || index == 6 || index == 8 || index == 10;
        char digits[4];
        snprintf(digits, sizeof digits, "%s%02x", starts_group ? "-" : "", uuid[index]);
        text += digits;
    }
    return text;
}

// The device with this number, or whose UUID starts with this text. Null unless exactly one matches.
Device* named_device(const std::string& name) {
    std::vector<Device*> matches;
    for (Device& device : driver().devices) {
        bool by_uuid = name.find("GPU-") == 0 && uuid_text(device).find(name) == 0;
        if (by_uuid || name == std::to_string(device.number)) matches.push_back(&device);
    }
    return matches.size() == 1 ? matches[0] : nullptr;
}

// As in CUDA, the list ends at its first entry that names no device.
std::vector<Device*> visible_devices() {
    std::vector<Device*> visible;
    const char* list = getenv("CUDA_VISIBLE_DEVICES");
    if (!list) {
        for (Device& device : driver().devices) visible.push_back(&device);
        return visible;
    }
    std::istringstream names(list);
    for (std::string name; std::getline(names, name, ',');) {
        Device* device = named_device(name);
        if (!device || std::count(visible.begin(), visible.end(), device)) break;
        visible.push_back(device);
    }
    return visible;
}

unsigned device_count() {
    const char* given = getenv("HTSCOPE_SIM_DEVICES");
    if (!given) return 1;
    char* end;
    unsigned long count = strtoul(given, &end, 10);
    if (*end || count == 0 || count > MAX_DEVICES) {
        fprintf(stderr, "cuda-sim: HTSCOPE_SIM_DEVICES must be from 1 to %lu\n", MAX_DEVICES);
        _Exit(2);
    }
    return count;
}

}  // namespace

Driver& driver() {
    // Never destroyed: other threads may still call in while the process exits.
    static Driver* const state = [] {
        auto fresh = new Driver;
        for (unsigned number = 0; number < device_count(); number++) {
            fresh->devices.emplace_back().number = number;
        }
        return fresh;
    }();
    return *state;
}

int ordinal_of(const Device& device) {
    const auto& visible = driver().visible;
    return std::find(visible.begin(), visible.end(), &device) - visible.begin();
}

SIM_EXPORT Result cuInit(unsigned flags) {
    SIM_ENTER(Nothing);
    if (flags != 0) return INVALID_VALUE;
    if (driver().visible.empty()) driver().visible = visible_devices();
    return driver().visible.empty() ? NO_DEVICE : SUCCESS;
}

SIM_EXPORT Result cuDriverGetVersion(int* version) {
    SIM_ENTER(Nothing);
    return give(version, 12040);
}

SIM_EXPORT Result cuDeviceGetCount(int* count) {
    SIM_ENTER(Init);
    return give(count, driver().visible.size());
}

SIM_EXPORT Result cuDeviceGet(int* handle, int ordinal) {
    SIM_ENTER_DEVICE(ordinal);
    return give(handle, ordinal);
}

SIM_EXPORT Result cuDeviceGetName(char* name, int size, int ordinal) {
    SIM_ENTER_DEVICE(ordinal);
    if (!name || size <= 0) return INVALID_VALUE;
    snprintf(name, size, "htscope CUDA simulator");
    return SUCCESS;
}

SIM_EXPORT Result cuDeviceTotalMem_v2(size_t* bytes, int ordinal) {
    SIM_ENTER_DEVICE(ordinal);
    return give(bytes, device_capacity());
}

SIM_EXPORT Result cuDeviceGetAttribute(int* value, int attribute, int ordinal) {
    enum { BLOCK_THREADS = 1, WARP_SIZE = 10, MULTIPROCESSORS = 16, MAJOR = 75, MINOR = 76 };
    enum { MULTIPROCESSOR_SHARED_BYTES = 81 };
    SIM_ENTER_DEVICE(ordinal);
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

SIM_EXPORT Result cuDeviceGetUuid(Uuid* uuid, int ordinal) {
    SIM_ENTER_DEVICE(ordinal);
    return give(uuid, uuid_of(device));
}

SIM_EXPORT Result cuDeviceGetUuid_v2(Uuid* uuid, int ordinal) {
    SIM_ENTER_DEVICE(ordinal);
    return give(uuid, uuid_of(device));
}

}  // namespace sim
