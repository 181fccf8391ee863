// Copies and fills.
#include <string.h>

#include "driver.h"

namespace sim {

struct CopyParams {
    struct Side {
        size_t x, y, z, level;
        enum : unsigned { Host = 1, OnDevice = 2, Unified = 4 } type;
        Address host, device;
        void *array, *reserved;
        size_t pitch, height;
    } from, to;
    size_t width, height, depth;
};

namespace {

char* pointer(Address address) { return reinterpret_cast<char*>(address); }

// One end of a copy.
struct Place {
    Address start;
    size_t pitch;
    // None for pageable memory.
    std::optional<Allocation::Kind> kind;

    size_t span(size_t width, size_t rows) const { return (rows - 1) * pitch + width; }

    Result check(const Device& device, size_t size, Result failure) const {
        if (!kind) return start ? SUCCESS : refuse(failure, "a copy names a null pointer");
        auto allocation = allocation_around(start);
        if (!allocation || allocation->kind != kind || !allocation->holds(start, size)) {
            return refuse(failure, kind == Allocation::OnDevice
                                       ? "a copy or fill lies outside its device allocation"
                                       : "a copy lies outside its host allocation");
        }
        if (allocation->owner == &device || allocation->portable) return SUCCESS;
        return refuse(failure, "a copy or fill names another device's memory");
    }
};

Place on_device(Address start, size_t pitch = 0) { return {start, pitch, Allocation::OnDevice}; }

// Device memory that is passed as a host pointer is labelled as pinned, so that `check` refuses it.
Place on_host(Address start, size_t pitch = 0) {
    auto allocation = allocation_around(start);
    if (!allocation) return {start, pitch, {}};
    return {start, pitch, allocation->kind == Allocation::OnDevice ? Allocation::Pinned : allocation->kind};
}

struct Copy {
    Place from, to;
    size_t width, rows = 1;
    Device* device = &current();
    // Holds the source, when that was pageable and had to be read at the call.
    std::shared_ptr<std::string> staged = nullptr;

    // Checked again when it runs, since a graph can outlive its buffers.
    Result check(Result failure) const {
        SIM_TRY(from.check(*device, from.span(width, rows), failure));
        return to.check(*device, to.span(width, rows), failure);
    }

    Result operator()() const {
        SIM_TRY(check(ILLEGAL_ADDRESS));
        for (size_t row = 0; row < rows; row++) {
            memmove(pointer(to.start + row * to.pitch), pointer(from.start + row * from.pitch), width);
        }
        return SUCCESS;
    }

    // Whether the copy uses this allocation. An upload also uses whatever its bytes point to, since they
    // may be a kernel's job table.
    bool names(const Allocation& allocation) const {
        if (allocation.holds(from.start) || allocation.holds(to.start)) return true;
        bool is_readable = staged || (from.kind && allocation_around(from.start));
        return from.kind != Allocation::OnDevice && is_readable &&
               allocation.is_named_in(pointer(from.start), from.span(width, rows));
    }

    Work work() const {
        auto names = [*this](const Allocation& allocation) { return this->names(allocation); };
        return {Work::Copy, *this, names, 0, rows, from.kind, to.kind};
    }
};

Result place_of(const CopyParams::Side& side, const CopyParams& params, Place* place) {
    bool needs_pitch = params.height > 1 || side.y > 0;
    if ((needs_pitch || side.pitch != 0) && side.pitch < side.x + params.width) {
        return refuse(INVALID_VALUE, "a copy's pitch is less than its width");
    }
    if (side.z != 0 || side.level != 0 || side.reserved) return INVALID_VALUE;
    size_t offset = side.y * side.pitch + side.x;
    switch (side.type) {
        case CopyParams::Side::Host: return give(place, on_host(side.host + offset, side.pitch));
        case CopyParams::Side::OnDevice: return give(place, on_device(side.device + offset, side.pitch));
        case CopyParams::Side::Unified:
            auto allocation = allocation_around(side.device);
            bool is_host = !allocation || allocation->kind != Allocation::OnDevice;
            return give(place, (is_host ? on_host : on_device)(side.device + offset, side.pitch));
    }
    return refuse(INVALID_VALUE, "this type of memory is not simulated");
}

// On a hung device the copy is not queued, because it could run later, when the caller's memory is gone.
Result copy_and_wait(const Copy& copy, const std::shared_ptr<Stream>& stream) {
    SIM_TRY(hold_up(current(), Clock::now(), false));
    SIM_TRY(submit(stream, copy.work()));
    finish(*stream);
    return current().sticky;
}

Result copy_now(const Copy& copy) {
    std::shared_ptr<Stream> stream;
    SIM_TRY(use_stream(0, &stream));
    SIM_TRY(forbid_during_capture());
    if (copy.width == 0) return SUCCESS;
    SIM_TRY(copy.check(INVALID_VALUE));
    return copy_and_wait(copy, stream);
}

// As in CUDA, pageable memory is read, or has been written, by the time that the call returns.
Result copy_async(Copy copy, Handle handle) {
    std::shared_ptr<Stream> stream;
    SIM_TRY(use_stream(handle, &stream));
    if (copy.width == 0) return SUCCESS;
    SIM_TRY(copy.check(INVALID_VALUE));
    if (!stream->capture && !copy.to.kind) return copy_and_wait(copy, stream);
    if (!stream->capture && !copy.from.kind) {
        copy.staged = std::make_shared<std::string>(pointer(copy.from.start), copy.width);
        copy.from.start = reinterpret_cast<Address>(copy.staged->data());
    }
    return submit(stream, copy.work());
}

}  // namespace

Result copy_work(const CopyParams* params, Handle context, Work* work) {
    if (!params) return INVALID_VALUE;
    if (context != current().context) {
        return refuse(INVALID_VALUE, "a copy node's context is not the current one");
    }
    if (params->width == 0 || params->height == 0 || params->depth == 0) {
        return refuse(INVALID_VALUE, "a copy node is empty");
    }
    if (params->depth > 1) return refuse(NOT_SUPPORTED, "3-D copies are not simulated");
    Copy copy{{}, {}, params->width, params->height};
    SIM_TRY(place_of(params->from, *params, &copy.from));
    SIM_TRY(place_of(params->to, *params, &copy.to));
    SIM_TRY(copy.check(INVALID_VALUE));
    return give(work, copy.work());
}

SIM_EXPORT Result cuMemcpyHtoD_v2(Address device, Address host, size_t size) {
    SIM_ENTER(HealthyContext);
    return copy_now({on_host(host), on_device(device), size});
}

SIM_EXPORT Result cuMemcpyDtoH_v2(Address host, Address device, size_t size) {
    SIM_ENTER(HealthyContext);
    return copy_now({on_device(device), on_host(host), size});
}

SIM_EXPORT Result cuMemcpyHtoDAsync_v2(Address device, Address host, size_t size, Handle stream) {
    SIM_ENTER(HealthyContext);
    return copy_async({on_host(host), on_device(device), size}, stream);
}

SIM_EXPORT Result cuMemcpyDtoHAsync_v2(Address host, Address device, size_t size, Handle stream) {
    SIM_ENTER(HealthyContext);
    return copy_async({on_device(device), on_host(host), size}, stream);
}

SIM_EXPORT Result cuMemcpyDtoDAsync_v2(Address to, Address from, size_t size, Handle stream) {
    SIM_ENTER(HealthyContext);
    return copy_async({on_device(from), on_device(to), size}, stream);
}

SIM_EXPORT Result cuMemsetD8Async(Address start, unsigned char byte, size_t size, Handle handle) {
    SIM_ENTER(HealthyContext);
    std::shared_ptr<Stream> stream;
    SIM_TRY(use_stream(handle, &stream));
    if (size == 0) return SUCCESS;
    SIM_TRY(on_device(start).check(current(), size, INVALID_VALUE));
    auto fill = [=, device = &current()] {
        SIM_TRY(on_device(start).check(*device, size, ILLEGAL_ADDRESS));
        memset(pointer(start), byte, size);
        return SUCCESS;
    };
    return submit(stream, {Work::Fill, fill, [=](const Allocation& it) { return it.holds(start); }});
}

}  // namespace sim
