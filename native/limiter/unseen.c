#include "unseen.h"

#include "capture.h"
#include "charges.h"
#include "contexts.h"
#include "driver.h"
#include "slice.h"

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

bool unseen_begin(struct unseen *call) {
    enum borrowing borrowing = call->is_unbounded ? HALF_OF_THE_HEADROOM : MOST_OF_THE_HEADROOM;
    if (!reserve_borrowing(call->gpu, call->expected_mib, borrowing))
        return false;
    call->free_before = free_on_card();
    return true;
}

void unseen_watch(struct unseen *call, unsigned gpu) {
    *call = (struct unseen){.gpu = gpu, .free_before = free_on_card()};
}

bool unseen_end(const struct unseen *call, uint32_t kept_mib) {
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

void unseen_end_blindly(const struct unseen *call, bool has_taken) {
    uint64_t more_mib = call->is_unbounded ? UNBOUNDED_DOUBT_MIB : SOME_DOUBT_MIB;
    if (has_taken)
        add_doubt(call->gpu, clamp32(call->expected_mib + more_mib));
    settle(call->gpu, TALLY_CONTEXT, call->expected_mib, 0);
}

bool unseen_end_and_check(const struct unseen *call, uint32_t kept_mib) {
    return !unseen_end(call, kept_mib) || has_turned_out_to_fit(call->gpu);
}
