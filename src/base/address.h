#pragma once

#include "base/error.h"

#include <netinet/in.h>

struct address {
    union {
        struct sockaddr any;
        struct sockaddr_in v4;
        struct sockaddr_in6 v6;
    };
    socklen_t size;
};

/* "1.2.3.4:80", "[::1]:80", "localhost:80", or ":80" for every address of either family. Other
 * names are refused, because looking one up can block. */
int address_parse(const char *text, struct address *out, struct error *err);

/* Returns a listening, non-blocking TCP socket, or a negative errno. `bound` gets the address as
 * text, with the port that the kernel chose if it was 0. */
int address_listen(const char *text, char *bound, size_t bound_size, struct error *err);
