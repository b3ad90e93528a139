/* Preloaded to play a node whose inotify instances are all taken, without taking the real ones. */
#include <errno.h>
#include <sys/inotify.h>

int inotify_init1(int flags)
{
    (void)flags;
    errno = EMFILE;
    return -1;
}

int inotify_init(void)
{
    return inotify_init1(0);
}
