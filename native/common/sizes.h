#pragma once

#include <stdint.h>

#define MIB (UINT64_C(1) << 20)

/* The driver hands out memory in blocks of this size. Small allocations share them. */
#define BLOCK_MIB 2u
#define BLOCK_BYTES (BLOCK_MIB * MIB)
#define PITCH_ALIGNMENT 512u

/* Multiplying by it spreads a key over the high bits. */
#define GOLDEN_RATIO UINT64_C(0x9e3779b97f4a7c15)

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))

/* Arithmetic on callers' sizes saturates, so that an absurd size stays absurd. */
static inline uint64_t round_up(uint64_t value, uint64_t step) {
    return value > UINT64_MAX - step ? UINT64_MAX : (value + step - 1) / step * step;
}

static inline uint64_t times(uint64_t a, uint64_t b) {
    uint64_t product;
    return __builtin_mul_overflow(a, b, &product) ? UINT64_MAX : product;
}

static inline uint64_t smaller(uint64_t a, uint64_t b) {
    return a < b ? a : b;
}

static inline uint64_t left_of(uint64_t total, uint64_t used) {
    return used < total ? total - used : 0;
}

static inline uint32_t clamp32(uint64_t value) {
    return (uint32_t)smaller(value, UINT32_MAX);
}

static inline uint32_t blocks_mib(uint64_t bytes) {
    return clamp32(round_up(bytes, BLOCK_BYTES) / MIB);
}
