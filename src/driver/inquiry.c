#include "driver/inquiry.h"

enum {
    FIRST_DELAY_POLLS = 5,
    MAX_DELAY_POLLS = 64,
    /* If two GPUs hang by themselves and none answers, it is the driver. */
    TRIAGE_MAX_SCOUTS = 2,
    /* A scout is likely to get stuck beside the watch, and perhaps for good, so it is in no hurry.
     */
    HANG_TIMEOUTS_BEFORE_SCOUT = 6,
};

static void forget_scout(struct inquiry *inquiry)
{
    scout_recall(&inquiry->scout);
    inquiry->scout = (struct scout){inquiry->scout.pool, .trying = inquiry->scout.trying};
}

void inquiry_reset(struct inquiry *inquiry)
{
    forget_scout(inquiry);
    inquiry->is_triage = inquiry->has_doubts = false;
    inquiry->triage_scouts = 0;
    inquiry->suspects = inquiry->vouched_for = 0;
}

/* A GPU is to blame only if it hangs a fresh process in which another answers. Returns false once
 * there is nothing more to learn. */
static bool triage(struct inquiry *inquiry, const struct watch *watch, struct advice *advice)
{
    struct scout *scout = &inquiry->scout;
    uint64_t stuck = scout_stuck(scout, timing_suspicion_ms(watch->timing));
    inquiry->suspects |= stuck;

    if (inquiry->suspects && scout->answered) {
        advice->leave_out = inquiry->suspects;
        advice->reopen_because = "a call about one GPU holds up all the others";
    } else if ((stuck || !inquiry->triage_scouts) && inquiry->triage_scouts < TRIAGE_MAX_SCOUTS) {
        inquiry->triage_scouts++;
        scout_send(scout, watch_in_use(watch) & ~inquiry->suspects);
    }
    return scout->probe && !scout_stuck(scout, timing_suspicion_ms(watch->timing));
}

static bool lacks_gpus(const struct inquiry *inquiry, const struct node *node)
{
    return node->slot_count <
           MAX(MAX(node->bus.gpu_count, inquiry->expected_gpus), bit_count(node->known));
}

static void schedule(struct inquiry *inquiry, const struct watch *watch, int64_t now_ms)
{
    const struct driver_timing *timing = watch->timing;
    const struct node *node = watch->intake.node;
    uint64_t doubts = watch_failing(watch) | (low_bits(node->slot_count) & ~watch_in_use(watch)) |
                      watch_stuck(watch, HANG_TIMEOUTS_BEFORE_SCOUT * timing->hang_timeout_ms);
    bool has_doubts = watch->is_settled ? doubts || lacks_gpus(inquiry, node)
                                        : !watch->has_spoken && node->driver.pending.waited_ms >=
                                                                    timing->startup_timeout_ms;

    if (has_doubts && (!inquiry->has_doubts || (doubts & ~inquiry->doubts))) {
        inquiry->delay_polls = FIRST_DELAY_POLLS;
        inquiry->due_ms = now_ms + FIRST_DELAY_POLLS * timing->poll_interval_ms;
    }
    inquiry->has_doubts = has_doubts;
    inquiry->doubts = doubts;

    if (!has_doubts) {
        forget_scout(inquiry);
    } else if (!inquiry->scout.probe && now_ms >= inquiry->due_ms) {
        inquiry->delay_polls = MIN(2 * inquiry->delay_polls, MAX_DELAY_POLLS);
        inquiry->due_ms = now_ms + inquiry->delay_polls * timing->poll_interval_ms;
        scout_send(&inquiry->scout, doubts);
    }
}

static void take_news(struct inquiry *inquiry, const struct watch *watch, int64_t now_ms,
                      struct advice *advice)
{
    struct scout *scout = &inquiry->scout;
    uint64_t answered = STEAL_LEAVING(scout->answered, 0);

    if (scout->sees_mismatch)
        advice->reopen_because = "its library and its module no longer match";
    else if (scout->has_driver && !watch->has_spoken)
        advice->reopen_because = "it starts in a new process";
    else if (scout->has_driver && scout->gpu_count != watch->intake.node->slot_count)
        advice->reopen_because = "the number of GPUs has changed";
    else
        advice->readmit = answered & ~watch_in_use(watch);

    /* The watch gets two polls to see the same for itself. */
    if (answered & watch_in_use(watch)) {
        if (!inquiry->vouched_for)
            inquiry->vouched_at_ms = now_ms;
        inquiry->vouched_for |= answered & watch_in_use(watch);
    }
    inquiry->vouched_for &=
        watch_failing(watch) | watch_stuck(watch, timing_suspicion_ms(watch->timing));
    if (inquiry->vouched_for &&
        now_ms - inquiry->vouched_at_ms > 2 * watch->timing->poll_interval_ms)
        advice->reopen_because = "a GPU answers a new process, but not the present one";
}

struct advice inquiry_step(struct inquiry *inquiry, const struct watch *watch, int64_t now_ms,
                           int64_t elapsed_ms)
{
    struct advice advice = {0};
    struct scout *scout = &inquiry->scout;
    scout_observe(scout, now_ms, elapsed_ms);
    if (scout->probe && probe_process_age_ms(scout->probe) >= watch->timing->startup_timeout_ms)
        scout_recall(scout);

    uint64_t in_use = watch_in_use(watch);
    bool are_all_stuck = watch->is_settled && bit_count(in_use) > 1 &&
                         watch_stuck(watch, timing_suspicion_ms(watch->timing)) == in_use;
    if (!are_all_stuck && inquiry->triage_scouts)
        inquiry_reset(inquiry);
    if (are_all_stuck && !inquiry->triage_scouts)
        inquiry->is_triage = true;
    if (inquiry->is_triage)
        inquiry->is_triage = triage(inquiry, watch, &advice);

    if (!inquiry->is_triage && !advice.reopen_because) {
        take_news(inquiry, watch, now_ms, &advice);
        schedule(inquiry, watch, now_ms);
    }
    return advice;
}
