// Streams: queues that run when somebody waits for them.
#include <algorithm>

#include "driver.h"

namespace sim {
namespace {

constexpr unsigned NON_BLOCKING = 1;
// Null, CU_STREAM_LEGACY and CU_STREAM_PER_THREAD are all taken for the one default stream.
constexpr Handle LAST_DEFAULT_HANDLE = 2;

void run_next(Stream& stream) {
    auto step = std::move(stream.pending.front());
    stream.pending.pop_front();
    step.run();
}

std::vector<std::shared_ptr<Stream>> all_streams(const Device& device) {
    auto streams = device.orphans;
    streams.push_back(device.default_stream);
    for (auto& [handle, stream] : device.streams.live) streams.push_back(stream);
    return streams;
}

// When the stream's last pending step was queued. The earliest possible time if nothing is pending.
Clock::time_point last_queued(const Stream& stream) {
    return stream.pending.empty() ? Clock::time_point::min() : stream.pending.back().queued_at;
}

std::shared_ptr<Mark> add_mark(const std::shared_ptr<Stream>& stream) {
    auto mark = std::make_shared<Mark>();
    mark->stream = stream;
    mark->queued_at = Clock::now();
    auto arrive = [mark] {
        mark->reached = true;
        mark->time = Clock::now();
    };
    stream->pending.push_back({arrive, nullptr});
    return mark;
}

void add_wait(Stream& stream, std::shared_ptr<Mark> mark) {
    stream.pending.push_back({[mark] { reach(*mark); }, nullptr});
}

// The default stream and the blocking streams each wait for what the other has queued.
void take_turns(Stream& stream) {
    auto follow = [&](const std::shared_ptr<Stream>& other) {
        if (!other->pending.empty()) add_wait(stream, add_mark(other));
    };
    if (stream.blocking) follow(current().default_stream);
    if (&stream != current().default_stream.get()) return;
    for (auto& [handle, other] : current().streams.live) {
        if (other->blocking) follow(other);
    }
}

Result wait_for(Handle handle, bool polling) {
    std::shared_ptr<Stream> stream;
    SIM_TRY(use_stream(handle, &stream));
    if (stream->capture) {
        return spoil(*stream->capture, STREAM_CAPTURE_UNSUPPORTED, "waited for a capturing stream");
    }
    SIM_TRY(forbid_during_capture());
    if (stream == current().default_stream) take_turns(*stream);
    SIM_TRY(hold_up(current(), last_queued(*stream), polling));
    finish(*stream);
    return current().sticky;
}

}  // namespace

std::shared_ptr<Stream> find_stream(Handle handle) {
    return handle <= LAST_DEFAULT_HANDLE ? current().default_stream : current().streams.find(handle);
}

Result use_stream(Handle handle, std::shared_ptr<Stream>* stream) {
    *stream = find_stream(handle);
    if (!*stream) return refuse(INVALID_HANDLE, "a stream is stale, or belongs to another device");
    return *stream == current().default_stream ? forbid_default_stream_during_capture() : SUCCESS;
}

Result submit(const std::shared_ptr<Stream>& stream, const Work& work) {
    if (stream->capture) return capture_work(*stream, work);
    take_turns(*stream);
    if (work.run) {
        auto run = [run = work.run, device = &current()] {
            if (device->sticky == SUCCESS) device->sticky = run();
        };
        stream->pending.push_back({run, work.names});
        return SUCCESS;
    }
    auto event = current().events.find(work.event);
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

void finish(Stream& stream) {
    while (!stream.pending.empty()) run_next(stream);
}

Result hold_up(const Device& device, Clock::time_point queued_at, bool polling) {
    while (!hangs(device)) {
        if (Clock::now() >= queued_at + delay_of(device)) return SUCCESS;
        if (polling) return NOT_READY;
        // Short naps let a test end the delay early by clearing the faults.
        driver().lock.unlock();
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
        driver().lock.lock();
    }
    if (polling) return NOT_READY;
    return refuse(LAUNCH_TIMEOUT, "on a hung GPU this call would never return");
}

Result wait_for_device(Device& device) {
    auto latest = Clock::time_point::min();
    for (auto& stream : all_streams(device)) latest = std::max(latest, last_queued(*stream));
    SIM_TRY(hold_up(device, latest, false));
    finish_all_streams(device);
    return device.sticky;
}

void finish_all_streams(Device& device) {
    for (auto& stream : all_streams(device)) finish(*stream);
    device.orphans.clear();
}

bool queued_work_names(const Device& device, const Allocation& allocation) {
    for (auto& stream : all_streams(device)) {
        for (const Step& step : stream->pending) {
            if (step.names && step.names(allocation)) return true;
        }
    }
    return false;
}

SIM_EXPORT Result cuStreamCreate(Handle* handle, unsigned flags) {
    SIM_ENTER(HealthyContext);
    if (!handle || flags > NON_BLOCKING) return INVALID_VALUE;
    Stream stream;
    stream.blocking = flags != NON_BLOCKING;
    *handle = current().streams.add(std::move(stream));
    return SUCCESS;
}

SIM_EXPORT Result cuStreamDestroy_v2(Handle handle) {
    SIM_ENTER(Context);
    auto stream = current().streams.find(handle);
    if (!stream) return INVALID_HANDLE;
    if (stream->capture) stream->capture->spoiled = true;
    if (hold_up(current(), last_queued(*stream), true) == SUCCESS) finish(*stream);
    else current().orphans.push_back(stream);
    return current().streams.remove(handle);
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
