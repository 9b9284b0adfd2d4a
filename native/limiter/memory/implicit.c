#include "memory/implicit.h"

#include "core/capture.h"
#include "core/contexts.h"
#include "core/driver.h"
#include "core/slice.h"
#include "memory/reserve.h"

/* For a neighbour that has freed memory in the same moment, and so hidden what was taken. */
#define SOME_DOUBT_MIB 16u
#define UNBOUNDED_DOUBT_MIB 1024u

bool find_current_place(struct place *place) {
    if (slice_enter_current(&place->context, &place->gpu) != CUDA_SUCCESS)
        return false;
    place->context = owning_context(place->context);
    return true;
}

static uint64_t free_on_card(void) {
    size_t free_bytes = 0, total_bytes;
    int mode = exchange_capture_mode(CU_CAPTURE_RELAXED);
    CALL_CUDA(cuMemGetInfo_v2, &free_bytes, &total_bytes);
    exchange_capture_mode(mode);
    return free_bytes;
}

bool implicit_begin(struct implicit_allocation *call) {
    enum borrowing borrowing = call->is_unbounded ? HALF_OF_THE_HEADROOM : MOST_OF_THE_HEADROOM;
    if (!reserve_borrowing(call->gpu, call->expected_mib, borrowing))
        return false;
    call->free_before = free_on_card();
    return true;
}

void implicit_watch(struct implicit_allocation *call, unsigned gpu) {
    *call = (struct implicit_allocation){.gpu = gpu, .free_before = free_on_card()};
}

bool implicit_end(const struct implicit_allocation *call, uint32_t kept_mib) {
    uint64_t free_after = free_on_card();
    bool is_as_expected = free_after + kept_mib * MIB == call->free_before;
    if (!is_as_expected) {
        uint64_t more_mib = left_of(blocks_mib(left_of(call->free_before, free_after)), kept_mib);
        add_doubt(call->gpu,
                  clamp32(more_mib + (call->is_unbounded ? UNBOUNDED_DOUBT_MIB : SOME_DOUBT_MIB)));
    }
    settle(call->gpu, TALLY_CONTEXT, call->expected_mib, kept_mib);
    return !is_as_expected;
}

void implicit_end_blindly(const struct implicit_allocation *call, bool has_taken) {
    uint64_t more_mib = call->is_unbounded ? UNBOUNDED_DOUBT_MIB : SOME_DOUBT_MIB;
    if (has_taken)
        add_doubt(call->gpu, clamp32(call->expected_mib + more_mib));
    settle(call->gpu, TALLY_CONTEXT, call->expected_mib, 0);
}

bool implicit_end_and_check(const struct implicit_allocation *call, uint32_t kept_mib) {
    return !implicit_end(call, kept_mib) || has_turned_out_to_fit(call->gpu);
}
