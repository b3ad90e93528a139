#include "state/state.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <time.h>

static const uint64_t layout = UINT64_C(0x67736D31) << 32 | sizeof(struct sim_state);

int sim_state_format(int fd)
{
    if (ftruncate(fd, sizeof(struct sim_state)) < 0 || pwrite(fd, &layout, sizeof(layout), 0) < 0)
        return -errno;
    return 0;
}

struct sim_state *sim_state_map(int fd)
{
    struct stat info;
    uint64_t found = 0;
    if (fstat(fd, &info) < 0 || pread(fd, &found, sizeof(found), 0) < 0)
        return NULL;
    if (info.st_size != sizeof(struct sim_state) || found != layout) {
        errno = EPROTO;
        return NULL;
    }
    int sharing = (fcntl(fd, F_GETFL) & O_ACCMODE) == O_RDONLY ? MAP_PRIVATE : MAP_SHARED;
    void *state = mmap(NULL, info.st_size, PROT_READ | PROT_WRITE, sharing, fd, 0);
    if (state == MAP_FAILED)
        return NULL;
    /* Read-ahead would fill the holes, and they would count towards the client's memory. */
    madvise(state, info.st_size, MADV_RANDOM);
    return state;
}

void sim_state_wait(struct sim_state *state, uint32_t seen, int64_t deadline_us)
{
    struct timespec deadline = {deadline_us / 1000000, deadline_us % 1000000 * 1000};
    syscall(SYS_futex, &state->changes, FUTEX_WAIT_BITSET, seen,
            deadline_us == SIM_NO_DEADLINE ? NULL : &deadline, NULL, FUTEX_BITSET_MATCH_ANY);
}

void sim_state_wake(struct sim_state *state)
{
    state->changes++;
    syscall(SYS_futex, &state->changes, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
}

void sim_state_settle(struct sim_state *state, int fd)
{
    for (unsigned i = 0; i < state->node.gpu_count; i++) {
        if (!state->attached[i] || sim_byte_is_locked(fd, BYTE_GPU_HELD + i))
            continue;
        state->attached[i] = false;
        if (state->node.gpus[i].persistence_mode == 0)
            sim_gpu_clear_volatile_ecc(&state->node.gpus[i]);
    }
}

bool sim_lock_byte(int fd, unsigned byte, enum sim_lock how)
{
    struct flock lock = {
        .l_type = how == SIM_LOCK_SHARE ? F_RDLCK : F_WRLCK, .l_start = byte, .l_len = 1};
    int command = how == SIM_LOCK_WAIT ? F_OFD_SETLKW : F_OFD_SETLK;
    return TEMP_FAILURE_RETRY(fcntl(fd, command, &lock)) == 0;
}

void sim_unlock_byte(int fd, unsigned byte)
{
    fcntl(fd, F_OFD_SETLK, &(struct flock){.l_type = F_UNLCK, .l_start = byte, .l_len = 1});
}

bool sim_byte_is_locked(int fd, unsigned byte)
{
    struct flock lock = {.l_type = F_WRLCK, .l_start = byte, .l_len = 1};
    return fcntl(fd, F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
}
