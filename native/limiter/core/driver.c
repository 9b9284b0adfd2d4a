#include "core/driver.h"

#include <stdbool.h>

#include "core/loader.h"

#define NAME(name) #name,
const char entry_point_names[ENTRY_POINT_COUNT][LONGEST_NAME] = {WRAPPED_ENTRY_POINTS(NAME)
                                                                     CALLED_ENTRY_POINTS(NAME)};

_Atomic(void *) driver_functions[ENTRY_POINT_COUNT];
static atomic_bool resolved[ENTRY_POINT_COUNT];

static const char *library_of(enum entry_point entry) {
    return entry_point_names[entry][0] == 'c' ? "libcuda.so.1" : "libnvidia-ml.so.1";
}

/* Looks up a whole library at once, so that no later call needs the loader and its lock.
 * RTLD_NEXT would miss a driver that was loaded with RTLD_LOCAL.
 * Racing threads store the same values. */
static void resolve_library(const char *soname) {
    void *library = loaded_library(soname);
    for (enum entry_point entry = 0; library && entry < ENTRY_POINT_COUNT; entry++) {
        if (library_of(entry) == soname) {
            driver_functions[entry] = libc_dlsym()(library, entry_point_names[entry]);
            resolved[entry] = true;
        }
    }
    forget_loader_error(); /* What an older driver lacks is no error of the program's. */
}

void *resolve_driver_function(enum entry_point entry) {
    if (!resolved[entry])
        resolve_library(library_of(entry));
    return driver_functions[entry];
}
