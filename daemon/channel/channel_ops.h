/*
 * What the channel layer asks of a kind of service. There are two: the proxy, and the session that
 * drives a module. A function that is marked optional may be NULL.
 */
#pragma once

#include "config/config.h"

struct channel;
struct saved_channel;
struct service;
struct service_row;
struct service_worker;
struct snapshot;

/* Why a channel is not settled; or, with WAIT_SILENCE, that it is. */
enum wait {
    WAIT_SILENCE,
    WAIT_PROXY_HEADER,
    WAIT_CONNECT,
    WAIT_OUTPUT,
    WAIT_MESSAGE,
    WAIT_WORK,
    WAIT_REPLY,
    WAIT_UPSTREAM_END,
    WAIT_CLOSE,
    WAIT_LAST_CALL, /* Never a kind's answer: see settle.c. */
};

struct kind {
    size_t descriptors; /* For each channel. */

    /* Of the kind's own structure, which starts with a struct channel. */
    size_t (*channel_size)(const struct service_config *config);
    bool (*can_move)(const struct service_config *config);

    /* Off the loops. Only commit() must not block. All but start() are optional. */
    int (*start)(struct service *service);
    int (*prepare)(struct service *service, const struct service_config *next);
    void (*commit)(struct service *service, const struct service_config *next);
    void (*reloaded)(struct service *service);
    void (*stop)(struct service *service);

    /* Any thread; optional, and neither may block. The first frees what an ended service holds. */
    void (*shrink)(struct service *service);
    void (*add_upstreams)(struct service *service, bool listed, struct snapshot *snapshot,
                          struct service_row *row);

    /* On a worker: once, before anything else; and after each service_notify_workers(). Optional.
     */
    void (*on_worker_start)(struct service_worker *service_worker);
    void (*on_worker_sync)(struct service_worker *service_worker);

    /* `destination` is what a PROXY header gave, or NULL. */
    void (*open)(struct channel *channel, const union endpoint *destination);
    /* Moves whatever can move now. */
    void (*pump)(struct channel *channel);
    /* Judges by what lulld holds; the kernel's queues are the caller's business. */
    enum wait (*waits_for)(const struct channel *channel);
    /* The channel is settled and has been silent: begin to close it. */
    void (*finish)(struct channel *channel);
    /* After an open() or a restore() that succeeded, once the sockets are closed. */
    void (*on_end)(struct channel *channel);
    /* The upstream's address; optional. */
    const char *(*upstream_name)(const struct channel *channel);

    /*
     * Fills in the kind's part of `saved`, using `state` for storage. Returns -EAGAIN while work is
     * in progress; any other error leaves the channel to be drained.
     */
    int (*save)(struct channel *channel, struct saved_channel *saved, struct buffer *state);
    /* Sets `channel->far` if the kind has a second socket, which the caller then restores. */
    int (*restore)(struct channel *channel, const struct saved_channel *saved);
};
