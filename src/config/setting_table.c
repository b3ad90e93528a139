#include "config/setting_table.h"

#include "base/log.h"

#define AT(member) offsetof(struct settings, member)

static const char *const color_names[] = {"auto", "always", "never", NULL};

/* clang-format off */
const struct setting setting_table[] = {
    {"json", SETTING_BOOL, AT(json), GROUP_OUTPUT, "false",
     "Print JSON, for programs."},
    {"watch", SETTING_BOOL, AT(watch), GROUP_WATCH, "false",
     "Keep the view current until interrupted. With --json, print a line for each update."},
    {"color", SETTING_CHOICE, AT(color), GROUP_OUTPUT, "auto",
     "Use colour. auto means on a terminal, unless NO_COLOR is set.",
     .alias = "colour", .choices = color_names},
    {"timeout", SETTING_DURATION, AT(timeout_ms), GROUP_CLIENT, "10s",
     "How long to wait for an answer.", .least_ms = 10},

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
     "How often each GPU is read.", .least_ms = 10},
    {"startup-timeout", SETTING_DURATION, AT(startup_timeout_ms), GROUP_AGENT, "120s",
     "How long the driver may take to start and give a first reading of each GPU.",
     .least_ms = 10},
    {"hang-timeout", SETTING_DURATION, AT(hang_timeout_ms), GROUP_AGENT, "10s",
     "How long any later driver call may take before its GPU is fenced.", .least_ms = 10},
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
    {"kmsg", SETTING_OPTIONAL_PATH, AT(kmsg), GROUP_AGENT, "/dev/kmsg",
     "The kernel log, or a plain file in its format. Empty for none."},
    {NULL},
};
/* clang-format on */
