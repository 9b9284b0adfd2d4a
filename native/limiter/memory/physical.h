/* Physical memory lives while any handle, mapping or exported descriptor refers to it, and belongs
 * to no context. */
#pragma once

#include <sys/stat.h>

#include "core/objects.h"

struct physical {
    struct driver_object object;
    uint32_t mib;                     /* of imported memory, the most that has been mapped */
    unsigned references, descriptors; /* the second are among the first */
    bool exported, imported;
};

struct reference {
    struct driver_object object; /* a MAPPING by its address, or an EXPORTED_DESCRIPTOR */
    struct physical *physical;
    uint64_t bytes;
    struct stat file;
};

/* With the objects' lock held. What loses its last reference is put on the list `dying`. */
struct physical *physical_find(CUmemHandle handle);
void physical_remember(struct physical *physical, CUmemHandle handle, unsigned gpu);
struct reference *physical_refer(struct physical *physical, enum object_kind kind, uint64_t key);
void physical_drop(struct physical *physical, struct driver_object **dying);
void physical_drop_descriptor(struct driver_object *descriptor, struct driver_object **dying);

/* After the driver's call, without the lock. */
void physical_end_dying(struct driver_object *dying, bool ended);

/* An exported descriptor keeps its memory alive, and we do not see it being closed. */
void physical_drop_closed_exports(void);
