#include "engines/random/stream.h"

#include "base/tier.h"

FW_TIER_TABLE(fw_twister_kernels, fw_twister_kernel_table);

void fw_twister_seed(fw_twister *twister, uint64_t seed) {
    if (!twister)
        return;
    memset(twister, 0, sizeof *twister);
    uint32_t word = twister->words[0] = (uint32_t)seed;
    for (uint32_t i = 1; i < FW_TWISTER_WORDS; i++)
        word = twister->words[i] = 1812433253U * (word ^ word >> 30) + i;
}

// The counts are the caller's, and must not lead out of the words.
static void unpack(fw_stream_state *state, const fw_twister *twister) {
    memcpy(state->words, twister->words, sizeof twister->words);
    state->next = fw_min(twister->next, FW_TWISTER_WORDS);
    state->left = fw_min(twister->left, FW_TWISTER_WORDS - state->next);
    state->has_normal = twister->has_normal;
    state->normal = twister->normal;
}

static void pack(fw_twister *twister, const fw_stream_state *state) {
    memcpy(twister->words, state->words, sizeof twister->words);
    twister->next = (uint32_t)state->next;
    twister->left = (uint32_t)state->left;
    twister->has_normal = state->has_normal;
    twister->normal = state->normal;
}

// These two serve a program that calls `draw` itself. Operators only recognise them. The portable
// kernel writes no spare words.
static void draw_own(void *twister, uint32_t *words, size_t count) {
    fw_stream_state state;
    unpack(&state, twister);
    fw_twister_kernel_table[FW_TIER_PORTABLE]->draw(&state, words, (int64_t)count);
    pack(twister, &state);
}

static void draw_lent(void *context, uint32_t *words, size_t count) {
    const fw_twister_lender *lender = context;
    fw_twister twister;
    lender->borrow(lender->owner, &twister);
    draw_own(&twister, words, count);
    lender->give_back(lender->owner, &twister);
}

// A generator without a function is refused.
fw_generator fw_twister_generator(fw_twister *twister) {
    return (fw_generator){twister ? draw_own : NULL, twister};
}

fw_generator fw_lent_generator(fw_twister_lender *lender) {
    return (fw_generator){lender && lender->borrow && lender->give_back ? draw_lent : NULL, lender};
}

static void borrow_own(void *owner, fw_twister *twister) { *twister = *(fw_twister *)owner; }
static void give_back_own(void *owner, const fw_twister *twister) {
    *(fw_twister *)owner = *twister;
}

fw_source fw_source_of(fw_generator generator) {
    if (generator.draw == draw_lent)
        return (fw_source){.lender = *(const fw_twister_lender *)generator.context};
    if (generator.draw == draw_own)
        return (fw_source){.lender = {borrow_own, give_back_own, NULL, generator.context}};
    return (fw_source){.generator = generator};
}

static void attach(fw_word_stream *stream, const fw_source *source, fw_tier tier) {
    stream->source = source;
    stream->draw = fw_twister_kernel_table[tier]->draw;
}

void fw_open_words(fw_word_stream *stream, const fw_source *source, fw_tier tier) {
    attach(stream, source, tier);
    stream->state.has_normal = false;
    if (!source->lender.borrow)
        return;
    source->lender.borrow(source->lender.owner, &stream->lent);
    unpack(&stream->state, &stream->lent);
}

void fw_close_words(fw_word_stream *stream) {
    const fw_twister_lender *lender = &stream->source->lender;
    if (!lender->borrow)
        return;
    pack(&stream->lent, &stream->state);
    lender->give_back(lender->owner, &stream->lent);
}

void fw_resume_words(fw_word_stream *stream, const fw_source *source, fw_tier tier,
                     const fw_stream_state *state) {
    attach(stream, source, tier);
    stream->state = *state;
}

void fw_draw_words(fw_word_stream *stream, uint32_t *words, int64_t count) {
    const fw_generator *generator = &stream->source->generator;
    if (!generator->draw)
        stream->draw(&stream->state, words, count);
    else if (count > 0)
        generator->draw(generator->context, words, (size_t)count);
}
