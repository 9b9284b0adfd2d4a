#include "entropy.h"

#define SYMBOLS 256
#define LEAST_ACCURACY 5
#define WEIGHTS_ACCURACY 6

static unsigned top_bit(uint32_t value) {
    return 31 - (unsigned)__builtin_clz(value);
}

bool open_bitstream(struct bitstream *stream, struct span bytes) {
    uint8_t last = bytes.length ? (uint8_t)bytes.at[bytes.length - 1] : 0;
    if (last)
        *stream = (struct bitstream){bytes, (int64_t)(8 * (bytes.length - 1) + top_bit(last))};
    return last != 0;
}

void fse_build(struct fse_table *table, const int16_t *counts, unsigned symbols,
               unsigned accuracy) {
    unsigned size = 1u << accuracy, common = size, at = 0, next[SYMBOLS];
    for (unsigned symbol = 0; symbol < symbols; symbol++) {
        next[symbol] = counts[symbol] < 0 ? 1 : (unsigned)counts[symbol];
        if (counts[symbol] < 0)
            table->states[--common].symbol = (uint8_t)symbol;
    }
    for (unsigned symbol = 0; symbol < symbols; symbol++)
        for (int placed = 0; placed < counts[symbol]; placed++) {
            table->states[at].symbol = (uint8_t)symbol;
            do
                at = (at + size / 2 + size / 8 + 3) % size;
            while (at >= common);
        }
    for (struct fse_state *state = table->states; state < table->states + size; state++) {
        unsigned rank = next[state->symbol]++;
        state->bits = (uint8_t)(accuracy - top_bit(rank));
        state->baseline = (uint16_t)((rank << state->bits) - size);
    }
    table->accuracy = accuracy;
    table->is_built = true;
}

/* A number up to `most`. The smallest ones are written with one bit fewer. */
static uint32_t number_up_to(uint32_t most, struct span bytes, uint64_t *offset) {
    unsigned bits = top_bit(most);
    uint32_t value = bits_at(bytes, *offset, bits + 1), low = value % (1u << bits);
    uint32_t short_ones = (2u << bits) - 1 - most;
    *offset += bits + (low >= short_ones);
    return low < short_ones || low == value ? low : value - short_ones;
}

bool fse_take_table(struct fse_table *table, struct span *from, unsigned symbols,
                    unsigned most_bits) {
    int16_t counts[SYMBOLS] = {0};
    unsigned accuracy = bits_at(*from, 0, 4) + LEAST_ACCURACY;
    uint64_t offset = 4;
    uint32_t left = 1u << accuracy;
    for (unsigned symbol = 0; accuracy <= most_bits && left && symbol < symbols; symbol++) {
        int count = (int)number_up_to(left + 1, *from, &offset) - 1;
        counts[symbol] = (int16_t)count;
        left -= count < 0 ? 1 : (uint32_t)count;
        for (uint32_t zeros = count ? 0 : 3; zeros == 3; symbol += zeros, offset += 2)
            zeros = bits_at(*from, offset, 2);
    }
    struct span description;
    if (left || !take(from, (offset + 7) / 8, &description))
        return false;
    fse_build(table, counts, symbols, accuracy);
    return true;
}

/* Two states take turns until the stream runs out. Returns how many weights there are, or 0. */
static unsigned decode_weights(struct span bytes, uint8_t *weights) {
    struct fse_table table;
    struct bitstream stream;
    struct fse_state states[2];
    if (!fse_take_table(&table, &bytes, HUFFMAN_MOST_BITS + 1, WEIGHTS_ACCURACY) ||
        !open_bitstream(&stream, bytes))
        return 0;
    states[0] = fse_first(&table, &stream);
    states[1] = fse_first(&table, &stream);
    for (unsigned count = 0; count < SYMBOLS - 1; count++) {
        weights[count] = states[count % 2].symbol;
        if (stream.left < 0)
            return count + 1;
        states[count % 2] = fse_next(&table, states[count % 2], &stream);
    }
    return 0;
}

static unsigned take_weights(struct span *from, uint8_t *weights) {
    uint64_t head;
    struct span bytes;
    if (!take_number(from, 1, &head))
        return 0;
    if (head < 128)
        return take(from, head, &bytes) ? decode_weights(bytes, weights) : 0;
    unsigned count = (unsigned)head - 127;
    if (!take(from, (count + 1) / 2, &bytes))
        return 0;
    for (unsigned i = 0; i < count; i++)
        weights[i] = (uint8_t)bits_at(bytes, 4 * (i ^ 1), 4);
    return count;
}

bool huffman_take_table(struct huffman_table *table, struct span *from) {
    uint8_t weights[SYMBOLS];
    unsigned count = take_weights(from, weights), at = 0;
    uint32_t total = 0;
    for (unsigned i = 0; i < count; i++)
        total += 1u << weights[i] >> 1;
    if (!total || total >> HUFFMAN_MOST_BITS)
        return false;
    /* The last symbol's weight is not written. It brings the total to a power of two. */
    unsigned bits = top_bit(total) + 1;
    uint32_t rest = (1u << bits) - total;
    if (rest & (rest - 1))
        return false;
    weights[count++] = (uint8_t)(top_bit(rest) + 1);
    for (unsigned weight = 1; weight <= bits; weight++)
        for (unsigned symbol = 0; symbol < count; symbol++)
            for (unsigned n = weights[symbol] == weight ? 1u << weight >> 1 : 0; n; n--)
                table->codes[at++] =
                    (struct huffman_code){(uint8_t)symbol, (uint8_t)(bits + 1 - weight)};
    table->bits = bits;
    return true;
}

bool huffman_decode(const struct huffman_table *table, struct span bytes, char *to, size_t count) {
    struct bitstream stream;
    if (!table->bits || !open_bitstream(&stream, bytes))
        return false;
    for (size_t i = 0; i < count; i++) {
        struct huffman_code code = table->codes[peek_bits(&stream, table->bits)];
        to[i] = (char)code.symbol;
        stream.left -= code.bits;
    }
    return stream.left == 0;
}
