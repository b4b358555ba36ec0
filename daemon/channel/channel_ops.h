/*
 * What a channel asks of its handler. There are two sets: the proxy's, and the one that drives any
 * module. The channel's worker only. A function that is marked optional may be NULL.
 */
#pragma once

#include "service/drain_params.h"

struct channel;

/* What a drain still waits for. WAIT_SILENCE means that the channel is settled. */
enum wait {
    WAIT_SILENCE,
    WAIT_PROXY_HEADER,
    WAIT_HANDSHAKE,
    WAIT_CONNECT,
    WAIT_UPSTREAM, /* It is held until there is one. */
    WAIT_OUTPUT,
    WAIT_MESSAGE,
    WAIT_WORK,
    WAIT_REPLY,
    WAIT_OTHERS, /* It closes after other channels. */
    WAIT_UPSTREAM_END,
    WAIT_CLOSE,
    WAIT_LAST_CALL, /* Only in reports: settled, but not to be closed before last call. */
};

enum { WAIT_TEXT_SIZE = 32 };

/* When a drain closes a settled channel: after `silence_ms`, and `last_call_ms` into the drain. */
struct settle_times {
    uint64_t silence_ms, last_call_ms;
    /* Silence proves nothing: it counts only after last call, is reported, and cannot be set. */
    bool is_guess;
    bool is_exact; /* Last call breaks off no work, so it may come early. */
};

struct channel_ops {
    /* Of the handler's own structure, which starts with a struct channel. */
    size_t (*size)(const struct service_config *config);

    /* The times that apply where the service sets no `silence` or `last_call`. */
    struct settle_times (*default_times)(const struct channel *channel,
                                         const struct drain_params *drain);

    /* `destination` is what a PROXY header gave, or NULL. */
    void (*open)(struct channel *channel, const union endpoint *destination);
    /* Reads, handles and writes whatever it can now. */
    void (*pump)(struct channel *channel);
    /* Considers only lulld's own buffers. The caller looks at the kernel's. */
    enum wait (*waits_for)(const struct channel *channel);
    /* Optional: a closer word for WAIT_REPLY, or NULL. May return `text`. */
    const char *(*describe_wait)(const struct channel *channel, char text[WAIT_TEXT_SIZE]);
    /* Optional: what the log is to advise when the channel is closed on a guess; or NULL. */
    const char *(*advise_on_guess)(const struct channel *channel);
    /* The channel is settled and has been silent: begin to close it. */
    void (*finish)(struct channel *channel);
    /* After an open(), or a restore() that succeeded, once the sockets are closed. */
    void (*on_end)(struct channel *channel);
    /* The upstream's address, or NULL; optional. */
    const char *(*upstream_name)(const struct channel *channel);

    /* If the handler `shares_work`: why save() would return -EAGAIN now; or NULL. */
    const char *(*why_busy)(const struct channel *channel);
    /*
     * Appends the handler's state as fields (base/field.h). Returns -EAGAIN while work is in
     * progress; any other error leaves the channel to be drained.
     */
    int (*save)(struct channel *channel, struct buffer *fields);
    /* Sets `channel->upstream` if there is a second socket, which the caller then restores. */
    int (*restore)(struct channel *channel, struct record fields);
};
