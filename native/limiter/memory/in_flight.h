/* What streams have freed into a pool since they were last synchronised. A stream can reuse its
 * own at once; for another's, the driver may take new memory instead. */
#pragma once

#include <stdbool.h>

#include "cuda_api.h"

/* What further streams free is taken to be anybody's. */
#define TRACKED_STREAMS 16

struct in_flight {
    struct {
        CUstream stream;
        const void *thread; /* whose per-thread stream it is */
        uint64_t bytes;
    } streams[TRACKED_STREAMS];
};

void in_flight_add(struct in_flight *frees, CUstream stream, uint64_t bytes);
void in_flight_reuse(struct in_flight *frees, CUstream stream, uint64_t bytes);
bool in_flight_any(const struct in_flight *frees);
uint64_t in_flight_elsewhere(const struct in_flight *frees, CUstream stream);

/* The other streams that this thread can wait for. Returns how many. */
unsigned in_flight_others(const struct in_flight *frees, CUstream stream,
                          CUstream others[TRACKED_STREAMS]);
