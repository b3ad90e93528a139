#include "gpusim/tree.h"

#include "base/file.h"
#include "base/text.h"
#include "client/client.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>

#define PROGRAM_MAX_BYTES (64 * MIB)
#define LIBRARY_PATH "root/usr/lib64/" CLIENT_LIBRARY
#define SMI_PATH "root/usr/bin/nvidia-smi"
#define MODULE_VERSION_PATH "proc/driver/nvidia/version"
#define PCI_PATH "sys/bus/pci/devices"

#define NVSWITCH_CLASS 0x068000

/* The first failure stops all later writes, so a run of them needs one check. */
struct tree {
    const char *dir;
    struct error *err;
    int result;
};

/* Replaces the file, as a package manager would: who has the old one open keeps it. */
static int replace_file(const char *path, mode_t mode, const void *data, size_t size,
                        struct error *err)
{
    AUTO_FREE char *parent = xstrdup(path);
    AUTO_FREE char *draft = xasprintf("%s.new", path);
    if (file_make_dirs(dirname(parent), 0755, err) < 0)
        return err->code;
    AUTO_CLOSE int fd = open(draft, O_WRONLY | O_CREAT | O_TRUNC | O_CLOEXEC, mode);
    if (fd < 0 || file_write_all(fd, data, size) < 0)
        return error_from_errno(err, "write %s", draft);
    close_at(&fd);
    return rename(draft, path) < 0 ? error_from_errno(err, "replace %s", path) : 0;
}

static void put(struct tree *tree, const char *name, mode_t mode, const void *data, size_t size)
{
    AUTO_FREE char *path = xasprintf("%s/%s", tree->dir, name);
    if (tree->result == 0)
        tree->result = replace_file(path, mode, data, size, tree->err);
}

PRINTF_LIKE(3, 4) static void put_text(struct tree *tree, const char *name, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    AUTO_FREE char *text = xvasprintf(format, args);
    va_end(args);
    put(tree, name, 0644, text, strlen(text));
}

static void put_copy(struct tree *tree, const char *name, const char *built_name)
{
    AUTO_FREE char *source = client_path_beside_program(built_name);
    AUTO_FREE char *data = NULL;
    size_t size = 0;
    if (tree->result == 0 && file_read(source, PROGRAM_MAX_BYTES, &data, &size, tree->err) < 0)
        tree->result = error_wrap(tree->err, "%s must be kept beside gpusim", built_name);
    put(tree, name, 0755, data, size);
}

static void drop(struct tree *tree, const char *name)
{
    AUTO_FREE char *path = xasprintf("%s/%s", tree->dir, name);
    if (tree->result == 0 && remove(path) < 0 && errno != ENOENT)
        tree->result = error_from_errno(tree->err, "remove %s", path);
}

static void set_device_file(struct tree *tree, const char *device, bool present)
{
    AUTO_FREE char *name = xasprintf("root/dev/%s", device);
    if (!present)
        drop(tree, name);
    else if (!file_exists("%s/%s", tree->dir, name))
        put(tree, name, 0666, "", 0);
}

struct path {
    char text[64];
};

static struct path pci_path(struct sim_address address, const char *file)
{
    struct path path;
    TEXT_FORMAT(path.text, PCI_PATH "/%04x:%02x:%02x.0/%s", address.domain, address.bus,
                address.device, file);
    return path;
}

struct pci_device {
    bool present;
    struct sim_address address;
    int64_t id, class, numa_node;
};

static struct pci_device gpu_device(const struct sim_node *node, unsigned index)
{
    const struct sim_gpu *gpu = &node->gpus[index];
    return (struct pci_device){gpu->on_bus && node->platform == PLATFORM_LINUX, gpu->pci_bus_id,
                               gpu->pci_device_id, gpu->pci_class, gpu->numa_node};
}

static struct pci_device switch_device(const struct sim_node *node, unsigned index)
{
    bool present = false;
    for (unsigned i = 0; i < node->gpu_count; i++)
        present |= sim_gpu_switch_links(&node->gpus[i]) > 0;
    return (struct pci_device){present, sim_switch_address(index), SIM_NVSWITCH_DEVICE_ID,
                               NVSWITCH_CLASS};
}

static void update_pci_device(struct tree *tree, struct pci_device was, struct pci_device now)
{
    static const char *const files[] = {"vendor", "device", "class", "numa_node", ""};
    bool stays = was.present && now.present && sim_address_equal(was.address, now.address);
    for (size_t i = 0; was.present && !stays && i < ARRAY_LEN(files); i++)
        drop(tree, pci_path(was.address, files[i]).text);
    if (!now.present ||
        (stays && was.id == now.id && was.class == now.class && was.numa_node == now.numa_node))
        return;

    if (now.numa_node == SIM_ABSENT)
        drop(tree, pci_path(now.address, "numa_node").text);
    else
        put_text(tree, pci_path(now.address, "numa_node").text, "%d\n", (int)now.numa_node);
    put_text(tree, pci_path(now.address, "device").text, "0x%04x\n", (unsigned)now.id);
    put_text(tree, pci_path(now.address, "class").text, "0x%06x\n", (unsigned)now.class);
    put_text(tree, pci_path(now.address, "vendor").text, "0x10de\n");
}

static bool has_minor(const struct sim_node *node, int minor)
{
    for (unsigned i = 0; i < node->gpu_count; i++)
        if (gpu_device(node, i).present && node->gpus[i].minor == minor)
            return true;
    return false;
}

static void update_driver_files(struct tree *tree, const struct sim_node *before,
                                const struct sim_node *node)
{
    static const char *const devices[] = {"nvidiactl", "nvidia-uvm", "nvidia-uvm-tools",
                                          "nvidia-modeset"};
    if (!before->driver_version[0] || before->platform != node->platform) {
        for (size_t i = 0; i < ARRAY_LEN(devices); i++)
            set_device_file(tree, devices[i], node->platform == PLATFORM_LINUX);
        set_device_file(tree, "dxg", node->platform == PLATFORM_WSL);
    }
    if (!sim_has_module(node))
        drop(tree, MODULE_VERSION_PATH);
    else if (!sim_has_module(before) || !text_equal(before->driver_version, node->driver_version))
        put_text(tree, MODULE_VERSION_PATH, "NVRM version: " SIM_MODULE_BANNER "\n",
                 node->driver_version);
    if (node->driver == DRIVER_ABSENT) {
        drop(tree, LIBRARY_PATH);
        drop(tree, SMI_PATH);
    }
}

int tree_update(const char *dir, const struct sim_node *before, const struct sim_node *node,
                struct error *err)
{
    AUTO_FREE char *bus = xasprintf("%s/" PCI_PATH, dir);
    struct tree tree = {dir, err, before->boot_id[0] ? 0 : file_make_dirs(bus, 0755, err)};

    if (!text_equal(before->boot_id, node->boot_id))
        put_text(&tree, "proc/sys/kernel/random/boot_id", "%s\n", node->boot_id);
    update_driver_files(&tree, before, node);
    for (int minor = 0; minor <= SIM_MAX_MINOR; minor++) {
        if (has_minor(before, minor) != has_minor(node, minor)) {
            AUTO_FREE char *device = xasprintf("nvidia%d", minor);
            set_device_file(&tree, device, has_minor(node, minor));
        }
    }
    for (unsigned i = 0; i < node->gpu_count; i++)
        update_pci_device(&tree, gpu_device(before, i), gpu_device(node, i));
    for (unsigned i = 0; i < SIM_NVSWITCHES; i++)
        update_pci_device(&tree, switch_device(before, i), switch_device(node, i));
    return tree.result;
}

int tree_install_driver(const char *dir, const struct sim_node *before, const struct sim_node *node,
                        struct error *err)
{
    static const char *const variants[] = {
        [LIBRARY_FULL] = CLIENT_LIBRARY,
        [LIBRARY_OLD] = "libnvidia-ml-old.so.1",
        [LIBRARY_MINIMAL] = "libnvidia-ml-minimal.so.1",
    };
    bool is_current = before->driver != DRIVER_ABSENT && before->library == node->library &&
                      text_equal(before->library_version, node->library_version);
    if (is_current || node->driver == DRIVER_ABSENT)
        return 0;
    struct tree tree = {dir, err};
    put_copy(&tree, LIBRARY_PATH, variants[node->library]);
    put_copy(&tree, SMI_PATH, "nvidia-smi");
    return tree.result;
}
