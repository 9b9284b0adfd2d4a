/* The gate, which only a slice with `park-after` loads, ahead of the limiter.
 *
 * A parked process blocks inside the driver, where nobody would hear of it. So each of its calls
 * passes here first, and waits here while the live page says that the gate is shut. */
#pragma once

#include "usage_format.h"

/* What a stub stands for. `stubs.c` lays the named ones out in assembly. */
struct entry {
    void *_Atomic function; /* of a named stub, NULL until its first call */
    const char *name;
    _Atomic uint32_t traits;
};

struct passage {
    void *function;
    struct usage_slot *slot; /* in which the call is counted, if it is */
};

struct passage gate_enter(struct entry *entry);
void gate_leave(struct usage_slot *slot);

/* The process has done something that the driver cannot park. */
void gate_mark(uint32_t marks);

/* Beside a slot's marks: it takes no GPU memory, so a process that has none need not wait. */
#define ONLY_ASKS (1u << 31)

uint32_t traits_of(const char *name);
void *function_behind(const char *name);
