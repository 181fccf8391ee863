// Events: marks in a stream, or edges of a captured graph.
#include "driver.h"

namespace sim {
namespace {

constexpr unsigned DISABLE_TIMING = 2, ALL_CREATE_FLAGS = 7;
// In a capture, makes the record or wait a node of the graph.
constexpr unsigned EXTERNAL = 1;

Result check_flags(const Stream& stream, unsigned flags) {
    if (flags > EXTERNAL) return INVALID_VALUE;
    if (flags == EXTERNAL && !stream.capture) {
        return refuse(ILLEGAL_STATE, "the external flag needs a capturing stream");
    }
    return SUCCESS;
}

Result record(Handle event_handle, Handle stream_handle, unsigned flags) {
    auto event = current().events.find(event_handle);
    if (!event) return INVALID_HANDLE;
    std::shared_ptr<Stream> stream;
    SIM_TRY(use_stream(stream_handle, &stream));
    SIM_TRY(check_flags(*stream, flags));
    if (!stream->capture || flags == EXTERNAL) {
        return submit(stream, {Work::Record, nullptr, nullptr, event_handle});
    }
    if (stream->capture->spoiled) return STREAM_CAPTURE_INVALIDATED;
    *event = {event->timed, nullptr, true, stream->capture, stream->frontier};
    return SUCCESS;
}

// Waiting for a captured event draws the stream into that capture.
Result join_capture(Stream& stream, const Event& event) {
    auto capture = event.capture.lock();
    if (!capture) return refuse(CAPTURED_EVENT, "waited for an event of a finished capture");
    if (stream.capture && stream.capture != capture) {
        return spoil(*stream.capture, STREAM_CAPTURE_MERGE, "waited for another capture's event");
    }
    stream.capture = capture;
    stream.frontier.insert(event.frontier.begin(), event.frontier.end());
    return SUCCESS;
}

Result wait_for(Handle handle, bool polling) {
    auto event = current().events.find(handle);
    if (!event) return INVALID_HANDLE;
    if (event->captured) {
        if (auto capture = event->capture.lock()) capture->spoiled = true;
        return refuse(CAPTURED_EVENT, "waited for a captured event");
    }
    SIM_TRY(forbid_during_capture());
    auto mark = event->mark;
    if (!mark || mark->reached) return SUCCESS;
    SIM_TRY(hold_up(current(), mark->queued_at, polling));
    reach(*mark);
    return current().sticky;
}

Result check_timed(const Event* event) {
    if (!event) return INVALID_HANDLE;
    if (event->captured) return refuse(CAPTURED_EVENT, "timed a captured event that is not external");
    if (!event->timed) return refuse(INVALID_HANDLE, "timed an event whose timing is disabled");
    if (!event->mark) return refuse(INVALID_HANDLE, "timed an event that was never recorded");
    return event->mark->reached ? SUCCESS : NOT_READY;
}

}  // namespace

SIM_EXPORT Result cuEventCreate(Handle* handle, unsigned flags) {
    SIM_ENTER(HealthyContext);
    if (!handle || flags > ALL_CREATE_FLAGS) return INVALID_VALUE;
    Event event{};
    event.timed = !(flags & DISABLE_TIMING);
    *handle = current().events.add(event);
    return SUCCESS;
}

SIM_EXPORT Result cuEventDestroy_v2(Handle handle) {
    SIM_ENTER(Context);
    return current().events.remove(handle);
}

SIM_EXPORT Result cuEventRecord(Handle event, Handle stream) {
    SIM_ENTER(HealthyContext);
    return record(event, stream, 0);
}

SIM_EXPORT Result cuEventRecordWithFlags(Handle event, Handle stream, unsigned flags) {
    SIM_ENTER(HealthyContext);
    return record(event, stream, flags);
}

SIM_EXPORT Result cuStreamWaitEvent(Handle stream_handle, Handle event_handle, unsigned flags) {
    SIM_ENTER(HealthyContext);
    auto event = current().events.find(event_handle);
    if (!event) return INVALID_HANDLE;
    std::shared_ptr<Stream> stream;
    SIM_TRY(use_stream(stream_handle, &stream));
    SIM_TRY(check_flags(*stream, flags));
    if (flags != EXTERNAL) {
        if (event->captured) return join_capture(*stream, *event);
        if (!event->mark) return SUCCESS;
        if (stream->capture) {
            return spoil(*stream->capture, STREAM_CAPTURE_ISOLATION,
                         "a capture waits for an outside event without the external flag");
        }
    }
    return submit(stream, {Work::Wait, nullptr, nullptr, event_handle});
}

SIM_EXPORT Result cuEventQuery(Handle handle) {
    SIM_ENTER(HealthyContext);
    return wait_for(handle, true);
}

SIM_EXPORT Result cuEventSynchronize(Handle handle) {
    SIM_ENTER(HealthyContext);
    return wait_for(handle, false);
}

SIM_EXPORT Result cuEventElapsedTime(float* milliseconds, Handle from, Handle to) {
    SIM_ENTER(HealthyContext);
    SIM_TRY(forbid_during_capture());
    if (!milliseconds) return INVALID_VALUE;
    auto start = current().events.find(from), end = current().events.find(to);
    SIM_TRY(check_timed(start.get()));
    SIM_TRY(check_timed(end.get()));
    std::chrono::duration<float, std::milli> elapsed = end->mark->time - start->mark->time;
    *milliseconds = next_timestamp_is_backwards(current()) ? -1000.0f : elapsed.count();
    return SUCCESS;
}

}  // namespace sim
