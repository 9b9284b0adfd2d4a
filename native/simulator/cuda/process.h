/* One process's view of the simulated driver. */
#pragma once

#include "machine.h"

#define SMALL_SIZE_CLASSES 12

enum memory_kind { PLAIN, PLAIN_BELOW_4GIB, MANAGED, MEMORY_KINDS };

struct region;

struct cuda_context {
    struct cuda_context *next;
    CUdevice device;
    unsigned flags;
    bool alive;
    struct region *regions;
    struct region *blocks_with_room[MEMORY_KINDS][SMALL_SIZE_CLASSES];
};

/* CUDA_SUCCESS once `cuInit` has run in this very process. */
CUresult check_initialised(void);
CUresult check_device(CUdevice device);
CUresult current_context(CUcontext *context);

const struct card *card_of(CUdevice device);

/* Guards contexts and regions. */
void lock_driver(void);
void unlock_driver(void);

/* Managed memory is counted on the card, but NVML attributes it to no process. */
enum account { OWN_ACCOUNT, UNATTRIBUTED };
bool take_memory(enum account account, CUdevice device, uint32_t mib);
void give_back_memory(enum account account, CUdevice device, uint32_t mib);
uint64_t free_memory_bytes(CUdevice device);

#define TRY(call)                                                                                  \
    do {                                                                                           \
        CUresult tried_ = (call);                                                                  \
        if (tried_ != CUDA_SUCCESS)                                                                \
            return tried_;                                                                         \
    } while (0)

#define REQUIRE(condition) TRY((condition) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE)
