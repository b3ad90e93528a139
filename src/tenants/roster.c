#include "tenants/roster.h"

#include <ctype.h>

/* To the length that struct pod_names holds, so that the two compare equal. */
static char *copy_name(const char *text, size_t size)
{
    char *copy = must(strndup(text, size - 1));
    text_clean(copy, strlen(copy) + 1);
    return copy;
}

#define NAME_BYTES(member) sizeof(((struct pod_names *)NULL)->member)

struct pod *roster_add_pod(struct roster *roster, const char *namespace, const char *name)
{
    roster->pods = xgrow(roster->pods, roster->count, sizeof(*roster->pods));
    roster->pods[roster->count] =
        (struct pod){copy_name(namespace, NAME_BYTES(namespace)), copy_name(name, NAME_BYTES(pod))};
    return &roster->pods[roster->count++];
}

void pod_add_container(struct pod *pod, const char *name)
{
    AUTO_FREE char *copy = copy_name(name, NAME_BYTES(container));
    text_list_add(&pod->containers, "%s", copy);
}

void pod_add_hold(struct pod *pod, const char *resource, const char *device_id)
{
    pod->holds = xgrow(pod->holds, pod->hold_count, sizeof(*pod->holds));
    pod->holds[pod->hold_count++] =
        (struct hold){pod->containers.items[pod->containers.count - 1],
                      copy_name(resource, NAME_BYTES(pod)), copy_name(device_id, NAME_BYTES(pod))};
}

/* It is the ID itself, or that and a replica's "::2", "-2" or "/vgpu2". */
static const char *after_id(const char *device_id, const char *id)
{
    const char *rest = text_after(device_id, id);
    return rest && !isalnum((unsigned char)*rest) ? rest : NULL;
}

static void resolve_hold(struct hold *hold, const struct node *node)
{
    hold->gpu = -1;
    hold->gpu_instance = UNKNOWN_NUMBER;
    FOR_EACH_BIT(i, node->known) {
        const struct gpu *gpu = &node->gpus[i];
        const char *rest = text_after(hold->device_id, "nvidia");
        rest = rest && gpu->is_listed ? after_id(rest, text_int(gpu->identity.minor).text) : NULL;
        if (rest || after_id(hold->device_id, gpu->identity.uuid))
            hold->gpu = (int)i;
        if (rest && text_after(rest, "/gi"))
            hold->gpu_instance = strtoul(rest + strlen("/gi"), NULL, 10);

        for (unsigned j = 0; j < gpu->mig.count; j++) {
            if (after_id(hold->device_id, gpu->mig.devices[j].uuid)) {
                hold->gpu = (int)i;
                hold->gpu_instance = gpu->mig.devices[j].gpu_instance;
            }
        }
    }
}

static int compare_pods(const void *a, const void *b)
{
    const struct pod *first = a, *second = b;
    return strcmp(first->namespace, second->namespace) ?: strcmp(first->name, second->name);
}

static int compare_holds(const void *a, const void *b)
{
    const struct hold *first = a, *second = b;
    return strcmp(first->container, second->container)
               ?: strcmp(first->device_id, second->device_id);
}

/* The kubelet repeats an ID for each NUMA node that its device is on. */
static void drop_repeats(struct pod *pod)
{
    size_t kept = 0;
    if (pod->hold_count > 1)
        qsort(pod->holds, pod->hold_count, sizeof(*pod->holds), compare_holds);
    for (size_t i = 0; i < pod->hold_count; i++) {
        if (kept == 0 || compare_holds(&pod->holds[kept - 1], &pod->holds[i]) != 0) {
            pod->holds[kept++] = pod->holds[i];
        } else {
            free(pod->holds[i].resource);
            free(pod->holds[i].device_id);
        }
    }
    pod->hold_count = kept;
}

void roster_resolve(struct roster *roster, const struct node *node)
{
    if (roster->count > 0)
        qsort(roster->pods, roster->count, sizeof(*roster->pods), compare_pods);
    for (size_t i = 0; i < roster->count; i++) {
        drop_repeats(&roster->pods[i]);
        for (size_t j = 0; j < roster->pods[i].hold_count; j++)
            resolve_hold(&roster->pods[i].holds[j], node);
    }
}

bool pod_holds(const struct pod *pod, unsigned gpu, uint32_t gpu_instance)
{
    for (size_t i = 0; i < pod->hold_count; i++) {
        const struct hold *hold = &pod->holds[i];
        if (hold->gpu == (int)gpu &&
            (hold->gpu_instance == gpu_instance || hold->gpu_instance == UNKNOWN_NUMBER ||
             gpu_instance == UNKNOWN_NUMBER))
            return true;
    }
    return false;
}

const struct pod *roster_find(const struct roster *roster, const struct pod_names *names)
{
    struct pod key = {(char *)names->namespace, (char *)names->pod};
    return roster->count ? bsearch(&key, roster->pods, roster->count, sizeof(key), compare_pods)
                         : NULL;
}

void roster_clear(struct roster *roster)
{
    while (roster->count > 0) {
        struct pod *pod = &roster->pods[--roster->count];
        for (size_t i = 0; i < pod->hold_count; i++) {
            free(pod->holds[i].resource);
            free(pod->holds[i].device_id);
        }
        text_list_clear(&pod->containers);
        free(pod->holds);
        free(pod->namespace);
        free(pod->name);
    }
    free(STEAL(roster->pods));
}
