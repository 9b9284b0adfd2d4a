/* Bytes that somebody else has written, and that are never read beyond their end. */
#pragma once

#include <stdbool.h>
#include <string.h>

#include "sizes.h"

/* As in the driver's calls, an image in memory has no length. */
#define UNKNOWN_LENGTH SIZE_MAX
#define LARGEST_BYTES (UINT64_C(1) << 50)

struct span {
    const char *at;
    size_t length;
};

static inline struct span part_of(struct span whole, uint64_t offset, uint64_t length) {
    if (offset > smaller(whole.length, LARGEST_BYTES))
        return (struct span){whole.at, 0};
    return (struct span){whole.at + offset, smaller(whole.length - offset, length)};
}

static inline void skip(struct span *text, size_t count) {
    *text = part_of(*text, count, SIZE_MAX);
}

static inline bool read_from(struct span whole, uint64_t offset, void *to, size_t bytes) {
    struct span part = part_of(whole, offset, bytes);
    return part.length == bytes && memcpy(to, part.at, bytes);
}

/* Moves the first bytes of `from` into `part`. False if there are fewer. */
static inline bool take(struct span *from, size_t count, struct span *part) {
    *part = part_of(*from, 0, count);
    skip(from, part->length);
    return part->length == count;
}

/* A little-endian number of up to eight bytes. */
static inline bool take_number(struct span *from, size_t bytes, uint64_t *number) {
    struct span part;
    *number = 0;
    return take(from, bytes, &part) && memcpy(number, part.at, bytes);
}

/* Reads no further than the first difference, since a string may end there. */
static inline bool begins_with(struct span text, const char *prefix, size_t length) {
    return text.length >= length && strncmp(text.at, prefix, length) == 0;
}
#define BEGINS_WITH(text, literal) begins_with(text, literal, sizeof literal - 1)
