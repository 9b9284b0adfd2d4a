/* Kernel launches. A kernel's first may be refused, and under a compute share any may wait. */
#include "compute/pacing.h"
#include "core/driver.h"
#include "memory/kernels.h"

/* The same function takes longer on a larger grid. */
static uint64_t kernel_of(CUfunction function, unsigned x, unsigned y, unsigned z) {
    return (uintptr_t)function + ((uint64_t)x * y * z << 40);
}

#define CAREFULLY(function, stream, kernel, call)                                                  \
    __extension__({                                                                                \
        struct launch launch_;                                                                     \
        launch_prepare(&launch_, function, stream)                                                 \
            ?: PACED(stream, kernel, (launch_begin(&launch_), launch_end(&launch_, call)));        \
    })

/* The usual path is a few loads and a jump: a call would have to copy the arguments on the stack.
 */
#define LAUNCH(name, stream, kernel, parameters, ...)                                              \
    __attribute__((noinline, cold)) static CUresult careful_##name parameters {                    \
        return CAREFULLY(function, stream, kernel, CALL_CUDA(name, __VA_ARGS__));                  \
    }                                                                                              \
    CUresult name parameters {                                                                     \
        __typeof__(&name) launch = driver_functions[ENTRY_##name];                                 \
        bool is_usual = launch && !takes_turns() && is_steady((uintptr_t)function);                \
        return (is_usual ? launch : careful_##name)(__VA_ARGS__);                                  \
    }
#define LAUNCH_WITH_PTSZ(name, stream, ...)                                                        \
    LAUNCH(name, stream, __VA_ARGS__) LAUNCH(name##_ptsz, per_thread(stream), __VA_ARGS__)

static const struct launch_shape *shape_of(const void *config) {
    static const struct launch_shape none;
    return config ?: &none;
}

#define GRID kernel_of(function, grid_x, grid_y, grid_z)
#define SHAPE shape_of(config)

/* clang-format off */
LAUNCH_WITH_PTSZ(cuLaunchKernel, stream, GRID,
                 (LAUNCH_PARAMETERS, void **extra), LAUNCH_ARGUMENTS, extra)
LAUNCH_WITH_PTSZ(cuLaunchCooperativeKernel, stream, GRID, (LAUNCH_PARAMETERS), LAUNCH_ARGUMENTS)
LAUNCH_WITH_PTSZ(cuLaunchKernelEx, SHAPE->stream,
                 kernel_of(function, SHAPE->grid[0], SHAPE->grid[1], SHAPE->grid[2]),
                 (const void *config, CUfunction function, void **arguments, void **extra),
                 config, function, arguments, extra)
LAUNCH(cuLaunch, NULL, kernel_of(function, 1, 1, 1), (CUfunction function), function)
LAUNCH(cuLaunchGrid, NULL, kernel_of(function, (unsigned)width, (unsigned)height, 1),
       (CUfunction function, int width, int height), function, width, height)
LAUNCH(cuLaunchGridAsync, stream, kernel_of(function, (unsigned)width, (unsigned)height, 1),
       (CUfunction function, int width, int height, CUstream stream),
       function, width, height, stream)
/* clang-format on */

/* It is timed on the first of its devices. The others run the same kernel for as long. */
CUresult cuLaunchCooperativeKernelMultiDevice(void *launches, unsigned count, unsigned flags) {
    const struct device_launch none = {0}, *first = launches && count ? launches : &none;
    for (unsigned i = 1; launches && i < count; i++) {
        struct launch other;
        if (launch_prepare(&other, first[i].function, first[i].shape.stream))
            return CUDA_ERROR_OUT_OF_MEMORY;
    }
    return CAREFULLY(first->function, first->shape.stream, (uintptr_t)first->function,
                     CALL_CUDA(cuLaunchCooperativeKernelMultiDevice, launches, count, flags));
}
