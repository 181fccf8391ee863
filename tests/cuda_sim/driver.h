// The simulated driver's state. One lock guards all of it, and kernels run under that lock.
#pragma once

#include <chrono>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <thread>
#include <vector>

#include "kernel.h"

#define SIM_EXPORT extern "C" __attribute__((visibility("default")))

// Opens a driver function: takes the lock, and returns if the call fails before it starts.
#define SIM_ENTER(need)                              \
    std::lock_guard<std::mutex> lock(driver().lock); \
    SIM_TRY(admit(__func__, Need::need))

// Like SIM_ENTER, for a function that takes a device's ordinal instead of using the current context.
// Declares `device`.
#define SIM_ENTER_DEVICE(ordinal)                    \
    std::lock_guard<std::mutex> lock(driver().lock); \
    SIM_TRY(admit_to_device(__func__, ordinal));     \
    [[maybe_unused]] Device& device = *driver().visible[ordinal]

#define SIM_TRY(call)                                        \
    do {                                                     \
        if (Result sim_try_code = call) return sim_try_code; \
    } while (false)

namespace sim {

// Never reused, so that a stale handle is an error.
using Handle = uintptr_t;
using Address = uintptr_t;
using Clock = std::chrono::steady_clock;

Handle new_handle();

template <class T, class Value>
Result give(T* out, Value value) {
    if (!out) return INVALID_VALUE;
    *out = value;
    return SUCCESS;
}

template <class T>
struct Table {
    std::map<Handle, std::shared_ptr<T>> live;
    uint64_t total = 0;

    Handle add(T object) {
        total++;
        return live.emplace(new_handle(), std::make_shared<T>(std::move(object))).first->first;
    }
    std::shared_ptr<T> find(Handle handle) const {
        auto found = live.find(handle);
        return found == live.end() ? nullptr : found->second;
    }
    Result remove(Handle handle) { return live.erase(handle) ? SUCCESS : INVALID_HANDLE; }
};

struct Device;

struct Allocation {
    enum Kind { OnDevice, Pinned, Registered } kind;
    Device* owner;
    Address start;
    size_t size;
    // Host memory that every device may use.
    bool portable;

    bool holds(Address address, size_t bytes = 1) const {
        return address - start < size && bytes <= size - (address - start);
    }
    // Whether any aligned word of `bytes` is an address inside this allocation.
    bool is_named_in(const void* bytes, size_t count) const;
};

struct Heap {
    std::map<Address, Allocation> live;
    uint64_t total = 0, bytes = 0;
};

struct Stream;
struct Capture;

// A point in a stream's work.
struct Mark {
    std::weak_ptr<Stream> stream;
    bool reached = false;
    Clock::time_point queued_at, time;
};

using NodeSet = std::set<size_t>;

struct Event {
    bool timed;
    // Its last record: in a stream, or inside a capture.
    std::shared_ptr<Mark> mark;
    bool captured = false;
    std::weak_ptr<Capture> capture;
    NodeSet frontier;
};

struct Work {
    enum Kind { Launch, Copy, Fill, Record, Wait } kind;
    std::function<Result()> run;
    std::function<bool(const Allocation&)> names;
    // Record and Wait name an event, which is looked up each time that they are submitted.
    Handle event = 0;
    // For a copy: its rows, and the kind of memory at each end. Pageable memory has no kind.
    size_t rows = 0;
    std::optional<Allocation::Kind> from = {}, to = {};
};

struct Node {
    Work work;
    NodeSet after;
    // Only a node that was added by a cuGraphAdd* call has a handle. A captured one has none.
    Handle handle = 0;
};

// A node comes after all that it depends on.
using Graph = std::vector<Node>;

struct GraphExec {
    Graph nodes;
    std::weak_ptr<Graph> original;
};

struct Capture {
    enum Mode { Global, ThreadLocal, Relaxed } mode;
    Stream* origin;
    std::thread::id thread;
    bool spoiled = false;
    Graph graph;
};

struct Step {
    std::function<void()> run;
    std::function<bool(const Allocation&)> names;
    Clock::time_point queued_at = Clock::now();
};

struct Stream {
    // Whether it synchronises implicitly with the default stream.
    bool blocking = false;
    // Nothing runs until somebody waits for it, so that a missing wait shows.
    std::deque<Step> pending;
    std::shared_ptr<Capture> capture;
    // The captured nodes that the stream's next node will depend on.
    NodeSet frontier;
};

struct Module {
    std::string ptx;
    std::map<std::string, Handle> functions;
};

// A device and its primary context. A handle is looked up in the current device's tables only, so
// another device's handle is invalid.
struct Device {
    // Its place among all devices, which CUDA_VISIBLE_DEVICES does not change.
    unsigned number;
    Handle context = new_handle();
    unsigned context_users = 0;
    // A fault on the device. Every call returns it until the context's last release.
    Result sticky = SUCCESS;
    uint64_t kernel_launches = 0, copying_launches = 0, freed_while_in_use = 0;
    Heap memory, pinned, registered;
    std::shared_ptr<Stream> default_stream = std::make_shared<Stream>();
    Table<Stream> streams;
    // Streams that were destroyed while a simulated hang or delay held up their work. The work still
    // runs.
    std::vector<std::shared_ptr<Stream>> orphans;
    Table<Event> events;
    Table<Graph> graphs;
    Table<GraphExec> graph_execs;
    Table<Module> modules;
    Table<const Kernel*> functions;
};

struct Driver {
    std::mutex lock;
    std::deque<Device> devices;
    // By ordinal. Empty until cuInit succeeds.
    std::vector<Device*> visible;
};

// device.cpp
Driver& driver();
int ordinal_of(const Device& device);

// context.cpp
enum class Need {
    Nothing,
    Init,
    // A context that may have had a fault. That is enough to free objects, so that leaks can still be
    // counted after a fault on the device.
    Context,
    HealthyContext,
};
Result admit(const char* function, Need need);
Result admit_to_device(const char* function, int ordinal);
bool has_context();
// The device of the current context. Only for a call that was admitted with one.
Device& current();
// Says on stderr why a call is refused, which a bare code would not.
Result refuse(Result result, const char* why);

// faults.cpp
Result count_call(const char* function, const Device* device);
Result next_kernel_fault(const Device& device);
bool next_timestamp_is_backwards(const Device& device);
bool hangs(const Device& device);
std::chrono::milliseconds delay_of(const Device& device);

// memory.cpp
size_t device_capacity();
// The allocation of any device that `address` lies in, or null for ordinary memory.
const Allocation* allocation_around(Address address);

// copy.cpp. This is CUDA_MEMCPY3D.
struct CopyParams;
Result copy_work(const CopyParams* params, Handle context, Work* work);

// launch.cpp. This is the start of CUDA_KERNEL_NODE_PARAMS.
struct LaunchParams {
    Handle function;
    unsigned blocks, grid_y, grid_z, threads, block_y, block_z, dynamic_shared;
    void **arguments, **extra;
};
Result launch_work(const LaunchParams* params, Work* work);

// stream.cpp
std::shared_ptr<Stream> find_stream(Handle handle);
// Finds a stream in order to queue work on it or to wait for it, which a capture may forbid.
Result use_stream(Handle handle, std::shared_ptr<Stream>* stream);
// Queues the work, or adds it to the stream's capture.
Result submit(const std::shared_ptr<Stream>& stream, const Work& work);
void reach(const Mark& mark);
// Applies the `hang` and `delay` faults to work that was queued at `queued_at`. Unless the caller is
// polling, it sleeps without the lock, so any table may have changed when it returns.
Result hold_up(const Device& device, Clock::time_point queued_at, bool polling);
Result wait_for_device(Device& device);
// These two run the queued work at once, whatever the faults.
void finish(Stream& stream);
void finish_all_streams(Device& device);
bool queued_work_names(const Device& device, const Allocation& allocation);

// capture.cpp
Result capture_work(Stream& stream, const Work& work);
Result spoil(Capture& capture, Result result, const char* why);
// For the calls that CUDA names "potentially unsafe". Whether they are allowed depends on the capture's
// mode and on the calling thread's.
Result forbid_during_capture();
Result forbid_default_stream_during_capture();
Result forbid_device_wait_during_capture();

}  // namespace sim
