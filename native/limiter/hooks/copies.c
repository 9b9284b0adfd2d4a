/* Under a compute share, a copy must not be timed with the kernels around it. A small one is also
 * how many programs wait for their results. Memsets and 2D, 3D or batched copies are not wrapped,
 * so between queued short kernels they are charged with those. */
#include "compute/pacing.h"
#include "core/driver.h"

/* It takes microseconds over any link. */
#define SMALL_BYTES (64u << 10)

#define COPY(name, parameters, ...)                                                                \
    CUresult name parameters {                                                                     \
        if (!times_work)                                                                           \
            return CALL_CUDA(name, __VA_ARGS__);                                                   \
        int64_t began = pacing_pause();                                                            \
        CUresult result = CALL_CUDA(name, __VA_ARGS__);                                            \
        pacing_settle(began, bytes > SMALL_BYTES ? LARGE_COPY : SMALL_COPY);                       \
        return result;                                                                             \
    }
COPY_CALLS(COPY)
