#include "pod.h"

#include "base/file.h"
#include "base/text.h"
#include "podresources.pb-c.h"

#include <event2/util.h>

bool pod_name_is_valid(const char *name)
{
    size_t length = strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789-.");
    return length > 0 && length < sizeof(((struct pod *)NULL)->name) && !name[length];
}

static void fill_with_hex(char *text, size_t size)
{
    evutil_secure_rng_get_bytes(text, size - 1);
    for (size_t i = 0; i < size - 1; i++)
        text[i] = "0123456789abcdef"[text[i] & 0xf];
    text[size - 1] = '\0';
}

static char *log_dir(const struct pod *pod, const char *log_root)
{
    return xasprintf("%s/pods/" POD_NAMESPACE "_%s_%s", log_root, pod->name, pod->uid);
}

static char *log_link(const struct pod *pod, const char *log_root)
{
    return xasprintf("%s/containers/%s_" POD_NAMESPACE "_" POD_CONTAINER "-%s.log", log_root,
                     pod->name, pod->container_id);
}

int pod_start(struct pod *pod, const char *log_root, struct error *err)
{
    fill_with_hex(pod->container_id, sizeof(pod->container_id));
    fill_with_hex(pod->uid, sizeof(pod->uid));
    pod->uid[8] = pod->uid[13] = pod->uid[18] = pod->uid[23] = '-';

    AUTO_FREE char *dir = log_dir(pod, log_root);
    AUTO_FREE char *link = log_link(pod, log_root);
    AUTO_FREE char *log = xasprintf("%s/" POD_CONTAINER "/0.log", dir);
    if (file_make_dirs(dir, 0755, err) < 0)
        return err->code;
    /* No container runs, so the log itself is never written. */
    return symlink(log, link) < 0 ? error_from_errno(err, "link %s", link) : 0;
}

void pod_end(struct pod *pod, const char *log_root)
{
    if (pod->uid[0]) {
        AUTO_FREE char *dir = log_dir(pod, log_root);
        AUTO_FREE char *link = log_link(pod, log_root);
        unlink(link);
        rmdir(dir);
    }
    text_list_clear(&pod->ids);
    *pod = (struct pod){0};
}

char *pod_cgroup(const struct pod *pod)
{
    return xasprintf("0::/kubepods/pod%s/%s", pod->uid, pod->container_id);
}

/* The messages of one pod, and the arrays of one element that protobuf-c wants between them. */
struct listed_pod {
    V1__PodResources pod;
    V1__ContainerResources container, *containers[1];
    V1__ContainerDevices device, *devices[1];
};

static V1__PodResources *describe(const struct pod *pod, struct listed_pod *out)
{
    *out = (struct listed_pod){
        .pod = V1__POD_RESOURCES__INIT,
        .container = V1__CONTAINER_RESOURCES__INIT,
        .containers = {&out->container},
        .device = V1__CONTAINER_DEVICES__INIT,
        .devices = {&out->device},
    };
    out->device.resource_name = (char *)pod->plugin->resource;
    out->device.device_ids = pod->ids.items;
    out->device.n_device_ids = pod->ids.count;
    out->container.name = POD_CONTAINER;
    out->container.devices = out->devices;
    out->container.n_devices = 1;
    out->pod.name = (char *)pod->name;
    out->pod.pod_namespace = POD_NAMESPACE;
    out->pod.containers = out->containers;
    out->pod.n_containers = 1;
    return &out->pod;
}

void pod_reply_list(struct grpc_call *call, const struct pod *slots, size_t slot_count)
{
    AUTO_FREE struct listed_pod *parts = xcalloc(slot_count, sizeof(*parts));
    AUTO_FREE V1__PodResources **pods = xcalloc(slot_count, sizeof(V1__PodResources *));
    V1__ListPodResourcesResponse response = V1__LIST_POD_RESOURCES_RESPONSE__INIT;

    for (size_t i = 0; i < slot_count; i++) {
        if (slots[i].name[0])
            pods[response.n_pod_resources++] = describe(&slots[i], &parts[i]);
    }
    response.pod_resources = pods;
    grpc_call_reply(call, &response);
}
