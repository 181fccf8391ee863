// The simulated driver's state. One lock guards all of it, and kernels run under that lock.
#pragma once

#include <chrono>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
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

#define SIM_TRY(call)                              \
    do {                                           \
        if (Result failure = call) return failure; \
    } while (false)

namespace sim {

// Never reused, so that a stale handle is an error.
using Handle = uintptr_t;
using Address = uintptr_t;

Handle new_handle();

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

struct Heap {
    std::map<Address, size_t> live;
    uint64_t total = 0, bytes = 0;

    // The allocation that `address` lies in, or null.
    const std::pair<const Address, size_t>* around(Address address) const;
    bool holds(Address address, size_t size) const;
};

struct Stream;
struct Capture;

// A point in a stream's work.
struct Mark {
    std::weak_ptr<Stream> stream;
    bool reached = false;
    std::chrono::steady_clock::time_point time;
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
    enum Kind { Launch, Upload, Download, Fill, Record, Wait } kind;
    std::function<Result()> run;
    // Record and Wait name an event, which is looked up each time that they are submitted.
    Handle event = 0;
};

struct Node {
    Work work;
    NodeSet after;
};

// In the order of capture, which respects every dependency.
using Graph = std::vector<Node>;

struct Capture {
    enum Mode { Global, ThreadLocal, Relaxed } mode;
    Stream* origin;
    std::thread::id thread;
    bool spoiled = false;
    Graph graph;
};

struct Stream {
    // Whether it takes turns with the default stream.
    bool blocking = false;
    // Nothing runs until somebody waits for it, so that a missing wait shows.
    std::deque<std::function<void()>> pending;
    std::shared_ptr<Capture> capture;
    // The captured nodes that its next one follows.
    NodeSet frontier;
};

struct Module {
    std::string ptx;
    std::map<std::string, Handle> functions;
};

struct Driver {
    std::mutex lock;
    bool initialised = false;
    unsigned context_users = 0;
    // A fault on the device. Every call gives it until the context's last release.
    Result sticky = SUCCESS;
    uint64_t kernel_launches = 0;
    Heap device, pinned;
    std::shared_ptr<Stream> default_stream = std::make_shared<Stream>();
    Table<Stream> streams;
    Table<Event> events;
    Table<Graph> graphs, graph_execs;
    Table<Module> modules;
    Table<const Kernel*> functions;
};

Driver& driver();

// context.cpp
enum class Need {
    Nothing,
    Init,
    // Enough to free things, so that leaks can still be counted after a fault on the device.
    Context,
    HealthyContext,
};
Result admit(const char* function, Need need);
// Says on stderr why a call is refused, which a bare code would not.
Result refuse(Result result, const char* why);

// faults.cpp
Result count_call(const char* function);
Result next_kernel_fault();
bool next_timestamp_is_backwards();
bool device_hangs();

// memory.cpp
size_t device_capacity();

// stream.cpp
std::shared_ptr<Stream> find_stream(Handle handle);
// Queues the work, or adds it to the stream's capture.
Result submit(const std::shared_ptr<Stream>& stream, const Work& work);
void finish(const std::shared_ptr<Stream>& stream);
void finish_all_streams();
void reach(const Mark& mark);
// What a wait gives while the device hangs. A real one would never return.
Result endless_wait();

// graph.cpp
Result capture_work(Stream& stream, const Work& work);
Result spoil(Capture& capture, Result result, const char* why);
// For calls that may wait for the device, which a capture in a strict mode forbids.
Result forbid_during_capture();

}  // namespace sim
