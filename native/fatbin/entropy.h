/* Zstandard's two entropy codes, FSE and Huffman: section 4 of RFC 8878. */
#pragma once

#include "span.h"

#define FSE_MOST_BITS 9
#define HUFFMAN_MOST_BITS 11

/* It is read from its end. `left` turns negative if more is read than it has. */
struct bitstream {
    struct span bytes;
    int64_t left;
};

struct fse_table {
    bool is_built;
    unsigned accuracy;
    struct fse_state {
        uint8_t symbol, bits;
        uint16_t baseline;
    } states[1 << FSE_MOST_BITS];
};

struct huffman_table {
    unsigned bits; /* 0 until it is built */
    struct huffman_code {
        uint8_t symbol, bits;
    } codes[1 << HUFFMAN_MOST_BITS];
};

/* Up to 32 bits. Beyond the end they are zero. */
static inline uint32_t bits_at(struct span bytes, uint64_t offset, unsigned count) {
    uint64_t word = 0, first = offset / 8;
    if (first + sizeof word <= bytes.length)
        memcpy(&word, bytes.at + first, sizeof word);
    else if (first < bytes.length)
        memcpy(&word, bytes.at + first, bytes.length - first);
    return (uint32_t)(word >> offset % 8 & ((UINT64_C(1) << count) - 1));
}

static inline uint32_t peek_bits(const struct bitstream *stream, unsigned count) {
    int64_t from = stream->left - count;
    if (from >= 0)
        return bits_at(stream->bytes, (uint64_t)from, count);
    return stream->left > 0 ? bits_at(stream->bytes, 0, (unsigned)stream->left) << -from : 0;
}

static inline uint32_t take_bits(struct bitstream *stream, unsigned count) {
    uint32_t value = peek_bits(stream, count);
    stream->left -= count;
    return value;
}

static inline struct fse_state fse_first(const struct fse_table *table, struct bitstream *stream) {
    return table->states[take_bits(stream, table->accuracy)];
}

static inline struct fse_state fse_next(const struct fse_table *table, struct fse_state state,
                                        struct bitstream *stream) {
    return table->states[state.baseline + take_bits(stream, state.bits)];
}

bool open_bitstream(struct bitstream *stream, struct span bytes);

/* The counts add up to two to the power of `accuracy`, where -1 stands for less than one. */
void fse_build(struct fse_table *table, const int16_t *counts, unsigned symbols, unsigned accuracy);
bool fse_take_table(struct fse_table *table, struct span *from, unsigned symbols,
                    unsigned most_bits);

bool huffman_take_table(struct huffman_table *table, struct span *from);
bool huffman_decode(const struct huffman_table *table, struct span bytes, char *to, size_t count);
