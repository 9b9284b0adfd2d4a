#pragma once

#include <stdbool.h>

#include "usage_format.h"

/* Whether the process that has this PID in the caller's namespace is the slot's. */
bool is_holder(uint32_t pid, const struct usage_slot *holder);
