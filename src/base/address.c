#include "base/address.h"

#include "base/text.h"

#include <arpa/inet.h>
#include <errno.h>

enum { LISTEN_BACKLOG = 32 };

int address_parse(const char *text, struct address *out, struct error *err)
{
    const char *colon = strrchr(text, ':');
    uint64_t port;
    if (!colon || strstr(text, "://"))
        return error_set(err, -EINVAL, "expected HOST:PORT, such as :9400 or 127.0.0.1:9400");
    if (!text_to_uint(colon + 1, UINT16_MAX, &port))
        return error_set(err, -EINVAL, "the port must be a number from 0 to 65535");

    bool is_v6 = colon == text || (text[0] == '[' && colon[-1] == ']');
    AUTO_FREE char *host = colon == text ? xstrdup("::")
                           : is_v6       ? must(strndup(text + 1, colon - text - 2))
                                         : must(strndup(text, colon - text));
    struct address address = {.size = is_v6 ? sizeof(address.v6) : sizeof(address.v4)};
    int parsed;
    if (is_v6) {
        address.v6 = (struct sockaddr_in6){.sin6_family = AF_INET6, .sin6_port = htons(port)};
        parsed = inet_pton(AF_INET6, host, &address.v6.sin6_addr);
    } else {
        address.v4 = (struct sockaddr_in){.sin_family = AF_INET, .sin_port = htons(port)};
        parsed = inet_pton(AF_INET, text_equal(host, "localhost") ? "127.0.0.1" : host,
                           &address.v4.sin_addr);
    }
    if (parsed != 1)
        return error_set(err, -EINVAL,
                         "the host must be an IP address (IPv6 in brackets), localhost, or "
                         "left out, as in :9400");
    *out = address;
    return 0;
}

static int open_socket(const struct address *address)
{
    return socket(address->any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
}

int address_listen(const char *text, char *bound, size_t bound_size, struct error *err)
{
    const int yes = 1, no = 0;
    struct address address = {0};
    if (address_parse(text, &address, err) < 0)
        return err->code;

    AUTO_CLOSE int fd = open_socket(&address);
    if (fd < 0 && errno == EAFNOSUPPORT && text[0] == ':') {
        /* A kernel without IPv6. */
        in_port_t port = address.v6.sin6_port;
        address = (struct address){.v4 = {AF_INET, port}, .size = sizeof(address.v4)};
        fd = open_socket(&address);
    }
    if (fd >= 0 && address.any.sa_family == AF_INET6)
        setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &no, sizeof(no));
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof(yes)) < 0 ||
        bind(fd, &address.any, address.size) < 0 || listen(fd, LISTEN_BACKLOG) < 0 ||
        getsockname(fd, &address.any, &address.size) < 0)
        return error_from_errno(err, "listen on %s", text);

    /* The port is at the same place in both families. */
    text_format(bound, bound_size, "%.*s:%u", (int)(strrchr(text, ':') - text), text,
                ntohs(address.v4.sin_port));
    return STEAL_FD(fd);
}
