#include "memory/code.h"

#include <stdlib.h>

#include "core/chip.h"
#include "core/contexts.h"
#include "core/driver.h"
#include "memory/charges.h"

struct image_size size_in_memory(const void *image) {
    return size_of_image(image, UNKNOWN_LENGTH, compute_capability());
}

static void release_code(struct driver_object *object) {
    release_estimate(object->gpu, ((struct code *)object)->size.mib);
}

/* If the host has no memory for this, the estimate stays until it is measured away. */
void code_remember(enum object_kind kind, uint64_t key, CUmodule handle, struct image_size size,
                   const void *unread_image, struct place place) {
    struct code *code = malloc(sizeof *code);
    if (!code)
        return;
    *code = (struct code){{.kind = kind,
                           .key = key,
                           .gpu = place.gpu,
                           .context = place.context,
                           .release = place.context ? release_code : NULL},
                          handle,
                          size,
                          unread_image};
    object_put(&code->object);
}

bool code_look_up(enum object_kind kind, uint64_t key, struct code *copy) {
    objects_lock();
    struct code *code = (struct code *)object_find(kind, key);
    if (code && copy)
        *copy = *code;
    objects_unlock();
    return code != NULL;
}

uint32_t eager_libraries_mib(void) {
    uint64_t mib = 0;
    if (!objects_any(EAGER_LIBRARY))
        return 0;
    objects_lock();
    for (struct driver_object *each = object_first(EAGER_LIBRARY); each; each = each->next)
        mib += ((struct code *)each)->size.mib;
    objects_unlock();
    return clamp32(mib);
}

static struct image_size size_of_library(const struct code *library) {
    if (!library->unread_image)
        return library->size;
    struct image_size size = size_in_memory(library->unread_image);
    objects_lock();
    struct code *kept = (struct code *)object_find(LIBRARY, library->object.key);
    if (kept) {
        kept->size = size;
        kept->unread_image = NULL;
    }
    objects_unlock();
    return size;
}

/* A copy cannot be unloaded alone, so it must be known to fit beforehand. */
CUresult place_library(CUmodule library, struct place place) {
    struct code code;
    uint64_t key = key_in_context(library, place.context);
    if (code_look_up(LIBRARY_COPY, key, NULL) || !code_look_up(LIBRARY, (uintptr_t)library, &code))
        return CUDA_SUCCESS;
    struct image_size size = size_of_library(&code);
    struct implicit_allocation call = {place.gpu, size.mib, !size.is_known, 0};
    if (!implicit_begin(&call))
        return CUDA_ERROR_OUT_OF_MEMORY;
    CUmodule module;
    CUresult result = CALL_CUDA(cuLibraryGetModule, &module, library);
    if (result == CUDA_SUCCESS)
        code_remember(LIBRARY_COPY, key, library, size, NULL, place);
    bool fits = implicit_end_and_check(&call, result == CUDA_SUCCESS ? size.mib : 0);
    return fits && result != CUDA_ERROR_OUT_OF_MEMORY ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
}
