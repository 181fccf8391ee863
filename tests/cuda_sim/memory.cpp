// Device and pinned memory, and copies. A device address is a host address.
#include <stdlib.h>
#include <string.h>

#include "driver.h"

namespace sim {
namespace {

constexpr size_t DEVICE_ALIGNMENT = 256, PAGE = 4096;
constexpr size_t PINNED_CAPACITY = size_t{4} << 30;

void* pointer(Address address) { return reinterpret_cast<void*>(address); }

// The size is exact, so that AddressSanitizer sees an overrun of one byte.
Result allocate(Heap& heap, size_t capacity, size_t alignment, size_t size, Address* out) {
    SIM_TRY(forbid_during_capture());
    if (!out || size == 0) return INVALID_VALUE;
    void* memory;
    if (size > capacity - heap.bytes || posix_memalign(&memory, alignment, size) != 0) {
        return OUT_OF_MEMORY;
    }
    memset(memory, POISON, size);
    *out = reinterpret_cast<Address>(memory);
    heap.live[*out] = size;
    heap.total++;
    heap.bytes += size;
    return SUCCESS;
}

Result release(Heap& heap, Address address) {
    SIM_TRY(forbid_during_capture());
    if (address == 0) return SUCCESS;
    auto found = heap.live.find(address);
    if (found == heap.live.end()) return refuse(INVALID_VALUE, "freed what was not allocated");
    finish_all_streams();
    heap.bytes -= found->second;
    heap.live.erase(found);
    free(pointer(address));
    return driver().sticky;
}

struct Copy {
    Work::Kind kind;
    Address device, host;
    size_t size;
    bool pinned = driver().pinned.around(host) != nullptr;

    // Checked again when it runs, since a graph can outlive its buffers.
    Result check(Result failure) const {
        if (!driver().device.holds(device, size)) {
            return refuse(failure, "a copy lies outside its device allocation");
        }
        if (host == 0 || (pinned && !driver().pinned.holds(host, size))) {
            return refuse(failure, "a copy lies outside its host allocation");
        }
        return SUCCESS;
    }

    Result operator()() const {
        SIM_TRY(check(ILLEGAL_ADDRESS));
        if (kind == Work::Upload) memcpy(pointer(device), pointer(host), size);
        else memcpy(pointer(host), pointer(device), size);
        return SUCCESS;
    }
};

Result copy_and_wait(Copy copy, const std::shared_ptr<Stream>& stream) {
    if (device_hangs()) return endless_wait();
    SIM_TRY(submit(stream, {copy.kind, copy}));
    finish(stream);
    return driver().sticky;
}

Result copy_now(Copy copy) {
    SIM_TRY(forbid_during_capture());
    if (copy.size == 0) return SUCCESS;
    SIM_TRY(copy.check(INVALID_VALUE));
    return copy_and_wait(copy, driver().default_stream);
}

// As in CUDA, pageable memory is read, or has been written, by the time that the call returns.
Result copy_async(Copy copy, Handle handle) {
    auto stream = find_stream(handle);
    if (!stream) return INVALID_HANDLE;
    if (copy.size == 0) return SUCCESS;
    SIM_TRY(copy.check(INVALID_VALUE));
    if (copy.pinned || stream->capture) return submit(stream, {copy.kind, copy});
    if (copy.kind == Work::Download) return copy_and_wait(copy, stream);
    auto source = static_cast<const char*>(pointer(copy.host));
    auto staged = std::make_shared<std::string>(source, copy.size);
    copy.host = reinterpret_cast<Address>(staged->data());
    return submit(stream, {copy.kind, [copy, staged] { return copy(); }});
}

}  // namespace

const std::pair<const Address, size_t>* Heap::around(Address address) const {
    auto next = live.upper_bound(address);
    if (next == live.begin()) return nullptr;
    const auto& allocation = *--next;
    return address - allocation.first < allocation.second ? &allocation : nullptr;
}

bool Heap::holds(Address address, size_t size) const {
    auto allocation = around(address);
    return allocation && size <= allocation->first + allocation->second - address;
}

size_t device_capacity() {
    static const char* const given = getenv("HTSCOPE_SIM_MEMORY");
    static const size_t capacity = given ? strtoull(given, nullptr, 10) : size_t{4} << 30;
    return capacity;
}

SIM_EXPORT Result cuMemGetInfo_v2(size_t* available, size_t* total) {
    SIM_ENTER(HealthyContext);
    if (available) *available = device_capacity() - driver().device.bytes;
    if (total) *total = device_capacity();
    return SUCCESS;
}

SIM_EXPORT Result cuMemAlloc_v2(Address* address, size_t size) {
    SIM_ENTER(HealthyContext);
    return allocate(driver().device, device_capacity(), DEVICE_ALIGNMENT, size, address);
}

SIM_EXPORT Result cuMemFree_v2(Address address) {
    SIM_ENTER(Context);
    return release(driver().device, address);
}

SIM_EXPORT Result cuMemHostAlloc(Address* address, size_t size, unsigned flags) {
    SIM_ENTER(HealthyContext);
    if (flags > 7) return INVALID_VALUE;
    return allocate(driver().pinned, PINNED_CAPACITY, PAGE, size, address);
}

SIM_EXPORT Result cuMemFreeHost(Address address) {
    SIM_ENTER(Context);
    return release(driver().pinned, address);
}

SIM_EXPORT Result cuMemGetAddressRange_v2(Address* base, size_t* size, Address address) {
    SIM_ENTER(HealthyContext);
    auto allocation = driver().device.around(address);
    if (!allocation) return NOT_FOUND;
    if (base) *base = allocation->first;
    if (size) *size = allocation->second;
    return SUCCESS;
}

SIM_EXPORT Result cuMemcpyHtoD_v2(Address device, Address host, size_t size) {
    SIM_ENTER(HealthyContext);
    return copy_now({Work::Upload, device, host, size});
}

SIM_EXPORT Result cuMemcpyDtoH_v2(Address host, Address device, size_t size) {
    SIM_ENTER(HealthyContext);
    return copy_now({Work::Download, device, host, size});
}

SIM_EXPORT Result cuMemcpyHtoDAsync_v2(Address device, Address host, size_t size, Handle stream) {
    SIM_ENTER(HealthyContext);
    return copy_async({Work::Upload, device, host, size}, stream);
}

SIM_EXPORT Result cuMemcpyDtoHAsync_v2(Address host, Address device, size_t size, Handle stream) {
    SIM_ENTER(HealthyContext);
    return copy_async({Work::Download, device, host, size}, stream);
}

SIM_EXPORT Result cuMemsetD8Async(Address device, unsigned char byte, size_t size, Handle handle) {
    SIM_ENTER(HealthyContext);
    auto stream = find_stream(handle);
    if (!stream) return INVALID_HANDLE;
    if (size == 0) return SUCCESS;
    auto check = [=](Result failure) {
        if (driver().device.holds(device, size)) return SUCCESS;
        return refuse(failure, "a memset lies outside its device allocation");
    };
    SIM_TRY(check(INVALID_VALUE));
    auto fill = [=] {
        SIM_TRY(check(ILLEGAL_ADDRESS));
        memset(pointer(device), byte, size);
        return SUCCESS;
    };
    return submit(stream, {Work::Fill, fill});
}

}  // namespace sim
