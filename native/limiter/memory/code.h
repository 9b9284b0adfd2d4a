/* Modules, and libraries, which the driver loads into each context at their first use there. */
#pragma once

#include "core/objects.h"
#include "memory/images.h"
#include "memory/implicit.h"

/* A module, a library, or a library's copy in one context. */
struct code {
    struct driver_object object;
    CUmodule handle;
    struct image_size size;
    const void *unread_image; /* of a library whose size nothing has needed yet */
};

struct image_size size_in_memory(const void *image);

void code_remember(enum object_kind kind, uint64_t key, CUmodule handle, struct image_size size,
                   const void *unread_image, struct place place);
/* `copy` may be NULL. */
bool code_look_up(enum object_kind kind, uint64_t key, struct code *copy);

/* Has the driver load a library into the current context, if the slice has room for it. */
CUresult place_library(CUmodule library, struct place place);

/* What the libraries that the driver loads into each new context take there. */
uint32_t eager_libraries_mib(void);
