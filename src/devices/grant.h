/* What a container is given for its devices. */
#pragma once

#include "config/settings.h"
#include "devices/offer.h"

/* Starts as zeros. The first four lists are of pairs. */
struct grant {
    struct text_list envs, annotations; /* Key, value. */
    struct text_list mounts, nodes;     /* Path in the container, path on the host. */
    struct text_list cdi_names;
    bool has_read_only_mounts;
    const char *node_permissions;
};

/* `units` has none twice. `cdi_extras` are the further CDI names that every container gets. */
int grant_fill(struct grant *grant, const struct settings *settings,
               const struct text_list *cdi_extras, const struct unit *const *units, size_t count,
               struct error *err);
void grant_clear(struct grant *grant);
