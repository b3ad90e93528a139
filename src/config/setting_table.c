#include "config/setting_table.h"

#include "base/log.h"

#define AT(member) offsetof(struct settings, member)

static const char *const color_names[] = {"auto", "always", "never", NULL};

/* clang-format off */
const struct setting setting_table[] = {
    {"reason", SETTING_TEXT, AT(reason), GROUP_FENCE, "",
     "Why, for the next person on call. Required."},
    {"force", SETTING_BOOL, AT(force), GROUP_UNFENCE, "false",
     "Lift the fence even though a fault still stands."},
    {"output", SETTING_OPTIONAL_PATH, AT(output), GROUP_REPORT, "",
     "A new file, or - for standard output. By default it is named for the host and the time.",
     .alias = "o"},
    {"json", SETTING_BOOL, AT(json), GROUP_JSON, "false",
     "Print JSON, for programs."},
    {"watch", SETTING_BOOL, AT(watch), GROUP_WATCH, "false",
     "Keep the view current until interrupted. With --json, print a line for each update."},
    {"color", SETTING_CHOICE, AT(color), GROUP_COLOR, "auto",
     "Use colour. auto means on a terminal, unless NO_COLOR is set.",
     .alias = "colour", .choices = color_names},
    {"timeout", SETTING_DURATION, AT(timeout_ms), GROUP_CLIENT, "10s",
     "How long to wait for an answer.", .least = 10},

    {"kubelet-dir", SETTING_PATH, AT(kubelet_dir), GROUP_AGENT, "/var/lib/kubelet",
     "The kubelet's directory."},
    {"device-plugin-dir", SETTING_OPTIONAL_PATH, AT(device_plugin_dir), GROUP_AGENT, "",
     "The directory with kubelet.sock, if it is not device-plugins under --kubelet-dir."},
    {"state-dir", SETTING_PATH, AT(state_dir), GROUP_STATE, "/var/lib/gpuwarden",
     "The agent's own directory, which holds its control socket."},
    {"metrics-address", SETTING_ADDRESS, AT(metrics_address), GROUP_AGENT, ":9400",
     "Where to serve /metrics, /healthz and /readyz. Empty for nowhere."},
    {"log-level", SETTING_CHOICE, AT(log_level), GROUP_AGENT, "info",
     "The least that is logged.", .choices = log_level_names},

    {"poll-interval", SETTING_DURATION, AT(poll_interval_ms), GROUP_AGENT, "2s",
     "How often each GPU is read.", .least = 10},
    {"startup-timeout", SETTING_DURATION, AT(startup_timeout_ms), GROUP_AGENT, "120s",
     "How long the driver may take to start and give a first reading of each GPU.",
     .least = 10},
    {"hang-timeout", SETTING_DURATION, AT(hang_timeout_ms), GROUP_AGENT, "10s",
     "How long any later driver call may take before its GPU is fenced.", .least = 10},
    {"hang-warning", SETTING_DURATION, AT(hang_warning_ms), GROUP_AGENT, "5s",
     "How long a call may take before a warning. Unless below --hang-timeout, it is half of that.",
     .least = 5},
    {"probation", SETTING_DURATION, AT(probation_ms), GROUP_AGENT, "60s",
     "How long a repaired GPU must stay well before it returns. It doubles with each relapse."},
    {"relapse-window", SETTING_DURATION, AT(relapse_window_ms), GROUP_AGENT, "24h",
     "A fault within this time of the last one's end is a relapse."},
    {"max-relapses", SETTING_COUNT, AT(max_relapses), GROUP_AGENT, "3",
     "At this many relapses running, a GPU stays fenced until a person unfences it.",
     .least = 1, .most = 1000000},
    {"expected-gpus", SETTING_COUNT, AT(expected_gpus), GROUP_AGENT, "0",
     "Warn if the node has fewer GPUs than this.", .most = 64},
    {"health-policy", SETTING_LIST, AT(health_policy), GROUP_POLICY, "",
     "Overrides of severity and remedy, such as xid109=fence/reset,PcieDegraded=fence."},
    {"disable-healthchecks", SETTING_LIST, AT(disable_healthchecks), GROUP_POLICY, "",
     "Xids that are only noted, or xids for all of them. With all, no check fences either.",
     .env = {"DP_DISABLE_HEALTHCHECKS"}},
    {"enable-healthchecks", SETTING_LIST, AT(enable_healthchecks), GROUP_POLICY, "",
     "Xids that fence, or all. It beats --disable-healthchecks.",
     .env = {"DP_ENABLE_HEALTHCHECKS"}},
    {"fail-on-init-error", SETTING_BOOL, AT(fail_on_init_error), GROUP_AGENT, "false",
     "Exit if the driver does not start, rather than wait for it.",
     .env = {"FAIL_ON_INIT_ERROR"}},

    {"driver-root-ctr-path", SETTING_OPTIONAL_PATH, AT(container_driver_root), GROUP_DRIVER,
     "/driver-root",
     "The driver's root as this process sees it. NVML is sought there, then by the loader.",
     .alias = "container-driver-root", .env = {"DRIVER_ROOT_CTR_PATH", "CONTAINER_DRIVER_ROOT"}},
    {"sys-root", SETTING_PATH, AT(sys_root), GROUP_DRIVER, "/sys",
     "Where the host's sysfs is."},
    {"proc-root", SETTING_PATH, AT(proc_root), GROUP_DRIVER, "/proc",
     "Where the host's procfs is."},
    {"kmsg", SETTING_OPTIONAL_PATH, AT(kmsg), GROUP_DRIVER, "/dev/kmsg",
     "The kernel log, or a plain file in its format. Empty for none."},
    {NULL},
};
/* clang-format on */

_Static_assert(ARRAY_LEN(setting_table) <= SETTING_MAX_ROWS, "raise the bound");
