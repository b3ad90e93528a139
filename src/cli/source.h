/* Where a command gets its view: from the agent or, if none runs, from the driver itself. */
#pragma once

#include "config/settings.h"
#include "control/view.h"

/* Starts as zeros, but for `settings`. */
struct source {
    struct settings *settings;
    /* An agent may be running, with fences of its own, but this user cannot reach it. */
    bool is_shut_out;

    struct event_base *base;
    struct monitor *monitor;
    bool awaits_driver;
};

/* `command` is what the agent calls the view, and `make` builds the same one here. Takes no longer
 * than the timeout setting. */
int source_get(struct source *source, const char *command, json_t *(*make)(const struct snapshot *),
               json_t **out, struct error *err);

/* Lets time pass, while any probe of ours goes on reading. */
void source_pause(struct source *source, int64_t duration_ms);

void source_clear(struct source *source);
