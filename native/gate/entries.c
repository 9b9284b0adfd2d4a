/* What lies behind a name, and what a call to it means for parking. */
#include <string.h>

#include "core/loader.h"
#include "gate.h"
#include "sizes.h"

/* By the beginnings of their names. The limiter's tallies show managed memory and the other ways to
 * share it, which end when the memory is freed. */
static const struct {
    char prefix[36];
    uint32_t traits;
} known[] = {
    {"cuInit", ONLY_ASKS},
    {"cuDriverGetVersion", ONLY_ASKS},
    {"cuGetProcAddress", ONLY_ASKS},
    {"cuGetError", ONLY_ASKS},
    {"cuGetExportTable", ONLY_ASKS},
    {"cuDeviceGet", ONLY_ASKS},
    {"cuDeviceTotalMem", ONLY_ASKS},
    {"cuDevicePrimaryCtxGetState", ONLY_ASKS},
    {"cuCtxGetCurrent", ONLY_ASKS},
    {"cuModuleGetLoadingMode", ONLY_ASKS},
    {"cuIpcGetEventHandle", USES_SHARING},
    {"cuIpcOpenEventHandle", USES_SHARING},
    {"cuMemPoolExport", USES_SHARING},
    {"cuMemPoolImport", USES_SHARING},
    {"cuMemGetHandleForAddressRange", USES_SHARING},
    {"cuMulticastAddDevice", USES_SHARING},
    {"cuImportExternal", USES_SHARING},
    {"cuGraphicsMapResources", USES_SHARING},
};

uint32_t traits_of(const char *name) {
    for (unsigned i = 0; i < COUNT_OF(known); i++)
        if (strncmp(name, known[i].prefix, strlen(known[i].prefix)) == 0)
            return known[i].traits;
    return 0;
}

/* The limiter's wrapper, or else the driver's own, which a module may have loaded for itself. A
 * program that has found our stub by its name alone takes the driver to be loaded. */
void *function_behind(const char *name) {
    void *driver = ((__typeof__(&dlopen))libc_dlopen())("libcuda.so.1", RTLD_LAZY);
    void *function = libc_dlsym()(RTLD_NEXT, name);
    if (!function && driver)
        function = libc_dlsym()(driver, name);
    forget_loader_error();
    return function;
}
