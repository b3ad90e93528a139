#include "gpusim/files.h"

#include "base/file.h"
#include "base/text.h"
#include "client/client.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <sys/stat.h>

#define PROGRAM_MAX_BYTES (64 * MIB)

/* The path at which to make the new file, or NULL after a failure. */
static char *begin_draft(struct files *files, const char *name)
{
    AUTO_FREE char *parent = xasprintf("%s/%s", files->dir, name);
    AUTO_FREE char *draft = xasprintf("%s.new", parent);
    if (files->result == 0)
        files->result = file_make_dirs(dirname(parent), 0755, files->err);
    if (files->result < 0)
        return NULL;
    unlink(draft);
    return STEAL(draft);
}

static void end_draft(struct files *files, const char *name, const char *draft, bool is_made)
{
    AUTO_FREE char *path = xasprintf("%s/%s", files->dir, name);
    if (!is_made || rename(draft, path) < 0)
        files->result = error_from_errno(files->err, "write %s", path);
}

static bool write_file(const char *path, mode_t mode, const void *data, size_t size)
{
    AUTO_CLOSE int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode);
    return fd >= 0 && file_write_all(fd, data, size) == 0;
}

static void put(struct files *files, const char *name, mode_t mode, const void *data, size_t size)
{
    AUTO_FREE char *draft = begin_draft(files, name);
    if (draft)
        end_draft(files, name, draft, write_file(draft, mode, data, size));
}

void files_put_text(struct files *files, const char *name, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    AUTO_FREE char *text = xvasprintf(format, args);
    va_end(args);
    put(files, name, 0644, text, strlen(text));
}

void files_put_copy(struct files *files, const char *name, const char *built_name)
{
    AUTO_FREE char *source = client_path_beside_program(built_name);
    AUTO_FREE char *data = NULL;
    size_t size = 0;
    if (files->result == 0 && file_read(source, PROGRAM_MAX_BYTES, &data, &size, files->err) < 0)
        files->result = error_wrap(files->err, "%s must be kept beside gpusim", built_name);
    put(files, name, 0755, data, size);
}

void files_put_symlink(struct files *files, const char *name, const char *target)
{
    AUTO_FREE char *draft = begin_draft(files, name);
    if (draft)
        end_draft(files, name, draft, symlink(target, draft) == 0);
}

void files_put_hard_link(struct files *files, const char *name, const char *original)
{
    AUTO_FREE char *source = xasprintf("%s/%s", files->dir, original);
    AUTO_FREE char *draft = begin_draft(files, name);
    if (draft)
        end_draft(files, name, draft, link(source, draft) == 0);
}

/* A container runtime takes only real devices. Once nvidiactl has been replaced by one, new
 * device files are copies of it, if we have the privilege. */
static bool make_device(const char *dir, const char *path)
{
    AUTO_FREE char *control = xasprintf("%s/root/dev/nvidiactl", dir);
    struct stat model;
    if (stat(control, &model) == 0 && S_ISCHR(model.st_mode) &&
        mknod(path, model.st_mode, model.st_rdev) == 0)
        return chmod(path, model.st_mode & ACCESSPERMS) == 0;
    return write_file(path, 0666, "", 0);
}

void files_set_device(struct files *files, const char *device, bool present)
{
    AUTO_FREE char *name = xasprintf("root/dev/%s", device);
    if (!present)
        files_drop(files, name);
    if (!present || file_exists("%s/%s", files->dir, name))
        return;
    AUTO_FREE char *draft = begin_draft(files, name);
    if (draft)
        end_draft(files, name, draft, make_device(files->dir, draft));
}

void files_drop(struct files *files, const char *name)
{
    AUTO_FREE char *path = xasprintf("%s/%s", files->dir, name);
    if (files->result == 0 && remove(path) < 0 && errno != ENOENT)
        files->result = error_from_errno(files->err, "remove %s", path);
}
