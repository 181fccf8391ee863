// Measures the copy speeds that bound a codec on this GPU, in bytes per microsecond.
#include <algorithm>
#include <cstdio>
#include <cstdlib>

constexpr size_t BYTES = size_t{256} << 20;

static void check(cudaError_t status) {
    if (status == cudaSuccess) return;
    std::fprintf(stderr, "%s\n", cudaGetErrorString(status));
    std::exit(1);
}

// The best of five copies.
static double speed(void *to, const void *from) {
    cudaEvent_t start, end;
    check(cudaEventCreate(&start));
    check(cudaEventCreate(&end));
    float best = 1e9f, milliseconds;
    for (int run = 0; run < 5; ++run) {
        check(cudaEventRecord(start));
        check(cudaMemcpyAsync(to, from, BYTES, cudaMemcpyDefault));
        check(cudaEventRecord(end));
        check(cudaEventSynchronize(end));
        check(cudaEventElapsedTime(&milliseconds, start, end));
        best = std::min(best, milliseconds);
    }
    return BYTES / (1e3 * best);
}

int main() {
    void *pinned, *first, *second;
    check(cudaMallocHost(&pinned, BYTES));
    check(cudaMalloc(&first, BYTES));
    check(cudaMalloc(&second, BYTES));
    const double upload = speed(first, pinned), download = speed(pinned, first);
    // A copy within the device moves each byte twice.
    std::printf("upload=%.0f download=%.0f memory=%.0f\n", upload, download, 2 * speed(second, first));
}
