// Copies between host memory and the device's. Unlike a copy command, a pass can be timed on every GPU.

@group(0) @binding(1) var<storage> source: array<vec4u>;
@group(0) @binding(2) var<storage, read_write> destination: array<vec4u>;

const THREADS = 256u;

@compute @workgroup_size(THREADS)
fn copy(invocation: Invocation) {
    let index = workgroup_number(invocation) * THREADS + invocation.index;
    if index < arrayLength(&destination) {
        destination[index] = source[index];
    }
}
