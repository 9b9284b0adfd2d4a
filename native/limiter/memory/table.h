/* A lock-free hash table of 64-bit words, in which 0 marks a free cell.
 *
 * A key may stand in one short bucket on each of a few ever larger levels. So a search is bounded,
 * removal leaves no tombstone, and growth moves nothing and needs no system call. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "sizes.h"

#define TABLE_BUCKET 8u
#define TABLE_LEVELS 5u
#define TABLE_FIRST_LEVEL_BITS 7u
#define TABLE_GROWTH_BITS 3u
#define NO_CELL SIZE_MAX

struct table {
    _Atomic uint64_t *cells;
    _Atomic unsigned levels_used;
};

/* How many cells the first `levels` levels have together. */
static inline size_t table_cells(unsigned levels) {
    size_t first = (size_t)TABLE_BUCKET << TABLE_FIRST_LEVEL_BITS;
    size_t growth = (size_t)1 << TABLE_GROWTH_BITS;
    return first * ((((size_t)1 << TABLE_GROWTH_BITS * levels) - 1) / (growth - 1));
}

static inline size_t table_bucket(uint64_t key, unsigned level) {
    uint64_t hash = (key ^ key >> 29) * GOLDEN_RATIO;
    unsigned bits = TABLE_FIRST_LEVEL_BITS + TABLE_GROWTH_BITS * level;
    return table_cells(level) + (size_t)(hash >> (64 - bits)) * TABLE_BUCKET;
}

/* The cell whose word is `key` in the bits of `mask`. Stores the word that it saw there. */
static inline size_t table_find(struct table *table, uint64_t key, uint64_t mask, uint64_t *word) {
    for (unsigned level = 0, end = table->levels_used; level < end; level++) {
        size_t first = table_bucket(key, level);
        for (size_t cell = first; cell < first + TABLE_BUCKET; cell++)
            if (((*word = table->cells[cell]) & mask) == key)
                return cell;
    }
    return NO_CELL;
}

/* Puts `word` where `key` will be looked for. NO_CELL if there is no room. */
static inline size_t table_insert(struct table *table, uint64_t key, uint64_t word) {
    for (unsigned level = 0; level < TABLE_LEVELS; level++) {
        unsigned used = table->levels_used;
        while (used <= level &&
               !atomic_compare_exchange_weak(&table->levels_used, &used, level + 1)) {
        }
        size_t first = table_bucket(key, level);
        for (size_t cell = first; cell < first + TABLE_BUCKET; cell++) {
            uint64_t empty = 0;
            if (!table->cells[cell] &&
                atomic_compare_exchange_strong(&table->cells[cell], &empty, word))
                return cell;
        }
    }
    return NO_CELL;
}
