#include "grpc/framing.h"

#include "base/text.h"

#include <arpa/inet.h>
#include <event2/http.h>

#define PREFIX_BYTES 5

/* Decoding multiplies size: 4 MiB of empty sub-messages would take over 100 MiB. The largest
 * honest message, a list of 65,000 device IDs, takes 8. */
#define DECODED_MAX_BYTES (24 * MIB)

static uint32_t body_length(const uint8_t *prefix)
{
    uint32_t length;
    memcpy(&length, prefix + 1, sizeof(length));
    return ntohl(length);
}

int framing_check(struct evbuffer *input, struct error *err)
{
    uint8_t prefix[PREFIX_BYTES];
    if (evbuffer_copyout(input, prefix, sizeof(prefix)) < (ssize_t)sizeof(prefix))
        return 0;
    if (prefix[0] == 1)
        return error_set(err, -GRPC_UNIMPLEMENTED,
                         "compressed messages are not supported; turn compression off");
    if (prefix[0] != 0)
        return error_set(err, -GRPC_INTERNAL, "malformed message: its first byte is %u, not 0",
                         prefix[0]);

    uint32_t length = body_length(prefix);
    if (length > GRPC_MESSAGE_MAX_BYTES)
        return error_set(err, -GRPC_RESOURCE_EXHAUSTED,
                         "message of %u bytes is larger than the limit of %zu bytes (4 MiB)",
                         length, GRPC_MESSAGE_MAX_BYTES);
    return evbuffer_get_length(input) >= PREFIX_BYTES + length;
}

static void *allocate_within_budget(void *context, size_t size)
{
    size_t *spent = context;
    *spent += size + 2 * sizeof(void *); /* malloc's own share */
    return *spent > DECODED_MAX_BYTES ? NULL : malloc(size);
}

static void release(UNUSED void *context, void *pointer)
{
    free(pointer);
}

int framing_take(struct evbuffer *input, const ProtobufCMessageDescriptor *type, void **out,
                 struct error *err)
{
    size_t length = body_length(must(evbuffer_pullup(input, PREFIX_BYTES)));
    const uint8_t *bytes = must(evbuffer_pullup(input, (ssize_t)(PREFIX_BYTES + length)));
    size_t spent = 0;
    ProtobufCAllocator allocator = {allocate_within_budget, release, &spent};

    void *message = protobuf_c_message_unpack(type, &allocator, length, bytes + PREFIX_BYTES);
    evbuffer_drain(input, PREFIX_BYTES + length);
    if (!message && spent > DECODED_MAX_BYTES)
        return error_set(err, -GRPC_RESOURCE_EXHAUSTED,
                         "message takes more than the limit of %zu bytes to decode",
                         DECODED_MAX_BYTES);
    if (!message)
        return error_set(err, -GRPC_INTERNAL, "malformed message: not a valid %s", type->name);
    *out = message;
    return 0;
}

void framing_release(void *message)
{
    protobuf_c_message_free_unpacked(message, NULL);
}

void framing_put(struct evbuffer *output, const void *message)
{
    size_t length = protobuf_c_message_get_packed_size(message);
    uint32_t wire_length = htonl(length);
    struct evbuffer_iovec space;
    if (evbuffer_reserve_space(output, (ssize_t)(PREFIX_BYTES + length), &space, 1) != 1)
        must(NULL);

    uint8_t *bytes = space.iov_base;
    bytes[0] = 0;
    memcpy(bytes + 1, &wire_length, sizeof(wire_length));
    space.iov_len = PREFIX_BYTES + protobuf_c_message_pack(message, bytes + PREFIX_BYTES);
    evbuffer_commit_space(output, &space, 1);
}

char *framing_encode_text(const char *text)
{
    return must(evhttp_uriencode(text, -1, false));
}

void framing_decode_text(char *out, size_t size, const uint8_t *encoded, size_t length)
{
    AUTO_FREE char *copy = must(strndup((const char *)encoded, length));
    AUTO_FREE char *decoded = must(evhttp_uridecode(copy, false, NULL));
    text_copy(out, size, decoded);
}
