#include "memory/physical.h"

#include <stdlib.h>

#include "memory/charges.h"

static void release_physical(struct driver_object *object) {
    struct physical *physical = (struct physical *)object;
    if (physical->exported || physical->imported)
        change_tally(object->gpu, physical->imported ? TALLY_IMPORTED : TALLY_EXPORTED,
                     -(int64_t)physical->mib);
    if (physical->exported) /* its descriptor may have been copied or sent */
        doubt_release(object->gpu);
    if (!physical->imported)
        release(object->gpu, TALLY_EXACT, physical->mib);
}

struct physical *physical_find(CUmemHandle handle) {
    return (struct physical *)object_find(PHYSICAL_MEMORY, handle);
}

/* Once the last reference goes, the driver may use the handle again, so the object
 * moves to `dying` before the driver's call. */
void physical_drop(struct physical *physical, struct driver_object **dying) {
    if (--physical->references == 0) {
        object_unlink(&physical->object);
        physical->object.next = *dying;
        *dying = &physical->object;
        begin_free(physical->object.gpu);
    } else if (physical->references == physical->descriptors) {
        object_unlink(&physical->object); /* the memory lives on, but its handle does not */
        physical->object.key = ~(uintptr_t)physical;
        object_link(&physical->object);
    }
}

void physical_end_dying(struct driver_object *dying, bool ended) {
    for (struct driver_object *next; dying; dying = next) {
        unsigned gpu = dying->gpu;
        next = dying->next;
        object_end(dying, ended);
        end_free(gpu);
    }
}

void physical_remember(struct physical *physical, CUmemHandle handle, unsigned gpu) {
    physical->object = (struct driver_object){
        .kind = PHYSICAL_MEMORY, .key = handle, .gpu = gpu, .release = release_physical};
    physical->references = 1;
    object_link(&physical->object);
}

/* If the host has no memory, the reference is never dropped. */
struct reference *physical_refer(struct physical *physical, enum object_kind kind, uint64_t key) {
    struct reference *reference = calloc(1, sizeof *reference);
    if (physical)
        physical->references++;
    if (reference) {
        reference->object = (struct driver_object){.kind = kind, .key = key};
        reference->physical = physical;
        object_link(&reference->object);
    }
    return reference;
}

void physical_drop_descriptor(struct driver_object *descriptor, struct driver_object **dying) {
    object_unlink(descriptor);
    ((struct reference *)descriptor)->physical->descriptors--;
    physical_drop(((struct reference *)descriptor)->physical, dying);
    free(descriptor);
}

void physical_drop_closed_exports(void) {
    if (!objects_any(EXPORTED_DESCRIPTOR))
        return;
    struct driver_object *dying = NULL;
    objects_lock();
    for (struct driver_object *next, *at = object_first(EXPORTED_DESCRIPTOR); at; at = next) {
        const struct stat *exported = &((struct reference *)at)->file;
        struct stat now;
        next = at->next;
        if (fstat((int)at->key, &now) != 0 || now.st_dev != exported->st_dev ||
            now.st_ino != exported->st_ino)
            physical_drop_descriptor(at, &dying);
    }
    objects_unlock();
    physical_end_dying(dying, true);
}
