#include "kubelet.h"

#include "base/file.h"
#include "base/text.h"
#include "podresources.pb-c.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>

struct plugin *kubelet_plugin(struct kubelet *kubelet, const char *resource)
{
    for (size_t i = 0; i < kubelet->plugin_count; i++) {
        if (text_equal(kubelet->plugins[i].resource, resource))
            return &kubelet->plugins[i];
    }
    if (kubelet->plugin_count == KUBELET_MAX_PLUGINS)
        return NULL;

    struct plugin *plugin = &kubelet->plugins[kubelet->plugin_count++];
    plugin->base = kubelet->base;
    TEXT_COPY(plugin->resource, resource);
    return plugin;
}

static void on_register_abandoned(struct grpc_call *call, void *context)
{
    struct kubelet *kubelet = context;

    for (size_t i = 0; i < kubelet->plugin_count; i++) {
        if (kubelet->plugins[i].registration == call)
            kubelet->plugins[i].registration = NULL;
    }
}

static void on_register(struct grpc_call *call, const void *message, void *context)
{
    const V1beta1__RegisterRequest *request = message;
    struct kubelet *kubelet = context;

    if (!text_equal(request->version, "v1beta1")) {
        grpc_call_fail(call, GRPC_UNKNOWN, "version \"%s\" is not supported", request->version);
        return;
    }
    if (!strchr(request->resource_name, '/') || strchr(request->endpoint, '/')) {
        grpc_call_fail(call, GRPC_UNKNOWN, "expected a resource DOMAIN/NAME and a bare file name");
        return;
    }
    struct plugin *plugin = kubelet_plugin(kubelet, request->resource_name);
    if (!plugin) {
        grpc_call_fail(call, GRPC_UNKNOWN, "more than %d resources", KUBELET_MAX_PLUGINS);
        return;
    }

    AUTO_FREE char *path = xasprintf("%s/%s", kubelet->plugin_dir, request->endpoint);
    grpc_call_keep(call, on_register_abandoned);
    plugin_connect(plugin, path, call);
}

static void on_list_pods(struct grpc_call *call, UNUSED const void *message, void *context)
{
    const struct kubelet *kubelet = context;
    pod_reply_list(call, kubelet->pods, KUBELET_MAX_PODS);
}

static int remove_sockets(const char *path, struct error *err)
{
    DIR *dir = opendir(path);
    if (!dir)
        return error_from_errno(err, "open %s", path);

    int fd = dirfd(dir);
    for (struct dirent *entry; (entry = readdir(dir));) {
        struct stat status;
        if (fstatat(fd, entry->d_name, &status, AT_SYMLINK_NOFOLLOW) == 0 &&
            S_ISSOCK(status.st_mode))
            unlinkat(fd, entry->d_name, 0);
    }
    closedir(dir);
    return 0;
}

static void stop_serving(struct kubelet *kubelet)
{
    for (size_t i = 0; i < kubelet->plugin_count; i++)
        plugin_disconnect(&kubelet->plugins[i]);
    if (kubelet->server)
        grpc_server_free(STEAL(kubelet->server));
    if (kubelet->pod_resources_server)
        grpc_server_free(STEAL(kubelet->pod_resources_server));
}

int kubelet_restart(struct kubelet *kubelet, struct error *err)
{
    static const struct grpc_method methods[] = {
        {"/v1beta1.Registration/Register", &v1beta1__register_request__descriptor, on_register},
        {NULL},
    };
    static const struct grpc_method pod_methods[] = {
        {"/v1.PodResourcesLister/List", &v1__list_pod_resources_request__descriptor, on_list_pods},
        {NULL},
    };
    AUTO_FREE char *path = xasprintf("%s/kubelet.sock", kubelet->plugin_dir);
    AUTO_FREE char *pod_path = xasprintf("%s/kubelet.sock", kubelet->pod_resources_dir);

    stop_serving(kubelet);
    if (remove_sockets(kubelet->plugin_dir, err) < 0 ||
        grpc_server_new(kubelet->base, pod_path, pod_methods, kubelet,
                        &kubelet->pod_resources_server, err) < 0)
        return err->code;
    return grpc_server_new(kubelet->base, path, methods, kubelet, &kubelet->server, err);
}

int kubelet_init(struct kubelet *kubelet, struct event_base *base, const char *kubelet_dir,
                 struct error *err)
{
    *kubelet = (struct kubelet){
        .base = base,
        .plugin_dir = xasprintf("%s/device-plugins", kubelet_dir),
        .pod_resources_dir = xasprintf("%s/pod-resources", kubelet_dir),
        .log_root = xasprintf("%s/log", kubelet_dir),
    };
    /* Starting deletes every socket here, which would cut a real kubelet off from its plugins. */
    if (file_exists("%s/kubelet_internal_checkpoint", kubelet->plugin_dir))
        return error_set(err, -EEXIST, "%s belongs to a real kubelet; use a new directory",
                         kubelet_dir);

    AUTO_FREE char *pod_logs = xasprintf("%s/pods", kubelet->log_root);
    AUTO_FREE char *container_logs = xasprintf("%s/containers", kubelet->log_root);
    const char *dirs[] = {kubelet->plugin_dir, kubelet->pod_resources_dir, pod_logs,
                          container_logs};
    for (size_t i = 0; i < ARRAY_LEN(dirs); i++) {
        if (file_make_dirs(dirs[i], 0750, err) < 0)
            return err->code;
    }
    return kubelet_restart(kubelet, err);
}

void kubelet_clear(struct kubelet *kubelet)
{
    stop_serving(kubelet);
    for (size_t i = 0; i < KUBELET_MAX_PODS; i++)
        pod_end(&kubelet->pods[i], kubelet->log_root);
    free(STEAL(kubelet->plugin_dir));
    free(STEAL(kubelet->pod_resources_dir));
    free(STEAL(kubelet->log_root));
}

static struct pod *find_pod(struct kubelet *kubelet, const char *name)
{
    for (size_t i = 0; i < KUBELET_MAX_PODS; i++) {
        if (text_equal(kubelet->pods[i].name, name))
            return &kubelet->pods[i];
    }
    return NULL;
}

struct pod *kubelet_pod(struct kubelet *kubelet, const char *name, struct error *err)
{
    struct pod *pod = find_pod(kubelet, name);
    if (!pod)
        error_set(err, -ENOENT, "no pod is named %s", name);
    return pod;
}

int kubelet_assign(struct kubelet *kubelet, const struct plugin *plugin, const char *name,
                   const struct text_list *ids, struct error *err)
{
    struct pod *pod = find_pod(kubelet, "");

    if (!pod_name_is_valid(name))
        return error_set(err, -EINVAL, "pod %s: use up to 63 of a-z, 0-9, - and .", name);
    if (!pod || find_pod(kubelet, name))
        return error_set(err, -EINVAL, "pod %s: the name is taken, or the node is full", name);

    TEXT_COPY(pod->name, name);
    pod->plugin = plugin;
    for (size_t i = 0; i < ids->count; i++)
        text_list_add(&pod->ids, "%s", ids->items[i]);
    if (pod_start(pod, kubelet->log_root, err) < 0) {
        pod_end(pod, kubelet->log_root);
        return err->code;
    }
    return 0;
}

static bool is_held(const struct kubelet *kubelet, const struct plugin *plugin, const char *id)
{
    for (size_t i = 0; i < KUBELET_MAX_PODS; i++) {
        if (kubelet->pods[i].plugin == plugin && text_list_has(&kubelet->pods[i].ids, id))
            return true;
    }
    return false;
}

void kubelet_list_free(const struct kubelet *kubelet, const struct plugin *plugin,
                       struct text_list *ids)
{
    for (size_t i = 0; i < plugin->device_count; i++) {
        const struct device *device = &plugin->devices[i];
        if (device->healthy && !is_held(kubelet, plugin, device->id))
            text_list_add(ids, "%s", device->id);
    }
}

static void top_up(struct text_list *chosen, unsigned size, const struct text_list *candidates,
                   const struct text_list *available)
{
    for (size_t i = 0; i < candidates->count && chosen->count < size; i++) {
        const char *id = candidates->items[i];
        if (text_list_has(available, id) && !text_list_has(chosen, id))
            text_list_add(chosen, "%s", id);
    }
}

const struct pod *kubelet_admit(struct kubelet *kubelet, struct plugin *plugin, const char *name,
                                unsigned size, int64_t timeout_ms, struct text_list *variables,
                                struct error *err)
{
    AUTO_TEXT_LIST struct text_list available = {0};
    AUTO_TEXT_LIST struct text_list preferred = {0};
    AUTO_TEXT_LIST struct text_list chosen = {0};

    kubelet_list_free(kubelet, plugin, &available);
    if (available.count < size) {
        error_set(err, -ENOSPC, "requested %u, available %zu", size, available.count);
        return NULL;
    }
    if (plugin->offers_preference &&
        plugin_prefer(plugin, &available, size, timeout_ms, &preferred, err) < 0)
        return NULL;

    /* The preference is advice: unknown IDs are dropped, and a short list is made up. */
    top_up(&chosen, size, &preferred, &available);
    top_up(&chosen, size, &available, &available);
    if (plugin_allocate(plugin, &chosen, timeout_ms, variables, err) < 0 ||
        kubelet_assign(kubelet, plugin, name, &chosen, err) < 0)
        return NULL;
    return find_pod(kubelet, name);
}

int kubelet_release(struct kubelet *kubelet, const char *name, struct error *err)
{
    struct pod *pod = kubelet_pod(kubelet, name, err);
    if (!pod)
        return err->code;

    pod_end(pod, kubelet->log_root);
    return 0;
}
