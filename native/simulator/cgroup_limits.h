/* The memory limits that drivers from R615 keep for a cgroup. */
#pragma once

#include "machine.h"

/* False if the folder cannot be opened. */
bool cgroup_at(const char *folder, struct cgroup_id *id);
struct cgroup_id own_cgroup(void);

/* NULL if there is none. */
struct driver_limit *limit_on(const struct card *card, struct cgroup_id cgroup);
uint64_t cgroup_used_mib(const struct card *card, struct cgroup_id cgroup);

/* Lowers both figures to what the caller's limit leaves. Returns whether it has one. */
bool apply_own_limit(const struct card *card, uint64_t *total_bytes, uint64_t *free_bytes);
