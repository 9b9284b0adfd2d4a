/* What changes in a simulated machine besides its memory. `aliquot/local/sim_faults.py` writes the
 * part up to `cgroups`. */
#pragma once

#include <stdatomic.h>
#include <stdint.h>

#include "cuda_api.h"
#include "timeline.h"
#include "usage_format.h"

#define STATE_MAGIC "ALQSIMUL"
#define XIDS_KEPT 64u
#define LIMITS_KEPT 1024u
#define MIG_PROFILES 10u /* by NVML's numbers */
#define EXCLUSIVE_PROCESS 3
#define FIRST_DRIVER_WITH_CHECKPOINTS 570
#define FIRST_DRIVER_WITH_CUDA_13 580
#define FIRST_DRIVER_WITH_LIMITS 615

enum {
    NVML_HANGS = 1,
    NVML_FAILS = 2,
    HIDDEN_PROCESSES = 4,
    HIDDEN_FIGURES = 8,
    VGPU_GUEST = 16,
    NO_SCRUB = 1 << 5,
    ON_CHIP_RESIDUE = 1 << 6,
    NO_RECYCLING = 1 << 7,
    LEAK = 1 << 8,
    IGNORED_LIMITS = 1 << 9,
    OPEN_COUNTERS = 1 << 10, /* shows only in the driver's parameters, which Python writes */
    CC_ON = 1 << 11,
    CC_DEVTOOLS = 1 << 12,
    HIDDEN_NUMA = 1 << 13,
    CHECKPOINT_HANGS = 1 << 14,
    CHECKPOINT_FAILS = 1 << 15,
    RESTORE_FAILS = 1 << 16,
    INSTANCE_IN_USE = 1 << 17,
    COMPUTE_INSTANCE_HANGS = 1 << 18,
};

/* Of one card. */
enum {
    NARROW_LINK = 1,
    SLOW_LINK = 2,
    REMOTE_NUMA = 4,
    NO_PEER_ACCESS = 8,
    NVLINK_DOWN = 16,
};

enum on_chip_store { REGISTERS, SHARED_MEMORY, LOCAL_MEMORY, ON_CHIP_STORES };

/* A container knows its cgroup by name or, inside a cgroup namespace, only by inode. */
struct cgroup_id {
    uint64_t name_hash, inode;
};

struct driver_limit {
    struct cgroup_id cgroup;
    uint64_t gpu, soft_bytes, hard_bytes;
};

/* Where a process takes the checkpoint calls that others make on it. */
struct mailbox {
    _Atomic uint32_t epoch;   /* of the slot whose process listens */
    _Atomic uint32_t request; /* 0 while there is none */
    _Atomic uint32_t state;
    _Atomic CUresult result; /* of the last request */
};

/* Of a card on which instances can be made. `slices` is 0 for one that the card lacks. */
struct mig_profile {
    char name[16];
    uint32_t id, slices, most, size, starts; /* a bit for each slot at which it may start */
    uint32_t memory_mib, multiprocessors;
};

enum mig_stage { NO_INSTANCE, GPU_INSTANCE, WITH_COMPUTE_INSTANCE };

/* Its index is its device's number, and also the id of its GPU instance. */
struct made_instance {
    _Atomic uint32_t stage;
    uint32_t card, profile, start;
};

struct machine_state {
    char magic[8];
    uint32_t version, driver_branch;
    _Atomic uint32_t faults, xids_raised;
    _Atomic uint8_t lost[MAX_GPUS], needs_reset[MAX_GPUS];
    char unsupported_call[72];
    struct {
        uint32_t gpu, code;
    } xids[XIDS_KEPT];
    uint16_t nvlink_peers[MAX_GPUS]; /* a bit for each */
    _Atomic uint8_t link_faults[MAX_GPUS];
    uint32_t fixed_devices;
    struct mig_profile mig_profiles[MAX_GPUS][MIG_PROFILES];

    struct cgroup_id cgroups[USAGE_SLOTS];
    _Atomic uint8_t is_mps_client[USAGE_SLOTS], compute_modes[MAX_GPUS];
    _Atomic uint32_t leaked_mib[MAX_GPUS], on_chip[MAX_GPUS][ON_CHIP_STORES];
    _Atomic int64_t links_busy_until[MAX_GPUS];
    _Atomic uint32_t limits_set;
    struct driver_limit limits[LIMITS_KEPT];
    _Atomic uint64_t timeline_heads[MAX_GPUS];
    struct timeline timelines[USAGE_SLOTS][MAX_GPUS][2];
    struct mailbox mailboxes[USAGE_SLOTS];
    _Atomic uint32_t mig_changes;
    struct made_instance made[MAX_GPUS];
};
