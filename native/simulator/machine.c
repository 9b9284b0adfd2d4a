#include "machine.h"

#include <dlfcn.h>
#include <pthread.h>
#include <string.h>
#include <unistd.h>

#define DEVICES "/dev/aliquot-sim"
#define FOLDER_SIZE (PATH_MAX - 64)

/* Reports look for this symbol, and mark their figures as simulated. */
EXPORT const int aliquot_simulated_driver = 1;

static struct machine machine;
static bool found;

static bool open_state(const char *root) {
    char path[PATH_MAX];
    void *state = NULL;
    snprintf(path, sizeof path, "%s" DEVICES "/state", root);
    map_versioned_file(path, STATE_MAGIC, sizeof *machine.state, true, &state);
    return (machine.state = state) != NULL;
}

/* Not the environment: a real driver works under `env -i` too. */
static bool find_root(char root[FOLDER_SIZE]) {
    Dl_info self;
    if (!dladdr(&machine, &self))
        return false;
    snprintf(root, FOLDER_SIZE, "%s", self.dli_fname);
    for (char *slash; (slash = strrchr(root, '/'));) {
        char path[PATH_MAX];
        *slash = '\0';
        snprintf(path, sizeof path, "%s" DEVICES "/memory", root);
        if (access(path, F_OK) == 0)
            return !slots_open(&machine.ledger.slots, path) && open_state(root);
    }
    return false;
}

/* One line: UUID in hex, device minor, total and reserved MiB, parent, compute slices,
 * multiprocessors, threads on each, compute capability, name. */
static bool read_card(const char *root, unsigned number, struct card *card) {
    char path[PATH_MAX], hex[33];
    snprintf(path, sizeof path, "%s" DEVICES "/gpu%u", root, number);
    FILE *file = fopen(path, "re");
    if (!file)
        return false;
    int fields = fscanf(file, "%32s %u %u %u %d %u %u %u %d.%d %127[^\n]", hex, &card->minor,
                        &card->total_mib, &card->reserved_mib, &card->parent, &card->compute_slices,
                        &card->multiprocessors, &card->threads_per_multiprocessor,
                        &card->capability_major, &card->capability_minor, card->name);
    fclose(file);
    if (fields != 11 || strlen(hex) != 32)
        return false;
    for (unsigned i = 0; i < sizeof card->uuid.bytes; i++)
        sscanf(hex + 2 * i, "%2hhx", &card->uuid.bytes[i]);
    uuid_to_text(&card->uuid, card->uuid_text);
    if (is_instance(card))
        memcpy(card->uuid_text, "MIG", strlen("MIG"));
    card->number = number;
    card->bus = bus_of(slot_of(card));
    return true;
}

static void discover(void) {
    char root[FOLDER_SIZE] = "", monitor[PATH_MAX];
    found = find_root(root);
    snprintf(monitor, sizeof monitor, "%s" DEVICES "/mig-monitor", root);
    snprintf(machine.contents_path, sizeof machine.contents_path, "%s" DEVICES "/contents", root);
    machine.may_monitor_mig = access(monitor, F_OK) == 0;
    for (unsigned number = 0; found && number < MAX_GPUS; number++)
        if (read_card(root, number, &machine.cards[machine.card_count]))
            machine.card_count++;
    bool has_divisible = false;
    for (unsigned index = 0; index < machine.card_count; index++)
        has_divisible |= is_divisible(&machine, &machine.cards[index]);
    for (unsigned n = has_divisible ? machine.state->fixed_devices : MAX_GPUS; n < MAX_GPUS; n++)
        machine.cards[machine.card_count++] =
            (struct card){.number = n, .made = &machine.state->made[n], .is_absent = true};
}

/* A container is given an instance by the node of its compute instance. `sim_mig.py` lists the
 * same minors. */
static bool is_given(const struct card *instance) {
    char node[64];
    unsigned minor = 3 + 9 * (MAX_GPUS * instance->minor + instance->number) + 1;
    snprintf(node, sizeof node, "/dev/nvidia-caps/nvidia-cap%u", minor);
    return machine.may_monitor_mig || access(node, F_OK) == 0;
}

/* As on a real card, the same place gives the same UUID again. */
static void describe_instance(struct card *part) {
    struct made_instance *made = part->made;
    const struct card *card = machine.cards;
    while (card != part && (is_instance(card) || card->number != made->card))
        card++;
    if (made->stage == NO_INSTANCE || card == part) {
        part->is_absent = true;
        return;
    }
    const struct mig_profile *profile =
        &machine.state->mig_profiles[card->number][made->profile % MIG_PROFILES];
    struct card now = *card;
    now.number = part->number;
    now.parent = (int)card->number;
    now.made = made;
    now.compute_slices = profile->slices;
    now.multiprocessors = profile->multiprocessors;
    now.total_mib = profile->memory_mib;
    now.reserved_mib = 0;
    now.uuid.bytes[0] ^= (unsigned char)(1 + made->start + 16 * made->profile);
    uuid_to_text(&now.uuid, now.uuid_text);
    memcpy(now.uuid_text, "MIG", strlen("MIG"));
    snprintf(now.name, sizeof now.name, "%.64s MIG %.15s", card->name, profile->name);
    now.is_absent = made->stage != WITH_COMPUTE_INSTANCE || !is_given(&now);
    *part = now;
}

struct machine *follow_instances(struct machine *all) {
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static _Atomic uint32_t followed;
    if (!all || all->state->mig_changes == followed)
        return all;
    pthread_mutex_lock(&lock);
    uint32_t changes = all->state->mig_changes;
    for (unsigned index = 0; changes != followed && index < all->card_count; index++)
        if (all->cards[index].made)
            describe_instance(&all->cards[index]);
    followed = changes;
    pthread_mutex_unlock(&lock);
    return all;
}

struct machine *machine_open(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, discover);
    return found ? &machine : NULL;
}

enum architecture architecture_of(const struct card *card) {
    int capability = 10 * card->capability_major + card->capability_minor;
    if (capability >= 90)
        return capability >= 100 ? BLACKWELL : HOPPER;
    return capability == 89 ? ADA : capability >= 80 ? AMPERE : capability == 75 ? TURING : VOLTA;
}

int cuda_version(void) {
    if (!machine_open() || machine.state->driver_branch >= FIRST_DRIVER_WITH_CUDA_13)
        return 13000;
    return machine.state->driver_branch < FIRST_DRIVER_WITH_CHECKPOINTS ? 12040 : 12080;
}

uint64_t managed_mib(const struct card *card) {
    const struct slots *slots = &machine.ledger.slots;
    uint64_t mib = 0;
    int fd = slots_reopen(slots);
    for (unsigned index = 0, end = slots_to_read(slots); index < end; index++) {
        const struct usage_slot *slot = &slots->file->slots[index];
        uint32_t held_mib = (uint32_t)slot->accounts[card->number].charge;
        mib += held_mib && !slot->pid && slot_is_alive(fd, index) ? held_mib : 0;
    }
    close(fd);
    return mib;
}

const struct card *whole_card(const struct machine *all, const struct card *card) {
    for (unsigned index = 0; is_instance(card) && index < all->card_count; index++)
        if (card->parent == (int)all->cards[index].number && !is_instance(&all->cards[index]))
            return &all->cards[index];
    return card;
}
