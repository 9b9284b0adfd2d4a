/* The live page: the limits that can change while a slice runs. The slice can only read it.
 * `aliquot/model/live.py` is the other side; a test holds the two together. */
#pragma once

#include "usage_format.h"

#define LIVE_MAGIC "ALQLIVEP"

struct live_gpu {
    _Atomic uint32_t memory_mib;
    _Atomic uint32_t compute_percent; /* 0: it has no share */
    uint8_t spare[120];
};

/* In the Grant's order. Whatever is spare is zero. */
struct live_page {
    char magic[8];
    uint32_t version;
    uint8_t spare[116];
    struct live_gpu gpus[MAX_GPUS];
};
