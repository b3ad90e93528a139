/* The probe that the facts come from: how far it has got, and what it is stuck in. */
#pragma once

#include "driver/intake.h"
#include "driver/probe_process.h"
#include "driver/timing.h"

struct watch {
    struct probe_process *probe; /* NULL between probes. */
    const struct driver_timing *timing;
    const bool *is_left_out; /* By lane. */
    struct intake intake;
    bool has_spoken; /* It has said how NVML's start went. */
    bool is_settled; /* Every index has answered, failed, been left out or run out of time. */
};

/* Returns true if the message was an event, and sets *event. */
bool watch_take(struct watch *watch, const struct message *message, struct gpu_event *event);

/* Looks at the board, and brings the node's pending calls up to date. */
void watch_observe(struct watch *watch, int64_t now_ms, int64_t elapsed_ms);

/* A lane is in no call and yet takes no step: the process is stopped, or half dead. */
bool watch_is_frozen(const struct watch *watch);

/* If every GPU without a fault of its own fails with a code that blames none of them, the failure
 * that has lasted longest. */
const struct failure *watch_common_failure(const struct watch *watch);

/* Masks of indexes. */
uint64_t watch_in_use(const struct watch *watch); /* Not left out. */
uint64_t watch_failing(const struct watch *watch);
uint64_t watch_stuck(const struct watch *watch, int64_t for_ms);
