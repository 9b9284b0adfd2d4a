/* LZ4's block format. */
#include "decompress.h"

#define SHORTEST_MATCH 4

/* The largest value of a nibble, and then of each byte, means that another byte follows. */
static bool take_length(struct span *block, uint64_t nibble, uint64_t *length) {
    *length = nibble;
    for (uint64_t more = nibble == 15 ? 255 : 0; more == 255; *length += more)
        if (!take_number(block, 1, &more))
            return false;
    return true;
}

bool lz4_decompress(struct span block, struct output *output) {
    for (uint64_t token, length, offset; take_number(&block, 1, &token);) {
        if (!take_length(&block, token >> 4, &length) || !put_literals(output, &block, length))
            return false;
        if (!block.length)
            return true;
        if (!take_number(&block, 2, &offset) || !take_length(&block, token & 15, &length) ||
            !put_match(output, offset, length + SHORTEST_MATCH))
            return false;
    }
    return false;
}
