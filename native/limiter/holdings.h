/* The driver's objects that stand for memory, by their handles. Made and ended seldom, so one lock
 * serves. It is never held across a call that may wait for the GPU.
 *
 * As with allocations, a holding is taken out before the driver ends its object, since the handle
 * can then be used again, and is released or put back afterwards. */
#pragma once

#include <stdbool.h>

#include "cuda_api.h"

enum holding_kind {
    CREATED_CONTEXT,
    GREEN_CONTEXT,
    GREEN_ALIAS,
    CONTEXT_LIMITS,
    ARRAY,
    PHYSICAL_MEMORY,
    MAPPING,
    EXPORTED_DESCRIPTOR,
    IPC_IMPORT,
    GRAPH_EXEC,
    DESTROYED_GRAPH,
    MODULE,
    LIBRARY,
    EAGER_LIBRARY,
    LIBRARY_COPY,
    KERNEL_ORIGIN,
    LOADED_KERNEL,
    HOLDING_KINDS
};

/* The first member of a larger structure, which comes from `malloc`. */
struct holding {
    enum holding_kind kind;
    uint64_t key;
    unsigned gpu;
    CUcontext context;                        /* with which it ends, or NULL */
    void (*release)(struct holding *holding); /* undoes its charge, if it has a context */
    struct holding *next, **link;
};

void holdings_lock(void);
void holdings_unlock(void);

/* With the lock held. */
struct holding *holding_find(enum holding_kind kind, uint64_t key);
struct holding *holding_first(enum holding_kind kind);
void holding_link(struct holding *holding);
void holding_unlink(struct holding *holding);

/* These take the lock themselves. */
void holding_put(struct holding *holding);
struct holding *holding_take(enum holding_kind kind, uint64_t key);
/* After the driver's call: releases and frees the holding, or puts it back. */
void holding_end(struct holding *holding, bool ended);

/* A list by `next`, for `holdings_end`. */
struct holding *holdings_take_of(CUcontext context);
struct holding *holdings_take_if(enum holding_kind kind,
                                 bool (*is_wanted)(const struct holding *, const void *),
                                 const void *argument);
bool holding_ends_with(const struct holding *holding, const void *context);
void holdings_end(struct holding *list, bool ended);

/* Needs no lock, so that programs which have none of a kind pay nothing for it. */
bool holdings_any(enum holding_kind kind);

void holdings_forget(void);
