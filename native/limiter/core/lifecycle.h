/* What the slice tells the parts above it. `hooks/lifecycle.c` defines these, so that the linker
 * makes the connection and nothing has to run when the limiter is loaded. */
#pragma once

#include <stdbool.h>

#include "core/grant.h"

/* Once the Grant has been read. Returns NULL, or why the files in `folder` cannot be used. */
const char *on_open(const char *folder, const struct grant_file *grant);

/* Before the process takes a slot. False if it cannot hold memory. */
bool on_join(void);

void on_fork_in_child(void);
