/* The driver's objects that stand for memory, by their handles. Made and ended seldom, so one lock
 * serves. It is never held across a call that may wait for the GPU.
 *
 * As with allocations, an object is taken out before the driver ends it, since the handle
 * can then be used again, and is released or put back afterwards. */
#pragma once

#include <stdbool.h>

#include "cuda_api.h"

enum object_kind {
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
    OBJECT_KINDS
};

/* The first member of a larger structure, which comes from `malloc`. */
struct driver_object {
    enum object_kind kind;
    uint64_t key;
    unsigned gpu;
    CUcontext context;                             /* with which it ends, or NULL */
    void (*release)(struct driver_object *object); /* undoes its charge, if it has a context */
    struct driver_object *next, **link;
};

void objects_lock(void);
void objects_unlock(void);

/* With the lock held. */
struct driver_object *object_find(enum object_kind kind, uint64_t key);
struct driver_object *object_first(enum object_kind kind);
void object_link(struct driver_object *object);
void object_unlink(struct driver_object *object);

/* These take the lock themselves. */
void object_put(struct driver_object *object);
struct driver_object *object_take(enum object_kind kind, uint64_t key);
/* After the driver's call: releases and frees the object, or puts it back. */
void object_end(struct driver_object *object, bool ended);

/* A list by `next`, for `objects_end`. */
struct driver_object *objects_take_of(CUcontext context);
struct driver_object *objects_take_if(enum object_kind kind,
                                      bool (*is_wanted)(const struct driver_object *, const void *),
                                      const void *argument);
bool object_ends_with(const struct driver_object *object, const void *context);
void objects_end(struct driver_object *list, bool ended);

/* Needs no lock, so that programs which have none of a kind pay nothing for it. */
bool objects_any(enum object_kind kind);

void objects_forget(void);
