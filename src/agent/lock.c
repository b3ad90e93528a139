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

static int open_observer_mark(const char *state_dir, int flags)
{
    AUTO_FREE char *path = xasprintf("%s/observer", state_dir);
    return open(path, O_RDONLY | O_CLOEXEC | flags, 0600);
}

int lock_mark_observer(const char *state_dir)
{
    int fd = open_observer_mark(state_dir, O_CREAT);
    if (fd >= 0)
        flock(fd, LOCK_SH | LOCK_NB);
    return fd;
}

bool lock_is_an_observers(const char *state_dir)
{
    AUTO_CLOSE int fd = open_observer_mark(state_dir, 0);
    return fd >= 0 && !lock_try(fd);
}
