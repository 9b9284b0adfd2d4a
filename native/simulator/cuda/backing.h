/* Physical memory, counted on a card for as long as anything refers to it. */
#pragma once

#include "process.h"

#define PAGE_BYTES 4096

struct backing {
    struct backing *next, **link;
    unsigned references;
    CUdevice device;
    uint64_t bytes;
    enum account account; /* NO_ACCOUNT on the host, in a pool, or once it is shared */
    char *contents;
    struct held_block *blocks; /* see blocks.h */
    bool is_flat;
    /* Shared memory has a slot of its own in the ledger, which every sharer keeps locked. */
    int contents_fd, lock_fd;
    int handle_types;
};

extern struct backing *all_backings;

/* NULL if there is no room. */
struct backing *backing_create(CUdevice device, uint64_t bytes, enum account account);
void backing_drop(struct backing *backing);

/* Aligned to a block. The host pays only for what is touched. NULL if it has no room. */
char *backing_contents(struct backing *backing);

/* Managed memory goes where it is asked to, or to the host if it does not fit there. */
void backing_migrate(struct backing *backing, CUdevice device);

CUresult backing_share(struct backing *backing);
/* Takes over the descriptor, which is a copy of some process's `contents_fd`. */
CUresult backing_import(int contents_fd, struct backing **backing);
