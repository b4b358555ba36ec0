/*
 * No saved state makes a tracker crash or loop, or reach a state that cannot be handed over. An
 * input is a choice of tracker, a count, that many values, and then a conversation (tracker.h).
 */
#include "protocol/tracker_state.h"

#include "protocol/http1.h"
#include "protocol/http2.h"
#include "protocol/postgresql.h"
#include "protocol/redis.h"
#include "protocol/websocket.h"
#include "tracker.h"

enum { REQUESTS_MAX = 10000 }; /* Reporting more is only slow. */

static const struct tracker *const trackers[] = {&http1_tracker, &http2_tracker, &websocket_tracker,
                                                 &redis_tracker, &postgresql_tracker};

/* A value is three bytes: a field, an element of it, and a number that is small or near the limit.
 */
static void put_values(const struct tracker *tracker, struct bytes values, struct buffer *saved)
{
    for (unsigned i = 0; i < tracker->field_count; i++) {
        const struct state_field *field = &tracker->fields[i];
        uint64_t numbers[UINT8_MAX + 1] = {0};
        size_t count = 0;
        for (struct bytes rest = values; rest.size > 0;) {
            size_t which = take_byte(&rest), index = take_byte(&rest) % field->count;
            uint64_t number = take_byte(&rest);
            if (which % tracker->field_count != i)
                continue;
            numbers[index] = MIN(number, field->limit);
            if (number > 250 && field->limit > UINT8_MAX)
                numbers[index] = field->limit - (UINT8_MAX - number);
            count = MAX(count, index + 1);
        }
        size_t begun = field_begin(saved, i + 1);
        for (size_t index = 0; index < count; index++)
            record_put_number(saved, numbers[index]);
        field_end(saved, begun);
    }
}

static void restore(struct player *player, const struct tracker *tracker, struct bytes values,
                    bool is_raw)
{
    struct buffer saved = {0};
    field_put_text(&saved, TAG_TRACKER_NAME, tracker->name);
    size_t begun = field_begin(&saved, TAG_TRACKER_STATE);
    if (is_raw)
        buffer_append(&saved, values.data, values.size);
    else
        put_values(tracker, values, &saved);
    field_end(&saved, begun);
    int result = tracking_restore(&player->tracking, record_of(&saved));
    assert(result == 0 && (is_raw || player->tracking.tracker == tracker));
    player->has_made_up_state = true;
    buffer_free(&saved);
}

static void check(struct bytes input)
{
    size_t choice = take_byte(&input), size = 3 * (size_t)take_byte(&input);
    struct bytes values = {input.data, MIN(size, input.size)};
    input = text_after(input, values.size);

    struct player player;
    player_start(&player, PROTOCOL_NONE, take_style(&input));
    restore(&player, trackers[choice % COUNT_OF(trackers)], values, choice > 200);
    if (player_open_requests(&player) <= REQUESTS_MAX)
        play(&player, input);
    player_free(&player);
}
