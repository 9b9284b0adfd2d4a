/* The two ways in which NVIDIA's tools compress code. A tenant's image need have neither library,
 * and the limiter may load none. */
#pragma once

#include "span.h"

struct output {
    char *at;
    size_t length, capacity;
};

/* False for damaged input, or if the output has too little room. */
bool lz4_decompress(struct span block, struct output *output);
bool zstd_decompress(struct span frame, struct output *output);

static inline bool put_literals(struct output *output, struct span *from, size_t count) {
    struct span literals;
    if (count > output->capacity - output->length || !take(from, count, &literals))
        return false;
    memcpy(output->at + output->length, literals.at, count);
    output->length += count;
    return true;
}

/* A match may overlap itself. What has been written then repeats, so each copy can double. */
static inline bool put_match(struct output *output, size_t offset, size_t count) {
    if (!offset || offset > output->length || count > output->capacity - output->length)
        return false;
    for (const char *from = output->at + output->length - offset; count; offset *= 2) {
        size_t step = smaller(count, offset);
        memcpy(output->at + output->length, from, step);
        output->length += step;
        count -= step;
    }
    return true;
}
