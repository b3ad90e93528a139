#include "plugin.h"

#include "base/text.h"

#include <errno.h>
#include <sys/time.h>

#define SERVICE "/v1beta1.DevicePlugin/"

enum { DIAL_BACK_TIMEOUT_MS = 10000 };

static const V1beta1__Empty empty = V1BETA1__EMPTY__INIT;

struct unary_call {
    struct text_list *out;
    bool answered; /* The response had an entry for our container. */
    enum grpc_status status;
    char text[400];
};

const struct device *plugin_find_device(const struct plugin *plugin, const char *id)
{
    for (size_t i = 0; i < plugin->device_count; i++) {
        if (text_equal(plugin->devices[i].id, id))
            return &plugin->devices[i];
    }
    return NULL;
}

static void replace_devices(struct plugin *plugin, struct device *devices, size_t count)
{
    for (size_t i = 0; i < plugin->device_count; i++)
        free(plugin->devices[i].id);
    free(plugin->devices);
    plugin->devices = devices;
    plugin->device_count = count;
}

static void on_call_done(enum grpc_status status, const char *text, void *context)
{
    struct plugin *plugin = context;
    struct unary_call *call = STEAL(plugin->pending);

    call->status = status;
    TEXT_COPY(call->text, text);
}

void plugin_disconnect(struct plugin *plugin)
{
    if (plugin->client)
        grpc_client_free(STEAL(plugin->client));
    if (plugin->registration)
        grpc_call_fail(STEAL(plugin->registration), GRPC_UNKNOWN, "the connection was dropped");
    if (plugin->pending)
        on_call_done(GRPC_UNAVAILABLE, "the plugin went away", plugin);
    plugin->listed = false;
    replace_devices(plugin, NULL, 0);
}

/* Unix time rather than a monotonic one, because a shell can read no other clock. */
static int64_t unix_time_us(void)
{
    struct timeval now;
    gettimeofday(&now, NULL);
    return (int64_t)now.tv_sec * 1000000 + now.tv_usec;
}

static void on_list(const void *message, void *context)
{
    const V1beta1__ListAndWatchResponse *list = message;
    struct plugin *plugin = context;
    int64_t now_us = unix_time_us();

    struct device *devices = xcalloc(list->n_devices + 1, sizeof(*devices));
    for (size_t i = 0; i < list->n_devices; i++) {
        const struct device *before = plugin_find_device(plugin, list->devices[i]->id);
        bool healthy = text_equal(list->devices[i]->health, "Healthy");
        devices[i] = (struct device){
            .id = xstrdup(list->devices[i]->id),
            .healthy = healthy,
            .since_us = before && before->healthy == healthy ? before->since_us : now_us,
        };
    }
    replace_devices(plugin, devices, list->n_devices);
    plugin->listed = true;
}

static void on_list_end(UNUSED enum grpc_status status, UNUSED const char *text, void *context)
{
    plugin_disconnect(context);
}

static void on_options(const void *message, void *context)
{
    const V1beta1__DevicePluginOptions *options = message;
    struct plugin *plugin = context;

    plugin->offers_preference = options->get_preferred_allocation_available;
}

static void on_options_done(enum grpc_status status, const char *text, void *context)
{
    struct plugin *plugin = context;

    if (status != GRPC_OK) {
        if (plugin->registration)
            grpc_call_fail(STEAL(plugin->registration), GRPC_UNKNOWN, "get options: %s", text);
        plugin_disconnect(plugin);
        return;
    }
    if (plugin->registration)
        grpc_call_reply(STEAL(plugin->registration), &empty);

    struct grpc_request watch = {
        .path = SERVICE "ListAndWatch",
        .message = &empty,
        .response = &v1beta1__list_and_watch_response__descriptor,
        .on_message = on_list,
        .on_done = on_list_end,
        .context = plugin,
    };
    grpc_client_call(plugin->client, &watch);
}

void plugin_connect(struct plugin *plugin, const char *path, struct grpc_call *registration)
{
    struct error err;

    plugin_disconnect(plugin);
    if (grpc_client_new(plugin->base, path, &plugin->client, &err) < 0) {
        grpc_call_fail(registration, GRPC_UNKNOWN, "dial back: %s", err.text);
        return;
    }
    plugin->registration = registration;

    struct grpc_request request = {
        .path = SERVICE "GetDevicePluginOptions",
        .message = &empty,
        .response = &v1beta1__device_plugin_options__descriptor,
        .timeout_ms = DIAL_BACK_TIMEOUT_MS,
        .on_message = on_options,
        .on_done = on_options_done,
        .context = plugin,
    };
    grpc_client_call(plugin->client, &request);
}

static int call_and_wait(struct plugin *plugin, struct grpc_request *request, struct text_list *out,
                         struct error *err)
{
    const char *method = text_after(request->path, SERVICE);
    struct unary_call call = {.out = out};

    if (!plugin->listed)
        return error_set(err, -ENOTCONN, "no plugin serves %s", plugin->resource);

    request->on_done = on_call_done;
    request->context = plugin;
    plugin->pending = &call;
    grpc_client_call(plugin->client, request);
    while (plugin->pending)
        event_base_loop(plugin->base, EVLOOP_ONCE);

    if (call.status != GRPC_OK)
        return error_set(err, -EREMOTEIO, "%s: status %d: %s", method, call.status, call.text);
    if (!call.answered)
        return error_set(err, -EPROTO, "%s: the response names no container", method);
    return 0;
}

static void on_preference(const void *message, void *context)
{
    const V1beta1__PreferredAllocationResponse *response = message;
    struct unary_call *call = ((struct plugin *)context)->pending;

    call->answered = response->n_container_responses > 0;
    if (!call->answered)
        return;
    for (size_t i = 0; i < response->container_responses[0]->n_device_ids; i++)
        text_list_add(call->out, "%s", response->container_responses[0]->device_ids[i]);
}

int plugin_prefer(struct plugin *plugin, const struct text_list *available, unsigned size,
                  int64_t timeout_ms, struct text_list *ids, struct error *err)
{
    V1beta1__ContainerPreferredAllocationRequest container =
        V1BETA1__CONTAINER_PREFERRED_ALLOCATION_REQUEST__INIT;
    container.available_device_ids = available->items;
    container.n_available_device_ids = available->count;
    container.allocation_size = size;

    V1beta1__ContainerPreferredAllocationRequest *containers[] = {&container};
    V1beta1__PreferredAllocationRequest message = V1BETA1__PREFERRED_ALLOCATION_REQUEST__INIT;
    message.container_requests = containers;
    message.n_container_requests = ARRAY_LEN(containers);

    struct grpc_request request = {
        .path = SERVICE "GetPreferredAllocation",
        .message = &message,
        .response = &v1beta1__preferred_allocation_response__descriptor,
        .timeout_ms = timeout_ms,
        .on_message = on_preference,
    };
    return call_and_wait(plugin, &request, ids, err);
}

static void on_allocation(const void *message, void *context)
{
    const V1beta1__AllocateResponse *response = message;
    struct unary_call *call = ((struct plugin *)context)->pending;

    call->answered = response->n_container_responses > 0;
    if (!call->answered)
        return;
    const V1beta1__ContainerAllocateResponse *container = response->container_responses[0];
    for (size_t i = 0; i < container->n_envs; i++) {
        AUTO_FREE char *variable =
            xasprintf("%s=%s", container->envs[i]->key, container->envs[i]->value);
        text_list_add(call->out, "%s", variable);
    }
}

int plugin_allocate(struct plugin *plugin, const struct text_list *ids, int64_t timeout_ms,
                    struct text_list *variables, struct error *err)
{
    V1beta1__ContainerAllocateRequest container = V1BETA1__CONTAINER_ALLOCATE_REQUEST__INIT;
    container.device_ids = ids->items;
    container.n_device_ids = ids->count;

    V1beta1__ContainerAllocateRequest *containers[] = {&container};
    V1beta1__AllocateRequest message = V1BETA1__ALLOCATE_REQUEST__INIT;
    message.container_requests = containers;
    message.n_container_requests = ARRAY_LEN(containers);

    struct grpc_request request = {
        .path = SERVICE "Allocate",
        .message = &message,
        .response = &v1beta1__allocate_response__descriptor,
        .timeout_ms = timeout_ms,
        .on_message = on_allocation,
    };
    return call_and_wait(plugin, &request, variables, err);
}
