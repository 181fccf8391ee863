// Device, pinned and registered memory. A device address is a host address.
#include <stdlib.h>
#include <string.h>

#include "driver.h"

namespace sim {
namespace {

constexpr size_t DEVICE_ALIGNMENT = 256, PAGE = 4096;
constexpr size_t PINNED_CAPACITY = size_t{4} << 30;
constexpr unsigned PORTABLE = 1, ALL_ALLOC_FLAGS = 7, ALL_REGISTER_FLAGS = 15;

Heap& heap_of(Device& device, Allocation::Kind kind) {
    if (kind == Allocation::OnDevice) return device.memory;
    return kind == Allocation::Pinned ? device.pinned : device.registered;
}

// An allocation of any device that shares a byte with this range, or null.
const Allocation* overlapping(Address start, size_t size) {
    for (Device& device : driver().devices) {
        for (const Heap* heap : {&device.memory, &device.pinned, &device.registered}) {
            auto next = heap->live.lower_bound(start + size);
            if (next == heap->live.begin()) continue;
            const Allocation& last = std::prev(next)->second;
            if (last.start + last.size > start) return &last;
        }
    }
    return nullptr;
}

void enter(Allocation::Kind kind, Address start, size_t size, unsigned flags) {
    Heap& heap = heap_of(current(), kind);
    heap.live[start] = {kind, &current(), start, size, (flags & PORTABLE) != 0};
    heap.total++;
    heap.bytes += size;
}

// The size is exact, so that AddressSanitizer sees an overrun of one byte.
Result allocate(Allocation::Kind kind, size_t size, unsigned flags, Address* out) {
    SIM_TRY(forbid_during_capture());
    if (!out || size == 0) return INVALID_VALUE;
    bool on_device = kind == Allocation::OnDevice;
    size_t room = (on_device ? device_capacity() : PINNED_CAPACITY) - heap_of(current(), kind).bytes;
    void* memory;
    if (size > room || posix_memalign(&memory, on_device ? DEVICE_ALIGNMENT : PAGE, size) != 0) {
        return OUT_OF_MEMORY;
    }
    memset(memory, POISON, size);
    *out = reinterpret_cast<Address>(memory);
    enter(kind, *out, size, flags);
    return SUCCESS;
}

// Waits for the device, as the driver does before it frees memory. On a hung device that wait would
// never end. There, if queued work uses the allocation, the free is counted in `freed_while_in_use` and
// the work is run. Otherwise the work stays queued, and the result is false.
bool wait_for_users(Device& device, const Allocation& allocation) {
    if (!hangs(device)) wait_for_device(device);
    if (!hangs(device)) return true;
    if (!queued_work_names(device, allocation)) return false;
    device.freed_while_in_use++;
    refuse(SUCCESS, "freed memory that queued work still uses");
    finish_all_streams(device);
    return true;
}

Result release(Allocation::Kind kind, Address address) {
    SIM_TRY(forbid_during_capture());
    bool is_ours = kind != Allocation::Registered;
    if (address == 0 && is_ours) return SUCCESS;
    const Allocation* found = allocation_around(address);
    if (!found || found->kind != kind || found->start != address) {
        return refuse(is_ours ? INVALID_VALUE : HOST_MEMORY_NOT_REGISTERED, "freed what was not allocated");
    }
    Allocation allocation = *found;
    if (allocation.owner != &current() && !allocation.portable) {
        return refuse(INVALID_VALUE, "freed another device's memory");
    }
    bool is_idle = true;
    for (Device* device : driver().visible) {
        if (device == &current() || allocation.portable) is_idle &= wait_for_users(*device, allocation);
    }
    Heap& heap = heap_of(*allocation.owner, kind);
    if (!heap.live.erase(address)) return refuse(INVALID_VALUE, "two threads freed the same memory");
    heap.bytes -= allocation.size;
    // If work is still queued, a kernel may reach the memory through a table on the device, so it is
    // never handed back to the host's allocator.
    if (is_ours && is_idle) free(reinterpret_cast<void*>(address));
    return current().sticky;
}

// `allocation` is null for ordinary memory, all of whose attributes are zero.
Result pointer_attribute(void* out, unsigned attribute, const Allocation* allocation) {
    enum { MEMORY_TYPE = 2, DEVICE_ORDINAL = 9, RANGE_START_ADDR = 11, RANGE_SIZE = 12 };
    constexpr unsigned HOST = 1, DEVICE = 2;
    switch (attribute) {
        case MEMORY_TYPE:
            if (!allocation) return give(static_cast<unsigned*>(out), 0);
            return give(static_cast<unsigned*>(out), allocation->kind == Allocation::OnDevice ? DEVICE : HOST);
        case DEVICE_ORDINAL:
            return give(static_cast<int*>(out), allocation ? ordinal_of(*allocation->owner) : 0);
        case RANGE_START_ADDR: return give(static_cast<Address*>(out), allocation ? allocation->start : 0);
        case RANGE_SIZE: return give(static_cast<size_t*>(out), allocation ? allocation->size : 0);
    }
    return refuse(INVALID_VALUE, "this pointer attribute is not simulated");
}

}  // namespace

bool Allocation::is_named_in(const void* bytes, size_t count) const {
    for (size_t at = 0; at + sizeof(Address) <= count; at += sizeof(Address)) {
        Address word;
        memcpy(&word, static_cast<const char*>(bytes) + at, sizeof word);
        if (holds(word)) return true;
    }
    return false;
}

const Allocation* allocation_around(Address address) { return overlapping(address, 1); }

size_t device_capacity() {
    static const char* const given = getenv("HTSCOPE_SIM_MEMORY");
    static const size_t capacity = given ? strtoull(given, nullptr, 10) : size_t{4} << 30;
    return capacity;
}

SIM_EXPORT Result cuMemGetInfo_v2(size_t* available, size_t* total) {
    SIM_ENTER(HealthyContext);
    if (available) *available = device_capacity() - current().memory.bytes;
    if (total) *total = device_capacity();
    return SUCCESS;
}

SIM_EXPORT Result cuMemAlloc_v2(Address* address, size_t size) {
    SIM_ENTER(HealthyContext);
    return allocate(Allocation::OnDevice, size, 0, address);
}

SIM_EXPORT Result cuMemFree_v2(Address address) {
    SIM_ENTER(Context);
    return release(Allocation::OnDevice, address);
}

SIM_EXPORT Result cuMemHostAlloc(Address* address, size_t size, unsigned flags) {
    SIM_ENTER(HealthyContext);
    if (flags > ALL_ALLOC_FLAGS) return INVALID_VALUE;
    return allocate(Allocation::Pinned, size, flags, address);
}

SIM_EXPORT Result cuMemFreeHost(Address address) {
    SIM_ENTER(Context);
    return release(Allocation::Pinned, address);
}

SIM_EXPORT Result cuMemHostRegister_v2(Address address, size_t size, unsigned flags) {
    SIM_ENTER(HealthyContext);
    SIM_TRY(forbid_during_capture());
    if (address == 0 || size == 0 || flags > ALL_REGISTER_FLAGS) return INVALID_VALUE;
    if (auto other = overlapping(address, size)) {
        return other->kind == Allocation::Registered ? HOST_MEMORY_ALREADY_REGISTERED : INVALID_VALUE;
    }
    enter(Allocation::Registered, address, size, flags);
    return SUCCESS;
}

SIM_EXPORT Result cuMemHostUnregister(Address address) {
    SIM_ENTER(Context);
    return release(Allocation::Registered, address);
}

SIM_EXPORT Result cuMemGetAddressRange_v2(Address* base, size_t* size, Address address) {
    SIM_ENTER(HealthyContext);
    auto allocation = allocation_around(address);
    if (!allocation || allocation->kind != Allocation::OnDevice) return NOT_FOUND;
    if (base) *base = allocation->start;
    if (size) *size = allocation->size;
    return SUCCESS;
}

SIM_EXPORT Result cuPointerGetAttribute(void* out, unsigned attribute, Address address) {
    SIM_ENTER(Init);
    auto allocation = allocation_around(address);
    return allocation ? pointer_attribute(out, attribute, allocation) : INVALID_VALUE;
}

SIM_EXPORT Result cuPointerGetAttributes(unsigned count, const unsigned* attributes, void** outs,
                                         Address address) {
    SIM_ENTER(Init);
    if (count == 0 || !attributes || !outs) return INVALID_VALUE;
    for (unsigned index = 0; index < count; index++) {
        SIM_TRY(pointer_attribute(outs[index], attributes[index], allocation_around(address)));
    }
    return SUCCESS;
}

}  // namespace sim
