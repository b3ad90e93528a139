#include "kubelet/service.h"

#include "base/log.h"

/* The kubelet sends one. This bounds the work that a single request can ask for. */
enum { REQUEST_MAX_CONTAINERS = 64 };

V1beta1__DevicePluginOptions service_options(void)
{
    V1beta1__DevicePluginOptions options = V1BETA1__DEVICE_PLUGIN_OPTIONS__INIT;
    options.get_preferred_allocation_available = true;
    return options;
}

static void on_get_options(struct grpc_call *call, UNUSED const void *request, UNUSED void *context)
{
    V1beta1__DevicePluginOptions options = service_options();
    grpc_call_reply(call, &options);
}

static void on_pre_start(struct grpc_call *call, UNUSED const void *request, UNUSED void *context)
{
    grpc_call_reply(
        call, &(V1beta1__PreStartContainerResponse)V1BETA1__PRE_START_CONTAINER_RESPONSE__INIT);
}

/* ---- ListAndWatch ---- */

struct list_entry {
    V1beta1__Device device;
    V1beta1__TopologyInfo topology;
    V1beta1__NumaNode numa, *numa_list;
};

static V1beta1__Device *fill_entry(struct list_entry *entry, const struct device *device)
{
    *entry = (struct list_entry){V1BETA1__DEVICE__INIT, V1BETA1__TOPOLOGY_INFO__INIT,
                                 V1BETA1__NUMA_NODE__INIT, &entry->numa};
    entry->device.id = (char *)device->id;
    entry->device.health = device->fenced_for ? "Unhealthy" : "Healthy";
    if (device->numa_node >= 0) {
        entry->numa.id = device->numa_node;
        entry->topology.n_nodes = 1;
        entry->topology.nodes = &entry->numa_list;
        entry->device.topology = &entry->topology;
    }
    return &entry->device;
}

static void send_list_to(const struct offer *offer, struct grpc_call *const *streams, size_t count)
{
    AUTO_FREE struct list_entry *entries = xcalloc(offer->count, sizeof(*entries));
    AUTO_FREE V1beta1__Device **devices = xcalloc(offer->count, sizeof(V1beta1__Device *));
    for (size_t i = 0; i < offer->count; i++)
        devices[i] = fill_entry(&entries[i], &offer->devices[i]);

    V1beta1__ListAndWatchResponse list = V1BETA1__LIST_AND_WATCH_RESPONSE__INIT;
    list.n_devices = offer->count;
    list.devices = devices;
    for (size_t i = 0; i < count; i++) {
        if (streams[i])
            grpc_call_send_latest(streams[i], &list);
    }
}

void service_send_list(struct service *service)
{
    send_list_to(service->offer, service->watchers, SERVICE_MAX_WATCHERS);
}

void service_forget_watchers(struct service *service)
{
    memset(service->watchers, 0, sizeof(service->watchers));
}

/* With NULL, finds a free place. */
static struct grpc_call **find_watcher(struct service *service, const struct grpc_call *call)
{
    for (size_t i = 0; i < SERVICE_MAX_WATCHERS; i++) {
        if (service->watchers[i] == call)
            return &service->watchers[i];
    }
    return NULL;
}

static void on_watcher_gone(struct grpc_call *call, void *context)
{
    struct service *service = context;
    *find_watcher(service, call) = NULL;
    service->on_watch(call, false, service->context);
}

static void on_list_and_watch(struct grpc_call *call, UNUSED const void *request, void *context)
{
    struct service *service = context;
    struct grpc_call **place = find_watcher(service, NULL);
    if (!place) {
        grpc_call_fail(call, GRPC_RESOURCE_EXHAUSTED,
                       "%d ListAndWatch streams are open, which is the limit; close one",
                       SERVICE_MAX_WATCHERS);
        return;
    }
    *place = call;
    grpc_call_keep(call, on_watcher_gone);
    send_list_to(service->offer, &call, 1);
    service->on_watch(call, true, service->context);
}

/* ---- GetPreferredAllocation ---- */

/* Never an error, which would fail the pod. Given less, the kubelet chooses by itself. */
static void on_prefer(struct grpc_call *call, const void *message, void *context)
{
    const V1beta1__PreferredAllocationRequest *request = message;
    const struct service *service = context;
    size_t count = MIN(request->n_container_requests, REQUEST_MAX_CONTAINERS);
    V1beta1__ContainerPreferredAllocationResponse answers[REQUEST_MAX_CONTAINERS];
    V1beta1__ContainerPreferredAllocationResponse *answer_list[REQUEST_MAX_CONTAINERS];
    AUTO_FREE char **ids = xcalloc(count * service->offer->count, sizeof(*ids));

    for (size_t i = 0; i < count; i++) {
        V1beta1__ContainerPreferredAllocationResponse *answer = answer_list[i] = &answers[i];
        v1beta1__container_preferred_allocation_response__init(answer);
        answer->device_ids = ids + i * service->offer->count;
        FOR_EACH_BIT(place, preference_choose(service->offer, &service->scores,
                                              request->container_requests[i]))
            answer->device_ids[answer->n_device_ids++] = (char *)service->offer->devices[place].id;
    }

    V1beta1__PreferredAllocationResponse reply = V1BETA1__PREFERRED_ALLOCATION_RESPONSE__INIT;
    reply.n_container_responses = count;
    reply.container_responses = answer_list;
    grpc_call_reply(call, &reply);
}

/* ---- Allocate ---- */

struct grant {
    V1beta1__ContainerAllocateResponse response;
    V1beta1__ContainerAllocateResponse__EnvsEntry env, *env_list;
};

/* On failure, err->code is the negated grpc_status. Kubernetes shows the text in the pod's status.
 */
static int fill_grant(struct grant *grant, const struct service *service,
                      const V1beta1__ContainerAllocateRequest *request, struct error *err)
{
    *grant = (struct grant){V1BETA1__CONTAINER_ALLOCATE_RESPONSE__INIT,
                            V1BETA1__CONTAINER_ALLOCATE_RESPONSE__ENVS_ENTRY__INIT, &grant->env};
    AUTO_FREE const struct device **devices =
        xcalloc(request->n_device_ids, sizeof(const struct device *));
    for (size_t i = 0; i < request->n_device_ids; i++) {
        const struct device *device = offer_find(service->offer, request->device_ids[i]);
        if (!device)
            return error_set(err, -GRPC_UNKNOWN, "invalid request: unknown device: %.128s",
                             request->device_ids[i]);
        if (device->fenced_for)
            return error_set(err, -GRPC_FAILED_PRECONDITION,
                             "device %s is fenced for %s; see \"gpuwarden explain %s\" on the node",
                             device->id, device->fenced_for, device->id);
        devices[i] = device;
    }

    grant->env.key = "NVIDIA_VISIBLE_DEVICES";
    grant->env.value = offer_visible_devices(service->node, devices, request->n_device_ids);
    grant->response.n_envs = 1;
    grant->response.envs = &grant->env_list;
    return 0;
}

static void on_allocate(struct grpc_call *call, const void *message, void *context)
{
    const V1beta1__AllocateRequest *request = message;
    const struct service *service = context;
    struct grant grants[REQUEST_MAX_CONTAINERS];
    V1beta1__ContainerAllocateResponse *answer_list[REQUEST_MAX_CONTAINERS];
    struct error err = {0};
    size_t count = 0;

    if (request->n_container_requests > REQUEST_MAX_CONTAINERS)
        error_set(&err, -GRPC_RESOURCE_EXHAUSTED, "%zu containers in one request; the limit is %d",
                  request->n_container_requests, REQUEST_MAX_CONTAINERS);
    for (; !err.code && count < request->n_container_requests; count++) {
        if (fill_grant(&grants[count], service, request->container_requests[count], &err) < 0)
            break;
        answer_list[count] = &grants[count].response;
    }

    if (err.code) {
        log_warn("allocation refused", "resource", service->offer->resource, "cause", err.text);
        grpc_call_fail(call, -err.code, "invalid allocation request for \"%s\": %s",
                       service->offer->resource, err.text);
    } else {
        V1beta1__AllocateResponse reply = V1BETA1__ALLOCATE_RESPONSE__INIT;
        reply.n_container_responses = count;
        reply.container_responses = answer_list;
        grpc_call_reply(call, &reply);
    }
    for (size_t i = 0; i < count; i++)
        free(grants[i].env.value);
}

#define METHOD(name) "/v1beta1.DevicePlugin/" name

const struct grpc_method service_methods[] = {
    {METHOD("GetDevicePluginOptions"), &v1beta1__empty__descriptor, on_get_options},
    {METHOD("ListAndWatch"), &v1beta1__empty__descriptor, on_list_and_watch},
    {METHOD("GetPreferredAllocation"), &v1beta1__preferred_allocation_request__descriptor,
     on_prefer},
    {METHOD("Allocate"), &v1beta1__allocate_request__descriptor, on_allocate},
    {METHOD("PreStartContainer"), &v1beta1__pre_start_container_request__descriptor, on_pre_start},
    {NULL},
};
