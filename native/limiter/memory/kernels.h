/* What a kernel needs before its first launch in a context: its library, its code and its stack. */
#pragma once

#include <stdatomic.h>

#include "memory/implicit.h"
#include "sizes.h"

#define STEADY_BITS 14

/* Kernels and graphs whose launches take nothing new. One that another has displaced is only
 * looked up again. */
extern _Atomic uint64_t steady_keys[1 << STEADY_BITS];

static inline _Atomic uint64_t *steady_cell(uint64_t key) {
    return &steady_keys[key * GOLDEN_RATIO >> (64 - STEADY_BITS)];
}

static inline bool is_steady(uint64_t key) {
    return atomic_load_explicit(steady_cell(key), memory_order_relaxed) == key;
}

void mark_steady(uint64_t key);

struct launch {
    bool is_first, is_captured;
    uint64_t key;
    CUcontext context;
    struct place place;
    CUfunction function;
    struct implicit_allocation implicit;
};

/* Fails only for lack of memory. The other two go right around the driver's call. */
CUresult launch_prepare(struct launch *launch, CUfunction function, CUstream stream);
void launch_begin(struct launch *launch);
CUresult launch_end(struct launch *launch, CUresult result);

/* Loads it into the current context. Stores the stack that each of its threads needs. */
CUresult load_kernel(CUfunction function, uint32_t *stack_bytes);

void kernels_note_origin(CUfunction function, CUmodule origin, bool is_library);
/* Before a module or a library is unloaded. */
void kernels_forget_of(CUmodule origin);
/* When contexts come or go, or a stack shrinks. */
void kernels_look_again(void);
