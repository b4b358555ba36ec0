#include "protocol/proxy_header.h"

#include <arpa/inet.h>
#include <errno.h>
#include <string.h>
#include <sys/param.h>

#include "base/quantity.h"

#define V1_SIGNATURE "PROXY "
#define V2_SIGNATURE "\r\n\r\n\0\r\nQUIT\n"

enum { V1_BYTES_MAX = 107, V1_WORDS = 5 };
enum { V2_SIGNATURE_BYTES = sizeof V2_SIGNATURE - 1, V2_FIXED_BYTES = V2_SIGNATURE_BYTES + 4 };
enum { V2_LOCAL = 0x20, V2_PROXY = 0x21, V2_TCP4 = 0x11, V2_TCP6 = 0x21 };
enum { V2_LAST_FAMILY = 3, V2_LAST_PROTOCOL = 2 };

static bool may_start_with(struct bytes input, const char *signature, size_t size)
{
    return memcmp(input.data, signature, MIN(input.size, size)) == 0;
}

/* Goes by the address and not by "TCP4" or "TCP6", since the two ends may differ in family. */
static bool parse_v1_endpoint(const char *host, const char *port_text, union endpoint *endpoint)
{
    int family = strchr(host, ':') ? AF_INET6 : AF_INET;
    struct in6_addr address;
    int64_t port;
    if (inet_pton(family, host, &address) != 1 || quantity_parse_number(port_text, &port) < 0 ||
        port > UINT16_MAX)
        return false;
    *endpoint = endpoint_make(family, &address, (uint16_t)port);
    return true;
}

static int parse_v1(struct bytes input, union endpoint ends[2])
{
    const char *newline = memchr(input.data, '\n', MIN(input.size, V1_BYTES_MAX));
    if (!newline)
        return input.size < V1_BYTES_MAX ? 0 : -EPROTO;
    size_t size = (size_t)(newline - input.data) + 1;
    if (newline[-1] != '\r' || memchr(input.data, '\0', size))
        return -EPROTO;

    char line[V1_BYTES_MAX] = "", *rest = line + strlen(V1_SIGNATURE), *words[V1_WORDS];
    memcpy(line, input.data, size - 2);
    for (size_t i = 0; i < V1_WORDS; i++)
        words[i] = strsep(&rest, " ");
    if (strcmp(words[0], "UNKNOWN") == 0)
        return (int)size;

    bool is_tcp = strcmp(words[0], "TCP4") == 0 || strcmp(words[0], "TCP6") == 0;
    bool valid = is_tcp && words[4] && !rest && parse_v1_endpoint(words[1], words[3], &ends[0]) &&
                 parse_v1_endpoint(words[2], words[4], &ends[1]);
    return valid ? (int)size : -EPROTO;
}

static uint16_t big_endian_16(const unsigned char *bytes)
{
    return (uint16_t)(bytes[0] << 8 | bytes[1]);
}

static int parse_v2(struct bytes input, union endpoint ends[2])
{
    if (input.size < V2_FIXED_BYTES)
        return 0;
    const unsigned char *fixed = (const unsigned char *)input.data + V2_SIGNATURE_BYTES;
    const unsigned char *body = fixed + 4;
    unsigned command = fixed[0], transport = fixed[1];
    size_t size = V2_FIXED_BYTES + (size_t)big_endian_16(fixed + 2);
    bool is_defined = transport >> 4 <= V2_LAST_FAMILY && (transport & 0xf) <= V2_LAST_PROTOCOL;
    if ((command != V2_LOCAL && (command != V2_PROXY || !is_defined)) ||
        size > PROXY_HEADER_BYTES_MAX)
        return -EPROTO;
    if (input.size < size)
        return 0;
    if (command == V2_LOCAL || (transport != V2_TCP4 && transport != V2_TCP6))
        return (int)size;

    size_t address_size = transport == V2_TCP4 ? sizeof(struct in_addr) : sizeof(struct in6_addr);
    if (size < V2_FIXED_BYTES + 2 * (address_size + 2))
        return -EPROTO;
    for (size_t i = 0; i < 2; i++)
        ends[i] = endpoint_make(transport == V2_TCP4 ? AF_INET : AF_INET6, body + i * address_size,
                                big_endian_16(body + 2 * address_size + 2 * i));
    return (int)size;
}

int proxy_header_parse(struct bytes input, union endpoint *source, union endpoint *destination)
{
    union endpoint ends[2] = {*source, *destination};
    int size = -EPROTO;
    if (may_start_with(input, V1_SIGNATURE, strlen(V1_SIGNATURE)))
        size = parse_v1(input, ends);
    else if (may_start_with(input, V2_SIGNATURE, V2_SIGNATURE_BYTES))
        size = parse_v2(input, ends);
    if (size > 0) {
        endpoint_unmap(&ends[0]);
        endpoint_unmap(&ends[1]);
        *source = ends[0];
        *destination = ends[1];
    }
    return size;
}

/* The reverse of endpoint_unmap(). */
static union endpoint as_ipv6(const union endpoint *endpoint)
{
    if (endpoint->any.sa_family != AF_INET)
        return *endpoint;
    struct in6_addr mapped = {.s6_addr32 = {0, 0, htonl(0xffff), endpoint->v4.sin_addr.s_addr}};
    return endpoint_make(AF_INET6, &mapped, endpoint_port(endpoint));
}

void proxy_header_write(enum proxy_protocol version, const union endpoint *source,
                        const union endpoint *destination, struct buffer *out)
{
    union endpoint ends[2] = {*source, *destination};
    if (source->any.sa_family != destination->any.sa_family) {
        ends[0] = as_ipv6(source);
        ends[1] = as_ipv6(destination);
    }
    int family = ends[0].any.sa_family;
    struct bytes from = endpoint_address(&ends[0]), to = endpoint_address(&ends[1]);

    if (version == PROXY_PROTOCOL_V1) {
        char from_text[INET6_ADDRSTRLEN], to_text[INET6_ADDRSTRLEN];
        buffer_printf(out, V1_SIGNATURE "%s %s %s %u %u\r\n", family == AF_INET ? "TCP4" : "TCP6",
                      inet_ntop(family, from.data, from_text, sizeof from_text),
                      inet_ntop(family, to.data, to_text, sizeof to_text), endpoint_port(source),
                      endpoint_port(destination));
    } else if (version == PROXY_PROTOCOL_V2) {
        uint16_t ports[] = {htons(endpoint_port(source)), htons(endpoint_port(destination))};
        unsigned char fixed[] = {V2_PROXY, family == AF_INET ? V2_TCP4 : V2_TCP6, 0,
                                 (unsigned char)(2 * from.size + sizeof ports)};
        buffer_append(out, V2_SIGNATURE, V2_SIGNATURE_BYTES);
        buffer_append(out, fixed, sizeof fixed);
        buffer_append(out, from.data, from.size);
        buffer_append(out, to.data, to.size);
        buffer_append(out, ports, sizeof ports);
    }
}

struct bytes proxy_header_local(enum proxy_protocol version)
{
    static const char v1[] = V1_SIGNATURE "UNKNOWN\r\n", v2[] = V2_SIGNATURE "\x20\0\0\0";
    if (version == PROXY_PROTOCOL_V1)
        return (struct bytes){v1, sizeof v1 - 1};
    return (struct bytes){v2, version == PROXY_PROTOCOL_V2 ? sizeof v2 - 1 : 0};
}
