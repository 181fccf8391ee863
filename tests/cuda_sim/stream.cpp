// Streams: queues that run when somebody waits for them.
#include "driver.h"

namespace sim {
namespace {

constexpr unsigned NON_BLOCKING = 1;
// Null, CU_STREAM_LEGACY and CU_STREAM_PER_THREAD are all taken for the one default stream.
constexpr Handle LAST_DEFAULT_HANDLE = 2;

void run_next(Stream& stream) {
    auto step = std::move(stream.pending.front());
    stream.pending.pop_front();
    step();
}

std::shared_ptr<Mark> add_mark(const std::shared_ptr<Stream>& stream) {
    auto mark = std::make_shared<Mark>();
    mark->stream = stream;
    stream->pending.push_back([mark] {
        mark->reached = true;
        mark->time = std::chrono::steady_clock::now();
    });
    return mark;
}

void add_wait(Stream& stream, std::shared_ptr<Mark> mark) {
    stream.pending.push_back([mark] { reach(*mark); });
}

// The default stream and the blocking streams each wait for what the other has queued.
void take_turns(Stream& stream) {
    auto follow = [&](const std::shared_ptr<Stream>& other) {
        if (!other->pending.empty()) add_wait(stream, add_mark(other));
    };
    if (stream.blocking) follow(driver().default_stream);
    if (&stream != driver().default_stream.get()) return;
    for (auto& [handle, other] : driver().streams.live) {
        if (other->blocking) follow(other);
    }
}

Result wait_for(Handle handle, bool polling) {
    auto stream = find_stream(handle);
    if (!stream) return INVALID_HANDLE;
    if (stream->capture) {
        return spoil(*stream->capture, STREAM_CAPTURE_UNSUPPORTED, "waited for a capturing stream");
    }
    SIM_TRY(forbid_during_capture());
    if (device_hangs()) return polling ? NOT_READY : endless_wait();
    if (stream == driver().default_stream) take_turns(*stream);
    finish(stream);
    return driver().sticky;
}

}  // namespace

std::shared_ptr<Stream> find_stream(Handle handle) {
    return handle <= LAST_DEFAULT_HANDLE ? driver().default_stream : driver().streams.find(handle);
}

Result submit(const std::shared_ptr<Stream>& stream, const Work& work) {
    if (stream->capture) return capture_work(*stream, work);
    take_turns(*stream);
    if (work.run) {
        stream->pending.push_back([run = work.run] {
            if (driver().sticky == SUCCESS) driver().sticky = run();
        });
        return SUCCESS;
    }
    auto event = driver().events.find(work.event);
    if (!event) return refuse(INVALID_HANDLE, "a graph uses an event that was destroyed");
    if (work.kind == Work::Record) {
        event->mark = add_mark(stream);
        event->captured = false;
    } else if (event->mark) {
        add_wait(*stream, event->mark);
    }
    return SUCCESS;
}

void reach(const Mark& mark) {
    auto stream = mark.stream.lock();
    while (!mark.reached) run_next(*stream);
}

void finish(const std::shared_ptr<Stream>& stream) {
    while (!stream->pending.empty()) run_next(*stream);
}

void finish_all_streams() {
    finish(driver().default_stream);
    for (auto& [handle, stream] : driver().streams.live) finish(stream);
}

Result endless_wait() {
    return refuse(LAUNCH_TIMEOUT, "on a hung GPU this call would never return");
}

SIM_EXPORT Result cuStreamCreate(Handle* handle, unsigned flags) {
    SIM_ENTER(HealthyContext);
    if (!handle || flags > NON_BLOCKING) return INVALID_VALUE;
    Stream stream;
    stream.blocking = flags != NON_BLOCKING;
    *handle = driver().streams.add(std::move(stream));
    return SUCCESS;
}

SIM_EXPORT Result cuStreamDestroy_v2(Handle handle) {
    SIM_ENTER(Context);
    auto stream = driver().streams.find(handle);
    if (!stream) return INVALID_HANDLE;
    if (stream->capture) stream->capture->spoiled = true;
    finish(stream);
    return driver().streams.remove(handle);
}

SIM_EXPORT Result cuStreamSynchronize(Handle handle) {
    SIM_ENTER(HealthyContext);
    return wait_for(handle, false);
}

SIM_EXPORT Result cuStreamQuery(Handle handle) {
    SIM_ENTER(HealthyContext);
    return wait_for(handle, true);
}

}  // namespace sim
