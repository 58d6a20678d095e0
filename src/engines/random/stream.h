// The words that a job draws: from a Mersenne Twister, or else from the caller's own function.
#pragma once

#include "base/util.h"
#include "fatwood/random.h"

// A draw may write so many words past those that it was asked for.
enum { FW_SPARE_WORDS = FW_ALIGNMENT / sizeof(uint32_t) };

// What a plan keeps of a generator. `lender.borrow` is NULL unless it is a twister.
typedef struct {
    fw_generator generator;
    fw_twister_lender lender;
} fw_source;

fw_source fw_source_of(fw_generator generator);

// A twister as kernels keep it: vectors may run past the last word.
typedef struct {
    _Alignas(FW_ALIGNMENT) uint32_t words[FW_TWISTER_WORDS + FW_SPARE_WORDS];
    int64_t next, left;
    bool has_normal;
    double normal;
} fw_stream_state;

// Advances it by `count` words, and stores them unless `words` is NULL.
typedef void fw_twister_kernel(fw_stream_state *state, uint32_t *words, int64_t count);

typedef struct {
    fw_twister_kernel *draw;
} fw_twister_kernels;

// A source in use. It is too large for the stack.
typedef struct {
    fw_stream_state state;
    fw_twister lent;
    const fw_source *source;
    fw_twister_kernel *draw;
} fw_word_stream;

// The generator is this stream's alone until it is closed, on the same thread.
void fw_open_words(fw_word_stream *stream, const fw_source *source, fw_tier tier);
void fw_close_words(fw_word_stream *stream);

// Goes on from the state that an open twister once had. Such a stream is not closed.
void fw_resume_words(fw_word_stream *stream, const fw_source *source, fw_tier tier,
                     const fw_stream_state *state);

// Only a twister can skip, which it does if `words` is NULL.
void fw_draw_words(fw_word_stream *stream, uint32_t *words, int64_t count);
