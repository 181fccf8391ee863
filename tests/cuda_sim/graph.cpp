// Stream capture, and the graphs that it makes.
#include "driver.h"

namespace sim {
namespace {

struct UpdateInfo {
    enum : int { Updated = 0, TopologyChanged = 2, NodeTypeChanged = 3 } result;
    Handle error_node, error_from_node;
};

// Whether every node leads to one of `last`.
bool all_joined(const Graph& graph, NodeSet last) {
    for (size_t index = graph.size(); index-- > 0;) {
        if (!last.count(index)) return false;
        last.insert(graph[index].after.begin(), graph[index].after.end());
    }
    return true;
}

UpdateInfo compare(const Graph& old, const Graph& next) {
    if (old.size() != next.size()) return {UpdateInfo::TopologyChanged, 0, 0};
    for (size_t index = 0; index < old.size(); index++) {
        if (old[index].after != next[index].after) return {UpdateInfo::TopologyChanged, 0, 0};
        if (old[index].work.kind != next[index].work.kind) return {UpdateInfo::NodeTypeChanged, 0, 0};
    }
    return {UpdateInfo::Updated, 0, 0};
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

Result forbid_during_capture() {
    for (auto& [handle, stream] : driver().streams.live) {
        Capture* capture = stream->capture.get();
        if (!capture || capture->mode == Capture::Relaxed) continue;
        if (capture->mode == Capture::Global || capture->thread == std::this_thread::get_id()) {
            return spoil(*capture, STREAM_CAPTURE_UNSUPPORTED,
                         "allocated, freed or waited during a capture that is not relaxed");
        }
    }
    return SUCCESS;
}

SIM_EXPORT Result cuStreamBeginCapture_v2(Handle handle, unsigned mode) {
    SIM_ENTER(HealthyContext);
    auto stream = find_stream(handle);
    if (!stream) return INVALID_HANDLE;
    if (mode > Capture::Relaxed) return INVALID_VALUE;
    if (stream == driver().default_stream) return STREAM_CAPTURE_UNSUPPORTED;
    if (stream->capture) return refuse(ILLEGAL_STATE, "the stream is already capturing");
    Capture capture{Capture::Mode(mode), stream.get(), std::this_thread::get_id(), false, {}};
    stream->capture = std::make_shared<Capture>(std::move(capture));
    return SUCCESS;
}

// Even when it fails, by injection too, it takes the streams out of the capture.
SIM_EXPORT Result cuStreamEndCapture(Handle handle, Handle* graph) {
    std::lock_guard<std::mutex> lock(driver().lock);
    Result admitted = admit(__func__, Need::HealthyContext);
    if (graph) *graph = 0;
    auto stream = find_stream(handle);
    if (!stream) return INVALID_HANDLE;
    auto capture = stream->capture;
    if (!capture) return refuse(ILLEGAL_STATE, "the stream is not capturing");
    if (capture->origin != stream.get()) return STREAM_CAPTURE_UNMATCHED;
    if (capture->mode != Capture::Relaxed && capture->thread != std::this_thread::get_id()) {
        return STREAM_CAPTURE_WRONG_THREAD;
    }
    bool joined = all_joined(capture->graph, stream->frontier);
    for (auto& [other_handle, other] : driver().streams.live) {
        if (other->capture != capture) continue;
        other->capture = nullptr;
        other->frontier.clear();
    }
    SIM_TRY(admitted);
    if (capture->spoiled) return STREAM_CAPTURE_INVALIDATED;
    if (!joined) return STREAM_CAPTURE_UNJOINED;
    if (graph) *graph = driver().graphs.add(std::move(capture->graph));
    return SUCCESS;
}

SIM_EXPORT Result cuGraphInstantiateWithFlags(Handle* exec, Handle handle, unsigned long long) {
    SIM_ENTER(HealthyContext);
    auto graph = driver().graphs.find(handle);
    if (!exec || !graph) return INVALID_VALUE;
    *exec = driver().graph_execs.add(*graph);
    return SUCCESS;
}

SIM_EXPORT Result cuGraphExecUpdate_v2(Handle exec_handle, Handle graph_handle, UpdateInfo* info) {
    SIM_ENTER(HealthyContext);
    auto exec = driver().graph_execs.find(exec_handle), graph = driver().graphs.find(graph_handle);
    if (!exec || !graph || !info) return INVALID_VALUE;
    *info = compare(*exec, *graph);
    if (info->result != UpdateInfo::Updated) return GRAPH_EXEC_UPDATE_FAILURE;
    *exec = *graph;
    return SUCCESS;
}

SIM_EXPORT Result cuGraphLaunch(Handle exec_handle, Handle stream_handle) {
    SIM_ENTER(HealthyContext);
    auto exec = driver().graph_execs.find(exec_handle);
    auto stream = find_stream(stream_handle);
    if (!exec) return INVALID_VALUE;
    if (!stream) return INVALID_HANDLE;
    if (stream->capture) {
        return spoil(*stream->capture, STREAM_CAPTURE_UNSUPPORTED, "launched a graph in a capture");
    }
    for (const Node& node : *exec) SIM_TRY(submit(stream, node.work));
    return SUCCESS;
}

SIM_EXPORT Result cuGraphDestroy(Handle handle) {
    SIM_ENTER(Context);
    return driver().graphs.remove(handle);
}

SIM_EXPORT Result cuGraphExecDestroy(Handle handle) {
    SIM_ENTER(Context);
    return driver().graph_execs.remove(handle);
}

}  // namespace sim
