/* Every setting, validated. The table behind it is in setting_table.c. */
#pragma once

#include "base/error.h"

enum color_mode { COLOR_AUTO, COLOR_ALWAYS, COLOR_NEVER };

struct settings {
    char *kubelet_dir;
    char *device_plugin_dir;
    char *state_dir;
    char *metrics_address; /* Empty for none. */
    char *sys_root;
    char *proc_root;
    char *kmsg;
    char *container_driver_root;
    int64_t poll_interval_ms;
    int64_t startup_timeout_ms;
    int64_t hang_timeout_ms, hang_warning_ms;
    int64_t probation_ms, relapse_window_ms;
    int64_t max_relapses, expected_gpus;
    char *health_policy, *disable_healthchecks, *enable_healthchecks;
    bool fail_on_init_error;
    int log_level; /* enum log_level */

    /* For the commands that a person types. */
    int64_t timeout_ms;
    bool json;
    bool watch;
    bool force;
    char *reason, *output;
    int color; /* enum color_mode */

    bool wants_help;
    size_t operand_count; /* The arguments that are not flags, borrowed from argv. */
    const char *operands[4];
};

/* A command names the groups of settings that it takes. */
enum setting_group {
    GROUP_AGENT = 1 << 0,
    GROUP_STATE = 1 << 1,  /* Where the agent is found. */
    GROUP_DRIVER = 1 << 2, /* Where the driver is found. */
    GROUP_CLIENT = 1 << 3,
    GROUP_POLICY = 1 << 4,
    GROUP_JSON = 1 << 5,
    GROUP_COLOR = 1 << 6,
    GROUP_WATCH = 1 << 7,
    GROUP_FENCE = 1 << 8,
    GROUP_UNFENCE = 1 << 9,
    GROUP_REPORT = 1 << 10,

    GROUP_OUTPUT = GROUP_JSON | GROUP_COLOR,
    GROUPS_TO_VIEW = GROUP_STATE | GROUP_DRIVER | GROUP_POLICY | GROUP_CLIENT,
};

/* A flag beats the environment, which beats the default. `args` ends with NULL. Call
 * settings_clear afterwards, even on failure. */
int settings_load(struct settings *settings, unsigned groups, char *const *args, struct error *err);
void settings_clear(struct settings *settings);

/* How soon a kubelet, a port or a socket that was not there is tried again. */
int64_t settings_retry_ms(const struct settings *settings);
