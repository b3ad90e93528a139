/* The kubelet's device manager: takes registrations, and keeps track of which pod has what. */
#pragma once

#include "pod.h"

enum { KUBELET_MAX_PLUGINS = 16, KUBELET_MAX_PODS = 1024 };

struct kubelet {
    struct event_base *base;
    char *plugin_dir, *pod_resources_dir, *log_root;
    struct grpc_server *server, *pod_resources_server;
    struct plugin plugins[KUBELET_MAX_PLUGINS];
    size_t plugin_count;
    struct pod pods[KUBELET_MAX_PODS];
};

int kubelet_init(struct kubelet *kubelet, struct event_base *base, const char *kubelet_dir,
                 struct error *err);
void kubelet_clear(struct kubelet *kubelet);

/* Drops every plugin and deletes its socket. Pods keep their devices. */
int kubelet_restart(struct kubelet *kubelet, struct error *err);

/* The entry for a resource, whether or not it has registered yet. NULL if there are too many. */
struct plugin *kubelet_plugin(struct kubelet *kubelet, const char *resource);

/* Adds the devices that are healthy and that no pod holds. */
void kubelet_list_free(const struct kubelet *kubelet, const struct plugin *plugin,
                       struct text_list *ids);

/* Chooses and allocates devices for a pod of one container. Returns NULL if it fails. */
const struct pod *kubelet_admit(struct kubelet *kubelet, struct plugin *plugin, const char *name,
                                unsigned size, int64_t timeout_ms, struct text_list *variables,
                                struct error *err);

/* Starts a pod that holds these devices, without a word to the plugin. */
int kubelet_assign(struct kubelet *kubelet, const struct plugin *plugin, const char *name,
                   const struct text_list *ids, struct error *err);

/* NULL, with `err` set, if there is none. */
struct pod *kubelet_pod(struct kubelet *kubelet, const char *name, struct error *err);
int kubelet_release(struct kubelet *kubelet, const char *name, struct error *err);
