/* The two ways to the driver besides linking: `dlsym` and `cuGetProcAddress`.
 *
 * Both ask the real resolver first, and swap its answer only if that is a function we wrap. So
 * the driver alone decides which variant a name and version mean. */
#include <string.h>

#include "core/behind_gate.h"
#include "core/driver.h"
#include "core/loader.h"
#include "hooks/jump.h"
#include "sizes.h"

#define ADDRESS(name) (void *)name,
static void *const wrappers[] = {WRAPPED_ENTRY_POINTS(ADDRESS)};

static void *swap_if_wrapped(enum entry_point entry, void *found) {
    return found && found == driver_function(entry) ? wrappers[entry] : found;
}

/* Other libraries have names that begin alike, such as cuFileRead. */
static bool is_the_drivers(const char *name, void *found) {
    void *driver = loaded_library("libcuda.so.1");
    bool is_its = driver && name[2] >= 'A' && name[2] <= 'Z' && libc_dlsym()(driver, name) == found;
    forget_loader_error();
    return is_its;
}

static void *dlsym_in_library(void *handle, const char *name) {
    void *found = libc_dlsym()(handle, name), *given = found;
    for (enum entry_point entry = 0; found && given == found && entry < COUNT_OF(wrappers); entry++)
        if (strcmp(name, entry_point_names[entry]) == 0)
            given = swap_if_wrapped(entry, found);
    if (&aliquot_behind_gate && found && is_the_drivers(name, found))
        return aliquot_behind_gate(name, given, __builtin_return_address(0));
    return given;
}

/* RTLD_DEFAULT and RTLD_NEXT search the global scope, where the wrappers already come first. */
__attribute__((used)) BEFORE_SANITIZERS dlsym_function choose_dlsym(void *handle,
                                                                    const char *name) {
    if (handle == RTLD_DEFAULT || handle == RTLD_NEXT)
        return libc_dlsym();
    int may_be_wrapped = (name[0] == 'c' && name[1] == 'u') || (name[0] == 'n' && name[1] == 'v');
    return may_be_wrapped ? dlsym_in_library : libc_dlsym();
}

BY_JUMP(dlsym, choose_dlsym);

static CUresult swap_result(CUresult result, const char *name, void **function) {
    if (result != CUDA_SUCCESS || !function)
        return result;
    for (enum entry_point entry = 0; entry < COUNT_OF(wrappers); entry++)
        if (entry_point_names[entry][0] == 'c')
            *function = swap_if_wrapped(entry, *function);
    if (&aliquot_behind_gate && *function)
        *function = aliquot_behind_gate(name, *function, NULL);
    return result;
}

CUresult cuGetProcAddress(const char *name, void **function, int version, uint64_t flags) {
    return swap_result(CALL_CUDA(cuGetProcAddress, name, function, version, flags), name, function);
}

CUresult cuGetProcAddress_v2(const char *name, void **function, int version, uint64_t flags,
                             int *outcome) {
    return swap_result(CALL_CUDA(cuGetProcAddress_v2, name, function, version, flags, outcome),
                       name, function);
}
