/* Holds launches to the slice's part of the card's time. */
#pragma once

#include "core/slice.h"
#include "cuda_api.h"

struct batch;

/* From a paced launch until the slice runs free again and has no timed work left. */
extern atomic_bool times_work;

/* Waits until a launch may go, for a bounded time. `kernel` stands for launches that take about as
 * long. Returns what `pacing_end` needs once the launch has been made. */
struct batch *pacing_begin(CUstream stream, uint64_t kernel);
void pacing_end(struct batch *batch);

#define PACED(stream, kernel, call)                                                                \
    __extension__({                                                                                \
        struct batch *batch_ = takes_turns() ? pacing_begin(stream, kernel) : NULL;                \
        CUresult paced_ = (call);                                                                  \
        if (batch_)                                                                                \
            pacing_end(batch_);                                                                    \
        paced_;                                                                                    \
    })

/* Before a synchronisation or a copy. Returns the time. */
int64_t pacing_pause(void);

enum outcome { FINISHED, NOT_READY, SMALL_COPY, LARGE_COPY };

/* After such a call that began then, so that work is charged also if no launch follows. */
void pacing_settle(int64_t began, enum outcome outcome);

/* Before a context's events go with it. NULL stands for any green context. */
void pacing_forget(CUcontext context);
