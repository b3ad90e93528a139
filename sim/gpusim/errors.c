/* Verbs for the errors that hardware raises. */
#include "gpusim/keys.h"
#include "gpusim/verbs.h"
#include "gpusim/xid.h"

#include <errno.h>

#define MAX_REPEATS 100000

enum { XID_DOUBLE_BIT = 48, XID_OFF_THE_BUS = 79, XID_CONTAINED = 94 };
enum { XID_FIRST_NVLINK5 = 144, XID_LAST_NVLINK5 = 150 };

static void count_ecc_error(struct sim_gpu *gpu, const struct args *args)
{
    bool corrected = args->options[OPT_CORRECTED];
    sim_add(corrected ? &gpu->ecc_corrected_volatile : &gpu->ecc_uncorrected_volatile, 1);
    sim_add(corrected ? &gpu->ecc_corrected_aggregate : &gpu->ecc_uncorrected_aggregate, 1);
    if (!corrected && args->options[OPT_SRAM]) {
        sim_add(&gpu->sram_uncorrected_volatile, 1);
        sim_add(&gpu->sram_uncorrected_aggregate, 1);
    }
}

/* A GPU has retired pages or remapped rows, and the other pair stays absent. */
static void schedule_repair(struct sim_gpu *gpu)
{
    sim_add(&gpu->retired_double_bit, 1);
    sim_put(&gpu->retired_pending, true);
    sim_add(&gpu->remap_uncorrected, 1);
    sim_put(&gpu->remap_pending, true);
}

static void raise_ecc_error(struct change *change, unsigned index, const struct args *args)
{
    struct sim_gpu *gpu = &change->node.gpus[index];
    bool event_only = args->options[OPT_EVENT_ONLY];
    if (!event_only)
        count_ecc_error(gpu, args);
    if (args->options[OPT_COUNTER_ONLY])
        return;

    if (args->options[OPT_CORRECTED]) {
        change_add_event(change, index, nvmlEventTypeSingleBitEccError, 0);
    } else if (args->options[OPT_CONTAINED]) {
        xid_raise(change, index, &(struct xid){XID_CONTAINED, .no_log = event_only});
    } else {
        change_add_event(change, index, nvmlEventTypeDoubleBitEccError, 0);
        if (!event_only)
            xid_raise(change, index, &(struct xid){XID_DOUBLE_BIT, .no_event = true});
        if (!event_only && !args->options[OPT_SRAM])
            schedule_repair(gpu);
    }
}

int verb_ecc(struct change *change, const struct args *args, struct error *err)
{
    const char *const *options = args->options;
    uint64_t count = 1;
    if (options[OPT_EVENT_ONLY] && options[OPT_COUNTER_ONLY])
        return error_set(err, -EINVAL, "give --event-only or --counter-only, not both");
    if (options[OPT_CORRECTED] && (options[OPT_CONTAINED] || options[OPT_COUNT]))
        return error_set(err, -EINVAL, "--corrected goes with neither --contained nor --count");
    if (args_number("--count", options[OPT_COUNT], 1, MAX_REPEATS, &count, err) < 0 ||
        args_number("--corrected", options[OPT_CORRECTED], 1, MAX_REPEATS, &count, err) < 0)
        return err->code;

    FOR_EACH_BIT(gpu, args->gpus) {
        if (!sim_gpu_has_ecc(&change->node.gpus[gpu]))
            return error_set(err, -EINVAL, "GPU %u has no ECC; set ecc_mode=true first",
                             (unsigned)gpu);
        for (uint64_t i = 0; i < count; i++)
            raise_ecc_error(change, gpu, args);
    }
    return 0;
}

int verb_xid(struct change *change, const struct args *args, struct error *err)
{
    const char *const *options = args->options;
    uint64_t number = 0, count = 1, gi = 0, ci = 0, pid = options[OPT_NAME] ? 4242 : 0;
    if (args_number("the Xid", args->words[0], 0, UINT32_MAX, &number, err) < 0 ||
        args_number("--count", options[OPT_COUNT], 1, MAX_REPEATS, &count, err) < 0 ||
        args_number("--pid", options[OPT_PID], 1, INT32_MAX, &pid, err) < 0 ||
        args_number("--gi", options[OPT_GI], 0, SIM_GPU_INSTANCES - 1, &gi, err) < 0 ||
        args_number("--ci", options[OPT_CI], 0, SIM_COMPUTE_INSTANCES - 1, &ci, err) < 0)
        return err->code;
    if (options[OPT_CI] && !options[OPT_GI])
        return error_set(err, -EINVAL, "a compute instance is part of a GPU instance; add --gi");
    if (options[OPT_NONFATAL] && (number < XID_FIRST_NVLINK5 || number > XID_LAST_NVLINK5))
        return error_set(err, -EINVAL, "--nonfatal is for Xids %d to %d; others have --no-action",
                         XID_FIRST_NVLINK5, XID_LAST_NVLINK5);

    struct xid xid = {
        .number = number,
        .text = options[OPT_TEXT],
        .command = options[OPT_NAME] ? options[OPT_NAME] : "python3",
        .pid = pid,
        .gi = gi,
        .ci = ci,
        .has_gi = options[OPT_GI],
        .has_ci = options[OPT_CI],
        .nonfatal = options[OPT_NONFATAL],
        .no_event = options[OPT_NO_EVENT],
        .no_log = options[OPT_NO_LOG],
        .no_action = options[OPT_NO_ACTION],
    };
    for (uint64_t i = 0; i < count; i++)
        FOR_EACH_BIT(gpu, args->gpus)
            xid_raise(change, gpu, &xid);
    return 0;
}

/* No recovery action is set: nobody could read it, and `clear` is to undo the whole loss. */
int verb_lose(struct change *change, const struct args *args, struct error *err UNUSED)
{
    FOR_EACH_BIT(gpu, args->gpus) {
        change->node.gpus[gpu].lost = true;
        if (!args->options[OPT_SILENT])
            xid_raise(change, gpu, &(struct xid){XID_OFF_THE_BUS, .no_action = true});
    }
    return 0;
}

int verb_sxid(struct change *change, const struct args *args, struct error *err)
{
    uint64_t number = 0;
    if (args_number("the SXid", args->words[0], 0, UINT32_MAX, &number, err) < 0)
        return err->code;
    struct sim_address at = sim_switch_address(0);
    change_log(change, LOG_KERNEL_WARNING,
               "nvidia-nvswitch0: SXid (PCI:%04x:%02x:%02x.0): %u, %s, Link 30 Simulated error",
               at.domain, at.bus, at.device, (unsigned)number,
               args->options[OPT_FATAL] ? "Fatal" : "Non-fatal");
    return 0;
}

int verb_event(struct change *change, const struct args *args, struct error *err)
{
    static const struct key type_key = {"TYPE", .kind = &kind_hex, .min = 1, .max = UINT16_MAX};
    int64_t type = 0;
    if (key_parse(&type_key, &type, args->words[0], err) < 0)
        return err->code;
    if (bit_count(type) != 1)
        return error_set(err, -EINVAL, "an event has one type; use a single bit, such as 0x4000");
    FOR_EACH_BIT(gpu, args->gpus)
        change_add_event(change, gpu, type, 0);
    return 0;
}

int verb_log(struct change *change, const struct args *args, struct error *err UNUSED)
{
    change_log(change, args->options[OPT_USER] ? LOG_USER_WARNING : LOG_KERNEL_WARNING, "%s",
               args->words[0]);
    return 0;
}
