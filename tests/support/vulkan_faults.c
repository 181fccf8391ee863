// Stands in for Vulkan's loader, and passes each call on to the real one at REAL_LOADER, with the
// fault that the variable VULKAN_FAULT names. Build it as libvulkan.so.1, for LD_LIBRARY_PATH.
//
//   vkNAME CODE N    that function returns CODE at its Nth call, and does nothing
//   binding BYTES    the most that a storage binding holds
//   stall MICROS     the host waits before each submission
//   discrete         the device reports itself as a discrete GPU
//   untimed          the device has no timestamps
//   zeros            every timestamp reads 0
//   swapped          each pass's start and end change places
//   apple N          the GPU is Apple's, and if N is not 0, no submission after the Nth finishes
#include <dlfcn.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

// Each function that is wrapped takes at most eight integers or pointers.
#define PARAMETERS uint64_t a, uint64_t b, uint64_t c, uint64_t d, uint64_t e, uint64_t f, uint64_t g, uint64_t h
#define ARGUMENTS a, b, c, d, e, f, g, h
typedef int32_t (*Function)(PARAMETERS);
typedef Function (*Finder)(void *, const char *);

// Offsets in Vulkan's structs, in words of 32 bits.
enum { VENDOR = 2, KIND = 4, MOST_STORAGE_BYTES = 81, PROPERTIES_IN_VERSION_2 = 4, FAMILY_WORDS = 6, TIMESTAMP_BITS = 2 };
enum { APPLE = 0x106B, DISCRETE_GPU = 2, DEVICE_LOST = -4 };

static char fault[64];
static long first_number, second_number;
static atomic_long calls;
static Finder find_in_instance, find_in_device;
static Function failing, properties, properties_2, families, submit, copy_results, fill, stamp, progress, wait_for_queue;
static _Atomic uint64_t busy_queue;

static int is(const char *name) { return strcmp(fault, name) == 0; }

__attribute__((constructor)) static void start(void) {
    const char *text = getenv("VULKAN_FAULT");
    if (text) sscanf(text, "%63s %ld %ld", fault, &first_number, &second_number);
    find_in_instance = (Finder)dlsym(dlopen(REAL_LOADER, RTLD_NOW | RTLD_DEEPBIND), "vkGetInstanceProcAddr");
}

static int32_t fail_once(PARAMETERS) {
    if (++calls != second_number) return failing(ARGUMENTS);
    // A lost device runs nothing, so the caller may free what its queued work uses. The real device is
    // not lost, and has to finish that work first.
    if (first_number == DEVICE_LOST && busy_queue) wait_for_queue(busy_queue, 0, 0, 0, 0, 0, 0, 0);
    fputs("the fault was injected\n", stderr);
    return first_number;
}

static int32_t submit_and_note_queue(PARAMETERS) {
    const int32_t code = is("vkQueueSubmit") ? fail_once(ARGUMENTS) : submit(ARGUMENTS);
    busy_queue = a;
    return code;
}

static void change_properties(uint32_t *words) {
    if (is("binding")) words[MOST_STORAGE_BYTES] = first_number;
    if (is("discrete")) words[KIND] = DISCRETE_GPU;
    if (is("apple")) words[VENDOR] = APPLE;
}

static int32_t get_properties(PARAMETERS) {
    properties(ARGUMENTS);
    change_properties((uint32_t *)b);
    return 0;
}

static int32_t get_properties_2(PARAMETERS) {
    properties_2(ARGUMENTS);
    change_properties((uint32_t *)b + PROPERTIES_IN_VERSION_2);
    return 0;
}

static int32_t get_untimed_families(PARAMETERS) {
    families(ARGUMENTS);
    for (uint32_t i = 0; c && i < *(uint32_t *)b; ++i) ((uint32_t *)c)[i * FAMILY_WORDS + TIMESTAMP_BITS] = 0;
    return 0;
}

static double microseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1e6 + now.tv_nsec / 1e3;
}

static int32_t submit_late(PARAMETERS) {
    const double end = microseconds() + first_number;
    while (microseconds() < end) {}
    return submit(ARGUMENTS);
}

// Writes zeros in place of the queries' results. `d` is the number of queries, and `g` their stride.
static int32_t fill_with_zeros(PARAMETERS) { return fill(a, e, f, (uint32_t)d * g, 0, 0, 0, 0); }

static int32_t stamp_the_other(PARAMETERS) { return stamp(a, b, c, d ^ 1, e, f, g, h); }

// wgpu's timeline semaphore counts finished submissions. Capping it makes later ones seem never to
// finish.
static int32_t get_bounded_progress(PARAMETERS) {
    const int32_t code = progress(ARGUMENTS);
    if (*(uint64_t *)c > (uint64_t)first_number) *(uint64_t *)c = first_number;
    return code;
}

static Function get_device_function(void *device, const char *name);

static Function wrapped(Finder find, void *owner, const char *name) {
    const Function real = find(owner, name);
    if (!real) return real;
#define WRAP(wanted, condition, slot, wrapper) \
    if ((condition) && strcmp(name, wanted) == 0) return slot = (__typeof__(slot))real, (Function)wrapper
    WRAP("vkGetDeviceProcAddr", 1, find_in_device, get_device_function);
    WRAP("vkQueueSubmit", is("vkQueueSubmit"), failing, submit_and_note_queue);
    WRAP("vkQueueSubmit", first_number == DEVICE_LOST, submit, submit_and_note_queue);
    WRAP("vkQueueWaitIdle", 1, wait_for_queue, real);
    WRAP(fault, 1, failing, fail_once);
    WRAP("vkGetPhysicalDeviceProperties", 1, properties, get_properties);
    WRAP("vkGetPhysicalDeviceProperties2", 1, properties_2, get_properties_2);
    WRAP("vkGetPhysicalDeviceQueueFamilyProperties", is("untimed"), families, get_untimed_families);
    WRAP("vkQueueSubmit", is("stall"), submit, submit_late);
    WRAP("vkCmdFillBuffer", 1, fill, real);
    WRAP("vkCmdCopyQueryPoolResults", is("zeros"), copy_results, fill_with_zeros);
    WRAP("vkCmdWriteTimestamp", is("swapped"), stamp, stamp_the_other);
    WRAP("vkGetSemaphoreCounterValue", is("apple") && first_number > 0, progress, get_bounded_progress);
    return real;
}

static Function get_device_function(void *device, const char *name) { return wrapped(find_in_device, device, name); }

Function vkGetInstanceProcAddr(void *instance, const char *name) { return wrapped(find_in_instance, instance, name); }
