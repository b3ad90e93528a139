#include "base/dir_watch.h"

#include <sys/inotify.h>

struct dir_watch {
    int fd;
    char *path;
    struct event *readable;
    void (*on_change)(void *context);
    void *context;
};

static void on_readable(evutil_socket_t fd, UNUSED short what, void *context)
{
    struct dir_watch *watch = context;
    char events[4 * KIB];
    if (read(fd, events, sizeof(events)) > 0)
        watch->on_change(watch->context);
}

int dir_watch_new(struct event_base *base, const char *path, void (*on_change)(void *context),
                  void *context, struct dir_watch **out, struct error *err)
{
    int fd = inotify_init1(IN_NONBLOCK | IN_CLOEXEC);
    if (fd < 0)
        return error_from_errno(err, "create an inotify instance");

    struct dir_watch *watch = xcalloc(1, sizeof(*watch));
    *watch = (struct dir_watch){
        .fd = fd,
        .path = xstrdup(path),
        .readable = must(event_new(base, fd, EV_READ | EV_PERSIST, on_readable, watch)),
        .on_change = on_change,
        .context = context,
    };
    event_add(watch->readable, NULL);
    dir_watch_renew(watch);
    *out = watch;
    return 0;
}

void dir_watch_renew(struct dir_watch *watch)
{
    if (watch)
        inotify_add_watch(watch->fd, watch->path,
                          IN_CREATE | IN_DELETE | IN_MOVED_TO | IN_MOVED_FROM | IN_ONLYDIR);
}

void dir_watch_free(struct dir_watch *watch)
{
    if (!watch)
        return;
    event_free(watch->readable);
    close(watch->fd);
    free(watch->path);
    free(watch);
}
