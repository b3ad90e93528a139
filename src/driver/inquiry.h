/* When to send a scout, and what to make of its news. There are two questions for one:
 *
 * - Every lane is stuck. Is it the driver, or one GPU whose call holds a lock of the library's?
 * - A GPU is missing, failing or left out. Would a fresh process find it well? */
#pragma once

#include "driver/scout.h"
#include "driver/watch.h"

struct inquiry {
    struct scout scout;
    unsigned expected_gpus;

    bool is_triage;
    unsigned triage_scouts;
    uint64_t suspects;

    uint64_t doubts; /* The indexes that the present run of scouts is about. */
    bool has_doubts;
    unsigned delay_polls;
    int64_t due_ms;
    uint64_t vouched_for; /* A scout found these well, while the watch did not. */
    int64_t vouched_at_ms;
};

struct advice {
    uint64_t leave_out, readmit; /* Indexes. */
    const char *reopen_because;  /* Static; NULL to keep the present probe. */
};

/* Call at each tick, after watch_observe. */
struct advice inquiry_step(struct inquiry *inquiry, const struct watch *watch, int64_t now_ms,
                           int64_t elapsed_ms);

/* For when the watch has ended: what was learnt about it no longer holds. */
void inquiry_reset(struct inquiry *inquiry);
