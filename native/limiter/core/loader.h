/* What we need of the loader, without depending on libdl or libpthread.
 *
 * The limiter is loaded into every program in a container, and each library that it brings along
 * costs that program's start as much again. */
#pragma once

#include <dlfcn.h>
#include <stdatomic.h>

typedef void *(*dlsym_function)(void *handle, const char *name);
dlsym_function libc_dlsym(void);

void *libc_dlopen(void);
void *libc_dlmopen(void);

/* NULL unless the program has loaded it. The library then stays loaded for good. */
void *loaded_library(const char *soname);
void forget_loader_error(void);
const char *path_of(const void *code);

/* What `pthread_atfork` calls. That one and `pthread_once` are in libpthread before glibc 2.34. */
int __register_atfork(void (*before)(void), void (*in_parent)(void), void (*in_child)(void),
                      void *library);

/* For code that runs inside `dlsym`, which a sanitizer calls before it is ready to check. */
#define BEFORE_SANITIZERS __attribute__((no_sanitize("address", "undefined")))
