/* This process's work on each device.
 *
 * Its clock runs only while the card runs this process. A place in its work is a reading of that
 * clock, and is reached when the clock gets there. */
#pragma once

#include "process.h"

/* Stands at a place, and learns when that was reached. */
struct marker {
    struct marker *next;
    CUdevice device;
    int64_t place, reached_at; /* 0 until then */
};

/* Queues `ns` of work that may not begin before `after`. Returns the place where it ends. */
int64_t work_submit(CUdevice device, int64_t after, int64_t ns);

bool work_has_reached(CUdevice device, int64_t place);
void work_await(CUdevice device, int64_t place);
void work_await_all(CUdevice device);
bool work_is_done(void);

void marker_set(struct marker *marker, CUdevice device, int64_t place);
void marker_clear(struct marker *marker);
int64_t marker_reached_at(struct marker *marker);
