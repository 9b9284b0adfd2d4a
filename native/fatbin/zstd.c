/* One Zstandard frame without a dictionary: section 3 of RFC 8878. */
#include <stdlib.h>

#include "decompress.h"
#include "entropy.h"

#define FRAME_MAGIC 0xfd2fb528u
#define LARGEST_BLOCK (128 << 10)
#define MOST_CODES 53

/* Blocks, literals and tables all number their forms in this way. */
enum { PLAIN, REPEATED_BYTE, COMPRESSED, AS_BEFORE };
enum { LITERAL_LENGTH, OFFSET, MATCH_LENGTH, FIELDS };

/* clang-format off */
static const struct field {
    unsigned codes, most_bits, default_codes, default_accuracy, least;
    int16_t default_counts[MOST_CODES];
    uint8_t extra_bits[MOST_CODES];
} fields[FIELDS] = {
    [LITERAL_LENGTH] = {36, 9, 36, 6, 0,
        {4, 3, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 2, 1, 1, 1, 2, 2, 2, 2, 2, 2, 2, 2, 2, 3, 2, 1, 1, 1,
         1, 1, -1, -1, -1, -1},
        {[16] = 1, 1, 1, 1, 2, 2, 3, 3, 4, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16}},
    [OFFSET] = {32, 8, 29, 5, 1,
        {1, 1, 1, 1, 1, 1, 2, 2, 2, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, -1, -1, -1, -1,
         -1},
        {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24,
         25, 26, 27, 28, 29, 30, 31}},
    [MATCH_LENGTH] = {53, 9, 53, 6, 3,
        {1, 4, 3, 2, 2, 2, 2, 2, 2, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1,
         1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, -1, -1, -1, -1, -1, -1, -1},
        {[32] = 1, 1, 1, 1, 2, 2, 3, 3, 4, 4, 5, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16}},
};
/* clang-format on */

/* What one block hands on to the next. */
struct decoder {
    struct huffman_table huffman;
    struct fse_table tables[FIELDS];
    uint64_t baselines[FIELDS][MOST_CODES], offsets[3];
    char literals[LARGEST_BLOCK];
};

static bool decode_four_streams(struct decoder *decoder, struct span bytes, size_t count) {
    struct span lengths, stream;
    size_t each = (count + 3) / 4;
    if (!take(&bytes, 6, &lengths) || 3 * each > count)
        return false;
    for (unsigned i = 0; i < 4; i++)
        if (!take(&bytes, i < 3 ? bits_at(lengths, 16 * i, 16) : bytes.length, &stream) ||
            !huffman_decode(&decoder->huffman, stream, decoder->literals + i * each,
                            i < 3 ? each : count - 3 * each))
            return false;
    return true;
}

static bool take_literals(struct decoder *decoder, struct span *block, struct span *literals) {
    unsigned form = bits_at(*block, 0, 2), format = bits_at(*block, 2, 2);
    bool is_coded = form >= COMPRESSED;
    unsigned bits =
        is_coded ? (unsigned[]){10, 10, 14, 18}[format] : (unsigned[]){5, 12, 5, 20}[format];
    unsigned first = bits == 5 ? 3 : 4;
    size_t count = bits_at(*block, first, bits), coded = bits_at(*block, first + bits, bits);
    struct span bytes;
    if (count > LARGEST_BLOCK || !take(block, (first + (bits << is_coded)) / 8, &bytes))
        return false;
    if (form == PLAIN)
        return take(block, count, literals);
    *literals = (struct span){decoder->literals, count};
    if (form == REPEATED_BYTE)
        return take(block, 1, &bytes) && memset(decoder->literals, *bytes.at, count);
    if (!take(block, coded, &bytes) ||
        (form == COMPRESSED && !huffman_take_table(&decoder->huffman, &bytes)))
        return false;
    return format ? decode_four_streams(decoder, bytes, count)
                  : huffman_decode(&decoder->huffman, bytes, decoder->literals, count);
}

static bool take_table(struct fse_table *table, const struct field *field, uint64_t form,
                       struct span *block) {
    uint64_t code;
    if (form == PLAIN)
        fse_build(table, field->default_counts, field->default_codes, field->default_accuracy);
    if (form == REPEATED_BYTE) {
        if (!take_number(block, 1, &code) || code >= field->codes)
            return false;
        *table = (struct fse_table){true, 0, {{.symbol = (uint8_t)code}}};
    }
    return form == COMPRESSED ? fse_take_table(table, block, field->codes, field->most_bits)
                              : table->is_built;
}

static bool take_sequence_count(struct span *block, uint64_t *count) {
    uint64_t first;
    if (!take_number(block, 1, &first) || !take_number(block,
                                                       first < 128   ? 0
                                                       : first < 255 ? 1
                                                                     : 2,
                                                       count))
        return false;
    *count += first < 128 ? first : first < 255 ? (first - 128) << 8 : 0x7f00;
    return true;
}

/* The values 1 to 3 name recent offsets. */
static uint64_t resolve_offset(uint64_t *recent, uint64_t value, bool has_literals) {
    uint64_t rank = value > 3 ? 2 : value - has_literals;
    uint64_t offset = value > 3 ? value - 3 : rank == 3 ? recent[0] - 1 : recent[rank];
    for (rank = smaller(rank, 2); rank; rank--)
        recent[rank] = recent[rank - 1];
    return recent[0] = offset;
}

static bool run_sequences(struct decoder *decoder, struct span block, uint64_t count,
                          struct span *literals, struct output *output) {
    /* A sequence's values come in one order, and its next states in another. */
    static const int values_order[] = {OFFSET, MATCH_LENGTH, LITERAL_LENGTH};
    static const int states_order[] = {LITERAL_LENGTH, MATCH_LENGTH, OFFSET};
    struct fse_state states[FIELDS];
    struct bitstream stream;
    uint64_t forms, values[FIELDS];
    if (!take_number(&block, 1, &forms))
        return false;
    for (int f = 0; f < FIELDS; f++)
        if (!take_table(&decoder->tables[f], &fields[f], forms >> (6 - 2 * f) & 3, &block))
            return false;
    if (!open_bitstream(&stream, block))
        return false;
    for (int f = 0; f < FIELDS; f++)
        states[f] = fse_first(&decoder->tables[f], &stream);
    while (count--) {
        for (int i = 0; i < FIELDS; i++) {
            int f = values_order[i], code = states[f].symbol;
            values[f] =
                decoder->baselines[f][code] + take_bits(&stream, fields[f].extra_bits[code]);
        }
        for (int i = 0; count && i < FIELDS; i++) {
            int f = states_order[i];
            states[f] = fse_next(&decoder->tables[f], states[f], &stream);
        }
        uint64_t offset = resolve_offset(decoder->offsets, values[OFFSET], values[LITERAL_LENGTH]);
        if (!put_literals(output, literals, values[LITERAL_LENGTH]) ||
            !put_match(output, offset, values[MATCH_LENGTH]))
            return false;
    }
    return stream.left == 0;
}

static bool take_block(struct decoder *decoder, struct span *frame, uint64_t form, uint64_t bytes,
                       struct output *output) {
    struct span block, literals;
    uint64_t sequences;
    if (form == PLAIN)
        return put_literals(output, frame, bytes);
    if (form == REPEATED_BYTE)
        return bytes && put_literals(output, frame, 1) && put_match(output, 1, bytes - 1);
    return form == COMPRESSED && take(frame, bytes, &block) &&
           take_literals(decoder, &block, &literals) && take_sequence_count(&block, &sequences) &&
           (!sequences || run_sequences(decoder, block, sequences, &literals, output)) &&
           put_literals(output, &literals, literals.length);
}

/* The caller knows the size, and keeps all output, so the header's figures are not needed. */
static bool skip_header(struct span *frame) {
    uint64_t magic, flags;
    struct span rest;
    if (!take_number(frame, 4, &magic) || magic != FRAME_MAGIC || !take_number(frame, 1, &flags))
        return false;
    bool has_window = !(flags & 0x20), has_dictionary = flags & 3;
    size_t size_bytes = flags >> 6 ? 1u << (flags >> 6) : !has_window;
    return !has_dictionary && take(frame, has_window + size_bytes, &rest);
}

static struct decoder *new_decoder(void) {
    struct decoder *decoder = calloc(1, sizeof *decoder);
    if (!decoder)
        return NULL;
    memcpy(decoder->offsets, (uint64_t[]){1, 4, 8}, sizeof decoder->offsets);
    for (int f = 0; f < FIELDS; f++)
        for (uint64_t code = 0, value = fields[f].least; code < fields[f].codes; code++) {
            decoder->baselines[f][code] = value;
            value += UINT64_C(1) << fields[f].extra_bits[code];
        }
    return decoder;
}

bool zstd_decompress(struct span frame, struct output *output) {
    struct decoder *decoder = new_decoder();
    bool is_sound = decoder && skip_header(&frame);
    for (uint64_t head = 0; is_sound && !(head & 1);)
        is_sound = take_number(&frame, 3, &head) &&
                   take_block(decoder, &frame, head >> 1 & 3, head >> 3, output);
    free(decoder);
    return is_sound;
}
