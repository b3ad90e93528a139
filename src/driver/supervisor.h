/* Keeps a probe running, and the node's facts current, whatever the driver does. */
#pragma once

#include "driver/platform.h"

#include <event2/event.h>

struct supervisor;

struct supervisor_spec {
    struct platform platform;
    int64_t poll_interval_ms, startup_timeout_ms, hang_timeout_ms;
    bool shows_probe_errors; /* The probe shares our stderr, and so holds it open if stuck. */
    void (*on_event)(const struct gpu_event *event, void *context);
    /* The facts have changed, or time has passed. Follows each batch of events too. */
    void (*on_update)(void *context);
    void *context;
};

struct supervisor *supervisor_new(struct event_base *base, const struct supervisor_spec *spec,
                                  struct node *node);

/* Kills the probes, and does not wait for them. */
void supervisor_free(struct supervisor *supervisor);
