/* Where a slice's files are. In a container the folder is fixed. Under `aliquot run` it is the one
 * that we were loaded from, so a process has its limits whatever became of its environment. */
#pragma once

#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "core/loader.h"

#define CONTAINER_FOLDER "/.aliquot"
#define GRANT_PATH "/grant/current"
#define LIVE_PATH "/grant/live"
#define MEASURED_PATH "/grant/measured"
#define USAGE_PATH "/usage"

/* Ask before taking a lock, since a constructor may call us with the loader's. */
static inline const char *own_path(void) {
    return access(CONTAINER_FOLDER, F_OK) == 0 ? "" : path_of((void *)path_of);
}

static inline void locate(char path[PATH_MAX], const char *self, const char *file) {
    const char *slash = strrchr(self, '/');
    if (slash)
        snprintf(path, PATH_MAX, "%.*s%s", (int)(slash - self), self, file);
    else
        snprintf(path, PATH_MAX, CONTAINER_FOLDER "%s", file);
}
