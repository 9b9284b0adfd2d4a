#include "holdings.h"

#include <pthread.h>
#include <search.h>
#include <stdatomic.h>
#include <stdlib.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct {
    void *tree;
    struct holding *list;
    atomic_uint count;
} kinds[HOLDING_KINDS];

void holdings_lock(void) {
    pthread_mutex_lock(&lock);
}

void holdings_unlock(void) {
    pthread_mutex_unlock(&lock);
}

static int compare_keys(const void *left, const void *right) {
    const struct holding *a = left, *b = right;
    return a->key < b->key ? -1 : a->key > b->key;
}

struct holding *holding_find(enum holding_kind kind, uint64_t key) {
    struct holding **found = tfind(&(struct holding){.key = key}, &kinds[kind].tree, compare_keys);
    return found ? *found : NULL;
}

struct holding *holding_first(enum holding_kind kind) {
    return kinds[kind].list;
}

/* If the host has no memory for the tree, the holding is never found again and stays charged. */
void holding_link(struct holding *holding) {
    struct holding **list = &kinds[holding->kind].list;
    struct holding **node = tsearch(holding, &kinds[holding->kind].tree, compare_keys);
    if (node)
        *node = holding;
    if ((holding->next = *list))
        (*list)->link = &holding->next;
    holding->link = list;
    *list = holding;
    kinds[holding->kind].count++;
}

void holding_unlink(struct holding *holding) {
    if (holding_find(holding->kind, holding->key) == holding)
        tdelete(holding, &kinds[holding->kind].tree, compare_keys);
    if ((*holding->link = holding->next))
        holding->next->link = holding->link;
    holding->next = NULL;
    kinds[holding->kind].count--;
}

void holding_put(struct holding *holding) {
    holdings_lock();
    holding_link(holding);
    holdings_unlock();
}

struct holding *holding_take(enum holding_kind kind, uint64_t key) {
    holdings_lock();
    struct holding *holding = holding_find(kind, key);
    if (holding)
        holding_unlink(holding);
    holdings_unlock();
    return holding;
}

void holding_end(struct holding *holding, bool ended) {
    if (!ended) {
        holding_put(holding);
        return;
    }
    if (holding->release)
        holding->release(holding);
    free(holding);
}

static void take_onto(struct holding **taken, enum holding_kind kind,
                      bool (*is_wanted)(const struct holding *, const void *),
                      const void *argument) {
    holdings_lock();
    for (struct holding *next, *holding = kinds[kind].list; holding; holding = next) {
        next = holding->next;
        if (is_wanted(holding, argument)) {
            holding_unlink(holding);
            holding->next = *taken;
            *taken = holding;
        }
    }
    holdings_unlock();
}

struct holding *holdings_take_if(enum holding_kind kind,
                                 bool (*is_wanted)(const struct holding *, const void *),
                                 const void *argument) {
    struct holding *taken = NULL;
    take_onto(&taken, kind, is_wanted, argument);
    return taken;
}

bool holding_ends_with(const struct holding *holding, const void *context) {
    return holding->context == context;
}

struct holding *holdings_take_of(CUcontext context) {
    struct holding *taken = NULL;
    for (enum holding_kind kind = 0; kind < HOLDING_KINDS; kind++)
        if (holdings_any(kind))
            take_onto(&taken, kind, holding_ends_with, context);
    return taken;
}

void holdings_end(struct holding *list, bool ended) {
    for (struct holding *next; list; list = next) {
        next = list->next;
        holding_end(list, ended);
    }
}

bool holdings_any(enum holding_kind kind) {
    return atomic_load_explicit(&kinds[kind].count, memory_order_relaxed) > 0;
}

void holdings_forget(void) {
    pthread_mutex_init(&lock, NULL);
    for (enum holding_kind kind = 0; kind < HOLDING_KINDS; kind++) {
        kinds[kind].tree = NULL;
        kinds[kind].list = NULL;
        kinds[kind].count = 0;
    }
}
