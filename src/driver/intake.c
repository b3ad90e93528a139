#include "driver/intake.h"

static void describe_call(struct failure *failure, struct call_result result)
{
    TEXT_FORMAT(failure->text, "%s returned %s", nvml_call_name(result.call),
                nvml_code_name(result.code).text);
}

static void explain_missing_library(const struct intake *intake, const char *complaint)
{
    const struct platform *platform = intake->platform;
    struct driver *driver = &intake->node->driver;
    if (platform_is_tegra(platform))
        TEXT_COPY(driver->problem, "this is a Jetson (Tegra) board without " NVML_LIBRARY
                                   ", which is an unsupported platform; use NVIDIA's plugin here");
    else if (intake->node->bus.gpu_count == 0 && !platform_has_module(platform) &&
             strstr(complaint, NVML_LIBRARY ": cannot open shared object file: No such"))
        TEXT_FORMAT(driver->problem,
                    "no NVIDIA GPU is on the PCI bus, and " NVML_LIBRARY
                    " is neither under %s nor on the loader's path",
                    platform->driver_root);
    else
        TEXT_FORMAT(driver->problem,
                    "cannot load " NVML_LIBRARY " from under %s or from the loader's path (%s); %s",
                    platform->driver_root, complaint,
                    platform_has_module(platform)
                        ? "the kernel module is loaded, so point --driver-root-ctr-path or "
                          "LD_LIBRARY_PATH at the driver's files"
                        : "install the NVIDIA driver, or point --driver-root-ctr-path at it");
}

static void explain_failed_start(struct driver *driver, const struct message *message)
{
    static const char no_access[] = "this process may not open /dev/nvidia*; check its container's "
                                    "devices and privileges";
    static const struct {
        nvmlReturn_t code;
        enum driver_state state;
        const char *meaning;
    } causes[] = {
        {NVML_ERROR_DRIVER_NOT_LOADED, DRIVER_NOT_LOADED,
         "the nvidia kernel module is not loaded, or /dev/nvidiactl is not visible here"},
        {NVML_ERROR_GPU_NOT_FOUND, DRIVER_NO_GPUS, "the driver has found no GPU"},
        {NVML_ERROR_LIB_RM_VERSION_MISMATCH, DRIVER_MISMATCH,
         "version mismatch between the driver's library and its kernel module, as after an "
         "upgrade; reload the module or reboot"},
        {NVML_ERROR_NO_PERMISSION, DRIVER_NO_ACCESS, no_access},
        {NVML_ERROR_OPERATING_SYSTEM, DRIVER_NO_ACCESS, no_access},
        {NVML_ERROR_FUNCTION_NOT_FOUND, DRIVER_FAILED,
         "the library lacks that function, so it is too old or is not NVML"},
    };

    struct failure failure;
    const char *meaning = "see the kernel log for NVRM lines";
    driver->state = DRIVER_FAILED;
    for (size_t i = 0; i < ARRAY_LEN(causes); i++) {
        if (causes[i].code == message->driver.result.code) {
            driver->state = causes[i].state;
            meaning = causes[i].meaning;
        }
    }
    describe_call(&failure, message->driver.result);
    TEXT_FORMAT(driver->problem, "%s: %s (library: %s)", failure.text, meaning,
                message->driver.detail);
}

static void set_working(struct driver *driver, enum driver_state state)
{
    driver->state = state;
    driver->problem[0] = '\0';
}

static void take_driver(struct intake *intake, const struct message *message)
{
    struct node *node = intake->node;
    struct driver *driver = &node->driver;

    /* Scanning is slow next to a failed dlopen, which a node with no GPU repeats for ever. */
    if (message->driver.result.call != CALL_DLOPEN || driver->state != DRIVER_NO_LIBRARY)
        node->bus = platform_scan_bus(intake->platform);

    if (message->driver.result.call == CALL_DLOPEN) {
        driver->state = DRIVER_NO_LIBRARY;
        explain_missing_library(intake, message->driver.detail);
    } else if (message->driver.result.code != NVML_SUCCESS) {
        explain_failed_start(driver, message);
    } else if (message->driver.gpu_count == 0) {
        driver->state = DRIVER_NO_GPUS;
        TEXT_FORMAT(driver->problem, "the driver lists no GPU, and the PCI bus has %u",
                    node->bus.gpu_count);
    } else {
        intake->has_driver = true;
        /* GPUs that were fenced for want of a driver stay so until they have been read again. */
        if (!node->known)
            set_working(driver, DRIVER_STARTING);
        driver->cuda_version = message->driver.cuda_version;
        TEXT_COPY(driver->version, message->driver.version);
        node->slot_count = message->driver.gpu_count;
    }
}

static void fail_to_open(struct intake *intake, unsigned index, const struct failure *failure)
{
    intake->node->slots[index].open_failure = *failure;
    intake->reported |= BIT(index);
}

static void take_identity(struct intake *intake, unsigned index,
                          const struct gpu_identity *identity)
{
    struct node *node = intake->node;
    int position = node_find_uuid(node, identity->uuid);
    FOR_EACH_BIT(other, intake->opened) {
        if (intake->position[other] == position) {
            fail_to_open(intake, index,
                         &(struct failure){FAILURE_NO_ANSWER, 1, "it has another GPU's UUID"});
            return;
        }
    }
    if (position < 0 && (position = node_add_gpu(node, identity->uuid)) < 0) {
        fail_to_open(intake, index,
                     &(struct failure){FAILURE_NO_ANSWER, 1, "64 GPUs are known already"});
        return;
    }

    /* What a sick GPU cannot say now, it may have said before. */
    struct gpu *gpu = &node->gpus[position];
    struct gpu_identity before = gpu->identity;
    gpu->identity = *identity;
    if (!identity->pci.is_known)
        gpu->identity.pci = before.pci;
    if (!*identity->name)
        TEXT_COPY(gpu->identity.name, before.name);

    gpu->index = (int)index;
    gpu->is_listed = true;
    gpu->numa_node = platform_numa_node(intake->platform, gpu->identity.pci);
    node->slots[index].open_failure = (struct failure){0};
    node->layout_version++;
    intake->position[index] = position;
    intake->opened |= BIT(index);
    intake->reported &= ~BIT(index);
}

static void take_poll(struct intake *intake, const struct message *message, int64_t now_ms)
{
    struct gpu *gpu = &intake->node->gpus[intake->position[message->index]];
    gpu->polls++;
    intake->reported |= BIT(message->index);

    if (message->poll.failure == FAILURE_NONE) {
        gpu->failure = (struct failure){0};
        intake->answered |= BIT(message->index);
    } else {
        gpu->failure.kind = message->poll.failure;
        gpu->failure.streak++;
        describe_call(&gpu->failure, message->poll.result);
    }
    gpu->readings = message->poll.readings;
    if (message->poll.failure == FAILURE_NONE || gpu->readings.known)
        gpu->read_at_ms = now_ms;
}

static void take_paths(struct intake *intake, const struct message *message)
{
    struct node *node = intake->node;
    unsigned own = intake->position[message->index];
    FOR_EACH_BIT(index, message->paths.peers & intake->opened) {
        unsigned peer = intake->position[index];
        node->gpus[own].pcie_paths[peer] = message->paths.path_to[index];
        node->gpus[peer].pcie_paths[own] = message->paths.path_from[index];
    }
    intake->surveyed |= BIT(message->index);
    node->layout_version++;
}

static bool take_event(const struct intake *intake, const struct message *message,
                       struct gpu_event *event)
{
    *event = (struct gpu_event){.gpu = intake->position[message->index]};
    switch (message->event.type) {
    case nvmlEventTypeXidCriticalError:
        event->kind = GPU_EVENT_XID;
        event->xid = MIN(message->event.data, UINT16_MAX);
        return true;
    case nvmlEventTypeDoubleBitEccError:
        event->kind = GPU_EVENT_DOUBLE_BIT_ECC;
        return true;
    default:
        return false;
    }
}

bool intake_apply(struct intake *intake, const struct message *message, int64_t now_ms,
                  struct gpu_event *event)
{
    if (!intake->has_driver) {
        if (message->type == MESSAGE_DRIVER)
            take_driver(intake, message);
        return false;
    }
    if (message->index >= intake->node->slot_count)
        return false;

    bool is_open = intake->opened & BIT(message->index);
    if (message->type == MESSAGE_OPEN_FAILED && !is_open) {
        struct failure failure = {FAILURE_NO_ANSWER, 1};
        describe_call(&failure, message->open_failed);
        fail_to_open(intake, message->index, &failure);
    } else if (message->type == MESSAGE_IDENTITY && !is_open) {
        take_identity(intake, message->index, &message->identity);
    } else if (message->type == MESSAGE_POLL && is_open) {
        take_poll(intake, message, now_ms);
    } else if (message->type == MESSAGE_LINKS && is_open) {
        intake->node->gpus[intake->position[message->index]].links = message->links;
        intake->node->layout_version++;
    } else if (message->type == MESSAGE_PATHS && is_open) {
        take_paths(intake, message);
    }
    return message->type == MESSAGE_EVENT && is_open && take_event(intake, message, event);
}

void intake_settle(struct intake *intake)
{
    struct node *node = intake->node;
    uint64_t listed = 0;
    FOR_EACH_BIT(index, intake->opened)
        listed |= BIT(intake->position[index]);
    FOR_EACH_BIT(position, node->known & ~listed)
        node->gpus[position].is_listed = false;
    node->has_inventory = true;
    set_working(&node->driver, DRIVER_READY);
}
