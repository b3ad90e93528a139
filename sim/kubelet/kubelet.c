#include "kubelet.h"

#include "base/file.h"
#include "base/text.h"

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
}

int kubelet_restart(struct kubelet *kubelet, struct error *err)
{
    static const struct grpc_method methods[] = {
        {"/v1beta1.Registration/Register", &v1beta1__register_request__descriptor, on_register},
        {NULL},
    };
    AUTO_FREE char *path = xasprintf("%s/kubelet.sock", kubelet->plugin_dir);

    stop_serving(kubelet);
    if (remove_sockets(kubelet->plugin_dir, err) < 0)
        return err->code;
    return grpc_server_new(kubelet->base, path, methods, kubelet, &kubelet->server, err);
}

int kubelet_init(struct kubelet *kubelet, struct event_base *base, const char *kubelet_dir,
                 struct error *err)
{
    *kubelet = (struct kubelet){
        .base = base,
        .plugin_dir = xasprintf("%s/device-plugins", kubelet_dir),
    };
    /* Starting deletes every socket here, which would cut a real kubelet off from its plugins. */
    if (file_exists("%s/kubelet_internal_checkpoint", kubelet->plugin_dir))
        return error_set(err, -EEXIST, "%s belongs to a real kubelet; use a new directory",
                         kubelet_dir);
    if (file_make_dirs(kubelet->plugin_dir, 0750, err) < 0)
        return err->code;
    return kubelet_restart(kubelet, err);
}

void kubelet_clear(struct kubelet *kubelet)
{
    stop_serving(kubelet);
    for (size_t i = 0; i < KUBELET_MAX_PODS; i++)
        strings_clear(&kubelet->pods[i].ids);
    free(STEAL(kubelet->plugin_dir));
}

static struct pod *find_pod(struct kubelet *kubelet, const char *name)
{
    for (size_t i = 0; i < KUBELET_MAX_PODS; i++) {
        if (text_equal(kubelet->pods[i].name, name))
            return &kubelet->pods[i];
    }
    return NULL;
}

static bool is_held(const struct kubelet *kubelet, const struct plugin *plugin, const char *id)
{
    for (size_t i = 0; i < KUBELET_MAX_PODS; i++) {
        if (kubelet->pods[i].plugin == plugin && strings_contain(&kubelet->pods[i].ids, id))
            return true;
    }
    return false;
}

void kubelet_list_free(const struct kubelet *kubelet, const struct plugin *plugin,
                       struct strings *ids)
{
    for (size_t i = 0; i < plugin->device_count; i++) {
        const struct device *device = &plugin->devices[i];
        if (device->healthy && !is_held(kubelet, plugin, device->id))
            strings_add(ids, device->id);
    }
}

static void top_up(struct strings *chosen, unsigned size, const struct strings *candidates,
                   const struct strings *available)
{
    for (size_t i = 0; i < candidates->count && chosen->count < size; i++) {
        const char *id = candidates->items[i];
        if (strings_contain(available, id) && !strings_contain(chosen, id))
            strings_add(chosen, id);
    }
}

const struct pod *kubelet_admit(struct kubelet *kubelet, struct plugin *plugin, const char *name,
                                unsigned size, int64_t timeout_ms, struct strings *variables,
                                struct error *err)
{
    AUTO_STRINGS struct strings available = {0};
    AUTO_STRINGS struct strings preferred = {0};
    struct pod *pod = find_pod(kubelet, "");

    if (!pod || strlen(name) >= sizeof(pod->name) || find_pod(kubelet, name)) {
        error_set(err, -EINVAL, "pod %s: the name is taken or too long, or the node is full", name);
        return NULL;
    }
    kubelet_list_free(kubelet, plugin, &available);
    if (available.count < size) {
        error_set(err, -ENOSPC, "requested %u, available %zu", size, available.count);
        return NULL;
    }
    if (plugin->offers_preference &&
        plugin_prefer(plugin, &available, size, timeout_ms, &preferred, err) < 0)
        return NULL;

    /* The preference is advice: unknown IDs are dropped, and a short list is made up. */
    top_up(&pod->ids, size, &preferred, &available);
    top_up(&pod->ids, size, &available, &available);
    if (plugin_allocate(plugin, &pod->ids, timeout_ms, variables, err) < 0) {
        strings_clear(&pod->ids);
        return NULL;
    }
    TEXT_COPY(pod->name, name);
    pod->plugin = plugin;
    return pod;
}

int kubelet_release(struct kubelet *kubelet, const char *name, struct error *err)
{
    struct pod *pod = find_pod(kubelet, name);
    if (!pod)
        return error_set(err, -ENOENT, "no pod is named %s", name);

    strings_clear(&pod->ids);
    *pod = (struct pod){0};
    return 0;
}
