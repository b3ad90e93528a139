#pragma once

#include "base/error.h"

#include <sys/types.h>

/* Reads a whole file and adds a terminator. The caller frees *out. -EFBIG past `max_bytes`. */
int file_read(const char *path, size_t max_bytes, char **out, size_t *out_size, struct error *err);

/* Reads the first line of a small file, such as one in sysfs. False if there is none. */
PRINTF_LIKE(3, 4) bool file_read_line(char *out, size_t size, const char *path_format, ...);

PRINTF_LIKE(1, 2) bool file_exists(const char *path_format, ...);

/* Like mkdir -p. `mode` is for the last directory; missing parents get 0755. */
int file_make_dirs(const char *path, mode_t mode, struct error *err);

/* Writes all of `data`, or returns a negative errno. */
int file_write_all(int fd, const void *data, size_t size);
