/* Decides when the health records go to disk, and turns trouble with that into findings. */
#pragma once

#include "base/file.h"
#include "health/health.h"

/* Starts as zeros, but for `dir`. */
struct keeper {
    const char *dir;
    struct store *store; /* NULL unless this process owns the state directory. */
    int64_t saved_at_ms;
    uint64_t saved_gpus;
    char damage[400];
    bool has_damaged_file;
    struct file_mark peeked;
    bool is_released;
};

/* Cheap while the file does not change. */
bool keeper_says_released(struct keeper *keeper, const struct node *node);

/* Brings the stored records into force. Returns true if the node has been rebooted since. */
bool keeper_load(struct keeper *keeper, bool is_owner, struct node *node, struct health *health);

/* Call before anything is reported. A change to a fence is in the file when this returns; lesser
 * changes wait their turn. */
void keeper_save(struct keeper *keeper, struct health *health);

void keeper_clear(struct keeper *keeper, struct health *health);
