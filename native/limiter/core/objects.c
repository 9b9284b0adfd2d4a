#include "core/objects.h"

#include <pthread.h>
#include <search.h>
#include <stdatomic.h>
#include <stdlib.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct {
    void *tree;
    struct driver_object *list;
    atomic_uint count;
} kinds[OBJECT_KINDS];

void objects_lock(void) {
    pthread_mutex_lock(&lock);
}

void objects_unlock(void) {
    pthread_mutex_unlock(&lock);
}

static int compare_keys(const void *left, const void *right) {
    const struct driver_object *a = left, *b = right;
    return a->key < b->key ? -1 : a->key > b->key;
}

struct driver_object *object_find(enum object_kind kind, uint64_t key) {
    struct driver_object **found =
        tfind(&(struct driver_object){.key = key}, &kinds[kind].tree, compare_keys);
    return found ? *found : NULL;
}

struct driver_object *object_first(enum object_kind kind) {
    return kinds[kind].list;
}

/* If the host has no memory for the tree, the object is never found again and stays charged. */
void object_link(struct driver_object *object) {
    struct driver_object **list = &kinds[object->kind].list;
    struct driver_object **node = tsearch(object, &kinds[object->kind].tree, compare_keys);
    if (node)
        *node = object;
    if ((object->next = *list))
        (*list)->link = &object->next;
    object->link = list;
    *list = object;
    kinds[object->kind].count++;
}

void object_unlink(struct driver_object *object) {
    if (object_find(object->kind, object->key) == object)
        tdelete(object, &kinds[object->kind].tree, compare_keys);
    if ((*object->link = object->next))
        object->next->link = object->link;
    object->next = NULL;
    kinds[object->kind].count--;
}

void object_put(struct driver_object *object) {
    objects_lock();
    object_link(object);
    objects_unlock();
}

struct driver_object *object_take(enum object_kind kind, uint64_t key) {
    objects_lock();
    struct driver_object *object = object_find(kind, key);
    if (object)
        object_unlink(object);
    objects_unlock();
    return object;
}

void object_end(struct driver_object *object, bool ended) {
    if (!ended) {
        object_put(object);
        return;
    }
    if (object->release)
        object->release(object);
    free(object);
}

static void take_onto(struct driver_object **taken, enum object_kind kind,
                      bool (*is_wanted)(const struct driver_object *, const void *),
                      const void *argument) {
    objects_lock();
    for (struct driver_object *next, *object = kinds[kind].list; object; object = next) {
        next = object->next;
        if (is_wanted(object, argument)) {
            object_unlink(object);
            object->next = *taken;
            *taken = object;
        }
    }
    objects_unlock();
}

struct driver_object *objects_take_if(enum object_kind kind,
                                      bool (*is_wanted)(const struct driver_object *, const void *),
                                      const void *argument) {
    struct driver_object *taken = NULL;
    take_onto(&taken, kind, is_wanted, argument);
    return taken;
}

bool object_ends_with(const struct driver_object *object, const void *context) {
    return object->context == context;
}

struct driver_object *objects_take_of(CUcontext context) {
    struct driver_object *taken = NULL;
    for (enum object_kind kind = 0; kind < OBJECT_KINDS; kind++)
        if (objects_any(kind))
            take_onto(&taken, kind, object_ends_with, context);
    return taken;
}

void objects_end(struct driver_object *list, bool ended) {
    for (struct driver_object *next; list; list = next) {
        next = list->next;
        object_end(list, ended);
    }
}

bool objects_any(enum object_kind kind) {
    return atomic_load_explicit(&kinds[kind].count, memory_order_relaxed) > 0;
}

void objects_forget(void) {
    pthread_mutex_init(&lock, NULL);
    for (enum object_kind kind = 0; kind < OBJECT_KINDS; kind++) {
        kinds[kind].tree = NULL;
        kinds[kind].list = NULL;
        kinds[kind].count = 0;
    }
}
