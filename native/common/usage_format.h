/* The Usage file, and the Measured file that answers it. `aliquot/model/usage.py` is the other
 * side; a test holds the two together. */
#pragma once

#include <stdatomic.h>
#include <stdint.h>

#define USAGE_MAGIC "ALQUSAGE"
#define MEASURED_MAGIC "ALQMEASR"
#define USAGE_VERSION 1u
#define USAGE_SLOTS 1024u
#define MAX_GPUS 16u

/* What is known about parts of an account, in MiB. */
enum tally {
    TALLY_EXACT = -1,   /* none: we know the size, and NVML counts the same */
    TALLY_CONTEXT,      /* the estimates for contexts, and for their code and stacks */
    TALLY_UNATTRIBUTED, /* managed memory, which NVML leaves out of a process's figure */
    TALLY_INEXACT,      /* what the driver may hold less of than we charge */
    TALLY_EXPORTED,     /* what other processes may have mapped too */
    TALLY_IMPORTED,     /* mapped from other processes, and not part of the charge */
    TALLY_COUNT
};

#define STAMP_EPOCH 0xffff0000u    /* changes when earlier measurements stop holding */
#define STAMP_REVISION 0x0000ffffu /* changes when a new one is wanted */

/* One process on one GPU. */
struct usage_account {
    /* MiB held in the low half and MiB being asked for in the high half, so that one atomic
     * addition turns a reservation into a holding. */
    _Atomic uint64_t charge;
    /* Frees under way in the low half, and ever begun in the high half. A measurement from the
     * middle of one can only raise a charge. */
    _Atomic uint64_t frees;
    _Atomic uint32_t stamp;
    _Atomic uint32_t tallies[TALLY_COUNT];
    _Atomic uint32_t refusals; /* of every process that has had this slot */
    /* What the driver may have taken beyond the charge. It counts until the stamp is answered. */
    _Atomic uint32_t doubt_mib;
    _Atomic uint32_t waiting_mib; /* for the slice to grow */
    uint8_t spare[12];
};

/* What a process has used, and so cannot be parked. */
#define USES_SHARING 1u
#define USES_NCCL 2u

/* A slot counts while somebody holds an OFD lock on its first byte. */
struct usage_slot {
    _Atomic uint64_t pid_namespace;
    _Atomic uint32_t pid;
    _Atomic uint32_t calls_under_way, marks; /* in a slot of the gate's, which has no charges */
    uint8_t spare[44];
    struct usage_account accounts[MAX_GPUS];
};

struct usage_file {
    char magic[8];
    uint32_t version;
    _Atomic uint32_t slots_ever_used;
    /* Under `grow-to`: a number in the high half, and the size that a call needs in the low half.
     * It is open until the live page has that number. */
    _Atomic uint64_t ask;
    _Atomic int64_t asked_at_ns;
    _Atomic uint32_t all_wanted_mib; /* the size that would do for every call that waits */
    _Atomic uint32_t refused_mib;    /* the size that the last refused call would have needed */
    /* Under `park-after`. They change at each call, and while one waits at the gate. */
    _Atomic uint32_t calls, wishes;
    uint8_t spare[16];
    struct usage_slot slots[USAGE_SLOTS];
};

/* Written by the agent or by `aliquot run`, from NVML's figures for each process. */
struct measured_file {
    char magic[8];
    uint32_t version, unused;
    _Atomic int64_t round_began_ns; /* of the last complete round, on CLOCK_MONOTONIC */
    uint8_t spare[40];
    /* The account's stamp in the high half, and the signed MiB to add to it in the low half. */
    _Atomic uint64_t corrections[MAX_GPUS][USAGE_SLOTS];
};
