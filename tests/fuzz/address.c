/* An address survives being printed and handed over, and a name is never an address in disguise. */
#include "base/address.h"

#include <arpa/inet.h>

#include "fuzz.h"

static void check_endpoint(const union endpoint *endpoint)
{
    char text[ENDPOINT_TEXT_SIZE];
    struct target again;
    const char *problem = target_parse(endpoint_format(endpoint, text), &again);
    assert(!problem && again.kind == TARGET_NUMERIC && endpoint_equals(&again.endpoint, endpoint));
    assert(endpoint_port(endpoint) > 0);

    struct buffer out = {0};
    endpoint_put(&out, endpoint);
    struct record record = record_of(&out);
    union endpoint moved = endpoint_get(&record);
    assert(!record.failed && !record_has_more(&record) && endpoint_equals(&moved, endpoint));
    buffer_free(&out);
}

static void check_target(struct target *target)
{
    if (target->kind == TARGET_NUMERIC) {
        check_endpoint(&target->endpoint);
    } else if (target->kind == TARGET_UNIX) {
        assert(strcmp(target->path.sun_path, target->text + strlen("unix:")) == 0);
    } else {
        *strchr(target->text, ':') = '\0';
        int is_address = inet_aton(target->text, &(struct in_addr){0});
        assert(target->text[0] && !is_address);
    }
}

/* Changing one bit leaves the network exactly when that bit is in the prefix. */
static void check_network(const struct network *network)
{
    struct bytes base = endpoint_address(&network->base);
    assert(network->prefix_bits <= base.size * 8 && network_contains(network, &network->base));
    for (size_t bit = 0; bit < base.size * 8; bit++) {
        unsigned char changed[sizeof(struct in6_addr)];
        memcpy(changed, base.data, base.size);
        changed[bit / 8] ^= (unsigned char)(0x80 >> bit % 8);
        union endpoint other = endpoint_make(network->base.any.sa_family, changed, 1);
        assert(network_contains(network, &other) == (bit >= network->prefix_bits));
    }
}

static void check(struct bytes input)
{
    char *text = text_of(input);
    struct target target;
    if (!target_parse(text, &target)) {
        assert(strcmp(target.text, text) == 0);
        check_target(&target);
    }
    struct network network;
    if (!network_parse(text, &network))
        check_network(&network);
    free(text);
}
