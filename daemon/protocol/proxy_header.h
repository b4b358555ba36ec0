/* The header of the PROXY protocol, versions 1 (text) and 2 (binary). Pure functions. */
#pragma once

#include "base/address.h"

enum proxy_protocol { PROXY_PROTOCOL_NONE, PROXY_PROTOCOL_V1, PROXY_PROTOCOL_V2 };

enum { PROXY_HEADER_BYTES_MAX = 4096 };

/*
 * Returns the header's size; 0 if `input` is only the start of one; or -EPROTO. The addresses are
 * left alone by a header that carries none (UNKNOWN, LOCAL, or not TCP over IP). They may differ
 * in family, and ::ffff:1.2.3.4 comes out as 1.2.3.4, as it does from a dual-stack socket.
 */
int proxy_header_parse(struct bytes input, union endpoint *source, union endpoint *destination);

/* Appends a header to `out`. It has one family, so an IPv4 end beside an IPv6 one is mapped. */
void proxy_header_write(enum proxy_protocol version, const union endpoint *source,
                        const union endpoint *destination, struct buffer *out);

/* The header of a connection that lulld makes for itself, and not for a client. */
struct bytes proxy_header_local(enum proxy_protocol version);
