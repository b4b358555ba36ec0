#include "channel/spread.h"

enum { PLACES = UINT16_MAX + 1, GOLDEN_STEP = 40503 };

/* Steps by the golden ratio, so that places are near to evenly spaced however many are drawn. */
static uint64_t place_of(struct channel *channel)
{
    static _Atomic uint32_t drawn;
    if (channel->spread_place == 0)
        channel->spread_place = (uint16_t)(drawn++ * GOLDEN_STEP) | 1;
    return channel->spread_place;
}

/* How far into the drain a channel may be kept back, and still have the usual time to finish. */
static uint64_t latest_ms(const struct channel *channel, const struct drain_params *drain,
                          struct settle_times times)
{
    if (times.is_guess)
        return times.last_call_ms + (drain->timeout_ms - times.last_call_ms) / 2;
    /* A client that only sends gets a FIN, and then a second silence. */
    uint64_t after_ms = channel_config(channel)->expects_reply ? 0 : times.silence_ms;
    return MIN(times.last_call_ms, (drain->timeout_ms - after_ms) / 2);
}

void spread_channel(struct channel *channel, const struct drain_params *drain,
                    struct settle_times times)
{
    uint64_t last_call_ms = drain->start_ms + times.last_call_ms;
    channel->own_last_call_ms = MIN(channel->own_last_call_ms, last_call_ms);
    if (drain->spread_ms == 0) {
        channel->goodbye_ms = channel->close_from_ms = 0;
        return;
    }
    /* The spread begins when the channel would have closed, had it stayed silent. */
    uint64_t first_ms =
        times.is_guess
            ? times.last_call_ms
            : clock_span_ms(drain->start_ms, channel_last_io_ms(channel) + times.silence_ms);
    uint64_t last_ms = latest_ms(channel, drain, times);
    first_ms = MIN(first_ms, last_ms);
    uint64_t span_ms = MIN(drain->spread_ms, last_ms - first_ms);
    uint64_t delay_ms = span_ms * place_of(channel) / PLACES;
    channel->goodbye_ms = MIN(channel->goodbye_ms, drain->start_ms + delay_ms);
    channel->close_from_ms = MIN(channel->close_from_ms, drain->start_ms + first_ms + delay_ms);
    /* For a client that never pauses. A later last call could cause a cut, so the spread ends at
     * it. */
    if (times.is_exact)
        channel->own_last_call_ms =
            MIN(channel->own_last_call_ms, last_call_ms - span_ms + delay_ms);
}

struct drain_limits spread_limits(const struct channel *channel)
{
    bool stopping = channel_worker(channel)->loop->draining;
    struct drain_params none = {0};
    const struct drain_params drains[] = {channel->service_worker->drain,
                                          stopping ? workers.drain : none,
                                          stopping ? workers_shorter_drain() : none};
    struct drain_limits limits = {.deadline_ms = channel->cut_ms};
    for (size_t i = 0; i < COUNT_OF(drains); i++) {
        limits.spread_ms = MAX(limits.spread_ms, drains[i].spread_ms);
        if (drains[i].start_ms)
            limits.deadline_ms = MIN(limits.deadline_ms, drains[i].start_ms + drains[i].timeout_ms);
    }
    return limits;
}

uint64_t spread_from_now(struct channel *channel)
{
    struct drain_limits limits = spread_limits(channel);
    uint64_t now_ms = channel_now_ms(channel);
    uint64_t span_ms = MIN(limits.spread_ms, clock_span_ms(now_ms, limits.deadline_ms) / 2);
    return span_ms ? now_ms + span_ms * place_of(channel) / PLACES : 0;
}
