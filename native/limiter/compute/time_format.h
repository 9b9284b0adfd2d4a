/* The files of a compute share. `aliquot/model/turns.py` makes them. Times are CLOCK_MONOTONIC's.
 */
#pragma once

#include "usage_format.h"

#define TIME_MAGIC "ALQTIMES"
#define STATUS_MAGIC "ALQNOTIC"
#define LEASES 24

/* Each `_until` moves on by the time used, divided by a rate. It lies ahead while more was used. */
struct time_account {
    _Atomic int64_t paid_until;    /* GPU time, at the share. It decides the cap */
    _Atomic int64_t served_until;  /* time with the card to itself, at the share. It orders turns */
    _Atomic int64_t light_until;   /* GPU time, at a part of the share */
    _Atomic int64_t charged_until; /* so that what processes do at once is charged once */
    _Atomic int64_t busy_until, turn_ends, wanted_at;
    _Atomic int64_t neighbours_out_of_turn_ns; /* their total when last seen */
    _Atomic int64_t leases[LEASES]; /* of its contexts. `busy_until` is the latest of them */
};

/* Shared by the processes of one slice, in the Grant's order. */
struct time_file {
    char magic[8];
    uint32_t version;
    uint8_t spare[52];
    struct time_account accounts[MAX_GPUS];
};

/* What a slice tells the others on its card. They can only read it, and believe it only so far. */
struct share_status {
    char magic[8];
    uint32_t version;
    _Atomic uint32_t goes_first; /* if the live page gives it a rank: it is within its share */
    uint64_t author;
    _Atomic int64_t busy_until;
    _Atomic int64_t waiting_until, served_until;
    _Atomic int64_t out_of_turn_ns; /* in all, of work that ran within another's turn */
    _Atomic int64_t turn_ends;
};
