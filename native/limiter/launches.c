/* Kernel launches. They are never refused. */
#include "driver.h"
#include "unseen.h"

/* The usual path is two loads and a jump: a call would have to copy the arguments on the stack. */
#define LAUNCH(name, parameters, ...)                                                              \
    __attribute__((noinline, cold)) static CUresult first_##name parameters {                      \
        return NOTING_LAUNCH(CALL_CUDA(name, __VA_ARGS__));                                        \
    }                                                                                              \
    CUresult name parameters {                                                                     \
        __typeof__(&name) launch = driver_functions[ENTRY_##name];                                 \
        return (launch && !next_launch_allocates ? launch : first_##name)(__VA_ARGS__);            \
    }
#define LAUNCH_WITH_PTSZ(name, ...) LAUNCH(name, __VA_ARGS__) LAUNCH(name##_ptsz, __VA_ARGS__)

/* clang-format off */
LAUNCH_WITH_PTSZ(cuLaunchKernel, (LAUNCH_PARAMETERS, void **extra), LAUNCH_ARGUMENTS, extra)
LAUNCH_WITH_PTSZ(cuLaunchCooperativeKernel, (LAUNCH_PARAMETERS), LAUNCH_ARGUMENTS)
LAUNCH_WITH_PTSZ(cuLaunchKernelEx,
                 (const void *config, CUfunction function, void **arguments, void **extra),
                 config, function, arguments, extra)
LAUNCH(cuLaunchCooperativeKernelMultiDevice, (void *launches, unsigned count, unsigned flags),
       launches, count, flags)
LAUNCH(cuLaunch, (CUfunction function), function)
LAUNCH(cuLaunchGrid, (CUfunction function, int width, int height), function, width, height)
LAUNCH(cuLaunchGridAsync, (CUfunction function, int width, int height, CUstream stream),
       function, width, height, stream)
/* clang-format on */
