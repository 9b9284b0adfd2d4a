/* The Grant file. `aliquot/model/grant.py` is the other side; a test holds the two together. */
#pragma once

#include "cuda_api.h"
#include "usage_format.h"

#define GRANT_MAGIC "ALQGRANT"
#define GRANT_VERSION 1u
#define GRANT_BURST 1u
#define GRANT_LIVE 2u  /* there is a live page, whose sizes hold in place of these */
#define GRANT_PARKS 4u /* its processes load the gate too */

struct grant_gpu {
    CUuuid uuid;
    uint32_t memory_mib;
    uint32_t compute_percent; /* 0: none was asked for */
    uint32_t context_mib; /* a context's estimate, if the driver does not tell the chip's size */
    uint32_t headroom_mib;
    uint32_t flags;
    uint8_t spare[28];
};

/* The file ends after `gpu_count` entries. Their order is that of a Usage slot's charges. */
struct grant_file {
    char magic[8];
    uint32_t version;
    uint32_t gpu_count;
    uint8_t spare[48];
    struct grant_gpu gpus[MAX_GPUS];
};

/* Returns NULL, or why the file cannot be used. */
const char *read_grant(const char *path, struct grant_file *grant);
