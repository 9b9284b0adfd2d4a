#pragma once

#include <stdatomic.h>
#include <stdbool.h>

/* The driver has just taken or given back memory that no call reports, and the next launch may
 * take more. Asks for this process to be measured now, and again after that launch. */
void expect_unseen_memory(void);

extern atomic_bool next_launch_allocates;
void after_allocating_launch(void);

#define NOTING_LAUNCH(call)                                                                        \
    __extension__({                                                                                \
        CUresult launched_ = (call);                                                               \
        if (__builtin_expect(atomic_load_explicit(&next_launch_allocates, memory_order_relaxed),   \
                             0))                                                                   \
            after_allocating_launch();                                                             \
        launched_;                                                                                 \
    })
