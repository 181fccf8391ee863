// Decodes a file, and prints where the time went.
//
//   cc decode.c $(pkg-config --cflags --libs htscope) -o decode
//   J2K_PROFILE_STAGES=1 ./decode FILE
#include <htscope.h>
#include <stdio.h>
#include <stdlib.h>

static void check(htscope_status status) {
    if (status == HTSCOPE_STATUS_OK) return;
    fprintf(stderr, "%s\n", htscope_last_error());
    exit(1);
}

static uint8_t *read_file(const char *path, size_t *length) {
    FILE *file = fopen(path, "rb");
    const long end = file && fseek(file, 0, SEEK_END) == 0 ? ftell(file) : -1;
    uint8_t *bytes = end > 0 && fseek(file, 0, SEEK_SET) == 0 ? malloc(end) : NULL;
    if (!bytes || fread(bytes, end, 1, file) != 1) {
        fprintf(stderr, "cannot read %s\n", path);
        exit(1);
    }
    fclose(file);
    *length = end;
    return bytes;
}

int main(int count, char **arguments) {
    if (count != 2) {
        fprintf(stderr, "usage: decode FILE\n");
        return 2;
    }
    htscope_request request = {.struct_size = sizeof request, .label = arguments[1]};
    uint8_t *file = read_file(arguments[1], &request.length);
    request.data = file;

    htscope_decoder *decoder;
    check(htscope_decoder_new(NULL, &decoder));
    htscope_format format = {.struct_size = sizeof format};
    check(htscope_decoder_format(decoder, &request, &format));
    const htscope_buffer pixels = {.struct_size = sizeof pixels, .data = malloc(format.bytes), .length = format.bytes};
    check(htscope_decode(decoder, &request, &pixels));
    printf("%ux%u, %u components of %u bits\n", format.width, format.height, format.components, format.bit_depth);

    const char *warnings = htscope_decoder_message(decoder, 0), *report = htscope_decoder_report(decoder);
    if (warnings) fprintf(stderr, "%s\n", warnings);
    if (report) puts(report);
    htscope_decoder_free(decoder);
    free(pixels.data);
    free(file);
    return 0;
}
