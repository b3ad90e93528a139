/* The driver's facts and the findings drawn from them, kept current and logged as they change.
 * The agent runs one, and so does a command that finds no agent. */
#pragma once

#include "config/settings.h"
#include "health/snapshot.h"

#include <event2/event.h>

struct monitor;

struct monitor_spec {
    const struct settings *settings;
    bool is_agent;
    void (*on_update)(void *context); /* Facts or findings may have changed. */
    void *context;
};

struct monitor *monitor_new(struct event_base *base, const struct monitor_spec *spec);
void monitor_free(struct monitor *monitor);

/* It is ready if the driver has answered with GPUs. */
void monitor_snapshot(const struct monitor *monitor, struct snapshot *out);

/* The driver has failed to start, or has not done so in time. */
bool monitor_has_no_driver(const struct monitor *monitor);
