#include "base/address.h"

#include <arpa/inet.h>
#include <errno.h>
#include <ifaddrs.h>
#include <netdb.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "base/quantity.h"

#define DIGITS "0123456789"
#define NAME_CHARACTERS DIGITS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-_"

union endpoint endpoint_make(int family, const void *address, uint16_t port)
{
    union endpoint endpoint = {.v6 = {.sin6_family = (sa_family_t)family}};
    if (family == AF_INET) {
        endpoint.v4.sin_port = htons(port);
        memcpy(&endpoint.v4.sin_addr, address, sizeof endpoint.v4.sin_addr);
    } else {
        endpoint.v6.sin6_port = htons(port);
        memcpy(&endpoint.v6.sin6_addr, address, sizeof endpoint.v6.sin6_addr);
    }
    return endpoint;
}

union endpoint endpoint_make_unix(void)
{
    return (union endpoint){.v6 = {.sin6_family = AF_UNIX}};
}

struct bytes endpoint_address(const union endpoint *endpoint)
{
    if (endpoint->any.sa_family == AF_INET)
        return (struct bytes){(const char *)&endpoint->v4.sin_addr, sizeof endpoint->v4.sin_addr};
    return (struct bytes){(const char *)&endpoint->v6.sin6_addr, sizeof endpoint->v6.sin6_addr};
}

uint16_t endpoint_port(const union endpoint *endpoint)
{
    return ntohs(endpoint->any.sa_family == AF_INET ? endpoint->v4.sin_port
                                                    : endpoint->v6.sin6_port);
}

socklen_t endpoint_size(const union endpoint *endpoint)
{
    return endpoint->any.sa_family == AF_INET ? sizeof endpoint->v4 : sizeof endpoint->v6;
}

bool endpoint_equals(const union endpoint *a, const union endpoint *b)
{
    struct bytes address = endpoint_address(a);
    return a->any.sa_family == b->any.sa_family && endpoint_port(a) == endpoint_port(b) &&
           memcmp(address.data, endpoint_address(b).data, address.size) == 0;
}

bool endpoint_is_wildcard(const union endpoint *endpoint)
{
    struct bytes address = endpoint_address(endpoint);
    return memcmp(address.data, &in6addr_any, address.size) == 0;
}

bool endpoint_is_loopback(const union endpoint *endpoint)
{
    if (endpoint->any.sa_family == AF_INET)
        return endpoint_address(endpoint).data[0] == IN_LOOPBACKNET;
    return IN6_IS_ADDR_LOOPBACK(&endpoint->v6.sin6_addr);
}

const char *endpoint_format(const union endpoint *endpoint, char text[ENDPOINT_TEXT_SIZE])
{
    if (endpoint->any.sa_family == AF_UNIX)
        return memcpy(text, "unix:", sizeof "unix:");
    char host[INET6_ADDRSTRLEN] = "";
    inet_ntop(endpoint->any.sa_family, endpoint_address(endpoint).data, host, sizeof host);
    snprintf(text, ENDPOINT_TEXT_SIZE, endpoint->any.sa_family == AF_INET ? "%s:%u" : "[%s]:%u",
             host, endpoint_port(endpoint));
    return text;
}

void endpoint_unmap(union endpoint *endpoint)
{
    const struct in6_addr *address = &endpoint->v6.sin6_addr;
    if (endpoint->any.sa_family == AF_INET6 && IN6_IS_ADDR_V4MAPPED(address))
        *endpoint = endpoint_make(AF_INET, &address->s6_addr[12], endpoint_port(endpoint));
}

int endpoint_of_socket(int fd, union endpoint *endpoint)
{
    union endpoint found = {.v6 = {0}};
    if (getsockname(fd, &found.any, &(socklen_t){sizeof found}) < 0)
        return -errno;
    if (found.any.sa_family != AF_INET && found.any.sa_family != AF_INET6)
        return -EAFNOSUPPORT;
    endpoint_unmap(&found);
    *endpoint = found;
    return 0;
}

void endpoint_put(struct buffer *out, const union endpoint *endpoint)
{
    struct bytes address = endpoint_address(endpoint);
    record_put_bytes(out, address.data, address.size);
    record_put_number(out, endpoint_port(endpoint));
}

union endpoint endpoint_get(struct record *record)
{
    struct bytes address = record_get_bytes(record);
    uint16_t port = (uint16_t)record_get_number(record, UINT16_MAX);
    bool is_v4 = address.size == sizeof(struct in_addr);
    record->failed |= !is_v4 && address.size != sizeof(struct in6_addr);
    if (record->failed)
        return endpoint_make(AF_INET6, &in6addr_any, 0);
    return endpoint_make(is_v4 ? AF_INET : AF_INET6, address.data, port);
}

static bool parse_numeric(int family, const char *host, uint16_t port, union endpoint *endpoint)
{
    struct in6_addr address;
    if (inet_pton(family, host, &address) != 1)
        return false;
    *endpoint = endpoint_make(family, &address, port);
    endpoint_unmap(endpoint);
    return true;
}

/* Copies the target's text, cuts the copy at the last colon, and returns what follows it. */
static const char *split_port(const struct target *target, char host[TARGET_TEXT_SIZE])
{
    char *colon = strrchr(memcpy(host, target->text, TARGET_TEXT_SIZE), ':');
    if (!colon)
        return "";
    *colon = '\0';
    return colon + 1;
}

static const char *parse_host_and_port(struct target *target, bool may_be_any)
{
    char host[TARGET_TEXT_SIZE];
    int64_t port;
    if (quantity_parse_number(split_port(target, host), &port) < 0 || port < 1 || port > UINT16_MAX)
        return "it needs a port from 1 to 65535, as in \"127.0.0.1:7007\" or \"[::1]:7007\"";

    size_t size = strlen(host);
    if (may_be_any && (size == 0 || strcmp(host, "*") == 0)) {
        target->kind = TARGET_ANY;
        target->endpoint = endpoint_make(AF_INET6, &in6addr_any, (uint16_t)port);
        return NULL;
    }
    if (size == 0)
        return "it needs a host; \"0.0.0.0\" and \"[::]\" stand for every address";
    if (host[0] == '[' && host[size - 1] == ']') {
        host[size - 1] = '\0';
        return parse_numeric(AF_INET6, host + 1, (uint16_t)port, &target->endpoint)
                   ? NULL
                   : "what is in the brackets is not an IPv6 address";
    }
    if (strchr(host, ':'))
        return "write HOST:PORT, with an IPv6 address in brackets, as in \"[::1]:7007\"";
    if (parse_numeric(AF_INET, host, (uint16_t)port, &target->endpoint))
        return NULL;
    /* The resolver would take "010.0.0.1" for octal, "0xa" for hex and "10.1" for shorthand. */
    if (strspn(host, DIGITS ".") == size || inet_aton(host, NULL))
        return "an IPv4 address is four numbers from 0 to 255, with no leading zeros";
    if (strspn(host, NAME_CHARACTERS) != size)
        return "the host is neither an address nor a name; \"0.0.0.0\" stands for every address";
    target->kind = TARGET_NAME;
    target->endpoint = endpoint_make(AF_INET6, &in6addr_any, (uint16_t)port);
    return NULL;
}

static const char *parse(const char *text, bool may_be_any, struct target *target)
{
    struct target parsed = {.kind = TARGET_NUMERIC};
    size_t size = strlen(text);
    if (size >= sizeof parsed.text)
        return "it is too long";
    for (size_t i = 0; i < size; i++)
        if (text[i] <= ' ' || text[i] > '~')
            return "only printable ASCII, with no spaces, can be part of an address";
    memcpy(parsed.text, text, size + 1);

    if (strncasecmp(text, "unix:/", strlen("unix:/")) == 0) {
        parsed.kind = TARGET_UNIX;
        if (unix_address_make(text + strlen("unix:"), &parsed.path) < 0)
            return "a socket's path can have at most 107 bytes";
    } else {
        const char *problem = parse_host_and_port(&parsed, may_be_any);
        if (problem && strncmp(text, "unix:", strlen("unix:")) == 0)
            return "it needs a port, or else an absolute path, as in \"unix:/run/app.sock\"";
        if (problem && strstr(text, "://"))
            return "write HOST:PORT, without a scheme such as http://";
        if (problem && size > 0 && !text[strspn(text, DIGITS)])
            return "a port alone could mean this machine only, \"127.0.0.1:PORT\", or every "
                   "address, "
                   "\":PORT\"";
        if (problem && text[0] == '/')
            return "write a unix socket as \"unix:/path\"";
        if (problem)
            return problem;
    }
    *target = parsed;
    return NULL;
}

const char *target_parse(const char *text, struct target *target)
{
    return parse(text, false, target);
}

const char *target_parse_listen(const char *text, struct target *target)
{
    return parse(text, true, target);
}

size_t target_resolve(const struct target *target, union endpoint endpoints[TARGET_ENDPOINTS_MAX],
                      const char **cause)
{
    if (target->kind == TARGET_NUMERIC) {
        endpoints[0] = target->endpoint;
        return 1;
    }
    if (target->kind == TARGET_ANY) {
        endpoints[0] = endpoint_make(AF_INET, &in6addr_any, endpoint_port(&target->endpoint));
        endpoints[1] = target->endpoint;
        return 2;
    }
    char host[TARGET_TEXT_SIZE];
    const char *port = split_port(target, host);
    struct addrinfo *found, hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV};
    int error = getaddrinfo(host, port, &hints, &found);
    if (error) {
        *cause = gai_strerror(error);
        return 0;
    }
    size_t count = 0;
    for (struct addrinfo *at = found; at && count < TARGET_ENDPOINTS_MAX; at = at->ai_next) {
        memcpy(&endpoints[count], at->ai_addr, at->ai_addrlen);
        size_t first = 0;
        while (!endpoint_equals(&endpoints[first], &endpoints[count]))
            first++;
        count += first == count;
    }
    freeaddrinfo(found);
    return count;
}

bool target_is_local(const struct target *target)
{
    if (target->kind == TARGET_NAME)
        return strncasecmp(target->text, "localhost:", strlen("localhost:")) == 0;
    return target->kind == TARGET_UNIX || endpoint_is_loopback(&target->endpoint);
}

static union endpoint loopback_make(int family, uint16_t port)
{
    struct in_addr v4 = {htonl(INADDR_LOOPBACK)};
    return endpoint_make(family, family == AF_INET ? (const void *)&v4 : &in6addr_loopback, port);
}

static bool is_of_this_host(const union endpoint *endpoint)
{
    struct ifaddrs *interfaces;
    bool found = endpoint_is_loopback(endpoint);
    if (found || getifaddrs(&interfaces) < 0)
        return found;
    struct bytes wanted = endpoint_address(endpoint);
    for (const struct ifaddrs *at = interfaces; at && !found; at = at->ifa_next) {
        const union endpoint *own = (const void *)at->ifa_addr;
        found = own && own->any.sa_family == endpoint->any.sa_family &&
                memcmp(endpoint_address(own).data, wanted.data, wanted.size) == 0;
    }
    freeifaddrs(interfaces);
    return found;
}

bool endpoint_reaches(const union endpoint *endpoint, const struct target *listen)
{
    uint16_t port = endpoint_port(endpoint);
    if (listen->kind == TARGET_UNIX || port != endpoint_port(&listen->endpoint))
        return false;
    union endpoint loopback = loopback_make(endpoint->any.sa_family, port);
    if (endpoint_is_wildcard(endpoint)) /* The kernel connects to loopback instead. */
        endpoint = &loopback;

    if (listen->kind == TARGET_NAME)
        return target_is_local(listen) && endpoint_equals(endpoint, &loopback);
    if (listen->kind == TARGET_ANY)
        return is_of_this_host(endpoint);
    if (!endpoint_is_wildcard(&listen->endpoint))
        return endpoint_equals(endpoint, &listen->endpoint);
    return endpoint->any.sa_family == listen->endpoint.any.sa_family && is_of_this_host(endpoint);
}

bool target_reaches(const struct target *target, const struct target *listen)
{
    if (target->kind == TARGET_UNIX)
        return targets_overlap(target, listen);
    if (target->kind == TARGET_NUMERIC)
        return endpoint_reaches(&target->endpoint, listen);
    if (!target_is_local(target))
        return strcasecmp(target->text, listen->text) == 0;
    uint16_t port = endpoint_port(&target->endpoint);
    union endpoint v4 = loopback_make(AF_INET, port), v6 = loopback_make(AF_INET6, port);
    return endpoint_reaches(&v4, listen) || endpoint_reaches(&v6, listen);
}

bool targets_overlap(const struct target *a, const struct target *b)
{
    if (a->kind == TARGET_UNIX || b->kind == TARGET_UNIX)
        return a->kind == b->kind && unix_paths_equal(a->path.sun_path, b->path.sun_path);
    if (endpoint_port(&a->endpoint) != endpoint_port(&b->endpoint))
        return false;
    if (a->kind == TARGET_ANY || b->kind == TARGET_ANY)
        return true;
    if (a->kind == TARGET_NAME || b->kind == TARGET_NAME)
        return strcasecmp(a->text, b->text) == 0;
    return a->endpoint.any.sa_family == b->endpoint.any.sa_family &&
           (endpoint_is_wildcard(&a->endpoint) || endpoint_is_wildcard(&b->endpoint) ||
            endpoint_equals(&a->endpoint, &b->endpoint));
}

static bool stat_folder(const char *path, const char *last_slash, struct stat *status)
{
    char folder[TARGET_TEXT_SIZE];
    snprintf(folder, sizeof folder, "%.*s/", (int)(last_slash - path), path);
    return stat(folder, status) == 0;
}

bool unix_paths_equal(const char *a, const char *b)
{
    const char *a_slash = strrchr(a, '/'), *b_slash = strrchr(b, '/');
    struct stat a_folder, b_folder;
    if (!a_slash || !b_slash || strcmp(a_slash, b_slash) != 0)
        return false;
    return strcmp(a, b) == 0 ||
           (stat_folder(a, a_slash, &a_folder) && stat_folder(b, b_slash, &b_folder) &&
            a_folder.st_dev == b_folder.st_dev && a_folder.st_ino == b_folder.st_ino);
}

int unix_address_make(const char *path, struct sockaddr_un *address)
{
    size_t size = strlen(path);
    if (size >= sizeof address->sun_path)
        return -ENAMETOOLONG;
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    memcpy(address->sun_path, path, size);
    return 0;
}

static bool bit_is_set(struct bytes address, size_t bit)
{
    return (unsigned char)address.data[bit / 8] & (0x80 >> bit % 8);
}

const char *network_parse(const char *text, struct network *network)
{
    char host[INET6_ADDRSTRLEN];
    size_t host_size = strcspn(text, "/");
    union endpoint base;
    if ((size_t)snprintf(host, sizeof host, "%.*s", (int)host_size, text) >= sizeof host ||
        !parse_numeric(strchr(host, ':') ? AF_INET6 : AF_INET, host, 0, &base))
        return "write an address or a network, as in \"10.0.0.0/8\" or \"::1\"";

    struct bytes address = endpoint_address(&base);
    int64_t all_bits = (int64_t)address.size * 8, bits = all_bits;
    if (text[host_size] &&
        (quantity_parse_number(text + host_size + 1, &bits) < 0 || bits > all_bits))
        return "the prefix length is at most 32 for IPv4 and 128 for IPv6";
    for (int64_t bit = bits; bit < all_bits; bit++)
        if (bit_is_set(address, (size_t)bit))
            return "it has bits set past the prefix; give the network's first address";
    *network = (struct network){base, (unsigned)bits};
    return NULL;
}

bool network_contains(const struct network *network, const union endpoint *endpoint)
{
    if (network->base.any.sa_family != endpoint->any.sa_family)
        return false;
    struct bytes base = endpoint_address(&network->base), address = endpoint_address(endpoint);
    for (size_t bit = 0; bit < network->prefix_bits; bit++)
        if (bit_is_set(base, bit) != bit_is_set(address, bit))
            return false;
    return true;
}
