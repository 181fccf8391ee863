// Encodes a batch of float images, decodes it again, and compares.
//
//   c++ -std=c++17 round_trip.cpp $(pkg-config --cflags --libs htscope) -o round_trip
//   J2K_PROFILE_STAGES=1 ./round_trip
#include <htscope.h>

#include <cmath>
#include <iostream>
#include <memory>
#include <stdexcept>
#include <vector>

constexpr size_t IMAGES = 8, SIDE = 128, SAMPLES = SIDE * SIDE;

template <typename Handle> using Owned = std::unique_ptr<Handle, void (*)(Handle *)>;

void check(htscope_status status) {
    if (status != HTSCOPE_STATUS_OK) throw std::runtime_error(htscope_last_error());
}

template <typename Struct> Struct blank() {
    Struct made{};
    made.struct_size = sizeof made;
    return made;
}

std::vector<htscope_buffer> buffers_in(std::vector<float> &stack) {
    std::vector buffers(IMAGES, blank<htscope_buffer>());
    for (size_t image = 0; image < IMAGES; ++image) {
        buffers[image].data = &stack[image * SAMPLES];
        buffers[image].length = SAMPLES * sizeof(float);
    }
    return buffers;
}

int main() try {
    std::vector<float> original(IMAGES * SAMPLES), decoded(original.size());
    for (size_t place = 0; place < original.size(); ++place) original[place] = std::sin(place / 100.0f);
    auto format = blank<htscope_format>();
    format.width = format.height = SIDE;
    format.components = 1;
    format.sample_type = HTSCOPE_SAMPLE_TYPE_F32;

    htscope_encoder *encoder;
    check(htscope_encoder_new(nullptr, &encoder));
    const Owned<htscope_encoder> encoder_owner(encoder, htscope_encoder_free);
    htscope_file *files[IMAGES];
    const htscope_status status =
        htscope_encode_batch(encoder, std::vector(IMAGES, format).data(), buffers_in(original).data(), nullptr, IMAGES, files, nullptr);
    std::vector<Owned<htscope_file>> file_owners;
    for (htscope_file *file : files) file_owners.emplace_back(file, htscope_file_free);
    check(status);

    std::vector requests(IMAGES, blank<htscope_request>());
    for (size_t image = 0; image < IMAGES; ++image) {
        requests[image].data = htscope_file_data(files[image]);
        requests[image].length = htscope_file_length(files[image]);
    }
    htscope_decoder *decoder;
    check(htscope_decoder_new(nullptr, &decoder));
    const Owned<htscope_decoder> decoder_owner(decoder, htscope_decoder_free);
    check(htscope_decode_batch(decoder, requests.data(), buffers_in(decoded).data(), IMAGES, nullptr));

    std::cout << (decoded == original ? "every sample came back" : "samples differ") << '\n';
    return decoded != original;
} catch (const std::exception &error) {
    std::cerr << error.what() << '\n';
    return 1;
}
