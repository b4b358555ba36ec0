/*
 * lull.h: the interface between lulld and a handler module.
 *
 * A module is a shared object that defines `lull_module` (at the end of this file). lulld owns the
 * sockets, the threads and the drain; the module sees messages and writes replies.
 *
 *   service  one entry of `services` in the config
 *   loop     a service's part of one worker thread
 *   channel  one connection, from a client or outbound; it lives on one loop
 *
 * Threads. Callbacks for a loop and its channels run on that loop's thread, one at a time, and
 * never inside a lull_* call. They must not block: use lull_offload() for that. Functions marked
 * "any thread" are safe everywhere; the others fail with -EPERM off their loop.
 *
 * Results. Zero or more is success and a negative errno is failure. A call that fails keeps no
 * pointer that was passed to it and runs no callback.
 *
 * Compatibility. A module built against this file loads in every later release. Nothing here will
 * change its meaning, number or place; `lull_module` may grow at its end, with a new LULL_VERSION.
 */
#ifndef LULL_H
#define LULL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define LULL_VERSION 2

#define LULL_API __attribute__((__visibility__("default")))
#define LULL_PRINTF(at) __attribute__((__format__(__printf__, at, (at) + 1)))

typedef struct lull_service lull_service; /* Valid until the process ends. */
typedef struct lull_loop lull_loop;       /* Valid until the process ends. */
typedef struct lull_channel lull_channel; /* Valid until its on_close returns. */
typedef struct lull_ref lull_ref;         /* Valid until lull_ref_free(). */

typedef void lull_fn(void *arg);

/* `channel` is NULL if it has closed meanwhile; the call is still made, so `arg` can be freed. */
typedef void lull_channel_fn(lull_channel *channel, void *arg);

/* ---- State: zeroed, of the size in `lull_module`, and valid as long as its owner. Any thread. */

LULL_API void *lull_service_state(lull_service *service); /* Shared by all loops: lock it. */
LULL_API void *lull_loop_state(lull_loop *loop);
LULL_API void *lull_channel_state(lull_channel *channel);

LULL_API lull_service *lull_loop_service(lull_loop *loop);
LULL_API lull_loop *lull_channel_loop(lull_channel *channel);

/* The service's loops, from index 0; NULL past the last. */
LULL_API lull_loop *lull_service_loop(lull_service *service, size_t index);

/* ---- Channels ---- */

/* From lull_write() and lull_send(): the bytes were taken, but wait for on_writable before more. */
#define LULL_FULL 1

/*
 * Queues all the bytes, or none. Returns 0, LULL_FULL, or -EPIPE once the channel is closing.
 * While a client's channel is full it is not read. Output past the service's `max_output` resets
 * the channel (-ENOBUFS), as does a lack of memory (-ENOMEM), so a stream never has a gap.
 */
LULL_API int lull_write(lull_channel *channel, const void *data, size_t size);

/* As lull_write(), inside the service's framing. -EMSGSIZE if the framing cannot carry it. */
LULL_API int lull_send(lull_channel *channel, const void *message, size_t size);

/* The bytes that are queued, and that the socket has not taken yet. */
LULL_API int64_t lull_unsent(lull_channel *channel);

/*
 * A channel is full when its socket takes no more, and more than this many bytes are queued; 0 at
 * first. From `max_output` up it is never full, so it is read until that limit resets it.
 */
LULL_API int lull_set_high_water(lull_channel *channel, size_t bytes);

/* Takes no more messages, waits for owed replies, delivers the output, and ends the stream. */
LULL_API int lull_close(lull_channel *channel);

/* Drops the output and resets the connection. In a drain, with a reply owed, that is a cut. */
LULL_API int lull_abort(lull_channel *channel);

/* Holds messages back, and lets them come again. The calls do not nest. */
LULL_API int lull_pause(lull_channel *channel);
LULL_API int lull_resume(lull_channel *channel);

/*
 * Says that a reply will be written after this callback returns, and that it has been. The calls
 * nest; repaying what is not owed is -EINVAL. While a reply is owed the drain waits, and the end of
 * input does not close the channel.
 */
LULL_API int lull_owe(lull_channel *channel);
LULL_API int lull_repay(lull_channel *channel);

/*
 * Has on_timer called once, after `delay_ms`, in place of any earlier setting; 0 only cancels. The
 * timer runs through a drain, which does not wait for it, and moves with the channel.
 */
LULL_API int lull_set_timer(lull_channel *channel, uint64_t delay_ms);

/*
 * For a channel that is sent what other channels say. A drain stops reading it as usual, but keeps
 * it open until no client of the service is read or owed a reply, and no task is left. While
 * there is such a channel, a hand-over moves all the service's channels at one instant. -EINVAL
 * in a one-way service.
 */
LULL_API int lull_set_closes_last(lull_channel *channel, bool last);

/* Writes the peer's "address:port", or "unix:", into `text`, and returns `text`. Any thread. */
#define LULL_PEER_SIZE 64
LULL_API const char *lull_peer(lull_channel *channel, char text[LULL_PEER_SIZE]);

enum lull_tls_item {
    LULL_TLS_SERVER_NAME = 1, /* What the client asked for by SNI. It may be any text. */
    LULL_TLS_PROTOCOL,        /* What was agreed by ALPN. */
};

/*
 * The text, which is empty if there is none, and valid until the callback returns. NULL for a
 * channel in the clear, in on_restore and on_close, and off its loop.
 */
LULL_API const char *lull_tls(lull_channel *channel, enum lull_tls_item item);

/* ---- Other servers ---- */

/*
 * Opens an outbound channel to "host:port" or "unix:/path". It can be written to at once, and gets
 * no on_open or on_drain. If no connection can be made it closes with LULL_CLOSED_UNREACHABLE. A
 * drain closes it after the service's clients and tasks, once it owes no reply; from then on this
 * fails with -ESHUTDOWN. -EINVAL for a malformed address, and -EMFILE if descriptors are short.
 * Call it when a request needs it: outbound channels move, so those from on_loop_start multiply.
 */
LULL_API int lull_connect(lull_loop *loop, const char *address, lull_channel **channel);

enum lull_events { LULL_READABLE = 1, LULL_WRITABLE = 2 };
typedef void lull_watch_fn(int fd, unsigned events, void *arg);

/*
 * For a library's own descriptor: calls `fn` for as long as it is ready for any of `events`. An
 * error makes it ready for all of them. Call this again to change them, and with 0 before closing
 * it. A watch runs through a drain, which does not wait for it, and does not move.
 */
LULL_API int lull_watch(lull_loop *loop, int fd, unsigned events, lull_watch_fn *fn, void *arg);

/* ---- References: the way to keep a channel past a callback, or reach it from elsewhere ---- */

LULL_API lull_ref *lull_ref_new(lull_channel *channel); /* Any thread. Cannot fail. */
LULL_API void lull_ref_free(lull_ref *ref);             /* Any thread. Takes NULL. */

/* The channel; NULL if it has closed or this is not its loop. Any thread. */
LULL_API lull_channel *lull_ref_channel(lull_ref *ref);

/* Runs `fn` on the channel's loop, as lull_post() does. The drain waits for it. Any thread. */
LULL_API int lull_ref_post(lull_ref *ref, lull_channel_fn *fn, void *arg);

/* ---- Tasks ---- */

/*
 * Runs `fn` on the loop, in order of posting. A task that is taken runs once, or is counted as
 * dropped at the timeout. -EAGAIN when 65,536 are waiting, or while the service is being handed
 * over whole; -ESHUTDOWN once the loop or the service has ended. Any thread.
 *
 * A channel whose callback posts to a loop that is half full is not read until that has room again.
 * If a post was refused, the channel then gets on_room.
 */
LULL_API int lull_post(lull_loop *loop, lull_fn *fn, void *arg);

/* After -EAGAIN, on any thread but a loop's (-EDEADLK): blocks until 0, or -ESHUTDOWN. */
LULL_API int lull_wait_for_room(lull_loop *loop);

enum lull_schedule_flags {
    LULL_REPEAT = 1, /* Run every `delay_ms` until cancelled. */
    /*
     * When the drain begins, run once more instead of being cancelled. It is run early ahead of a
     * hand-over too, and by `lullctl drain`.
     */
    LULL_RUN_AT_DRAIN = 2,
};

/* Runs `fn` after `delay_ms`. Returns an id above 0, or -ESHUTDOWN once the drain has begun. */
LULL_API int64_t lull_schedule(lull_loop *loop, uint64_t delay_ms, unsigned flags, lull_fn *fn,
                               void *arg);

/* -ENOENT if the task has run or was cancelled. Ids are never reused. */
LULL_API int lull_cancel(lull_loop *loop, int64_t id);

/*
 * Runs `work`, which may block, on an offload thread, then `done` on the loop. The drain waits for
 * both until the timeout. `done` may be NULL. Fails as lull_post() does.
 */
LULL_API int lull_offload(lull_loop *loop, lull_fn *work, lull_fn *done, void *arg);

/* The same on behalf of a channel, which is neither drained nor moved until `done` has run. */
LULL_API int lull_offload_for(lull_channel *channel, lull_fn *work, lull_channel_fn *done,
                              void *arg);

/*
 * ---- Shutdown hooks. Any thread. ----
 *
 * Each runs once, last added first within its level, in this order:
 *   1. a loop's, on its thread, when it has no channels and no tasks; they may post tasks
 *   2. a module's, after on_stop of its services, last loaded module first
 *   3. the process's
 * Adding returns an id above 0. Adding or removing fails with -ESHUTDOWN from inside a hook, and
 * once that level has begun to run.
 */
LULL_API int64_t lull_loop_hook(lull_loop *loop, lull_fn *fn, void *arg);
LULL_API int64_t lull_module_hook(lull_service *service, lull_fn *fn, void *arg);
LULL_API int64_t lull_process_hook(lull_fn *fn, void *arg);
LULL_API int lull_hook_remove(int64_t id);

/* Starts the drain, as SIGTERM does, and returns at once. Any thread, any number of times. */
LULL_API void lull_stop(void);

/* ---- Logging. Any thread; never blocks. Floods of one format string are summed up. ---- */

enum lull_level { LULL_ERROR = 3, LULL_WARNING = 4, LULL_INFO = 6 };

/* The line starts with the service's name, unless that is NULL. */
LULL_API void lull_log(lull_service *service, enum lull_level level, const char *format, ...)
    LULL_PRINTF(3);

/* ---- Counters: in the metrics as lulld_module_NAME_total, and kept across a hand-over ---- */

struct lull_counter {
    const char *name; /* Up to 63 of a-z, 0-9 and _. */
    const char *help; /* One line of printable ASCII, with no backslash. */
};

/* Adds to the counter at that index of `counters`; -EINVAL if there is none. Any thread. */
LULL_API int lull_count(lull_service *service, size_t index, uint64_t amount);

/* ---- Settings: the module's own keys in its service's config entry ---- */

enum lull_type {
    LULL_TEXT = 1,
    LULL_INTEGER,
    LULL_BOOLEAN,  /* Read as 0 or 1. */
    LULL_DURATION, /* Read in milliseconds. */
    LULL_SIZE,     /* Read in bytes. */
};

/* lulld's own keys for a service are refused. One that a later release adds gives way to these. */
struct lull_setting {
    const char *key;
    enum lull_type type;
    const char *fallback; /* The default, as text ("8", "true", "2s"). NULL: the key is required. */
    int64_t min, max;     /* For numbers. Give both, or neither for anything from 0 up. */
};

/*
 * A declared key's value; NULL or 0 for any other key. Only those of `reloadable_settings` ever
 * change, and text stays valid until the process ends. Any thread.
 */
LULL_API const char *lull_setting_text(lull_service *service, const char *key);
LULL_API int64_t lull_setting_number(lull_service *service, const char *key);

/* False for a one-way service. Any thread. */
LULL_API bool lull_expects_reply(lull_service *service);

/* ---- Hand-over ---- */

/*
 * Appends to the state that on_restore will get. -EINVAL outside on_save. Past 16 MiB in all it is
 * -EMSGSIZE, and after any failure the channel does not move.
 */
LULL_API int lull_save(lull_channel *channel, const void *data, size_t size);

/* The same for on_save_service and on_restore_service, up to 1 GiB. */
LULL_API int lull_save_service(lull_service *service, const void *data, size_t size);

/* For on_stop and the hooks: whether the state is another process's, so that this copy is stale. */
LULL_API bool lull_service_has_moved(lull_service *service);

/* ---- The module ---- */

/* Why a channel closed. Later releases may add reasons. */
enum lull_reason {
    LULL_CLOSED_BY_PEER = 1,
    LULL_CLOSED_BY_HANDLER,
    LULL_CLOSED_BY_DRAIN,
    LULL_CLOSED_IDLE,
    LULL_CLOSED_RESET,       /* The connection failed. */
    LULL_CLOSED_ABORTED,     /* lull_abort(), or `lullctl kill`. */
    LULL_CLOSED_REFUSED,     /* The peer broke the framing or a limit. */
    LULL_CLOSED_CUT,         /* lulld ran out of time or resources for it. */
    LULL_CLOSED_MOVED,       /* It lives on in another process. */
    LULL_CLOSED_UNREACHABLE, /* It was outbound and never connected, so nothing was sent. */
};

enum lull_module_flags {
    /* The module needs message boundaries: `framing` defaults to "line", and "none" is an error. */
    LULL_FRAMED = 1,
    /* on_save captures owed replies too, so a channel need not repay them before it moves. */
    LULL_SAVES_OWED = 2,
    /* Libraries that it loads later may use its symbols, as an interpreter's extensions do. */
    LULL_GLOBAL_SYMBOLS = 4,
};

/* For on_frame to note how far it has got. It starts as zeroes for each message and process. */
struct lull_scan {
    size_t offset, state;
};

/* Only `version`, `name` and `on_message` are required. */
struct lull_module {
    unsigned version; /* LULL_VERSION */
    const char *name; /* Channels move only between modules of one name. */
    unsigned flags;
    size_t service_size, loop_size, channel_size;
    const struct lull_setting *settings; /* Ends with a NULL key. */

    /* These three run off the loops, and may block. `lulld --check` calls none of them. */
    int (*on_start)(lull_service *service);   /* A negative errno fails the start or the reload. */
    void (*on_reload)(lull_service *service); /* A reload has kept this service. */
    void (*on_stop)(lull_service *service);   /* The last call; not after a failed on_start. */

    /* The first call on each loop. It can overlap on_start only if that posts a task. */
    void (*on_loop_start)(lull_loop *loop);

    void (*on_open)(lull_channel *channel);
    /* One message without its framing, or with no framing whatever has arrived. Copy to keep. */
    void (*on_message)(lull_channel *channel, const void *data, size_t size);
    /* The client has sent its last whole message. The channel closes once no reply is owed. */
    void (*on_input_end)(lull_channel *channel);
    /* After LULL_FULL, the output has gone. */
    void (*on_writable)(lull_channel *channel);
    /* The place to say goodbye. Messages may still follow. */
    void (*on_drain)(lull_channel *channel);
    /* Exactly once for each on_open, and each lull_connect() or on_restore that succeeded. */
    void (*on_close)(lull_channel *channel, enum lull_reason reason);

    /*
     * With these two, channels move to the next process on an upgrade or a restart; without, they
     * drain. on_save must leave the channel usable, since a hand-over can be called off; if it
     * fails, that channel drains. on_restore stands in for on_open, and may be given what any
     * earlier version of the module saved; if it fails, that channel is reset. A restored channel
     * is not paused. From on_save until the channel has moved or stayed, usually a few
     * milliseconds, the service's tasks on that loop wait. From any other callback, the calls that
     * would change the channel fail with -EBUSY.
     */
    int (*on_save)(lull_channel *channel);
    int (*on_restore)(lull_channel *channel, const void *data, size_t size);

    /* ---- Since version 2 ---- */

    /* As `settings`, but a reload changes them in the running service, ahead of on_reload. */
    const struct lull_setting *reloadable_settings;
    const struct lull_counter *counters; /* At most 64. Ends with a NULL name. */

    /*
     * The module's own framing. Returns the size of the message that `data` begins with, which may
     * be more than has arrived; 0 if it cannot tell yet; or a negative errno if it is malformed. It
     * is shown the same bytes again as more arrive, so it goes on from `scan`, and changes nothing
     * else. on_message then gets the whole message, and lull_send() adds nothing.
     */
    int64_t (*on_frame)(lull_channel *channel, const void *data, size_t size,
                        struct lull_scan *scan);
    void (*on_timer)(lull_channel *channel);
    /* A post from one of its callbacks got -EAGAIN, and can be tried again. The drain waits. */
    void (*on_room)(lull_channel *channel);
    /* A drain is about to close it, and no message follows. What it writes is still delivered. */
    void (*on_closing)(lull_channel *channel);

    /*
     * With these two as well as on_save and on_restore, the service's state moves too, at the same
     * instant as all its channels. They run off the loops and ahead of the channels' own, while
     * none of the service's callbacks runs on a loop. on_save_service must change nothing.
     * on_restore_service follows on_start, and may be given what any earlier version saved. If
     * either fails, an upgrade is called off.
     */
    int (*on_save_service)(lull_service *service);
    int (*on_restore_service)(lull_service *service, const void *data, size_t size);
};

LULL_API extern const struct lull_module lull_module;

#ifdef __cplusplus
}
#endif

#endif
