#include <stdlib.h>
#include <unistd.h>

#include "api.h"
#include "heap.h"
#include "modules.h"
#include "process.h"

#define STACK_DEPTH 64
#define DEFAULT_LIMITS                                                                             \
    {[CU_LIMIT_STACK] = 1024, [CU_LIMIT_PRINTF_FIFO] = MIB, [CU_LIMIT_HEAP] = 8 * MIB}

static __thread CUcontext stack[STACK_DEPTH];
static __thread unsigned depth;

/* Ended contexts stay on this list, so that a stale handle is an error and not a crash. */
static CUcontext created;
static struct cuda_context primaries[MAX_GPUS];
static unsigned primary_references[MAX_GPUS];

/* Real ones follow the threads that the card can hold: 534 MiB on an H100. */
static uint32_t context_mib(CUdevice device) {
    const char *given_mib = getenv("ALIQUOT_SIM_CONTEXT_MIB");
    return given_mib ? (uint32_t)atoi(given_mib)
                     : blocks_mib(resident_threads(card_of(device)) * 2048) + 6;
}

static void end(CUcontext context) {
    if (!context->alive)
        return;
    heap_free_all(context);
    count_context(context->device, -1);
    give_back_memory(OWN_ACCOUNT, context->device, context->hidden_mib);
    context->alive = false;
}

static CUresult start(CUcontext context, CUdevice device, unsigned flags) {
    static uint64_t serial;
    uint32_t mib = context_mib(device);
    TRY(check_admitted(device));
    if (!take_memory(OWN_ACCOUNT, device, mib))
        return CUDA_ERROR_OUT_OF_MEMORY;
    *context = (struct cuda_context){.device = device,
                                     .flags = flags,
                                     .alive = true,
                                     .serial = ++serial,
                                     .hidden_mib = mib,
                                     .limits = DEFAULT_LIMITS};
    count_context(device, 1);
    if (place_eager_libraries(context) != CUDA_SUCCESS) {
        end(context);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    /* A real driver takes a good part of a second. Benchmarks ask for that. */
    const char *delay_ms = getenv("ALIQUOT_SIM_CONTEXT_MS");
    if (delay_ms)
        usleep(1000 * (unsigned)atoi(delay_ms));
    return CUDA_SUCCESS;
}

CUcontext next_living_context(CUcontext context) {
    do {
        bool is_primary = context >= primaries && context < primaries + MAX_GPUS - 1;
        context = !context                              ? primaries
                  : is_primary                          ? context + 1
                  : context == primaries + MAX_GPUS - 1 ? created
                                                        : context->next;
    } while (context && (!context->alive || context->primary));
    return context;
}

static bool was_created(CUcontext context) {
    CUcontext known = created;
    while (known && known != context)
        known = known->next;
    return known != NULL;
}

static CUresult check_context(CUcontext context) {
    TRY(check_initialised());
    lock_driver();
    bool known = was_created(context) || (context >= primaries && context < primaries + MAX_GPUS);
    unlock_driver();
    return known ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT;
}

CUresult current_context(CUcontext *context) {
    TRY(check_initialised());
    if (!depth)
        return CUDA_ERROR_INVALID_CONTEXT;
    *context = stack[depth - 1]->primary ?: stack[depth - 1];
    return (*context)->alive ? check_present((*context)->device) : CUDA_ERROR_CONTEXT_IS_DESTROYED;
}

CUresult cuCtxCreate_v2(CUcontext *context, unsigned flags, CUdevice device) {
    TRY(check_device(device));
    REQUIRE(context && depth < STACK_DEPTH);
    CUcontext made = calloc(1, sizeof *made);
    lock_driver();
    CUresult result = made ? start(made, device, flags) : CUDA_ERROR_OUT_OF_MEMORY;
    if (made) { /* Also if it has failed, since a library may point to it. */
        made->next = created;
        created = made;
    }
    if (result == CUDA_SUCCESS)
        *context = stack[depth++] = made;
    unlock_driver();
    return result;
}

CUresult cuCtxCreate(CUcontext *context, unsigned flags, CUdevice device) {
    return cuCtxCreate_v2(context, flags, device);
}

CUresult cuCtxCreate_v3(CUcontext *context, void *affinities, int affinity_count, unsigned flags,
                        CUdevice device) {
    REQUIRE(affinities || !affinity_count);
    return cuCtxCreate_v2(context, flags, device);
}

CUresult cuCtxCreate_v4(CUcontext *context, void *parameters, unsigned flags, CUdevice device) {
    (void)parameters;
    return cuCtxCreate_v2(context, flags, device);
}

CUresult cuCtxDestroy_v2(CUcontext context) {
    TRY(check_initialised());
    REQUIRE(context);
    lock_driver();
    bool valid = was_created(context) && context->alive && !context->primary;
    if (valid)
        end(context);
    unlock_driver();
    if (valid && depth && stack[depth - 1] == context)
        depth--;
    return valid ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT;
}

CUresult cuCtxDestroy(CUcontext context) {
    return cuCtxDestroy_v2(context);
}

CUresult cuCtxGetCurrent(CUcontext *context) {
    TRY(check_initialised());
    REQUIRE(context);
    *context = depth ? stack[depth - 1] : NULL;
    return CUDA_SUCCESS;
}

CUresult cuCtxSetCurrent(CUcontext context) {
    TRY(context ? check_context(context) : check_initialised());
    if (depth)
        depth--;
    if (context)
        stack[depth++] = context;
    return CUDA_SUCCESS;
}

CUresult cuCtxPushCurrent_v2(CUcontext context) {
    TRY(check_context(context));
    REQUIRE(depth < STACK_DEPTH);
    stack[depth++] = context;
    return CUDA_SUCCESS;
}

CUresult cuCtxPopCurrent_v2(CUcontext *context) {
    TRY(check_initialised());
    if (!depth)
        return CUDA_ERROR_INVALID_CONTEXT;
    depth--;
    if (context)
        *context = stack[depth];
    return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice_v2(CUdevice *device, CUcontext context) {
    TRY(context ? check_context(context) : current_context(&context));
    REQUIRE(device);
    *device = context->device;
    return CUDA_SUCCESS;
}

CUresult cuCtxGetDevice(CUdevice *device) {
    return cuCtxGetDevice_v2(device, NULL);
}

CUresult cuDevicePrimaryCtxRetain(CUcontext *context, CUdevice device) {
    TRY(check_device(device));
    REQUIRE(context);
    lock_driver();
    CUresult result = primaries[device].alive ? CUDA_SUCCESS : start(&primaries[device], device, 0);
    if (result == CUDA_SUCCESS) {
        primary_references[device]++;
        *context = &primaries[device];
    }
    unlock_driver();
    return result;
}

CUresult cuDevicePrimaryCtxRelease_v2(CUdevice device) {
    TRY(check_device(device));
    lock_driver();
    bool retained = primary_references[device] > 0;
    if (retained && --primary_references[device] == 0)
        end(&primaries[device]);
    unlock_driver();
    return retained ? CUDA_SUCCESS : CUDA_ERROR_INVALID_CONTEXT;
}

CUresult cuDevicePrimaryCtxRelease(CUdevice device) {
    return cuDevicePrimaryCtxRelease_v2(device);
}

/* A reset ends the context but releases no reference to it. */
CUresult cuDevicePrimaryCtxReset_v2(CUdevice device) {
    TRY(check_device(device));
    lock_driver();
    end(&primaries[device]);
    unlock_driver();
    return CUDA_SUCCESS;
}

CUresult cuDevicePrimaryCtxReset(CUdevice device) {
    return cuDevicePrimaryCtxReset_v2(device);
}

CUresult cuDevicePrimaryCtxGetState(CUdevice device, unsigned *flags, int *active) {
    TRY(check_device(device));
    REQUIRE(flags && active);
    lock_driver();
    *flags = primaries[device].flags;
    *active = primaries[device].alive;
    unlock_driver();
    return CUDA_SUCCESS;
}

CUresult cuGreenCtxCreate(CUgreenCtx *green, void *resources, CUdevice device, unsigned flags) {
    TRY(check_device(device));
    REQUIRE(green && resources);
    CUcontext primary, made = malloc(sizeof *made);
    CUresult result = made ? cuDevicePrimaryCtxRetain(&primary, device) : CUDA_ERROR_OUT_OF_MEMORY;
    if (result != CUDA_SUCCESS) {
        free(made);
        return result;
    }
    lock_driver();
    *made = (struct cuda_context){
        .next = created, .device = device, .flags = flags, .alive = true, .primary = primary};
    *green = created = made;
    unlock_driver();
    return CUDA_SUCCESS;
}

CUresult cuCtxFromGreenCtx(CUcontext *context, CUgreenCtx green) {
    TRY(check_context(green));
    REQUIRE(context && green->primary && green->alive);
    *context = green;
    return CUDA_SUCCESS;
}

CUresult cuGreenCtxDestroy(CUgreenCtx green) {
    TRY(cuCtxFromGreenCtx(&green, green));
    green->alive = false;
    return cuDevicePrimaryCtxRelease_v2(green->device);
}

CUresult cuCtxGetLimit(size_t *value, int limit) {
    CUcontext context;
    TRY(current_context(&context));
    REQUIRE(value && limit >= 0 && limit <= CU_LIMIT_HEAP);
    *value = context->limits[limit];
    return CUDA_SUCCESS;
}

/* A context's own size includes the defaults. */
static int64_t limit_mib(CUdevice device, int limit, size_t value) {
    static const size_t defaults[] = DEFAULT_LIMITS;
    uint64_t copies = limit == CU_LIMIT_STACK ? resident_threads(card_of(device)) : 1;
    return blocks_mib(times(left_of(value, defaults[limit]), copies));
}

static CUresult set_limit(CUcontext context, int limit, size_t value) {
    if (!resize_hidden(context, limit_mib(context->device, limit, value) -
                                    limit_mib(context->device, limit, context->limits[limit])))
        return CUDA_ERROR_OUT_OF_MEMORY;
    context->limits[limit] = value;
    return CUDA_SUCCESS;
}

static CUresult raise_stack(CUcontext context, uint32_t bytes) {
    return bytes > context->limits[CU_LIMIT_STACK] ? set_limit(context, CU_LIMIT_STACK, bytes)
                                                   : CUDA_SUCCESS;
}

CUresult need_stack(CUcontext context, uint32_t bytes) {
    return bytes ? LOCKED(raise_stack(context, bytes)) : CUDA_SUCCESS;
}

CUresult cuCtxGetStreamPriorityRange(int *least, int *greatest) {
    CUcontext context;
    TRY(current_context(&context));
    if (least)
        *least = 0;
    if (greatest)
        *greatest = GREATEST_PRIORITY;
    return CUDA_SUCCESS;
}

CUresult cuCtxSetLimit(int limit, size_t value) {
    CUcontext context;
    TRY(current_context(&context));
    REQUIRE(limit >= 0 && limit <= CU_LIMIT_HEAP);
    return LOCKED(set_limit(context, limit, value));
}
