#include "driver/probe_pool.h"

#include <errno.h>

/* With NULL, finds a free place. */
static struct pool_entry *find_entry(struct probe_pool *pool, const struct probe_process *probe)
{
    struct pool_entry *entry = pool->entries;
    while (entry->probe != probe)
        entry++;
    return entry;
}

static void on_message(const struct message *message, void *context)
{
    struct pool_entry *entry = context;
    entry->spec.on_message(message, entry->spec.context);
}

static void on_probe_exit(const char *how, void *context)
{
    struct pool_entry *entry = context;
    if (entry->spec.on_exit)
        entry->spec.on_exit(how, entry->spec.context);
    probe_process_free(STEAL(entry->probe));
    entry->pool->driver->probe_count--;
}

int pool_start(struct probe_pool *pool, const struct probe_spec *spec, unsigned spare,
               struct probe_process **out, struct error *err)
{
    if (pool->driver->probe_count + spare >= POOL_MAX_PROBES)
        return error_set(err, -EBUSY,
                         "%u probes are stuck in the driver and cannot be killed; if this lasts, "
                         "reboot the node",
                         pool->driver->probe_count);

    struct pool_entry *entry = find_entry(pool, NULL);
    struct probe_spec own = *spec;
    own.driver_root = pool->driver_root;
    own.keeps_stderr = pool->keeps_stderr;
    own.on_message = on_message;
    own.on_exit = on_probe_exit;
    own.context = entry;
    if (probe_process_start(pool->base, &own, &entry->probe, err) < 0)
        return err->code;

    entry->pool = pool;
    entry->spec = *spec;
    pool->driver->probe_count++;
    pool->driver->probe_starts++;
    *out = entry->probe;
    return 0;
}

void pool_abandon(struct probe_pool *pool, struct probe_process *probe)
{
    if (!probe)
        return;
    find_entry(pool, probe)->spec.on_exit = NULL;
    probe_process_kill(probe);
}

void pool_clear(struct probe_pool *pool)
{
    for (unsigned i = 0; i < POOL_MAX_PROBES; i++)
        probe_process_free(STEAL(pool->entries[i].probe));
}
