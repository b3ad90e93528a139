#include "client/client.h"

#include "base/text.h"

#include <dlfcn.h>
#include <errno.h>
#include <libgen.h>

int client_load(struct client *client, const char *path, struct error *err)
{
    void *library = dlopen(path, RTLD_NOW);
    if (!library)
        return error_set(err, -ENOENT, "cannot load NVML: %s", dlerror());
#define RESOLVE(name, ...) client->name = dlsym(library, #name);
    NVML_ALL_FUNCTIONS(RESOLVE)
    return 0;
}

nvmlReturn_t client_start(const struct client *client, unsigned *gpu_count)
{
    nvmlReturn_t result = CLIENT_CALL(client, nvmlInit_v2);
    return result == NVML_SUCCESS ? CLIENT_CALL(client, nvmlDeviceGetCount_v2, gpu_count) : result;
}

nvmlReturn_t client_memory(const struct client *client, nvmlDevice_t device, nvmlMemory_v2_t *out)
{
    *out = (nvmlMemory_v2_t){.version = nvmlMemory_v2};
    if (CLIENT_OK(client, nvmlDeviceGetMemoryInfo_v2, device, out))
        return NVML_SUCCESS;
    nvmlMemory_t old = {0};
    nvmlReturn_t result = CLIENT_CALL(client, nvmlDeviceGetMemoryInfo, device, &old);
    *out = (nvmlMemory_v2_t){.total = old.total, .free = old.free, .used = old.used};
    return result;
}

nvmlReturn_t client_pci(const struct client *client, nvmlDevice_t device, nvmlPciInfo_t *out)
{
    *out = (nvmlPciInfo_t){0};
    if (client->nvmlDeviceGetPciInfo_v3)
        return client->nvmlDeviceGetPciInfo_v3(device, out);
    return CLIENT_CALL(client, nvmlDeviceGetPciInfo_v2, device, out);
}

bool client_mig_device(const struct client *client, nvmlDevice_t device, unsigned slot,
                       struct client_mig_device *out)
{
    char name[NVML_DEVICE_NAME_V2_BUFFER_SIZE] = "";
    if (!CLIENT_OK(client, nvmlDeviceGetMigDeviceHandleByIndex, device, slot, &out->handle) ||
        !CLIENT_OK(client, nvmlDeviceGetUUID, out->handle, out->uuid, sizeof(out->uuid)) ||
        !CLIENT_OK(client, nvmlDeviceGetName, out->handle, name, sizeof(name)))
        return false;
    const char *space = strrchr(name, ' ');
    TEXT_COPY(out->profile, space ? space + 1 : name);
    return true;
}

const char *client_result_name(nvmlReturn_t result)
{
    const char *name = sim_result_name(result);
    return name ? name : "an error with no name";
}

char *client_path_beside_program(const char *name)
{
    AUTO_FREE char *program = realpath("/proc/self/exe", NULL);
    return xasprintf("%s/%s", dirname(program), name);
}
