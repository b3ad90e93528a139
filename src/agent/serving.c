#include "agent/serving.h"

#include "base/dir_watch.h"
#include "base/log.h"
#include "kubelet/plugin.h"

struct serving {
    struct event_base *base;
    const struct settings *settings;
    struct dir_watch *watch; /* NULL if inotify is not to be had. */
    struct offer offer;
    uint64_t layout_version;
    struct plugin *plugin;
};

static void on_dir_change(void *context)
{
    struct serving *serving = context;
    if (serving->plugin)
        plugin_check(serving->plugin);
}

struct serving *serving_new(struct event_base *base, const struct settings *settings)
{
    struct serving *serving = xcalloc(1, sizeof(*serving));
    serving->base = base;
    serving->settings = settings;
    serving->offer.resource = "nvidia.com/gpu";

    struct error err;
    if (dir_watch_new(base, settings->device_plugin_dir, on_dir_change, serving, &serving->watch,
                      &err) < 0)
        log_warn("cannot watch the plugin directory", "cause", err.text, "next",
                 "poll it; raising fs.inotify.max_user_instances ends this");
    return serving;
}

void serving_free(struct serving *serving)
{
    if (!serving)
        return;
    plugin_free(serving->plugin);
    dir_watch_free(serving->watch);
    free(serving);
}

void serving_update(struct serving *serving, const struct snapshot *snapshot)
{
    const struct node *node = snapshot->node;
    if (!snapshot->is_complete)
        return;

    const char *fenced_for[NODE_MAX_GPUS];
    FOR_EACH_BIT(i, node->known) {
        const struct finding *fence = health_fence(snapshot->health, i);
        fenced_for[i] = fence ? reasons[fence->verdict.reason].name : NULL;
    }
    bool has_changed = offer_update(&serving->offer, node, fenced_for);

    if (!serving->plugin && serving->offer.count > 0) {
        struct plugin_spec spec = {serving->settings->device_plugin_dir,
                                   settings_retry_ms(serving->settings), node, &serving->offer};
        serving->plugin = plugin_new(serving->base, &spec);
    } else if (serving->plugin &&
               (has_changed || node->layout_version != serving->layout_version)) {
        plugin_refresh(serving->plugin, has_changed);
    }
    serving->layout_version = node->layout_version;
}

void serving_check(struct serving *serving)
{
    dir_watch_renew(serving->watch);
    on_dir_change(serving);
}

void serving_describe(const struct serving *serving, struct snapshot *snapshot)
{
    struct plugin_status status = {.has_kubelet = true, .problem = ""};
    if (serving->plugin)
        status = plugin_status(serving->plugin);
    snapshot->registrations = status.registrations;
    if (!snapshot->is_ready)
        return;

    /* In a pod there is a kubelet for sure, and not finding it is a mistake in the mounts. */
    bool expects_kubelet = status.has_kubelet || getenv("KUBERNETES_SERVICE_HOST");
    snapshot->is_ready = status.is_streaming || !expects_kubelet;
    if (status.is_streaming)
        TEXT_FORMAT(snapshot->state, "serving %s to the kubelet", serving->offer.resource);
    else if (!expects_kubelet)
        TEXT_FORMAT(snapshot->state, "watching the GPUs; there is no kubelet in %s",
                    serving->settings->device_plugin_dir);
    else if (*status.problem)
        TEXT_FORMAT(snapshot->state, "waiting for the kubelet: %s", status.problem);
    else
        TEXT_COPY(snapshot->state, "registering with the kubelet");
}
