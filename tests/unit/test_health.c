#include "unit.h"

#include "health/health.h"

static struct node node;
static struct health health;

static void ignore_change(UNUSED const struct health_change *change, UNUSED void *context)
{
}

static void make_sound_node(void)
{
    node = (struct node){.driver.state = DRIVER_READY, .has_inventory = true, .slot_count = 2};
    for (int i = 0; i < 2; i++) {
        struct gpu *gpu = &node.gpus[node_add_gpu(&node, i ? "GPU-b" : "GPU-a")];
        gpu->index = i;
        gpu->is_listed = true;
        gpu->read_at_ms = 1;
    }
    health = (struct health){&node, {2000, 120000, 10000}, ignore_change};
}

static void expect_fence(const char *claim, const char *want)
{
    health_review(&health, (struct moment){1, 1});
    const struct finding *fence = health_fence(&health, 0);
    const char *got = fence ? reason_name(fence->verdict.reason) : "";
    if (!text_equal(got, want) || health_fence(&health, 1))
        fail_msg("%s: got \"%s\"", claim, got);
}

TEST(only_a_fatal_xid_fences)
{
    static const struct {
        const char *claim;
        unsigned xid;
        const char *want;
    } cases[] = {
        {"a pod's own bug leaves the GPU in service", 31, ""},
        {"a double-bit error fences", 48, "UncorrectableEcc"},
        {"a GPU off the bus is lost", 79, "GpuLost"},
        {"dead firmware fences", 119, "FatalXid"},
        {"an unknown code never fences", 999, ""},
    };

    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        make_sound_node();
        health_witness(&health, &(struct gpu_event){GPU_EVENT_XID, 0, cases[i].xid},
                       (struct moment){1, 1});
        expect_fence(cases[i].claim, cases[i].want);
    }
}

TEST(a_cold_start_has_a_longer_deadline_than_a_call)
{
    static const struct {
        const char *claim;
        struct pending_call pending;
        const char *want;
    } cases[] = {
        {"a slow call is no hang", {"call", 9999, false}, ""},
        {"a call hangs at its deadline", {"call", 10000, false}, "DriverHung"},
        {"a cold GPU is slow, not sick", {"call", 119999, true}, ""},
        {"start-up has a deadline too", {"call", 120000, true}, "DriverHung"},
    };

    for (size_t i = 0; i < ARRAY_LEN(cases); i++) {
        make_sound_node();
        node.slots[0].pending = cases[i].pending;
        expect_fence(cases[i].claim, cases[i].want);
    }
}

UNIT_MAIN(cmocka_unit_test(only_a_fatal_xid_fences),
          cmocka_unit_test(a_cold_start_has_a_longer_deadline_than_a_call))
