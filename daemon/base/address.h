/*
 * Addresses. Any thread; only target_resolve() blocks.
 *
 *   endpoint  an IP address and a port; or, for the peer of a unix socket, only that family
 *   target    an address as the config gives it: "host:port", "[v6]:port" or "unix:/path"
 *   network   an IP address and a prefix length
 */
#pragma once

#include <netinet/in.h>
#include <stdbool.h>
#include <sys/un.h>

#include "base/record.h"

union endpoint {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
};

enum { ENDPOINT_TEXT_SIZE = 64, TARGET_TEXT_SIZE = 264, TARGET_ENDPOINTS_MAX = 8 };

/* `address` is 4 bytes for AF_INET and 16 for AF_INET6. */
union endpoint endpoint_make(int family, const void *address, uint16_t port);
union endpoint endpoint_make_unix(void);
struct bytes endpoint_address(const union endpoint *endpoint);
uint16_t endpoint_port(const union endpoint *endpoint);
socklen_t endpoint_size(const union endpoint *endpoint);
bool endpoint_equals(const union endpoint *a, const union endpoint *b);
bool endpoint_is_wildcard(const union endpoint *endpoint);
bool endpoint_is_loopback(const union endpoint *endpoint);
const char *endpoint_format(const union endpoint *endpoint, char text[ENDPOINT_TEXT_SIZE]);

/* Turns the ::ffff:1.2.3.4 of a dual-stack socket into the IPv4 address that it stands for. */
void endpoint_unmap(union endpoint *endpoint);

/* A socket's own address. Returns 0, or a negative errno if it has none or is not an IP socket. */
int endpoint_of_socket(int fd, union endpoint *endpoint);

/* A unix peer is written, and so read back, as [::]:0. */
void endpoint_put(struct buffer *out, const union endpoint *endpoint);
union endpoint endpoint_get(struct record *record);

struct target {
    enum { TARGET_NUMERIC, TARGET_NAME, TARGET_UNIX } kind;
    char text[TARGET_TEXT_SIZE]; /* As written: printable ASCII with no spaces. */
    union endpoint endpoint;     /* TARGET_NUMERIC; for TARGET_NAME, only the port. */
    struct sockaddr_un path;     /* TARGET_UNIX */
};

/* Returns NULL, or what is wrong with the text. */
const char *target_parse(const char *text, struct target *target);

/* Returns the number of endpoints; or 0, with the reason in `cause`. Not for TARGET_UNIX. */
size_t target_resolve(const struct target *target, union endpoint endpoints[TARGET_ENDPOINTS_MAX],
                      const char **cause);

/* Goes by the text alone, so among names it knows only "localhost". */
bool target_is_local(const struct target *target);

/* Whether connecting there would reach a listener on `listen`. Names match only by spelling. */
bool target_reaches(const struct target *target, const struct target *listen);
bool endpoint_reaches(const union endpoint *endpoint, const struct target *listen);

/* Returns 0 or -ENAMETOOLONG. */
int unix_address_make(const char *path, struct sockaddr_un *address);

struct network {
    union endpoint base;
    unsigned prefix_bits;
};

/* "10.0.0.0/8", "fd00::/8" or one address. Returns NULL, or what is wrong with the text. */
const char *network_parse(const char *text, struct network *network);
bool network_contains(const struct network *network, const union endpoint *endpoint);
