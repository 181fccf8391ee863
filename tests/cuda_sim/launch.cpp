// Modules and launches. The PTX is never run: a name leads to the kernel compiled for the host.
#include "driver.h"

namespace sim {
namespace {

std::map<std::string, Kernel>& kernels() {
    static auto* const by_name = new std::map<std::string, Kernel>;
    return *by_name;
}

bool clock_runs_backwards = false;
uint64_t backward_time = UINT32_MAX;

// Whether the bytes that the `upload` kernel copies point into this allocation. Copy nodes are checked
// in the same way.
bool upload_names(const std::string& params, const Allocation& allocation) {
    struct {
        Address stamps, from, to, bytes;
    } copy;
    params.copy(reinterpret_cast<char*>(&copy), sizeof copy);
    return allocation_around(copy.from) &&
           allocation.is_named_in(reinterpret_cast<const char*>(copy.from), copy.bytes);
}

}  // namespace

bool register_kernel(const Kernel& kernel) { return kernels().emplace(kernel.name, kernel).second; }

uint64_t global_time() {
    if (clock_runs_backwards) return --backward_time;
    return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
}

Result launch_work(const LaunchParams* given, Work* work) {
    if (!given) return INVALID_VALUE;
    auto function = current().functions.find(given->function);
    if (!function) return refuse(INVALID_HANDLE, "a function is stale, or belongs to another device");
    const Kernel* kernel = *function;
    bool is_1d = given->grid_y == 1 && given->grid_z == 1 && given->block_y == 1 && given->block_z == 1;
    if (!is_1d || given->dynamic_shared || given->extra) {
        return refuse(NOT_SUPPORTED, "only 1-D launches with static shared memory are simulated");
    }
    unsigned blocks = given->blocks, threads = given->threads;
    if (blocks == 0 || blocks > INT32_MAX || threads == 0 || threads > kernel->max_threads) {
        return refuse(INVALID_VALUE, "a launch is empty, or over its kernel's bounds");
    }
    if (!given->arguments || !given->arguments[0]) return INVALID_VALUE;
    std::string params(static_cast<const char*>(given->arguments[0]), kernel->params_size);
    const std::string_view name = kernel->name;
    const bool uploads = name == "upload";
    auto run = [=, device = &current()] {
        (uploads || name == "download" ? device->copying_launches : device->kernel_launches)++;
        SIM_TRY(next_kernel_fault(*device));
        clock_runs_backwards = next_timestamp_is_backwards(*device);
        return run_grid(*kernel, blocks, threads, params.data());
    };
    auto names = [=](const Allocation& it) {
        return it.is_named_in(params.data(), params.size()) || (uploads && upload_names(params, it));
    };
    *work = {Work::Launch, run, names};
    return SUCCESS;
}

SIM_EXPORT Result cuModuleLoadData(Handle* handle, const char* ptx) {
    SIM_ENTER(HealthyContext);
    SIM_TRY(forbid_during_capture());
    if (!handle || !ptx) return INVALID_VALUE;
    *handle = current().modules.add({ptx, {}});
    return SUCCESS;
}

SIM_EXPORT Result cuModuleUnload(Handle handle) {
    SIM_ENTER(Context);
    SIM_TRY(forbid_during_capture());
    auto module = current().modules.find(handle);
    if (!module) return INVALID_HANDLE;
    for (auto& [name, function] : module->functions) current().functions.remove(function);
    return current().modules.remove(handle);
}

SIM_EXPORT Result cuModuleGetFunction(Handle* function, Handle handle, const char* c_name) {
    SIM_ENTER(HealthyContext);
    auto module = current().modules.find(handle);
    if (!module) return INVALID_HANDLE;
    if (!function || !c_name) return INVALID_VALUE;
    std::string name = c_name;
    auto kernel = kernels().find(name);
    if (kernel == kernels().end()) return refuse(NOT_FOUND, ("no kernel is named " + name).c_str());
    if (module->ptx.find(".entry " + name + "(") == std::string::npos) {
        return refuse(NOT_FOUND, ("the PTX lacks " + name + "; run scripts/build-kernels").c_str());
    }
    Handle& known = module->functions[name];
    if (!known) known = current().functions.add(&kernel->second);
    *function = known;
    return SUCCESS;
}

SIM_EXPORT Result cuLaunchKernel(Handle function_handle, unsigned blocks, unsigned grid_y,
                                 unsigned grid_z, unsigned threads, unsigned block_y,
                                 unsigned block_z, unsigned dynamic_shared, Handle stream_handle,
                                 void** arguments, void** extra) {
    SIM_ENTER(HealthyContext);
    LaunchParams params{function_handle, blocks, grid_y, grid_z, threads, block_y, block_z,
                        dynamic_shared, arguments, extra};
    Work work;
    SIM_TRY(launch_work(&params, &work));
    std::shared_ptr<Stream> stream;
    SIM_TRY(use_stream(stream_handle, &stream));
    return submit(stream, work);
}

}  // namespace sim
