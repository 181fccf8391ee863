// htscope: HTJ2K (JPEG 2000 Part 15) on the GPU and the CPU, with a profiler in every stage.
//
// Structs. Set `struct_size` to the struct's size and all else that you do not need to 0. Later
// versions add fields at the end, and go on taking the shorter structs.
//
// Errors. A null or wrong argument gives a status. A pointer that is not null has to be valid.
//
// Threads. Any thread may call any function. One handle serves one call at a time: a second call
// meanwhile gets HTSCOPE_STATUS_INVALID_ARGUMENT. No call may be using a handle that is freed, or
// options that are set. After a fork, the child has to make its own decoders and encoders.
//
// scripts/make-header generates this file from bindings/c/src. docs/c.md is the manual.

#ifndef HTSCOPE_H
#define HTSCOPE_H

#include <stddef.h>
#include <stdint.h>

// Later versions may add values.
typedef enum htscope_status {
  HTSCOPE_STATUS_OK = 0,
  // An argument or option is null, wrong or impossible.
  HTSCOPE_STATUS_INVALID_ARGUMENT = 1,
  // The input is not JPEG 2000.
  HTSCOPE_STATUS_UNKNOWN_FORMAT = 2,
  // The input ends before its data does.
  HTSCOPE_STATUS_TRUNCATED = 3,
  // The input breaks the rules of its format.
  HTSCOPE_STATUS_CORRUPT = 4,
  // The input is valid, but htscope or the chosen backend lacks a feature for it.
  HTSCOPE_STATUS_UNSUPPORTED = 5,
  // The work would pass the option "max_memory", or another limit.
  HTSCOPE_STATUS_LIMIT = 6,
  // The system or the GPU has too little memory. The same call may succeed later.
  HTSCOPE_STATUS_OUT_OF_MEMORY = 7,
  // There is no usable driver or GPU.
  HTSCOPE_STATUS_GPU_UNAVAILABLE = 8,
  // The GPU or its driver failed.
  HTSCOPE_STATUS_GPU = 9,
  // A fault in htscope itself. A handle that the call used can only be freed.
  HTSCOPE_STATUS_INTERNAL = 10,
} htscope_status;

// How a sample lies in memory, in the machine's byte order.
typedef enum htscope_sample_type {
  HTSCOPE_SAMPLE_TYPE_U8 = 1,
  HTSCOPE_SAMPLE_TYPE_I8 = 2,
  HTSCOPE_SAMPLE_TYPE_U16 = 3,
  HTSCOPE_SAMPLE_TYPE_I16 = 4,
  HTSCOPE_SAMPLE_TYPE_U32 = 5,
  HTSCOPE_SAMPLE_TYPE_I32 = 6,
  HTSCOPE_SAMPLE_TYPE_F16 = 7,
  HTSCOPE_SAMPLE_TYPE_F32 = 8,
} htscope_sample_type;

// The order of the samples in a buffer.
typedef enum htscope_layout {
  // One whole component after another.
  HTSCOPE_LAYOUT_PLANAR = 0,
  // All components of a pixel together.
  HTSCOPE_LAYOUT_INTERLEAVED = 1,
} htscope_layout;

// Where a buffer lies.
typedef enum htscope_memory {
  HTSCOPE_MEMORY_HOST = 0,
  // In the primary context of the codec's GPU, as from cudaMalloc.
  HTSCOPE_MEMORY_CUDA = 1,
} htscope_memory;

// Decodes HTJ2K and JPEG 2000. It keeps its threads and memory between calls.
typedef struct htscope_decoder htscope_decoder;

// Encodes HTJ2K, without loss by default. It keeps its threads and memory between calls.
typedef struct htscope_encoder htscope_encoder;

// An encoded file in host memory. It may outlive its encoder.
typedef struct htscope_file htscope_file;

// The settings of a decoder or an encoder.
typedef struct htscope_options htscope_options;

// A file, and the part of it to decode.
typedef struct htscope_request {
  size_t struct_size;
  // A JPH, JP2 or DICOM file, or a bare codestream.
  const uint8_t *data;
  size_t length;
  // Names the image in the profile. It may be null.
  const char *label;
  // X, Y, width and height, in full-resolution pixels. All 0 for the whole image.
  uint32_t region[4];
  // Halves the width and height this many times.
  uint32_t reduce;
  // At most this many quality layers. 0 for all.
  uint32_t layers;
  // A frame of a DICOM file, counted from 0.
  uint32_t frame;
} htscope_request;

// The shape of an image in memory.
typedef struct htscope_format {
  size_t struct_size;
  // The size of a buffer without gaps. An encoder ignores it.
  uint64_t bytes;
  uint32_t width;
  uint32_t height;
  uint32_t components;
  // An htscope_layout.
  uint32_t layout;
  // An htscope_sample_type. From a decoder it is 0 if this struct cannot say all: then ask for
  // each component with htscope_decoder_component.
  uint32_t sample_type;
  // The bits in use. To an encoder, 0 says all that the type has.
  uint32_t bit_depth;
  // Pixels per sample of the second and third components, across and down: 2 and 2 for 4:2:0. To
  // an encoder, 0 says 1.
  uint32_t chroma_subsampling[2];
} htscope_format;

// The caller's memory for one image. A call is done with it when it returns, unless its error says
// that the GPU did not answer.
typedef struct htscope_buffer {
  size_t struct_size;
  // The first sample, aligned for its type. An encoder only reads it.
  void *data;
  size_t length;
  // The bytes from the start of one row to that of the next, in every plane. 0 for no gaps.
  size_t row_pitch;
  // The same for the components of a planar image. 0 for the row pitch times the height.
  size_t plane_pitch;
  // For CUDA memory: the cudaStream_t whose work so far the call has to follow, or null for the
  // default stream.
  void *stream;
  // An htscope_memory.
  uint32_t memory;
} htscope_buffer;

// A file's structure, from its main header.
typedef struct htscope_info {
  size_t struct_size;
  uint32_t width;
  uint32_t height;
  uint32_t components;
  // Of the deepest component.
  uint32_t bit_depth;
  // 1, unless the file is DICOM.
  uint32_t frames;
  // Wavelet levels: the most that a request can reduce by.
  uint32_t levels;
  // Quality layers.
  uint32_t layers;
  uint32_t tile_width;
  uint32_t tile_height;
  // 1 if all code-blocks are HT, and 0 if any may be of Part 1.
  uint32_t is_ht;
  // 1 for the 5/3 wavelet, which allows lossless coding, and 0 for the 9/7.
  uint32_t is_reversible;
  uint32_t is_float;
} htscope_info;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// The library's version, as in "0.1.0".
const char *htscope_version(void);

// Prints the summaries of J2K_PROFILE_STAGES=summary and starts them afresh, and brings the file of
// HTSCOPE_METRICS up to date. A normal exit does the same.
enum htscope_status htscope_flush_profile(void);

// `options` may be null.
enum htscope_status htscope_decoder_new(const struct htscope_options *options,
                                        struct htscope_decoder **decoder);

// Null is allowed.
void htscope_decoder_free(struct htscope_decoder *decoder);

// Says what decoding a request would give, so that a buffer can be made for it.
enum htscope_status htscope_decoder_format(struct htscope_decoder *decoder,
                                           const struct htscope_request *request,
                                           struct htscope_format *format);

// The same for one component, as if it were an image. Planar components follow each other.
enum htscope_status htscope_decoder_component(struct htscope_decoder *decoder,
                                              const struct htscope_request *request,
                                              uint32_t component,
                                              struct htscope_format *format);

// Decodes one image into a buffer, which holds anything after a failure.
enum htscope_status htscope_decode(struct htscope_decoder *decoder,
                                   const struct htscope_request *request,
                                   const struct htscope_buffer *buffer);

// Decodes `count` images together, which is far faster for small ones. The buffers are all on the host
// or all on the GPU. One image's failure does not stop the others: the first is returned, and
// `statuses`, unless it is null, gets each image's.
enum htscope_status htscope_decode_batch(struct htscope_decoder *decoder,
                                         const struct htscope_request *requests,
                                         const struct htscope_buffer *buffers,
                                         size_t count,
                                         enum htscope_status *statuses);

// The error of an image of the last decode, or else its warnings, a line each. Null if it has neither.
// The text is valid until the next decode.
const char *htscope_decoder_message(struct htscope_decoder *decoder,
                                    size_t image);

// Where the last decode's time went, as JSON, valid until the next decode. Null unless the option
// "profile" or a switch such as J2K_PROFILE_STAGES is on.
const char *htscope_decoder_report(struct htscope_decoder *decoder);

// `options` may be null.
enum htscope_status htscope_encoder_new(const struct htscope_options *options,
                                        struct htscope_encoder **encoder);

// Null is allowed.
void htscope_encoder_free(struct htscope_encoder *encoder);

// Encodes one image. With two or four components, the last is opacity. `label` names it in the
// profile, and may be null. After a failure `*file` is null.
enum htscope_status htscope_encode(struct htscope_encoder *encoder,
                                   const struct htscope_format *format,
                                   const struct htscope_buffer *buffer,
                                   const char *label,
                                   struct htscope_file **file);

// Encodes `count` images together, which is far faster for small ones. `labels` may be null. One image's
// failure does not stop the others: its file is null, the first is returned, and `statuses`, unless it is
// null, gets each image's.
enum htscope_status htscope_encode_batch(struct htscope_encoder *encoder,
                                         const struct htscope_format *formats,
                                         const struct htscope_buffer *buffers,
                                         const char *const *labels,
                                         size_t count,
                                         struct htscope_file **files,
                                         enum htscope_status *statuses);

// As htscope_decoder_message.
const char *htscope_encoder_message(struct htscope_encoder *encoder, size_t image);

// As htscope_decoder_report.
const char *htscope_encoder_report(struct htscope_encoder *encoder);

// The file's bytes, valid until it is freed. Null for a null file.
const uint8_t *htscope_file_data(const struct htscope_file *file);

// 0 for a null file.
size_t htscope_file_length(const struct htscope_file *file);

// Null is allowed.
void htscope_file_free(struct htscope_file *file);

// Reads the main header of a JPH, JP2 or DICOM file or a bare codestream.
enum htscope_status htscope_inspect(const uint8_t *data, size_t length, struct htscope_info *info);

// Makes options that are all at their defaults.
enum htscope_status htscope_options_new(struct htscope_options **options);

// Sets an option, replacing its earlier value. A switch is "0" or "1", and a size is like "64x64".
//
// For both codecs: backend (auto, cpu, cuda), device, threads, max_memory (bytes), profile, unfused.
// For a decoder: layout (planar, interleaved), picture.
// For an encoder: one of qstep, quality and bpp; container (codestream, jph), levels, block, tile,
// order, tlm, plt, colour_transform.
enum htscope_status htscope_options_set(struct htscope_options *options,
                                        const char *name,
                                        const char *value);

// Null is allowed. Codecs that were made with the options do not need them.
void htscope_options_free(struct htscope_options *options);

// The cause and remedy of this thread's last failed call, in UTF-8, or "". It is valid until the
// thread's next failed call.
const char *htscope_last_error(void);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* HTSCOPE_H */
