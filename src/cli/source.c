#include "cli/source.h"

#include "agent/monitor.h"
#include "base/timer.h"
#include "cli/command.h"
#include "control/control.h"

#include <errno.h>

enum { POLL_INTERVAL_MS = 1000 };

static void stop_loop(void *base)
{
    event_base_loopbreak(base);
}

static void run_loop(struct source *source, int64_t duration_ms)
{
    struct timer deadline;
    timer_init(&deadline, source->base, stop_loop, source->base);
    timer_after(&deadline, duration_ms);
    event_base_dispatch(source->base);
    timer_clear(&deadline);
}

static void on_update(void *context)
{
    struct source *source = context;
    struct snapshot snapshot;
    monitor_snapshot(source->monitor, &snapshot);
    if (source->awaits_driver &&
        (snapshot.node->has_inventory || monitor_has_no_driver(source->monitor)))
        stop_loop(source->base);
}

static int start_monitor(struct source *source, struct error *err)
{
    struct settings *settings = source->settings;
    settings->startup_timeout_ms = settings->hang_timeout_ms = settings->timeout_ms;
    settings->poll_interval_ms = MIN(POLL_INTERVAL_MS, MAX(settings->timeout_ms / 10, 10));

    source->base = timer_new_loop();
    if (!source->base)
        return error_from_errno(err, "create the event loop");
    source->monitor =
        monitor_new(source->base, &(struct monitor_spec){settings, false, on_update, source});

    /* The start-up deadline comes first and names the call that hangs. This one is for probes
     * that crash, since each new one starts that deadline anew. */
    source->awaits_driver = true;
    run_loop(source, settings->timeout_ms + 3 * settings->poll_interval_ms);
    source->awaits_driver = false;
    return 0;
}

int source_get(struct source *source, const char *command, json_t *(*make)(const struct snapshot *),
               json_t **out, struct error *err)
{
    AUTO_JSON json_t *request = must(json_pack("{s:s}", "command", command));
    int r =
        control_ask(source->settings->state_dir, request, source->settings->timeout_ms, out, err);
    if (r != -ENOENT && r != -EACCES) {
        source_clear(source); /* An agent has come, and one holder of the driver is enough. */
        return r;
    }

    if (r == -EACCES && !source->is_shut_out)
        complain("%s; asking the driver, which knows nothing of an agent's fences; run this as the "
                 "agent's user to see those",
                 err->text);
    source->is_shut_out = r == -EACCES;
    if (!source->monitor && start_monitor(source, err) < 0)
        return err->code;

    struct snapshot snapshot;
    monitor_snapshot(source->monitor, &snapshot);
    *out = make(&snapshot);
    return 0;
}

void source_pause(struct source *source, int64_t duration_ms)
{
    if (source->base)
        run_loop(source, duration_ms);
    else
        usleep(duration_ms * 1000);
}

void source_clear(struct source *source)
{
    monitor_free(STEAL(source->monitor));
    if (source->base)
        event_base_free(STEAL(source->base));
    source->is_shut_out = false;
}
