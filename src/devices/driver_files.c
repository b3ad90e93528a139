#include "devices/driver_files.h"

#include "base/file.h"
#include "devices/host.h"
#include "node/driver_root.h"

#include <dirent.h>

#if defined(__aarch64__)
#define MULTIARCH "aarch64-linux-gnu"
#else
#define MULTIARCH "x86_64-linux-gnu"
#endif

enum { MAX_LINK_STEPS = 4 };

/* NVIDIA's specs need hooks from its toolkit to make links and run ldconfig. Instead, each library
 * is mounted under each of its names where the loader looks with no cache: the first directory
 * serves Red Hat's, SUSE's and Arch's, and the second Debian's and Ubuntu's. */
const char *const container_library_dirs[] = {"/usr/lib64", "/usr/lib/" MULTIARCH, NULL};

static void add(struct driver_files *files, const char *source, const char *target)
{
    if (text_list_has(&files->targets, target))
        return;
    text_list_add(&files->sources, "%s", source);
    text_list_add(&files->targets, "%s", target);
}

/* Follows links within one directory. False if they lead out of it. */
static bool resolve(const char *dir, char name[NAME_MAX + 1])
{
    for (unsigned steps = 0; steps < MAX_LINK_STEPS; steps++) {
        AUTO_FREE char *path = xasprintf("%s/%s", dir, name);
        char target[PATH_MAX] = "";
        if (readlink(path, target, sizeof(target) - 1) < 0)
            return file_exists("%s", path);
        text_copy(name, NAME_MAX + 1, basename(target));
    }
    return false;
}

static int may_be_ours(const struct dirent *entry)
{
    return text_after(entry->d_name, "lib") &&
           (strstr(entry->d_name, "nv") || strstr(entry->d_name, "cuda"));
}

static void add_library(struct driver_files *files, const char *source, const char *subdir,
                        const char *name)
{
    for (const char *const *dir = container_library_dirs; *dir; dir++) {
        AUTO_FREE char *target = xasprintf("%s%s/%s", *dir, subdir, name);
        add(files, source, target);
    }
}

static void add_libraries(struct driver_files *files, const char *root, const char *dir,
                          const char *subdir, const char *version)
{
    AUTO_FREE char *path = xasprintf("%s%s%s", text_equal(dir, ".") ? "" : "/",
                                     text_equal(dir, ".") ? "" : dir, subdir);
    AUTO_FREE char *seen = host_join(root, path);
    AUTO_FREE struct dirent **entries = NULL;
    int count = scandir(*seen ? seen : "/", &entries, may_be_ours, alphasort);

    for (int i = 0; i < count; i++) {
        AUTO_FREE struct dirent *entry = entries[i];
        char real[NAME_MAX + 1];
        TEXT_COPY(real, entry->d_name);
        const char *suffix = resolve(seen, real) ? strstr(real, ".so.") : NULL;
        /* The EGL platform libraries have versions of their own. */
        if (!suffix ||
            (!text_equal(suffix + strlen(".so."), version) && !text_after(real, "libnvidia-egl-")))
            continue;

        AUTO_FREE char *source = xasprintf("%s/%s", path, real);
        bool is_cuda = text_after(real, "libcuda.so.");
        add_library(files, source, subdir, entry->d_name);
        if (is_cuda) { /* Even where nobody has run ldconfig on the driver's root. */
            add_library(files, source, subdir, "libcuda.so.1");
            add_library(files, source, subdir, "libcuda.so");
        }
        files->has_libcuda |= is_cuda;
    }
}

/* The first of `dirs` that has the file. */
static void add_first(struct driver_files *files, const struct settings *settings,
                      const char *const *dirs, const char *name, const char *target_dir)
{
    for (; *dirs; dirs++) {
        AUTO_FREE char *source = xasprintf("%s/%s", *dirs, name);
        AUTO_FREE char *target = xasprintf("%s/%s", target_dir, name);
        if (host_has_file(settings, source))
            add(files, source, target);
    }
}

static void add_tools_and_data(struct driver_files *files, const struct settings *settings,
                               const char *version)
{
    static const char *const tool_dirs[] = {"/usr/bin", "/bin", "/usr/sbin", NULL};
    static const char *const tools[] = {"nvidia-smi",
                                        "nvidia-debugdump",
                                        "nvidia-persistenced",
                                        "nvidia-cuda-mps-control",
                                        "nvidia-cuda-mps-server",
                                        "nvidia-imex",
                                        "nvidia-imex-ctl"};
    static const char *const firmware_dirs[] = {"/lib/firmware/updates", "/lib/firmware",
                                                "/usr/lib/firmware", "/firmware", NULL};
    static const char *const firmware[] = {"gsp.bin", "gsp_tu10x.bin", "gsp_ga10x.bin"};
    static const char *const data_dirs[] = {"/etc", "/usr/local/share", "/usr/share", "", NULL};
    static const char *const data[][2] = {
        {"glvnd/egl_vendor.d/10_nvidia.json", "/usr/share"},
        {"egl/egl_external_platform.d/10_nvidia_wayland.json", "/usr/share"},
        {"egl/egl_external_platform.d/15_nvidia_gbm.json", "/usr/share"},
        {"nvidia/nvoptix.bin", "/usr/share"},
        {"vulkan/icd.d/nvidia_icd.json", "/etc"},
        {"vulkan/icd.d/nvidia_layers.json", "/etc"},
        {"vulkan/implicit_layer.d/nvidia_layers.json", "/etc"},
    };

    for (size_t i = 0; i < ARRAY_LEN(tools); i++)
        add_first(files, settings, tool_dirs, tools[i], "/usr/bin");
    for (size_t i = 0; i < ARRAY_LEN(firmware); i++) {
        AUTO_FREE char *name = xasprintf("nvidia/%s/%s", version, firmware[i]);
        add_first(files, settings, firmware_dirs, name, "/lib/firmware");
    }
    for (size_t i = 0; i < ARRAY_LEN(data); i++)
        add_first(files, settings, data_dirs, data[i][0], data[i][1]);
}

void driver_files_find_sockets(const struct settings *settings, struct text_list *paths)
{
    static const char *const sockets[] = {"/run/nvidia-persistenced/socket",
                                          "/run/nvidia-fabricmanager/socket"};

    for (size_t i = 0; i < ARRAY_LEN(sockets); i++) {
        if (host_has_file(settings, sockets[i]))
            text_list_add(paths, "%s", sockets[i]);
    }
}

void driver_files_find(struct driver_files *files, const struct settings *settings,
                       const char *version)
{
    AUTO_TEXT_LIST struct text_list sockets = {0};
    *files = (struct driver_files){0};
    for (const char *const *dir = driver_library_dirs; *dir; dir++) {
        add_libraries(files, host_seen_root(settings), *dir, "", version);
        add_libraries(files, host_seen_root(settings), *dir, "/vdpau", version);
    }
    add_tools_and_data(files, settings, version);

    files->read_only_count = files->sources.count;
    driver_files_find_sockets(settings, &sockets);
    for (size_t i = 0; i < sockets.count; i++)
        add(files, sockets.items[i], sockets.items[i]);
}

void driver_files_clear(struct driver_files *files)
{
    text_list_clear(&files->sources);
    text_list_clear(&files->targets);
}
