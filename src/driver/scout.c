#include "driver/scout.h"

/* A lane looks this often whether its turn has come. */
enum { SCOUT_POLL_INTERVAL_MS = 10 };

void scout_recall(struct scout *scout)
{
    pool_abandon(scout->pool, STEAL(scout->probe));
}

static void try_next(struct scout *scout)
{
    if (!scout->untried) {
        scout_recall(scout);
        return;
    }
    uint64_t later = scout->untried & ~low_bits(scout->trying + 1);
    scout->trying = __builtin_ctzll(later ?: scout->untried);
    scout->untried &= ~BIT(scout->trying);
    probe_process_leave_out(scout->probe, scout->trying, false);
}

static void on_message(const struct message *message, void *context)
{
    struct scout *scout = context;
    if (message->type == MESSAGE_DRIVER && !scout->has_driver) {
        scout->has_driver = message->driver.result.code == NVML_SUCCESS;
        scout->sees_mismatch = message->driver.result.code == NVML_ERROR_LIB_RM_VERSION_MISMATCH;
        scout->gpu_count = message->driver.gpu_count;
        scout->untried &= low_bits(scout->gpu_count);
        try_next(scout);
    } else if (message->index == scout->trying &&
               (message->type == MESSAGE_POLL || message->type == MESSAGE_OPEN_FAILED)) {
        if (message->type == MESSAGE_POLL && message->poll.failure == FAILURE_NONE)
            scout->answered |= BIT(scout->trying);
        probe_process_leave_out(scout->probe, scout->trying, true);
        try_next(scout);
    }
}

static void on_scout_exit(UNUSED const char *how, void *context)
{
    struct scout *scout = context;
    scout->probe = NULL;
}

void scout_send(struct scout *scout, uint64_t indexes)
{
    struct probe_spec spec = {
        .poll_interval_ms = SCOUT_POLL_INTERVAL_MS,
        .on_message = on_message,
        .on_exit = on_scout_exit,
        .context = scout,
    };
    memset(spec.is_left_out, true, sizeof(spec.is_left_out));

    struct error err;
    scout_recall(scout);
    *scout = (struct scout){scout->pool, .untried = indexes, .trying = scout->trying};
    pool_start(scout->pool, &spec, 1, &scout->probe, &err); /* The watch must always find room. */
}

void scout_observe(struct scout *scout, int64_t now_ms, int64_t elapsed_ms)
{
    if (scout->probe)
        probe_process_observe(scout->probe, now_ms, elapsed_ms);
}

uint64_t scout_stuck(const struct scout *scout, int64_t for_ms)
{
    if (!scout->probe || !scout->has_driver)
        return 0;
    struct lane_view view = probe_process_lane(scout->probe, scout->trying);
    return view.call && view.waited_ms >= for_ms ? BIT(scout->trying) : 0;
}
