// The driver's result codes that the simulator can give, or that a test is likely to inject.
#pragma once

#define SIM_RESULTS(X)                                                                    \
    X(INVALID_VALUE, 1, "invalid argument")                                               \
    X(OUT_OF_MEMORY, 2, "out of memory")                                                  \
    X(NOT_INITIALIZED, 3, "cuInit has not succeeded")                                     \
    X(NO_DEVICE, 100, "no CUDA device is visible")                                        \
    X(INVALID_DEVICE, 101, "no device has this number")                                   \
    X(INVALID_CONTEXT, 201, "no usable context is current")                               \
    X(INVALID_PTX, 218, "the PTX does not compile")                                       \
    X(UNSUPPORTED_PTX_VERSION, 222, "the PTX is newer than the driver")                   \
    X(INVALID_HANDLE, 400, "invalid handle")                                              \
    X(ILLEGAL_STATE, 401, "not allowed in the present state")                             \
    X(NOT_FOUND, 500, "not found")                                                        \
    X(NOT_READY, 600, "the work has not finished")                                        \
    X(ILLEGAL_ADDRESS, 700, "illegal memory access")                                      \
    X(LAUNCH_OUT_OF_RESOURCES, 701, "the launch needs too many resources")                \
    X(LAUNCH_TIMEOUT, 702, "the work timed out")                                          \
    X(HOST_MEMORY_ALREADY_REGISTERED, 712, "the memory is pinned already")                \
    X(HOST_MEMORY_NOT_REGISTERED, 713, "the memory was not registered")                   \
    X(MISALIGNED_ADDRESS, 716, "misaligned memory access")                                \
    X(LAUNCH_FAILED, 719, "a kernel failed")                                              \
    X(NOT_SUPPORTED, 801, "not supported")                                                \
    X(STREAM_CAPTURE_UNSUPPORTED, 900, "not allowed during a capture")                    \
    X(STREAM_CAPTURE_INVALIDATED, 901, "an earlier error spoiled the capture")            \
    X(STREAM_CAPTURE_MERGE, 902, "two captures would merge")                              \
    X(STREAM_CAPTURE_UNMATCHED, 903, "the capture began on another stream")               \
    X(STREAM_CAPTURE_UNJOINED, 904, "a stream forked from the capture was not joined")    \
    X(STREAM_CAPTURE_ISOLATION, 905, "a capture would depend on work outside it")         \
    X(STREAM_CAPTURE_IMPLICIT, 906, "the default stream would depend on a capture")       \
    X(CAPTURED_EVENT, 907, "the event was last recorded inside a capture")                \
    X(STREAM_CAPTURE_WRONG_THREAD, 908, "the capture began on another thread")            \
    X(GRAPH_EXEC_UPDATE_FAILURE, 910, "the graph differs too much for an update")         \
    X(UNKNOWN, 999, "unknown error")

namespace sim {

enum Result : int {
    SUCCESS = 0,
#define SIM_ENUMERATOR(name, code, text) name = code,
    SIM_RESULTS(SIM_ENUMERATOR)
#undef SIM_ENUMERATOR
};

}  // namespace sim
