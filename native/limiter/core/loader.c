#include "core/loader.h"

#include <stddef.h>

#if defined(__x86_64__)
#define OLDEST_DLSYM "GLIBC_2.2.5"
#else
#define OLDEST_DLSYM "GLIBC_2.17"
#endif

/* Since glibc 2.34 these are in libc. Before, they are there only if the program links libdl. */
#pragma weak dlvsym
#pragma weak dlerror
#pragma weak dladdr

/* Before 2.34 libc has these, with which it loads NSS modules. One of those may call `dlsym`. */
__attribute__((weak)) void *__libc_dlopen_mode(const char *name, int mode);
__attribute__((weak)) void *__libc_dlsym(void *handle, const char *name);

BEFORE_SANITIZERS static void *from_libdl(const char *name) {
    return __libc_dlsym(__libc_dlopen_mode("libdl.so.2", RTLD_LAZY), name);
}

#define LOADER(name) (&name ? &name : (__typeof__(&name))from_libdl(#name))

BEFORE_SANITIZERS dlsym_function libc_dlsym(void) {
    static _Atomic(dlsym_function) found;
    if (!found)
        found = &dlvsym ? dlvsym(RTLD_NEXT, "dlsym", OLDEST_DLSYM) : from_libdl("dlsym");
    return found;
}

/* The one after ours, which may be another preloaded library's. */
BEFORE_SANITIZERS static void *next_function(_Atomic(void *) *found, const char *name) {
    if (!*found)
        *found = &dlvsym ? libc_dlsym()(RTLD_NEXT, name) : from_libdl(name);
    return *found;
}

BEFORE_SANITIZERS void *libc_dlopen(void) {
    static _Atomic(void *) found;
    return next_function(&found, "dlopen");
}

void *libc_dlmopen(void) {
    static _Atomic(void *) found;
    return next_function(&found, "dlmopen");
}

void *loaded_library(const char *soname) {
    return ((__typeof__(&dlopen))libc_dlopen())(soname, RTLD_LAZY | RTLD_NOLOAD);
}

void forget_loader_error(void) {
    LOADER(dlerror)();
}

const char *path_of(const void *code) {
    Dl_info place;
    return LOADER(dladdr)(code, &place) ? place.dli_fname : "";
}
