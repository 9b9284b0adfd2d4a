/* One process's view of the simulated driver. */
#pragma once

#include "machine.h"

#define SMALL_SIZE_CLASSES 12
#define GREATEST_PRIORITY (-5) /* of a stream. Priorities change nothing here. */

enum memory_kind { PLAIN, PLAIN_BELOW_4GIB, MANAGED, MEMORY_KINDS };

struct region;

struct cuda_context {
    struct cuda_context *next;
    CUdevice device;
    unsigned flags;
    bool alive;
    uint64_t serial;
    struct cuda_context *primary; /* of a green context, which has no memory of its own */
    uint32_t hidden_mib;          /* for itself, its limits, its code and its graphs */
    uint64_t graph_bytes, most_graph_bytes;
    size_t limits[CU_LIMIT_HEAP + 1];
    struct region *regions;
    struct region *blocks_with_room[MEMORY_KINDS][SMALL_SIZE_CLASSES];
};

/* CUDA_SUCCESS once `cuInit` has run in this very process. */
CUresult check_initialised(void);
CUresult check_device(CUdevice device);
CUresult check_present(CUdevice device);
/* Whether this process may have a context there. */
CUresult check_admitted(CUdevice device);
/* For a green context, this gives its primary. */
CUresult current_context(CUcontext *context);

const struct card *card_of(CUdevice device);

/* Guards all of the process's state. */
void lock_driver(void);
void unlock_driver(void);

/* Managed memory is counted on the card, but NVML attributes it to no process. */
enum account { OWN_ACCOUNT, UNATTRIBUTED, NO_ACCOUNT };
bool take_memory(enum account account, CUdevice device, uint32_t mib);
void give_back_memory(enum account account, CUdevice device, uint32_t mib);
uint64_t free_memory_bytes(CUdevice device);
/* How a card's timeline knows this process, once it has a context. */
struct runner own_runner(void);
void count_context(CUdevice device, int change);
bool resize_hidden(CUcontext context, int64_t change_mib);

/* For a checkpoint. While calls are held, each blocks as it enters. */
struct holdings {
    uint32_t mib[MAX_GPUS], contexts[MAX_GPUS], all_mib;
};
bool may_checkpoint(void);
void hold_calls(bool holds);
struct holdings own_holdings(void);
void leave_cards(void);
bool return_to_cards(const struct holdings *held);

/* The first after NULL, and NULL after the last. With the lock held. */
CUcontext next_living_context(CUcontext context);

/* A location's device, or ON_HOST. */
#define ON_HOST (-1)
CUresult check_location(CUmemLocation location, CUdevice *device);

#define TRY(call)                                                                                  \
    do {                                                                                           \
        CUresult tried_ = (call);                                                                  \
        if (tried_ != CUDA_SUCCESS)                                                                \
            return tried_;                                                                         \
    } while (0)

#define REQUIRE(condition) TRY((condition) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE)

#define LOCKED(call)                                                                               \
    __extension__({                                                                                \
        CUresult locked_ = check_initialised();                                                    \
        if (locked_ == CUDA_SUCCESS) {                                                             \
            lock_driver();                                                                         \
            locked_ = (call);                                                                      \
            unlock_driver();                                                                       \
        }                                                                                          \
        locked_;                                                                                   \
    })

/* As in NVIDIA's library, each variant has an address of its own, so an alias would not do. */
#if defined(__x86_64__)
#define JUMP_TO(target) "endbr64\n jmp " #target "@PLT\n"
#else
#define JUMP_TO(target) "hint 34\n b " #target "\n"
#endif
#define SAME_AS(name, target)                                                                      \
    __asm__(".pushsection .text\n .globl " #name "\n .type " #name                                 \
            ", %function\n .balign 4\n" #name ":\n" JUMP_TO(target) ".size " #name ", . - " #name  \
                                                                    "\n .popsection\n")
