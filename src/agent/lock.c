#include "agent/lock.h"

#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>

int lock_open(const char *state_dir, struct error *err)
{
    if (file_make_dirs(state_dir, 0700, err) < 0)
        return err->code;
    /* Read-only is enough for flock, and works on a disk that has become so. */
    AUTO_FREE char *path = xasprintf("%s/lock", state_dir);
    int fd = open(path, O_RDONLY | O_CREAT | O_CLOEXEC, 0600);
    return fd < 0 ? error_from_errno(err, "open %s", path) : fd;
}

bool lock_try(int fd)
{
    return flock(fd, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK;
}
