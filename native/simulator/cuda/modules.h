/* Modules, libraries and their kernels. Callers of these functions hold no lock. */
#pragma once

#include "kernel_effects.h"
#include "process.h"

/* `spin` takes nanoseconds, whatever its grid. The others are `aliquot bench`'s: `churn` takes
 * rounds of arithmetic, and `sweep` bytes to read and write. */
enum kernel { INSTANT, SPIN, CHURN, SWEEP, KERNEL_KINDS };

/* Code in one context. */
struct copy {
    struct copy *next;
    CUcontext context;
    uint64_t serial; /* the context's, since a primary one's address is used again */
    uint32_t mib;
};

/* A module, a library, a kernel of either, or a variable. */
struct cuda_module {
    struct cuda_module *next;
    char *text; /* a module's image, or else a name */
    uint32_t mib;
    bool is_library, is_unloaded;
    struct copy *copies;
    CUfunction members; /* linked by `next` */

    CUmodule module;     /* of a member */
    CUfunction function; /* a library's kernel has a second handle, for `cuKernelGetFunction` */
    CUfunction kernel;   /* and that one this */
    enum kernel kind;
    kernel_effect *effect;
    uint32_t stack_bytes;
    _Atomic uint64_t last_serial; /* of the context in which it last ran */
    CUdeviceptr address;          /* of a variable */
};

/* Loads a kernel's code, and its library if need be. */
CUresult load_function(CUfunction function, CUcontext context);

/* Grows the context's stack to this, for good. */
CUresult need_stack(CUcontext context, uint32_t bytes);

/* For a new context. Its caller holds the lock. */
CUresult place_eager_libraries(CUcontext context);
