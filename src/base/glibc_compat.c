/* Debian's static libevent refers to these two, which glibc has only since 2.36. With our own, a
 * binary built there also starts on Ubuntu 22.04 and RHEL 9, the usual GPU hosts. */
#include <errno.h>
#include <stdint.h>
#include <sys/random.h>
#include <unistd.h>

uint32_t arc4random(void);
void arc4random_buf(void *buffer, size_t size);

void arc4random_buf(void *buffer, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t got = TEMP_FAILURE_RETRY(getrandom((char *)buffer + done, size - done, 0));
        if (got < 0)
            __builtin_abort();
        done += got;
    }
}

uint32_t arc4random(void)
{
    uint32_t number;
    arc4random_buf(&number, sizeof(number));
    return number;
}
