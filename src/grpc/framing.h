/* gRPC messages in a byte stream: a flag byte, a 4-byte length, then protobuf. */
#pragma once

#include "grpc/grpc.h"

#include <event2/buffer.h>

/* Failures set err->code to the negated grpc_status that the peer should be given. */

/* Checks the prefix of the first message as soon as it is in, before the body piles up.
 * Returns 1 if that message is whole, 0 if more is needed. */
int framing_check(struct evbuffer *input, struct error *err);

/* Removes and decodes a message that framing_check has called whole. Release it with
 * framing_release. */
int framing_take(struct evbuffer *input, const ProtobufCMessageDescriptor *type, void **out,
                 struct error *err);
void framing_release(void *message);

void framing_put(struct evbuffer *output, const void *message);

/* The percent-encoding of the grpc-message header. The caller frees the result. */
char *framing_encode_text(const char *text);
void framing_decode_text(char *out, size_t size, const uint8_t *encoded, size_t length);
