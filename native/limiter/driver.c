#include "driver.h"

#include <dlfcn.h>
#include <stdatomic.h>
#include <stdbool.h>

#if defined(__x86_64__)
#define OLDEST_DLSYM "GLIBC_2.2.5"
#else
#define OLDEST_DLSYM "GLIBC_2.17"
#endif

#define NAME(name) #name,
const char *const entry_point_names[ENTRY_POINT_COUNT] = {WRAPPED_ENTRY_POINTS(NAME)
                                                              CALLED_ENTRY_POINTS(NAME)};

static _Atomic(void *) functions[ENTRY_POINT_COUNT];
static atomic_bool resolved[ENTRY_POINT_COUNT];

BEFORE_SANITIZERS dlsym_function libc_dlsym(void) {
    static _Atomic(dlsym_function) found;
    if (!found)
        found = (dlsym_function)dlvsym(RTLD_NEXT, "dlsym", OLDEST_DLSYM);
    return found;
}

static const char *library_of(enum entry_point entry) {
    return entry_point_names[entry][0] == 'c' ? "libcuda.so.1" : "libnvidia-ml.so.1";
}

/* Looks up a whole library at once, so that no later call needs the loader and its lock.
 * RTLD_NEXT would miss a driver that was loaded with RTLD_LOCAL. The handle is never closed,
 * which keeps the addresses valid. Racing threads store the same values. */
static void resolve_library(const char *soname) {
    void *library = dlopen(soname, RTLD_LAZY | RTLD_NOLOAD);
    for (enum entry_point entry = 0; library && entry < ENTRY_POINT_COUNT; entry++) {
        if (library_of(entry) == soname) {
            functions[entry] = libc_dlsym()(library, entry_point_names[entry]);
            resolved[entry] = true;
        }
    }
    dlerror(); /* What an older driver lacks is no error of the program's. */
}

void *driver_function(enum entry_point entry) {
    if (!atomic_load_explicit(&resolved[entry], memory_order_acquire))
        resolve_library(library_of(entry));
    return atomic_load_explicit(&functions[entry], memory_order_relaxed);
}
