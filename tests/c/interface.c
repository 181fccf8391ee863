// Uses every function of the C interface, rightly and wrongly. tests/python/test_c.py builds and runs it.
// With the argument "cuda" it works in device memory too.
#include <dlfcn.h>
#include <htscope.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define REQUIRE(holds) ((holds) ? (void)0 : (fprintf(stderr, "line %d: %s (%s)\n", __LINE__, #holds, htscope_last_error()), exit(1)))
#define OK(call) REQUIRE((call) == HTSCOPE_STATUS_OK)
#define FAILS(status, words, call) REQUIRE((call) == HTSCOPE_STATUS_##status && strstr(htscope_last_error(), words))
#define REFUSED(words, call) FAILS(INVALID_ARGUMENT, words, call)

enum { WIDTH = 70, HEIGHT = 50 };
typedef uint16_t Image[HEIGHT][WIDTH][3];

static Image original;
static const htscope_format FORMAT = {sizeof FORMAT, sizeof original, WIDTH, HEIGHT, 3, HTSCOPE_LAYOUT_INTERLEAVED, HTSCOPE_SAMPLE_TYPE_U16, 12, {1, 1}};
static htscope_options *options;
static htscope_decoder *decoder;
static htscope_encoder *encoder;
static htscope_file *file;
static htscope_request request;

static htscope_buffer on_host(void *data, size_t length) { return (htscope_buffer){.struct_size = sizeof(htscope_buffer), .data = data, .length = length}; }

static htscope_request request_for(const htscope_file *coded) {
    return (htscope_request){.struct_size = sizeof request, .data = htscope_file_data(coded), .length = htscope_file_length(coded)};
}

// It frees `other`.
static int is_same_file(htscope_file *other) {
    const int is_same = htscope_file_length(other) == request.length && memcmp(htscope_file_data(other), request.data, request.length) == 0;
    htscope_file_free(other);
    return is_same;
}

static void start(const char *backend) {
    for (size_t place = 0; place < WIDTH * HEIGHT * 3; ++place) ((uint16_t *)original)[place] = place * place % 4093;
    OK(htscope_options_new(&options));
    OK(htscope_options_set(options, "backend", backend));
    OK(htscope_options_set(options, "profile", "1"));
    OK(htscope_encoder_new(options, &encoder));
    OK(htscope_options_set(options, "layout", "interleaved"));
    OK(htscope_decoder_new(options, &decoder));
    const htscope_buffer pixels = on_host(original, sizeof original);
    OK(htscope_encode(encoder, &FORMAT, &pixels, "a \"label\"", &file));
    REQUIRE(strstr(htscope_encoder_report(encoder), "a \\\"label\\\"") && !htscope_encoder_message(encoder, 0));
    request = request_for(file);
}

static void parts_of_an_image(void) {
    htscope_info info = {.struct_size = sizeof info};
    OK(htscope_inspect(request.data, request.length, &info));
    REQUIRE(info.width == WIDTH && info.height == HEIGHT && info.bit_depth == 12 && info.levels == 5 && info.is_ht && !info.is_float);
    htscope_format format = {.struct_size = sizeof format};
    OK(htscope_decoder_format(decoder, &request, &format));
    REQUIRE(memcmp(&format, &FORMAT, sizeof format) == 0);

    // A region goes into the corner of a larger picture.
    htscope_request part = request;
    memcpy(part.region, (uint32_t[]){10, 20, 30, 5}, sizeof part.region);
    static Image canvas;
    htscope_buffer pitched = on_host(canvas, sizeof canvas);
    pitched.row_pitch = sizeof canvas[0];
    OK(htscope_decode(decoder, &part, &pitched));
    for (int y = 0; y < 5; ++y) REQUIRE(memcmp(canvas[y], original[20 + y][10], 30 * 6) == 0 && canvas[y][30][0] == 0);
    REQUIRE(strstr(htscope_decoder_report(decoder), "total_us"));
    part.reduce = 1;
    OK(htscope_decoder_component(decoder, &part, 2, &format));
    REQUIRE(format.width == 15 && format.height == 3 && format.bytes == 90 && format.sample_type == HTSCOPE_SAMPLE_TYPE_U16);

    static uint16_t padded[3][HEIGHT + 1][WIDTH + 2];
    for (int place = 0; place < WIDTH * HEIGHT * 3; ++place) padded[place % 3][place / 3 / WIDTH][place / 3 % WIDTH] = ((uint16_t *)original)[place];
    pitched = on_host(padded, sizeof padded);
    pitched.row_pitch = sizeof padded[0][0], pitched.plane_pitch = sizeof padded[0];
    format = FORMAT, format.layout = HTSCOPE_LAYOUT_PLANAR;
    htscope_file *other;
    OK(htscope_encode(encoder, &format, &pitched, NULL, &other));
    REQUIRE(is_same_file(other));
}

static void subsampled_chroma(void) {
    uint8_t planes[8 * 6 + 2 * 4 * 3], back[sizeof planes];
    for (size_t place = 0; place < sizeof planes; ++place) planes[place] = 7 * place;
    const htscope_format given = {sizeof given, sizeof planes, 8, 6, 3, HTSCOPE_LAYOUT_PLANAR, HTSCOPE_SAMPLE_TYPE_U8, 8, {2, 2}};
    htscope_format found = {.struct_size = sizeof found};
    const htscope_buffer source = on_host(planes, sizeof planes), target = on_host(back, sizeof back);
    htscope_file *coded;
    htscope_decoder *planar;
    OK(htscope_encode(encoder, &given, &source, NULL, &coded));
    const htscope_request own = request_for(coded);
    REFUSED("the option layout=planar", htscope_decode(decoder, &own, &target));
    OK(htscope_decoder_new(NULL, &planar));
    OK(htscope_decoder_format(planar, &own, &found));
    OK(htscope_decode(planar, &own, &target));
    REQUIRE(memcmp(&found, &given, sizeof found) == 0 && memcmp(planes, back, sizeof back) == 0);
    htscope_decoder_free(planar);
    htscope_file_free(coded);
}

static void one_image_of_a_batch_fails_alone(void) {
    static Image decoded[3];
    htscope_request requests[3] = {request, request, request};
    htscope_buffer buffers[3];
    for (int image = 0; image < 3; ++image) buffers[image] = on_host(decoded[image], sizeof(Image));
    requests[1].length /= 2;
    htscope_status statuses[3];
    FAILS(TRUNCATED, "", htscope_decode_batch(decoder, requests, buffers, 3, statuses));
    REQUIRE(!statuses[0] && statuses[1] == HTSCOPE_STATUS_TRUNCATED && !statuses[2] && memcmp(decoded[2], original, sizeof original) == 0);
    REQUIRE(!htscope_decoder_message(decoder, 0) && strcmp(htscope_decoder_message(decoder, 1), htscope_last_error()) == 0);

    htscope_format formats[3] = {FORMAT, FORMAT, FORMAT};
    formats[1].sample_type = 99;
    htscope_file *files[3];
    REFUSED("sample_type", htscope_encode_batch(encoder, formats, buffers, (const char *[]){"a", NULL, "c"}, 3, files, statuses));
    REQUIRE(is_same_file(files[0]) && !files[1] && is_same_file(files[2]) && statuses[1] && !statuses[2] && htscope_encoder_message(encoder, 1));
    OK(htscope_decode_batch(decoder, NULL, NULL, 0, NULL));
    OK(htscope_encode_batch(encoder, NULL, NULL, NULL, 0, NULL, NULL));
}

static void null_arguments(void) {
    static Image decoded;
    const htscope_buffer buffer = on_host(decoded, sizeof decoded), no_data = on_host(NULL, 9);
    const htscope_request no_file = {.struct_size = sizeof no_file, .length = 9};
    htscope_format format = FORMAT;
    htscope_info info = {.struct_size = sizeof info};
    htscope_file *made = file;
    htscope_status status = HTSCOPE_STATUS_OK;
    REFUSED("null", htscope_options_new(NULL));
    REFUSED("null", htscope_options_set(NULL, "threads", "1"));
    REFUSED("null", htscope_options_set(options, NULL, "1"));
    REFUSED("null", htscope_options_set(options, "threads", NULL));
    REFUSED("null", htscope_inspect(NULL, 9, &info));
    REFUSED("null", htscope_inspect(request.data, request.length, NULL));
    REFUSED("null", htscope_decoder_new(NULL, NULL));
    REFUSED("null", htscope_decoder_format(NULL, &request, &format));
    REFUSED("null", htscope_decoder_format(decoder, NULL, &format));
    REFUSED("null", htscope_decoder_component(decoder, &request, 0, NULL));
    REFUSED("null", htscope_decode(NULL, &request, &buffer));
    REFUSED("null", htscope_decode(decoder, NULL, &buffer));
    REFUSED("null", htscope_decode(decoder, &no_file, &buffer));
    REFUSED("null", htscope_decode(decoder, &request, NULL));
    REFUSED("null", htscope_decode(decoder, &request, &no_data));
    REFUSED("null", htscope_decode_batch(decoder, &request, NULL, 1, &status));
    REFUSED("null", htscope_encoder_new(NULL, NULL));
    REFUSED("null", htscope_encode(NULL, &FORMAT, &buffer, NULL, &made));
    REQUIRE(!made && status == HTSCOPE_STATUS_INVALID_ARGUMENT);
    REFUSED("null", htscope_encode(encoder, NULL, &buffer, NULL, &made));
    REFUSED("null", htscope_encode(encoder, &FORMAT, NULL, NULL, &made));
    REFUSED("null", htscope_encode(encoder, &FORMAT, &no_data, NULL, &made));
    REFUSED("null", htscope_encode(encoder, &FORMAT, &buffer, NULL, NULL));
    REQUIRE(!htscope_decoder_report(NULL) && !htscope_encoder_report(NULL) && !htscope_decoder_message(NULL, 0) && !htscope_encoder_message(encoder, 9));
    REQUIRE(!htscope_file_data(NULL) && htscope_file_length(NULL) == 0);
    htscope_options_free(NULL), htscope_decoder_free(NULL), htscope_encoder_free(NULL), htscope_file_free(NULL);
}

// Calls with a copy of `from`, named `changed`, that has one field set.
#define WITH(from, assignment, checked_call) do { __typeof__(((void)0, from)) changed = from; changed.assignment; checked_call; } while (0)

static void wrong_arguments(void) {
    static Image decoded;
    const htscope_buffer buffer = on_host(decoded, sizeof decoded);
    htscope_format format = FORMAT;
    htscope_encoder *no_encoder;
    htscope_file *made;
    REFUSED("no option \"speed\"", htscope_options_set(options, "speed", "9"));
    REFUSED("a number", htscope_options_set(options, "threads", "-1"));
    REFUSED("auto cpu cuda", htscope_options_set(options, "backend", "fast"));
    REFUSED("like 64x64", htscope_options_set(options, "block", "64"));
    REFUSED("UTF-8", htscope_options_set(options, "order", "\xFF"));
    REFUSED("an encoder has no option layout", htscope_encoder_new(options, &no_encoder));
    REFUSED("no component 3", htscope_decoder_component(decoder, &request, 3, &format));
    WITH(request, struct_size = 0, REFUSED("struct_size", htscope_decode(decoder, &changed, &buffer)));
    WITH(request, length = SIZE_MAX, REFUSED("true length", htscope_decode(decoder, &changed, &buffer)));
    WITH(request, region[2] = 999, REFUSED("the request's region", htscope_decode(decoder, &changed, &buffer)));
    WITH(request, reduce = 256, REFUSED("the request's reduce", htscope_decode(decoder, &changed, &buffer)));
    WITH(request, frame = 1, REFUSED("frame", htscope_decode(decoder, &changed, &buffer)));
    WITH(request, data = (const uint8_t *)decoded, FAILS(UNKNOWN_FORMAT, "", htscope_decode(decoder, &changed, &buffer)));
    WITH(buffer, length -= 1, REFUSED("bytes", htscope_decode(decoder, &request, &changed)));
    WITH(buffer, memory = 7, REFUSED("htscope_memory", htscope_decode(decoder, &request, &changed)));
    WITH(buffer, row_pitch = 2, REFUSED("pitch", htscope_decode(decoder, &request, &changed)));
    WITH(buffer, length -= 1, REFUSED("bytes", htscope_encode(encoder, &FORMAT, &changed, NULL, &made)));
    WITH(buffer, row_pitch = 2, REFUSED("pitch", htscope_encode(encoder, &FORMAT, &changed, NULL, &made)));
    WITH(buffer, row_pitch = SIZE_MAX - 1, REFUSED("do not fit", htscope_encode(encoder, &FORMAT, &changed, NULL, &made)));
    WITH(FORMAT, width = 0, REFUSED("empty", htscope_encode(encoder, &changed, &buffer, NULL, &made)));
    WITH(FORMAT, components = UINT32_MAX, REFUSED("components", htscope_encode(encoder, &changed, &buffer, NULL, &made)));
    WITH(FORMAT, bit_depth = 8, REFUSED("bit_depth", htscope_encode(encoder, &changed, &buffer, NULL, &made)));
    WITH(FORMAT, layout = 2, REFUSED("layout", htscope_encode(encoder, &changed, &buffer, NULL, &made)));
    REFUSED("overlap", htscope_decode_batch(decoder, (htscope_request[]){request, request}, (htscope_buffer[]){buffer, buffer}, 2, NULL));
    REFUSED("true length", htscope_decode_batch(decoder, &request, &buffer, SIZE_MAX, NULL));

    struct {
        htscope_request known;
        uint64_t added;
    } later = {request, 0};
    later.known.struct_size = sizeof later;
    OK(htscope_decode(decoder, &later.known, &buffer));
    later.added = 1;
    FAILS(UNSUPPORTED, "later version", htscope_decode(decoder, &later.known, &buffer));
}

static atomic_int collisions;

static void *decode_until_a_collision(void *pixels) {
    const htscope_buffer buffer = on_host(pixels, sizeof(Image));
    while (collisions == 0) {
        if (htscope_decode(decoder, &request, &buffer) == HTSCOPE_STATUS_OK) REQUIRE(memcmp(pixels, original, sizeof original) == 0);
        else REQUIRE(strstr(htscope_last_error(), "another thread") && ++collisions);
    }
    return NULL;
}

static void threads_that_share_a_handle_are_told(void) {
    static Image decoded[2];
    pthread_t other;
    REQUIRE(pthread_create(&other, NULL, decode_until_a_collision, decoded[0]) == 0);
    decode_until_a_collision(decoded[1]);
    REQUIRE(pthread_join(other, NULL) == 0);
}

#define DRIVER(name, types, ...) REQUIRE(((int(*) types)dlsym(driver, name))(__VA_ARGS__) == 0)

// The pixels are still on their way on the caller's stream when the encoder is called.
static void device_memory(void) {
    void *driver = dlopen("libcuda.so.1", RTLD_NOW), *context, *stream, *pinned;
    REQUIRE(driver);
    uint64_t address;
    DRIVER("cuDevicePrimaryCtxRetain", (void **, int), &context, 0);
    DRIVER("cuCtxPushCurrent_v2", (void *), context);
    DRIVER("cuStreamCreate", (void **, unsigned), &stream, 1);
    DRIVER("cuMemAlloc_v2", (uint64_t *, size_t), &address, 3 * sizeof original);
    DRIVER("cuMemHostAlloc", (void **, size_t, unsigned), &pinned, 3 * sizeof original, 0);
    memcpy(pinned, original, sizeof original);
    DRIVER("cuMemcpyHtoDAsync_v2", (uint64_t, const void *, size_t, void *), address, pinned, sizeof original, stream);
    htscope_buffer buffers[3];
    for (int image = 0; image < 3; ++image) {
        buffers[image] = on_host((void *)(address + image * sizeof original), sizeof original);
        buffers[image].memory = HTSCOPE_MEMORY_CUDA, buffers[image].stream = stream;
    }
    htscope_file *other;
    OK(htscope_encode(encoder, &FORMAT, buffers, NULL, &other));
    REQUIRE(is_same_file(other));
    OK(htscope_decode(decoder, &request, buffers + 1));
    OK(htscope_decode_batch(decoder, &request, buffers + 2, 1, NULL));
    DRIVER("cuMemcpyDtoHAsync_v2", (void *, uint64_t, size_t, void *), pinned, address, 3 * sizeof original, stream);
    DRIVER("cuStreamSynchronize", (void *), stream);
    for (int image = 1; image < 3; ++image) REQUIRE(memcmp((Image *)pinned + image, original, sizeof original) == 0);
    buffers[0] = on_host(pinned, sizeof original);
    REFUSED("on the host and on a GPU", htscope_decode_batch(decoder, (htscope_request[]){request, request}, buffers, 2, NULL));
    DRIVER("cuMemFree_v2", (uint64_t), address);
    DRIVER("cuMemFreeHost", (void *), pinned);
    DRIVER("cuStreamDestroy_v2", (void *), stream);
}

int main(int count, char **arguments) {
    const int has_gpu = count > 1 && strcmp(arguments[1], "cuda") == 0;
    start(has_gpu ? "cuda" : "cpu");
    parts_of_an_image();
    subsampled_chroma();
    one_image_of_a_batch_fails_alone();
    null_arguments();
    wrong_arguments();
    threads_that_share_a_handle_are_told();
    if (has_gpu) device_memory();
    OK(htscope_flush_profile());
    htscope_decoder_free(decoder), htscope_encoder_free(encoder), htscope_options_free(options), htscope_file_free(file);
    printf("htscope %s passed\n", htscope_version());
    return 0;
}
