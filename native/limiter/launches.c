/* Kernel launches. They are never refused, but under a compute share they may wait. */
#include "driver.h"
#include "pacing.h"
#include "unseen.h"

/* The same function takes longer on a larger grid. */
static uint64_t kernel_of(CUfunction function, unsigned x, unsigned y, unsigned z) {
    return (uintptr_t)function + ((uint64_t)x * y * z << 40);
}

/* The usual path is three loads and a jump: a call would have to copy the arguments on the stack.
 */
#define LAUNCH(name, stream, kernel, parameters, ...)                                              \
    __attribute__((noinline, cold)) static CUresult careful_##name parameters {                    \
        return PACED(stream, kernel, NOTING_LAUNCH(CALL_CUDA(name, __VA_ARGS__)));                 \
    }                                                                                              \
    CUresult name parameters {                                                                     \
        __typeof__(&name) launch = driver_functions[ENTRY_##name];                                 \
        bool is_plain = launch && !next_launch_allocates && !paces_launches;                       \
        return (is_plain ? launch : careful_##name)(__VA_ARGS__);                                  \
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
    return PACED(
        first->shape.stream, (uintptr_t)first->function,
        NOTING_LAUNCH(CALL_CUDA(cuLaunchCooperativeKernelMultiDevice, launches, count, flags)));
}
