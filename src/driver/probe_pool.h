/* Every probe process of ours, from its start until it is reaped. One that is stuck in the driver
 * outlives SIGKILL, so their number is capped. */
#pragma once

#include "driver/probe_process.h"

enum { POOL_MAX_PROBES = 4 };

struct probe_pool {
    struct event_base *base;
    const char *driver_root;
    bool keeps_stderr;
    struct driver *driver; /* Its counts of probes are kept here. */
    struct pool_entry {
        struct probe_pool *pool;
        struct probe_process *probe;
        struct probe_spec spec; /* With no on_exit once it is abandoned. */
    } entries[POOL_MAX_PROBES];
};

/* Fails unless `spare` places stay free. The pool frees the probe after its on_exit. */
int pool_start(struct probe_pool *pool, const struct probe_spec *spec, unsigned spare,
               struct probe_process **out, struct error *err);

/* Kills a probe, which may be NULL. Its owner hears no more of it. */
void pool_abandon(struct probe_pool *pool, struct probe_process *probe);

void pool_clear(struct probe_pool *pool);
