#include "commands.h"

#include "base/clock.h"
#include "base/text.h"

#include <errno.h>
#include <inttypes.h>

enum { MAX_WORDS = 66, MAX_POD_SIZE = 4096, MAX_LOAD_CALLS = 10000000 };

/* One run of a command. It adds the words of its answer to `answer`. */
struct invocation {
    struct session *session;
    char **args; /* Ends with NULL. */
    struct text_list answer;
    struct error err;
};

PRINTF_LIKE(2, 3) static void answer(struct invocation *run, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    AUTO_FREE char *word = xvasprintf(format, args);
    va_end(args);
    text_list_add(&run->answer, "%s", word);
}

static int parse_count(const char *text, unsigned max, unsigned *out, struct error *err)
{
    uint64_t count;
    if (!text_to_uint(text, max, &count) || count == 0)
        return error_set(err, -EINVAL, "\"%s\" is not a number from 1 to %u", text, max);
    *out = count;
    return 0;
}

static const char *health_name(const struct device *device)
{
    return device->healthy ? "Healthy" : "Unhealthy";
}

static void on_deadline(UNUSED evutil_socket_t fd, UNUSED short what, void *expired)
{
    *(bool *)expired = true;
}

static bool wait_until(const struct invocation *run, bool (*holds)(const struct invocation *))
{
    struct event_base *base = run->session->kubelet.base;
    struct timeval timeout = clock_timeval(run->session->timeout_ms);
    bool expired = false;

    struct event *deadline = must(evtimer_new(base, on_deadline, &expired));
    evtimer_add(deadline, &timeout);
    while (!holds(run) && !expired)
        event_base_loop(base, EVLOOP_ONCE);
    event_free(deadline);
    return holds(run);
}

static bool is_listed(const struct invocation *run)
{
    return run->session->plugin->listed;
}

static int run_list(struct invocation *run)
{
    const struct plugin *plugin = run->session->plugin;

    if (!wait_until(run, is_listed))
        return error_set(&run->err, -ETIMEDOUT, "no list of %s within %s", plugin->resource,
                         text_duration(run->session->timeout_ms).text);
    for (size_t i = 0; i < plugin->device_count; i++)
        answer(run, "%s=%s", plugin->devices[i].id, health_name(&plugin->devices[i]));
    return 0;
}

static bool has_health(const struct invocation *run)
{
    const struct device *device = plugin_find_device(run->session->plugin, run->args[0]);
    return device && text_equal(health_name(device), run->args[1]);
}

static int run_wait(struct invocation *run)
{
    const char *id = run->args[0], *health = run->args[1];

    if (!text_equal(health, "Healthy") && !text_equal(health, "Unhealthy"))
        return error_set(&run->err, -EINVAL, "\"%s\" is neither Healthy nor Unhealthy", health);
    if (!wait_until(run, has_health))
        return error_set(&run->err, -ETIMEDOUT, "%s was not listed as %s within %s", id, health,
                         text_duration(run->session->timeout_ms).text);
    answer(run, "since_us=%" PRId64, plugin_find_device(run->session->plugin, id)->since_us);
    return 0;
}

static int run_admit(struct invocation *run)
{
    struct session *session = run->session;
    AUTO_TEXT_LIST struct text_list variables = {0};
    unsigned size = 0;

    if (parse_count(run->args[1], MAX_POD_SIZE, &size, &run->err) < 0)
        return run->err.code;
    const struct pod *pod = kubelet_admit(&session->kubelet, session->plugin, run->args[0], size,
                                          session->timeout_ms, &variables, &run->err);
    if (!pod)
        return run->err.code;

    for (size_t i = 0; i < pod->ids.count; i++)
        answer(run, "device=%s", pod->ids.items[i]);
    for (size_t i = 0; i < variables.count; i++)
        text_list_add(&run->answer, "%s", variables.items[i]);
    return 0;
}

static int run_assign(struct invocation *run)
{
    struct session *session = run->session;
    AUTO_TEXT_LIST struct text_list ids = {0};

    for (char **id = run->args + 1; *id; id++)
        text_list_add(&ids, "%s", *id);
    return kubelet_assign(&session->kubelet, session->plugin, run->args[0], &ids, &run->err);
}

static int run_cgroup(struct invocation *run)
{
    const struct pod *pod = kubelet_pod(&run->session->kubelet, run->args[0], &run->err);
    if (!pod)
        return run->err.code;

    AUTO_FREE char *cgroup = pod_cgroup(pod);
    text_list_add(&run->answer, "%s", cgroup);
    return 0;
}

static int run_release(struct invocation *run)
{
    return kubelet_release(&run->session->kubelet, run->args[0], &run->err);
}

static int run_allocate(struct invocation *run)
{
    AUTO_TEXT_LIST struct text_list ids = {0};

    for (char **id = run->args; *id; id++)
        text_list_add(&ids, "%s", *id);
    return plugin_allocate(run->session->plugin, &ids, run->session->timeout_ms, &run->answer,
                           &run->err);
}

/* Each call of a load is checked, so that a plugin cannot look fast by answering with nothing. */
static int load_call(struct invocation *run, bool prefer, const struct text_list *ids,
                     unsigned size)
{
    struct session *session = run->session;
    AUTO_TEXT_LIST struct text_list got = {0};

    if (!prefer) {
        const struct text_list first = {ids->items, size};
        return plugin_allocate(session->plugin, &first, session->timeout_ms, &got, &run->err);
    }
    if (plugin_prefer(session->plugin, ids, size, session->timeout_ms, &got, &run->err) < 0)
        return run->err.code;
    if (got.count != size)
        return error_set(&run->err, -EPROTO, "asked for %u devices, got %zu", size, got.count);
    return 0;
}

static int compare_times(const void *left, const void *right)
{
    int64_t a = *(const int64_t *)left, b = *(const int64_t *)right;
    return (a > b) - (a < b);
}

static int run_load(struct invocation *run)
{
    AUTO_TEXT_LIST struct text_list ids = {0};
    bool prefer = text_equal(run->args[0], "prefer");
    unsigned size = 0, calls = 0;

    if (!prefer && !text_equal(run->args[0], "allocate"))
        return error_set(&run->err, -EINVAL, "\"%s\" is neither allocate nor prefer", run->args[0]);
    if (parse_count(run->args[1], MAX_POD_SIZE, &size, &run->err) < 0 ||
        parse_count(run->args[2], MAX_LOAD_CALLS, &calls, &run->err) < 0)
        return run->err.code;
    kubelet_list_free(&run->session->kubelet, run->session->plugin, &ids);
    if (ids.count < size)
        return error_set(&run->err, -ENOSPC, "requested %u, available %zu", size, ids.count);

    AUTO_FREE int64_t *times_us = xcalloc(calls, sizeof(*times_us));
    for (unsigned i = 0; i < calls; i++) {
        int64_t start_us = clock_now_us();
        if (load_call(run, prefer, &ids, size) < 0)
            return error_wrap(&run->err, "call %u", i + 1);
        times_us[i] = clock_now_us() - start_us;
    }
    qsort(times_us, calls, sizeof(*times_us), compare_times);
    answer(run, "calls=%u p50_us=%" PRId64 " p99_us=%" PRId64 " max_us=%" PRId64, calls,
           times_us[calls / 2], times_us[calls * 99 / 100], times_us[calls - 1]);
    return 0;
}

static int run_restart(struct invocation *run)
{
    return kubelet_restart(&run->session->kubelet, &run->err);
}

static int run_resource(struct invocation *run)
{
    struct plugin *plugin = kubelet_plugin(&run->session->kubelet, run->args[0]);
    if (!plugin)
        return error_set(&run->err, -ENOSPC, "more than %d resources", KUBELET_MAX_PLUGINS);
    run->session->plugin = plugin;
    return 0;
}

static int run_timeout(struct invocation *run)
{
    int64_t timeout_ms;
    if (!text_to_duration_ms(run->args[0], &timeout_ms) || timeout_ms <= 0)
        return error_set(&run->err, -EINVAL, "\"%s\" is not a duration such as 10s", run->args[0]);
    run->session->timeout_ms = timeout_ms;
    return 0;
}

static const struct command {
    const char *name, *usage;
    size_t min_args, max_args;
    int (*run)(struct invocation *);
    const char *help;
} commands[] = {
    {"list", "", 0, 0, run_list, "Wait for the plugin's list. Gives ID=HEALTH for each device."},
    {"wait", "ID Healthy|Unhealthy", 2, 2, run_wait,
     "Wait for that health. Gives since_us, the Unix time of the list that brought it."},
    {"admit", "POD SIZE", 2, 2, run_admit,
     "GetPreferredAllocation, then Allocate. Gives device=ID for each, then the pod's variables."},
    {"assign", "POD ID...", 2, MAX_WORDS - 2, run_assign,
     "Start a pod that holds these devices, without a word to the plugin."},
    {"cgroup", "POD", 1, 1, run_cgroup, "Gives what /proc/PID/cgroup says of the pod's processes."},
    {"release", "POD", 1, 1, run_release, "End a pod, and free its devices."},
    {"allocate", "ID...", 1, MAX_WORDS - 2, run_allocate,
     "Allocate these devices, whatever their health, for no pod. Gives the variables."},
    {"load", "allocate|prefer SIZE CALLS", 3, 3, run_load,
     "Repeat a call over the free devices. Gives calls, p50_us, p99_us and max_us."},
    {"restart", "", 0, 0, run_restart, "Restart the kubelet. Pods keep their devices."},
    {"resource", "NAME", 1, 1, run_resource, "Turn to another resource than nvidia.com/gpu."},
    {"timeout", "DURATION", 1, 1, run_timeout, "Set the limit of each wait and call (30s)."},
};

void commands_describe(FILE *out)
{
    for (size_t i = 0; i < ARRAY_LEN(commands); i++)
        fprintf(out, "  %s %s\n      %s\n", commands[i].name, commands[i].usage, commands[i].help);
}

static int dispatch(struct invocation *run, const char *name, size_t arg_count)
{
    for (size_t i = 0; i < ARRAY_LEN(commands); i++) {
        const struct command *command = &commands[i];
        if (!text_equal(command->name, name))
            continue;
        if (arg_count < command->min_args || arg_count > command->max_args)
            return error_set(&run->err, -EINVAL, "usage: %s %s", name, command->usage);
        return command->run(run);
    }
    return error_set(&run->err, -EINVAL, "unknown command \"%s\"; --help lists them", name);
}

static void print_word(char *word)
{
    text_clean(word, strlen(word) + 1);
    printf(" %s", word);
}

void commands_run(struct session *session, char *line)
{
    char *words[MAX_WORDS + 1] = {NULL};
    char *rest = NULL;
    size_t count = 0;

    while (count < MAX_WORDS && (words[count] = strtok_r(count ? NULL : line, " \t", &rest)))
        count++;

    struct invocation run = {.session = session, .args = words + 1};
    if (dispatch(&run, count ? words[0] : "", count ? count - 1 : 0) < 0) {
        fputs("error", stdout);
        print_word(run.err.text);
    } else {
        fputs("ok", stdout);
        for (size_t i = 0; i < run.answer.count; i++)
            print_word(run.answer.items[i]);
    }
    putchar('\n');
    fflush(stdout);
    text_list_clear(&run.answer);
}
