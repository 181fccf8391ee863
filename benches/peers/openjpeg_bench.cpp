// Times OpenJPEG's decoder on one thread, memory to memory, on a folder of codestreams. See README.md.
//
// Usage: openjpeg_bench FOLDER IMAGES_PER_RUN
// Its output stays in OpenJPEG's own 32-bit planes, so it is spared the narrowing that users need.
#include <openjpeg.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <iterator>
#include <string>
#include <string_view>
#include <vector>

static OPJ_SIZE_T take(void *out, OPJ_SIZE_T wanted, void *source) {
    auto &rest = *static_cast<std::string_view *>(source);
    const size_t length = rest.copy(static_cast<char *>(out), wanted);
    rest.remove_prefix(length);
    return length > 0 ? length : OPJ_SIZE_T(-1);
}

static bool decode(std::string_view file) {
    opj_stream_t *stream = opj_stream_create(std::min<size_t>(file.size(), 1 << 16), OPJ_TRUE);
    opj_stream_set_read_function(stream, take);
    opj_stream_set_user_data(stream, &file, nullptr);
    opj_stream_set_user_data_length(stream, file.size());
    opj_dparameters_t parameters;
    opj_set_default_decoder_parameters(&parameters);
    opj_codec_t *codec = opj_create_decompress(OPJ_CODEC_J2K);
    opj_image_t *image = nullptr;
    const bool is_decoded = opj_setup_decoder(codec, &parameters) && opj_codec_set_threads(codec, 0) &&
                            opj_read_header(stream, codec, &image) && opj_decode(codec, stream, image);
    opj_image_destroy(image);
    opj_destroy_codec(codec);
    opj_stream_destroy(stream);
    return is_decoded;
}

int main(int argc, char **argv) {
    if (argc < 3) return std::fprintf(stderr, "usage: %s FOLDER IMAGES_PER_RUN\n", argv[0]), 2;
    const std::filesystem::path folder = argv[1];
    const int images = std::atoi(argv[2]);

    std::vector<std::string> files;
    for (const auto &entry : std::filesystem::directory_iterator(folder)) {
        std::ifstream file(entry.path(), std::ios::binary);
        files.emplace_back(std::istreambuf_iterator<char>(file), std::istreambuf_iterator<char>());
    }

    // The median of five runs, after one to warm up.
    std::vector<double> runs;
    for (int run = 0; run < 6; ++run) {
        const auto start = std::chrono::steady_clock::now();
        for (int i = 0; i < images; ++i) {
            if (!decode(files[i % files.size()])) return std::fputs("OpenJPEG refuses a file\n", stderr), 1;
        }
        const std::chrono::duration<double, std::micro> took = std::chrono::steady_clock::now() - start;
        if (run > 0) runs.push_back(took.count() / images);
    }
    std::sort(runs.begin(), runs.end());
    std::printf("workload=%s threads=1 decode_us=%.1f\n", folder.filename().c_str(), runs[runs.size() / 2]);
}
