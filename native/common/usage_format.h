/* The Usage file. `aliquot/model/usage.py` is the other side; a test holds the two together. */
#pragma once

#include <stdatomic.h>
#include <stdint.h>

#define USAGE_MAGIC "ALQUSAGE"
#define USAGE_VERSION 1u
#define USAGE_SLOTS 1024u
#define MAX_GPUS 16u

/* One process's share. It counts while somebody holds an OFD lock on its first byte. */
struct usage_slot {
    _Atomic uint64_t pid_namespace;
    _Atomic uint32_t pid;
    uint8_t spare[52];
    /* MiB held in the low half and MiB being asked for in the high half, so that one atomic
     * addition turns a reservation into a holding. */
    _Atomic uint64_t charges[MAX_GPUS];
};

struct usage_file {
    char magic[8];
    uint32_t version;
    _Atomic uint32_t slots_ever_used;
    uint8_t spare[48];
    struct usage_slot slots[USAGE_SLOTS];
};
