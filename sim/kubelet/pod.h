/* A pod of one container, and the traces of it that a kubelet leaves outside the plugin API. */
#pragma once

#include "plugin.h"

#define POD_NAMESPACE "default"
#define POD_CONTAINER "main"

struct pod {
    char name[64]; /* Empty for a free slot. */
    char uid[37];
    char container_id[65];
    const struct plugin *plugin;
    struct text_list ids;
};

/* As Kubernetes has it, which also makes it safe as part of a file name. */
bool pod_name_is_valid(const char *name);

/* Gives the pod a UID and a container ID, and makes its entries under `log_root`. */
int pod_start(struct pod *pod, const char *log_root, struct error *err);

/* Removes those entries, and frees the slot. */
void pod_end(struct pod *pod, const char *log_root);

/* /proc/PID/cgroup for a process of the pod, without the newline. The caller frees it. */
char *pod_cgroup(const struct pod *pod);

/* Answers the pod-resources API's List with those of the slots that hold a pod. */
void pod_reply_list(struct grpc_call *call, const struct pod *slots, size_t slot_count);
