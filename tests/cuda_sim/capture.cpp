// Stream capture, and what it forbids to the capturing thread and to all others.
#include <utility>

#include "driver.h"

namespace sim {
namespace {

thread_local Capture::Mode thread_mode = Capture::Global;

// Whether every node leads to one of `last`.
bool all_joined(const Graph& graph, NodeSet last) {
    for (size_t index = graph.size(); index-- > 0;) {
        if (!last.count(index)) return false;
        last.insert(graph[index].after.begin(), graph[index].after.end());
    }
    return true;
}

// Invalidates the capture of each of the device's streams for which `conflicts` holds. Returns whether
// there was any.
template <class Predicate>
bool spoil_where(const Device& device, Predicate conflicts) {
    bool any = false;
    for (auto& [handle, stream] : device.streams.live) {
        if (stream->capture && conflicts(*stream)) any = stream->capture->spoiled = true;
    }
    return any;
}

bool forbids_unsafe_calls(const Stream& stream) {
    const Capture& capture = *stream.capture;
    if (thread_mode == Capture::Relaxed || capture.mode == Capture::Relaxed) return false;
    if (capture.thread == std::this_thread::get_id()) return true;
    return thread_mode == Capture::Global && capture.mode == Capture::Global;
}

}  // namespace

Result capture_work(Stream& stream, const Work& work) {
    if (stream.capture->spoiled) return STREAM_CAPTURE_INVALIDATED;
    Graph& graph = stream.capture->graph;
    graph.push_back({work, stream.frontier});
    stream.frontier = {graph.size() - 1};
    return SUCCESS;
}

Result spoil(Capture& capture, Result result, const char* why) {
    capture.spoiled = true;
    return refuse(result, why);
}

// Capture modes belong to threads and not to devices, so a capture on any device counts.
Result forbid_during_capture() {
    bool forbidden = false;
    for (Device& device : driver().devices) forbidden |= spoil_where(device, forbids_unsafe_calls);
    if (!forbidden) return SUCCESS;
    return refuse(STREAM_CAPTURE_UNSUPPORTED,
                  "made a potentially unsafe call during a capture, and neither was relaxed");
}

Result forbid_default_stream_during_capture() {
    if (!spoil_where(current(), [](const Stream& stream) { return stream.blocking; })) return SUCCESS;
    return refuse(STREAM_CAPTURE_IMPLICIT, "used the default stream while a blocking one captures");
}

Result forbid_device_wait_during_capture() {
    if (!spoil_where(current(), [](const Stream&) { return true; })) return SUCCESS;
    return refuse(STREAM_CAPTURE_UNSUPPORTED, "waited for a device while one of its streams captures");
}

SIM_EXPORT Result cuThreadExchangeStreamCaptureMode(unsigned* mode) {
    SIM_ENTER(Init);
    if (!mode || *mode > Capture::Relaxed) return INVALID_VALUE;
    *mode = std::exchange(thread_mode, Capture::Mode(*mode));
    return SUCCESS;
}

SIM_EXPORT Result cuStreamIsCapturing(Handle handle, unsigned* status) {
    enum { NONE, ACTIVE, INVALIDATED };
    SIM_ENTER(HealthyContext);
    auto stream = find_stream(handle);
    if (!stream) return INVALID_HANDLE;
    if (stream == current().default_stream) {
        for (auto& [other_handle, other] : current().streams.live) {
            if (other->capture && other->blocking) return STREAM_CAPTURE_IMPLICIT;
        }
    }
    if (!stream->capture) return give(status, NONE);
    return give(status, stream->capture->spoiled ? INVALIDATED : ACTIVE);
}

SIM_EXPORT Result cuStreamBeginCapture_v2(Handle handle, unsigned mode) {
    SIM_ENTER(HealthyContext);
    auto stream = find_stream(handle);
    if (!stream) return INVALID_HANDLE;
    if (mode > Capture::Relaxed) return INVALID_VALUE;
    if (stream == current().default_stream) return STREAM_CAPTURE_UNSUPPORTED;
    if (stream->capture) return refuse(ILLEGAL_STATE, "the stream is already capturing");
    Capture capture{Capture::Mode(mode), stream.get(), std::this_thread::get_id(), false, {}};
    stream->capture = std::make_shared<Capture>(std::move(capture));
    return SUCCESS;
}

// Takes the streams out of the capture even if it fails, including by an injected fault.
SIM_EXPORT Result cuStreamEndCapture(Handle handle, Handle* graph) {
    std::lock_guard<std::mutex> lock(driver().lock);
    Result admitted = admit(__func__, Need::HealthyContext);
    if (graph) *graph = 0;
    if (!has_context()) return admitted;
    auto stream = find_stream(handle);
    if (!stream) return INVALID_HANDLE;
    auto capture = stream->capture;
    if (!capture) return refuse(ILLEGAL_STATE, "the stream is not capturing");
    if (capture->origin != stream.get()) return STREAM_CAPTURE_UNMATCHED;
    if (capture->mode != Capture::Relaxed && capture->thread != std::this_thread::get_id()) {
        return STREAM_CAPTURE_WRONG_THREAD;
    }
    bool joined = all_joined(capture->graph, stream->frontier);
    for (auto& [other_handle, other] : current().streams.live) {
        if (other->capture != capture) continue;
        other->capture = nullptr;
        other->frontier.clear();
    }
    SIM_TRY(admitted);
    if (capture->spoiled) return STREAM_CAPTURE_INVALIDATED;
    if (!joined) return STREAM_CAPTURE_UNJOINED;
    if (graph) *graph = current().graphs.add(std::move(capture->graph));
    return SUCCESS;
}

}  // namespace sim
