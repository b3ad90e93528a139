#include "control/control.h"

#include "base/clock.h"
#include "base/socket.h"

#include <errno.h>
#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <sys/queue.h>
#include <sys/socket.h>

enum { MAX_CLIENTS = 16, CLIENT_TIMEOUT_MS = 10000 };
#define REQUEST_MAX_BYTES (8 * KIB)

struct client {
    TAILQ_ENTRY(client) link;
    struct control *control;
    struct bufferevent *stream;
    bool is_trusted;
};

struct control {
    struct event_base *base;
    struct listener *listener;
    control_handler *handle;
    void *context;
    TAILQ_HEAD(, client) clients; /* Oldest first. */
    unsigned client_count;
};

static void client_free(struct client *client)
{
    TAILQ_REMOVE(&client->control->clients, client, link);
    client->control->client_count--;
    bufferevent_free(client->stream);
    free(client);
}

static void on_sent(UNUSED struct bufferevent *stream, void *context)
{
    client_free(context);
}

static void on_trouble(UNUSED struct bufferevent *stream, UNUSED short what, void *context)
{
    client_free(context);
}

static int append_to_buffer(const char *bytes, size_t size, void *buffer)
{
    return evbuffer_add(buffer, bytes, size);
}

static json_t *answer(const struct client *client, const char *line, size_t length,
                      struct error *err)
{
    json_error_t syntax;
    if (!client->is_trusted) {
        error_set(err, -EACCES, "only the agent's own user (uid %u) may use this socket",
                  geteuid());
        return NULL;
    }
    if (!line) {
        error_set(err, -EFBIG, "the request is over the limit of %zu bytes", REQUEST_MAX_BYTES);
        return NULL;
    }
    AUTO_JSON json_t *request = json_loadb(line, length, 0, &syntax);
    if (!request) {
        error_set(err, -EINVAL, "the request is not JSON: %s", syntax.text);
        return NULL;
    }
    return client->control->handle(request, client->control->context, err);
}

static void on_readable(struct bufferevent *stream, void *context)
{
    struct evbuffer *input = bufferevent_get_input(stream);
    size_t length = 0;
    AUTO_FREE char *line = evbuffer_readln(input, &length, EVBUFFER_EOL_LF);
    if (!line && evbuffer_get_length(input) < REQUEST_MAX_BYTES)
        return;

    struct error err;
    AUTO_JSON json_t *reply = answer(context, line, length, &err);
    if (!reply) {
        reply = must(json_object());
        json_put_text(reply, "error", err.text);
    }
    json_dump_callback(reply, append_to_buffer, bufferevent_get_output(stream), JSON_FOR_PROGRAMS);
    bufferevent_write(stream, "\n", 1);
    bufferevent_disable(stream, EV_READ);
    bufferevent_setcb(stream, NULL, on_sent, on_trouble, context);
}

static void on_accept(int fd, void *context)
{
    struct control *control = context;
    if (control->client_count == MAX_CLIENTS)
        client_free(TAILQ_FIRST(&control->clients));

    struct ucred peer;
    socklen_t size = sizeof(peer);
    struct client *client = xcalloc(1, sizeof(*client));
    client->control = control;
    client->is_trusted =
        getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 && peer.uid == geteuid();
    client->stream = must(bufferevent_socket_new(control->base, fd, BEV_OPT_CLOSE_ON_FREE));
    TAILQ_INSERT_TAIL(&control->clients, client, link);
    control->client_count++;

    struct timeval timeout = clock_timeval(CLIENT_TIMEOUT_MS);
    bufferevent_set_timeouts(client->stream, &timeout, &timeout);
    bufferevent_setwatermark(client->stream, EV_READ, 0, REQUEST_MAX_BYTES);
    bufferevent_setcb(client->stream, on_readable, NULL, on_trouble, client);
    bufferevent_enable(client->stream, EV_READ);
}

int control_new(struct event_base *base, const char *state_dir, control_handler *handle,
                void *context, struct control **out, struct error *err)
{
    AUTO_FREE char *path = xasprintf("%s/" CONTROL_SOCKET_NAME, state_dir);
    AUTO_FREE struct control *control = xcalloc(1, sizeof(*control));
    control->base = base;
    control->handle = handle;
    control->context = context;
    TAILQ_INIT(&control->clients);
    if (listener_new(base, path, on_accept, control, &control->listener, err) < 0)
        return err->code;
    *out = STEAL(control);
    return 0;
}

void control_free(struct control *control)
{
    if (!control)
        return;
    for (struct client *client = TAILQ_FIRST(&control->clients), *next; client; client = next) {
        next = TAILQ_NEXT(client, link);
        client_free(client);
    }
    listener_free(control->listener);
    free(control);
}

bool control_is_reachable(const struct control *control)
{
    return listener_is_reachable(control->listener);
}
