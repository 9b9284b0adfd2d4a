/* The live page: the limits that can change while a slice runs. The slice can only read it.
 * `aliquot/model/live.py` is the other side; a test holds the two together. */
#pragma once

#include "usage_format.h"

#define LIVE_MAGIC "ALQLIVEP"
#define WHOLE_CARD 10000 /* as a weight */
#define MOST_LISTED 64u

/* A slice on the same card that has a share or a rank. A weight of 0 ends the list. */
struct live_neighbour {
    _Atomic uint32_t id; /* of its status's name */
    _Atomic uint32_t weight, rank, is_capped;
};

struct live_gpu {
    _Atomic uint32_t memory_mib;
    _Atomic uint32_t compute_percent; /* 0: it has no share */
    _Atomic uint32_t weight;          /* its part of a busy card's time; 0: it takes no turns */
    _Atomic uint32_t rank, top_rank;  /* its own, and the card's highest. The higher goes first */
    _Atomic uint32_t unlisted_weight; /* of each neighbour that is not listed */
    _Atomic uint32_t grow_to_mib;     /* the most that it may ask for just now; 0: it never grows */
    _Atomic uint32_t answered;        /* the number of the last ask that has been dealt with */
    uint8_t spare[96];
    struct live_neighbour listed[MOST_LISTED];
};

/* In the Grant's order. Whatever is spare is zero. */
struct live_page {
    char magic[8];
    uint32_t version;
    _Atomic uint32_t takes_turns; /* on any of its GPUs */
    _Atomic uint32_t is_shut;     /* the gate, under `park-after` */
    uint8_t spare[108];
    struct live_gpu gpus[MAX_GPUS];
};
