// Graphs: building them node by node, updating them and launching them.
#include "driver.h"

namespace sim {
namespace {

struct UpdateInfo {
    enum : int { Updated = 0, TopologyChanged = 2, NodeTypeChanged = 3 } result;
    Handle error_node, error_from_node;
};

UpdateInfo compare(const Graph& old, const Graph& next) {
    if (old.size() != next.size()) return {UpdateInfo::TopologyChanged, 0, 0};
    for (size_t index = 0; index < old.size(); index++) {
        if (old[index].after != next[index].after) return {UpdateInfo::TopologyChanged, 0, 0};
        if (old[index].work.kind != next[index].work.kind) return {UpdateInfo::NodeTypeChanged, 0, 0};
    }
    return {UpdateInfo::Updated, 0, 0};
}

// A valid order in which the newest of the ready nodes always goes first, so that a missing dependency
// shows.
std::vector<size_t> unhelpful_order(const Graph& graph) {
    std::vector<size_t> order, waits_for(graph.size());
    std::vector<std::vector<size_t>> followers(graph.size());
    NodeSet ready;
    for (size_t index = 0; index < graph.size(); index++) {
        waits_for[index] = graph[index].after.size();
        if (waits_for[index] == 0) ready.insert(index);
        for (size_t earlier : graph[index].after) followers[earlier].push_back(index);
    }
    while (!ready.empty()) {
        order.push_back(*ready.rbegin());
        ready.erase(order.back());
        for (size_t follower : followers[order.back()]) {
            if (--waits_for[follower] == 0) ready.insert(follower);
        }
    }
    return order;
}

std::optional<size_t> index_of(const Graph& graph, Handle node) {
    for (size_t index = 0; node && index < graph.size(); index++) {
        if (graph[index].handle == node) return index;
    }
    return {};
}

Result add_node(Handle* handle, Handle graph_handle, const Handle* after, size_t count, Work work) {
    auto graph = current().graphs.find(graph_handle);
    if (!handle || !graph || (count && !after)) return INVALID_VALUE;
    Node node{std::move(work), {}, new_handle()};
    for (size_t nth = 0; nth < count; nth++) {
        auto index = index_of(*graph, after[nth]);
        if (!index || !node.after.insert(*index).second) {
            return refuse(INVALID_VALUE, "a dependency is not in the graph, or is given twice");
        }
    }
    *handle = node.handle;
    graph->push_back(std::move(node));
    return SUCCESS;
}

// Launches that are queued already have their own copies of the work, and stay as they are.
Result replace_work(Handle exec_handle, Handle node, Work work) {
    auto exec = current().graph_execs.find(exec_handle);
    if (!exec) return INVALID_VALUE;
    if (exec->original.expired()) {
        return refuse(INVALID_VALUE, "updated a node of a graph that was destroyed");
    }
    auto index = index_of(exec->nodes, node);
    if (!index) return refuse(INVALID_VALUE, "updated a node that was not instantiated");
    Work& old = exec->nodes[*index].work;
    if (old.kind != work.kind) return refuse(INVALID_VALUE, "updated a node of another type");
    if (old.rows > 1 || work.rows > 1) return refuse(INVALID_VALUE, "only 1-D copies can be updated");
    if (old.from != work.from || old.to != work.to) {
        return refuse(INVALID_VALUE, "an update gives a copy another kind of memory");
    }
    old = std::move(work);
    return SUCCESS;
}

}  // namespace

SIM_EXPORT Result cuGraphCreate(Handle* handle, unsigned flags) {
    SIM_ENTER(HealthyContext);
    if (!handle || flags != 0) return INVALID_VALUE;
    *handle = current().graphs.add({});
    return SUCCESS;
}

SIM_EXPORT Result cuGraphAddKernelNode_v2(Handle* node, Handle graph, const Handle* after,
                                          size_t count, const LaunchParams* params) {
    SIM_ENTER(HealthyContext);
    Work work;
    SIM_TRY(launch_work(params, &work));
    return add_node(node, graph, after, count, work);
}

SIM_EXPORT Result cuGraphAddMemcpyNode(Handle* node, Handle graph, const Handle* after, size_t count,
                                       const CopyParams* params, Handle context) {
    SIM_ENTER(HealthyContext);
    Work work;
    SIM_TRY(copy_work(params, context, &work));
    return add_node(node, graph, after, count, work);
}

SIM_EXPORT Result cuGraphAddEventRecordNode(Handle* node, Handle graph, const Handle* after,
                                            size_t count, Handle event) {
    SIM_ENTER(HealthyContext);
    if (!current().events.find(event)) return INVALID_VALUE;
    return add_node(node, graph, after, count, {Work::Record, nullptr, nullptr, event});
}

SIM_EXPORT Result cuGraphInstantiateWithFlags(Handle* exec, Handle handle, unsigned long long) {
    SIM_ENTER(HealthyContext);
    SIM_TRY(forbid_during_capture());
    auto graph = current().graphs.find(handle);
    if (!exec || !graph) return INVALID_VALUE;
    *exec = current().graph_execs.add({*graph, graph});
    return SUCCESS;
}

SIM_EXPORT Result cuGraphExecKernelNodeSetParams_v2(Handle exec, Handle node,
                                                    const LaunchParams* params) {
    SIM_ENTER(HealthyContext);
    Work work;
    SIM_TRY(launch_work(params, &work));
    return replace_work(exec, node, work);
}

SIM_EXPORT Result cuGraphExecMemcpyNodeSetParams(Handle exec, Handle node, const CopyParams* params,
                                                 Handle context) {
    SIM_ENTER(HealthyContext);
    Work work;
    SIM_TRY(copy_work(params, context, &work));
    return replace_work(exec, node, work);
}

SIM_EXPORT Result cuGraphExecUpdate_v2(Handle exec_handle, Handle graph_handle, UpdateInfo* info) {
    SIM_ENTER(HealthyContext);
    auto exec = current().graph_execs.find(exec_handle);
    auto graph = current().graphs.find(graph_handle);
    if (!exec || !graph || !info) return INVALID_VALUE;
    *info = compare(exec->nodes, *graph);
    if (info->result != UpdateInfo::Updated) return GRAPH_EXEC_UPDATE_FAILURE;
    for (size_t index = 0; index < graph->size(); index++) exec->nodes[index].work = (*graph)[index].work;
    return SUCCESS;
}

SIM_EXPORT Result cuGraphLaunch(Handle exec_handle, Handle stream_handle) {
    SIM_ENTER(HealthyContext);
    auto exec = current().graph_execs.find(exec_handle);
    if (!exec) return INVALID_VALUE;
    std::shared_ptr<Stream> stream;
    SIM_TRY(use_stream(stream_handle, &stream));
    if (stream->capture) {
        return spoil(*stream->capture, STREAM_CAPTURE_UNSUPPORTED, "launched a graph in a capture");
    }
    for (size_t index : unhelpful_order(exec->nodes)) SIM_TRY(submit(stream, exec->nodes[index].work));
    return SUCCESS;
}

SIM_EXPORT Result cuGraphDestroy(Handle handle) {
    SIM_ENTER(Context);
    return current().graphs.remove(handle);
}

SIM_EXPORT Result cuGraphExecDestroy(Handle handle) {
    SIM_ENTER(Context);
    SIM_TRY(forbid_during_capture());
    return current().graph_execs.remove(handle);
}

}  // namespace sim
