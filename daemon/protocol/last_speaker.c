#include "protocol/last_speaker.h"

struct last_speaker {
    bool client_spoke_last;
    bool answered; /* The upstream has, at least once, sent something after the client had. */
};

static size_t skippable_bytes(const void *state, enum direction direction)
{
    (void)state, (void)direction;
    return SIZE_MAX;
}

static void skip(void *state, enum direction direction, size_t size)
{
    struct last_speaker *last = state;
    (void)size;
    last->answered |= direction == TO_CLIENT && last->client_spoke_last;
    last->client_spoke_last = direction == TO_UPSTREAM;
}

static size_t feed(void *state, enum direction direction, struct bytes bytes)
{
    skip(state, direction, bytes.size);
    return bytes.size;
}

static enum exchange exchange(const void *state)
{
    const struct last_speaker *last = state;
    if (last->client_spoke_last)
        return EXCHANGE_PENDING;
    return last->answered ? EXCHANGE_ANSWERED : EXCHANGE_NONE;
}

static void save(const void *state, struct buffer *fields)
{
    const struct last_speaker *last = state;
    field_put_number(fields, TAG_CLIENT_SPOKE_LAST, last->client_spoke_last);
    field_put_number(fields, TAG_ANSWERED, last->answered);
}

static void restore(void *state, struct record *fields)
{
    struct last_speaker *last = state;
    last->client_spoke_last = field_get_number(fields, TAG_CLIENT_SPOKE_LAST, 1);
    last->answered = field_get_number(fields, TAG_ANSWERED, 1);
}

const struct tracker last_speaker_tracker = {
    .state_size = sizeof(struct last_speaker),
    .feed = feed,
    .skippable_bytes = skippable_bytes,
    .skip = skip,
    .exchange = exchange,
    .save = save,
    .restore = restore,
};
