/* The verb `process`: entries in a GPU's lists, and the files in proc/ that go with them. */
#include "base/file.h"
#include "base/text.h"
#include "gpusim/files.h"
#include "gpusim/verbs.h"

#include <errno.h>

#define MAX_PID 4194304
#define DEFAULT_MIB 256
#define HOST_CGROUP "0::/user.slice/user-1000.slice/session-1.scope"
#define COMM_BYTES 15

#define CROWD_FIRST_PID 100000
#define CROWD_MIB 16

struct process {
    uint64_t pid, mib, utilization_percent, gi, ci, start_ticks, cpu_ticks;
    enum sim_list list;
    const char *name, *cgroup, *state;
};

static const char *option_or(const struct args *args, enum option_id id, const char *fallback)
{
    return args->options[id] ? args->options[id] : fallback;
}

static int parse_process(const struct args *args, uint64_t default_mib, struct process *out,
                         struct error *err)
{
    static const char *const states[] = {"R", "S", "D", NULL};
    const char *const *options = args->options;
    int list = text_find(sim_list_names, option_or(args, OPT_KIND, "compute"));
    int state = text_find(states, option_or(args, OPT_STATE, "S"));
    if (list < 0)
        return error_set(err, -EINVAL, "--kind is \"%s\"; use compute, graphics or mps",
                         options[OPT_KIND]);
    if (state < 0)
        return error_set(err, -EINVAL, "--state is \"%s\"; use R, S or D", options[OPT_STATE]);
    if (options[OPT_CI] && !options[OPT_GI])
        return error_set(err, -EINVAL, "--ci needs a GPU instance; add --gi");

    bool unknown = text_equal(option_or(args, OPT_MIB, ""), "unknown");
    *out = (struct process){.mib = unknown ? SIM_UNKNOWN_MIB : default_mib,
                            .gi = SIM_ANY_INSTANCE,
                            .ci = SIM_ANY_INSTANCE,
                            .start_ticks = 1,
                            .list = list,
                            .name = option_or(args, OPT_NAME, "python"),
                            .cgroup = option_or(args, OPT_CGROUP, HOST_CGROUP),
                            .state = states[state]};
    if (args_number("--mib", unknown ? NULL : options[OPT_MIB], 0, INT32_MAX, &out->mib, err) < 0 ||
        args_number("--util", options[OPT_UTIL], 0, 100, &out->utilization_percent, err) < 0 ||
        args_number("--gi", options[OPT_GI], 0, SIM_GPU_INSTANCES - 1, &out->gi, err) < 0 ||
        args_number("--ci", options[OPT_CI], 0, SIM_COMPUTE_INSTANCES - 1, &out->ci, err) < 0 ||
        args_number("--start", options[OPT_START], 0, INT64_MAX, &out->start_ticks, err) < 0 ||
        args_number("--cpu", options[OPT_CPU], 0, INT64_MAX, &out->cpu_ticks, err) < 0)
        return err->code;
    return 0;
}

/* The words after the action: GPU, all or none, and then PID. */
static int parse_target(const struct change *change, const struct args *args, uint64_t *out_gpus,
                        uint64_t *out_pid, struct error *err)
{
    struct args rest = {.words = args->words + 1, .word_count = 1};
    if (!text_equal(rest.words[0], "none") &&
        args_take_gpus(&rest, change->node.gpu_count, err) < 0)
        return err->code;
    *out_gpus = rest.gpus;
    return args_number("the pid", args->words[2], 1, MAX_PID, out_pid, err);
}

static struct short_text proc_path(uint64_t pid, const char *file)
{
    struct short_text path;
    TEXT_FORMAT(path.text, "proc/%u/%s", (unsigned)pid, file);
    return path;
}

/* All 52 fields of proc(5). The 14th is the CPU time, and the 22nd the start. */
static void put_proc_files(struct files *files, const struct process *process)
{
    unsigned pid = process->pid;
    files_put_text(files, proc_path(pid, "cgroup").text, "%s\n", process->cgroup);
    files_put_text(files, proc_path(pid, "comm").text, "%.*s\n", COMM_BYTES, process->name);
    files_put_text(files, proc_path(pid, "stat").text,
                   "%u (%.*s) %s 1 %u %u 0 -1 4194560 0 0 0 0 %llu 0 0 0 20 0 1 0 %llu"
                   " 0 0 0 0 0 0 0 0 0 0 0 0 0 0 0 17 0 0 0 0 0 0 0 0 0 0 0 0 0 0\n",
                   pid, COMM_BYTES, process->name, process->state, pid, pid,
                   (unsigned long long)process->cpu_ticks,
                   (unsigned long long)process->start_ticks);
}

static void drop_proc_files(struct files *files, uint64_t pid)
{
    static const char *const names[] = {"stat", "comm", "cgroup", ""};
    for (size_t i = 0; i < ARRAY_LEN(names); i++)
        files_drop(files, proc_path(pid, names[i]).text);
}

/* Pid 0 finds a free slot. */
static struct sim_tenant *find_tenant(struct sim_gpu *gpu, int64_t pid)
{
    for (size_t slot = 0; slot < SIM_MAX_TENANTS; slot++)
        if (gpu->tenants.at[slot].pid == pid)
            return &gpu->tenants.at[slot];
    return NULL;
}

static const struct sim_mig_device *find_mig_device(const struct sim_mig *mig,
                                                    const struct process *process)
{
    if (process->gi != SIM_ANY_INSTANCE) {
        int slot = sim_mig_find(mig, process->gi, process->ci);
        return slot < 0 ? NULL : &mig->slots[slot];
    }
    for (unsigned slot = 0; slot < SIM_MIG_SLOTS; slot++)
        if (mig->slots[slot].exists)
            return &mig->slots[slot];
    return NULL;
}

static int list_process(struct sim_node *node, unsigned index, const struct process *process,
                        struct error *err)
{
    struct sim_gpu *gpu = &node->gpus[index];
    const struct sim_mig_device *device = find_mig_device(&gpu->mig, process);
    if (!device && (gpu->mig_mode || process->gi != SIM_ANY_INSTANCE))
        return error_set(err, -EINVAL, "GPU %u has no such MIG device; `show` lists them", index);
    struct sim_tenant *known = find_tenant(gpu, process->pid);
    struct sim_tenant *tenant = known ? known : find_tenant(gpu, 0);
    if (!tenant)
        return error_set(err, -ENOSPC, "GPU %u is full at %d processes; remove one", index,
                         SIM_MAX_TENANTS);
    *tenant = (struct sim_tenant){.mib = process->mib,
                                  .lists = (known ? known->lists : 0) | BIT(process->list),
                                  .utilization_percent = process->utilization_percent,
                                  .gi = device ? device->gi : SIM_NO_INSTANCE,
                                  .ci = device ? device->ci : SIM_NO_INSTANCE,
                                  .pid = process->pid};
    gpu->tenants.slots_used = MAX(gpu->tenants.slots_used, tenant - gpu->tenants.at + 1);
    return 0;
}

static int add_one(struct change *change, const struct args *args, struct error *err)
{
    struct process process = {0};
    uint64_t gpus = 0;
    if (parse_process(args, DEFAULT_MIB, &process, err) < 0 ||
        parse_target(change, args, &gpus, &process.pid, err) < 0)
        return err->code;
    FOR_EACH_BIT(i, gpus)
        if (list_process(&change->node, i, &process, err) < 0)
            return err->code;
    struct files files = {change->dir, err};
    if (!args->options[OPT_NO_PROC])
        put_proc_files(&files, &process);
    return files.result;
}

static char *cgroup_of_pod(unsigned pod)
{
    return xasprintf("0::/kubepods.slice/kubepods-besteffort.slice/kubepods-besteffort-"
                     "pod00000000_0000_4000_8000_%012u.slice/cri-containerd-%064u.scope",
                     pod, pod);
}

static int add_many(struct change *change, const struct args *args, struct error *err)
{
    struct sim_node *node = &change->node;
    struct process process = {0};
    uint64_t count = 0, pods = node->gpu_count, most = (uint64_t)node->gpu_count * SIM_MAX_TENANTS;
    if (node->gpu_count == 0)
        return error_set(err, -EINVAL, "this node has no GPUs to put processes on");
    if (parse_process(args, CROWD_MIB, &process, err) < 0 ||
        args_number("the count", args->words[1], 1, most, &count, err) < 0 ||
        args_number("--pods", args->options[OPT_PODS], 1, most, &pods, err) < 0)
        return err->code;
    for (unsigned i = 0; i < count; i++) {
        process.pid = CROWD_FIRST_PID + i;
        if (list_process(node, i % pods % node->gpu_count, &process, err) < 0)
            return err->code;
    }
    struct files files = {change->dir, err};
    for (unsigned i = 0; i < count && !args->options[OPT_NO_PROC]; i++) {
        AUTO_FREE char *cgroup = cgroup_of_pod(i % pods);
        process.pid = CROWD_FIRST_PID + i;
        process.cgroup = option_or(args, OPT_CGROUP, cgroup);
        put_proc_files(&files, &process);
    }
    return files.result;
}

static int remove_one(struct change *change, const struct args *args, struct error *err)
{
    uint64_t gpus = 0, pid = 0, listed_on = 0;
    if (parse_target(change, args, &gpus, &pid, err) < 0)
        return err->code;
    for (unsigned i = 0; i < change->node.gpu_count; i++) {
        struct sim_gpu *gpu = &change->node.gpus[i];
        struct sim_tenant *tenant = find_tenant(gpu, pid);
        listed_on |= tenant ? BIT(i) : 0;
        if (!tenant || !(gpus & BIT(i)))
            continue;
        if (args->options[OPT_LEAK])
            gpu->memory_used_mib = MIN(gpu->memory_used_mib + sim_tenant_mib(tenant), INT32_MAX);
        tenant->pid = 0;
    }
    bool has_files = file_exists("%s/%s", change->dir, proc_path(pid, "stat").text);
    if (listed_on ? !(listed_on & gpus) : !has_files)
        return error_set(err, -EINVAL, "process %s is not there; `show` lists each GPU's",
                         args->words[2]);
    struct files files = {change->dir, err};
    if (!(listed_on & ~gpus))
        drop_proc_files(&files, pid);
    return files.result;
}

int verb_process(struct change *change, const struct args *args, struct error *err)
{
    const char *action = args->words[0];
    if (args->options[OPT_LEAK] && !text_equal(action, "remove"))
        return error_set(err, -EINVAL, "--leak goes only with remove");
    if (args->options[OPT_PODS] && !text_equal(action, "many"))
        return error_set(err, -EINVAL, "--pods goes only with many");
    if (args->word_count == 3 && text_equal(action, "add"))
        return add_one(change, args, err);
    if (args->word_count == 3 && text_equal(action, "remove"))
        return remove_one(change, args, err);
    if (args->word_count == 2 && text_equal(action, "many"))
        return add_many(change, args, err);
    return error_set(err, -EINVAL, "use add GPU PID, remove GPU PID or many N");
}
