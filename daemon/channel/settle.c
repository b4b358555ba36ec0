#include "channel/settle.h"
#include "channel/spread.h"

enum {
    LINGER_MS = 100,
    LINGER_MAX_MS = 5000,   /* For a peer that has all its data, and still goes on sending. */
    BROKEN_IDLE_MS = 30000, /* For the bytes that are to go ahead of a reset. */
    BACKGROUND_LIFE_MS = 10000,
    DRAIN_POLL_MAX_MS = 64,
    POLL_MAX_MS = 2048, /* Outside a drain nobody waits, and thousands may be polled. */
    DELAYED_ACK_MS = 100,
    LATE_MS = 20,
};

static const char *const wait_names[] = {
    [WAIT_SILENCE] = "silence",     [WAIT_PROXY_HEADER] = "proxy_header",
    [WAIT_CONNECT] = "connect",     [WAIT_OUTPUT] = "output",
    [WAIT_MESSAGE] = "message",     [WAIT_WORK] = "work",
    [WAIT_REPLY] = "reply",         [WAIT_UPSTREAM_END] = "upstream_end",
    [WAIT_UPSTREAM] = "upstream",   [WAIT_CLOSE] = "close",
    [WAIT_LAST_CALL] = "last_call", [WAIT_HANDSHAKE] = "handshake",
    [WAIT_OTHERS] = "others",
};

/* A setting that was checked against the config's timeout may not fit that of `lullctl stop`. */
bool settle_setting_applies(int64_t setting_ms, const struct drain_params *drain)
{
    return setting_ms != CONFIG_UNSET && (uint64_t)setting_ms <= drain->timeout_ms;
}

struct settle_times settle_usual_times(const struct channel *channel,
                                       const struct drain_params *drain)
{
    (void)channel;
    return (struct settle_times){.silence_ms = MIN(drain->quiet_period_ms, drain->timeout_ms / 4),
                                 .last_call_ms = drain->timeout_ms / 2,
                                 .is_exact = true};
}

/* Then it has no work in progress, whatever its handler is. */
static bool awaits_handshake(const struct channel *channel)
{
    return channel->phase == CHANNEL_NEW && (channel->opening || channel_config(channel)->tls);
}

/* Step 2 of the drain, for one channel. Under several drains, the earliest times hold. */
static void settle_drain(struct channel *channel, const struct drain_params *drain)
{
    const struct service_config *config = channel_config(channel);
    struct settle_times times = awaits_handshake(channel)
                                    ? settle_usual_times(channel, drain)
                                    : channel_ops(channel)->default_times(channel, drain);
    if (!times.is_guess && settle_setting_applies(config->silence_ms, drain))
        times.silence_ms = (uint64_t)config->silence_ms;
    if (settle_setting_applies(config->last_call_ms, drain))
        times.last_call_ms = (uint64_t)config->last_call_ms;

    uint32_t *silence_ms = times.is_guess ? &channel->guess_silence_ms : &channel->silence_ms;
    *silence_ms = (uint32_t)MIN(*silence_ms, times.silence_ms);
    channel->last_call_ms = MIN(channel->last_call_ms, drain->start_ms + times.last_call_ms);
    spread_channel(channel, drain, times);
    channel_wake(channel);
}

void settle_drain_and_cut(struct channel *channel, const struct drain_params *drain)
{
    channel->cut_ms = MIN(channel->cut_ms, drain->start_ms + drain->timeout_ms);
    settle_drain(channel, drain);
}

void settle_apply_drains(struct channel *channel)
{
    const struct drain_params *of_service = &channel->service_worker->drain;
    if (of_service->start_ms)
        settle_drain_and_cut(channel, of_service);
    if (!channel_worker(channel)->loop->draining || channel_service(channel)->background)
        return;
    settle_drain(channel, &workers.drain);
    struct drain_params shorter = workers_shorter_drain();
    if (shorter.start_ms)
        settle_drain(channel, &shorter);
}

void settle_restart(struct channel *channel)
{
    channel->silence_ms = channel->guess_silence_ms = CHANNEL_NO_SILENCE;
    channel->goodbye_ms = channel->close_from_ms = channel->own_last_call_ms = CLOCK_NEVER;
    channel->last_call_ms = channel->cut_ms = CLOCK_NEVER;
    channel->last_called = false;
    settle_apply_drains(channel);
}

bool settle_is_time_for_goodbye(struct channel *channel)
{
    return channel_is_draining(channel) && channel_has_reached(channel, channel->goodbye_ms);
}

size_t settle_unsent_bytes(const struct channel *channel)
{
    return stream_undelivered_bytes(&channel->client) +
           (channel->upstream ? stream_undelivered_bytes(channel->upstream) : 0);
}

static enum wait waits_for(const struct channel *channel)
{
    if (channel->phase == CHANNEL_OPEN)
        return channel_ops(channel)->waits_for(channel);
    if (channel->phase != CHANNEL_NEW)
        return WAIT_CLOSE;
    bool awaits_header = channel_config(channel)->accept_proxy_protocol && !channel->opening;
    return awaits_handshake(channel) && !awaits_header ? WAIT_HANDSHAKE : WAIT_PROXY_HEADER;
}

const char *settle_waiting_for(const struct channel *channel, char text[WAIT_TEXT_SIZE])
{
    enum wait wait = waits_for(channel);
    if ((wait == WAIT_SILENCE || wait == WAIT_CLOSE) && settle_unsent_bytes(channel) > 0)
        wait = WAIT_OUTPUT;
    if (wait == WAIT_SILENCE && channel_is_draining(channel) &&
        channel->silence_ms == CHANNEL_NO_SILENCE && !channel->last_called)
        wait = WAIT_LAST_CALL;
    const struct channel_ops *ops = channel_ops(channel);
    const char *closer =
        wait == WAIT_REPLY && ops->describe_wait ? ops->describe_wait(channel, text) : NULL;
    return closer ? closer : wait_names[wait];
}

void settle_poll(struct channel *channel)
{
    uint32_t most_ms = channel_is_draining(channel) ? DRAIN_POLL_MAX_MS : POLL_MAX_MS;
    channel->poll_ms = MIN(MAX(channel->poll_ms * 2, 1), most_ms);
    channel_wake_by(channel, channel_now_ms(channel) + channel->poll_ms);
}

/*
 * Asks the kernel whether output is still on its way. Progress since the last call counts as I/O,
 * unless it is only the delayed ACK of the last write.
 */
static bool follow_delivery(struct channel *channel)
{
    uint32_t undelivered = (uint32_t)settle_unsent_bytes(channel);
    if (undelivered != channel->undelivered_bytes &&
        channel_now_ms(channel) > channel_last_io_ms(channel) + DELAYED_ACK_MS)
        channel->client.last_io_ms = channel_now_ms(channel);
    channel->undelivered_bytes = undelivered;
    if (undelivered == 0)
        channel->poll_ms = 0;
    return undelivered > 0;
}

static bool has_unread_input(const struct stream *stream)
{
    return stream && stream_unread_bytes(stream) > 0;
}

static bool has_been_silent_for(struct channel *channel, uint64_t span_ms)
{
    return channel_has_reached(channel, channel_last_io_ms(channel) + span_ms);
}

/* Whether it is a guess, and not the operator's `silence`, that ends the channel from now on. */
static bool is_guessing(struct channel *channel)
{
    return channel->guess_silence_ms < channel->silence_ms &&
           channel_has_reached(channel, channel->last_call_ms);
}

void settle_note_guess(struct channel *channel, const char *warning)
{
    struct service *service = channel_service(channel);
    channel->guessed = true;
    if (atomic_exchange(&service->warned_last_call_ms, channel->last_call_ms) !=
        channel->last_call_ms)
        log_event(LOG_LEVEL_WARNING, "%s: closing connections on a guess: %s", service->name,
                  warning);
}

static void note_guess(struct channel *channel)
{
    const struct channel_ops *ops = channel_ops(channel);
    const char *advice = ops->advise_on_guess ? ops->advise_on_guess(channel) : NULL;
    settle_note_guess(
        channel,
        advice ? advice
               : "they are silent, but any work that had only paused is lost. For HTTP, Redis or "
                 "PostgreSQL in the clear, set protocol. To wait longer, raise shutdown.timeout, "
                 "and idle_timeout if it "
                 "is set. To wait less, set silence above the longest pause in your traffic, or "
                 "set an earlier last_call");
}

/* Step 3: close channels as they settle. */
static void close_if_settled(struct channel *channel)
{
    bool guessing = is_guessing(channel);
    if (guessing && !channel->guessed && channel->refusing && channel_has_refused(channel))
        note_guess(channel); /* Its input is being refused, so it was not idle. */
    uint64_t silence_ms = guessing ? channel->guess_silence_ms : channel->silence_ms;
    if (silence_ms == CHANNEL_NO_SILENCE ||
        (channel->phase == CHANNEL_OPEN && waits_for(channel) != WAIT_SILENCE))
        return;
    bool delivering = follow_delivery(channel);
    if (delivering) {
        settle_poll(channel);
        return;
    }
    struct stream *client = &channel->client;
    bool one_way = channel->phase == CHANNEL_OPEN && !channel_config(channel)->expects_reply;
    silence_ms = MAX(silence_ms, one_way && client->output_ended ? LINGER_MS : 0);
    if (!has_been_silent_for(channel, silence_ms) ||
        !channel_has_reached(channel, channel->close_from_ms) ||
        (!channel->refusing && has_unread_input(client)) || has_unread_input(channel->upstream))
        return;

    if (one_way && !client->output_ended && !client->error) {
        stream_end_output(client); /* A hint only: input is still read after this FIN. */
        client->last_io_ms = channel_now_ms(channel);
        channel_wake(channel);
        return;
    }
    channel->fell_silent = true;
    if (guessing)
        note_guess(channel);
    if (channel->phase == CHANNEL_OPEN)
        channel_ops(channel)->finish(channel);
    else
        channel_close(channel, LULL_CLOSED_BY_DRAIN);
}

/* Puts off last call for a channel that is to be handed over, for up to half the timeout. */
static bool may_still_leave(struct channel *channel)
{
    return channel->move == CHANNEL_LEAVING && channel_worker(channel)->loop->draining &&
           !channel_has_reached(channel, workers.drain.start_ms + workers.drain.timeout_ms / 2);
}

/* Step 4: last call. The handler decides what the client is still owed, and then stops reading. */
void settle_check_last_call(struct channel *channel)
{
    if (channel->last_called || !channel_has_reached(channel, channel->own_last_call_ms) ||
        may_still_leave(channel))
        return;
    channel->move = CHANNEL_STAYS; /* Its work has taken too long for a hand-over. */
    if (channel->phase != CHANNEL_OPEN || channel->outbound)
        return;
    channel->last_called = true;
    channel->last_call_bytes =
        channel->client.received_bytes + stream_unread_bytes(&channel->client);
}

/* Step 5: close. A bare close() with unread input would destroy the replies. */
static void close_gracefully(struct channel *channel)
{
    struct stream *client = &channel->client;
    bool orderly = channel->phase == CHANNEL_CLOSING;
    stream_flush(client);
    channel_discard(channel, client);
    if (stream_has_output(client))
        return;

    bool delivering = follow_delivery(channel);
    if (orderly)
        stream_end_output(client);
    uint64_t quiet_ms = MAX(client->last_io_ms, client->last_discard_ms) + LINGER_MS;
    uint64_t give_up_ms = MAX(client->last_io_ms, channel->closing_ms) + LINGER_MAX_MS;
    if (delivering && !client->error)
        settle_poll(channel);
    else if (!orderly || client->error || client->input_ended ||
             channel_has_reached(channel, MIN(quiet_ms, give_up_ms)))
        channel_end(channel, channel->reason, orderly);
}

/* Ends a closing channel whose output has all arrived. Returns whether it was one. */
static bool end_if_lingering(struct channel *channel, size_t unsent_bytes)
{
    bool lingering = channel->phase > CHANNEL_OPEN && unsent_bytes == 0;
    if (lingering)
        channel_end(channel, channel->reason, channel->phase == CHANNEL_CLOSING);
    return lingering;
}

/* Step 7: cut. */
void settle_cut(struct channel *channel)
{
    if (channel->phase == CHANNEL_ENDED || channel->move == CHANNEL_FROZEN)
        return;
    char text[WAIT_TEXT_SIZE];
    /* This comes first, since an ACK may arrive meanwhile. */
    const char *waiting_for = settle_waiting_for(channel, text);
    size_t unsent = settle_unsent_bytes(channel);
    if (end_if_lingering(channel, unsent))
        return;
    char peer[ENDPOINT_TEXT_SIZE];
    if (!channel_service(channel)->background)
        log_warning("cut service=%s peer=%s waiting_for=%s bytes_unsent=%zu",
                    channel_service(channel)->name, endpoint_format(&channel->peer, peer),
                    waiting_for, unsent);
    counters_add(&channel->service_worker->counters, COUNTER_BYTES_UNSENT, unsent);
    channel_abort(channel, LULL_CLOSED_CUT);
}

bool settle_is_under_drain(const struct channel *channel)
{
    return workers.draining || channel->last_call_ms != CLOCK_NEVER || channel->awaited;
}

void settle_enforce_limit(struct channel *channel, enum lull_reason reason)
{
    if (settle_is_under_drain(channel))
        settle_cut(channel);
    channel_abort(channel, reason);
}

/*
 * Whether the job's next run will find something that this one has not: new input, or the end of a
 * broken stream whose last bytes are being discarded.
 */
static bool has_news(const struct stream *stream)
{
    return stream &&
           (stream_has_new_input(stream) || (stream->error && stream_is_readable(stream) &&
                                             stream->last_discard_ms >= stream->reactor->now_ms));
}

/*
 * A timer that fires this late means that the process was stopped, as by SIGSTOP. Work that lulld
 * owes the channel was stopped too, so that time must not count as idle.
 */
static bool was_process_paused(const struct channel *channel, uint64_t limit_ms)
{
    enum wait wait = waits_for(channel);
    return (wait == WAIT_WORK || wait == WAIT_REPLY) && !channel->upstream &&
           channel_now_ms(channel) > channel_last_io_ms(channel) + limit_ms + LATE_MS;
}

/* Whether lulld is not reading it, for want of memory or ahead of a hand-over. That is not idle. */
static bool is_kept_waiting(const struct channel *channel)
{
    return channel->phase == CHANNEL_OPEN &&
           (channel->throttled || channel->move == CHANNEL_LEAVING ||
            channel->service_worker->pause != PAUSE_NONE);
}

static void close_if_idle(struct channel *channel)
{
    uint64_t limit_ms = (uint64_t)channel_config(channel)->idle_timeout_ms;
    if (channel->phase == CHANNEL_RESETTING || channel->client.error)
        limit_ms = limit_ms ? MIN(limit_ms, BROKEN_IDLE_MS) : BROKEN_IDLE_MS;
    if (limit_ms == 0 || is_kept_waiting(channel) || !has_been_silent_for(channel, limit_ms) ||
        has_news(&channel->client) || has_news(channel->upstream))
        return;
    bool delivering = follow_delivery(channel);
    if (was_process_paused(channel, limit_ms))
        channel->client.last_io_ms = channel_now_ms(channel);
    if (!has_been_silent_for(channel, limit_ms)) /* Either of those may have restarted the time. */
        return;
    if (!delivering && waits_for(channel) == WAIT_SILENCE && !has_unread_input(&channel->client)) {
        if (channel->guess_silence_ms < channel->silence_ms)
            note_guess(channel);
        channel_close(channel, LULL_CLOSED_IDLE);
    } else if (delivering || channel->phase != CHANNEL_CLOSING) {
        settle_enforce_limit(channel, LULL_CLOSED_IDLE);
    }
}

void settle_check(struct channel *channel)
{
    if (channel->last_called && channel->phase == CHANNEL_OPEN &&
        !channel_config(channel)->expects_reply)
        stream_end_output(&channel->client);
    if (channel_is_draining(channel) && channel->phase <= CHANNEL_OPEN)
        close_if_settled(channel);
    if (channel->phase == CHANNEL_CLOSING || channel->phase == CHANNEL_RESETTING)
        close_gracefully(channel);
    if (channel->phase == CHANNEL_ENDED)
        return;

    close_if_idle(channel);
    if (channel_service(channel)->background &&
        channel_has_reached(channel, channel->opened_ms + BACKGROUND_LIFE_MS) &&
        !end_if_lingering(channel, settle_unsent_bytes(channel)))
        channel_abort(channel, LULL_CLOSED_IDLE);
    if (channel_has_reached(channel, channel->cut_ms))
        settle_cut(channel);
}
