/* A header has one end however its bytes arrive, and its addresses survive being sent on. */
#include "protocol/proxy_header.h"

#include <errno.h>

#include "fuzz.h"

struct header {
    int size;
    union endpoint source, destination;
};

static struct header parse(const char *data, size_t size)
{
    union endpoint own = endpoint_make(AF_INET, "\x7f\0\0\1", 1);
    struct header header = {0, own, own};
    header.size =
        proxy_header_parse((struct bytes){data, size}, &header.source, &header.destination);
    if (header.size <= 0)
        assert(endpoint_equals(&header.source, &own) && endpoint_equals(&header.destination, &own));
    return header;
}

static bool same_addresses(const struct header *a, const struct header *b)
{
    return endpoint_equals(&a->source, &b->source) &&
           endpoint_equals(&a->destination, &b->destination);
}

static void check_sending_on(const struct header *header, enum proxy_protocol version)
{
    struct buffer wire = {0};
    proxy_header_write(version, &header->source, &header->destination, &wire);
    struct header again = parse(buffer_data(&wire), buffer_size(&wire));
    assert(again.size == (int)buffer_size(&wire) && same_addresses(&again, header));
    buffer_free(&wire);
}

static void check(struct bytes input)
{
    struct header header = parse(input.data, input.size);
    if (header.size == -EPROTO)
        return;
    size_t incomplete = header.size ? (size_t)header.size - 1 : input.size;
    assert(header.size >= 0 && incomplete < PROXY_HEADER_BYTES_MAX);
    for (size_t size = 0; size <= incomplete; size++)
        assert(parse(input.data, size).size == 0);
    if (header.size == 0)
        return;

    assert((size_t)header.size <= input.size);
    struct header alone = parse(input.data, (size_t)header.size);
    assert(alone.size == header.size && same_addresses(&alone, &header));
    check_sending_on(&header, PROXY_PROTOCOL_V1);
    check_sending_on(&header, PROXY_PROTOCOL_V2);
}
