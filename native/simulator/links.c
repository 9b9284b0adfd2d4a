#include "links.h"

#include "clock.h"

#define NARROW_WIDTH 4u
#define NVLINKS_LOST 2u
#define BUSY_NS SECOND_NS

/* The shares of a link's rate that copies reach. */
#define OVER_PCIE 0.8
#define OVER_NVLINK 0.9
#define FROM_A_REMOTE_NODE 0.6
#define THROUGH_THE_HOST 0.4

static struct machine_state *state(void) {
    return machine_open()->state;
}

bool has_link_fault(const struct card *card, unsigned fault) {
    return state()->link_faults[slot_of(card)] & fault;
}

unsigned best_generation(const struct card *card) {
    enum architecture architecture = architecture_of(card);
    return architecture >= HOPPER ? 5 : architecture >= AMPERE ? 4 : 3;
}

static unsigned loaded_generation(const struct card *card) {
    return has_link_fault(card, SLOW_LINK) ? 1 : best_generation(card);
}

unsigned current_generation(const struct card *card) {
    return is_link_busy(card) ? loaded_generation(card) : 1;
}

unsigned current_width(const struct card *card) {
    return has_link_fault(card, NARROW_LINK) ? NARROW_WIDTH : FULL_WIDTH;
}

bool is_link_busy(const struct card *card) {
    return now_ns() < state()->links_busy_until[slot_of(card)];
}

void keep_link_busy(const struct card *card) {
    state()->links_busy_until[slot_of(card)] = now_ns() + BUSY_NS;
}

enum path path_between(const struct card *one, const struct card *other) {
    unsigned a = slot_of(one), b = slot_of(other);
    if (a == b)
        return SAME_CARD;
    if (state()->faults & HIDDEN_NUMA)
        return HOST_BRIDGE;
    if (a / 2 == b / 2)
        return ONE_SWITCH;
    return a / CARDS_IN_A_NODE == b / CARDS_IN_A_NODE ? SAME_NODE : ACROSS_NODES;
}

static bool may_have_peers(const struct card *card) {
    return card->parent == PLAIN_CARD && !has_link_fault(card, NO_PEER_ACCESS) &&
           !(state()->faults & VGPU_GUEST);
}

bool are_peers(const struct card *one, const struct card *other) {
    return one != other && may_have_peers(one) && may_have_peers(other);
}

unsigned nvlinks_of(const struct card *card) {
    if (!state()->nvlink_peers[slot_of(card)])
        return 0;
    enum architecture architecture = architecture_of(card);
    return architecture >= HOPPER ? 18 : architecture >= AMPERE ? 12 : 6;
}

int bridged_slot(const struct card *card) {
    unsigned peers = state()->nvlink_peers[slot_of(card)];
    return __builtin_popcount(peers) == 1 ? __builtin_ctz(peers) : -1;
}

unsigned active_nvlinks_of(const struct card *card) {
    int far_end = bridged_slot(card);
    bool is_hurt = has_link_fault(card, NVLINK_DOWN) ||
                   (far_end >= 0 && state()->link_faults[far_end] & NVLINK_DOWN);
    return nvlinks_of(card) && is_hurt ? nvlinks_of(card) - NVLINKS_LOST : nvlinks_of(card);
}

unsigned nvlinks_between(const struct card *one, const struct card *other) {
    if (!(state()->nvlink_peers[slot_of(one)] >> slot_of(other) & 1))
        return 0;
    return (unsigned)earlier(active_nvlinks_of(one), active_nvlinks_of(other));
}

static double pcie_rate(const struct card *card) {
    static const double lane[] = {[1] = 0.25, 0.5, 0.985, 1.969, 3.938};
    return lane[loaded_generation(card)] * current_width(card);
}

double host_rate(const struct card *card) {
    return pcie_rate(card) * (has_link_fault(card, REMOTE_NUMA) ? FROM_A_REMOTE_NODE : OVER_PCIE);
}

double peer_rate(const struct card *one, const struct card *other, bool is_direct) {
    if (is_direct && nvlinks_between(one, other))
        return nvlinks_between(one, other) * (NVLINK_MEGABYTES / 1000.0) * OVER_NVLINK;
    double slower = pcie_rate(one) < pcie_rate(other) ? pcie_rate(one) : pcie_rate(other);
    return slower * (is_direct ? OVER_PCIE : THROUGH_THE_HOST);
}
