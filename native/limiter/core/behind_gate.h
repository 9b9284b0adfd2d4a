/* How the limiter hands out the driver's functions where `native/gate` is loaded too. */
#pragma once

#include <stdbool.h>

/* A stub that calls `function` through the gate. `caller` is who looks it up, or NULL. */
__attribute__((weak, visibility("default"))) void *
aliquot_behind_gate(const char *name, void *function, const void *caller);
