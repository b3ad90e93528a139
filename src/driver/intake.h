/* Turns one probe's messages into the node's facts. */
#pragma once

#include "driver/platform.h"
#include "driver/protocol.h"

/* The masks are of NVML's indexes. */
struct intake {
    struct node *node;
    const struct platform *platform;
    bool has_driver;   /* The probe has started NVML and found GPUs. */
    uint64_t opened;   /* Gave a UUID. */
    uint64_t reported; /* Gave a poll, or failed to open. */
    uint64_t answered; /* Gave a poll with no failure. */
    uint64_t surveyed; /* Gave its PCIe paths. */
    uint8_t position[NODE_MAX_GPUS];
};

/* For a message that has passed message_check. Returns true if it was an event, and sets *event. */
bool intake_apply(struct intake *intake, const struct message *message, int64_t now_ms,
                  struct gpu_event *event);

/* Closes the inventory: a GPU that this probe has not opened by now is not listed. */
void intake_settle(struct intake *intake);

/* How the last poll of an index, or attempt to open it, went with this probe. */
const struct failure *intake_failure(const struct intake *intake, unsigned index);
