/* kubelet-standin: the kubelet's side of the device plugin API, driven from standard input. */
#include "commands.h"

#include "base/text.h"

#include <event2/buffer.h>
#include <signal.h>

enum { DEFAULT_TIMEOUT_MS = 30000, LINE_MAX_BYTES = 65536 };

struct input {
    struct evbuffer *buffer;
    bool ended;
};

static void print_usage(FILE *out)
{
    fputs("Usage: kubelet-standin KUBELET-DIR\n\n"
          "Plays the kubelet for device plugins, at KUBELET-DIR/device-plugins/kubelet.sock.\n"
          "Lists its pods at KUBELET-DIR/pod-resources/kubelet.sock, and under KUBELET-DIR/log.\n"
          "Prints \"ok\" once it listens. Then it reads one command a line, until its input ends,\n"
          "and answers each with one line that starts with \"ok\" or \"error\".\n\n",
          out);
    commands_describe(out);
}

static void on_input(evutil_socket_t fd, UNUSED short what, void *context)
{
    struct input *input = context;

    input->ended = evbuffer_read(input->buffer, fd, -1) <= 0;
    if (input->ended && evbuffer_get_length(input->buffer) > 0)
        evbuffer_add(input->buffer, "\n", 1);
}

/* Serves plugins while it waits. NULL at the end of the input, or at a line that is too long. */
static char *next_line(struct event_base *base, struct input *input)
{
    struct event *readable = must(event_new(base, STDIN_FILENO, EV_READ, on_input, input));
    char *line;

    while (!(line = evbuffer_readln(input->buffer, NULL, EVBUFFER_EOL_CRLF)) && !input->ended &&
           evbuffer_get_length(input->buffer) < LINE_MAX_BYTES) {
        event_add(readable, NULL);
        event_base_loop(base, EVLOOP_ONCE);
    }
    event_free(readable);
    return line;
}

static int serve(struct session *session)
{
    struct input input = {.buffer = must(evbuffer_new())};

    session->plugin = kubelet_plugin(&session->kubelet, "nvidia.com/gpu");
    session->timeout_ms = DEFAULT_TIMEOUT_MS;
    puts("ok");
    fflush(stdout);
    for (char *line; (line = next_line(session->kubelet.base, &input)); free(line))
        commands_run(session, line);

    evbuffer_free(input.buffer);
    if (!input.ended)
        printf("error a line is longer than %d bytes\n", LINE_MAX_BYTES);
    return input.ended ? 0 : 1;
}

/* epoll refuses plain files, and standard input may be one. */
static struct event_base *new_event_base(void)
{
    struct event_config *config = must(event_config_new());
    event_config_require_features(config, EV_FEATURE_FDS);
    struct event_base *base = must(event_base_new_with_config(config));
    event_config_free(config);
    return base;
}

int main(int argc, char **argv)
{
    static struct session session;
    struct error err;
    int status = 1;

    if (argc != 2 || argv[1][0] == '-') {
        bool asked = argc == 2 && text_equal(argv[1], "--help");
        print_usage(asked ? stdout : stderr);
        return asked ? 0 : 2;
    }
    signal(SIGPIPE, SIG_IGN);

    struct event_base *base = new_event_base();
    if (kubelet_init(&session.kubelet, base, argv[1], &err) < 0)
        printf("error %s\n", err.text);
    else
        status = serve(&session);
    kubelet_clear(&session.kubelet);
    event_base_free(base);
    return status;
}
